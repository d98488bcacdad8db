//! What a quantised tensor holds. Its ops are in `quantized/`.

use super::Data;
use crate::{BlockFormat, Tensor};

/// An array of floats, stored as blocks of small integers and their scales along its last
/// dimension. Cloning it copies nothing.
///
/// To give it to a layer, put [`to_tensor`](Self::to_tensor) in the layer's variable or in a
/// [`StateDict`](crate::nn::StateDict). That freezes the variable; gradients still reach the
/// layer's input.
///
/// ```
/// # use rushlight::{BlockFormat, Quantized, prelude::*};
/// // One block: a scale of 0.5 as an f16, and 32 signed bytes.
/// let block = [[0x00, 0x38].as_slice(), &[3; 32]].concat();
/// let weight = Quantized::from_bytes(&block, [1, 32], BlockFormat::Q8_0)?;
///
/// let layer = nn::Linear::with_bias(32, 1, false)?;
/// layer.weight.set(&weight.to_tensor())?;
/// let y = layer.forward(&Tensor::ones([32])?)?;
/// assert!((y.item::<f32>()? - 48.0).abs() < 1e-3);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
pub struct Quantized {
    pub(crate) format: BlockFormat,
    /// Contiguous u8 `[.., blocks in a row, bytes in a block]`.
    pub(crate) blocks: Tensor,
}

impl Tensor {
    /// The tensor that holds the bytes: this one, or its quantised blocks.
    pub(crate) fn storage(&self) -> &Self {
        match self.data() {
            Data::Quantized(whole) => whole.blocks(),
            _ => self,
        }
    }

    /// Whether it can be read: it has not failed, and does not stand for a traced value.
    pub(crate) fn has_values(&self) -> bool {
        self.storage().buffer().is_some()
    }
}
