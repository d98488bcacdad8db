//! Floats of eight bits or fewer, which are held as the f32 of the same value.

use std::f64::consts::LOG2_E;

use rushlight::{DType, Expr, Result, Tensor};

use crate::error::bail;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Minifloat {
    pub exponent: u32,
    pub mantissa: u32,
    pub top: Top,
}

/// Which codes are not numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Top {
    /// None.
    Finite,
    /// The greatest of each sign is NaN.
    Nan,
    /// The code of -0 is NaN, and the exponent's bias is one more.
    NanForMinusZero,
    /// The greatest exponent, as in IEEE 754.
    Infinity,
}

impl Minifloat {
    fn bias(self) -> i32 {
        (1 << (self.exponent - 1)) - i32::from(self.top != Top::NanForMinusZero)
    }

    fn sign_bit(self) -> u32 {
        1 << (self.exponent + self.mantissa)
    }

    pub fn decode(self, code: u32) -> f32 {
        let (size, one) = (code % self.sign_bit(), 1 << self.mantissa);
        let (exponent, fraction) = (size / one, size % one);
        let value = match self.top {
            Top::Nan if size == self.sign_bit() - 1 => f32::NAN,
            Top::NanForMinusZero if code == self.sign_bit() => f32::NAN,
            Top::Infinity if size + one >= self.sign_bit() && fraction > 0 => f32::NAN,
            Top::Infinity if size + one >= self.sign_bit() => f32::INFINITY,
            _ => {
                let whole = if exponent == 0 { fraction } else { one + fraction };
                let power = exponent.max(1) as i32 - self.bias() - self.mantissa as i32;
                whole as f32 * 2f32.powi(power)
            }
        };
        if code & self.sign_bit() == 0 { value } else { -value }
    }

    /// The nearest value to an f32, with ties to even.
    pub fn round(self, x: Expr<'_>, saturate: bool) -> Expr<'_> {
        let values = (0..self.sign_bit()).map(|code| self.decode(code));
        let greatest = values.filter(|value| value.is_finite()).fold(0.0, f32::max);
        // The logarithm may be one out beside a power of two, where both steps give that power.
        let binade = (x.abs().log() * LOG2_E).floor() + (self.bias() - 1);
        let binade = binade.gt(0).select(binade.minimum(1 << self.exponent), 0).cast(DType::I64);
        let step = (binade.constant(1) << binade).cast(DType::F32) * self.decode(1);
        let rounded = (x / step).round() * step;
        let beyond = match self.top {
            _ if saturate || self.top == Top::Finite => x.sign() * greatest,
            Top::Infinity => x * f32::INFINITY,
            _ => x.constant(f32::NAN),
        };
        let held = rounded.abs().gt(greatest).select(beyond, rounded);
        match self.top {
            Top::Finite => x.isnan().select(-0.0, held),
            Top::NanForMinusZero => held.eq(0).select(0, held),
            _ => held,
        }
    }
}

/// The value of an f8e8m0.
pub(crate) fn power_of_two(code: u32) -> f32 {
    if code == 255 { f32::NAN } else { 2f64.powi(code as i32 - 127) as f32 }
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
