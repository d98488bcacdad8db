//! Running a function on stand-ins for its tensors, to learn what it does. Dispatch, variables
//! and flags each report here.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering};

use rushlight_kernel::{Layout, Spec};

use super::gradients::Walks;
use super::graph::{Graph, Node, Source, ValueId, View};
use crate::context::{self, Context};
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::tensor::{Data, Tensors};
use crate::variable::Flag;
use crate::{Error, ErrorKind, Generator, Result, Tensor, Variable};

/// Which value of which trace a tensor stands for.
#[derive(Clone, Copy)]
pub(crate) struct Traced {
    trace: usize,
    value: ValueId,
}

#[derive(Default)]
pub(crate) struct Trace {
    id: usize,
    pub graph: Graph,
    /// Each variable that was used, by its identity.
    pub variables: BTreeMap<usize, Used>,
    pub flags: BTreeMap<usize, (Flag, bool)>,
    pub walks: Walks,
    /// The generator that was current at the call.
    generator: usize,
    /// Whether anything was drawn from it.
    pub draws: bool,
    /// Whether a layer found itself in training mode.
    pub training: bool,
    recomputing: bool,
    /// Whether the plan is for export, where only the nine kernels exist.
    exporting: bool,
    /// The value for each constant buffer, by address.
    constants: BTreeMap<usize, ValueId>,
    pub notes: Option<super::exposed::Notes>,
}

pub(crate) struct Used {
    pub variable: Variable,
    /// Its value at the call.
    pub initial: ValueId,
    /// What reading it would give now.
    pub current: View,
    /// If it is quantised, what it decodes to. The graph's value is then its blocks.
    pub decoded: Option<Spec>,
}

impl Trace {
    /// Runs `f` with kernels being recorded.
    pub fn capture<T>(f: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        static TRACES: AtomicUsize = AtomicUsize::new(0);
        let generator = Generator::current()?.id();
        let trace =
            Self { id: TRACES.fetch_add(1, Ordering::Relaxed), generator, ..Self::default() };
        let field: fn(&mut Context) -> &mut _ = |context| &mut context.trace;
        context::scoped(field, Some(Box::new(trace)), || {
            let result = f()?;
            Ok((*context::with(|context| context.trace.take()).expect("this trace"), result))
        })
    }

    /// What `tensor` is a view of, unless it comes from another trace.
    pub fn view(&mut self, tensor: &Tensor) -> Option<View> {
        let value = match tensor.data() {
            Data::Traced(traced) if traced.trace == self.id => traced.value,
            Data::Buffer(buffer) => {
                *self.constants.entry(Arc::as_ptr(buffer) as usize).or_insert_with(|| {
                    let source = Source::Constant(buffer.clone());
                    self.graph.add_value(source, tensor.spec().clone(), tensor.device()).value
                })
            }
            _ => return None,
        };
        Some(View { value, spec: tensor.spec().clone() })
    }

    /// Makes a tensor that has values stand for a new computed value from now on.
    pub(super) fn adopt(&mut self, tensor: &Tensor) -> View {
        let view = self.graph.add_value(Source::Computed, tensor.spec().clone(), tensor.device());
        self.constants.extend(tensor.buffer().map(|it| (Arc::as_ptr(it) as usize, view.value)));
        view
    }

    pub(super) fn tensor(&self, view: View) -> Tensor {
        let data = Data::Traced(Traced { trace: self.id, value: view.value });
        Tensor::of(view.spec, self.graph.values[view.value].device, data)
    }

    fn used(&mut self, variable: &Variable, stored: &Tensor) -> &mut Used {
        self.variables.entry(variable.id()).or_insert_with(|| {
            let source = Source::Variable(variable.id());
            let spec = canonical(stored.storage().spec());
            let current = self.graph.add_value(source, spec, stored.device());
            let decoded = stored.is_quantized().then(|| stored.spec().clone());
            Used { variable: variable.clone(), initial: current.value, current, decoded }
        })
    }
}

/// The stride of a dimension of size 1 means nothing, and must not make two traces differ.
fn canonical(spec: &Spec) -> Spec {
    let (mut spec, plain) = (spec.clone(), Layout::contiguous(&spec.layout.shape));
    for (dim, (size, stride)) in plain.dims().enumerate() {
        if size <= 1 {
            spec.layout.strides[dim] = stride;
        }
    }
    spec
}

pub(super) fn with_trace<T>(f: impl FnOnce(&mut Trace) -> T) -> Option<T> {
    context::with(|context| context.trace.as_deref_mut().map(f))
}

pub(super) fn escaped() -> Error {
    let message = "this tensor was made while a function was being compiled, and has no values \
                   outside it or on another thread; return it from the function, or keep it in a \
                   `Variable`";
    Error::new(ErrorKind::Compile, message)
}

pub(crate) fn is_tracing() -> bool {
    with_trace(|_| ()).is_some()
}

pub(crate) fn is_exporting() -> bool {
    cfg!(feature = "aot") && with_trace(|trace| trace.exporting) == Some(true)
}

#[cfg(feature = "aot")]
pub(super) fn start_exporting() {
    with_trace(|trace| trace.exporting = true);
}

/// The stand-in for argument number `number`.
pub(super) fn argument(number: usize, given: &Tensor) -> Tensor {
    let stand_in = with_trace(|trace| {
        let view = trace.graph.add_value(
            Source::Argument(number),
            canonical(given.spec()),
            given.device(),
        );
        trace.tensor(view)
    });
    stand_in.expect("a trace")
}

/// Adds a kernel to the graph, and returns stand-ins for its outputs.
pub(crate) fn record(kernel: Kernel) -> Result<Tensors> {
    let site = context::site();
    let outputs = with_trace(|trace| {
        let views = kernel.inputs.iter().zip(kernel.views);
        let inputs = views.map(|(input, spec)| Some(View { spec, ..trace.view(input)? }));
        let inputs = inputs.collect::<Option<_>>()?;
        let add = |spec| trace.graph.add_value(Source::Computed, spec, kernel.device);
        let outputs: Vec<_> = kernel.outputs.into_iter().map(add).collect();
        let tensors = outputs.iter().map(|view| trace.tensor(view.clone())).collect();
        trace.graph.nodes.push(Node {
            op: kernel.op,
            inputs,
            outputs,
            site,
            recomputed: trace.recomputing,
        });
        Some(tensors)
    });
    outputs.flatten().ok_or_else(escaped)
}

/// Has the plan run the kernel that made `check`, though nothing reads its result.
pub(crate) fn keep_check(check: &Tensor) {
    with_trace(|trace| {
        if !check.has_values() && !trace.recomputing {
            let view = trace.view(check);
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

/// The stand-in for what `variable` holds, if tracing.
pub(crate) fn read(variable: &Variable) -> Option<Tensor> {
    with_trace(|trace| {
        let stored = variable.stored();
        let view = trace.used(variable, &stored).current.clone();
        stored.with_storage(trace.tensor(view))
    })
}

/// Records a write to `variable`; or, if not tracing, hands `value` back to be stored.
pub(crate) fn write(variable: &Variable, value: Tensor) -> Result<Option<Tensor>> {
    ensure!(
        !(is_tracing() && (value.is_quantized() || variable.stored().is_quantized())),
        Compile,
        "a compiled function cannot write a quantised variable; set it outside the function"
    );
    let recorded = with_trace(|trace| {
        trace.view(&value).map(|view| trace.used(variable, &variable.stored()).current = view)
    });
    match recorded {
        Some(Some(())) => Ok(None),
        None if value.has_values() => Ok(Some(value)),
        _ => Err(escaped()),
    }
}

/// Whether a trace in progress has read or written `variable`.
pub(crate) fn has_used(variable: &Variable) -> bool {
    with_trace(|trace| trace.variables.contains_key(&variable.id())).unwrap_or(false)
}

/// Notes that the function being traced saw `flag` with this `value`.
pub(crate) fn depend_on(flag: &Flag, value: bool) {
    with_trace(|trace| _ = trace.flags.entry(flag.id()).or_insert_with(|| (flag.clone(), value)));
}

/// Notes that a layer of the function being traced is in training mode.
pub(crate) fn note_training() {
    with_trace(|trace| trace.training = true);
}

/// Notes that the function being traced uses `generator`.
pub(crate) fn draw_from(generator: &Generator) {
    with_trace(|trace| trace.draws |= trace.generator == generator.id());
}
