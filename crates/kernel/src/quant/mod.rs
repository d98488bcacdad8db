//! GGML's block formats. A row of weights is cut into blocks, each of which holds small integers
//! and the scales that turn them back into floats. The decoders here define the formats; backends
//! that multiply on the blocks directly are tested against them.
//!
//! Each variant lists its fields in stored order. `d` and `m` are little-endian `f16`.

mod encode;
mod fit;

use core::fmt;

use half::f16;

/// A block format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Quant {
    /// `d, nibbles[16]`: 32 values `d·(q − 8)`. Low nibbles are values 0 to 15.
    Q4_0,
    /// `d, m, nibbles[16]`: 32 values `d·q + m`.
    Q4_1,
    /// `d, fifth_bits[4], nibbles[16]`: 32 values `d·(q − 16)`.
    Q5_0,
    /// `d, m, fifth_bits[4], nibbles[16]`: 32 values `d·q + m`.
    Q5_1,
    /// `d, signed_bytes[32]`: 32 values `d·q`.
    Q8_0,
    /// `scales_and_mins[16], pairs[64], d, m`: 16 groups of 16 values `d·scale·q − m·min`.
    Q2K,
    /// `third_bits[32], pairs[64], scales[12], d`: 16 groups of 16 values `d·scale·(q − 4)`.
    Q3K,
    /// `d, m, scales_and_mins[12], nibbles[128]`: 8 groups of 32 values `d·scale·q − m·min`.
    Q4K,
    /// `d, m, scales_and_mins[12], fifth_bits[32], nibbles[128]`: otherwise as [`Self::Q4K`].
    Q5K,
    /// `nibbles[128], high_pairs[64], scales[16], d`: 16 groups of 16 values `d·scale·(q − 32)`.
    Q6K,
    /// `exponent, nibbles[16]`: 32 four-bit floats that share a power of two.
    Mxfp4,
    /// `d, nibbles[16]`: 32 values `d·level[q]`, where the 16 levels crowd round zero.
    Iq4Nl,
    /// `d, high_pairs[2], low_nibbles[4], nibbles[128]`: 8 groups of 32 values
    /// `d·(scale − 32)·level[q]`, with the levels of [`Self::Iq4Nl`].
    Iq4Xs,
}

/// The value of each nibble of IQ4_NL and IQ4_XS.
pub const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the value of each four-bit float, which makes them all integers.
pub const MXFP4_DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// What GGML fixes for each format.
struct Facts {
    name: &'static str,
    block_len: usize,
    block_bytes: usize,
    ggml_type: u32,
}

impl Quant {
    /// Every format.
    #[rustfmt::skip]
    pub const ALL: &[Self] = &[
        Self::Q4_0, Self::Q4_1, Self::Q5_0, Self::Q5_1, Self::Q8_0,
        Self::Q2K, Self::Q3K, Self::Q4K, Self::Q5K, Self::Q6K, Self::Mxfp4,
        Self::Iq4Nl, Self::Iq4Xs,
    ];

    const fn facts(self) -> Facts {
        let (name, block_len, block_bytes, ggml_type) = match self {
            Self::Q4_0 => ("q4_0", 32, 18, 2),
            Self::Q4_1 => ("q4_1", 32, 20, 3),
            Self::Q5_0 => ("q5_0", 32, 22, 6),
            Self::Q5_1 => ("q5_1", 32, 24, 7),
            Self::Q8_0 => ("q8_0", 32, 34, 8),
            Self::Q2K => ("q2_k", 256, 84, 10),
            Self::Q3K => ("q3_k", 256, 110, 11),
            Self::Q4K => ("q4_k", 256, 144, 12),
            Self::Q5K => ("q5_k", 256, 176, 13),
            Self::Q6K => ("q6_k", 256, 210, 14),
            Self::Mxfp4 => ("mxfp4", 32, 17, 39),
            Self::Iq4Nl => ("iq4_nl", 32, 18, 20),
            Self::Iq4Xs => ("iq4_xs", 256, 136, 23),
        };
        Facts { name, block_len, block_bytes, ggml_type }
    }

    /// GGML's name in lower case, such as `"q4_k"`.
    pub const fn name(self) -> &'static str {
        self.facts().name
    }

    /// The number of values in a block.
    pub const fn block_len(self) -> usize {
        self.facts().block_len
    }

    /// The size of a block in bytes.
    pub const fn block_bytes(self) -> usize {
        self.facts().block_bytes
    }

    /// The number that stands for it in a GGUF file.
    #[doc(hidden)]
    pub const fn ggml_type(self) -> u32 {
        self.facts().ggml_type
    }

    /// Decodes whole blocks into `values`, which is exactly as long as they are.
    #[doc(hidden)]
    pub fn decode(self, blocks: &[u8], values: &mut [f32]) {
        let count = values.len() / self.block_len();
        assert_eq!(
            (blocks.len(), values.len()),
            (count * self.block_bytes(), count * self.block_len()),
            "whole {self} blocks"
        );
        let outputs = values.chunks_exact_mut(self.block_len());
        for (block, values) in blocks.chunks_exact(self.block_bytes()).zip(outputs) {
            self.decode_block(block, values);
        }
    }

    fn decode_block(self, block: &[u8], values: &mut [f32]) {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
        let nibble = |at: usize, i: usize| field(&block[at..], 4, 16, i);
        let five_bits = |at: usize, i: usize| nibble(at + 4, i) | field(&block[at..], 1, 1, i) << 4;
        match self {
            Self::Q4_0 => groups(values, 32, |_| (half(0), 0.0), |i| nibble(2, i) - 8),
            Self::Q4_1 => groups(values, 32, |_| (half(0), -half(2)), |i| nibble(4, i)),
            Self::Q5_0 => groups(values, 32, |_| (half(0), 0.0), |i| five_bits(2, i) - 16),
            Self::Q5_1 => groups(values, 32, |_| (half(0), -half(2)), |i| five_bits(4, i)),
            Self::Q8_0 => groups(values, 32, |_| (half(0), 0.0), |i| block[2 + i] as i8),
            Self::Q2K => groups(
                values,
                16,
                |g| (half(80) * f32::from(block[g] & 15), half(82) * f32::from(block[g] >> 4)),
                |i| field(&block[16..], 2, 32, i),
            ),
            Self::Q3K => groups(
                values,
                16,
                |g| (half(108) * f32::from(q3_scale(&block[96..], g)), 0.0),
                |i| (field(&block[32..], 2, 32, i) | field(block, 1, 32, i) << 2) - 4,
            ),
            Self::Q4K | Self::Q5K => groups(
                values,
                32,
                |g| {
                    let (scale, min) = scale_and_min(&block[4..], g);
                    (half(0) * f32::from(scale), half(2) * f32::from(min))
                },
                |i| match self {
                    Self::Q4K => field(&block[16..], 4, 32, i),
                    _ => field(&block[48..], 4, 32, i) | field(&block[16..], 1, 32, i) << 4,
                },
            ),
            Self::Q6K => groups(
                values,
                16,
                |g| (half(208) * f32::from(block[192 + g] as i8), 0.0),
                |i| (field(block, 4, 64, i) | field(&block[128..], 2, 32, i) << 4) - 32,
            ),
            Self::Mxfp4 => groups(
                values,
                32,
                |_| (mxfp4_half_scale(block[0]), 0.0),
                |i| MXFP4_DOUBLED[nibble(1, i) as usize],
            ),
            Self::Iq4Nl => {
                groups(values, 32, |_| (half(0), 0.0), |i| IQ4_LEVELS[nibble(2, i) as usize])
            }
            Self::Iq4Xs => groups(
                values,
                32,
                |g| (half(0) * f32::from(iq4_scale(block, g)), 0.0),
                |i| IQ4_LEVELS[nibble(8, i) as usize],
            ),
        }
    }
}

impl fmt::Display for Quant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Every format is `scale · integer − min`, with one scale and minimum per group of `len` values.
#[inline(always)]
fn groups(
    values: &mut [f32],
    len: usize,
    scale_and_min: impl Fn(usize) -> (f32, f32),
    integer: impl Fn(usize) -> i8,
) {
    for (group, values) in values.chunks_exact_mut(len).enumerate() {
        let (scale, min) = scale_and_min(group);
        for (i, value) in values.iter_mut().enumerate() {
            *value = scale * f32::from(integer(group * len + i)) - min;
        }
    }
}

/// Field `i` of `bits` bits. Fields are packed for SIMD: the lowest bits of `run` bytes in a row
/// come first, then the next bits of the same bytes, and only then the next run.
#[inline(always)]
fn field(bytes: &[u8], bits: usize, run: usize, i: usize) -> i8 {
    let pass = i / run;
    let per_byte = 8 / bits;
    let byte = bytes[pass / per_byte * run + i % run];
    (byte >> (pass % per_byte * bits) & ((1 << bits) - 1)) as i8
}

/// The six-bit scale and minimum of one of the 8 groups of a Q4_K or Q5_K block.
#[inline]
pub fn scale_and_min(packed: &[u8], group: usize) -> (u8, u8) {
    if group < 4 {
        return (packed[group] & 63, packed[group + 4] & 63);
    }
    let low = packed[group + 4];
    (low & 15 | packed[group - 4] >> 6 << 4, low >> 4 | packed[group] >> 6 << 4)
}

/// The signed six-bit scale of one of the 16 groups of a Q3_K block.
#[inline]
pub fn q3_scale(packed: &[u8], group: usize) -> i8 {
    (field(packed, 4, 8, group) | field(&packed[8..], 2, 4, group) << 4) - 32
}

/// The signed six-bit scale of one of the 8 groups of an IQ4_XS block, from its first 8 bytes.
#[inline(always)]
pub fn iq4_scale(block: &[u8], group: usize) -> i8 {
    (field(&block[4..], 4, 1, group) | field(&block[2..], 2, 1, group) << 4) - 32
}

/// `2^(exponent − 128)`: half an MXFP4 block's scale, to go with [`MXFP4_DOUBLED`].
#[inline]
pub fn mxfp4_half_scale(exponent: u8) -> f32 {
    f32::from_bits(match u32::from(exponent) {
        subnormal @ 0..2 => 1 << (21 + subnormal),
        normal => (normal - 1) << 23,
    })
}
