//! Attention within a stack of layers, and from a decoder to its encoder.

use rushlight::nn::{AttentionOptions, Hooks, KvCache, Linear};
use rushlight::prelude::*;

use crate::output::Recorder;

/// What all layers of the encoder, or of the decoder, share in one pass.
pub(super) struct Pass<'a> {
    /// `[sources, positions]`, true at padding.
    pub source_padding: Option<Tensor>,
    /// In the decoder, each layer's keys and values of the sources. The encoder has none.
    pub memory: &'a [Tensor],
    pub cache: Option<&'a KvCache>,
    pub dropout: f64,
    pub is_training: bool,
    pub recorder: &'a mut Recorder,
}

impl Pass<'_> {
    /// Those of the next `len` tokens.
    pub fn positions(&self, len: usize, device: Device) -> Result<Tensor> {
        match self.cache {
            Some(cache) => cache.positions(len),
            None => device.scope(|| Tensor::arange(len)),
        }
    }

    fn over_source(&self, options: AttentionOptions) -> AttentionOptions {
        match &self.source_padding {
            Some(padding) => options.key_padding_mask(padding),
            None => options,
        }
    }
}

/// One attention layer, whatever its architecture calls the projections.
pub(super) struct Attention<'a> {
    pub query: &'a Linear,
    pub key: &'a Linear,
    pub value: &'a Linear,
    pub output: &'a Linear,
    pub heads: usize,
    pub options: AttentionOptions,
    pub hooks: &'a Hooks,
}

impl Attention<'_> {
    /// From each position of `x` to the others: in the decoder, only to earlier ones.
    pub fn within(self, x: &Tensor, layer: usize, pass: &mut Pass) -> Result<Tensor> {
        let [q, k, v] =
            [self.query, self.key, self.value].map(|part| self.split(&part.forward(x)?));
        let mut options = self.options.dropout_p(pass.dropout);
        if pass.memory.is_empty() {
            options = pass.over_source(options);
        } else {
            options = options.is_causal(true);
        }
        if let Some(cache) = pass.cache {
            options = options.cache(cache, layer);
        }
        let mixed = pass.recorder.attend([&q?, &k?, &v?], options)?;
        self.hooks.apply(self.output.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)?)
    }

    /// The keys and values of the encoder's output. Every step of decoding reads all of them, so
    /// each head's are kept together.
    pub fn memory(&self, encoded: &Tensor) -> Result<[Tensor; 2]> {
        let project =
            |part: &Linear| self.split(&part.forward(encoded)?).map(|heads| heads.contiguous());
        Ok([project(self.key)?, project(self.value)?])
    }

    /// From `x` to the sources. The beams or samples of a source are adjacent in `x`, and attend as
    /// one longer sequence, so that its keys and values are neither copied nor read twice.
    pub fn across(self, x: &Tensor, layer: usize, pass: &mut Pass) -> Result<Tensor> {
        let (keys, values) = (&pass.memory[2 * layer], &pass.memory[2 * layer + 1]);
        let queries = self.query.forward(x)?;
        let grouped = self.split(&queries.reshape((keys.size(0)?, -1, queries.size(2)?))?)?;
        let options = pass.over_source(self.options.dropout_p(pass.dropout));
        let mixed = pass.recorder.cross_attend([&grouped, keys, values], options)?;
        self.hooks.apply(self.output.forward(&mixed.transpose(1, 2)?.reshape_as(&queries)?)?)
    }

    /// From `[batch, positions, width]` to `[batch, heads, positions, width / heads]`.
    fn split(&self, x: &Tensor) -> Result<Tensor> {
        x.unflatten(2, (self.heads, x.size(2)? / self.heads))?.transpose(1, 2)
    }
}
