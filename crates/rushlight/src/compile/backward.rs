//! Gradients that flow back through a compiled function, which is then an op like any other.
//!
//! Tracing leaves the same graph of gradients as running would have, but its rules hold stand-ins.
//! Walking that graph under a second trace gives the backward half, whose extra inputs are the
//! values that the rules saved. The backward half is a captured function too, so the same goes for
//! gradients of any order.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use rushlight_graph::{Graph, ValueId, ValueSource, View};
use rushlight_system::Lock;

use super::Flat;
use super::capture::Capture;
use super::interpret::interpret;
use super::run::{Forward, Shared, plain};
use crate::autograd::{
    self, BackwardStep, Edge, Edges, GradientPart, GradientParts, Moment, Subgraph, record_edges,
};
use crate::context::Ambient;
use crate::dispatch::VmapLevels;
use crate::tensor::Tensors;
use crate::trace::{self, Origin, Trace};
use crate::{Device, Error, Pool, Result, Tensor, no_grad, overlay};

/// The most backward halves that one trace keeps. They differ in which gradients come and go.
const MAX_HALVES: usize = 16;

/// The way back through one trace.
pub(super) struct Tape {
    subgraph: Subgraph,
    /// The arguments that its first inputs stand for.
    arguments: Vec<usize>,
    /// The results that its outputs stand for.
    results: Vec<usize>,
    /// Results with no way back, since the function's own backward pass has freed part of it.
    freed: Vec<usize>,
    /// The graph with the computed values that rules saved as further results.
    pub graph: Graph,
    /// Those values, in order.
    saved: Vec<ValueId>,
    /// For each input of the graph, whether a rule saved it.
    pub holds_input: Vec<bool>,
    /// For each, whether what the rules saved is computed from it.
    pub needs_input: Vec<bool>,
    /// Whether a call saves values even though no gradient may ever come back.
    pub always_saves: bool,
    has_user_rules: bool,
    /// If so, one backward half, to tell whether a later trace's rules do the same.
    sample: Option<Arc<Capture>>,
    halves: Lock<Vec<Arc<Capture>>>,
}

impl Tape {
    /// `None` if no gradient can come back from any of the `results`.
    pub fn new(
        start: Moment,
        stand_ins: &[Tensor],
        results: &[Tensor],
        forward: Option<&Self>,
    ) -> Option<Self> {
        // A loss that the function has itself gone back from is just a number.
        let tracked: Vec<(usize, &Edge)> =
            with_edges(results).filter(|(_, edge)| !edge.node.is_spent()).collect();
        if tracked.is_empty() {
            return None;
        }
        let edges: Vec<&Edge> = tracked.iter().map(|&(_, edge)| edge).collect();
        let mut results = vec![];
        let mut outputs = vec![];
        let mut freed = vec![];
        for (&(number, edge), is_freed) in tracked.iter().zip(start.freed_behind(&edges)) {
            if is_freed {
                freed.push(number);
            } else {
                results.push(number);
                outputs.push(edge.clone());
            }
        }
        let (arguments, leaves) = with_edges(stand_ins).map(|(i, edge)| (i, edge.clone())).unzip();
        let subgraph = match forward {
            Some(forward) => forward.subgraph.of_gradient(leaves, outputs),
            None => Subgraph::new(start, leaves, outputs),
        };
        Some(Self {
            subgraph,
            arguments,
            results,
            freed,
            graph: Graph::default(),
            saved: vec![],
            holds_input: vec![],
            needs_input: vec![],
            always_saves: false,
            has_user_rules: false,
            sample: None,
            halves: Lock::default(),
        })
    }

    /// Takes the part of a trace's whole graph that gives its results and the values that rules
    /// hold. So many of its first inputs are `arguments`.
    pub fn keep(&mut self, trace: &Trace, arguments: usize) {
        let traced = &trace.graph;
        let held = trace.still_held();
        let is_input =
            |value: &ValueId| matches!(traced.values[*value].source, ValueSource::Input(_));
        self.saved = held.iter().copied().filter(|value| !is_input(value)).collect();
        let needed = traced.ancestry(held.iter().copied());
        self.needs_input = traced.inputs.iter().map(|&input| needed[input]).collect();
        self.holds_input = traced.inputs.iter().map(|x| held.binary_search(x).is_ok()).collect();
        self.has_user_rules = trace.has_user_rules;
        self.graph = traced.clone();
        self.graph.results.extend(self.saved.iter().map(|&value| traced.whole(value)));
        self.graph.prune();
        // A host op is not worth running twice, and may be an exchange that others would not join.
        self.always_saves = self.graph.has_host_ops() || self.saving_takes_less(traced, arguments);
    }

    /// Whether the saved values take no more than the arguments to compute them again from.
    fn saving_takes_less(&self, traced: &Graph, arguments: usize) -> bool {
        let bytes = |value: ValueId| traced.values[value].spec.bytes();
        let results: BTreeSet<ValueId> = traced.results.iter().map(|view| view.value).collect();
        let saved = self.saved.iter().copied().filter(|value| !results.contains(value));
        let spared = (0..arguments).filter(|&i| self.needs_input[i] && !self.holds_input[i]);
        saved.map(bytes).fold(0, usize::saturating_add)
            <= spared.map(|i| bytes(traced.inputs[i])).fold(0, usize::saturating_add)
    }

    /// Traces what the user's rules do now. A number that only they use, such as the strength of a
    /// gradient reversal, may change while the forward graph stays the same.
    pub fn take_sample(&mut self) {
        if !self.has_user_rules {
            return;
        }
        let zeros = |&result: &usize| {
            let View { value, spec } = &self.graph.results[result];
            let device = Device(self.graph.values[*value].device.0);
            Tensor::filled(&spec.layout.shape, 0.into(), spec.dtype, device).ok()
        };
        let grads: Vec<Option<Tensor>> = self.results.iter().map(zeros).collect();
        let arguments =
            Flat::of(&(grads, vec![true; self.subgraph.inputs.len()], None::<Vec<bool>>));
        // A rule that fails says so if a gradient does come back.
        self.sample = no_grad(|| self.trace_half(&arguments)).ok();
    }

    /// Whether two traces let gradients flow between the same places, and in the same way.
    pub fn agree(left: &Capture, right: &Capture) -> Result<bool> {
        let (Some(ours), Some(theirs)) = (&left.tape, &right.tape) else {
            return Ok(left.tape.is_none() && right.tape.is_none());
        };
        let outline = |tape: &Self| {
            // Variables are compared as the graph's inputs.
            let captured = tape.subgraph.inputs[tape.arguments.len()..].iter();
            let captured = captured.filter(|edge| !edge.node.role.is_variable());
            (tape.results.clone(), captured.map(Edge::id).collect::<Vec<_>>())
        };
        if outline(ours) != outline(theirs) {
            return Ok(false);
        }
        let (Some(our_sample), Some(their_sample)) = (&ours.sample, &theirs.sample) else {
            return Ok(ours.sample.is_none() && theirs.sample.is_none());
        };
        let same_input = |a: usize, b: usize| left.origins[a] == right.origins[b];
        let same_value = |a: ValueId, b: ValueId| match (
            &ours.graph.values[a].source,
            &theirs.graph.values[b].source,
        ) {
            (&ValueSource::Input(a), &ValueSource::Input(b)) => same_input(a, b),
            _ => ours.saved.binary_search(&a) == theirs.saved.binary_search(&b),
        };
        let same_origin = |a: &Origin, b: &Origin| match (a, b) {
            (Origin::Saved(a), Origin::Saved(b)) if (a.trace, b.trace) == (left.id, right.id) => {
                same_value(a.value, b.value)
            }
            _ => a == b,
        };
        Ok(ours.graph.agrees_with(&theirs.graph, &same_input).map_err(Error::from_backend)?
            && our_sample.matches(their_sample, &same_origin)?)
    }

    /// Makes one call's `results` lead back to its `arguments`, and to all else that they depend on.
    pub fn attach(&self, mut frame: Frame, arguments: &[Tensor], results: &mut [Tensor]) {
        let own = self.arguments.iter().map(|&number| arguments[number].edge().cloned());
        let inherited = frame.parent.iter().flat_map(|parent| parent.edges.iter().cloned());
        frame.edges = self.subgraph.edges(own.chain(inherited));
        let mut tracked: Tensors = self.results.iter().map(|&i| results[i].clone()).collect();
        let frame = Arc::new(frame);
        autograd::record_subgraph(frame.edges.clone(), &mut tracked, move |step| {
            frame.backward(step)
        });
        for (&number, result) in self.results.iter().zip(tracked) {
            results[number] = result;
        }
        for &number in &self.freed {
            let result = &mut results[number..=number];
            let start = autograd::Node::leaf(&result[0], autograd::Role::Input);
            record_edges([Some(start)].into_iter().collect(), result, |_| Err(autograd::freed()));
        }
    }

    /// Traces the backward half for these `arguments`: the gradients that have come, which are
    /// wanted, and what is [asked](BackwardStep::asked).
    fn trace_half(&self, arguments: &Flat) -> Result<Arc<Capture>> {
        let function = |arguments: Flat| {
            let (grads, wanted, asked): (Vec<Option<Tensor>>, Vec<bool>, Option<Vec<bool>>) =
                arguments.build();
            let found = match asked {
                None => self.subgraph.pull_back_in_rows(&grads, &wanted)?,
                Some(asked) => {
                    let found = self.subgraph.at_outputs(&grads, &asked)?;
                    found.into_iter().map(|grad| Some((grad?, None))).collect()
                }
            };
            Ok(Flat::of(&found))
        };
        // The half is for any later call too, wherever that is made.
        let trace = || {
            VmapLevels::scoped(vec![], || Capture::trace_after(Some(self), arguments, &function))
        };
        Pool::outside(|| overlay::without(trace)).map(Arc::new)
    }

    fn add_half(&self, arguments: &Flat) -> Result<Arc<Capture>> {
        let half = self.trace_half(arguments)?;
        let mut halves = self.halves.lock();
        halves.insert(0, half.clone());
        halves.truncate(MAX_HALVES);
        Ok(half)
    }
}

/// A gradient from a backward half, which may be only of the rows at an index.
fn as_part((grad, index): (Tensor, Option<Tensor>)) -> Result<GradientPart> {
    let Some(index) = index else { return Ok(GradientPart::Whole(grad)) };
    Ok(GradientPart::Lookup { dim: 0, index: index.spread_along(0, grad.shape())?, grad })
}

fn with_edges(tensors: &[Tensor]) -> impl Iterator<Item = (usize, &Edge)> {
    tensors.iter().enumerate().filter_map(|(number, tensor)| Some((number, tensor.edge()?)))
}

/// What one call keeps for its backward pass.
pub(super) struct Frame {
    capture: Arc<Capture>,
    /// The inputs that the tape needs, as they were at the call.
    inputs: Vec<Option<Tensor>>,
    /// One for each of the tape's, until a last backward pass takes them. `None` if they are to be
    /// computed again from the inputs.
    saved: Option<Lock<Vec<Tensor>>>,
    /// For a backward half, the call that it went back through.
    parent: Option<Arc<Frame>>,
    /// Where the gradient of each of the subgraph's inputs goes.
    edges: Edges,
    shared: Arc<Shared>,
}

impl Frame {
    pub fn new(
        capture: Arc<Capture>,
        inputs: Vec<Option<Tensor>>,
        saved: Option<Vec<Tensor>>,
        parent: Option<Arc<Self>>,
        shared: Arc<Shared>,
    ) -> Self {
        Self { capture, inputs, saved: saved.map(Lock::new), parent, edges: Edges::new(), shared }
    }

    fn tape(&self) -> &Tape {
        self.capture.tape.as_ref().expect("only a call with a tape has a frame")
    }

    fn backward(self: &Arc<Self>, step: &BackwardStep) -> Result<GradientParts> {
        if !self.shared.is_trained.load(Relaxed) {
            self.shared.is_trained.store(true, Relaxed);
            // It was sized for a plan that saves nothing.
            self.shared.workspace.release();
        }
        let tracked = autograd::is_grad_enabled();
        let as_argument =
            |grad: &Tensor| plain(&if tracked { grad.clone() } else { grad.detach() });
        let grads = step.grads.iter().map(|grad| grad.as_ref().map(as_argument).transpose());
        let wanted: Vec<bool> = (0..self.edges.len()).map(|input| step.wants(input)).collect();
        let arguments =
            Flat::of(&(grads.collect::<Result<Vec<_>>>()?, wanted, step.asked.map(Vec::from)));

        let mut halves = self.tape().halves.lock().clone().into_iter();
        loop {
            let half = match halves.next() {
                Some(half) if half.applies(&arguments)? => half,
                Some(_) => continue,
                None => self.tape().add_half(&arguments)?,
            };
            let inputs = self.inputs_of(&half)?;
            // The frame of an earlier backward pass that was recorded may still need them.
            let is_last_use = step.is_last() && Arc::strong_count(self) == 1;
            if is_last_use && let Some(saved) = &self.saved {
                // The half is now their only holder, and frees each once it has used it.
                saved.lock().clear();
            }
            let forward = Forward { frame: self, inputs };
            if let Some(results) = half.run(&arguments.tensors, Some(forward), &self.shared)? {
                let grads: Vec<Option<(Tensor, Option<Tensor>)>> = results.build();
                return grads.into_iter().map(|grad| grad.map(as_part).transpose()).collect();
            }
        }
    }

    /// The inputs of a backward `half` that this call saved, or one that it went back through.
    fn inputs_of(&self, half: &Capture) -> Result<Vec<Option<Tensor>>> {
        let mut inputs = vec![None; half.origins.len()];
        let mut frame = Some(self);
        while let Some(current) = frame {
            let is_here = |origin: &Origin| match origin {
                Origin::Saved(traced) if traced.trace == current.capture.id => Some(traced.value),
                _ => None,
            };
            if half.origins.iter().any(|origin| is_here(origin).is_some()) {
                let saved = current.saved_values()?;
                for (input, origin) in inputs.iter_mut().zip(&half.origins) {
                    if let Some(value) = is_here(origin) {
                        *input = current.value(value, &saved);
                    }
                }
            }
            frame = current.parent.as_deref();
        }
        let is_missing = |(input, origin): (&Option<Tensor>, &Origin)| {
            input.is_none() && matches!(origin, Origin::Saved(_))
        };
        if inputs.iter().zip(&half.origins).any(is_missing) {
            return Err(trace::escaped());
        }
        Ok(inputs)
    }

    fn value(&self, value: ValueId, saved: &[Tensor]) -> Option<Tensor> {
        match self.tape().graph.values[value].source {
            ValueSource::Input(input) => self.inputs[input].clone(),
            _ => Some(saved[self.tape().saved.binary_search(&value).ok()?].clone()),
        }
    }

    /// The tape's saved values. A function's first calls keep none, since most functions never see
    /// a backward pass, so for those they are computed again.
    fn saved_values(&self) -> Result<Vec<Tensor>> {
        let tape = self.tape();
        if let Some(saved) = &self.saved {
            let saved = saved.lock().clone();
            if saved.len() != tape.saved.len() {
                return Err(autograd::freed());
            }
            return Ok(saved);
        }
        let mut graph = tape.graph.clone();
        graph.results.drain(..self.capture.graph.results.len());
        graph.writes.clear();
        graph.checks.clear();
        graph.prune();
        Ok(interpret(&graph, self.inputs.clone())?.results)
    }
}
