//! A tensor that stands for quantised values. Its layout counts decoded elements, so it takes
//! views like any other.

use rushlight_kernel::{Layout, Spec};

use super::{Quantized, decode, in_blocks};
use crate::tensor::Data;
use crate::{Result, Tensor};

impl Tensor {
    /// The blocks behind this tensor, if it stands for a [`Quantized`] weight or a run of its rows.
    pub fn quantized(&self) -> Option<Quantized> {
        let Data::Quantized(whole) = self.data() else { return None };
        let format = whole.format;
        let layout = self.layout();
        let aligned = [*layout.shape.last()?, layout.offset]
            .iter()
            .all(|size| size.is_multiple_of(format.block_len()));
        (aligned && layout.is_contiguous()).then(|| {
            let skipped = layout.offset / format.block_len() * format.block_bytes();
            let mut view = Layout::contiguous(&in_blocks(&layout.shape, format));
            view.offset = whole.blocks.layout().offset + skipped;
            Quantized { format, blocks: whole.blocks.viewed(view) }
        })
    }

    pub(crate) fn is_quantized(&self) -> bool {
        matches!(self.data(), Data::Quantized(_))
    }

    /// This tensor, with `storage` standing in for its [own](Self::storage).
    pub(crate) fn with_storage(&self, storage: Tensor) -> Self {
        let Data::Quantized(whole) = self.data() else { return storage };
        let data = Data::Quantized(Quantized { format: whole.format, blocks: storage });
        Self::of(self.spec().clone(), self.device(), data)
    }

    /// The same values, no longer in blocks.
    pub(crate) fn decoded(&self) -> Result<Self> {
        if !self.is_quantized() {
            return Ok(self.clone());
        }
        let mut view = self.spec().clone();
        Ok(self.decoded_for(&mut view)?.viewed(view.layout).standing_for(self))
    }

    /// Decodes only the blocks that `view` spans, and makes it a view of the result.
    pub(crate) fn decoded_for(&self, view: &mut Spec) -> Result<Self> {
        let Data::Quantized(whole) = self.data() else { return Ok(self.clone()) };
        let layout = &mut view.layout;
        let len = whole.format.block_len();
        let backwards =
            |(size, stride): (usize, isize)| size.saturating_sub(1) * stride.min(0).unsigned_abs();
        let (first, end) = match layout.numel() {
            0 => (0, 0),
            _ => {
                let lowest = layout.offset - layout.dims().map(backwards).sum::<usize>();
                (lowest / len, layout.extent().div_ceil(len))
            }
        };
        layout.offset = if end == 0 { 0 } else { layout.offset - first * len };
        decode::decode(whole.format, &whole.flat()?.sliced(0, first, end - first, 1), self.dtype())
    }
}
