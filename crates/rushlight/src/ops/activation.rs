//! Activations. An entry here is the whole of one: its gradient is derived, and every backend
//! runs it.

use rushlight_kernel::Shape;
use rushlight_kernel::program::Expr;

use super::limits::clamped;
use super::unary::unary_ops;
use crate::autograd::parts;
use crate::context::op;
use crate::error::ensure;
use crate::{DType, Result, Tensor};

/// The constants that make SELU keep a mean of 0 and a variance of 1.
const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

unary_ops! {
    /// `max(x, 0)`.
    relu: numeric |x| x.relu();
    /// `1 / (1 + exp(-x))`.
    sigmoid: unary |x| x.sigmoid();
    /// `x · sigmoid(x)`.
    silu: floating |x| x.silu();
    /// `x · Φ(x)`, with `Φ` the normal distribution function.
    gelu: floating |x| x.gelu();
    /// GELU's approximation by tanh, as `gelu(x, approximate="tanh")`.
    gelu_tanh: floating |x| x.gelu_tanh();
    /// `x` held between 0 and 6.
    relu6: numeric |x| clamped(x, Some(x.constant(0)), Some(x.constant(6)));
    /// The scaled [`elu`](Self::elu) of self-normalising networks.
    selu: floating |x| x.gt(0).select(x, x.expm1() * SELU_ALPHA) * SELU_SCALE;
    /// `x · tanh(softplus(x))`.
    mish: floating |x| x * softplus(x).tanh();
    /// `log(sigmoid(x))`, without its underflow.
    logsigmoid: floating |x| -softplus(-x);
    /// `x / (1 + |x|)`.
    softsign: unary |x| x / (x.abs() + 1.0);
    /// `x - tanh(x)`.
    tanhshrink: unary |x| x - x.tanh();
    /// `x · hardsigmoid(x)`.
    hardswish: floating |x| x * hardsigmoid(x);
}

impl Tensor {
    /// `x / 6 + 1 / 2`, held between 0 and 1.
    #[track_caller]
    pub fn hardsigmoid(&self) -> Tensor {
        // PyTorch's slope is a sixth rounded to f32, even in f64, where its values are exact.
        let slope = 1.0f32 / 6.0;
        op("hardsigmoid", || {
            let y = self.detach().floating("hardsigmoid", hardsigmoid);
            let x = self.detach();
            y.with_rule(&[self], move |step| {
                let grad = Self::map_as([step.grad(), &x], x.dtype(), |[grad, x]| {
                    x.abs().lt(3).select(grad * slope, 0)
                });
                Ok(parts![grad?])
            })
        })
    }

    /// `x` where it is positive, and `negative_slope · x` elsewhere.
    #[track_caller]
    pub fn leaky_relu(&self, negative_slope: f64) -> Tensor {
        self.floating("leaky_relu", |x| x.gt(0).select(x, x * negative_slope))
    }

    /// `x` where it is positive, and `alpha · (exp(x) - 1)` elsewhere.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Tensor {
        // Without a factor, the gradient reads the result and needs no exponential.
        self.floating("elu", |x| {
            x.gt(0).select(x, if alpha == 1.0 { x.expm1() } else { x.expm1() * alpha })
        })
    }

    /// `x` where it is positive, and `alpha · (exp(x / alpha) - 1)` elsewhere.
    #[track_caller]
    pub fn celu(&self, alpha: f64) -> Result<Tensor> {
        op("celu", || {
            self.expect_float()?;
            ensure!(alpha != 0.0, Argument, "alpha must not be 0");
            Self::map_as([self], self.dtype(), |[x]| x.gt(0).select(x, (x / alpha).expm1() * alpha))
        })
    }

    /// `x` held between `min` and `max`.
    #[track_caller]
    pub fn hardtanh(&self, min: f64, max: f64) -> Result<Tensor> {
        op("hardtanh", || {
            let dtype = self.dtype();
            ensure!(dtype != DType::Bool, DType, "expected numbers, not bool");
            ensure!(min <= max, Argument, "the least value {min} is above the greatest, {max}");
            if dtype.is_floating_point() {
                self.clamp(min, max)
            } else {
                self.clamp(min as i64, max as i64)
            }
        })
    }

    /// `log(1 + exp(x))`, and `x` itself above 20.
    #[track_caller]
    pub fn softplus(&self) -> Tensor {
        self.softplus_of(|x| x.gt(20).select(x, softplus(x)))
    }

    /// `log(1 + exp(beta · x)) / beta`, and `x` itself where `beta · x` is above `threshold`.
    #[track_caller]
    pub fn softplus_with(&self, beta: f64, threshold: f64) -> Tensor {
        self.softplus_of(|x| (x * beta).gt(threshold).select(x, softplus(x * beta) / beta))
    }

    #[track_caller]
    fn softplus_of(&self, f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>) -> Tensor {
        let result = || self.expect_float().map(|()| self.sensitive("softplus", f));
        self.or_failed(op("softplus", result))
    }

    /// [`leaky_relu`](Self::leaky_relu) with learned slopes: one, or one for each channel, which
    /// is dimension 1.
    #[track_caller]
    pub fn prelu(&self, weight: &Tensor) -> Result<Tensor> {
        op("prelu", || {
            let input = self.autocast()?;
            let weight = weight.autocast()?;
            input.expect_float()?;
            input.expect_same_dtype(&weight)?;
            let shape = input.shape();
            let slopes = weight.shape();
            let channels = shape.get(1).copied().unwrap_or(1);
            let fits = slopes.len() <= 1 && [1, channels].contains(&weight.numel());
            ensure!(fits, Shape, "{shape:?} needs 1 or {channels} slopes, not {slopes:?}");
            let size = |dim| if dim == 1 { weight.numel() } else { 1 };
            let weight = weight.reshaped(&(0..shape.len()).map(size).collect::<Shape>())?;
            Self::map_as([&input, &weight], input.dtype(), |[x, slope]| {
                x.gt(0).select(x, x * slope)
            })
        })
    }

    /// The first half along `dim`, times the sigmoid of the second.
    #[track_caller]
    pub fn glu(&self, dim: isize) -> Result<Tensor> {
        op("glu", || {
            self.expect_float()?;
            let dim = self.axis_among(dim, self.rank())?;
            let shape = self.shape();
            let half = shape[dim] / 2;
            ensure!(shape[dim] == 2 * half, Shape, "cannot halve dimension {dim} of {shape:?}");
            let [value, gate] = [0, half].map(|start| self.sliced(dim, start, half, 1));
            Self::map_as([&value, &gate], self.dtype(), |[value, gate]| value * gate.sigmoid())
        })
    }
}

/// `log(1 + exp(x))`. Each branch is the whole function, so all its derivatives are right at 0.
pub(crate) fn softplus(x: Expr<'_>) -> Expr<'_> {
    let positive = x.gt(0);
    positive.select(x, 0) + positive.select(-x, x).exp().log1p()
}

fn hardsigmoid(x: Expr<'_>) -> Expr<'_> {
    (clamped(x, Some(x.constant(-3)), Some(x.constant(3))) + 3) / 6
}
