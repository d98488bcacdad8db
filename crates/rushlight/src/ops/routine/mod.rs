//! Running the CPU's [routines](rushlight_cpu::routine) on tensors of any device, as host ops.

pub(crate) mod ctc;
pub(super) mod quantize;
pub(super) mod resample;
pub(super) mod select;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use core::array;

use rushlight_cpu::routine::{Failure, Input, Outcome, Output};
use rushlight_kernel::{Buffer, Shape, Spec};
use smallvec::SmallVec;

use super::host::{Identity, host_op_on_batches};
use crate::fault::Fault;
use crate::tensor::shape::resized;
use crate::tensor::{Data, Tensors};
use crate::{DType, Device, Error, ErrorKind, Result, Tensor, context, pool, trace};

/// Whether an op that also has a definition in plain ops may be a host op. What is exported has no
/// host, a browser cannot wait for its GPU, and the reference is there to give a second opinion.
pub(super) fn can_reach_host(device: Device) -> bool {
    let is_exported = context::modes().hostless || trace::arrays::is_active();
    let can_wait = device.is_cpu() || !cfg!(target_family = "wasm");
    !is_exported && can_wait && device != Device::reference()
}

/// Whether to use a routine that only saves the CPU time, and has nothing to offer a GPU.
pub(crate) fn suits_cpu(x: &Tensor) -> bool {
    x.device().is_cpu() && can_reach_host(x.device()) && x.numel() > 0
}

/// The packed `outputs` that `run` fills, with no gradient rule yet. The first dimension of each
/// input and output is the batch.
pub(super) fn routine<const N: usize, const M: usize>(
    identity: Identity,
    inputs: [&Tensor; N],
    outputs: [(DType, &[usize]); M],
    run: impl Fn([Input; N], [Output; M]) -> Outcome + Send + Sync + 'static,
) -> Result<[Tensor; M]> {
    routine_on_packed(identity, inputs, 0, outputs, run)
}

/// As [`routine`], with the first `packed` inputs made contiguous.
fn routine_on_packed<const N: usize, const M: usize>(
    identity: Identity,
    inputs: [&Tensor; N],
    packed: usize,
    outputs: [(DType, &[usize]); M],
    run: impl Fn([Input; N], [Output; M]) -> Outcome + Send + Sync + 'static,
) -> Result<[Tensor; M]> {
    let declared = outputs.map(|(dtype, shape)| (dtype, Shape::from_slice(shape)));
    let function = Box::new(move |inputs: &[Tensor]| run_now(inputs, packed, &declared, &run));
    let results = host_op_on_batches(identity, &inputs, &outputs, function)?;
    Ok(array::from_fn(|number| results[number].clone()))
}

fn run_now<const N: usize, const M: usize>(
    inputs: &[Tensor],
    packed: usize,
    declared: &[(DType, Shape); M],
    run: &dyn Fn([Input; N], [Output; M]) -> Outcome,
) -> Result<Tensors> {
    let count = inputs[0].shape()[0];
    let specs = declared
        .each_ref()
        .map(|(dtype, shape)| Spec::contiguous(*dtype, &resized(shape, 0, count)));
    let readable = inputs.iter().enumerate().map(|(i, input)| readable(input, i < packed));
    let readable = readable.collect::<Result<Tensors>>()?;
    let inputs = array::from_fn(|i| {
        let buffer = readable[i].buffer().expect("a host op's inputs have values");
        // SAFETY: it is on the CPU, and a tensor's values never change.
        unsafe { Input::new(buffer, readable[i].spec()) }
    });
    // SAFETY: an `Output` leaves none of its buffer unwritten.
    let allocate = |spec: &Spec| unsafe { pool::allocate(Device::cpu(), spec.bytes()) };
    let mut buffers = specs.iter().map(allocate).collect::<Result<SmallVec<[Buffer; 3]>>>()?;
    let mut unfilled = buffers.iter_mut();
    // SAFETY: the buffers are the CPU's.
    let outputs = array::from_fn(|_| unsafe { Output::new(unfilled.next().expect("a buffer")) });
    run(inputs, outputs).map_err(|failure| explain(failure, count))?;

    let tensor = |(spec, buffer)| Tensor::of(spec, Device::cpu(), Data::Buffer(Arc::new(buffer)));
    Ok(specs.into_iter().zip(buffers).map(tensor).collect())
}

/// The values in the CPU's memory, with no stride negative.
fn readable(input: &Tensor, contiguous: bool) -> Result<Tensor> {
    let plain = input.moved(Device::cpu())?.decoded()?;
    let is_flipped = plain.layout().dims().any(|(size, stride)| size > 1 && stride < 0);
    if is_flipped || (contiguous && !plain.layout().is_contiguous()) {
        return plain.packed();
    }
    Ok(plain)
}

/// The error for what went wrong in a batch of `count` matrices.
fn explain(failure: Failure, count: usize) -> Error {
    let (matrix, message): (usize, String) = match failure {
        Failure::Backend(error) => return Error::from_backend(error),
        Failure::Singular(matrix) => (matrix, Fault::Singular.message().into()),
        Failure::NotPositiveDefinite { matrix, order } => {
            let fault = Fault::NotPositiveDefinite.message();
            (matrix, format!("{fault}; the first block to fail is the leading {order} by {order}"))
        }
        Failure::NotFinite(matrix) => (matrix, "a matrix holds NaN or an infinity".into()),
        Failure::NoConvergence(matrix) => {
            (matrix, "the iteration on a matrix did not converge".into())
        }
    };
    if count == 1 {
        return Error::new(ErrorKind::Argument, message);
    }
    Error::new(ErrorKind::Argument, format_args!("{message} (number {matrix} of the batch)"))
}
