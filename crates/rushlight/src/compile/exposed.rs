//! What a function does, step by step, for writing it in other formats. Not a stable interface.
//!
//! Other formats have no strides. So here each view is a step of its own, and each value is a whole
//! row-major array. Where sizes may vary, ops also leave out the short cuts that they take at
//! particular sizes, so that traces at any two sizes differ only in their numbers.

#![allow(missing_docs, reason = "it mirrors the graph")]

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use rushlight_kernel::{Layout, Op, Reduction, Shape, Spec};

use super::graph::{Source, ValueId};
use super::trace::{self, Trace, with_trace};
use super::{Flat, Function, Outputs};
use crate::context::{self, op};
use crate::dispatch::Kernel;
use crate::error::{bail, ensure};
pub use crate::ops::{Cut, Span};
use crate::tensor::Tensors;
use crate::tensor::shape::check_size;
use crate::{DType, Device, Result, Tensor, Variable, no_grad};

/// Where sizes vary, a constant with more elements than this is not computed, so that a trace
/// costs the same at any size. Smaller ones are, since arithmetic on shapes reads them.
const MOST_COMPUTED: usize = 1 << 12;

/// A function as steps over values that are each written once.
pub struct Exposed {
    pub values: Vec<Value>,
    pub steps: Vec<Step>,
    pub results: Vec<Operand>,
}

pub struct Value {
    pub origin: Origin,
    pub dtype: DType,
    pub shape: Shape,
}

pub enum Origin {
    Argument(usize),
    /// What a variable holds, and its name if it was given one.
    Variable(Tensor, Option<String>),
    /// It has size 1 wherever its readers see it repeated.
    Constant(Tensor),
    Computed,
}

/// A position in [`Exposed::values`], and the shape that it is broadcast to.
#[derive(Clone)]
pub struct Operand {
    pub value: usize,
    pub shape: Shape,
}

pub struct Step {
    pub work: Work,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<usize>,
    /// The op that it is part of.
    pub name: &'static str,
}

pub enum Work {
    Kernel(Op),
    View(View),
    /// It leaves `axes` with size 1.
    Reduce {
        reduction: Reduction,
        axes: Shape,
    },
    /// Writes each input into its span of zeros, or of an input before those.
    Assemble {
        spans: Vec<Span>,
        add: bool,
    },
    Pool(Pool),
    /// One direction of a recurrent layer: `Tanh`, `Relu`, `Gru` or `Lstm`. From `x [steps, batch,
    /// features]`, the states, the two weights and any biases, to every `h` and the last states.
    Recurrent {
        cell: &'static str,
        reverse: bool,
    },
}

pub enum View {
    Reshape,
    Permute(Shape),
    Expand,
    Slice(Span),
    Flip(Shape),
    Window { dim: usize, step: usize, dilation: usize },
}

/// Over `[batch, channels, ..]`, with as many windows as fit within the padding.
pub struct Pool {
    pub kind: PoolKind,
    pub size: Shape,
    pub stride: Shape,
    pub dilation: Shape,
    pub before: Shape,
    pub after: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PoolKind {
    Max,
    Average { counts_padding: bool },
}

/// How much of a trace is to hold at other sizes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Sizes {
    /// None of it. What depends on no argument or variable is a constant.
    Fixed,
    /// All but the shapes of pools' windows, and how those meet the edges.
    Varying,
    /// All of it. Pools are spelt out, which is slower to run.
    VaryingWindows,
}

/// What a trace keeps besides its values, while it is being exposed.
pub(crate) struct Notes {
    sizes: Sizes,
    steps: Vec<Step>,
    /// The value for each way in which a constant buffer is seen.
    constants: BTreeMap<(ValueId, Spec), (ValueId, Tensor)>,
    /// Computed constants. Holding them keeps their addresses from being used again.
    held: Vec<Tensor>,
}

/// Traces `function`, without gradients, on arguments that are like `examples` but for their
/// `shapes`. It must be in evaluation mode, and write no variable.
pub fn expose<Signature, F: Function<Signature>>(
    function: &F,
    examples: &[Tensor],
    shapes: &[Vec<usize>],
    names: &[(String, Variable)],
    sizes: Sizes,
) -> Result<Exposed> {
    examples.iter().try_for_each(Tensor::check)?;
    shapes.iter().try_for_each(|shape| check_size(shape))?;
    let (mut trace, results) = Trace::capture(|| {
        let notes =
            Notes { sizes, steps: Vec::new(), constants: BTreeMap::new(), held: Vec::new() };
        with_trace(|trace| trace.notes = Some(notes));
        let mut arguments = Vec::new();
        for (number, (example, shape)) in examples.iter().zip(shapes).enumerate() {
            let spec = Spec::contiguous(example.dtype(), shape);
            arguments.push(stand_in(Source::Argument(number), spec, example.device()));
        }
        let mut flat = Flat::default();
        no_grad(|| function.invoke(&arguments))?.push_onto(&mut flat);
        flat.tensors.iter().map(|result| operand(result, result.shape())).collect()
    })?;
    ensure!(
        !trace.training,
        Compile,
        "the model is in training mode; call `eval` on it first, as its predictions need"
    );
    ensure!(
        trace.variables.values().all(|used| used.current.value == used.initial),
        Compile,
        "the function changes a variable or draws random numbers, as dropout and batch norm do \
         until you call `eval`, and as a KV cache does"
    );

    let notes = trace.notes.take().expect("the notes of this trace");
    let mut constants: BTreeMap<_, _> = notes.constants.into_values().collect();
    let names: BTreeMap<_, _> = names.iter().rev().map(|(name, it)| (it.id(), name)).collect();
    let mut values = Vec::new();
    for (id, value) in trace.graph.values.iter().enumerate() {
        let origin = match value.source {
            Source::Argument(number) => Origin::Argument(number),
            Source::Variable(variable) => {
                let stored = trace.variables[&variable].variable.stored().storage().clone();
                Origin::Variable(stored, names.get(&variable).copied().cloned())
            }
            _ => constants.remove(&id).map_or(Origin::Computed, Origin::Constant),
        };
        let shape = value.spec.layout.shape.clone();
        values.push(Value { origin, dtype: value.spec.dtype, shape });
    }
    Ok(Exposed { values, steps: notes.steps, results })
}

/// Whether two tensors are one view of one buffer.
pub fn is_same(a: &Tensor, b: &Tensor) -> bool {
    a.spec() == b.spec() && a.buffer().zip(b.buffer()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
}

/// Raises a warning at the line that called an exporter.
#[track_caller]
pub fn warn(message: fmt::Arguments) {
    op("export", || crate::warning::warn("export", message));
}

/// `None` unless a function is being exposed, which takes files to write it to.
#[inline]
fn sizes() -> Option<Sizes> {
    if !cfg!(feature = "std") {
        return None;
    }
    with_trace(|trace| Some(trace.notes.as_ref()?.sizes))?
}

pub(crate) fn is_exposing() -> bool {
    sizes().is_some()
}

/// Whether an op must do here what it would do at any other size.
pub(crate) fn sizes_vary() -> bool {
    sizes() >= Some(Sizes::Varying)
}

/// Whether a pool must also.
pub(crate) fn windows_vary() -> bool {
    sizes() == Some(Sizes::VaryingWindows)
}

/// Whether work on `inputs` is a step of a function that is being exposed.
#[inline]
pub(crate) fn is_step(inputs: &[&Tensor]) -> bool {
    match sizes() {
        None => false,
        Some(Sizes::Fixed) => !inputs.iter().all(|input| input.has_values()),
        Some(_) => true,
    }
}

/// Records `kernel` as `work`.
pub(crate) fn kernel(kernel: Kernel, work: Work) -> Result<Tensors> {
    let seen = kernel.inputs.iter().zip(&kernel.views);
    let inputs = seen.map(|(input, view)| operand(input, &view.layout.shape));
    let inputs = inputs.collect::<Result<_>>()?;
    let (outputs, device) = (kernel.outputs.clone(), kernel.device);
    let is_constant = kernel.inputs.iter().all(|input| input.has_values());
    let compute = || kernel.run()?.iter().map(Tensor::packed).collect();
    record(work, inputs, &outputs, device, is_constant.then_some(compute))
}

/// Records that `viewed`, which has no gradient rule yet, is this `view` of `x`.
pub(crate) fn view(x: &Tensor, viewed: &Tensor, view: View) -> Result<Tensor> {
    let inputs = alloc::vec![operand(x, x.shape())?];
    // A constant is known by its buffer, so each view needs one of its own.
    let compute = || {
        let copy = viewed.copied(x.dtype(), Layout::contiguous(viewed.shape()))?;
        Ok(Tensors::from_elem(copy, 1))
    };
    let (outputs, compute) = ([viewed.spec().clone()], x.has_values().then_some(compute));
    Ok(record(Work::View(view), inputs, &outputs, x.device(), compute)?.swap_remove(0))
}

/// Records `work`, which is no kernel. Its results have `shapes`, and no gradients.
pub(crate) fn whole(work: Work, inputs: &[Tensor], shapes: &[&[usize]]) -> Result<Tensors> {
    let (dtype, device) = (inputs[0].dtype(), inputs[0].device());
    let outputs: Vec<_> = shapes.iter().map(|shape| Spec::contiguous(dtype, shape)).collect();
    let inputs = inputs.iter().map(|input| operand(input, input.shape())).collect::<Result<_>>()?;
    record(work, inputs, &outputs, device, None::<fn() -> Result<Tensors>>)
}

/// Adds a step. If it is a constant, `compute` gives its results, each packed in a new buffer.
fn record(
    work: Work,
    inputs: Vec<Operand>,
    outputs: &[Spec],
    device: Device,
    compute: Option<impl FnOnce() -> Result<Tensors>>,
) -> Result<Tensors> {
    let row_major = |spec: &Spec| Spec::contiguous(spec.dtype, &spec.layout.shape);
    let is_small = outputs.iter().all(|spec| spec.layout.numel() <= MOST_COMPUTED);
    let results: Tensors = match compute.filter(|_| is_small) {
        Some(compute) => {
            let mut notes = current(|trace| trace.notes.take());
            let results = compute();
            current(|trace| {
                for result in results.iter().flatten() {
                    trace.adopt(result);
                    notes.as_mut().expect("the notes").held.push(result.clone());
                }
                trace.notes = notes;
            });
            results?
        }
        None => {
            outputs.iter().map(|spec| stand_in(Source::Computed, row_major(spec), device)).collect()
        }
    };
    let name = context::site().map_or("", |site| site.op);
    current(|trace| {
        let outputs = results.iter().filter_map(|result| Some(trace.view(result)?.value)).collect();
        trace.notes.as_mut().expect("the notes").steps.push(Step { work, inputs, outputs, name });
    });
    Ok(results)
}

fn current<T>(f: impl FnOnce(&mut Trace) -> T) -> T {
    with_trace(f).expect("a function is being exposed")
}

fn stand_in(source: Source, spec: Spec, device: Device) -> Tensor {
    current(|trace| {
        let view = trace.graph.add_value(source, spec, device);
        trace.tensor(view)
    })
}

/// `x`, broadcast to `shape`.
fn operand(x: &Tensor, shape: &[usize]) -> Result<Operand> {
    x.check()?;
    ensure!(!x.is_quantized(), Unsupported, "a quantised weight must be dequantised first");
    let Some(view) = current(|trace| trace.view(x)) else { return Err(trace::escaped()) };
    let value = current(|trace| {
        let value = &trace.graph.values[view.value];
        if !matches!(value.source, Source::Constant(_)) {
            return value.spec.layout.matches(x.layout()).then_some(view.value);
        }
        let once = unrepeated(x);
        let constants = &mut trace.notes.as_mut()?.constants;
        let known = constants.entry((view.value, once.spec().clone())).or_insert_with(|| {
            (trace.graph.add_value(Source::Computed, once.spec().clone(), x.device()).value, once)
        });
        Some(known.0)
    });
    let Some(value) = value else { bail!(Unsupported, "it reads a tensor by its strides") };
    Ok(Operand { value, shape: shape.into() })
}

/// The least tensor that broadcasts to `x`.
fn unrepeated(x: &Tensor) -> Tensor {
    let mut layout = Layout { offset: x.layout().offset, ..Layout::contiguous(&[]) };
    for (size, stride) in x.layout().dims().skip_while(|&(_, stride)| stride == 0) {
        layout.shape.push(if stride == 0 { 1 } else { size });
        layout.strides.push(stride);
    }
    x.viewed(layout)
}
