//! The element types that files hold, and how those that `DType` lacks widen to one that it has.

use std::fmt;

use half::bf16;
use rushlight_kernel::{DType, Quant};

use crate::Result;
use crate::error::refuse;
use crate::minifloat::{Minifloat, Top, power_of_two};
use crate::region::zeroed;

/// The type of a stored tensor's elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Element {
    /// Loads as it is.
    Native(DType),
    /// Loads as `i32`.
    I8,
    /// Loads as `i32`.
    I16,
    /// Loads as `i32`.
    U16,
    /// Loads as `i64`.
    U32,
    /// Loads as `i64`, if every value fits.
    U64,
    /// Loads as `bf16`, which holds every value.
    Float8(Float8),
    /// Blocks along the last dimension, which decode to `f32`.
    Quantized(Quant),
    /// Can be listed under this name, but not loaded.
    Unsupported(String),
}

/// The eight-bit floats, by their bits of exponent and mantissa.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float8 {
    /// No infinities; all ones is NaN.
    E4M3,
    /// The upper byte of an `f16`.
    E5M2,
    /// No infinities; negative zero is NaN.
    E4M3Fnuz,
    /// No infinities; negative zero is NaN.
    E5M2Fnuz,
    /// An unsigned power of two; all ones is NaN.
    E8M0,
}

impl Element {
    /// The lower-case name, such as `"bf16"`, `"i8"` or `"q4_k"`.
    pub fn name(&self) -> &str {
        match self {
            Self::Native(dtype) => dtype.name(),
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::Float8(Float8::E4M3) => "f8_e4m3",
            Self::Float8(Float8::E5M2) => "f8_e5m2",
            Self::Float8(Float8::E4M3Fnuz) => "f8_e4m3fnuz",
            Self::Float8(Float8::E5M2Fnuz) => "f8_e5m2fnuz",
            Self::Float8(Float8::E8M0) => "f8_e8m0",
            Self::Quantized(quant) => quant.name(),
            Self::Unsupported(name) => name,
        }
    }

    /// The unquantised type called `name`.
    pub(crate) fn named(name: &str) -> Self {
        use Float8::*;
        (DType::ALL.iter().copied().map(Self::Native))
            .chain([Self::I8, Self::I16, Self::U16, Self::U32, Self::U64])
            .chain([E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, E8M0].map(Self::Float8))
            .find(|element| element.name() == name)
            .unwrap_or_else(|| Self::Unsupported(name.escape_debug().take(40).collect()))
    }

    /// The dtype that it loads as.
    pub fn dtype(&self) -> Result<DType> {
        Ok(match self {
            Self::Native(dtype) => *dtype,
            Self::I8 | Self::I16 | Self::U16 => DType::I32,
            Self::U32 | Self::U64 => DType::I64,
            Self::Float8(_) => DType::BF16,
            Self::Quantized(_) => DType::F32,
            Self::Unsupported(name) => {
                refuse!(Unsupported, "elements of type {name} are not supported")
            }
        })
    }

    /// The values and the bytes in one block. All but the quantised types have blocks of one
    /// value, and an unsupported type takes no known room.
    pub fn block(&self) -> (usize, usize) {
        match self {
            Self::Native(dtype) => (1, dtype.size()),
            Self::I8 | Self::Float8(_) => (1, 1),
            Self::I16 | Self::U16 => (1, 2),
            Self::U32 => (1, 4),
            Self::U64 => (1, 8),
            Self::Quantized(quant) => (quant.block_len(), quant.block_bytes()),
            Self::Unsupported(_) => (1, 0),
        }
    }

    /// Little-endian elements as elements of [`Self::dtype`], or `None` if they are so already.
    pub(crate) fn widen(&self, stored: &[u8]) -> Result<Option<Vec<u8>>> {
        let widened = match self {
            Self::Native(DType::Bool) if stored.iter().any(|&byte| byte > 1) => {
                convert(stored, |[byte]| [u8::from(byte != 0)])
            }
            Self::U64 if stored.iter().skip(7).step_by(8).any(|&top| top > 127) => {
                refuse!("it holds a u64 that is too large for i64, the widest integer dtype")
            }
            Self::Native(_) | Self::U64 | Self::Unsupported(_) => return Ok(None),
            Self::I8 => convert(stored, |x| i32::from(i8::from_le_bytes(x)).to_le_bytes()),
            Self::I16 => convert(stored, |x| i32::from(i16::from_le_bytes(x)).to_le_bytes()),
            Self::U16 => convert(stored, |x| i32::from(u16::from_le_bytes(x)).to_le_bytes()),
            Self::U32 => convert(stored, |x| i64::from(u32::from_le_bytes(x)).to_le_bytes()),
            Self::Float8(kind) => {
                let table: [bf16; 256] = std::array::from_fn(|byte| kind.decode(byte as u8));
                convert(stored, |[byte]| table[usize::from(byte)].to_le_bytes())
            }
            Self::Quantized(quant) => dequantize(*quant, stored),
        };
        widened.map(Some)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Float8 {
    fn decode(self, byte: u8) -> bf16 {
        let (exponent, top) = match self {
            Self::E8M0 => return bf16::from_f32(power_of_two(byte.into())),
            Self::E4M3 => (4, Top::Nan),
            Self::E5M2 => (5, Top::Infinity),
            Self::E4M3Fnuz => (4, Top::NanForMinusZero),
            Self::E5M2Fnuz => (5, Top::NanForMinusZero),
        };
        bf16::from_f32(Minifloat { exponent, mantissa: 7 - exponent, top }.decode(byte.into()))
    }
}

fn convert<const FROM: usize, const TO: usize>(
    stored: &[u8],
    one: impl Fn([u8; FROM]) -> [u8; TO],
) -> Result<Vec<u8>> {
    let mut result = zeroed((stored.len() / FROM).saturating_mul(TO))?;
    for (to, from) in result.as_chunks_mut().0.iter_mut().zip(stored.as_chunks().0) {
        *to = one(*from);
    }
    Ok(result)
}

fn dequantize(quant: Quant, stored: &[u8]) -> Result<Vec<u8>> {
    let mut values = vec![0f32; quant.block_len()];
    let blocks = stored.chunks_exact(quant.block_bytes());
    let mut result = zeroed(blocks.len().saturating_mul(4 * values.len()))?;
    for (block, to) in blocks.zip(result.chunks_exact_mut(4 * quant.block_len())) {
        quant.decode(block, &mut values);
        for (to, value) in to.as_chunks_mut().0.iter_mut().zip(&values) {
            *to = value.to_le_bytes();
        }
    }
    Ok(result)
}
