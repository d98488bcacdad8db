//! Writing at positions that another tensor gives. Where a position is written twice, the last
//! write wins.

use rushlight_kernel::{Reduction, Shape};

use super::{Operand, Value};
use crate::autograd::parts;
use crate::context::op;
use crate::error::ensure;
use crate::tensor::shape::resized;
use crate::{DType, Result, Scalar, Tensor};

/// How [`Tensor::scatter_reduce`] combines the values that meet at one position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduce {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// Their mean, rounded down for integers.
    Mean,
    /// The greatest.
    Amax,
    /// The least.
    Amin,
}

impl Tensor {
    /// A copy with `out[.., index[.., i, ..], ..] = source[.., i, ..]` along `dim`.
    #[track_caller]
    pub fn scatter(&self, dim: isize, index: &Tensor, source: impl Operand) -> Result<Self> {
        op("scatter", || self.scattering(dim, index, source.value(), &Self::overwritten))
    }

    /// As [`scatter`](Self::scatter), but adding.
    #[track_caller]
    pub fn scatter_add(&self, dim: isize, index: &Tensor, source: impl Operand) -> Result<Self> {
        op("scatter_add", || {
            self.autocast_write(source.value(), |base, source| {
                base.scattering(dim, index, source, &Self::accumulated)
            })
        })
    }

    /// As [`scatter`](Self::scatter), but combining all that goes to one position: with the value
    /// already there too, if `include_self`. Positions that get nothing stay as they are.
    #[track_caller]
    pub fn scatter_reduce(
        &self,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        reduce: Reduce,
        include_self: bool,
    ) -> Result<Self> {
        op("scatter_reduce", || {
            self.scattering(dim, index, source.value(), &|base, dim, index, source| {
                combine(base, dim, index, source, reduce, include_self)
            })
        })
    }

    /// A copy with each position `i` of `source` along `dim` added to position `index[i]`.
    #[track_caller]
    pub fn index_add(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Self> {
        op("index_add", || self.by_position(dim, index, source.value(), Self::accumulated))
    }

    /// [`index_add`](Self::index_add), of `alpha` times `source`.
    #[track_caller]
    pub fn index_add_scaled(
        &self,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        alpha: impl Into<Scalar>,
    ) -> Result<Self> {
        op("index_add", || {
            self.expect_same_dtype(source)?;
            let wide = self.dtype().widened();
            let alpha = alpha.into().cast(wide);
            let scaled = Self::map_as([source], wide, |[x]| x * alpha)?;
            self.cast(wide)?.index_add(dim, index, &scaled)?.cast(self.dtype())
        })
    }

    /// A copy with each position `i` of `source` along `dim` written to position `index[i]`.
    #[track_caller]
    pub fn index_copy(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Self> {
        op("index_copy", || self.by_position(dim, index, source.value(), Self::overwritten))
    }

    /// A copy with `value` at the positions of `dim` that `index` lists, which may be negative.
    #[track_caller]
    pub fn index_fill(&self, dim: isize, index: &Tensor, value: impl Into<Scalar>) -> Result<Self> {
        op("index_fill", || {
            let index = index.wrapped(self.at_least_1d()?.size(dim)?)?;
            self.by_position(dim, &index, Value::Scalar(value.into()), Self::overwritten)
        })
    }

    /// The scatter kernel, overwriting.
    pub(crate) fn overwritten(&self, dim: usize, index: &Tensor, source: &Tensor) -> Result<Self> {
        let result = self.scattered(dim, index, source, None)?;
        let index = index.clone();
        Ok(result.with_rule(&[self, source], move |step| {
            let grad = step.grad();
            Ok(parts![
                step.when(0, || grad.overwritten_by(dim, &index, 0.into()))?,
                step.when(1, || grad.gathered(dim, &index))?
            ])
        }))
    }

    /// The scatter kernel, adding; which for bools is "or".
    pub(crate) fn accumulated(&self, dim: usize, index: &Tensor, source: &Tensor) -> Result<Self> {
        match self.dtype() {
            DType::Bool => self.scattered(dim, index, source, Some(Reduction::Max)),
            _ => self.scatter_added(dim, index, source),
        }
    }

    fn overwritten_by(&self, dim: usize, index: &Tensor, value: Scalar) -> Result<Self> {
        let values = Self::filled(index.shape(), value, self.dtype(), self.device())?;
        self.overwritten(dim, index, &values)
    }

    /// Gives `write` operands that fit the kernel. The index may be smaller than both the others.
    fn scattering(&self, dim: isize, index: &Tensor, source: Value, write: Write) -> Result<Self> {
        let dim = self.axis(dim)?;
        let base = self.at_least_1d()?;
        let source = source.to_write(self, index.shape())?.at_least_1d()?;
        if index.numel() == 0 {
            return Ok(self.clone());
        }
        let index = index.as_index()?.at_least_1d()?;
        let span = base.leading(&index, Some(dim))?;
        let part =
            write(&base.spanned(span.clone()), dim, &index, &source.trimmed_to(&index, None)?)?;
        base.replaced(span, part)?.reshaped(self.shape())
    }

    /// Gives `write` operands that fit the kernel, from a vector of positions along `dim`.
    fn by_position(
        &self,
        dim: isize,
        index: &Tensor,
        source: Value,
        write: fn(&Self, usize, &Self, &Self) -> Result<Self>,
    ) -> Result<Self> {
        let dim = self.axis(dim)?;
        let base = self.at_least_1d()?;
        let shape: Shape = resized(base.shape(), dim, index.numel());
        let index = index.spread_along(dim, base.shape())?;
        let source = source.to_write(self, &shape)?.at_least_1d()?;
        let found = source.shape();
        ensure!(*found == *shape, Shape, "expected a source of {shape:?}, not {found:?}");
        write(&base, dim, &index, &source)?.reshaped(self.shape())
    }
}

type Write<'a> = &'a dyn Fn(&Tensor, usize, &Tensor, &Tensor) -> Result<Tensor>;

fn combine(
    original: &Tensor,
    dim: usize,
    index: &Tensor,
    source: &Tensor,
    reduce: Reduce,
    include_self: bool,
) -> Result<Tensor> {
    let dtype = original.dtype();
    let wide = dtype.widened().max(DType::I64);
    let original = original.cast(wide)?;
    let source = source.cast(wide)?;
    let reduction = match reduce {
        Reduce::Sum | Reduce::Mean => Reduction::Sum,
        Reduce::Prod => Reduction::Prod,
        Reduce::Amax => Reduction::Max,
        Reduce::Amin => Reduction::Min,
    };
    let base = if include_self {
        original.clone()
    } else {
        original.overwritten_by(dim, index, reduction.identity(wide))?
    };
    let result = match reduction {
        Reduction::Sum => base.scatter_added(dim, index, &source)?,
        Reduction::Prod => product(&base, dim, index, &source)?,
        _ => extreme(&base, dim, index, &source, reduction, original.detach())?,
    };
    if reduce != Reduce::Mean {
        return result.cast(dtype);
    }
    let counts = base.full_like(include_self).scatter_added(dim, index, &source.ones_like())?;
    Tensor::map_as([&result, &counts], dtype, |[sum, count]| {
        if dtype.is_floating_point() {
            sum / count.maximum(1)
        } else {
            super::binary::floor_divide(sum.cast(dtype), count.maximum(1))
        }
    })
}

/// A factor's gradient is the product divided by that factor, so zeros are kept apart.
fn product(base: &Tensor, dim: usize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
    if !crate::autograd::wanted(&[base, source]) {
        return base.scattered(dim, index, source, Some(Reduction::Prod));
    }
    let parted = |x: &Tensor| {
        Tensor::zip_map([x], |[x]| {
            let zero = x.eq(0);
            [zero.select(1, x), zero.select(x, 0), zero.cast(DType::F32)]
        })
    };
    let ([own, own_zero, own_count], [others, zeros, counts]) = (parted(base)?, parted(source)?);
    let rest = own.scattered(dim, index, &others, Some(Reduction::Prod))?;
    let saved = [rest.clone(), own.clone(), others.clone(), index.clone()];
    let rest = rest.with_rule(&[&own, &others], move |step| {
        let [rest, own, others, index] = &saved;
        let scaled = step.grad().try_mul(step.output(0, rest))?;
        Ok(parts![scaled.try_div(own)?, scaled.gathered(dim, index)?.try_div(others)?])
    });
    let zero = own_zero.scatter_added(dim, index, &zeros)?;
    let count = own_count.detach().scatter_added(dim, index, &counts.detach())?;
    Tensor::map_as([&rest, &zero, &count], base.dtype(), |[rest, zero, count]| {
        rest * count.eq(0).select(1, count.eq(1).select(zero, 0))
    })
}

/// Ties share the gradient. As in PyTorch, the `original` value counts as one even if left out.
fn extreme(
    base: &Tensor,
    dim: usize,
    index: &Tensor,
    source: &Tensor,
    reduction: Reduction,
    original: Tensor,
) -> Result<Tensor> {
    let result = base.scattered(dim, index, source, Some(reduction))?;
    let saved = [result.clone(), source.detach(), index.clone()];
    Ok(result.with_rule(&[base, source], move |step| {
        let [result, source, index] = &saved;
        let stayed = original.eq(result)?;
        let won = source.eq(result.gathered(dim, index)?)?;
        let dtype = result.dtype();
        let share = step.grad().try_div(stayed.cast(dtype)?.scatter_added(
            dim,
            index,
            &won.cast(dtype)?,
        )?)?;
        Ok(parts![share.try_mul(stayed)?, share.gathered(dim, index)?.try_mul(won)?])
    }))
}
