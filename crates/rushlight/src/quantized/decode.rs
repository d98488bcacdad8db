//! Decoding blocks: by the named kernel, or else in plain ops, which any backend has.

use alloc::vec::Vec;

use rushlight_kernel::quant::{IQ4_LEVELS, MXFP4_DOUBLED, mxfp4_half_scale};
use rushlight_kernel::{Named, Op, Quant, Spec};

use crate::dispatch::Kernel;
use crate::error::bail;
use crate::{DType, Element, Result, Tensor};

/// From `blocks [count, block_bytes]` to packed `[count, block_len]`.
pub(super) fn decode(format: Quant, blocks: &Tensor, dtype: DType) -> Result<Tensor> {
    let shape = [blocks.shape()[0], format.block_len()];
    let op = Op::Named(Named::Dequantize(format));
    match Kernel::new(op, &[blocks], [Spec::contiguous(dtype, &shape)]).if_accepted()? {
        Some(values) => Ok(values),
        None => in_plain_ops(format, blocks, dtype),
    }
}

pub(super) fn in_plain_ops(format: Quant, blocks: &Tensor, dtype: DType) -> Result<Tensor> {
    let shape = [blocks.shape()[0], format.block_len()];
    Blocks(blocks).values(format, dtype)?.reshaped(&shape)?.packed()
}

/// Each method gives a tensor with a row for each block. [`Quant`] says where the fields lie.
struct Blocks<'a>(&'a Tensor);

impl Blocks<'_> {
    /// Every format is `scale · integer − min`, with one scale and minimum for each group.
    fn values(&self, format: Quant, dtype: DType) -> Result<Tensor> {
        let (scales, mins) = self.scales_and_mins(format)?;
        let [count, groups] = scales.sizes()?;
        let integers = self.integers(format)?;
        let integers = integers.reshaped(&[count, groups, format.block_len() / groups])?;
        let mins = mins.unwrap_or_else(|| scales.zeros_like());
        let inputs = [&integers, &scales.unsqueeze(2)?, &mins.unsqueeze(2)?];
        Tensor::map_as(inputs, dtype, |[q, scale, min]| scale * q.cast(DType::F32) - min)
    }

    fn integers(&self, format: Quant) -> Result<Tensor> {
        // Where the low and the high bits start, how many they are, and their run; then the zero.
        let (low, high, zero) = match format {
            Quant::Q4_0 => ([2, 4, 16], None, 8),
            Quant::Q4_1 => ([4, 4, 16], None, 0),
            Quant::Q5_0 => ([6, 4, 16], Some([2, 1, 1]), 16),
            Quant::Q5_1 => ([8, 4, 16], Some([4, 1, 1]), 0),
            Quant::Q8_0 => return self.signed(2, 32),
            Quant::Q2K => ([16, 2, 32], None, 0),
            Quant::Q3K => ([32, 2, 32], Some([0, 1, 32]), 4),
            Quant::Q4K => ([16, 4, 32], None, 0),
            Quant::Q5K => ([48, 4, 32], Some([16, 1, 32]), 0),
            Quant::Q6K => ([0, 4, 64], Some([128, 2, 32]), 32),
            Quant::Mxfp4 => {
                return look_up(&MXFP4_DOUBLED.map(f32::from), &self.field([1, 4, 16], 32)?);
            }
            Quant::Iq4Nl | Quant::Iq4Xs => {
                let len = format.block_len();
                let nibbles = self.field([format.block_bytes() - len / 2, 4, 16], len)?;
                return look_up(&IQ4_LEVELS.map(f32::from), &nibbles);
            }
            other => bail!(Unsupported, "{other} blocks cannot be decoded on this device"),
        };
        self.joined(low, high, zero, format.block_len())
    }

    fn scales_and_mins(&self, format: Quant) -> Result<(Tensor, Option<Tensor>)> {
        let times = |at, integers: Tensor| self.half(at)?.try_mul(integers);
        Ok(match format {
            Quant::Q4_1 | Quant::Q5_1 => (self.half(0)?, Some(self.half(2)?.map(|m| -m))),
            Quant::Q2K => {
                let both = self.field([0, 4, 16], 32)?;
                let [scales, mins] = [0, 16].map(|start| both.sliced(1, start, 16, 1));
                (times(80, scales)?, Some(times(82, mins)?))
            }
            Quant::Q3K => (times(108, self.joined([96, 4, 8], Some([104, 2, 4]), 32, 16)?)?, None),
            Quant::Q4K | Quant::Q5K => {
                let six_bits = |at, shift: i64| {
                    let inputs = [&self.bytes(at, 4), &self.bytes(12, 4)];
                    let halves = Tensor::zip_map(inputs, |[own, shared]| {
                        [own & 63, (shared >> shift & 15) | (own >> 6) << 4]
                    })?;
                    Tensor::cat(&halves, 1)
                };
                (times(0, six_bits(4, 0)?)?, Some(times(2, six_bits(8, 4)?)?))
            }
            Quant::Q6K => (times(208, self.signed(192, 16)?)?, None),
            Quant::Iq4Xs => (times(0, self.joined([4, 4, 1], Some([2, 2, 1]), 32, 8)?)?, None),
            Quant::Mxfp4 => {
                let powers: Vec<_> = (0..=255).map(mxfp4_half_scale).collect();
                (look_up(&powers, &self.bytes(0, 1))?, None)
            }
            _ => (self.half(0)?, None),
        })
    }

    fn bytes(&self, at: usize, len: usize) -> Tensor {
        self.0.sliced(1, at, len, 1)
    }

    fn signed(&self, at: usize, len: usize) -> Result<Tensor> {
        Tensor::map_as([&self.bytes(at, len)], DType::I32, |[byte]| (byte ^ 128) - 128)
    }

    /// `len` fields. The lowest bits of `run` bytes come first, then the next bits of the same.
    fn field(&self, [at, bits, run]: [usize; 3], len: usize) -> Result<Tensor> {
        let count = self.0.shape()[0];
        let per_byte = 8 / bits;
        let bytes =
            self.bytes(at, len / per_byte).reshaped(&[count, len / per_byte / run, 1, run])?;
        let pass = Tensor::positions(per_byte, bytes.device())?.unsqueeze(1)?;
        let fields = Tensor::map_as([&bytes, &pass], DType::U8, |[byte, pass]| {
            byte >> (pass * bits) & ((1 << bits) - 1)
        })?;
        fields.reshaped(&[count, len])
    }

    /// Integers whose bits lie in one field or two, less `zero`.
    fn joined(
        &self,
        low: [usize; 3],
        high: Option<[usize; 3]>,
        zero: i64,
        len: usize,
    ) -> Result<Tensor> {
        let shift = low[1];
        let low = self.field(low, len)?;
        let high = high.map_or_else(|| Ok(low.zeros_like()), |high| self.field(high, len))?;
        Tensor::map_as([&low, &high], DType::I32, |[low, high]| (low | high << shift) - zero)
    }

    /// The f16 whose bytes start `at`, as f32.
    fn half(&self, at: usize) -> Result<Tensor> {
        Tensor::map_as([&self.bytes(at, 1), &self.bytes(at + 1, 1)], DType::F32, |[low, high]| {
            let exponent = high >> 2 & 31;
            let fraction = (high & 3) << 8 | low;
            let digits = exponent.eq(0).select(fraction, fraction + 1024).cast(DType::F32);
            let power = (exponent.constant(1) << (exponent.maximum(1) - 1)).cast(DType::F32);
            let special = fraction.eq(0).select(digits.constant(f32::INFINITY), f32::NAN);
            let size = exponent.eq(31).select(special, digits * power * (1.0 / 16_777_216.0));
            high.lt(128).select(size, -size)
        })
    }
}

fn look_up<T: Element>(table: &[T], index: &Tensor) -> Result<Tensor> {
    let table = index.device().scope(|| Tensor::from_slice(table, table.len()))?;
    let flat = index.cast(DType::I64)?.reshaped(&[index.numel()])?;
    table.gathered(0, &flat)?.reshaped(index.shape())
}
