//! A graph of gradients that the graph around it sees as one op: that of a compiled function, or of
//! one under `vmap`.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::engine::Targets;
use super::{BackwardStep, Edge, Edges, GradientPart, GradientParts, Gradients, Moment, Node};
use super::{Role, Walk, freed, is_grad_enabled};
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

    /// The whole gradient of each output that is `asked` for, by way of the others too.
    pub fn at_outputs(
        &self,
        grads: &[Option<Tensor>],
        asked: &[bool],
    ) -> Result<Vec<Option<Tensor>>> {
        let seeds = self.seeds(grads);
        let roots: Vec<_> = seeds.iter().map(|(root, grad)| (root, Some(*grad))).collect();
        let targets = marked(&self.outputs, asked);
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
        let targets = marked(&self.inputs, wanted);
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

fn marked<'a>(edges: &'a [Edge], marks: &[bool]) -> Vec<&'a Edge> {
    edges.iter().zip(marks).filter(|(_, is_marked)| **is_marked).map(|(edge, _)| edge).collect()
}

/// [`record`](super::record), for an op that has inputs which are known only by their edges.
pub(crate) fn record_edges(
    inputs: Edges,
    outputs: &mut [Tensor],
    rule: impl Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync + 'static,
) {
    if inputs.iter().any(Option::is_some) && is_grad_enabled() {
        Node::new(Role::Op, inputs, outputs, Some(Arc::new(rule))).attach(outputs);
    }
}

/// [`record_edges`], for a subgraph. Given [`BackwardStep::asked`], its rule answers for its
/// outputs and not its inputs: with the whole gradient of each one asked, by way of the others too.
pub(crate) fn record_subgraph(
    inputs: Edges,
    outputs: &mut [Tensor],
    rule: impl Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync + 'static,
) {
    if inputs.iter().any(Option::is_some) && is_grad_enabled() {
        let mut node = Node::new(Role::Op, inputs, outputs, Some(Arc::new(rule)));
        node.is_subgraph = true;
        node.attach(outputs);
    }
}

impl BackwardStep<'_> {
    /// Where each input's gradient goes.
    pub fn edges(&self) -> &[Option<Edge>] {
        &self.node.inputs
    }

    /// Whether the rule is dropped after this, so that it may give away what it saved.
    pub fn is_last(&self) -> bool {
        self.node.is_spent()
    }
}

impl Walk<'_> {
    /// If a target is an output of a subgraph, its gradient may also come by way of the other
    /// outputs. This gives all of it, unless `grads` already does.
    pub(super) fn complete_in_subgraph(
        &self,
        node: &Arc<Node>,
        grads: &[Option<Tensor>],
        targets: &Targets,
    ) -> Result<Option<Vec<Option<Tensor>>>> {
        if self.nested || !node.is_subgraph {
            return Ok(None);
        }
        let outputs = 0..grads.len();
        let asked: Vec<bool> =
            outputs.clone().map(|output| targets.contains(node, output)).collect();
        let other_has_gradient =
            |output| outputs.clone().any(|other| other != output && grads[other].is_some());
        if !outputs.clone().any(|output| asked[output] && other_has_gradient(output)) {
            return Ok(None);
        }
        let rule = node.rule.lock().clone().ok_or_else(freed)?;
        let wanted = alloc::vec![false; node.inputs.len()];
        let parts = rule(&BackwardStep { node, grads, wanted: &wanted, asked: Some(&asked) })?;
        let whole = |part| match part {
            Some(GradientPart::Whole(grad)) => Some(grad),
            _ => None,
        };
        Ok(Some(parts.into_iter().map(whole).collect()))
    }
}
