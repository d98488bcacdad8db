//! Ops whose work is a Rust function, and no kernel.

use alloc::boxed::Box;
use alloc::vec::Vec;

use crate::context::{self, op};
use crate::dispatch::{HostCall, VmapLevel};
use crate::error::ensure;
use crate::tensor::Tensors;
use crate::tensor::shape::{check_size, resized};
use crate::{DType, Device, Result, Tensor};

/// An op that reads its inputs' values, and still works under [`compile`](crate::compile): an
/// algorithm that iterates, or a call of another library.
///
/// `f` is given the inputs on the CPU. It returns tensors of the dtypes and shapes in `outputs`,
/// which go to the inputs' device. A plan calls the `f` that it was traced with at each replay, so
/// the results must depend on the inputs alone: `f` can use no variables or random numbers.
///
/// The results have no gradient. To give them one, wrap the op in
/// [`autograd::custom`](crate::autograd::custom).
///
/// ```
/// # use rushlight::prelude::*;
/// let distinct = compile(|x: &Tensor| {
///     let [count] = rushlight::host_op("distinct", [x], [(DType::I64, &[])], |[x]| {
///         let values = std::collections::BTreeSet::from_iter(x.to_vec::<i64>()?);
///         Ok([Tensor::new(values.len() as i64)])
///     })?;
///     Ok(count)
/// });
/// assert_eq!(distinct.call(&tensor![3, 1, 3])?.item::<i64>()?, 2);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn host_op<const N: usize, const M: usize>(
    name: &'static str,
    inputs: [&Tensor; N],
    outputs: [(DType, &[usize]); M],
    f: impl Fn([&Tensor; N]) -> Result<[Tensor; M]> + Send + Sync + 'static,
) -> Result<[Tensor; M]> {
    let on_lists = move |inputs: &[Tensor]| {
        Ok(Tensors::from_iter(f(core::array::from_fn(|number| &inputs[number]))?))
    };
    let results = op(name, || on_the_cpu((name, 0), &inputs, &outputs, Box::new(on_lists)))?;
    Ok(core::array::from_fn(|number| results[number].clone()))
}

type Function = Box<dyn Fn(&[Tensor]) -> Result<Tensors> + Send + Sync>;

/// The name of a host op, and a number that stands for the settings of its function.
pub(super) type Identity = (&'static str, u64);

/// A host op for which the first dimension of each input and output counts items that have nothing
/// to do with each other. So `vmap` needs only one call, and `f` must take any number of them.
pub(super) fn host_op_on_batches(
    identity: Identity,
    inputs: &[&Tensor],
    outputs: &[(DType, &[usize])],
    f: Function,
) -> Result<Tensors> {
    let Some(level) = VmapLevel::among(inputs) else {
        return on_the_cpu(identity, inputs, outputs, f);
    };
    let count = inputs[0].shape()[0];
    let joined = inputs.iter().map(|input| level.stack_of(input).flatten(0, 1));
    let joined = joined.collect::<Result<Tensors>>()?;
    let shapes: Vec<_> =
        outputs.iter().map(|(_, shape)| resized(shape, 0, level.size * count)).collect();
    let outputs: Vec<_> =
        outputs.iter().zip(&shapes).map(|(output, shape)| (output.0, &shape[..])).collect();
    let results = host_op_on_batches(identity, &joined.iter().collect::<Vec<_>>(), &outputs, f)?;
    let example =
        |result: &Tensor| Ok(level.example_of(&result.unflatten(0, [level.size, count])?));
    results.iter().map(example).collect()
}

fn on_the_cpu(
    identity: Identity,
    inputs: &[&Tensor],
    outputs: &[(DType, &[usize])],
    f: Function,
) -> Result<Tensors> {
    ensure!(!inputs.is_empty() && !outputs.is_empty(), Argument, "it needs an input and an output");
    outputs.iter().try_for_each(|(_, shape)| check_size(shape))?;
    let device = inputs[0].device();
    let site = context::site();
    let all_to = |tensors: &[Tensor], device| {
        tensors.iter().map(|tensor| tensor.moved(device)).collect::<Result<Tensors>>()
    };
    let there_and_back = move |inputs: &[Tensor]| {
        context::at(site, || {
            let inputs = all_to(inputs, Device::cpu())?;
            all_to(
                &context::scoped(|context| &mut context.in_host_op, true, || f(&inputs))?,
                device,
            )
        })
    };
    let inputs: Tensors = inputs.iter().map(|input| input.detach()).collect();
    HostCall::new(identity, device, outputs, Box::new(there_and_back)).run(&inputs)
}
