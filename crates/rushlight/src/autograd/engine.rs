//! The backward walk: order the nodes, then run each rule once all its gradients have arrived.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_system::Lock;
use smallvec::SmallVec;

use super::rows::RowsByEdge;
use super::sum::GradientSum;
use super::{BackwardStep, Edge, EdgeId, GradientPart, GradientParts, Node, Role, nodes_behind};
use crate::context::{self, Ambient, Modes, Site};
use crate::dispatch::Averaged;
use crate::error::{bail, ensure};
use crate::{Error, ErrorKind, Result, Tensor, trace};

/// How to walk a graph.
#[derive(Default)]
pub(crate) struct Walk<'a> {
    /// Whose gradients to find, if not those of all leaves.
    pub targets: Option<&'a [&'a Edge]>,
    /// Whether this is one rule's part of a larger walk, which goes on from the targets.
    pub nested: bool,
    /// Whether rules are kept for another walk.
    pub retain_graph: bool,
    /// Whether the rules' own ops are recorded, so that the gradients have gradients.
    pub create_graph: bool,
    /// If a large table's gradient may be only the rows that were looked up, where to note which.
    pub rows: Option<&'a Lock<RowsByEdge>>,
}

/// A tensor to walk back from, with its gradient unless it is a single number.
pub(crate) type Root<'a> = (&'a Tensor, Option<&'a Tensor>);

/// What takes each target's gradient.
pub(super) type Found<'a> = &'a mut dyn FnMut(Edge, Tensor) -> Result<()>;

/// [`Walk::targets`], as a set.
pub(super) struct Targets(Option<BTreeSet<EdgeId>>);

impl Targets {
    pub fn contains(&self, node: &Arc<Node>, output: usize) -> bool {
        match &self.0 {
            Some(targets) => targets.contains(&(node.address(), output)),
            None => matches!(node.role, Role::Input | Role::Parameter),
        }
    }

    fn contains_any_of(&self, node: &Arc<Node>) -> bool {
        let outputs = node.outputs.lock().len();
        (0..outputs).any(|output| self.contains(node, output))
    }
}

/// A node that the walk will come to.
struct Visit {
    node: Arc<Node>,
    /// For each input that leads to a target, the position of the visit behind it.
    inputs: SmallVec<[Option<usize>; 3]>,
    /// For each output, the parts of its gradient that have arrived.
    sums: SmallVec<[GradientSum; 1]>,
}

impl Walk<'_> {
    /// Walks back from `roots`, and hands over each target's gradient as soon as it is final.
    pub fn announce(&self, roots: &[Root], found: Found) -> Result<()> {
        let modes = Modes { grad: self.create_graph, autocast: None, ..context::modes() };
        let mut walk =
            || context::scoped(|context| &mut context.modes, modes, || self.walk(roots, found));
        // `vmap` may let its own walk average the examples' gradients, which a new one must not do.
        if self.nested { walk() } else { Averaged::scoped(None, walk) }
    }

    pub(super) fn keeps_rules(&self) -> bool {
        self.retain_graph || self.create_graph
    }

    fn stops_at(&self, node: &Arc<Node>, targets: &Targets) -> bool {
        self.nested && targets.contains_any_of(node)
    }

    fn walk(&self, roots: &[Root], found: Found) -> Result<()> {
        let targets = Targets(self.targets.map(|all| all.iter().map(|edge| edge.id()).collect()));
        let seeds = roots.iter().map(|&root| seed(root)).collect::<Result<Seeds>>()?;
        let edges = seeds.iter().map(|&(edge, _)| edge);
        let nodes = nodes_behind(edges, |node| self.stops_at(node, &targets));
        let visits = self.plan(&nodes, &targets, seeds)?;
        if self.nested {
            return self.visit_all(visits, &targets, found);
        }
        // If a function is being compiled, it must know which leaves its backward pass came to.
        trace::note_walk(&nodes);
        // A variable keeps no history, so a gradient that would have gone through one is an error.
        self.minding_cuts(nodes, &targets, found, |found| self.visit_all(visits, &targets, found))
    }

    /// A visit for each of `nodes` that leads to a target, in order, with the seeds in their sums.
    fn plan(&self, nodes: &[&Arc<Node>], targets: &Targets, seeds: Seeds) -> Result<Vec<Visit>> {
        let mut visits = Vec::with_capacity(nodes.len());
        let mut positions = BTreeMap::new();
        for &node in nodes {
            let behind = if self.stops_at(node, targets) { &[] } else { &node.inputs[..] };
            let position = |edge: &Edge| positions.get(&edge.node.address()).copied();
            let inputs: SmallVec<_> = behind.iter().map(|edge| position(edge.as_ref()?)).collect();
            if inputs.iter().any(Option::is_some) || targets.contains_any_of(node) {
                positions.insert(node.address(), visits.len());
                let sums = node.outputs.lock().iter().map(GradientSum::new).collect();
                visits.push(Visit { node: node.clone(), inputs, sums });
            }
        }
        for (edge, seed) in seeds {
            if let Some(&position) = positions.get(&edge.node.address()) {
                visits[position].sums[edge.output].add(GradientPart::Whole(seed))?;
            }
        }
        Ok(visits)
    }

    /// Goes from the last to the first, so each node comes after all that add to its gradients.
    fn visit_all(&self, mut visits: Vec<Visit>, targets: &Targets, found: Found) -> Result<()> {
        while let Some(visit) = visits.pop() {
            let site = visit.node.site.map(|site| Site { backward: true, ..site });
            context::at(site.or_else(context::site), || {
                self.visit(visit, &mut visits, targets, found)
            })?;
        }
        Ok(())
    }

    /// Totals a node's gradients, runs its rule, and adds the answer to the sums `behind` it.
    fn visit(
        &self,
        visit: Visit,
        behind: &mut [Visit],
        targets: &Targets,
        found: Found,
    ) -> Result<()> {
        let Visit { node, inputs, sums } = visit;
        let mut grads = SmallVec::<[Option<Tensor>; 2]>::new();
        for sum in sums {
            // The total is whole, unless it is a large table's and may be kept as a few rows.
            grads.push(match self.total_in_rows(&node, &sum)? {
                Some(rows) => Some(rows),
                None => sum.finish()?,
            });
        }
        // In a subgraph one output may be computed from another, which adds to that one's gradient.
        let completed = self.complete_in_subgraph(&node, &grads, targets)?;
        for (output, grad) in completed.as_deref().unwrap_or(&grads).iter().enumerate() {
            if let Some(grad) = grad
                && targets.contains(&node, output)
            {
                found(Edge { node: node.clone(), output }, grad.clone())?;
            }
        }
        if grads.iter().all(Option::is_none) || inputs.iter().all(Option::is_none) {
            return Ok(());
        }

        let wanted: SmallVec<[bool; 8]> = inputs.iter().map(Option::is_some).collect();
        let step = BackwardStep { node: &node, grads: &grads, wanted: &wanted, asked: None };
        let parts = self.run_rule(&step)?;
        for ((part, position), edge) in parts.into_iter().zip(inputs).zip(&node.inputs) {
            if let (Some(part), Some(position), Some(edge)) = (part, position, edge) {
                behind[position].sums[edge.output].add(part)?;
            }
        }
        Ok(())
    }

    /// Unless rules are kept, what this one saved is freed before the sums take more memory.
    fn run_rule(&self, step: &BackwardStep) -> Result<GradientParts> {
        let held = &step.node.rule;
        let rule = if self.keeps_rules() { held.lock().clone() } else { held.lock().take() };
        let rule = rule.ok_or_else(freed)?;
        rule(step)
    }
}

type Seeds<'a> = SmallVec<[(&'a Edge, Tensor); 1]>;

/// Where a walk starts, and the gradient that it starts with.
fn seed((root, gradient): Root<'_>) -> Result<(&Edge, Tensor)> {
    root.check()?;
    let Some(edge) = root.edge() else {
        bail!(
            Gradient,
            "this tensor depends on no trainable parameter and on no tensor marked `with_grad`, \
             or it was computed under `no_grad`"
        );
    };
    let shape = root.shape();
    let Some(gradient) = gradient else {
        ensure!(
            root.numel() == 1,
            Shape,
            "expected one number, not {shape:?}; reduce it, or give its gradient"
        );
        return Ok((edge, root.ones_like()));
    };
    let given = gradient.shape();
    ensure!(given == shape, Shape, "a gradient of {given:?} for a tensor of {shape:?}");
    Ok((edge, gradient.clone()))
}

#[cold]
pub(crate) fn freed() -> Error {
    Error::new(
        ErrorKind::Gradient,
        "an earlier backward pass freed this part of the graph; add the losses and call `backward` \
         once, `detach` what is carried between steps, or use `grad` with `retain_graph`",
    )
}
