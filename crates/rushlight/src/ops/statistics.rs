//! Reductions that take several passes. Half types are widened first, and rounded once.

use rushlight_graph::array::Span;
use rushlight_kernel::{Reduction, Shape};

use crate::autograd::parts;
use crate::context::op;
use crate::error::ensure;
use crate::fault::Fault;
use crate::options::setters;
use crate::{DType, Dims, Keep, Result, Tensor, autocast};

/// The options of [`Tensor::cov_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CovOptions {
    correction: f64,
    fweights: Option<Tensor>,
    aweights: Option<Tensor>,
}

impl Default for CovOptions {
    fn default() -> Self {
        Self { correction: 1.0, fweights: None, aweights: None }
    }
}

setters! { CovOptions:
    /// What is taken from the number of observations: 1 unless set.
    correction: f64;
    /// How many times each observation was made, as integers.
    fweights: &Tensor => Some(fweights.clone());
    /// How much each observation counts, as floats.
    aweights: &Tensor => Some(aweights.clone());
}

impl Tensor {
    /// The unbiased variance over `dims`.
    #[track_caller]
    pub fn var(&self, dims: impl Dims) -> Result<Self> {
        self.var_with(dims, 1.0)
    }

    /// The variance over `dims`, with `correction` taken from the count that it is divided by.
    #[track_caller]
    pub fn var_with(&self, dims: impl Dims, correction: f64) -> Result<Self> {
        op("var", || self.reducing(&dims, |axes| variance(self, axes, correction)))
    }

    /// The square root of [`var`](Self::var).
    #[track_caller]
    pub fn std(&self, dims: impl Dims) -> Result<Self> {
        self.std_with(dims, 1.0)
    }

    /// The square root of [`var_with`](Self::var_with).
    #[track_caller]
    pub fn std_with(&self, dims: impl Dims, correction: f64) -> Result<Self> {
        op("std", || self.reducing(&dims, |axes| deviation(self, axes, correction)))
    }

    /// `log(sum(exp(x)))` over `dims`, without overflow. Integers and bools give f32.
    #[track_caller]
    pub fn logsumexp(&self, dims: impl Dims) -> Result<Self> {
        let dtype = if self.dtype().is_floating_point() { self.dtype() } else { DType::F32 };
        op("logsumexp", || {
            self.reducing(&dims, |axes| logsumexp(&self.cast(dtype)?.in_safe_dtype()?, axes))
        })
    }

    /// The sum over `dims` of all but NaN.
    #[track_caller]
    pub fn nansum(&self, dims: impl Dims) -> Result<Self> {
        op("nansum", || self.map(|x| x.isnan().select(false, x)).sum(dims))
    }

    /// The mean over `dims` of all but NaN.
    #[track_caller]
    pub fn nanmean(&self, dims: impl Dims) -> Result<Self> {
        op("nanmean", || {
            self.expect_float()?;
            let sum = self.cast(self.dtype().widened())?.nansum(&dims)?;
            let count = self.map(|x| !x.isnan()).sum(&dims)?;
            Self::map_as([&sum, &count], self.dtype(), |[sum, count]| sum / count)
        })
    }

    /// The covariance of each pair of rows, whose columns are observations. A single row, or a
    /// vector, gives one number.
    #[track_caller]
    pub fn cov(&self) -> Result<Self> {
        self.cov_with(CovOptions::default())
    }

    /// [`cov`](Self::cov), with another correction or with weights.
    #[track_caller]
    pub fn cov_with(&self, options: CovOptions) -> Result<Self> {
        op("cov", || {
            let shape = self.shape();
            let own = self.dtype();
            ensure!(shape.len() <= 2, Shape, "expected a vector or a matrix, not {shape:?}");
            ensure!(own != DType::Bool, DType, "expected numbers, not bool");
            let dtype = if own.is_floating_point() { own } else { DType::F32 };
            let rows =
                if shape.len() == 2 { self.clone() } else { self.reshape([1, self.numel()])? };
            let rows = rows.cast(dtype.widened())?;
            autocast(None, || covariance(&rows, &options))?.squeeze(..)?.cast(dtype)
        })
    }
}

fn covariance(rows: &Tensor, options: &CovOptions) -> Result<Tensor> {
    let count = rows.shape()[1];
    let dtype = rows.dtype();
    let checked = |name: &str, weights: &Option<Tensor>, floats: bool| {
        let Some(weights) = weights else {
            return Tensor::filled(&[count], 1.into(), dtype, rows.device());
        };
        let found = weights.shape();
        let fits = found.len() <= 1 && weights.numel() == count;
        ensure!(fits, Shape, "expected {name} for {count} observations, not {found:?}");
        let kind = if floats { "floats" } else { "integers" };
        ensure!(weights.dtype().is_floating_point() == floats, DType, "{name} must be {kind}");
        weights.refuse(Fault::BadWeights, |weight| weight.lt(0))?;
        weights.cast(dtype)?.reshaped(&[count])
    };
    let importance = checked("aweights", &options.aweights, true)?;
    let weights = checked("fweights", &options.fweights, false)?.try_mul(&importance)?;
    let total = weights.sum(..)?;
    if options.aweights.is_some() || options.fweights.is_some() {
        let message = format_args!("the weights add up to 0");
        total.refuse_saying(Fault::TooFewWeights, message, |total| total.eq(0))?;
    }
    let deviations = rows.try_sub(rows.try_mul(&weights)?.sum(Keep(1))?.try_div(&total)?)?;
    let products = deviations.matmul(&deviations.try_mul(&weights)?.t()?)?;
    let inputs = [&products, &total, &weights.try_mul(&importance)?.sum(..)?];
    Tensor::map_as(inputs, dtype, |[product, total, squares]| {
        product / (total - squares / total * options.correction).relu()
    })
}

fn variance(x: &Tensor, axes: &[usize], correction: f64) -> Result<Tensor> {
    let divisor = divisor(x, axes, correction);
    let [scaled, scale] = scaled_variance(&x.detach(), axes, divisor)?;
    let result = Tensor::map_as([&scaled, &scale], x.dtype(), |[v, scale]| v / scale / scale)?;
    let input = x.clone();
    let axes = Shape::from_slice(axes);
    Ok(result.with_rule(&[x], move |step| {
        let operands = [step.grad(), &centered(&input, &axes)?];
        Ok(parts![
            Tensor::map_as(operands, input.dtype(), |[grad, x]| grad * (x * (2.0 / divisor)))?
        ])
    }))
}

fn deviation(x: &Tensor, axes: &[usize], correction: f64) -> Result<Tensor> {
    let divisor = divisor(x, axes, correction);
    let [scaled, scale] = scaled_variance(&x.detach(), axes, divisor)?;
    let result = Tensor::map_as([&scaled, &scale], x.dtype(), |[v, scale]| v.sqrt() / scale)?;
    let input = x.clone();
    let saved = result.clone();
    let axes = Shape::from_slice(axes);
    Ok(result.with_rule(&[x], move |step| {
        let operands = [step.grad(), &centered(&input, &axes)?, &step.output(0, &saved)];
        Ok(parts![Tensor::map_as(operands, input.dtype(), |[grad, x, deviation]| {
            deviation.eq(0).select(0, grad * (x / deviation / divisor))
        })?])
    }))
}

fn divisor(x: &Tensor, axes: &[usize], correction: f64) -> f64 {
    (x.count(axes) as f64 - correction).max(0.0)
}

/// The variance of `x · scale`, and that scale: a power of two, which rounds nothing, and brings
/// the greatest magnitude near 1, where squares neither overflow nor vanish. PyTorch adds in f64
/// to the same end, but not every device has that.
fn scaled_variance(x: &Tensor, axes: &[usize], divisor: f64) -> Result<[Tensor; 2]> {
    x.expect_float()?;
    let wide = x.dtype().widened();
    if x.numel() == 0 {
        let nothing = x.summed(axes, wide)?;
        return Ok([nothing.try_div(divisor)?, nothing.ones_like()]);
    }
    // The scale must itself be a normal number.
    let limit = if wide == DType::F64 { 1022 } else { 126 };
    let most = x.reduced(Reduction::Max, axes, wide)?;
    let least = x.reduced(Reduction::Min, axes, wide)?;
    let scale = Tensor::map_as([&most, &least], wide, |[most, least]| {
        let exponent = (most.maximum(-least).log() * core::f64::consts::LOG2_E).round();
        most.constant(0.5).pow(exponent.maximum(-limit).minimum(limit))
    })?;
    // Measured from one of their own, equal values give exactly 0.
    let origin = least.try_mul(&scale)?;
    let total = Tensor::map_summed([x, &scale, &origin], axes, wide, |[x, scale, origin]| {
        x * scale - origin
    })?;
    let inputs = [x, &scale, &origin, &total.try_div(x.count(axes))?];
    let squares = Tensor::map_summed(inputs, axes, wide, |[x, scale, origin, mean]| {
        let deviation = x * scale - origin - mean;
        deviation * deviation
    })?;
    Ok([squares.try_div(divisor)?, scale])
}

/// `x` less its mean over `axes`, in the widened dtype. Measured from one of their own, equal
/// values give exactly 0.
pub(super) fn centered(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    if x.numel() == 0 {
        return x.cast(x.dtype().widened());
    }
    let first = axes.iter().fold(Span::default(), |span, &axis| span.and(axis, 0, 1, 1));
    let origin = x.detach().spanned(first);
    let offsets = Tensor::map_as([x, &origin], x.dtype().widened(), |[x, origin]| x - origin)?;
    offsets.try_sub(offsets.averaged(axes)?)
}

fn logsumexp(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let wide = x.dtype().widened();
    if x.numel() == 0 {
        return Ok(x.summed(axes, x.dtype())?.log());
    }
    let greatest = x.reduced(Reduction::Max, axes, wide)?;
    let shift = greatest.map(|max| max.abs().eq(f64::INFINITY).select(0, max));
    let total = Tensor::map_summed([x, &shift], axes, wide, |[x, shift]| (x - shift).exp())?;
    Tensor::map_as([&total, &shift], x.dtype(), |[total, shift]| total.log() + shift)
}
