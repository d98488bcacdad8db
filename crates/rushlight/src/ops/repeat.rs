//! Repeating and rotating elements.

use rushlight_kernel::Shape;

use super::{Operand, Value};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::{check_size, resized, sizes};
use crate::trace::arrays;
use crate::{DType, Dims, IntoShape, Result, Scalar, Tensor};

impl Tensor {
    /// Copies of the whole, `repeats[i]` of them along dimension `i`. Extra repeats add leading
    /// dimensions.
    #[track_caller]
    pub fn repeat(&self, repeats: impl IntoShape) -> Result<Self> {
        op("repeat", || {
            let repeats = repeats.signed_sizes();
            let shape = self.shape();
            let enough = repeats.len() >= shape.len();
            ensure!(enough, Shape, "{repeats:?} lacks a count for some dimension of {shape:?}");
            self.tile(&repeats[..])
        })
    }

    /// As [`repeat`](Self::repeat), but leading dimensions may be left out of `repeats`.
    #[track_caller]
    pub fn tile(&self, repeats: impl IntoShape) -> Result<Self> {
        op("tile", || {
            let repeats = sizes(&repeats.signed_sizes())?;
            let rank = self.rank().max(repeats.len());
            let padded = |list: &[usize], dim: usize| {
                (dim + list.len()).checked_sub(rank).map_or(1, |dim| list[dim])
            };
            // Each dimension gets one before it to be broadcast, and the pair is then merged.
            let pairs = || (0..rank).map(|dim| [padded(&repeats, dim), padded(self.shape(), dim)]);
            let spread: Shape = pairs().flatten().collect();
            check_size(&spread)?;
            self.reshaped(&pairs().flat_map(|[_, size]| [1, size]).collect::<Shape>())?
                .expanded(&spread)?
                .reshaped(&pairs().map(|[count, size]| count * size).collect::<Shape>())
        })
    }

    /// Each position of `dim`, `repeats` times over. Given a vector with a count for each, the
    /// result's shape depends on its values, and so this cannot be compiled.
    #[track_caller]
    pub fn repeat_interleave(&self, repeats: impl Operand, dim: isize) -> Result<Self> {
        op("repeat_interleave", || {
            let axis = self.axis_among(dim, self.rank())?;
            match repeats.value() {
                Value::Scalar(Scalar::Int(count)) => self.stretched(axis, to_count(count)?),
                Value::Scalar(other) => bail!(Argument, "cannot repeat {other} times"),
                Value::Tensor(counts) => {
                    let len = self.shape()[axis];
                    let found = counts.shape();
                    let fits = found.len() <= 1 && [1, len].contains(&counts.numel());
                    ensure!(fits, Shape, "expected 1 or {len} counts, not {found:?}");
                    self.index_select(dim, &runs(&counts.as_index()?.expanded(&[len])?)?)
                }
            }
        })
    }

    /// Moves elements `shifts[i]` positions along `dims[i]`; those that leave at one end enter at
    /// the other. For `..`, the tensor rolls as if it were flat.
    #[track_caller]
    pub fn roll(&self, shifts: impl IntoShape, dims: impl Dims) -> Result<Self> {
        op("roll", || roll(self, &shifts.signed_sizes(), &dims.list().unwrap_or_default()))
    }

    fn stretched(&self, axis: usize, count: usize) -> Result<Self> {
        let mut spread = Shape::from_slice(self.shape());
        spread.insert(axis + 1, count);
        check_size(&spread)?;
        let shape = resized(self.shape(), axis, spread[axis] * count);
        self.unsqueeze(axis as isize + 1)?.expanded(&spread)?.reshaped(&shape)
    }
}

fn to_count(count: i64) -> Result<usize> {
    usize::try_from(count).or_else(|_| bail!(Argument, "cannot repeat {count} times"))
}

/// Each position of `counts`, as many times as its count.
fn runs(counts: &Tensor) -> Result<Tensor> {
    let values = counts.to_vec()?;
    let mut total = 0usize;
    for &count in &values {
        total = total.saturating_add(to_count(count)?);
    }
    check_size(&[total.saturating_add(1)])?;
    // The position goes up by one wherever a run ends.
    let filled =
        |len, value: i64| Tensor::filled(&[len], value.into(), DType::I64, counts.device());
    let ends =
        filled(total + 1, 0)?.scatter_added(0, &counts.cumsum(0)?, &filled(values.len(), 1)?)?;
    ends.sliced(0, 0, total, 1).cumsum(0)
}

fn roll(x: &Tensor, shifts: &[isize], dims: &[isize]) -> Result<Tensor> {
    if dims.is_empty() && shifts.len() == 1 {
        return roll(&x.flatten(0, -1)?, shifts, &[0])?.reshaped(x.shape());
    }
    let paired = !shifts.is_empty() && shifts.len() == dims.len();
    ensure!(
        paired,
        Argument,
        "expected a shift for each of the dimensions {dims:?}, not {shifts:?}"
    );
    shifts.iter().zip(dims).try_fold(x.clone(), |x, (&shift, &dim)| {
        let len = x.size(dim)?;
        let moved = shift.rem_euclid(len.max(1) as isize) as usize;
        if moved == 0 && !arrays::sizes_vary() {
            return Ok(x);
        }
        Tensor::cat(&[x.narrow(dim, len - moved, moved)?, x.narrow(dim, 0, len - moved)?], dim)
    })
}
