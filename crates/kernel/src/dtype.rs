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
