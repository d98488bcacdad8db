//! Calls of the host: a function of tensors' values, which a plan makes again at each replay.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_graph::{Cause, HostOp, HostOperand, Work};
use rushlight_kernel::{Buffer, Layout, Spec};

use super::VmapLevel;
use crate::context::{self, Modes};
use crate::error::{bail, ensure};
use crate::tensor::{Data, Tensors};
use crate::{DType, Device, Error, Result, Tensor, inspect, trace};

type HostFunction = dyn Fn(&[Tensor]) -> Result<Tensors> + Send + Sync;

/// A host op, and the operands that it was made for.
pub(crate) struct HostCall {
    pub op: HostOp,
    pub device: Device,
    /// Each is packed.
    pub outputs: Vec<Spec>,
}

impl HostCall {
    /// `function` is given the inputs on `device`, and gives the `outputs` there, with any strides.
    /// Two traces are taken to have the same function if `name` and `fingerprint` are the same.
    pub fn new(
        (name, fingerprint): (&'static str, u64),
        device: Device,
        outputs: &[(DType, &[usize])],
        function: Box<HostFunction>,
    ) -> Self {
        let outputs: Vec<Spec> =
            outputs.iter().map(|(dtype, shape)| Spec::contiguous(*dtype, shape)).collect();
        let expected = outputs.clone();
        let on_buffers = move |operands: &[HostOperand]| {
            let tensor = |&(buffer, spec): &HostOperand| {
                Tensor::of(spec.clone(), device, Data::Buffer(buffer.clone()))
            };
            let inputs: Tensors = operands.iter().map(tensor).collect();
            let modes = Modes { grad: false, ..Modes::DEFAULT };
            let results = context::scoped(
                |context| &mut context.modes,
                modes,
                || buffers_of(&function(&inputs)?, &expected, device),
            );
            results.map_err(|error| Cause::Caller(Box::new(error)))
        };
        // SAFETY: `buffers_of` checks each result, and a tensor's buffer never changes while shared.
        let op = unsafe { HostOp::new(name, fingerprint, Arc::new(on_buffers)) };
        Self { op, device, outputs }
    }

    /// Runs it now if the inputs have values, and otherwise adds it to the trace.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Tensors> {
        for input in inputs {
            super::expect_on(input, self.device)?;
        }
        let borrowed: Vec<&Tensor> = inputs.iter().collect();
        if let Some(level) = VmapLevel::among(&borrowed) {
            return self.run_for_each(level, inputs);
        }
        let name = self.op.name;
        ensure!(!trace::arrays::is_node(&borrowed), Unsupported, "`{name}` runs code on the host");
        let inputs = inputs.iter().map(Tensor::decoded).collect::<Result<Tensors>>()?;
        let operands = inputs.iter().map(|input| Some((input.buffer()?, input.spec())));
        let Some(operands) = operands.collect::<Option<Vec<_>>>() else {
            let work = Work::Host(self.op.clone());
            let seen = inputs.iter().map(|input| (input, input.spec().clone()));
            return trace::record(work, seen, self.outputs.clone(), self.device);
        };
        let specs = inputs.iter().map(Tensor::spec).chain(&self.outputs);
        // SAFETY: the inputs are on the op's device, and a tensor's view lies in its buffer.
        let call = || unsafe { self.op.call(&operands) }.map_err(Error::from_cause);
        let buffers = inspect::timed(self.device, name, specs, call)?;
        let mut results = Tensors::new();
        for (spec, buffer) in self.outputs.iter().zip(buffers) {
            results.push(Tensor::of(spec.clone(), self.device, Data::Buffer(buffer)));
        }
        Ok(results)
    }

    /// Inside `vmap`, the function is called once for each example.
    fn run_for_each(&self, level: VmapLevel, inputs: &[Tensor]) -> Result<Tensors> {
        if level.size == 0 {
            let none = |spec: &Spec| {
                let shape = [&[0], &spec.layout.shape[..]].concat();
                Ok(level.example_of(&Tensor::filled(&shape, 0.into(), spec.dtype, self.device)?))
            };
            return self.outputs.iter().map(none).collect();
        }
        let stacks: Tensors = inputs.iter().map(|input| level.stack_of(input)).collect();
        // For each output, its value in each example.
        let mut outputs = alloc::vec![Vec::new(); self.outputs.len()];
        for example in 0..level.size {
            let own = stacks.iter().map(|stack| stack.sliced(0, example, 1, 1).without(&[0]));
            let results = self.run(&own.collect::<Result<Tensors>>()?)?;
            for (output, result) in outputs.iter_mut().zip(results) {
                output.push(result);
            }
        }
        outputs.iter().map(|each| Ok(level.example_of(&Tensor::stack(each, 0)?))).collect()
    }
}

/// Checks what a host function gave against what was declared, and packs it.
fn buffers_of(results: &[Tensor], expected: &[Spec], device: Device) -> Result<Vec<Arc<Buffer>>> {
    assert_eq!(results.len(), expected.len(), "a result for each output");
    let mut buffers = Vec::new();
    for (number, (result, spec)) in results.iter().zip(expected).enumerate() {
        super::expect_on(result, device)?;
        let Spec { dtype, layout: Layout { shape, .. } } = spec;
        ensure!(
            result.dtype() == *dtype && result.shape() == &shape[..],
            Shape,
            "result {number} was declared as {dtype} {shape:?}, but is {} {:?}",
            result.dtype(),
            result.shape()
        );
        match result.decoded()?.packed()?.buffer() {
            Some(buffer) => buffers.push(buffer.clone()),
            None => bail!(Compile, "result {number} has no values; compute it from the inputs"),
        }
    }
    Ok(buffers)
}
