//! Hot functions that are single instructions. Each is written once, over [`Real`]: on SIMD
//! vectors that gives the CPU a native loop, and on traced values it gives the instructions that
//! any other backend runs.

use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use core::ops::{Add, Div, Mul, Neg, Sub};

/// A real number, or many of them side by side.
#[expect(missing_docs, reason = "these are the C library's functions")]
pub trait Real:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// `value`, in the same form as `self`.
    fn splat(self, value: f64) -> Self;
    fn sqrt(self) -> Self;
    fn exp(self) -> Self;
    fn erf(self) -> Self;

    /// `self * factor + term`, fused if that is the faster.
    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        self * factor + term
    }

    /// `1 / (1 + exp(-self))`.
    #[inline(always)]
    fn sigmoid(self) -> Self {
        sigmoid(self)
    }

    /// `Φ(self)`, the chance that a standard normal number is less.
    #[inline(always)]
    fn normal_cdf(self) -> Self {
        (self * self.splat(FRAC_1_SQRT_2)).erf().mul_add(self.splat(0.5), self.splat(0.5))
    }
}

/// A function on floats with an instruction of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Function {
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x · sigmoid(x)`.
    Silu,
    /// The derivative of `Silu`.
    SiluSlope,
    /// `x · Φ(x)`.
    Gelu,
    /// The derivative of `Gelu`.
    GeluSlope,
    /// GELU's approximation by tanh.
    GeluTanh,
    /// The derivative of `GeluTanh`.
    GeluTanhSlope,
    /// `(average, value, weight)`: one step of a moving average.
    Blend,
    /// `(weight, mean, square, decay, rate, eps)`: Adam's new weight, with the bias corrections
    /// folded into `rate` and `eps`.
    AdamStep,
}

/// GELU's approximation is `x · sigmoid(x · (LINEAR + CUBIC · x²))`.
const LINEAR: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const CUBIC: f64 = 0.044715 * LINEAR;

impl Function {
    /// The number of arguments.
    pub const fn arity(self) -> usize {
        match self {
            Self::Blend => 3,
            Self::AdamStep => 6,
            _ => 1,
        }
    }

    /// The definition, on the arguments that `arg` gives.
    #[inline(always)]
    pub fn apply<R: Real>(self, arg: impl Fn(usize) -> R) -> R {
        let x = arg(0);
        let one = x.splat(1.0);
        match self {
            Self::Sigmoid => sigmoid(x),
            Self::Silu => x * x.sigmoid(),
            Self::SiluSlope => {
                let gate = x.sigmoid();
                gate * x.mul_add(one - gate, one)
            }
            Self::Gelu => x * x.normal_cdf(),
            Self::GeluSlope => {
                let bell = (x * x * x.splat(-0.5)).exp();
                (x * x.splat(LINEAR / 4.0)).mul_add(bell, x.normal_cdf())
            }
            Self::GeluTanh => x * gelu_gate(x),
            Self::GeluTanhSlope => {
                let gate = gelu_gate(x);
                let steepness = (x * x).mul_add(x.splat(3.0 * CUBIC), x.splat(LINEAR));
                (gate * (one - gate) * x).mul_add(steepness, gate)
            }
            Self::Blend => (arg(1) - x).mul_add(arg(2), x),
            Self::AdamStep => x.mul_add(arg(3), -(arg(4) * arg(1)) / (arg(2).sqrt() + arg(5))),
        }
    }
}

#[inline(always)]
fn sigmoid<R: Real>(x: R) -> R {
    x.splat(1.0) / (x.splat(1.0) + (-x).exp())
}

#[inline(always)]
fn gelu_gate<R: Real>(x: R) -> R {
    (x * (x * x).mul_add(x.splat(CUBIC), x.splat(LINEAR))).sigmoid()
}

impl Real for f64 {
    fn splat(self, value: f64) -> Self {
        value
    }
    fn sqrt(self) -> Self {
        libm::sqrt(self)
    }
    fn exp(self) -> Self {
        libm::exp(self)
    }
    fn erf(self) -> Self {
        libm::erf(self)
    }
}
