//! Order statistics and counts: medians, quantiles, distinct values and histograms.

use alloc::vec::Vec;

use rushlight_kernel::Reduction;

use crate::autograd::parts;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::fault::Fault;
use crate::tensor::shape::check_size;
use crate::{DType, Dims, Result, Tensor};

/// What [`Tensor::quantile_with`] gives for a point between two values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuantileInterpolation {
    /// The point on the line between them.
    #[default]
    Linear,
    /// The lesser.
    Lower,
    /// The greater.
    Higher,
    /// Their mean.
    Midpoint,
    /// The nearer; or, halfway, the one of even rank.
    Nearest,
}

impl Tensor {
    /// The middle of all the elements, or the lower of two; NaN if there is one. Ties share the
    /// gradient.
    #[track_caller]
    pub fn median(&self) -> Result<Self> {
        op("median", || {
            if self.numel() == 0 && self.dtype().is_floating_point() {
                return Self::filled(&[], f64::NAN.into(), self.dtype(), self.device());
            }
            let x = self.detach();
            let median = x.flatten(0, -1)?.median_dim(0)?.0;
            Ok(median.clone().with_rule(&[self], move |step| {
                let ties = Self::map_as([&x, &median], DType::Bool, |[x, m]| x.eq(m) | x.isnan())?;
                let inputs = [&ties, step.grad(), &ties.sum(..)?];
                let share = Self::map_as(inputs, x.dtype(), |[ties, grad, count]| {
                    ties.select(grad / count, 0)
                });
                Ok(parts![share?])
            }))
        })
    }

    /// The [`median`](Self::median) along one dimension and its position, as
    /// `torch.median(x, dim)`.
    #[track_caller]
    pub fn median_dim(&self, dim: impl Dims) -> Result<(Self, Self)> {
        op("median_dim", || {
            let Some(&[only]) = dim.list().as_deref() else {
                bail!(Argument, "expected one dimension; `quantile` takes several");
            };
            let axis = self.axis(only)?;
            let x = self.at_least_1d()?;
            let len = x.shape()[axis];
            ensure!(len > 0, Shape, "dimension {axis} of {:?} holds no elements", self.shape());
            // Where there is a NaN, this is the first.
            let greatest = x.reduced(Reduction::ArgMax, &[axis], DType::I64)?;
            let inputs = [
                &positions_at(&x, axis, &[(len - 1) / 2])?,
                &greatest,
                &x.detach().gathered(axis, &greatest)?,
            ];
            let positions = Self::map_as(inputs, DType::I64, |[middle, greatest, value]| {
                value.isnan().select(greatest, middle)
            })?;
            let dropped = if dim.keeps() && self.rank() > 0 { &[][..] } else { &[axis] };
            Ok((x.gathered(axis, &positions)?.without(dropped)?, positions.without(dropped)?))
        })
    }

    /// The value over `dims` that the share `q` of the others lie below; NaN if there is one.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// assert_eq!(tensor![4.0, 0.0, 2.0].quantile(0.25, ..)?.item::<f32>()?, 1.0);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn quantile(&self, q: f64, dims: impl Dims) -> Result<Self> {
        op("quantile", || self.quantile_with(&[q], dims, Default::default())?.select(0, 0))
    }

    /// The [`quantile`](Self::quantile) for each of `q`, along a new first dimension.
    #[track_caller]
    pub fn quantile_with(
        &self,
        q: &[f64],
        dims: impl Dims,
        interpolation: QuantileInterpolation,
    ) -> Result<Self> {
        op("quantile", || {
            self.expect_float()?;
            ensure!(self.numel() > 0, Shape, "{:?} holds no elements", self.shape());
            ensure!(!q.is_empty(), Argument, "there are no quantiles to find");
            if let Some(wrong) = q.iter().find(|q| !(0.0..=1.0).contains(*q)) {
                bail!(Argument, "q must be from 0 to 1, not {wrong}");
            }
            let axes = self.axes(&dims)?;
            let mut order = Vec::new();
            let mut shape = alloc::vec![q.len()];
            for (axis, &size) in self.shape().iter().enumerate() {
                if !axes.contains(&axis) {
                    order.push(axis);
                    shape.push(size);
                } else if dims.keeps() {
                    shape.push(1);
                }
            }
            order.extend(&axes);
            let lines = self.permuted(&order).reshape((-1, self.count(&axes)))?;
            quantiles(&lines, q, interpolation)?.t()?.reshaped(&shape)
        })
    }

    /// The distinct values in rising order, the position among them of each element, and how
    /// often each occurs. Their number depends on the values, so this cannot be compiled.
    #[track_caller]
    pub fn unique(&self) -> Result<(Self, Self, Self)> {
        op("unique", || {
            if let Some(found) = unique_by_counting(self)? {
                return Ok(found);
            }
            let (sorted, order) = self.detach().reshaped(&[self.numel()])?.sort(0)?;
            if self.numel() == 0 {
                return Ok((sorted, order.reshaped(self.shape())?, order));
            }
            let ranks = sorted.starts_of_runs()?.cumsum(0)?.try_sub(1)?;
            let count = ranks.select(0, -1)?.item::<i64>()? as usize + 1;
            let zeros = |dtype| Self::filled(&[count], 0.into(), dtype, self.device());
            Ok((
                zeros(self.dtype())?.scattered(0, &ranks, &sorted, None)?,
                order.zeros_like().scattered(0, &order, &ranks, None)?.reshaped(self.shape())?,
                zeros(DType::I64)?.scatter_added(0, &ranks, &ranks.ones_like())?,
            ))
        })
    }

    /// Whether each element of a vector that is not empty differs from the one before it.
    pub(crate) fn starts_of_runs(&self) -> Result<Self> {
        let rest = self.numel() - 1;
        let differs = self.sliced(0, 1, rest, 1).ne(self.sliced(0, 0, rest, 1))?;
        Self::cat(&[Self::filled(&[1], true.into(), DType::Bool, self.device())?, differs], 0)
    }

    /// How many elements fall in each of `bins` equal parts of `min..=max`, in this tensor's
    /// dtype. If the two are equal, the range is that of the elements.
    #[track_caller]
    pub fn histc(&self, bins: usize, min: f64, max: f64) -> Result<Self> {
        op("histc", || {
            self.expect_float()?;
            ensure!(bins > 0, Argument, "there must be a bin");
            check_size(&[bins])?;
            let is_range = min <= max && (max - min).is_finite();
            ensure!(is_range, Argument, "{min}..={max} is not a finite range");
            let x = self.detach().reshaped(&[self.numel()])?;
            let wide = x.dtype().widened();
            let limit = |value: f64| Self::filled(&[], value.into(), wide, x.device());
            let mut low = limit(min)?;
            let mut high = limit(max)?;
            if min == max && x.numel() > 0 {
                (low, high) = (x.min()?, x.max()?);
                high.try_sub(&low)?.refuse(Fault::NoRange, |width| !width.lt(f64::INFINITY))?;
            }
            // What lies outside goes to one more bin, which is dropped.
            let bin = Self::map_as([&x, &low, &high], DType::I64, |[x, low, high]| {
                let place = low.eq(high).select(bins / 2, (x - low) * bins / (high - low));
                (x.ge(low) & x.le(high)).select(place.cast(DType::I64).minimum(bins - 1), bins)
            })?;
            let zeros = Self::filled(&[bins + 1], 0.into(), DType::I64, x.device())?;
            zeros.scatter_added(0, &bin, &bin.ones_like())?.sliced(0, 0, bins, 1).cast(x.dtype())
        })
    }
}

/// [`Tensor::unique`] without a sort, if these are integers that have no more possible values than
/// elements.
fn unique_by_counting(x: &Tensor) -> Result<Option<(Tensor, Tensor, Tensor)>> {
    if x.numel() == 0 || !matches!(x.dtype(), DType::U8 | DType::I32 | DType::I64) {
        return Ok(None);
    }
    let least = x.min()?.item::<i64>()?;
    let greatest = x.max()?.item::<i64>()?;
    let range = greatest.abs_diff(least);
    if range >= x.numel() as u64 {
        return Ok(None);
    }
    let bins = Tensor::map_as([&x.reshaped(&[x.numel()])?], DType::I64, |[x]| x - least)?;
    let zeros = Tensor::filled(&[range as usize + 1], 0.into(), DType::I64, x.device())?;
    let counts = zeros.scatter_added(0, &bins, &bins.ones_like())?;
    let is_present = counts.cast(DType::Bool)?;
    let present = is_present.true_positions()?;
    let values = Tensor::map_as([&present], x.dtype(), |[bin]| bin + least)?;
    let ranks = is_present.cumsum(0)?.try_sub(1)?.gathered(0, &bins)?;
    Ok(Some((values, ranks.reshaped(x.shape())?, counts.gathered(0, &present)?)))
}

/// The positions that a stable sort along `axis` would put at these `ranks`.
fn positions_at(x: &Tensor, axis: usize, ranks: &[usize]) -> Result<Tensor> {
    #[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
    if let Some(positions) = super::routine::select::ranked(x, axis, ranks)? {
        return Ok(positions);
    }
    let order = x.argsort(axis as isize)?;
    if let &[rank] = ranks {
        return Ok(order.sliced(axis, rank, 1, 1));
    }
    let ranks: Vec<i64> = ranks.iter().map(|&rank| rank as i64).collect();
    order
        .index_select(axis as isize, &x.device().scope(|| Tensor::from_slice(&ranks, ranks.len()))?)
}

/// `[lines, quantiles]`, from `[lines, len]`.
fn quantiles(lines: &Tensor, q: &[f64], interpolation: QuantileInterpolation) -> Result<Tensor> {
    let last = lines.shape()[1] - 1;
    let mut below = Vec::new();
    let mut above = Vec::new();
    let mut weights = Vec::new();
    for q in q {
        let exact = q * last as f64;
        let rank = match interpolation {
            QuantileInterpolation::Linear => exact,
            QuantileInterpolation::Lower => libm::floor(exact),
            QuantileInterpolation::Higher => libm::ceil(exact),
            QuantileInterpolation::Midpoint => (libm::floor(exact) + libm::ceil(exact)) / 2.0,
            QuantileInterpolation::Nearest => libm::rint(exact),
        };
        below.push(libm::floor(rank) as usize);
        above.push(libm::ceil(rank) as usize);
        weights.push(rank - libm::floor(rank));
    }
    let positions = positions_at(lines, 1, &[&below[..], &above, &[last]].concat())?;
    // NaN sorts last.
    let greatest = positions.sliced(1, 2 * q.len(), 1, 1);
    let value = lines.detach().gathered(1, &greatest)?;
    let ranked = |start: usize| {
        let inputs = [&positions.sliced(1, start, q.len(), 1), &greatest, &value];
        let positions = Tensor::map_as(inputs, DType::I64, |[position, greatest, value]| {
            value.isnan().select(greatest, position)
        })?;
        lines.gathered(1, &positions)
    };
    let weights = crate::Device::cpu().scope(|| Tensor::from_slice(&weights, q.len()))?;
    let weights = weights.cast(lines.dtype().widened())?.moved(lines.device())?;
    let inputs = [&ranked(0)?, &ranked(q.len())?, &weights];
    Tensor::map_as(inputs, lines.dtype(), |[low, high, weight]| {
        weight.eq(0).select(low, low + (high - low) * weight)
    })
}
