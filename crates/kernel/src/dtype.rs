//! The element types, and PyTorch's rule for combining two of them.

use core::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// `true` or `false`, in one byte.
    Bool,
    /// Unsigned 8-bit integer.
    U8,
    /// Signed 32-bit integer.
    I32,
    /// Signed 64-bit integer, the type of indices and class labels.
    I64,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`: its range with 8 bits of precision.
    BF16,
    /// Single precision, the default.
    F32,
    /// Double precision.
    F64,
}

impl DType {
    /// Every dtype, in order of promotion.
    pub const ALL: &[Self] =
        &[Self::Bool, Self::U8, Self::I32, Self::I64, Self::F16, Self::BF16, Self::F32, Self::F64];

    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is one of the four floating-point types.
    pub const fn is_floating_point(self) -> bool {
        match self {
            Self::Bool | Self::U8 | Self::I32 | Self::I64 => false,
            Self::F16 | Self::BF16 | Self::F32 | Self::F64 => true,
        }
    }

    /// The type that arithmetic on these elements is done in: `Bool`, `I64`, `F32` or `F64`.
    pub const fn widened(self) -> Self {
        match self {
            Self::U8 | Self::I32 => Self::I64,
            Self::F16 | Self::BF16 => Self::F32,
            Self::Bool | Self::I64 | Self::F32 | Self::F64 => self,
        }
    }

    /// The type of a result that combines both types, as `torch.promote_types`.
    pub fn promote(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::F16, Self::BF16) => Self::F32,
            (_, wider) => wider,
        }
    }

    /// The lower-case name, such as `"bf16"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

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
