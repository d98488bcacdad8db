//! The meaning of each opcode, one element at a time. Floats are computed in f64 and rounded to
//! the instruction's type, which makes this the standard that backends are held to.

use alloc::vec::Vec;

use super::{Binary, Opcode, Program, Unary, threefry};
use crate::{Error, Result, Scalar};

impl Program {
    /// The results for one element.
    pub fn evaluate(&self, inputs: &[Scalar], counters: &[i64]) -> Result<Vec<Scalar>> {
        let mut values: Vec<Scalar> = Vec::with_capacity(self.instructions.len());
        for instruction in &self.instructions {
            let arg = |i| values[instruction.arg(i)];
            let value = match instruction.opcode {
                Opcode::Input(input) => inputs[input],
                Opcode::Counter(counter) => Scalar::Int(counters[counter]),
                Opcode::Constant(_) => instruction.constant().expect("a constant"),
                Opcode::Cast(dtype) => arg(0).cast(dtype),
                Opcode::Unary(op) => op.evaluate(arg(0)),
                Opcode::Binary(op) => op.evaluate(arg(0), arg(1))?,
                Opcode::Select => arg(if arg(0).to_bool() { 1 } else { 2 }),
                Opcode::Call(function) => Scalar::Float(function.apply(|i| arg(i).to_f64())),
            };
            values.push(value.cast(instruction.dtype));
        }
        Ok(self.outputs.iter().map(|&output| values[output]).collect())
    }
}

impl Unary {
    /// The result for an argument of a type that the op is defined on.
    pub fn evaluate(self, x: Scalar) -> Scalar {
        match x {
            Scalar::Bool(x) => Scalar::Bool(!x),
            Scalar::Int(x) => Scalar::Int(self.on_integer(x)),
            Scalar::Float(x) => Scalar::Float(self.on_float(x)),
        }
    }

    /// The result for an integer.
    #[inline]
    pub fn on_integer(self, x: i64) -> i64 {
        match self {
            Self::Not => !x,
            Self::Neg => x.wrapping_neg(),
            Self::Abs => x.wrapping_abs(),
            Self::Relu => x.max(0),
            _ => unreachable!("the builder casts the argument of {self:?} to a float"),
        }
    }

    /// The result for a float.
    #[inline]
    pub fn on_float(self, x: f64) -> f64 {
        match self {
            Self::Not => unreachable!("the builder casts the argument of Not to an integer"),
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Relu => Binary::Max.on_floats(x, 0.0),
            Self::Floor => libm::floor(x),
            Self::Ceil => libm::ceil(x),
            Self::Round => libm::rint(x),
            Self::Trunc => libm::trunc(x),
            Self::Sqrt => libm::sqrt(x),
            Self::Exp => libm::exp(x),
            Self::Expm1 => libm::expm1(x),
            Self::Log => libm::log(x),
            Self::Log1p => libm::log1p(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Tan => libm::tan(x),
            Self::Asin => libm::asin(x),
            Self::Acos => libm::acos(x),
            Self::Atan => libm::atan(x),
            Self::Sinh => libm::sinh(x),
            Self::Cosh => libm::cosh(x),
            Self::Tanh => libm::tanh(x),
            Self::Asinh => libm::asinh(x),
            Self::Acosh if x < 1.0 => f64::NAN,
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
            Self::Erf => libm::erf(x),
        }
    }
}

impl Binary {
    /// The result for two arguments of one type that the op is defined on.
    pub fn evaluate(self, a: Scalar, b: Scalar) -> Result<Scalar> {
        Ok(match (a, b) {
            (Scalar::Float(a), Scalar::Float(b)) if self.compares() => self.compare(a, b).into(),
            (Scalar::Float(a), Scalar::Float(b)) => self.on_floats(a, b).into(),
            _ if self.compares() => self.compare(a.to_i64(), b.to_i64()).into(),
            _ => Scalar::Int(self.on_integers(a.to_i64(), b.to_i64())?).cast(a.dtype()),
        })
    }

    /// The result of a comparison.
    #[inline]
    pub fn compare<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Lt => a < b,
            Self::Le => a <= b,
            Self::Eq => a == b,
            _ => a != b,
        }
    }

    /// The result for two floats, unless this is a comparison.
    #[inline]
    pub fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Rem => libm::fmod(a, b),
            Self::Pow => libm::pow(a, b),
            Self::Atan2 => libm::atan2(a, b),
            Self::Max | Self::Min if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            _ => unreachable!("{self:?} gives no float"),
        }
    }

    /// The result for two integers, unless this is a comparison.
    #[inline]
    pub fn on_integers(self, a: i64, b: i64) -> Result<i64> {
        Ok(match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div | Self::Rem if b == 0 => return Err(Error::DivisionByZero),
            Self::Div => a.wrapping_div(b),
            Self::Rem => a.wrapping_rem(b),
            Self::Pow => power(a, b),
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl => a.wrapping_shl(b as u32),
            Self::Shr => a.wrapping_shr(b as u32),
            Self::Threefry => threefry(a, b),
            _ => unreachable!("{self:?} gives no integer"),
        })
    }
}

/// By repeated squaring.
fn power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let mut result = 1i64;
    let mut bits = exponent.unsigned_abs();
    while bits > 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        bits >>= 1;
    }
    result
}
