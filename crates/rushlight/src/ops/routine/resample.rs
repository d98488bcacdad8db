//! The CPU's resampling of f32, on tensors.

use alloc::vec;

use rushlight_cpu::resample::{self, Grid, Outside};
use rushlight_kernel::Shape;

use super::{routine_on_packed, suits_cpu};
use crate::autograd::{self, parts};
use crate::ops::{GridPadding, moving};
use crate::tensor::shape::resized;
use crate::{DType, Result, Tensor};

/// The sums by weight of the positions of `dim` that each column of these `[taps, count, 1..]`
/// tables lists; or `None` if the routine does not suit `x`.
pub(crate) fn resize(
    x: &Tensor,
    dim: usize,
    positions: &Tensor,
    weights: &Tensor,
) -> Result<Option<Tensor>> {
    if !suits_cpu(x) || x.dtype() != DType::F32 {
        return Ok(None);
    }
    // In the order of memory, so that channels-last stays so.
    let order = x.layout().order();
    let mut back = order.clone();
    order.iter().enumerate().for_each(|(to, &from)| back[from] = to);
    let x = x.permuted(&order);
    let dim = back[dim];
    let shape = x.shape();
    let count = positions.shape()[1];
    let [items, width] = [&shape[..dim], &shape[dim + 1..]].map(|sizes| sizes.iter().product());
    let taps = positions.shape()[0];
    let for_all = |table: &Tensor| table.reshaped(&[taps, count])?.expanded(&[items, taps, count]);
    let tables = [for_all(positions)?, for_all(weights)?];
    let y = resized_rows(&x.reshaped(&[items, shape[dim], width])?, tables, count, false)?;
    Ok(Some(y.reshaped(&resized(shape, dim, count))?.permuted(&back)))
}

/// The map is linear, so it and its `adjoint` are each the other's gradient.
fn resized_rows(x: &Tensor, tables: [Tensor; 2], count: usize, adjoint: bool) -> Result<Tensor> {
    let [items, len, width] = x.sizes()?;
    let [y] = routine_on_packed(
        ("resize", adjoint.into()),
        [x, &tables[0], &tables[1]],
        1,
        [(DType::F32, &[items, count, width])],
        move |inputs, y| resample::resize(inputs, count, adjoint, y),
    )?;
    Ok(y.with_rule(&[x], move |step| {
        Ok(parts![resized_rows(step.grad(), tables.clone(), len, !adjoint)?])
    }))
}

/// How the routine is to sample, if it suits `x` and the `grid`.
pub(crate) fn sampling(
    x: &Tensor,
    grid: &Tensor,
    taps: usize,
    padding: GridPadding,
    align_corners: bool,
) -> Option<Grid> {
    let fits = x.shape()[2..].iter().product::<usize>() <= Grid::MAX_PLACES;
    let outside = match padding {
        GridPadding::Zeros => Outside::Zeros,
        GridPadding::Border => Outside::Border,
        GridPadding::Reflection => Outside::Reflection,
    };
    let suits = suits_cpu(x) && suits_cpu(grid) && x.dtype() != DType::F64 && fits && taps <= 2;
    suits.then_some(Grid { nearest: taps == 1, outside, align_corners })
}

/// `grid_sample` of f32, with a channels-last result. Second derivatives come from its `definition`.
pub(crate) fn grid_sample(
    x: &Tensor,
    grid: &Tensor,
    options: Grid,
    definition: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    let rank = x.rank();
    let found = grid.shape();
    let batch = x.shape()[0];
    let channels = x.shape()[1];
    let dims = rank - 2;
    let points = [batch, found[1..=dims].iter().product(), dims];
    let rows = [batch, points[1], channels];
    let to_last = moving(rank, &[1], &[rank - 1]);
    let to_second = moving(rank, &[rank - 1], &[1]);
    let operands = [x.detach().permuted(&to_last), grid.detach().reshaped(&points)?];
    let Grid { nearest, outside, align_corners } = options;
    let fingerprint = 4 * outside as u64 + 2 * u64::from(nearest) + u64::from(align_corners);
    let [y] = routine_on_packed(
        ("grid_sample", fingerprint),
        operands.each_ref(),
        2,
        [(DType::F32, &rows)],
        move |inputs, y| resample::grid_sample(inputs, options, y),
    )?;
    let shape: Shape = resized(found, rank - 1, channels);
    let saved = [x.clone(), grid.clone()];
    Ok(y.reshaped(&shape)?.permuted(&to_second).with_rule(&[x, grid], move |step| {
        if autograd::is_grad_enabled() {
            return autograd::through(step, &saved, |x| Ok(vec![definition(&x[0], &x[1])?]));
        }
        let [of_x, of_grid] = routine_on_packed(
            ("grid_sample_backward", fingerprint),
            [&operands[0], &operands[1], &step.grad().permuted(&to_last).reshaped(&rows)?],
            3,
            operands.each_ref().map(|operand| (DType::F32, operand.shape())),
            move |inputs, outputs| resample::grid_sample_backward(inputs, options, outputs),
        )?;
        Ok(parts![of_x.permuted(&to_second), of_grid.reshaped(saved[1].shape())?])
    }))
}
