//! The complement and the inverse of the error function.

use core::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

use super::by_precision;
use crate::Expr;

/// Below this, `erf` is the smaller of the two and has the more digits; above it, `erfc`.
const CROSSOVER: f64 = 0.5;
/// `erfc` of this underflows even f64.
const VANISHED: f64 = 28.0;

pub(super) fn erfc(x: Expr<'_>) -> Expr<'_> {
    x.lt(CROSSOVER).select(1 - x.erf(), tail(x.minimum(VANISHED)))
}

/// `erfc(x) = x exp(-x²) / π · ∫ exp(-t²) / (t² + x²) dt`, by the trapezoidal rule. With a step of
/// `h` its error is `exp(-π² / h²)`, once the poles at `±ix` are allowed for.
fn tail(x: Expr<'_>) -> Expr<'_> {
    let (step, nodes) = by_precision(x, (0.75, 5), (0.5, 12));
    let square = x * x;
    let sum = (1..=nodes).rev().fold(0.5 / square, |sum, k| {
        let node = libm::pow(f64::from(k) * step, 2.0);
        sum + libm::exp(-node) / (square + node)
    });
    let poles = x.lt(PI / step).select(2.0 / (x * (TAU / step)).expm1(), 0);
    // The rounding of x² would be magnified, so it is split into an exact part and a small one.
    let coarse = (x * 64).round() / 64;
    let bell = (-coarse * coarse).exp() * ((coarse - x) * (coarse + x)).exp();
    sum * x * (2.0 * step / PI) * bell - poles
}

/// Winitzki's approximation, which has nearly three digits, and then Halley's method.
pub(super) fn erfinv(x: Expr<'_>) -> Expr<'_> {
    const SHAPE: f64 = 0.147;
    let size = x.abs();
    let is_central = size.lt(CROSSOVER);
    let logarithm = is_central.select((-size * size).log1p(), ((1 - size) * (size + 1)).log());
    let (middle, excess) = (logarithm * 0.5 + 2.0 / (PI * SHAPE), logarithm / -SHAPE);
    let mut y = (excess / ((middle * middle + excess).sqrt() + middle)).sqrt();
    for _ in 0..by_precision(x, 1, 2) {
        let miss = is_central.select(y.erf() - size, (1 - size) - tail(y));
        let newton = miss * (y * y).exp() / FRAC_2_SQRT_PI;
        y = y - newton / (y * newton + 1);
    }
    let y = size.eq(1).select(f64::INFINITY, y);
    x.lt(0).select(-y, y)
}
