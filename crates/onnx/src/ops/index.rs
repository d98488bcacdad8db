//! Reading and writing at positions that a tensor gives.

use rushlight::{DType, Reduce, Result, Tensor};

use super::call::axis;
use super::{Call, Operator, along, many, moves, zip};
use crate::Value;
use crate::error::ensure;

pub(super) const OPERATORS: &[Operator] = &[
    moves("Gather", |n, x| {
        let axis = n.axis(0, x.rank())?;
        let indices = n.x(1)?;
        // Taking one size from a shape, as models do all the time, needs no kernel.
        if n.is_constant(1) && indices.rank() == 0 && indices.dtype() == DType::I64 {
            return x.select(axis, n.item::<i64>(1)?.unwrap_or_default());
        }
        let before = &x.shape()[..axis as usize];
        let after = &x.shape()[axis as usize + 1..];
        let flat = wrapped(&indices, x.size(axis)?)?.reshape(indices.numel())?;
        x.index_select(axis, &flat)?.reshape([before, indices.shape(), after].concat())
    })
    .on_bytes(),
    moves("GatherElements", |n, x| {
        let axis = n.axis(0, x.rank())?;
        x.gather(axis, &wrapped(&n.x(1)?, x.size(axis)?)?)
    }),
    moves("GatherND", |n, x| {
        let (rows, places, shape) = rows(x, &n.x(1)?, n.int("batch_dims", 0))?;
        rows.index_select(0, &places)?.reshape(shape)
    }),
    many("Scatter", scatter_elements),
    many("ScatterElements", scatter_elements),
    many("ScatterND", |n| {
        written(n, 2, |x, updates| {
            let (rows, places, shape) = rows(x, &n.x(1)?, 0)?;
            ensure!(
                updates.shape() == shape,
                Shape,
                "the updates must be {shape:?}, not {:?}",
                updates.shape()
            );
            let updates = updates.reshape([places.numel(), rows.size(1)?])?;
            scatter(n, &rows, 0, &places.unsqueeze(1)?.expand_as(&updates)?, &updates)?
                .reshape_as(x)
        })
    }),
    many("TensorScatter", |n| {
        written(n, 1, |cache, update| {
            let axis = n.axis(-2, cache.rank())?;
            let mut places = along(&Tensor::arange(update.size(axis)?)?, axis, cache.rank())?;
            if let Some(starts) = n.maybe(2)? {
                places = places.try_add(along(&starts, 0, cache.rank())?)?;
            }
            if n.choice("mode", &["linear", "circular"])? == "circular" {
                places = places.remainder(cache.size(axis)?)?;
            }
            cache.scatter(axis, &places.expand_as(update)?, update)
        })
    }),
    moves("ReverseSequence", |n, x| {
        let [batch, time] = [("batch_axis", 1), ("time_axis", 0)]
            .map(|(name, default)| axis(n.int(name, default), x.rank()));
        reversed(x, &along(&n.x(1)?, batch?, x.rank())?, time?)
    }),
];

/// Indices with the negative ones counted from the end. Any still out of range stay so.
pub(super) fn wrapped(indices: &Tensor, size: usize) -> Result<Tensor> {
    let found = indices.dtype();
    ensure!(
        matches!(found, DType::I32 | DType::I64),
        DType,
        "indices must be i32 or i64, not {found}"
    );
    Ok(indices.to(DType::I64)?.map(|i| (i.lt(0) & (i + size).ge(0)).select(i + size, i)))
}

/// `x` with its first `lengths` steps along `time` in reverse.
pub(super) fn reversed(x: &Tensor, lengths: &Tensor, time: isize) -> Result<Tensor> {
    let steps = along(&Tensor::arange(x.size(time)?)?, time, x.rank())?;
    x.take_along_dim(&zip([&steps, lengths], |[t, len]| t.lt(len).select(len - 1 - t, t))?, time)
}

/// For tuples of indices: `x` as a matrix, the row that each picks, and the shape of them all.
fn rows(x: &Tensor, indices: &Tensor, batch: i64) -> Result<(Tensor, Tensor, Vec<usize>)> {
    let batch = axis(batch, indices.rank())? as usize;
    let outer = &indices.shape()[..indices.rank() - 1];
    let end = batch + indices.size(-1)?;
    let fits = end <= x.rank() && outer[..batch] == x.shape()[..batch];
    ensure!(fits, Shape, "indices of {:?} do not fit {:?}", indices.shape(), x.shape());
    let (leading, trailing) = x.shape().split_at(end);
    let batches = [&leading[..batch], &vec![1; outer.len() - batch]].concat();
    let mut places =
        Tensor::arange(batches.iter().product::<usize>())?.reshape(batches)?.expand(outer)?;
    for (part, &size) in leading[batch..].iter().enumerate() {
        // One index out of its range must not land in the next row.
        places = zip([&places, &wrapped(&indices.select(-1, part)?, size)?], |[place, i]| {
            (place.ge(0) & i.ge(0) & i.lt(size)).select(place * size + i, -1)
        })?;
    }
    let matrix = x.reshape([leading, trailing].map(|sizes| sizes.iter().product::<usize>()))?;
    Ok((matrix, places.reshape(places.numel())?, [outer, trailing].concat()))
}

/// `write` of the first input and the one numbered `updates`.
fn written(
    n: &Call,
    updates: usize,
    write: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Vec<Value>> {
    let both = [n.value(0)?.clone(), n.value(updates)?.clone()];
    let result = Value::joined(&both, n.device, |x| write(&x[0], &x[1]))?;
    Ok(vec![result.tensor().map_or(Ok(result.clone()), |numbers| n.like(0, numbers.clone()))?])
}

fn scatter_elements(n: &Call) -> Result<Vec<Value>> {
    written(n, 2, |x, updates| {
        let axis = n.axis(0, x.rank())?;
        scatter(n, x, axis, &wrapped(&n.x(1)?, x.size(axis)?)?, updates)
    })
}

fn scatter(n: &Call, x: &Tensor, axis: isize, places: &Tensor, updates: &Tensor) -> Result<Tensor> {
    let reduce = match n.choice("reduction", &["none", "add", "mul", "mean", "max", "min"])? {
        "none" => return x.scatter(axis, places, updates),
        "add" => Reduce::Sum,
        "mul" => Reduce::Prod,
        "mean" => Reduce::Mean,
        "max" => Reduce::Amax,
        _ => Reduce::Amin,
    };
    x.scatter_reduce(axis, places, updates, reduce, true)
}
