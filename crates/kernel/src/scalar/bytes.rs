//! A scalar as the bytes of an element, and as text.

use core::fmt;

use half::{bf16, f16};

use crate::{DType, Scalar};

impl Scalar {
    /// Reads the little-endian element at the start of `bytes`.
    #[doc(hidden)]
    #[inline]
    pub fn load(dtype: DType, bytes: &[u8]) -> Self {
        fn head<const N: usize>(bytes: &[u8]) -> [u8; N] {
            *bytes.first_chunk().expect("a whole element")
        }
        match dtype {
            DType::Bool => Self::Bool(bytes[0] != 0),
            DType::U8 => Self::Int(bytes[0].into()),
            DType::I32 => Self::Int(i32::from_le_bytes(head(bytes)).into()),
            DType::I64 => Self::Int(i64::from_le_bytes(head(bytes))),
            DType::F16 => Self::Float(f16::from_le_bytes(head(bytes)).to_f64()),
            DType::BF16 => Self::Float(bf16::from_le_bytes(head(bytes)).to_f64()),
            DType::F32 => Self::Float(f32::from_le_bytes(head(bytes)).into()),
            DType::F64 => Self::Float(f64::from_le_bytes(head(bytes))),
        }
    }

    /// Casts to `dtype`, and writes the little-endian element at the start of `bytes`.
    #[doc(hidden)]
    #[inline]
    pub fn store(self, dtype: DType, bytes: &mut [u8]) {
        let mut put = |element: &[u8]| bytes[..element.len()].copy_from_slice(element);
        match dtype {
            DType::Bool => put(&[self.to_bool().into()]),
            DType::U8 => put(&[self.to_i64() as u8]),
            DType::I32 => put(&(self.to_i64() as i32).to_le_bytes()),
            DType::I64 => put(&self.to_i64().to_le_bytes()),
            DType::F16 => put(&f16::from_f32(self.to_f32()).to_le_bytes()),
            DType::BF16 => put(&bf16::from_f32(self.to_f32()).to_le_bytes()),
            DType::F32 => put(&self.to_f32().to_le_bytes()),
            DType::F64 => put(&self.to_f64().to_le_bytes()),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(x) => x.fmt(f),
            Self::Int(x) => x.fmt(f),
            Self::Float(x) => x.fmt(f),
        }
    }
}
