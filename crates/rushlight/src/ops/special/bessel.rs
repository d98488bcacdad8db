//! Modified Bessel functions of the first kind, of the low orders that `i0`'s derivatives need.

use core::f64::consts::TAU;

use super::by_precision;
use crate::Expr;

/// The power series, whose terms are all positive, up to where the asymptotic one takes over.
pub(super) fn first_kind(order: usize, x: Expr<'_>) -> Expr<'_> {
    let (limit, power_terms, asymptotic_terms) = by_precision(x, (10, 18, 9), (20, 36, 22));
    let n = order as f64;
    let size = x.abs();

    let quarter_square = size * size * 0.25;
    let series = (1..=power_terms)
        .rev()
        .map(f64::from)
        .fold(x.constant(1), |rest, k| rest * quarter_square * (1.0 / (k * (k + n))) + 1);
    let near = (1..=order).fold(series, |all, k| all * size * (0.5 / k as f64));

    let inverse = 1.0 / size;
    let correction = (1..=asymptotic_terms).rev().map(f64::from).fold(x.constant(1), |rest, k| {
        let odd = 2.0 * k - 1.0;
        rest * inverse * ((odd * odd - 4.0 * n * n) / (8.0 * k)) + 1
    });
    // The exponential alone overflows before the result does.
    let root = (size * 0.5).exp();
    let far = correction * root / (size * TAU).sqrt() * root;

    let magnitude = size.lt(limit).select(near, far);
    if order % 2 == 1 { x.lt(0).select(-magnitude, magnitude) } else { magnitude }
}
