//! Dtypes as backends match them, with no wildcard arm.

use crate::DType;

/// A [`DType`] as backends match it. `DType` may grow, so outside this crate a match on it needs a
/// wildcard arm, which would guess at a new type. A match on this one then fails to compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the variants of `DType`")]
pub enum Stored {
    Bool,
    U8,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

impl Stored {
    /// The same type.
    #[inline]
    pub const fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            DType::U8 => Self::U8,
            DType::I32 => Self::I32,
            DType::I64 => Self::I64,
            DType::F16 => Self::F16,
            DType::BF16 => Self::BF16,
            DType::F32 => Self::F32,
            DType::F64 => Self::F64,
        }
    }
}

/// As [`Stored`], for the four types that arithmetic is done in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are variants of `DType`")]
pub enum Computed {
    Bool,
    I64,
    F32,
    F64,
}

impl Computed {
    /// The [widened](DType::widened) type.
    #[inline]
    pub const fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            DType::U8 | DType::I32 | DType::I64 => Self::I64,
            DType::F16 | DType::BF16 | DType::F32 => Self::F32,
            DType::F64 => Self::F64,
        }
    }
}
