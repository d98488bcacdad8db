//! Floats to blocks. The formats of 32 values round to the grid that spans them, and give GGML's
//! own bytes. The k-quants [`fit`] each group, and then quantise the groups' scales in turn.

use half::f16;

use super::Quant;
use super::fit::{self, Levels};

/// The most values in a block.
const BLOCK: usize = 256;
/// The most groups in a block.
const GROUPS: usize = 16;

impl Quant {
    /// Whether floats can be quantised to this format.
    #[doc(hidden)]
    pub const fn is_encodable(self) -> bool {
        !matches!(self, Self::Mxfp4 | Self::Iq4Nl | Self::Iq4Xs)
    }

    /// Encodes whole blocks, which start as zeros. It gives `false` if a value is not finite, or
    /// too large for an f16 scale.
    #[doc(hidden)]
    #[must_use]
    pub fn encode(self, values: &[f32], blocks: &mut [u8]) -> bool {
        let inputs = values.chunks_exact(self.block_len());
        for (values, bytes) in inputs.zip(blocks.chunks_exact_mut(self.block_bytes())) {
            let mut block = Block { bytes, fits: values.iter().all(|x| x.is_finite()) };
            self.encode_block(values, &mut block);
            if !block.fits {
                return false;
            }
        }
        true
    }

    fn encode_block(self, values: &[f32], block: &mut Block) {
        match self {
            Self::Q4_0 | Self::Q5_0 | Self::Q4_1 | Self::Q5_1 => {
                let bits = if matches!(self, Self::Q4_0 | Self::Q4_1) { 4 } else { 5 };
                let integers = match self {
                    Self::Q4_0 | Self::Q5_0 => block.round_symmetric(values, bits),
                    _ => block.round_affine(values, bits),
                };
                let nibbles = self.block_bytes() - 16;
                block.field([nibbles, 4, 16], &integers, 0);
                if bits == 5 {
                    block.field([nibbles - 4, 1, 1], &integers, 4);
                }
            }
            Self::Q8_0 => {
                let scale = fit::peak(values).abs() / 127.0;
                block.half(0, scale);
                for (byte, x) in block.bytes[2..].iter_mut().zip(values) {
                    *byte = (libm::roundf(x * inverse(scale)) as i8).cast_unsigned();
                }
            }
            Self::Q2K => {
                let (integers, [scales, mins]) = block.fit_affine(values, 16, 2, 4, 80);
                block.field([0, 4, 16], [scales, mins].as_flattened(), 0);
                block.field([16, 2, 32], &integers, 0);
            }
            Self::Q3K => {
                let (integers, scales) = block.fit_symmetric(values, 3, 6, 108);
                let scales = scales.map(|scale| (scale + 32).cast_unsigned());
                block.field([0, 1, 32], &integers, 2);
                block.field([32, 2, 32], &integers, 0);
                block.field([96, 4, 8], &scales, 0);
                block.field([104, 2, 4], &scales, 4);
            }
            Self::Q4K | Self::Q5K => {
                let bits = if self == Self::Q4K { 4 } else { 5 };
                let (integers, [scales, mins]) = block.fit_affine(values, 32, bits, 6, 0);
                for first in 0..4 {
                    let later = first + 4;
                    block.bytes[4 + first] = scales[first] | scales[later] >> 4 << 6;
                    block.bytes[8 + first] = mins[first] | mins[later] >> 4 << 6;
                    block.bytes[12 + first] = scales[later] & 15 | mins[later] << 4;
                }
                block.field([self.block_bytes() - 128, 4, 32], &integers, 0);
                if bits == 5 {
                    block.field([16, 1, 32], &integers, 4);
                }
            }
            Self::Q6K => {
                let (integers, scales) = block.fit_symmetric(values, 6, 8, 208);
                block.field([0, 4, 64], &integers, 0);
                block.field([128, 2, 32], &integers, 4);
                block.bytes[192..208].copy_from_slice(&scales.map(i8::cast_unsigned));
            }
            Self::Mxfp4 | Self::Iq4Nl | Self::Iq4Xs => block.fits = false,
        }
    }
}

fn inverse(scale: f32) -> f32 {
    if scale.is_normal() { 1.0 / scale } else { 0.0 }
}

/// A block that is being written. Integers are counted from their lowest level.
struct Block<'a> {
    bytes: &'a mut [u8],
    fits: bool,
}

impl Block<'_> {
    /// Stores an f16, and gives what a decoder will read there.
    fn half(&mut self, at: usize, value: f32) -> f32 {
        let stored = f16::from_f32(value);
        self.fits &= stored.is_finite();
        self.bytes[at..at + 2].copy_from_slice(&stored.to_le_bytes());
        stored.to_f32()
    }

    /// Stores some bits of each integer, from the bit `from` up, as [`super::field`] reads them.
    #[inline(always)]
    fn field(&mut self, [at, bits, run]: [usize; 3], integers: &[u8], from: usize) {
        let per_byte = 8 / bits;
        let mask = (1 << bits) - 1;
        for (pass, integers) in integers.chunks_exact(run).enumerate() {
            let bytes = &mut self.bytes[at + pass / per_byte * run..][..run];
            for (byte, integer) in bytes.iter_mut().zip(integers) {
                *byte |= (integer >> from & mask) << (pass % per_byte * bits);
            }
        }
    }

    fn round_symmetric(&mut self, values: &[f32], bits: u32) -> [u8; 32] {
        let lowest = Levels::signed(bits).lowest;
        let scale = fit::peak(values) / lowest;
        self.half(0, scale);
        let raised = |i: usize| (values[i] * inverse(scale) + (0.5 - lowest)) as u8;
        core::array::from_fn(|i| raised(i).min((1 << bits) - 1))
    }

    fn round_affine(&mut self, values: &[f32], bits: u32) -> [u8; 32] {
        let (least, most) = fit::range(values);
        let scale = (most - least) / Levels::unsigned(bits).highest;
        self.half(0, scale);
        self.half(2, least);
        let rounded = |i: usize| ((values[i] - least) * inverse(scale) + 0.5) as u8;
        core::array::from_fn(|i| rounded(i).min((1 << bits) - 1))
    }

    /// The integers, and the small scale of each group of 16. Their common factor is stored `at`.
    fn fit_symmetric(
        &mut self,
        values: &[f32],
        bits: u32,
        scale_bits: u32,
        at: usize,
    ) -> ([u8; BLOCK], [i8; GROUPS]) {
        let levels = Levels::signed(bits);
        let scale_levels = Levels::signed(scale_bits);
        let len = BLOCK / GROUPS;
        let ideal: [f32; GROUPS] =
            core::array::from_fn(|group| fit::symmetric(&values[group * len..][..len], levels));
        let common = self.half(at, fit::peak(&ideal) / scale_levels.lowest);
        let scales = ideal.map(|scale| scale_levels.nearest(scale * inverse(common)));
        let inverses = scales.map(|scale| inverse(common * scale));
        let integer = |i: usize| levels.nearest(values[i] * inverses[i / len]) - levels.lowest;
        (core::array::from_fn(|i| integer(i) as u8), scales.map(|scale| scale as i8))
    }

    /// The integers, and the small scale and minimum of each group of `len`. Their two common
    /// factors are stored `at`.
    #[inline(always)]
    fn fit_affine(
        &mut self,
        values: &[f32],
        len: usize,
        bits: u32,
        scale_bits: u32,
        at: usize,
    ) -> ([u8; BLOCK], [[u8; GROUPS]; 2]) {
        let levels = Levels::unsigned(bits);
        let scale_levels = Levels::unsigned(scale_bits);
        let mut scales = [0.0; GROUPS];
        let mut mins = [0.0; GROUPS];
        for (group, values) in values.chunks_exact(len).enumerate() {
            (scales[group], mins[group]) = fit::affine(values, levels);
        }
        let mut store = |ideal: &mut [f32; GROUPS], at: usize| {
            let common = self.half(at, fit::peak(ideal) / scale_levels.highest);
            let small = ideal.map(|factor| scale_levels.nearest(factor * inverse(common)));
            *ideal = small.map(|factor| common * factor);
            small.map(|factor| factor as u8)
        };
        let small = [store(&mut scales, at), store(&mut mins, at + 2)];
        let inverses = scales.map(inverse);
        let integer = |i: usize| levels.nearest((values[i] + mins[i / len]) * inverses[i / len]);
        (core::array::from_fn(|i| integer(i) as u8), small)
    }
}
