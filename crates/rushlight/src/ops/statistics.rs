//! Reductions that take several passes. Half types are widened first, and rounded once.

use rushlight_kernel::Reduction;

use super::Span;
use crate::context::op;
use crate::{DType, Dims, Result, Tensor};

impl Tensor {
    /// The unbiased variance over `dims`.
    #[track_caller]
    pub fn var(&self, dims: impl Dims) -> Result<Self> {
        self.var_with(dims, 1.0)
    }

    /// The variance over `dims`, with `correction` taken from the count that it is divided by.
    #[track_caller]
    pub fn var_with(&self, dims: impl Dims, correction: f64) -> Result<Self> {
        op("var", || {
            self.reducing(&dims, |axes| variance(self, axes, correction)?.cast(self.dtype()))
        })
    }

    /// The square root of [`var`](Self::var).
    #[track_caller]
    pub fn std(&self, dims: impl Dims) -> Result<Self> {
        self.std_with(dims, 1.0)
    }

    /// The square root of [`var_with`](Self::var_with).
    #[track_caller]
    pub fn std_with(&self, dims: impl Dims, correction: f64) -> Result<Self> {
        op("std", || {
            self.reducing(&dims, |axes| {
                let variance = variance(self, axes, correction)?;
                Self::map_as([&variance], self.dtype(), |[v]| v.eq(0).select(0, v.sqrt()))
            })
        })
    }

    /// `log(sum(exp(x)))` over `dims`, without overflow. Integers and bools give f32.
    #[track_caller]
    pub fn logsumexp(&self, dims: impl Dims) -> Result<Self> {
        let dtype = if self.dtype().is_floating_point() { self.dtype() } else { DType::F32 };
        op("logsumexp", || self.reducing(&dims, |axes| logsumexp(&self.cast(dtype)?, axes)))
    }
}

fn variance(x: &Tensor, axes: &[usize], correction: f64) -> Result<Tensor> {
    x.expect_float()?;
    let (wide, count) = (x.dtype().widened(), x.count(axes));
    // Measured from one of their own, equal values have a variance of exactly 0.
    let first = axes.iter().fold(Span::default(), |span, &axis| span.and(axis, 0, count.min(1), 1));
    let origin = if count == 0 { x.detach() } else { x.detach().spanned(first) };
    let offsets = Tensor::map_as([x, &origin], wide, |[x, origin]| x - origin)?;
    let inputs = [&offsets, &offsets.averaged(axes)?];
    let squares = Tensor::map_as(inputs, wide, |[x, mean]| (x - mean) * (x - mean))?;
    squares.summed(axes, wide)?.try_div((count as f64 - correction).max(0.0))
}

fn logsumexp(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let wide = x.dtype().widened();
    if x.numel() == 0 {
        return Ok(x.summed(axes, x.dtype())?.log());
    }
    let greatest = x.reduced(Reduction::Max, axes, wide)?;
    let shift = greatest.map(|max| max.abs().eq(f64::INFINITY).select(0, max));
    let total =
        Tensor::map_as([x, &shift], wide, |[x, shift]| (x - shift).exp())?.summed(axes, wide)?;
    Tensor::map_as([&total, &shift], x.dtype(), |[total, shift]| total.log() + shift)
}
