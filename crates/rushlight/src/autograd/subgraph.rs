//! A graph of gradients that the graph around it sees as one op: that of a compiled function, or of
//! one under `vmap`.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Edge, Edges, Gradients, Moment, Node, Walk, is_grad_enabled, nodes_behind};
use crate::{Result, Tensor};

/// A gradient; and, if it is only of some [rows](super::rows), which.
pub(crate) type Indexed = (Tensor, Option<Tensor>);

pub(crate) struct Subgraph {
    /// Nodes made since are inside it, unless they are variables.
    start: Moment,
    /// Where gradients leave it: the leaves that stood in for its arguments, and then what it used
    /// from outside.
    pub inputs: Vec<Edge>,
    /// Where they enter it.
    pub outputs: Vec<Edge>,
}

impl Subgraph {
    /// The graph from `outputs` back to the `stand_ins`, of a function that began at `start`.
    pub fn new(start: Moment, stand_ins: Vec<Edge>, outputs: Vec<Edge>) -> Self {
        let captured = start.edges_back(outputs.iter());
        Self { start, inputs: [stand_ins, captured].concat(), outputs }
    }

    /// The graph of a backward pass through this one, whose gradients came in as `stand_ins`. It
    /// leads on into this graph, and so to the same inputs. After those comes whatever only the
    /// backward pass used, as a user's rule may.
    pub fn of_gradient(&self, stand_ins: Vec<Edge>, outputs: Vec<Edge>) -> Self {
        let known: BTreeSet<_> = self.inputs.iter().map(Edge::id).collect();
        let mut further = self.start.edges_back(outputs.iter());
        further.retain(|edge| !known.contains(&edge.id()));
        let inputs = [&stand_ins[..], &self.inputs, &further].concat();
        Self { start: self.start, inputs, outputs }
    }

    /// Where the gradient of each input goes, given that for the `first` few. The others' go to the
    /// inputs themselves.
    pub fn edges(&self, first: impl IntoIterator<Item = Option<Edge>>) -> Edges {
        let mut edges = Edges::from_iter(first);
        edges.extend(self.inputs[edges.len()..].iter().cloned().map(Some));
        edges
    }

    /// The gradient of each input that is `wanted`, given some of those of the outputs. The graph
    /// is kept, and the walk is recorded if gradients are on.
    pub fn pull_back(
        &self,
        grads: &[Option<Tensor>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Tensor>>> {
        let found = self.walk(grads, wanted, false)?;
        Ok(self.inputs.iter().map(|edge| found.at(edge).cloned()).collect())
    }

    /// As [`pull_back`](Self::pull_back), but a gradient may be of only some rows.
    pub fn pull_back_in_rows(
        &self,
        grads: &[Option<Tensor>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Indexed>>> {
        let found = self.walk(grads, wanted, true)?;
        let index = |edge: &Edge| found.rows.get(&edge.id()).map(|rows| rows.index.clone());
        Ok(self.inputs.iter().map(|edge| Some((found.at(edge)?.clone(), index(edge)))).collect())
    }

    /// The whole gradient of each output that is `asked` for; see [`BackwardStep::asked`](super::BackwardStep).
    pub fn at_outputs(
        &self,
        grads: &[Option<Tensor>],
        asked: &[bool],
    ) -> Result<Vec<Option<Tensor>>> {
        let seeds = self.seeds(grads);
        let roots: Vec<_> = seeds.iter().map(|(root, grad)| (root, Some(*grad))).collect();
        let outputs = self.outputs.iter().zip(asked);
        let targets: Vec<&Edge> =
            outputs.filter(|(_, asked)| **asked).map(|(edge, _)| edge).collect();
        let create_graph = is_grad_enabled();
        let walk =
            Walk { targets: Some(&targets), retain_graph: true, create_graph, ..Walk::default() };
        let found = walk.run(&roots)?;
        Ok(self.outputs.iter().map(|edge| found.at(edge).cloned()).collect())
    }

    /// For each output that has a gradient, a tensor that stands there, and that gradient.
    fn seeds<'a>(&self, grads: &'a [Option<Tensor>]) -> Vec<(Tensor, &'a Tensor)> {
        let seed = |(edge, grad): (&Edge, &'a Option<Tensor>)| {
            grad.as_ref().map(|grad| (grad.clone().with_edge(Some(edge.clone())), grad))
        };
        self.outputs.iter().zip(grads).filter_map(seed).collect()
    }

    fn walk(
        &self,
        grads: &[Option<Tensor>],
        wanted: &[bool],
        keeps_rows: bool,
    ) -> Result<Gradients> {
        let seeds = self.seeds(grads);
        let roots: Vec<_> = seeds.iter().map(|(root, grad)| (root, Some(*grad))).collect();
        let inputs = self.inputs.iter().zip(wanted);
        let targets: Vec<&Edge> =
            inputs.filter(|(_, wanted)| **wanted).map(|(edge, _)| edge).collect();
        let create_graph = is_grad_enabled();
        let walk = Walk {
            targets: Some(&targets),
            nested: true,
            retain_graph: true,
            create_graph,
            rows: None,
        };
        if keeps_rows { walk.run_keeping_rows(&roots) } else { walk.run(&roots) }
    }
}

impl Moment {
    /// For each of `edges`, whether a backward pass has freed any of the graph behind it that was
    /// made since this moment.
    pub fn freed_behind(self, edges: &[&Edge]) -> Vec<bool> {
        let is_outside = |node: &Arc<Node>| self.follows(node);
        let mut freed = BTreeSet::new();
        let unspent = edges.iter().copied().filter(|edge| !edge.node.is_spent());
        for node in nodes_behind(unspent, |node| is_outside(node) || node.is_spent()) {
            let mut behind = node.inputs.iter().flatten().map(|edge| edge.node.address());
            if !is_outside(node) && (node.is_spent() || behind.any(|node| freed.contains(&node))) {
                freed.insert(node.address());
            }
        }
        edges
            .iter()
            .map(|edge| edge.node.is_spent() || freed.contains(&edge.node.address()))
            .collect()
    }
}
