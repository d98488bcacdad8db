//! The one road from an op to a backend. An op checks its arguments, describes a [`Kernel`] and
//! runs it; while a function is being compiled, the kernel joins the graph instead.

mod batched;
mod host;

use alloc::sync::Arc;

pub(crate) use batched::{Averaged, BatchedData, VmapLevel, VmapLevels};
pub(crate) use host::HostCall;
use rushlight_graph::Work;
use rushlight_graph::array::ArrayOp;
use rushlight_kernel::{Buffer, Call, DType, Layout, Op, Program, Spec};
use smallvec::SmallVec;

use crate::error::ensure;
use crate::tensor::{Data, Tensors};
use crate::trace::{self, arrays};
use crate::{Device, Error, Result, Tensor, inspect, pool};

pub(crate) type Specs = SmallVec<[Spec; 3]>;

/// A call of a backend's [`Op`] on tensors. Its results have no gradient rule yet.
pub(crate) struct Kernel<'a> {
    pub op: Op,
    pub device: Device,
    pub inputs: &'a [&'a Tensor],
    /// How each input is seen, which starts as its own spec. Changing it here saves making a view.
    pub views: Specs,
    pub outputs: Specs,
}

impl<'a> Kernel<'a> {
    /// A kernel on the device of its inputs, of which there is at least one.
    pub fn new(op: Op, inputs: &'a [&'a Tensor], outputs: impl IntoIterator<Item = Spec>) -> Self {
        Self::on(inputs[0].device(), op, inputs, outputs)
    }

    pub fn on(
        device: Device,
        op: Op,
        inputs: &'a [&'a Tensor],
        outputs: impl IntoIterator<Item = Spec>,
    ) -> Self {
        let views = inputs.iter().map(|input| input.spec().clone()).collect();
        Self { op, device, inputs, views, outputs: outputs.into_iter().collect() }
    }

    /// Whether this can be run as it is, if it is a named op. A trace takes every one, since it is
    /// for any backend; those that are declined give way to their definitions when it is lowered.
    pub fn is_accepted(&self) -> bool {
        if let Some(level) = VmapLevel::among(self.inputs) {
            return self.for_all(level, |kernel| kernel.is_accepted()).unwrap_or(false);
        }
        let is_traced = self.inputs.iter().any(|input| !input.has_values());
        (is_traced && !arrays::is_active()) || self.device.0.accepts(&self.call(&[]))
    }

    /// Runs a kernel that has one output.
    pub fn one(self) -> Result<Tensor> {
        Ok(self.run()?.swap_remove(0))
    }

    pub fn run(self) -> Result<Tensors> {
        self.run_in_place(&[])
    }

    /// As [`one`](Self::one), for a kernel that other formats know as `op`.
    pub fn one_as(self, op: impl FnOnce() -> ArrayOp) -> Result<Tensor> {
        if arrays::is_node(self.inputs) {
            return Ok(arrays::kernel(self, Work::Array(op()))?.swap_remove(0));
        }
        self.one()
    }

    /// Runs it, with each pair of an input and an output sharing a buffer. Nothing but the caller
    /// may hold those inputs; see [`Tensor::is_reusable`].
    pub fn run_in_place(self, in_place: &[(usize, usize)]) -> Result<Tensors> {
        for input in self.inputs {
            expect_on(input, self.device)?;
        }
        self.call(in_place).check_dtypes().map_err(Error::from_backend)?;
        if arrays::is_node(self.inputs) {
            let work = Work::Kernel(self.op.clone());
            return arrays::kernel(self, work);
        }
        let buffers: Option<SmallVec<[&Buffer; 4]>> =
            self.inputs.iter().map(|input| input.buffer().map(|buffer| &**buffer)).collect();
        // What depends on no traced tensor is a constant, so even in a trace it runs now.
        let Some(inputs) = buffers else { return self.run_without_buffers() };

        debug_assert!(
            self.views.iter().zip(&inputs).all(|(view, buffer)| view.bytes() <= buffer.bytes()),
            "an input of {} lies outside its buffer",
            self.op.name()
        );

        let mut outputs = SmallVec::<[Arc<Buffer>; 3]>::new();
        for (output, spec) in self.outputs.iter().enumerate() {
            let reused = in_place.iter().find(|pair| pair.1 == output);
            outputs.push(match reused.and_then(|pair| self.inputs[pair.0].buffer()) {
                Some(buffer) => {
                    buffer.forget_derived();
                    buffer.clone()
                }
                // SAFETY: it becomes a tensor only once the launch has filled it.
                None => unsafe { allocate(self.device, spec.bytes()) }?,
            });
        }
        if self.outputs.iter().any(|spec| spec.layout.numel() > 0) {
            let outputs: SmallVec<[&Buffer; 3]> = outputs.iter().map(|buffer| &**buffer).collect();
            // A shape that has no plan still finds the weights that plans have packed.
            let factors = if self.op.epilogue().is_some() { 0..2 } else { 0..0 };
            let constants: SmallVec<[usize; 2]> =
                factors.filter(|&factor| inputs[factor].is_constant()).collect();
            let call = Call { constants: &constants, ..self.call(in_place) };
            // SAFETY: the op has checked its shapes, and dtypes and devices were checked above. A
            // tensor's views lie in its buffer, and each output is new or else held only here.
            let launch = || unsafe { self.device.0.prepare(&call)?.run(&inputs, &outputs) };
            let specs = self.views.iter().chain(&self.outputs);
            inspect::timed(self.device, self.op.name(), specs, || {
                launch().map_err(Error::from_backend)
            })?;
        }
        let results = self.outputs.into_iter().zip(outputs);
        let results: Tensors =
            results.map(|(spec, data)| Tensor::of(spec, self.device, Data::Buffer(data))).collect();
        if inspect::is_detecting() {
            inspect::check_outputs(&self.op, self.inputs, &results)?;
        }
        Ok(results)
    }

    /// Some input is an example of a `vmap`, quantised, or a stand-in.
    fn run_without_buffers(self) -> Result<Tensors> {
        if let Some(level) = VmapLevel::among(self.inputs) {
            self.run_batched(level)
        } else if self.inputs.iter().any(|input| input.is_quantized()) {
            self.run_decoded()
        } else {
            let seen = self.inputs.iter().copied().zip(self.views);
            trace::record(Work::Kernel(self.op), seen, self.outputs, self.device)
        }
    }

    /// Runs it on the values that its quantised inputs stand for.
    fn run_decoded(self) -> Result<Tensors> {
        let Self { op, device, inputs, mut views, outputs } = self;
        let plain = inputs.iter().zip(&mut views).map(|(input, view)| input.decoded_for(view));
        let plain = plain.collect::<Result<Tensors>>()?;
        let inputs: SmallVec<[&Tensor; 4]> = plain.iter().collect();
        Kernel { op, device, inputs: &inputs, views, outputs }.run()
    }

    fn call<'b>(&'b self, in_place: &'b [(usize, usize)]) -> Call<'b> {
        Call { op: &self.op, inputs: &self.views, outputs: &self.outputs, in_place, constants: &[] }
    }
}

/// The kernel for `program` over `shape`. Outputs nest their dimensions as the first input that
/// is not broadcast does, so a chain of maps keeps channels-last order.
pub(crate) fn map_kernel<'a>(
    program: Program,
    inputs: &'a [&'a Tensor],
    shape: &[usize],
    dtypes: &[DType],
) -> Kernel<'a> {
    let mut kernel = Kernel::new(Op::Map(program.into()), inputs, []);
    for view in kernel.views.iter_mut().filter(|view| view.layout.shape[..] != *shape) {
        view.layout = view.layout.expand(shape);
    }
    let model = kernel.views.iter().find(|view| !view.layout.is_broadcast());
    let layout = model.map_or_else(|| Layout::contiguous(shape), |v| v.layout.dense_like(shape));
    kernel.outputs.extend(dtypes.iter().map(|&dtype| Spec { dtype, layout: layout.clone() }));
    kernel
}

#[inline]
fn expect_on(tensor: &Tensor, device: Device) -> Result<()> {
    tensor.check()?;
    let found = tensor.device();
    ensure!(
        found == device,
        Device,
        "expected all tensors on one device, but found {device} and {found}"
    );
    Ok(())
}

/// # Safety
/// As for [`Buffer::uninit`].
unsafe fn allocate(device: Device, bytes: usize) -> Result<Arc<Buffer>> {
    // SAFETY: the caller makes the same promise.
    unsafe { pool::allocate(device, bytes) }.map(Arc::new)
}
