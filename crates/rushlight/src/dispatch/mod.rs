//! The one road from an op to a backend. An op checks its arguments, describes a [`Kernel`] and
//! runs it; while a function is being compiled, the kernel joins the graph instead.

mod batched;
mod host;
mod indirect;

use alloc::sync::Arc;
use core::iter;

pub(crate) use batched::{Averaged, BatchedData, VmapLevel, VmapLevels, sum_over_rows};
pub(crate) use host::HostCall;
use rushlight_kernel::{Buffer, Call, DType, Layout, Op, Program, Spec};
use smallvec::SmallVec;

use crate::error::ensure;
use crate::tensor::{Data, Tensors};
use crate::{Device, Error, Result, Tensor, inspect, pool};

pub(crate) type Specs = SmallVec<[Spec; 3]>;
type InputBuffers<'a> = SmallVec<[&'a Buffer; 4]>;
type OutputBuffers = SmallVec<[Arc<Buffer>; 3]>;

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

    /// Whether this can be run as it is, if it is a named op.
    pub fn is_accepted(&self) -> bool {
        // A trace and `vmap` give answers of their own.
        self.is_accepted_indirectly().unwrap_or_else(|| self.device.0.accepts(&self.call(&[])))
    }

    /// Runs a kernel that has one output.
    pub fn one(self) -> Result<Tensor> {
        Ok(self.run()?.swap_remove(0))
    }

    pub fn run(self) -> Result<Tensors> {
        self.run_in_place(&[])
    }

    /// Runs it, with each pair of an input and an output sharing a buffer. Nothing but the caller
    /// may hold those inputs; see [`Tensor::is_reusable`].
    pub fn run_in_place(self, in_place: &[(usize, usize)]) -> Result<Tensors> {
        for input in self.inputs {
            expect_on(input, self.device)?;
        }
        // Only a fault of ours can fail this, but a backend would then run off a buffer's end.
        self.call(in_place).check_dtypes().map_err(Error::from_backend)?;

        // A kernel on stand-ins, or in an export, is recorded. One on `vmap`'s examples, or on
        // quantised values, is rewritten and comes back here. Any other runs now, even in a trace.
        let inputs = match self.input_buffers() {
            Some(inputs) if !self.is_being_exported() => inputs,
            _ => return self.run_indirectly(),
        };
        // SAFETY: they become tensors only once the launch has filled them.
        let outputs = unsafe { self.output_buffers(in_place) }?;
        if self.outputs.iter().any(|spec| spec.layout.numel() > 0) {
            // SAFETY: the op has checked its shapes, and dtypes and devices were checked above. A
            // tensor's views lie in its buffer, and each output is new or else held only here.
            unsafe { self.launch(&inputs, &outputs, in_place) }?;
        }

        let mut results = Tensors::new();
        for (spec, buffer) in self.outputs.into_iter().zip(outputs) {
            results.push(Tensor::of(spec, self.device, Data::Buffer(buffer)));
        }
        if inspect::is_detecting_anomalies() {
            inspect::check_outputs(&self.op, self.inputs, &results)?;
        }
        Ok(results)
    }

    fn input_buffers(&self) -> Option<InputBuffers<'a>> {
        self.inputs.iter().map(|input| input.buffer().map(Arc::as_ref)).collect()
    }

    /// # Safety
    /// As for [`Buffer::uninit`].
    unsafe fn output_buffers(&self, in_place: &[(usize, usize)]) -> Result<OutputBuffers> {
        let mut buffers = OutputBuffers::new();
        for (number, spec) in self.outputs.iter().enumerate() {
            let pair = in_place.iter().find(|&&(_, output)| output == number);
            if let Some(buffer) = pair.and_then(|&(input, _)| self.inputs[input].buffer()) {
                // Any packed copy of it is about to be out of date.
                buffer.forget_derived();
                buffers.push(buffer.clone());
            } else {
                // This is `Buffer::uninit`, unless the user has given a pool of their own.
                // SAFETY: the caller makes the same promise.
                let buffer = unsafe { pool::allocate(self.device, spec.bytes()) }?;
                buffers.push(Arc::new(buffer));
            }
        }
        Ok(buffers)
    }

    /// # Safety
    /// As for the backend's `prepare`, and its launch's `run`.
    unsafe fn launch(
        &self,
        inputs: &[&Buffer],
        outputs: &[Arc<Buffer>],
        in_place: &[(usize, usize)],
    ) -> Result<()> {
        debug_assert!(
            self.views.iter().zip(inputs).all(|(view, buffer)| view.bytes() <= buffer.bytes()),
            "an input of {} lies outside its buffer",
            self.op.name()
        );
        let outputs: SmallVec<[&Buffer; 3]> = outputs.iter().map(Arc::as_ref).collect();
        // A product may use the packed copy that a compiled plan has made of a frozen factor.
        let mut constants = SmallVec::<[usize; 2]>::new();
        if self.op.epilogue().is_some() {
            constants.extend((0..2).filter(|&factor| inputs[factor].is_constant()));
        }
        let call = Call { constants: &constants, ..self.call(in_place) };

        // A profile, if one is being taken, gets the time and the operands' sizes.
        let operands = self.views.iter().chain(&self.outputs);
        inspect::timed(self.device, self.op.name(), operands, || {
            // SAFETY: the caller makes the same promise.
            let launch = unsafe { self.device.0.prepare(&call) }.map_err(Error::from_backend)?;
            // SAFETY: as above.
            unsafe { launch.run(inputs, &outputs) }.map_err(Error::from_backend)
        })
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
    for view in &mut kernel.views {
        if view.layout.shape[..] != *shape {
            view.layout = view.layout.expand(shape);
        }
    }
    let layout = match kernel.views.iter().find(|view| !view.layout.is_broadcast()) {
        Some(view) => view.layout.dense_like(shape),
        None => Layout::contiguous(shape),
    };
    for (&dtype, layout) in dtypes.iter().zip(iter::repeat_n(layout, dtypes.len())) {
        kernel.outputs.push(Spec { dtype, layout });
    }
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
