//! Lengths of vectors, and distances and angles between them. Where a length is zero, so is its
//! gradient.

use rushlight_kernel::Reduction;

use super::cast::safe_dtype;
use super::{Value, result_type};
use crate::context::op;
use crate::error::ensure;
use crate::options::setters;
use crate::{Dims, Keep, Result, Tensor};

/// The options of [`Tensor::normalize_with`] and [`Tensor::pairwise_distance_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DistanceOptions {
    p: f64,
    eps: Option<f64>,
}

impl Default for DistanceOptions {
    fn default() -> Self {
        Self { p: 2.0, eps: None }
    }
}

setters! { DistanceOptions:
    /// The order of the [`norm`](Tensor::norm): 2 unless set.
    p: f64;
    /// The small number that keeps the op away from zero.
    eps: f64 => Some(eps);
}

impl Tensor {
    /// `sum(|x|^p)^(1/p)` over `dims`. For infinite `p` it is the greatest or least magnitude,
    /// and for 0 the number of elements that are not zero.
    #[doc(alias = "vector_norm")]
    #[track_caller]
    pub fn norm(&self, p: f64, dims: impl Dims) -> Result<Self> {
        op("norm", || {
            self.reducing(&dims, |axes| norm(self, p, axes)?.cast(safe_dtype(self.dtype())))
        })
    }

    /// The vectors along `dims`, each divided by its length, or by 1e-12 if that is more.
    #[track_caller]
    pub fn normalize(&self, dims: impl Dims) -> Result<Self> {
        self.normalize_with(dims, DistanceOptions::default())
    }

    /// [`normalize`](Self::normalize), by another norm or least length.
    #[track_caller]
    pub fn normalize_with(&self, dims: impl Dims, options: DistanceOptions) -> Result<Self> {
        op("normalize", || {
            let lengths = self.reducing(&Keep(dims), |axes| norm(self, options.p, axes))?;
            let lengths = lengths.clamp_min(options.eps.unwrap_or(1e-12))?;
            Self::map_as([self, &lengths], safe_dtype(self.dtype()), |[x, length]| x / length)
        })
    }

    /// The length of `self - other + 1e-6` along the last dimension.
    #[track_caller]
    pub fn pairwise_distance(&self, other: &Tensor) -> Result<Self> {
        self.pairwise_distance_with(other, DistanceOptions::default())
    }

    /// [`pairwise_distance`](Self::pairwise_distance), by another norm or offset.
    #[track_caller]
    pub fn pairwise_distance_with(&self, other: &Tensor, options: DistanceOptions) -> Result<Self> {
        op("pairwise_distance", || {
            let eps = options.eps.unwrap_or(1e-6);
            let dtype = result_type(&[
                Value::Tensor(self),
                Value::Tensor(other),
                Value::Scalar(eps.into()),
            ]);
            let gaps = Self::map_as([self, other], dtype.widened(), |[a, b]| a - b + eps)?;
            gaps.norm(options.p, -1)?.cast(safe_dtype(dtype))
        })
    }

    /// The cosine of the angle between the vectors along `dim`, after broadcasting. A length
    /// counts as at least 1e-8.
    #[track_caller]
    pub fn cosine_similarity(&self, other: &Tensor, dim: isize) -> Result<Self> {
        self.cosine_similarity_with(other, dim, 1e-8)
    }

    /// [`cosine_similarity`](Self::cosine_similarity), with `eps` as the least length.
    #[track_caller]
    pub fn cosine_similarity_with(&self, other: &Tensor, dim: isize, eps: f64) -> Result<Self> {
        op("cosine_similarity", || {
            let dtype = result_type(&[self, other].map(Value::Tensor));
            ensure!(dtype.is_floating_point(), DType, "expected floats, not {dtype}");
            ensure!(eps >= 0.0, Argument, "eps must not be negative, but is {eps}");
            let wide = dtype.widened();
            let pair = Self::broadcast_tensors(&[self.cast(wide)?, other.cast(wide)?])?;
            // As in PyTorch, raising a length to `eps` does not stop its gradient.
            let length = |x: &Self| {
                let length = x.norm(2.0, Keep(dim))?;
                length.try_add(length.detach().map(|length| (eps - length).relu()))
            };
            let inputs = [&pair[0], &length(&pair[0])?, &pair[1], &length(&pair[1])?];
            Self::map_as(inputs, wide, |[a, m, b, n]| (a / m) * (b / n))?
                .sum(dim)?
                .cast(safe_dtype(dtype))
        })
    }
}

/// The norm in the widened dtype, with `axes` left at size 1.
fn norm(x: &Tensor, p: f64, axes: &[usize]) -> Result<Tensor> {
    x.expect_float()?;
    let wide = x.dtype().widened();
    let shape = x.shape();
    ensure!(
        p >= 0.0 || x.count(axes) > 0,
        Shape,
        "dimensions {axes:?} of {shape:?} hold no elements"
    );
    if p.is_infinite() {
        let sizes = Tensor::map_as([x], wide, |[x]| x.abs())?;
        return sizes.extreme(if p > 0.0 { Reduction::Max } else { Reduction::Min }, axes);
    }
    let total = Tensor::map_summed([x], axes, wide, |[x]| match p {
        0.0 => x.ne(0),
        1.0 => x.abs(),
        2.0 => x * x,
        _ => x.eq(0).select(libm::pow(0.0, p), x.abs().pow(p)),
    })?;
    Ok(match p {
        0.0 | 1.0 => total,
        2.0 => total.map(|total| total.eq(0).select(0, total.sqrt())),
        _ => total.map(|total| total.eq(0).select(libm::pow(0.0, 1.0 / p), total.pow(1.0 / p))),
    })
}
