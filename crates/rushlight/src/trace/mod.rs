//! Running a function on stand-ins for its tensors, to learn what it does. Dispatch, variables
//! and flags each report here, and the result is a graph that holds for any backend.

pub mod arrays;
mod state;
mod walks;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering};

use rushlight_graph::{Graph, Node, ValueId, ValueSource, View, Work};
use rushlight_kernel::{Buffer, Layout, Spec};
pub(crate) use state::{depend_on, has_used, read, write};
pub(crate) use walks::{Walks, note_look, note_source, note_walk};

use crate::context::{self, Ambient, Site, ambient};
use crate::tensor::{Data, Tensors};
use crate::variable::Flag;
use crate::{Device, Error, ErrorKind, Result, Tensor, Variable};

ambient! {
    /// While this is set, kernels are recorded rather than run.
    Current: Option<Box<Trace>> = None;
}

/// Which value of which trace a tensor stands for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Traced {
    pub trace: usize,
    pub value: ValueId,
}

/// What an input of the graph stands for.
#[derive(Clone, PartialEq)]
pub(crate) enum Origin {
    Argument(usize),
    /// What this holds when the function is called.
    Variable(Variable),
    /// A value of an earlier trace, which a gradient's rule saved.
    Saved(Traced),
}

/// The graph of one function so far, and all that its use depends on.
#[derive(Default)]
pub(crate) struct Trace {
    pub id: usize,
    pub graph: Graph,
    /// One for each of the graph's inputs.
    pub origins: Vec<Origin>,
    /// Each variable that was used, by its identity.
    pub variables: BTreeMap<usize, Used>,
    /// Each flag that was read, by its identity, with the setting that it had.
    pub flags: BTreeMap<usize, (Flag, bool)>,
    pub walks: Walks,
    /// The identity of the generator that was current at the call.
    pub generator: usize,
    /// Whether anything was drawn from it.
    pub draws: bool,
    /// Whether a layer found itself in training mode.
    pub training: bool,
    /// Whether it has exchanges with other processes.
    pub exchanges: bool,
    /// Whether a gradient's rule is the user's own code.
    pub has_user_rules: bool,
    /// The ops that did without their fused kernels.
    pub fallbacks: Vec<Option<Site>>,
    /// For the trace of a backward pass, the input for each saved value. Any other refuses them.
    pub saved: Option<BTreeMap<Traced, ValueId>>,
    /// Every stand-in that was handed out. Those still held at the end are what rules saved.
    stand_ins: Vec<Weak<Traced>>,
    /// Whether new nodes belong to the second run of a checkpoint.
    recomputing: bool,
    /// The value for each constant buffer, by address.
    constants: BTreeMap<usize, ValueId>,
    /// Set if this is a trace of whole [`arrays`].
    arrays: Option<arrays::ArrayTrace>,
}

/// A variable that the function has read or written.
pub(crate) struct Used {
    /// Its position among the graph's inputs.
    pub input: usize,
    /// What reading it would give now.
    pub current: View,
    /// If it is quantised, what it decodes to. The graph's value is then its blocks.
    pub decoded: Option<Spec>,
}

impl Trace {
    /// Runs `f` with its kernels being added to this trace.
    pub fn capture<T>(self, f: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        static TRACES: AtomicUsize = AtomicUsize::new(0);
        let trace = Self { id: TRACES.fetch_add(1, Ordering::Relaxed), ..self };
        Current::scoped(Some(Box::new(trace)), || {
            let result = f()?;
            Ok((*Current::with(Option::take).expect("this trace"), result))
        })
    }

    /// What `tensor` is a view of, unless it comes from a trace that this one cannot see into.
    pub fn view(&mut self, tensor: &Tensor) -> Option<View> {
        let value = match tensor.data() {
            Data::Traced(traced) if traced.trace == self.id => traced.value,
            Data::Traced(traced) => self.saved_input(**traced, tensor)?,
            Data::Buffer(buffer) => self.constant(buffer, tensor),
            _ => return None,
        };
        Some(View { value, spec: tensor.spec().clone() })
    }

    /// The input for a value of an earlier trace, if this one takes any.
    fn saved_input(&mut self, traced: Traced, tensor: &Tensor) -> Option<ValueId> {
        let value = self.saved.as_mut()?.entry(traced).or_insert_with(|| {
            self.origins.push(Origin::Saved(traced));
            self.graph.add_input(tensor.spec().clone(), tensor.device().in_graph()).value
        });
        Some(*value)
    }

    fn constant(&mut self, buffer: &Arc<Buffer>, tensor: &Tensor) -> ValueId {
        *self.constants.entry(Arc::as_ptr(buffer) as usize).or_insert_with(|| {
            let source = ValueSource::Constant(buffer.clone());
            self.graph.add_value(source, tensor.spec().clone(), tensor.device().in_graph()).value
        })
    }

    /// The values whose stand-ins are still held by someone, in order.
    pub fn still_held(&self) -> Vec<ValueId> {
        let mut values: Vec<ValueId> =
            self.stand_ins.iter().filter_map(|stand_in| Some(stand_in.upgrade()?.value)).collect();
        values.sort_unstable();
        values.dedup();
        values
    }

    /// A stand-in for `view`.
    fn tensor(&mut self, view: View) -> Tensor {
        let traced = Arc::new(Traced { trace: self.id, value: view.value });
        self.stand_ins.push(Arc::downgrade(&traced));
        Tensor::of(view.spec, Device(self.graph.values[view.value].device.0), Data::Traced(traced))
    }

    fn add_node(&mut self, work: Work, inputs: Vec<View>, outputs: Vec<View>) {
        let site = context::site();
        self.graph.nodes.push(Node { work, inputs, outputs, site, recomputed: self.recomputing });
    }
}

/// The stride of a dimension of size 1 means nothing, and must not make two traces differ.
pub(crate) fn canonical(spec: &Spec) -> Spec {
    let row_major = Layout::contiguous(&spec.layout.shape);
    let mut spec = spec.clone();
    for (dim, (size, stride)) in row_major.dims().enumerate() {
        if size <= 1 {
            spec.layout.strides[dim] = stride;
        }
    }
    spec
}

/// Lends `f` the trace in progress, if there is one.
pub(crate) fn with_trace<T>(f: impl FnOnce(&mut Trace) -> T) -> Option<T> {
    Current::with(|current| current.as_deref_mut().map(f))
}

/// The error for a stand-in that is used outside its trace.
pub(crate) fn escaped() -> Error {
    let message = "this tensor was made while a function was being compiled, and has no values \
                   outside it or on another thread; return it from the function, or keep it in a \
                   `Variable`";
    Error::new(ErrorKind::Compile, message)
}

pub(crate) fn is_tracing() -> bool {
    with_trace(|_| ()).is_some()
}

/// The stand-in for the next argument. Arguments come before any other input.
pub(crate) fn argument(spec: Spec, device: Device) -> Tensor {
    let stand_in = with_trace(|trace| {
        trace.origins.push(Origin::Argument(trace.origins.len()));
        let view = trace.graph.add_input(spec, device.in_graph());
        trace.tensor(view)
    });
    stand_in.expect("a trace")
}

/// Adds a node that sees each of `inputs` by a spec, and returns stand-ins for its outputs.
pub(crate) fn record<'a>(
    work: Work,
    inputs: impl Iterator<Item = (&'a Tensor, Spec)>,
    outputs: impl IntoIterator<Item = Spec>,
    device: Device,
) -> Result<Tensors> {
    let outputs = with_trace(|trace| {
        let inputs = inputs.map(|(input, spec)| Some(View { spec, ..trace.view(input)? }));
        let inputs = inputs.collect::<Option<_>>()?;
        let add = |spec| trace.graph.add_value(ValueSource::Computed, spec, device.in_graph());
        let outputs: Vec<_> = outputs.into_iter().map(add).collect();
        let tensors = outputs.iter().map(|view| trace.tensor(view.clone())).collect();
        trace.add_node(work, inputs, outputs);
        Some(tensors)
    });
    outputs.flatten().ok_or_else(escaped)
}

/// Has the plan run the kernel that made `check`, though nothing reads its result.
pub(crate) fn keep_check(check: &Tensor) {
    let check = check.for_all_examples();
    with_trace(|trace| {
        if !check.has_values() && !trace.recomputing {
            let view = trace.view(&check);
            trace.graph.checks.extend(view);
        }
    });
}

/// Runs `f`, whose kernels no pass may share with, or move back to, their first run.
pub(crate) fn recomputing<T>(f: impl FnOnce() -> T) -> T {
    let before = with_trace(|trace| core::mem::replace(&mut trace.recomputing, true));
    let result = f();
    with_trace(|trace| trace.recomputing = before == Some(true));
    result
}

/// Notes that a layer of the function being traced is in training mode.
pub(crate) fn note_training() {
    with_trace(|trace| trace.training = true);
}

/// Notes that the function being traced left a gradient's rule that is the user's own code.
pub(crate) fn note_user_rule() {
    with_trace(|trace| trace.has_user_rules = true);
}

/// Notes that the function being traced uses the generator with this identity.
pub(crate) fn draw_from(generator: usize) {
    with_trace(|trace| trace.draws |= trace.generator == generator);
}
