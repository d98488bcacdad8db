//! The one road from an op to a backend. An op checks its arguments, describes a [`Kernel`] and
//! runs it; while a function is being compiled, the kernel joins the graph instead.

use alloc::sync::Arc;

use rushlight_kernel::{Buffer, Call, Op, Spec};
use smallvec::SmallVec;

use crate::compile::exposed::{self, Work};
use crate::error::ensure;
use crate::tensor::{Data, Tensors};
use crate::{Device, Error, Result, Tensor, compile, distributed, inspect, pool};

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

    /// Whether the backend takes this on, if it is a named op.
    pub fn is_accepted(&self) -> bool {
        !compile::is_exporting() && self.device.0.accepts(&self.call(&[]))
    }

    /// Runs a kernel that has one output.
    pub fn one(self) -> Result<Tensor> {
        Ok(self.run()?.swap_remove(0))
    }

    pub fn run(self) -> Result<Tensors> {
        self.run_in_place(&[])
    }

    /// As [`one`](Self::one), for a kernel that other formats know as `work`.
    pub fn one_as(self, work: impl FnOnce() -> Work) -> Result<Tensor> {
        if exposed::is_step(self.inputs) {
            return Ok(exposed::kernel(self, work())?.swap_remove(0));
        }
        self.one()
    }

    /// Runs it, with each pair of an input and an output sharing a buffer. Nothing but the caller
    /// may hold those inputs; see [`Tensor::is_reusable`].
    pub fn run_in_place(self, in_place: &[(usize, usize)]) -> Result<Tensors> {
        for input in self.inputs {
            input.check()?;
            ensure!(
                input.device() == self.device,
                Device,
                "expected all tensors on one device, but found {} and {}",
                self.device,
                input.device()
            );
        }
        self.call(in_place).check_dtypes().map_err(Error::from_backend)?;
        if exposed::is_step(self.inputs) {
            let work = Work::Kernel(self.op.clone());
            return exposed::kernel(self, work);
        }
        let buffers: Option<SmallVec<[&Buffer; 4]>> =
            self.inputs.iter().map(|input| input.buffer().map(|buffer| &**buffer)).collect();
        // What depends on no traced tensor is a constant, so even in a trace it runs now.
        let Some(inputs) = buffers else {
            return match self.inputs.iter().any(|input| input.is_quantized()) {
                true => self.run_decoded(in_place),
                false => compile::record(self),
            };
        };

        debug_assert!(
            self.views.iter().zip(&inputs).all(|(view, buffer)| view.bytes() <= buffer.bytes()),
            "an input of {} lies outside its buffer",
            self.op.name()
        );

        let mut outputs = SmallVec::<[Arc<Buffer>; 3]>::new();
        for (output, spec) in self.outputs.iter().enumerate() {
            let reused = in_place.iter().find(|pair| pair.1 == output);
            outputs.push(match reused.and_then(|pair| self.inputs[pair.0].buffer()) {
                Some(buffer) => buffer.clone(),
                // SAFETY: it becomes a tensor only once the launch has filled it.
                None => unsafe { allocate(self.device, spec.bytes()) }?,
            });
        }
        if self.outputs.iter().any(|spec| spec.layout.numel() > 0) {
            let outputs: SmallVec<[&Buffer; 3]> = outputs.iter().map(|buffer| &**buffer).collect();
            let call = self.call(in_place);
            // SAFETY: the op has checked its shapes, and dtypes and devices were checked above. A
            // tensor's views lie in its buffer, and each output is new or else held only here.
            let launch =
                || unsafe { distributed::prepare(self.device, &call)?.run(&inputs, &outputs) };
            inspect::timed(self.device, &call, launch).map_err(Error::from_backend)?;
        }
        let results = self.outputs.into_iter().zip(outputs);
        let results: Tensors =
            results.map(|(spec, data)| Tensor::of(spec, self.device, Data::Buffer(data))).collect();
        if inspect::is_detecting() {
            inspect::check_outputs(&self.op, self.inputs, &results)?;
        }
        Ok(results)
    }

    /// Runs it on the values that its quantised inputs stand for.
    fn run_decoded(self, in_place: &[(usize, usize)]) -> Result<Tensors> {
        let Self { op, device, inputs, mut views, outputs } = self;
        let plain = inputs.iter().zip(&mut views).map(|(input, view)| input.decoded_for(view));
        let plain = plain.collect::<Result<Tensors>>()?;
        let inputs: SmallVec<[&Tensor; 4]> = plain.iter().collect();
        Kernel { op, device, inputs: &inputs, views, outputs }.run_in_place(in_place)
    }

    fn call<'b>(&'b self, in_place: &'b [(usize, usize)]) -> Call<'b> {
        Call { op: &self.op, inputs: &self.views, outputs: &self.outputs, in_place }
    }
}

/// # Safety
/// As for [`Buffer::uninit`].
pub(crate) unsafe fn allocate(device: Device, bytes: usize) -> Result<Arc<Buffer>> {
    // SAFETY: the caller makes the same promise.
    unsafe { pool::allocate(device, bytes) }.map(Arc::new)
}
