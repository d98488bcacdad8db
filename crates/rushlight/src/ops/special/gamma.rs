//! The gamma function's logarithm and its derivatives. A recurrence moves the argument to where a
//! series converges, and a reflection covers negative ones.

use alloc::vec;
use alloc::vec::Vec;
use core::f64::consts::PI;

use super::{by_precision, polynomial};
use crate::Expr;

/// The Bernoulli numbers B₂, B₄ and so on.
const BERNOULLI: [f64; 8] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
];

const EULER_GAMMA: f64 = 0.577_215_664_901_532_9;
/// `log(2π) / 2`.
pub(crate) const HALF_LOG_TAU: f64 = 0.918_938_533_204_672_8;

/// The Taylor coefficients of `lgamma(2 + z) / z`: `1 - γ`, then `(-1)ᵏ (ζ(k) - 1) / k`.
const NEAR_TWO: [f64; 26] = {
    let mut coefficients = [1.0 - EULER_GAMMA; 26];
    let mut k = 2;
    while k <= coefficients.len() {
        let sign = if k % 2 == 0 { 1.0 } else { -1.0 };
        coefficients[k - 1] = sign * zeta_less_one(k) / k as f64;
        k += 1;
    }
    coefficients
};

/// `Σ n⁻ˢ` from `n = 2`, with Euler and Maclaurin's formula for the tail.
const fn zeta_less_one(s: usize) -> f64 {
    const TAIL: usize = 200;
    let z = TAIL as f64;
    let power = s as f64;
    let third = power * (power + 1.0) * (power + 2.0) / (720.0 * z * z * z);
    let mut sum = inverse_power(z, s) * (z / (power - 1.0) + 0.5 + power / (12.0 * z) - third);
    let mut n = TAIL - 1;
    while n >= 2 {
        sum += inverse_power(n as f64, s);
        n -= 1;
    }
    sum
}

const fn inverse_power(base: f64, exponent: usize) -> f64 {
    let mut power = 1.0;
    let mut done = 0;
    while done < exponent {
        power *= base;
        done += 1;
    }
    1.0 / power
}

/// From here on, the asymptotic series are exact to the precision of `x`.
fn asymptotic_from(x: Expr<'_>) -> usize {
    by_precision(x, 5, 10)
}

/// `2k` and B₂ₖ, for as many terms of an asymptotic series as `x` has the precision for.
fn bernoulli_terms(x: Expr<'_>) -> impl DoubleEndedIterator<Item = (f64, f64)> + use<> {
    (0..by_precision(x, 4, BERNOULLI.len())).map(|k| (2.0 * (k + 1) as f64, BERNOULLI[k]))
}

/// What Stirling's formula leaves of `lgamma(z)`.
pub(crate) fn stirling_remainder(z: Expr<'_>) -> Expr<'_> {
    let inverse = 1.0 / z;
    inverse * polynomial(inverse * inverse, bernoulli_terms(z).map(|(n, b)| b / (n * (n - 1.0))))
}

pub(super) fn lgamma(x: Expr<'_>) -> Expr<'_> {
    let size = x.abs();
    let positive = lgamma_of_positive(size);
    let sine = ((x - x.round()) * PI).sin().abs();
    let reflected = libm::log(PI) - size.log() - sine.log() - positive;
    (x.lt(0) & size.lt(f64::INFINITY)).select(reflected, positive)
}

fn lgamma_of_positive(x: Expr<'_>) -> Expr<'_> {
    let limit = asymptotic_from(x);
    let stirling = (x - 0.5) * (x.log() - 1) + (HALF_LOG_TAU - 0.5) + stirling_remainder(x);

    // The series is about 2, so that the zeros at 1 and 2 keep their digits.
    let whole = x.round();
    let z = x - whole;
    let series = z * polynomial(z, NEAR_TWO[..by_precision(x, 12, NEAR_TWO.len())].iter().copied());
    let above = (2..limit).fold(x.constant(1), |all, k| all * whole.gt(k).select(z + k, 1));
    let below = whole.eq(0).select(x * (x + 1), x);
    let is_below = whole.lt(2);
    let logarithm = is_below.select(below, above).log();
    x.lt(limit).select(series + is_below.select(-logarithm, logarithm), stirling)
}

/// `cot(πx)`, with whole periods taken out before π can round.
fn cotangent(x: Expr<'_>) -> Expr<'_> {
    let angle = (x - x.round()) * PI;
    angle.cos() / angle.sin()
}

pub(super) fn digamma(x: Expr<'_>) -> Expr<'_> {
    let y = x.lt(0).select(1 - x, x);
    let shift = asymptotic_from(x);
    let z = y + shift;
    let square = 1.0 / (z * z);
    let remainder = square * polynomial(square, bernoulli_terms(x).map(|(n, b)| b / n));
    let skipped = (1..shift).rev().fold(0.5 / z + remainder, |sum, k| sum + 1.0 / (y + k));
    let positive = z.log() - skipped - 1.0 / y;
    let reflected = x.eq(x.round()).select(f64::NAN, positive - cotangent(x) * PI);
    x.lt(0).select(reflected, positive)
}

/// For an order `n` of 1 or more, it is `(-1)ⁿ⁺¹ n! ζ(n + 1, x)`.
pub(super) fn polygamma(n: usize, x: Expr<'_>) -> Expr<'_> {
    let y = x.lt(0).select(1 - x, x);
    let factorial: f64 = (1..=n).map(|k| k as f64).product();
    let magnitude = hurwitz_zeta(n + 1, y) * factorial;
    let positive = if n % 2 == 1 { magnitude } else { -magnitude };
    let scale = libm::pow(PI, (n + 1) as f64);
    let pole = polynomial(cotangent(x), cotangent_derivative(n).into_iter()) * scale;
    x.lt(0).select(-magnitude - pole, positive)
}

/// `Σ (y + k)⁻ˢ` from `k = 0`, by Euler and Maclaurin's formula.
fn hurwitz_zeta(s: usize, y: Expr<'_>) -> Expr<'_> {
    let shift = asymptotic_from(y);
    let inverse = 1.0 / (y + shift);
    let mut factor = s as f64 / 2.0;
    let mut coefficients = Vec::new();
    for (n, bernoulli) in bernoulli_terms(y) {
        coefficients.push(bernoulli * factor);
        factor *= (s as f64 + n - 1.0) * (s as f64 + n) / ((n + 1.0) * (n + 2.0));
    }
    let remainder = inverse * polynomial(inverse * inverse, coefficients.into_iter());
    let tail = power(inverse, s - 1) * ((remainder + 0.5) * inverse + 1.0 / (s - 1) as f64);
    (0..shift).rev().fold(tail, |sum, k| sum + power(1.0 / (y + k), s))
}

/// `x` to a positive power, by squaring.
fn power(x: Expr<'_>, exponent: usize) -> Expr<'_> {
    match exponent {
        1 => x,
        _ if exponent % 2 == 1 => x * power(x, exponent - 1),
        _ => power(x * x, exponent / 2),
    }
}

/// The derivative of order `n` of the cotangent, as a polynomial in the cotangent itself.
fn cotangent_derivative(n: usize) -> Vec<f64> {
    let mut coefficients = vec![0.0, 1.0];
    for _ in 0..n {
        // The derivative of cᵏ is -k (cᵏ⁻¹ + cᵏ⁺¹).
        let mut next = vec![0.0; coefficients.len() + 1];
        for (k, coefficient) in coefficients.iter().enumerate().skip(1) {
            next[k - 1] -= k as f64 * coefficient;
            next[k + 1] -= k as f64 * coefficient;
        }
        coefficients = next;
    }
    coefficients
}
