//! The complement and the inverse of the error function.

use core::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::{by_precision, polynomial};
use crate::{DType, Expr};

/// Below this, `erf` is the smaller of the two and has the more digits; above it, `erfc`.
const CROSSOVER: f64 = 0.5;

/// A Chebyshev fit of `(1 + 2x) · exp(x²) · erfc(x)` in `(x - centre) / (x + centre)`.
struct Tail {
    centre: f64,
    /// Where it ends, since `erfc` underflows.
    vanished: f64,
    terms: &'static [f64],
}

const SINGLE_TAIL: Tail = Tail {
    centre: 2.0,
    vanished: 10.1,
    terms: &[
        1.2769784,
        -0.09276395,
        -0.16603042,
        0.16405506,
        -0.054214075,
        -0.00806145,
        0.008663137,
        0.0013282917,
        -0.0012623772,
        -0.00042332226,
    ],
};
const DOUBLE_TAIL: Tail = Tail {
    centre: 4.0,
    vanished: 28.0,
    terms: &[
        1.2329951186255526,
        -0.13962111684056255,
        0.015379652102606133,
        0.06809705425470212,
        -0.10103906603558063,
        0.09373283499798463,
        -0.06633036582729279,
        0.03716751554242076,
        -0.016197733895959854,
        0.005031969952329153,
        -0.0007577743061693371,
        -0.00019925669640425623,
        0.00015062567141369432,
        -2.4398609353512906e-05,
        -1.1232086023404734e-05,
        5.706827475068264e-06,
        3.0994402010831546e-07,
        -8.187662562915786e-07,
        5.883230632914435e-08,
        1.0181247475149971e-07,
        -9.456271524915692e-09,
        -8.906208663934622e-09,
    ],
};

/// Fits of `erfinv(x) / x` for f32, given `w = -log(1 - x²)`: in `w - 2.5` up to a `w` of 5, and
/// in `√w - 3` beyond.
const CENTRAL: [f64; 10] = [
    1.5014094,
    0.24664028,
    -0.004177393,
    -0.0012527264,
    0.00021834939,
    -4.97242e-06,
    -3.4639852e-06,
    4.6813136e-07,
    2.3335968e-08,
    -8.931926e-09,
];
const OUTER: [f64; 10] = [
    2.8329768,
    1.001675,
    0.009445744,
    -0.007639139,
    0.0056826784,
    -0.0035878157,
    0.0014972225,
    -7.60479e-05,
    -0.00031992668,
    0.00012924176,
];

pub(super) fn erfc(x: Expr<'_>) -> Expr<'_> {
    let tail = tail(x.abs());
    x.lt(0).select(2 - tail, x.eq(0).select(1, tail))
}

/// `erfc(x)`, where that is not negative.
fn tail(x: Expr<'_>) -> Expr<'_> {
    let Tail { centre, vanished, terms } = by_precision(x, SINGLE_TAIL, DOUBLE_TAIL);
    let x = x.minimum(vanished);
    let scaled = polynomial((x - centre) / (x + centre), terms.iter().copied()) / (x * 2 + 1);
    // The rounding of x² would be magnified, so it is split into an exact part and a small one.
    let coarse = (x * 64).round() * (1.0 / 64.0);
    scaled * ((coarse - x) * (coarse + x)).exp() * (-coarse * coarse).exp()
}

pub(super) fn erfinv(x: Expr<'_>) -> Expr<'_> {
    if x.dtype() == DType::F64 {
        return refined_erfinv(x);
    }
    let w = -((1 - x) * (x + 1)).log();
    let central = polynomial(w - 2.5, CENTRAL.into_iter());
    // At 1 this is infinite, since its last term is positive.
    let outer = polynomial(w.sqrt() - 3, OUTER.into_iter());
    w.lt(5).select(central, outer) * x
}

/// Winitzki's approximation, which has nearly three digits, and then Halley's method.
fn refined_erfinv(x: Expr<'_>) -> Expr<'_> {
    const SHAPE: f64 = 0.147;
    let size = x.abs();
    let is_central = size.lt(CROSSOVER);
    let logarithm = is_central.select((-size * size).log1p(), ((1 - size) * (size + 1)).log());
    let middle = logarithm * 0.5 + 2.0 / (PI * SHAPE);
    let excess = logarithm / -SHAPE;
    let mut y = (excess / ((middle * middle + excess).sqrt() + middle)).sqrt();
    for _ in 0..2 {
        let miss = is_central.select(y.erf() - size, (1 - size) - tail(y));
        let newton = miss * (y * y).exp() / FRAC_2_SQRT_PI;
        y = y - newton / (y * newton + 1);
    }
    let y = size.eq(1).select(f64::INFINITY, y);
    x.lt(0).select(-y, y)
}
