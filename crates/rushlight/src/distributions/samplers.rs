//! Draws that need rejection. A kernel cannot loop until it is content, so each element makes a
//! fixed number of tries and keeps the first that is accepted. All fail for fewer than one element
//! in ten million, which then gets a value near the mode.

use rushlight_kernel::Spec;
use rushlight_kernel::program::Binary;

use crate::autograd::parts;
use crate::ops::special::by_precision;
use crate::ops::special::gamma::{HALF_LOG_TAU, stirling_remainder};
use crate::random::{fraction, normal};
use crate::{DType, Expr, Result, Tensor};

/// Each try fails at most 5 times in 100.
const GAMMA_TRIES: usize = 6;
/// Each try fails at most 26 times in 100.
const POISSON_TRIES: usize = 12;
/// The least rate for which the transformed rejection holds.
const LARGE_RATE: f64 = 10.0;

/// A key for each element, from which [`bits`] gives as many numbers as it needs.
fn keys(shape: &[usize], like: &Tensor) -> Result<Tensor> {
    Tensor::drawn(Spec::contiguous(DType::I64, shape), like.device(), |bits| bits)
}

fn bits(key: Expr<'_>, number: usize) -> Expr<'_> {
    key.binary(Binary::Threefry, number)
}

/// Two uniform numbers from the halves of `bits`, which are neither 0 nor 1.
fn chances(bits: Expr<'_>, dtype: DType) -> [Expr<'_>; 2] {
    let width = if dtype == DType::F64 { 32 } else { 24 };
    [bits, bits >> 32].map(|half| fraction(half | 1, width, dtype))
}

/// The logarithms of draws from gamma distributions of rate 1, in the widened dtype. Gradients
/// flow to the concentration, which broadcasts to `shape`.
pub(super) fn log_gamma_draws(concentration: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let a = concentration.cast(concentration.dtype().widened())?;
    let inputs = [&keys(shape, &a)?, &a.detach()];
    let draws = Tensor::map_as(inputs, a.dtype(), |[key, a]| log_gamma_draw(key, a))?;
    let saved = [a.clone(), draws.clone()];
    Ok(draws.with_rule(&[&a], move |step| {
        let [a, draws] = &saved;
        let inputs = [&step.output(0, draws), a, &a.digamma(), step.grad()];
        Ok(parts![Tensor::map_as(inputs, a.dtype(), |[log, a, digamma, grad]| {
            grad * log_gamma_slope(log, a, digamma)
        })?])
    }))
}

/// Marsaglia and Tsang's method, which needs a concentration of 1 or more. A draw for a lesser `a`
/// is one for `a + 1`, times a uniform number to the power `1 / a`.
fn log_gamma_draw<'a>(key: Expr<'a>, a: Expr<'a>) -> Expr<'a> {
    let is_small = a.lt(1);
    let d = is_small.select(a + 1, a) - 1.0 / 3.0;
    let spread = 1.0 / (d * 9).sqrt();
    let mut log_cube = a.constant(0);
    for attempt in 0..GAMMA_TRIES {
        let x = normal(bits(key, attempt), a.dtype());
        let chance = chances(bits(key, GAMMA_TRIES + attempt / 2), a.dtype())[attempt % 2];
        let y = x * spread;
        // It is NaN for y below -1, and is then rejected.
        let log = y.log1p();
        let log_ratio = x * x * 0.5 + d * 3 * (log - y - y * y * (y / 3 + 1));
        log_cube = chance.log().lt(log_ratio).select(log * 3, log_cube);
    }
    let [chance, _] = chances(bits(key, 2 * GAMMA_TRIES), a.dtype());
    d.log() + log_cube + is_small.select(chance.log() / a, 0)
}

/// How `log x` moves with the concentration while its quantile stays the same (Figurnov et al.,
/// 2018): minus the derivative of the distribution function, over `x` times the density.
fn log_gamma_slope<'a>(log: Expr<'a>, a: Expr<'a>, digamma: Expr<'a>) -> Expr<'a> {
    /// Up to this `x`, the series converges quickly and cancels little.
    const SERIES_LIMIT: f64 = 2.0;
    /// The trapezoidal rule's step and nodes, which give five digits or more.
    const STEP: f64 = 0.2;
    const NODES: core::ops::RangeInclusive<i32> = -13..=17;
    let x = log.exp();
    let excess = log - digamma;

    // Σ xᵏ (ψ(a + k + 1) - log x) / (a (a + 1) … (a + k))
    let mut term = 1.0 / a;
    let mut factor = term - excess;
    let mut series = term * factor;
    for k in 1..by_precision(x, 15, 22) {
        let inverse = 1.0 / (a + k);
        term = term * x * inverse;
        factor = factor + inverse;
        series = series + term * factor;
    }

    // Otherwise it is ∫ |log t - ψ(a)| p(t) / (x p(x)) dt over the tail beyond x, where the
    // integrand has one sign. With t = x exp(±u), the nodes crowd towards u = 0.
    let side = excess.lt(0).select(x.constant(-1), 1);
    let width = 1.0 / ((a - x).abs() + x.sqrt());
    let integral = NODES.map(|node| f64::from(node) * STEP).fold(x.constant(0), |sum, s| {
        let place = libm::exp(s - libm::exp(-s));
        let u = width * side * place;
        let density = ((a - x) * u - x * (u.expm1() - u)).exp();
        sum + (excess + u) * density * (STEP * place * (1.0 + libm::exp(-s)))
    });
    x.lt(SERIES_LIMIT).select(series, integral * side * width)
}

/// Counts of the dtype of `rate`, which broadcasts to `shape`.
pub(super) fn poisson_draws(rate: &Tensor, shape: &[usize]) -> Result<Tensor> {
    Tensor::map_as([&keys(shape, rate)?, &rate.detach()], rate.dtype(), |[key, rate]| {
        rate.lt(LARGE_RATE).select(small_poisson_draw(key, rate), large_poisson_draw(key, rate))
    })
}

/// Inverts the distribution function by adding it up.
fn small_poisson_draw<'a>(key: Expr<'a>, rate: Expr<'a>) -> Expr<'a> {
    /// A rate of 10 gives more than this less than once in 10¹⁰ draws.
    const MOST: usize = 36;
    /// Once the masses are below this, what is left of `chance` is only rounding.
    const NEGLIGIBLE: f64 = 1e-10;
    let [mut chance, _] = chances(bits(key, POISSON_TRIES), rate.dtype());
    let mut mass = (-rate).exp();
    let mut count = rate.constant(0);
    for k in 1..=MOST {
        chance = chance - mass;
        mass = mass * rate * (1.0 / k as f64);
        count = (chance.gt(0) & mass.gt(NEGLIGIBLE)).select(k, count);
    }
    count
}

/// Hörmann's transformed rejection (1993), whose constants these are.
fn large_poisson_draw<'a>(key: Expr<'a>, rate: Expr<'a>) -> Expr<'a> {
    let b = rate.sqrt() * 2.53 + 0.931;
    let a = b * 0.02483 - 0.059;
    let envelope = 1.1328 / (b - 3.4) + 1.1239;
    (0..POISSON_TRIES).fold(rate.round(), |kept, attempt| {
        let [u, v] = chances(bits(key, attempt), rate.dtype());
        let margin = 0.5 - (u - 0.5).abs();
        let count = ((a * 2 / margin + b) * (u - 0.5) + 0.43 + rate).floor();
        // By Stirling's series, in a form whose terms do not grow with the rate.
        let z = count + 1;
        let gap = count - rate + 1;
        let log_mass = gap - count * (gap / rate).log1p() - stirling_remainder(z) - HALF_LOG_TAU;
        let bar = v * envelope * z.sqrt() / (a / (margin * margin) + b);
        (count.ge(0) & bar.log().le(log_mass)).select(count, kept)
    })
}
