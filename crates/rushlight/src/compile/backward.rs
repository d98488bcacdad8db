//! Gradients that flow back through a compiled function, which is then an op like any other.
//!
//! Tracing leaves the same graph of gradients as running would have, but its rules hold stand-ins.
//! Walking that graph under a second trace gives the backward half, whose extra inputs are the
//! values that the rules saved. The backward half is a captured function too, so the same goes for
//! gradients of any order.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use rushlight_graph::{Graph, Source, ValueId};
use rushlight_kernel::Lock;

use super::Flat;
use super::capture::Capture;
use super::interpret::interpret;
use super::run::{Forward, Shared, plain};
use crate::autograd::{self, Edge, Edges, Moment, Part, Parts, Step, Subgraph, record_edges};
use crate::context::Ambient;
use crate::dispatch::Levels;
use crate::tensor::Tensors;
use crate::trace::{self, Origin};
use crate::{Result, Tensor, overlay};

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
    /// For each input of the graph, whether what the rules saved is computed from it.
    pub needs_input: Vec<bool>,
    pub has_host_ops: bool,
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
        let (mut results, mut outputs, mut freed) = (vec![], vec![], vec![]);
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
            needs_input: vec![],
            has_host_ops: false,
            halves: Lock::default(),
        })
    }

    /// Takes the part of the whole `traced` graph that gives its results and the values that are
    /// `held` by rules.
    pub fn keep(&mut self, traced: &Graph, held: &[ValueId]) {
        let is_input = |value: &ValueId| matches!(traced.values[*value].source, Source::Input(_));
        self.saved = held.iter().copied().filter(|value| !is_input(value)).collect();
        let needed = traced.ancestry(held.iter().copied());
        self.needs_input = traced.inputs.iter().map(|&input| needed[input]).collect();
        self.graph = traced.clone();
        self.graph.results.extend(self.saved.iter().map(|&value| traced.whole(value)));
        self.graph.prune();
        self.has_host_ops = self.graph.has_host_ops();
    }

    /// The graph that also gives what the rules saved.
    pub fn saving(&self) -> Graph {
        self.graph.clone()
    }

    /// Whether two traces let gradients flow between the same places.
    pub fn agree(left: Option<&Self>, right: Option<&Self>) -> bool {
        let outline = |tape: &Self| {
            // Variables are compared as the graph's inputs.
            let captured = tape.subgraph.inputs[tape.arguments.len()..].iter();
            let captured = captured.filter(|edge| !edge.node.role.is_variable());
            (tape.results.clone(), captured.map(Edge::id).collect::<Vec<_>>())
        };
        left.map(outline) == right.map(outline)
    }

    /// Makes one call's `results` lead back to its `arguments`, and to all else that they depend on.
    pub fn attach(&self, mut frame: Frame, arguments: &[Tensor], results: &mut [Tensor]) {
        let own = self.arguments.iter().map(|&number| arguments[number].edge().cloned());
        frame.edges = match &frame.parent {
            Some(parent) => own.chain(parent.edges.iter().cloned()).collect(),
            None => {
                let captured = &self.subgraph.inputs[self.arguments.len()..];
                own.chain(captured.iter().cloned().map(Some)).collect()
            }
        };
        let mut tracked: Tensors = self.results.iter().map(|&i| results[i].clone()).collect();
        let frame = Arc::new(frame);
        record_edges(frame.edges.clone(), &mut tracked, move |step| frame.backward(step));
        for (&number, result) in self.results.iter().zip(tracked) {
            results[number] = result;
        }
        for &number in &self.freed {
            let result = &mut results[number..=number];
            let start = autograd::Node::leaf(&result[0], autograd::Role::Input);
            record_edges([Some(start)].into_iter().collect(), result, |_| Err(autograd::freed()));
        }
    }

    /// Traces the backward half for these `arguments`: the gradients that have come, and which
    /// are wanted.
    fn trace_half(&self, arguments: &Flat) -> Result<Arc<Capture>> {
        let function = |arguments: Flat| {
            let (grads, wanted): (Vec<Option<Tensor>>, Vec<bool>) = arguments.build();
            Ok(Flat::of(&self.subgraph.pull_back_in_rows(&grads, &wanted)?))
        };
        // The half is for any later call too, wherever that is made.
        let trace =
            || Levels::scoped(vec![], || Capture::trace_after(Some(self), arguments, &function));
        let half = Arc::new(overlay::without(trace)?);
        let mut halves = self.halves.lock();
        halves.insert(0, half.clone());
        halves.truncate(MAX_HALVES);
        Ok(half)
    }
}

/// A gradient from a backward half, which may be only of the rows at an index.
fn as_part((grad, index): (Tensor, Option<Tensor>)) -> Result<Part> {
    let Some(index) = index else { return Ok(Part::Whole(grad)) };
    Ok(Part::Lookup { dim: 0, index: index.spread_along(0, grad.shape())?, grad })
}

fn with_edges(tensors: &[Tensor]) -> impl Iterator<Item = (usize, &Edge)> {
    tensors.iter().enumerate().filter_map(|(number, tensor)| Some((number, tensor.edge()?)))
}

/// What one call keeps for its backward pass.
pub(super) struct Frame {
    capture: Arc<Capture>,
    /// The inputs that the tape needs, as they were at the call.
    inputs: Vec<Option<Tensor>>,
    /// One for each of the tape's; or none, and then they are computed again from the inputs.
    saved: Lock<Vec<Tensor>>,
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
        saved: Vec<Tensor>,
        parent: Option<Arc<Self>>,
        shared: Arc<Shared>,
    ) -> Self {
        Self { capture, inputs, saved: Lock::new(saved), parent, edges: Edges::new(), shared }
    }

    fn tape(&self) -> &Tape {
        self.capture.tape.as_ref().expect("only a call with a tape has a frame")
    }

    fn backward(self: &Arc<Self>, step: &Step) -> Result<Parts> {
        self.shared.is_trained.store(true, Relaxed);
        let tracked = autograd::is_grad_enabled();
        let as_argument =
            |grad: &Tensor| plain(&if tracked { grad.clone() } else { grad.detach() });
        let grads = step.grads.iter().map(|grad| grad.as_ref().map(as_argument).transpose());
        let wanted: Vec<bool> = (0..self.edges.len()).map(|input| step.wants(input)).collect();
        let arguments = Flat::of(&(grads.collect::<Result<Vec<_>>>()?, wanted));

        let mut halves = self.tape().halves.lock().clone().into_iter();
        loop {
            let half = match halves.next() {
                Some(half) if half.applies(&arguments)? => half,
                Some(_) => continue,
                None => self.tape().trace_half(&arguments)?,
            };
            let inputs = self.inputs_of(&half)?;
            if step.is_last() {
                // The half is now their only holder, and frees each once it has used it.
                self.saved.lock().clear();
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
            Source::Input(input) => self.inputs[input].clone(),
            _ => Some(saved[self.tape().saved.binary_search(&value).ok()?].clone()),
        }
    }

    /// The tape's saved values. A function's first calls keep none, since most functions never see
    /// a backward pass, so for those they are computed again.
    fn saved_values(&self) -> Result<Vec<Tensor>> {
        let (tape, saved) = (self.tape(), self.saved.lock().clone());
        if saved.len() == tape.saved.len() {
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
