//! One call of a captured function: finding its inputs, and running its plan on them.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rushlight_graph::{self as graph, Cause, Graph, Node, Plan, Runtime, Workspace};
use rushlight_kernel::Buffer;
use rushlight_system::Guard;
use smallvec::SmallVec;

use super::Flat;
use super::backward::Frame;
use super::capture::Capture;
use super::interpret::{interpret, lower};
use crate::autograd::{is_grad_enabled, set_grad_enabled};
use crate::context::{self, Site};
use crate::tensor::{Data, Tensors};
use crate::trace::{self, Origin};
use crate::warning::warn;
use crate::{Device, Error, Pool, Result, Tensor, inspect, overlay, pool};

/// What all the plans of a function share, those of its backward halves too.
#[derive(Default)]
pub(super) struct Shared {
    pub workspace: Workspace,
    /// Whether a gradient has flowed back through the function. Until one has, it saves nothing.
    pub is_trained: AtomicBool,
}

pub(super) struct Prepared {
    pub plan: Plan,
    /// The ops that the device has no fused kernel for.
    fallbacks: Vec<Option<Site>>,
}

/// For the backward half of a call: that call, and the inputs that it saved.
pub(super) struct Forward<'a> {
    pub frame: &'a Arc<Frame>,
    pub inputs: Vec<Option<Tensor>>,
}

/// What a run gave, and the inputs that its tape keeps.
struct Outcome {
    /// The results, and then any values that were saved.
    results: Tensors,
    kept: Vec<Option<Tensor>>,
}

impl Capture {
    /// Runs on arguments that it [takes](Self::takes), unless a variable has changed its dtype or
    /// device since the trace.
    pub(super) fn run(
        self: &Arc<Self>,
        arguments: &[Tensor],
        forward: Option<Forward>,
        shared: &Arc<Shared>,
    ) -> Result<Option<Flat>> {
        let parent = forward.as_ref().map(|forward| forward.frame);
        let saved = forward.map(|forward| forward.inputs).unwrap_or_default();
        let saves = match &self.tape {
            Some(tape) => tape.always_saves || shared.is_trained.load(Relaxed),
            None => false,
        };
        let has_values = arguments.iter().chain(saved.iter().flatten()).all(Tensor::has_values);
        let is_watched =
            trace::is_tracing() || overlay::is_active() || inspect::is_detecting_anomalies();
        let outcome = if has_values && !is_watched {
            self.replay(arguments, saved, saves, &shared.workspace)?
        } else {
            self.step_through(arguments, saved, saves)?
        };
        let Some(Outcome { mut results, kept }) = outcome else { return Ok(None) };
        if let Some(tape) = &self.tape {
            let saved = results.drain(self.graph.results.len()..).collect();
            let saved = saves.then_some(saved);
            let frame = Frame::new(self.clone(), kept, saved, parent.cloned(), shared.clone());
            // The function may have turned gradients on for itself.
            let records = parent.is_none() || is_grad_enabled();
            set_grad_enabled(records, || tape.attach(frame, arguments, &mut results));
        }
        Ok(Some(Flat::new(results, self.tokens.clone())))
    }

    /// The graph whose results are followed by the values that it `saves`, if any.
    fn graph_that(&self, saves: bool) -> Graph {
        match &self.tape {
            Some(tape) if saves => tape.graph.clone(),
            _ => self.graph.clone(),
        }
    }

    fn prepared(&self, saves: bool) -> Result<Arc<Prepared>> {
        if let Some(prepared) = &*self.plans[usize::from(saves)].lock() {
            return Ok(prepared.clone());
        }
        let mut graph = self.graph_that(saves);
        graph.is_half = saves || self.origins.iter().any(|x| matches!(x, Origin::Saved(_)));
        let fallbacks = Pool::outside(|| lower(&mut graph, &Graph::accepts))?;
        graph.optimize();
        let frozen = self.frozen_values(&graph);
        self.mark_constants(&graph, &frozen);
        // SAFETY: ops checked the traced calls, and lowering and the passes keep them consistent.
        let plan = unsafe { Plan::new(graph, &frozen) }.map_err(Error::from_failure)?;
        let prepared = Arc::new(Prepared { plan, fallbacks });
        *self.plans[usize::from(saves)].lock() = Some(prepared.clone());
        Ok(prepared)
    }

    /// For each value, whether it is a constant or a variable that nothing trains. A function that
    /// has a part in training has none, since there memory is worth more than the packing saved.
    fn frozen_values(&self, graph: &Graph) -> Vec<bool> {
        if self.tape.is_some() || self.takes_gradients() {
            return vec![];
        }
        let is_constant =
            |value: &graph::Value| matches!(value.source, graph::ValueSource::Constant(_));
        let mut frozen: Vec<bool> = graph.values.iter().map(is_constant).collect();
        for used in &self.variables {
            frozen[graph.inputs[used.input]] = !used.written && !used.variable.is_trainable();
        }
        frozen
    }

    /// Lets eager calls share what the plan makes of the `frozen` values.
    fn mark_constants(&self, graph: &Graph, frozen: &[bool]) {
        for (value, &is_frozen) in graph.values.iter().zip(frozen) {
            // Whoever lent some memory may write to it unseen.
            if is_frozen
                && let graph::ValueSource::Constant(buffer) = &value.source
                && buffer.lender().is_none()
            {
                buffer.mark_constant();
            }
        }
        for used in &self.variables {
            if frozen.get(graph.inputs[used.input]) == Some(&true)
                && let Some(buffer) = used.variable.lock().storage().buffer()
            {
                buffer.mark_constant();
            }
        }
    }

    /// Whether the tape needs input number `input` after a call that `saves` values, or not.
    fn keeps(&self, input: usize, saves: bool) -> bool {
        let Some(tape) = &self.tape else { return false };
        if saves { tape.holds_input[input] } else { tape.needs_input[input] }
    }

    fn replay(
        &self,
        arguments: &[Tensor],
        saved: Vec<Option<Tensor>>,
        saves: bool,
        workspace: &Workspace,
    ) -> Result<Option<Outcome>> {
        let prepared = self.prepared(saves)?;
        let mut buffers: Vec<Option<Arc<Buffer>>> = vec![None; self.origins.len()];
        let mut kept = vec![None; if self.tape.is_some() { self.origins.len() } else { 0 }];
        for (input, tensor) in arguments.iter().enumerate().chain(present(&saved)) {
            buffers[input] = tensor.buffer().cloned();
            if self.keeps(input, saves) {
                kept[input] = Some(tensor.detach());
            }
        }
        drop(saved);

        // A variable that is only read stays free for other threads.
        let mut locked: SmallVec<[(usize, Guard<Tensor>); 32]> = SmallVec::new();
        for used in &self.variables {
            let value = used.variable.lock();
            if !self.fits(used, &value) {
                return Ok(None);
            }
            if self.keeps(used.input, saves) {
                kept[used.input] = Some(value.storage().clone());
            }
            if used.written {
                used.variable.note_write();
                locked.push((used.input, value));
            } else {
                buffers[used.input] = value.storage().buffer().cloned();
            }
        }
        for (input, value) in &mut locked {
            // Whoever else holds this buffer must not see it change.
            if !value.is_reusable() {
                **value = value.copy_to(value.pool())?;
            }
            buffers[*input] = value.buffer().cloned();
        }

        if inspect::is_profiling() {
            for &site in self.fallbacks.iter().chain(&prepared.fallbacks) {
                context::at(site, inspect::note_fallback);
            }
        }
        // SAFETY: the conditions hold, so each input is as traced. A written variable is held alone.
        let done = unsafe { prepared.plan.run(buffers, workspace, &Core) };
        drop(locked);

        let graph = prepared.plan.graph();
        let mut results = Tensors::new();
        for (buffer, view) in done.map_err(Error::from_failure)?.into_iter().zip(&graph.results) {
            let device = Device(graph.values[view.value].device.0);
            results.push(Tensor::of(view.spec.clone(), device, Data::Buffer(buffer)));
        }
        Ok(Some(Outcome { results, kept }))
    }

    /// What a backward half does inside another trace, a `vmap` or the like.
    fn step_through(
        &self,
        arguments: &[Tensor],
        mut inputs: Vec<Option<Tensor>>,
        saves: bool,
    ) -> Result<Option<Outcome>> {
        inputs.resize(self.origins.len(), None);
        for (input, argument) in arguments.iter().enumerate() {
            inputs[input] = Some(argument.detach());
        }
        for used in &self.variables {
            let value = used.variable.current();
            if !self.fits(used, &value) {
                return Ok(None);
            }
            inputs[used.input] = Some(value.storage().clone());
        }
        let keep = |(input, value): (usize, &Option<Tensor>)| {
            if self.keeps(input, saves) { value.clone() } else { None }
        };
        let kept = inputs.iter().enumerate().map(keep).collect();
        let mut graph = self.graph_that(saves);
        graph.prune();
        let done = interpret(&graph, inputs)?;
        for ((first, _), last) in graph.writes.iter().zip(done.writes) {
            if let graph::ValueSource::Input(input) = graph.values[*first].source
                && let Origin::Variable(variable) = &self.origins[input]
            {
                variable.store(last)?;
            }
        }
        Ok(Some(Outcome { results: done.results.into(), kept }))
    }
}

/// Those of `tensors` that are there, each with its position.
fn present(tensors: &[Option<Tensor>]) -> impl Iterator<Item = (usize, &Tensor)> {
    tensors.iter().enumerate().filter_map(|(position, tensor)| Some((position, tensor.as_ref()?)))
}

/// An argument as a plan takes it.
pub(super) fn plain(argument: &Tensor) -> Result<Tensor> {
    argument.check()?;
    let argument = argument.decoded()?;
    // Otherwise each batch cut from one large tensor would need a plan of its own.
    if argument.layout().offset == 0 { Ok(argument) } else { argument.packed() }
}

/// The core, as a running plan needs it.
struct Core;

impl Runtime for Core {
    unsafe fn allocate(&self, device: graph::Device, bytes: usize) -> Result<Buffer, Cause> {
        // SAFETY: the caller makes the same promise.
        unsafe { pool::allocate(Device(device.0), bytes) }.map_err(as_cause)
    }

    fn is_observing(&self) -> bool {
        inspect::is_profiling()
    }

    fn observe(
        &self,
        device: graph::Device,
        node: &Node,
        run: &mut dyn FnMut() -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let operands = node.inputs.iter().chain(&node.outputs).map(|view| &view.spec);
        let run = || run().map_err(Error::from_cause);
        context::at(node.site, || inspect::timed(Device(device.0), node.name(), operands, run))
            .map_err(as_cause)
    }

    fn cannot_record(&self, error: &rushlight_kernel::Error) {
        warn("recording", format_args!("kernels will be launched one by one: {error}"));
    }
}

fn as_cause(error: Error) -> Cause {
    Cause::Caller(Box::new(error))
}
