//! The CPU's ways to find a few places in a sorted order without sorting, and to search one.

use alloc::vec::Vec;

use rushlight_cpu::{search, select};
use rushlight_kernel::Shape;

use super::{routine, routine_on_packed, suits_cpu};
use crate::ops::moving;
use crate::tensor::shape::resized;
use crate::{DType, Result, Tensor};

/// Selecting beats sorting from this length, for up to this many ranks or this part of a line.
const SHORTEST: usize = 32;
const MOST_RANKS: usize = 8;
const LARGEST_PART: usize = 4;

/// The first `count` positions of a stable sort along `dim`; or `None` if sorting is the better way.
pub(crate) fn first(
    x: &Tensor,
    dim: usize,
    count: usize,
    descending: bool,
) -> Result<Option<Tensor>> {
    let len = x.shape()[dim];
    if !suits_cpu(x) || len < SHORTEST || count == 0 || count > len / LARGEST_PART {
        return Ok(None);
    }
    let positions = on_lines(x, dim, count, |lines, shape| {
        routine(("select", descending.into()), [lines], [(DType::I64, shape)], move |x, to| {
            select::first(x, count, descending, to)
        })
    });
    positions.map(Some)
}

/// The positions at these `ranks` of a stable sort along `dim`; or `None` as for [`first`].
pub(crate) fn ranked(x: &Tensor, dim: usize, ranks: &[usize]) -> Result<Option<Tensor>> {
    if !suits_cpu(x) || x.shape()[dim] < SHORTEST || ranks.len() > MOST_RANKS {
        return Ok(None);
    }
    let wanted: Vec<i64> = ranks.iter().map(|&rank| rank as i64).collect();
    let wanted = x.device().scope(|| Tensor::from_slice(&wanted, wanted.len()))?;
    let positions = on_lines(x, dim, ranks.len(), |lines, shape| {
        let inputs = [lines, &wanted.expanded(shape)?];
        routine(("select_ranks", 0), inputs, [(DType::I64, shape)], select::ranked)
    });
    positions.map(Some)
}

/// Where `values` could join the lines along the last dimension of `sorted`, which has their dtype
/// and their other dimensions; or `None` if plain ops are the better way.
pub(crate) fn searched(sorted: &Tensor, values: &Tensor, right: bool) -> Result<Option<Tensor>> {
    if !suits_cpu(sorted) || !suits_cpu(values) {
        return Ok(None);
    }
    let dtype = sorted.dtype().widened().max(DType::I64);
    let len = sorted.shape()[sorted.rank() - 1];
    let lines = sorted.numel() / len;
    let shape = [lines, values.numel() / lines];
    let values = values.cast(dtype)?.reshaped(&shape)?;
    let sorted = sorted.cast(dtype)?.reshaped(&[lines, len])?;
    let [positions] = routine_on_packed(
        ("searchsorted", right.into()),
        [&values, &sorted],
        2,
        [(DType::I64, &shape)],
        move |inputs, outputs| search::searchsorted(inputs, right, outputs),
    )?;
    Ok(Some(positions))
}

/// Gives `find` the lines along `dim` as a matrix, and the shape of `count` positions for each.
fn on_lines(
    x: &Tensor,
    dim: usize,
    count: usize,
    find: impl FnOnce(&Tensor, &[usize]) -> Result<[Tensor; 1]>,
) -> Result<Tensor> {
    let rank = x.rank();
    let len = x.shape()[dim];
    let turned = x.detach().permuted(&moving(rank, &[dim], &[rank - 1]));
    let lines = x.numel() / len;
    let [positions] = find(&turned.reshaped(&[lines, len])?, &[lines, count])?;
    let shape: Shape = resized(turned.shape(), rank - 1, count);
    Ok(positions.reshaped(&shape)?.permuted(&moving(rank, &[rank - 1], &[dim])))
}
