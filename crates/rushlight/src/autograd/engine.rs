//! The backward walk: order the nodes, then run each rule once all its gradients have arrived.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_system::Lock;
use smallvec::SmallVec;

use super::cuts::Meeting;
use super::rows::RowsByEdge;
use super::sum::GradientSum;
use super::{BackwardStep, Edge, GradientPart, GradientParts, Gradients, Node, Role, nodes_behind};
use crate::context::{self, Ambient, Modes, Site};
use crate::dispatch::Averaged;
use crate::error::{bail, ensure};
use crate::tensor::Data;
use crate::{Device, Error, ErrorKind, Result, Tensor, trace};

/// How to walk a graph.
#[derive(Default)]
pub(crate) struct Walk<'a> {
    /// Whose gradients to find, if not those of all leaves.
    pub targets: Option<&'a [&'a Edge]>,
    /// Whether this is one rule's part of a larger walk, which goes on from the targets.
    pub nested: bool,
    pub retain_graph: bool,
    pub create_graph: bool,
    /// Where to note the gradients that are given as [rows](super::rows), if any may be.
    pub rows: Option<&'a Lock<RowsByEdge>>,
}

type Found<'a> = &'a mut dyn FnMut(Edge, Tensor) -> Result<()>;

/// A node that the walk reaches.
struct Visit {
    node: Arc<Node>,
    /// For each input that leads to a target, the visit behind it.
    inputs: SmallVec<[Option<usize>; 3]>,
    sums: SmallVec<[GradientSum; 1]>,
}

impl Walk<'_> {
    /// Walks back from each root, which comes with its gradient unless it is a single number.
    pub fn run(&self, roots: &[(&Tensor, Option<&Tensor>)]) -> Result<Gradients> {
        let mut found = Gradients::default();
        self.announce(roots, &mut |edge, grad| {
            found.insert(edge, grad);
            Ok(())
        })?;
        Ok(found)
    }

    /// As [`run`](Self::run), but hands over each gradient as soon as it is final.
    pub fn announce(&self, roots: &[(&Tensor, Option<&Tensor>)], found: Found) -> Result<()> {
        let modes = Modes { grad: self.create_graph, autocast: None, ..context::modes() };
        let mut walk =
            || context::scoped(|context| &mut context.modes, modes, || self.walk(roots, found));
        if self.nested { walk() } else { Averaged::scoped(None, walk) }
    }

    fn walk(&self, roots: &[(&Tensor, Option<&Tensor>)], found: Found) -> Result<()> {
        let targets: Option<BTreeSet<_>> =
            self.targets.map(|all| all.iter().map(|t| t.id()).collect());
        let is_target = |node: &Arc<Node>, output| match &targets {
            Some(targets) => targets.contains(&(node.address(), output)),
            None => matches!(node.role, Role::Input | Role::Parameter),
        };
        let seeds = roots.iter().map(|&(root, gradient)| seed(root, gradient));
        let seeds = seeds.collect::<Result<SmallVec<[_; 1]>>>()?;
        let has_target =
            |node: &Arc<Node>| (0..node.outputs.lock().len()).any(|output| is_target(node, output));
        let stops = |node: &Arc<Node>| self.nested && has_target(node);

        let nodes = nodes_behind(seeds.iter().map(|seed| seed.0), stops);
        let mut meeting = Meeting::default();
        if !self.nested {
            trace::note_walk(&nodes);
            meeting = Meeting::of(&nodes);
        }
        let unreachable = &meeting.unreachable;
        for (leaf, error) in unreachable.values().filter(|(leaf, _)| is_target(&leaf.node, 0)) {
            let spec = leaf.node.outputs.lock()[0].clone();
            found(leaf.clone(), Tensor::of(spec, Device::cpu(), Data::Failed(error.clone())))?;
        }

        // Only the nodes that lead to a target are visited.
        let (mut visits, mut places) = (Vec::with_capacity(nodes.len()), BTreeMap::new());
        for node in nodes {
            let behind = if stops(node) { &[] } else { &node.inputs[..] };
            let place =
                |edge: &Option<Edge>| places.get(&Arc::as_ptr(&edge.as_ref()?.node)).copied();
            let inputs: SmallVec<_> = behind.iter().map(place).collect();
            if inputs.iter().any(Option::is_some) || has_target(node) {
                places.insert(Arc::as_ptr(node), visits.len());
                let sums = node.outputs.lock().iter().map(GradientSum::new).collect();
                visits.push(Visit { node: node.clone(), inputs, sums });
            }
        }
        for (edge, seed) in seeds {
            if let Some(&place) = places.get(&Arc::as_ptr(&edge.node)) {
                visits[place].sums[edge.output].add(GradientPart::Whole(seed))?;
            }
        }

        while let Some(Visit { node, inputs, sums }) = visits.pop() {
            let site = node.site.map(|site| Site { backward: true, ..site });
            context::at(site.or(context::site()), || {
                let grads = sums.into_iter().map(|sum| self.total(&node, sum));
                let grads = grads.collect::<Result<SmallVec<[_; 2]>>>()?;
                let whole = self.within(&node, &grads, &|output| is_target(&node, output))?;
                for (output, grad) in whole.as_deref().unwrap_or(&grads).iter().enumerate() {
                    if let Some(grad) = grad
                        && is_target(&node, output)
                        && !unreachable.contains_key(&(node.address(), output))
                    {
                        found(Edge { node: node.clone(), output }, grad.clone())?;
                    }
                }
                if grads.iter().any(Option::is_some) && inputs.iter().any(Option::is_some) {
                    self.step(&node, &grads, &inputs, &mut visits)?;
                }
                Ok::<_, Error>(())
            })?;
        }
        if !(self.retain_graph || self.create_graph) {
            meeting.end_cuts();
        }
        Ok(())
    }

    /// If a target is an output of a subgraph, its gradient may also come by way of the other outputs.
    /// This gives all of it.
    fn within(
        &self,
        node: &Arc<Node>,
        grads: &[Option<Tensor>],
        is_target: &dyn Fn(usize) -> bool,
    ) -> Result<Option<Vec<Option<Tensor>>>> {
        if self.nested || !node.is_subgraph {
            return Ok(None);
        }
        let asked: Vec<bool> = (0..grads.len()).map(is_target).collect();
        let other_has_gradient =
            |output| (0..grads.len()).any(|i| i != output && grads[i].is_some());
        if !(0..grads.len()).any(|output| asked[output] && other_has_gradient(output)) {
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

    /// Runs one node's rule, and hands its answers to the nodes behind it.
    fn step(
        &self,
        node: &Arc<Node>,
        grads: &[Option<Tensor>],
        inputs: &[Option<usize>],
        visits: &mut [Visit],
    ) -> Result<()> {
        let retain = self.retain_graph || self.create_graph;
        let rule = if retain { node.rule.lock().clone() } else { node.rule.lock().take() };
        let rule = rule.ok_or_else(freed)?;
        let wanted: SmallVec<[bool; 8]> = inputs.iter().map(Option::is_some).collect();
        let parts = rule(&BackwardStep { node, grads, wanted: &wanted, asked: None })?;
        drop(rule);
        for ((part, place), edge) in parts.into_iter().zip(inputs).zip(&node.inputs) {
            if let (Some(part), Some(place), Some(edge)) = (part, place, edge) {
                visits[*place].sums[edge.output].add(part)?;
            }
        }
        Ok(())
    }
}

#[cold]
pub(crate) fn freed() -> Error {
    Error::new(
        ErrorKind::Gradient,
        "an earlier backward pass freed this part of the graph; add the losses and call `backward` \
         once, `detach` what is carried between steps, or use `grad` with `retain_graph`",
    )
}

/// Where a walk starts, and the gradient that it starts with.
fn seed<'a>(root: &'a Tensor, gradient: Option<&Tensor>) -> Result<(&'a Edge, Tensor)> {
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
        let single = root.numel() == 1;
        ensure!(
            single,
            Shape,
            "expected one number, not {shape:?}; reduce it, or give its gradient"
        );
        return Ok((edge, root.ones_like()));
    };
    let given = gradient.shape();
    ensure!(given == shape, Shape, "a gradient of {given:?} for a tensor of {shape:?}");
    Ok((edge, gradient.clone()))
}

/// A rule's answer, found by running `forward` on the op's `inputs` again and walking back
/// through whatever it recorded.
pub(crate) fn through(
    step: &BackwardStep,
    inputs: &[Tensor],
    forward: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<GradientParts> {
    through_captured(step, inputs, &[], forward)
}

/// [`through`], for an op whose last inputs are what `forward` has `captured`.
pub(super) fn through_captured(
    step: &BackwardStep,
    inputs: &[Tensor],
    captured: &[Edge],
    forward: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<GradientParts> {
    let create_graph = super::is_grad_enabled();
    // Fresh nodes keep apart inputs that are one tensor, or that depend on each other.
    let (inputs, outputs) = super::set_grad_enabled(true, || {
        let inputs: Vec<_> = inputs.iter().map(|x| x.detach().standing_for(x)).collect();
        forward(&inputs).map(|outputs| (inputs, outputs))
    })?;
    let edges = || inputs.iter().map(Tensor::edge).chain(captured.iter().map(Some));
    let targets: Vec<_> =
        edges().enumerate().filter_map(|(i, edge)| edge.filter(|_| step.wants(i))).collect();
    let roots = outputs.iter().zip(step.grads).map(|(output, grad)| (output, grad.as_ref()));
    let roots: Vec<_> = roots.filter(|(y, grad)| y.requires_grad() && grad.is_some()).collect();
    // A user's function may keep a tensor that it made, such as a cached weight, for its next run.
    let retain_graph = !captured.is_empty();
    let walk =
        Walk { targets: Some(&targets), nested: true, retain_graph, create_graph, rows: None };
    let found = walk.run(&roots)?;
    Ok(edges().map(|edge| found.at(edge?).cloned().map(GradientPart::Whole)).collect())
}
