//! Dividing a tensor among the ranks: it is flattened, padded with zeros, and cut into equal shards.

use alloc::vec::Vec;

use rushlight_kernel::Exchange;

use super::bucket;
use super::{place, start};
use crate::{Result, Tensor, Variable, context};

/// The length of a shard of a tensor of this shape.
pub(crate) fn len(shape: &[usize]) -> usize {
    shape.iter().product::<usize>().div_ceil(place().1)
}

/// The shards of `x`, a row each.
pub(crate) fn rows(x: &Tensor) -> Result<Tensor> {
    let ranks = place().1;
    let len = len(x.shape());
    let flat = x.reshape(x.numel())?;
    let missing = ranks * len - x.numel();
    (if missing > 0 { flat.pad([0, missing])? } else { flat }).reshape([ranks, len])
}

/// This rank's shard of `x`.
pub(crate) fn own(x: &Tensor) -> Result<Tensor> {
    rows(&x.detach())?.select(0, place().0)
}

/// A variable for the length of one step, which holds this rank's shard of `parameter`.
pub(crate) fn own_copy(parameter: &Variable) -> Result<Variable> {
    let value = own(&parameter.get())?;
    // While tracing, a variable can only be made from a constant.
    let blank = Tensor::filled(value.shape(), 0.into(), value.dtype(), value.device())?;
    let copy =
        context::scoped(|context| &mut context.uninitialized, true, || Variable::buffer(blank))?;
    copy.set(&value).map(|()| copy)
}

/// The tensor of `shape` whose shards are these `rows`.
pub(crate) fn whole(rows: &Tensor, shape: &[usize]) -> Result<Tensor> {
    rows.reshape(rows.numel())?.narrow(0, 0, shape.iter().product())?.reshape(shape)
}

/// Sets each parameter from the shards that the ranks have made of its new value.
pub(crate) fn publish(shards: Vec<(&Variable, Tensor)>) -> Result<()> {
    let runs = bucket::runs(shards.iter().map(|shard| shard.0), bucket::DEFAULT_BYTES);
    let mut travelling = Vec::new();
    for run in runs.into_iter().map(|run| &shards[run]) {
        let joined = Tensor::cat(&Vec::from_iter(run.iter().map(|shard| &shard.1)), 0)?;
        travelling.push((run, start(Exchange::AllGather, &joined, 0)?));
    }
    for (run, pending) in travelling {
        let lengths = Vec::from_iter(run.iter().map(|shard| shard.1.numel()));
        for ((parameter, _), rows) in
            run.iter().zip(pending.finish()?.split_with_sizes(&lengths, 1)?)
        {
            parameter.set(&whole(&rows, &parameter.shape())?)?;
        }
    }
    Ok(())
}
