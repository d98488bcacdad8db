//! Quantising floats, on the host.

use alloc::vec;

use super::Quantized;
use crate::context::op;
use crate::error::ensure;
use crate::{BlockFormat, DType, Result, Tensor};

/// The values that are on the host as f32 at one time. It is a whole number of blocks.
const PIECE: usize = 1 << 22;

impl Quantized {
    /// Quantises floats, in blocks along their last dimension, and leaves them on their device.
    ///
    /// The formats q4_0 to q8_0 round as GGML does, to the same bytes. The k-quants search for the
    /// scales with the least error. mxfp4, iq4_nl and iq4_xs can only be read.
    ///
    /// ```
    /// # use rushlight::{BlockFormat, Quantized, prelude::*};
    /// let layer = nn::Linear::new(256, 8)?;
    /// let weight = Quantized::from_tensor(&layer.weight.get(), BlockFormat::Q4K)?;
    /// assert_eq!(weight.to_bytes()?.len(), 8 * 144);
    /// layer.weight.set(&weight.to_tensor())?;
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn from_tensor(values: &Tensor, format: BlockFormat) -> Result<Self> {
        op("Quantized::from_tensor", || {
            if let Some(already) = values.quantized().filter(|own| own.format == format) {
                return Ok(already);
            }
            let dtype = values.dtype();
            ensure!(dtype.is_floating_point(), DType, "expected floats, not {dtype}");
            ensure!(format.is_encodable(), Unsupported, "{format} can be read, but not written");
            Self::from_blocks(values.shape(), format, |spec| {
                let flat = values.detach().reshaped(&[values.numel()])?;
                let mut bytes = vec![0; spec.bytes()];
                let piece_bytes = PIECE / format.block_len() * format.block_bytes();
                for (number, blocks) in bytes.chunks_mut(piece_bytes).enumerate() {
                    let start = number * PIECE;
                    let piece = flat.sliced(0, start, PIECE.min(flat.numel() - start), 1);
                    ensure!(
                        encode(format, &piece.cast(DType::F32)?.to_vec::<f32>()?, blocks),
                        Argument,
                        "a value is NaN, infinite, or too large for {format}'s f16 scales"
                    );
                }
                Tensor::upload(&bytes, spec, values.device())
            })
        })
    }
}

#[cfg(all(feature = "std", not(target_family = "wasm")))]
fn encode(format: BlockFormat, values: &[f32], blocks: &mut [u8]) -> bool {
    /// Fewer values take less time than starting a thread does.
    const LEAST_SHARE: usize = 1 << 16;
    let len = format.block_len();
    let bytes = format.block_bytes();
    let share = values.len().div_ceil(crate::num_threads()).max(LEAST_SHARE).div_ceil(len);
    let mut shares = values.chunks(share * len).zip(blocks.chunks_mut(share * bytes));
    std::thread::scope(|scope| {
        let own = shares.next();
        let others: alloc::vec::Vec<_> = shares
            .map(|(values, blocks)| scope.spawn(move || format.encode(values, blocks)))
            .collect();
        let fits = own.is_none_or(|(values, blocks)| format.encode(values, blocks));
        fits && others.into_iter().all(|other| matches!(other.join(), Ok(true)))
    })
}

#[cfg(not(all(feature = "std", not(target_family = "wasm"))))]
fn encode(format: BlockFormat, values: &[f32], blocks: &mut [u8]) -> bool {
    format.encode(values, blocks)
}
