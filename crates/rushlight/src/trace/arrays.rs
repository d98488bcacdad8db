//! Tracing for a format without strides, such as ONNX. Not a stable interface.
//!
//! In such a trace each value is a whole row-major array, and each view is a node of its own. Where
//! sizes may vary, ops also leave out the short cuts that they take at particular sizes, so that
//! traces at any two sizes differ only in their numbers.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use rushlight_graph::array::{ArrayOp, ViewOp};
use rushlight_graph::{ValueId, ValueSource, View, Work};
use rushlight_kernel::{Layout, Spec};

use super::{Trace, escaped, with_trace};
use crate::dispatch::Kernel;
use crate::error::{bail, ensure};
use crate::tensor::Tensors;
use crate::{Device, Result, Tensor};

/// Where sizes vary, a constant with more elements than this is not computed, so that a trace
/// costs the same at any size. Smaller ones are, since arithmetic on shapes reads them.
const MOST_COMPUTED: usize = 1 << 12;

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

/// What a trace of whole arrays keeps, beyond any other.
pub(super) struct ArrayTrace {
    sizes: Sizes,
    /// The value for each way in which a constant buffer is seen. It has size 1 wherever its readers
    /// see it repeated.
    seen: BTreeMap<(ValueId, Spec), ValueId>,
    /// Computed constants. Holding them keeps their addresses from being used again.
    held: Vec<Tensor>,
}

impl Trace {
    /// A trace of whole arrays.
    pub fn of_arrays(sizes: Sizes) -> Self {
        Self {
            arrays: Some(ArrayTrace { sizes, seen: BTreeMap::new(), held: vec![] }),
            ..Self::default()
        }
    }
}

/// `None` unless whole arrays are being traced, which takes files to write them to.
#[inline]
fn sizes() -> Option<Sizes> {
    if !cfg!(feature = "std") {
        return None;
    }
    with_trace(|trace| Some(trace.arrays.as_ref()?.sizes))?
}

pub(crate) fn is_active() -> bool {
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

/// Whether work on `inputs` is a node in a trace of whole arrays.
#[inline]
pub(crate) fn is_node(inputs: &[&Tensor]) -> bool {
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
    let outputs = kernel.outputs.clone();
    let device = kernel.device;
    let is_constant = kernel.inputs.iter().all(|input| input.has_values());
    let compute = || kernel.run()?.iter().map(Tensor::packed).collect();
    record(work, inputs, &outputs, device, is_constant.then_some(compute))
}

/// Records that `viewed`, which has no gradient rule yet, is this `view` of `x`.
pub(crate) fn view(x: &Tensor, viewed: &Tensor, view: ViewOp) -> Result<Tensor> {
    let inputs = vec![operand(x, x.shape())?];
    // A constant is known by its buffer, so each view needs one of its own.
    let compute = || {
        let copy = viewed.copied(x.dtype(), Layout::contiguous(viewed.shape()))?;
        Ok(Tensors::from_elem(copy, 1))
    };
    let work = Work::Array(ArrayOp::View(view));
    let outputs = [viewed.spec().clone()];
    let mut results =
        record(work, inputs, &outputs, x.device(), x.has_values().then_some(compute))?;
    Ok(results.swap_remove(0))
}

/// Records `op`, which is no kernel. Its results have `shapes`, and no gradients.
pub(crate) fn whole(op: ArrayOp, inputs: &[Tensor], shapes: &[&[usize]]) -> Result<Tensors> {
    let dtype = inputs[0].dtype();
    let device = inputs[0].device();
    let outputs: Vec<_> = shapes.iter().map(|shape| Spec::contiguous(dtype, shape)).collect();
    let inputs = inputs.iter().map(|input| operand(input, input.shape())).collect::<Result<_>>()?;
    record(Work::Array(op), inputs, &outputs, device, None::<fn() -> Result<Tensors>>)
}

/// Adds a node. If it is a constant, `compute` gives its results, each packed in a new buffer.
fn record(
    work: Work,
    inputs: Vec<View>,
    outputs: &[Spec],
    device: Device,
    compute: Option<impl FnOnce() -> Result<Tensors>>,
) -> Result<Tensors> {
    let is_small = outputs.iter().all(|spec| spec.layout.numel() <= MOST_COMPUTED);
    let mut computed = None;
    if let Some(compute) = compute
        && is_small
    {
        // Meanwhile this is an ordinary trace, in which work on constants runs at once.
        let arrays = current(|trace| trace.arrays.take());
        let results = compute();
        current(|trace| trace.arrays = arrays);
        computed = Some(results?);
    }
    Ok(current(|trace| {
        let add = |spec: &Spec| {
            let row_major = Spec::contiguous(spec.dtype, &spec.layout.shape);
            trace.graph.add_value(ValueSource::Computed, row_major, device.in_graph())
        };
        let outputs: Vec<View> = outputs.iter().map(add).collect();
        trace.add_node(work, inputs, outputs.clone());
        let Some(computed) = computed else {
            return outputs.into_iter().map(|view| trace.tensor(view)).collect();
        };
        // From now on these tensors stand for the node's outputs, though they have values too.
        for (result, view) in computed.iter().zip(outputs) {
            let buffer = result.buffer().expect("a computed constant");
            trace.constants.insert(Arc::as_ptr(buffer) as usize, view.value);
            trace.arrays.as_mut().expect("a trace of whole arrays").held.push(result.clone());
        }
        computed
    }))
}

fn current<T>(f: impl FnOnce(&mut Trace) -> T) -> T {
    with_trace(f).expect("a trace of whole arrays")
}

/// `x`, broadcast to `shape`.
pub(crate) fn operand(x: &Tensor, shape: &[usize]) -> Result<View> {
    x.check()?;
    ensure!(!x.is_quantized(), Unsupported, "a quantised weight must be dequantised first");
    ensure!(!x.is_batched(), Unsupported, "this format has no `vmap`");
    let Some(view) = current(|trace| trace.view(x)) else { return Err(escaped()) };
    let Some(value) = current(|trace| whole_value(trace, &view)) else {
        bail!(Unsupported, "it reads a tensor by its strides");
    };
    let layout = current(|trace| trace.graph.values[value].spec.layout.expand(shape));
    Ok(View { value, spec: Spec { dtype: x.dtype(), layout } })
}

/// The value that is all of `view`, if there is one. A constant gets one for each way it is seen.
fn whole_value(trace: &mut Trace, view: &View) -> Option<ValueId> {
    let Spec { dtype, layout } = &view.spec;
    let value = trace.graph.values[view.value].clone();
    if !matches!(value.source, ValueSource::Constant(_)) {
        return value.spec.layout.matches(layout).then_some(view.value);
    }
    let spec = Spec { dtype: *dtype, layout: unrepeated(layout) };
    let known = trace.arrays.as_mut()?.seen.entry((view.value, spec.clone()));
    let add = || trace.graph.add_value(value.source, spec, value.device).value;
    Some(*known.or_insert_with(add))
}

/// The least layout that broadcasts to this one.
fn unrepeated(repeated: &Layout) -> Layout {
    let mut layout = Layout { offset: repeated.offset, ..Layout::contiguous(&[]) };
    for (size, stride) in repeated.dims().skip_while(|&(_, stride)| stride == 0) {
        layout.shape.push(if stride == 0 { 1 } else { size });
        layout.strides.push(stride);
    }
    layout
}
