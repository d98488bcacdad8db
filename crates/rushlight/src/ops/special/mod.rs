//! The functions of `torch.special`. Each is one map, so it runs and fuses on any device. Where
//! the map is an approximation, the gradient is the next function of the family and not the
//! approximation's own slope, so it is as accurate at any order.

mod bessel;
mod error_function;
pub(crate) mod gamma;

use core::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::cast::safe_dtype;
use super::limits::clamped;
use super::{Operand, Value, Yields, elementwise};
use crate::autograd::parts;
use crate::context::op;
use crate::error::ensure;
use crate::{DType, Expr, Result, Tensor};

/// Past this order, the factorial in front of a polygamma function overflows f64.
const MAX_POLYGAMMA: usize = 170;

impl Tensor {
    /// The logarithm of the magnitude of the gamma function.
    #[doc(alias = "gammaln")]
    #[track_caller]
    pub fn lgamma(&self) -> Self {
        self.special("lgamma", gamma::lgamma, |x, _| Ok(x.digamma()))
    }

    /// The derivative of [`lgamma`](Self::lgamma).
    #[doc(alias = "psi")]
    #[track_caller]
    pub fn digamma(&self) -> Self {
        self.special("digamma", gamma::digamma, |x, _| x.polygamma(1))
    }

    /// The derivative of [`digamma`](Self::digamma) of order `n`, which is at most 170.
    #[track_caller]
    pub fn polygamma(&self, n: usize) -> Result<Self> {
        op("polygamma", || {
            ensure!(n <= MAX_POLYGAMMA, Argument, "the order must be at most {MAX_POLYGAMMA}");
            let result = match n {
                0 => self.digamma(),
                _ => self.special(
                    "polygamma",
                    |x| gamma::polygamma(n, x),
                    move |x, _| x.polygamma(n + 1),
                ),
            };
            result.check().map(|()| result)
        })
    }

    /// `1 - erf(x)`, accurate where that is tiny.
    #[track_caller]
    pub fn erfc(&self) -> Self {
        self.special("erfc", error_function::erfc, |x, _| {
            Ok(x.map(|x| (-x * x).exp() * -FRAC_2_SQRT_PI))
        })
    }

    /// The inverse of [`erf`](Self::erf).
    #[track_caller]
    pub fn erfinv(&self) -> Self {
        self.special("erfinv", error_function::erfinv, |_, y| {
            Ok(y.map(|y| (y * y).exp() / FRAC_2_SQRT_PI))
        })
    }

    /// The modified Bessel function of the first kind and order 0.
    #[track_caller]
    pub fn i0(&self) -> Self {
        op("i0", || self.bessel(0))
    }

    /// The modified Bessel function of the first kind and order 1.
    #[track_caller]
    pub fn i1(&self) -> Self {
        op("i1", || self.bessel(1))
    }

    /// `sin(πx) / (πx)`, and 1 at 0.
    #[track_caller]
    pub fn sinc(&self) -> Self {
        self.unary("sinc", |x| sinc(real(x)))
    }

    /// `log(x / (1 - x))`, the inverse of [`sigmoid`](Self::sigmoid).
    #[track_caller]
    pub fn logit(&self) -> Self {
        self.sensitive("logit", |x| logit(real(x)))
    }

    /// [`logit`](Self::logit) of the values clamped to `[eps, 1 - eps]`.
    #[track_caller]
    pub fn logit_with(&self, eps: f64) -> Self {
        self.sensitive("logit", |x| {
            let x = real(x);
            let low = x.constant(eps);
            let high = x.constant(1.0 - eps);
            // The gradient passes at the limits themselves.
            (x.ge(low) & x.le(high)).select(logit(x), logit(clamped(x, Some(low), Some(high))))
        })
    }

    /// `self · log(other)`, and 0 where `self` is 0 unless `other` is NaN.
    #[track_caller]
    pub fn xlogy(&self, other: impl Operand) -> Result<Self> {
        op("xlogy", || {
            elementwise([Value::Tensor(self), other.value()], Yields::Float, |[x, y]| xlogy(x, y))
        })
    }

    fn bessel(&self, order: usize) -> Self {
        self.special(
            "i0",
            |x| bessel::first_kind(order, x),
            move |x, _| match order {
                0 => Ok(x.bessel(1)),
                _ => x.bessel(order - 1).try_add(x.bessel(order + 1))?.try_mul(0.5),
            },
        )
    }

    /// The map `value`, whose derivative is `slope` of the widened input and result.
    #[track_caller]
    fn special(
        &self,
        name: &'static str,
        value: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
        slope: impl Fn(&Self, &Self) -> Result<Self> + Send + Sync + 'static,
    ) -> Self {
        self.or_failed(op(name, || {
            let dtype = self.dtype();
            let dtype = if dtype.is_floating_point() { safe_dtype(dtype) } else { DType::F32 };
            let x = self.cast(dtype.widened())?;
            let y = Self::map_as([&x.detach()], x.dtype(), |[x]| value(x))?;
            let saved = [x.clone(), y.clone()];
            let y = y.with_rule(&[&x], move |step| {
                let [x, y] = &saved;
                Ok(parts![step.grad().try_mul(slope(x, &step.output(0, y))?)?])
            });
            y.cast(dtype)
        }))
    }
}

/// `x` as a float.
fn real(x: Expr<'_>) -> Expr<'_> {
    x.cast(x.dtype().max(DType::F32))
}

/// `single` for a value that is computed in f32, and `double` for one in f64.
pub(crate) fn by_precision<T>(x: Expr<'_>, single: T, double: T) -> T {
    if x.dtype() == DType::F64 { double } else { single }
}

/// The polynomial with these coefficients, the constant first.
fn polynomial<'a>(x: Expr<'a>, coefficients: impl DoubleEndedIterator<Item = f64>) -> Expr<'a> {
    let coefficients = coefficients.rev().map(|coefficient| x.constant(coefficient));
    coefficients.reduce(|sum, coefficient| sum * x + coefficient).unwrap_or_else(|| x.constant(0))
}

fn logit(x: Expr<'_>) -> Expr<'_> {
    x.log() - (-x).log1p()
}

pub(crate) fn xlogy<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    // Elsewhere the product is already 0, and has the right gradient.
    let has_no_logarithm = y.le(0) | y.eq(f64::INFINITY);
    (x.eq(0) & has_no_logarithm).select(0, x * y.log())
}

fn sinc(x: Expr<'_>) -> Expr<'_> {
    let angle = x * PI;
    // Near 0 the quotient's derivatives cancel, so there it is a Taylor series.
    let terms = (1..=by_precision(x, 6, 10)).rev();
    let series =
        terms.fold(x.constant(1), |rest, k| 1 - angle * angle * rest / (2 * k * (2 * k + 1)));
    // Whole half turns are taken out before π can round.
    let turns = x.round();
    let sine = ((x - turns) * PI).sin();
    let is_odd = (turns * 0.5).ne((turns * 0.5).floor());
    angle.abs().lt(1).select(series, is_odd.select(-sine, sine) / angle)
}
