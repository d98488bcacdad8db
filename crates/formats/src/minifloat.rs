//! Floats of eight bits or fewer.

/// A format with a sign, an exponent and a mantissa.
#[derive(Clone, Copy, PartialEq)]
pub struct Minifloat {
    /// The bits of the exponent.
    pub exponent: u32,
    /// The bits of the mantissa.
    pub mantissa: u32,
    /// Which codes are not numbers.
    pub top: Top,
}

/// Which codes are not numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Top {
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
    /// What is taken from the stored exponent.
    pub fn bias(self) -> i32 {
        (1 << (self.exponent - 1)) - i32::from(self.top != Top::NanForMinusZero)
    }

    /// The bit that is set in the code of a negative number.
    pub fn sign_bit(self) -> u32 {
        1 << (self.exponent + self.mantissa)
    }

    /// The value of `code`.
    pub fn decode(self, code: u32) -> f32 {
        let size = code % self.sign_bit();
        let one = 1 << self.mantissa;
        let exponent = size / one;
        let fraction = size % one;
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
}

/// The value of an f8e8m0.
pub fn power_of_two(code: u32) -> f32 {
    if code == 255 { f32::NAN } else { 2f64.powi(code as i32 - 127) as f32 }
}
