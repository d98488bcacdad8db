//! Rounding to floats of eight bits or fewer, which are held as the f32 of the same value.

use std::f64::consts::LOG2_E;

use rushlight::{DType, Expr, Result, Tensor};
use rushlight_formats::minifloat::{Minifloat, Top, power_of_two};

use crate::error::bail;

/// The nearest value to an f32, with ties to even.
pub(crate) fn round(format: Minifloat, x: Expr<'_>, saturate: bool) -> Expr<'_> {
    let values = (0..format.sign_bit()).map(|code| format.decode(code));
    let greatest = values.filter(|value| value.is_finite()).fold(0.0, f32::max);
    // The logarithm may be one out beside a power of two, where both steps give that power.
    let binade = (x.abs().log() * LOG2_E).floor() + (format.bias() - 1);
    let binade = binade.gt(0).select(binade.minimum(1 << format.exponent), 0).cast(DType::I64);
    let step = (binade.constant(1) << binade).cast(DType::F32) * format.decode(1);
    let rounded = (x / step).round() * step;
    let beyond = match format.top {
        _ if saturate || format.top == Top::Finite => x.sign() * greatest,
        Top::Infinity => x * f32::INFINITY,
        _ => x.constant(f32::NAN),
    };
    let held = rounded.abs().gt(greatest).select(beyond, rounded);
    match format.top {
        Top::Finite => x.isnan().select(-0.0, held),
        Top::NanForMinusZero => held.eq(0).select(0, held),
        _ => held,
    }
}

/// Rounds to f8e8m0: `up`, `down` or to the `nearest`.
pub(crate) fn to_power_of_two(x: &Tensor, mode: &str, saturate: bool) -> Result<Tensor> {
    let carry: u64 = match mode {
        "up" => (1 << 52) - 1,
        "nearest" => 1 << 51,
        "down" => 0,
        _ => bail!(Argument, "there is no rounding mode {mode:?}"),
    };
    let round = |x: f64| {
        let code = ((x.abs().to_bits() + carry) >> 52) as i64 - 1023 + 127;
        let lost = x.is_nan() || !(saturate || (0..255).contains(&code));
        power_of_two(if lost { 255 } else { code.clamp(0, 254) as u32 })
    };
    let values = crate::memory::collect(x.to_vec::<f64>()?.into_iter().map(round))?;
    Tensor::from_slice(&values, x.shape())?.to(x.device())
}
