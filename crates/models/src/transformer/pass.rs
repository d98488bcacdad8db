//! What all blocks of a stack share in one pass.

use rushlight::nn::{AttentionOptions, KvCache};
use rushlight::prelude::*;

use crate::output::Recorder;

pub(crate) struct Pass<'a> {
    /// The masks and the bias of self-attention.
    pub masks: AttentionOptions,
    /// A decoder's keys and values of earlier positions.
    pub cache: Option<&'a KvCache>,
    /// A decoder's [keys and values of its sources](super::Stack::memory), and their masks.
    pub memory: &'a [Tensor],
    pub memory_masks: AttentionOptions,
    pub recorder: &'a mut Recorder,
}

impl<'a> Pass<'a> {
    /// An encoder's.
    pub fn new(masks: AttentionOptions, recorder: &'a mut Recorder) -> Self {
        let memory_masks = AttentionOptions::default();
        Self { masks, cache: None, memory: &[], memory_masks, recorder }
    }

    /// The positions along the second dimension of `x`, which follow those in any cache.
    pub fn positions(&self, x: &Tensor) -> Result<Tensor> {
        match self.cache {
            Some(cache) => cache.positions(x.size(1)?),
            None => positions(x),
        }
    }
}

/// `0, 1, 2, ..` along the second dimension of `x`.
pub(crate) fn positions(x: &Tensor) -> Result<Tensor> {
    x.device().scope(|| Tensor::arange(x.size(1)?))
}

/// Hides the positions at which an `attention_mask` is zero or false.
pub(crate) fn hiding_padding(attention_mask: Option<&Tensor>) -> Result<AttentionOptions> {
    Ok(match attention_mask {
        Some(mask) => AttentionOptions::default().key_padding_mask(&mask.eq(0)?),
        None => AttentionOptions::default(),
    })
}
