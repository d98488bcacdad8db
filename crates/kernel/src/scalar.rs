//! One number of any dtype, and the conversions between dtypes that every backend must match.

mod bytes;

use half::{bf16, f16};

use crate::DType;

/// A plain number. Its kind matters for type promotion, as a Python number's does in PyTorch.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A floating-point number.
    Float(f64),
}

impl Scalar {
    /// The dtype that a tensor made from this number has by default.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F32,
        }
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Float(x) => x,
            other => other.to_i64() as f64,
        }
    }

    /// The value rounded towards zero. Floats saturate, and NaN becomes 0.
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Bool(x) => x.into(),
            Self::Int(x) => x,
            Self::Float(x) => x as i64,
        }
    }

    /// Whether the value is not zero. NaN is true.
    pub fn to_bool(self) -> bool {
        match self {
            Self::Float(x) => x != 0.0,
            other => other.to_i64() != 0,
        }
    }

    /// The value that a tensor of `dtype` would hold: floats round to nearest, integers wrap.
    pub fn cast(self, dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool(self.to_bool()),
            DType::U8 => Self::Int((self.to_i64() as u8).into()),
            DType::I32 => Self::Int((self.to_i64() as i32).into()),
            DType::I64 => Self::Int(self.to_i64()),
            DType::F16 => Self::Float(f16::from_f32(self.to_f32()).to_f64()),
            DType::BF16 => Self::Float(bf16::from_f32(self.to_f32()).to_f64()),
            DType::F32 => Self::Float(self.to_f32().into()),
            DType::F64 => Self::Float(self.to_f64()),
        }
    }

    fn to_f32(self) -> f32 {
        match self {
            Self::Float(x) => x as f32,
            other => other.to_i64() as f32,
        }
    }
}

macro_rules! scalar_from {
    ($($number:ty => $kind:ident($wide:ty)),*) => {$(
        impl From<$number> for Scalar {
            fn from(value: $number) -> Self {
                Self::$kind(value as $wide)
            }
        }
    )*};
}
scalar_from!(bool => Bool(bool), f32 => Float(f64), f64 => Float(f64));
scalar_from!(u8 => Int(i64), i32 => Int(i64), i64 => Int(i64));
scalar_from!(isize => Int(i64), usize => Int(i64));
