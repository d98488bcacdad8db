//! Layers that also attend to an encoder's output, the *memory*.

use alloc::vec::Vec;

use super::{TransformerOptions, Wiring, cache_for, first_attention};
use crate::context::op;
use crate::error::ensure;
use crate::nn::{AttentionMasks, AttentionOptions, KvCache};
use crate::nn::{Hooks, Layer, LayerNorm, Linear, Module, MultiheadAttention};
use crate::{Result, Tensor, Variable, no_grad};

/// Self-attention, attention to the memory, and a feed-forward part, each with a residual
/// connection and a norm.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct TransformerDecoderLayer {
    /// The attention to the target itself.
    pub self_attn: MultiheadAttention,
    /// The attention to the memory.
    pub multihead_attn: MultiheadAttention,
    /// Into the feed-forward part.
    pub linear1: Linear,
    /// Out of it.
    pub linear2: Linear,
    /// The norm of the self-attention.
    pub norm1: LayerNorm,
    /// The norm of the attention to the memory.
    pub norm2: LayerNorm,
    /// The norm of the feed-forward part.
    pub norm3: LayerNorm,
    wiring: Wiring,
    hooks: Hooks,
}

impl TransformerDecoderLayer {
    /// A layer of `width` features, which are split among `heads`.
    #[track_caller]
    pub fn new(width: usize, heads: usize) -> Result<Self> {
        Self::with(width, heads, TransformerOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(width: usize, heads: usize, options: TransformerOptions) -> Result<Self> {
        op("TransformerDecoderLayer::new", || {
            Ok(Self {
                self_attn: options.attention(width, heads)?,
                multihead_attn: options.attention(width, heads)?,
                linear1: Linear::with_bias(width, options.dim_feedforward, options.bias)?,
                linear2: Linear::with_bias(options.dim_feedforward, width, options.bias)?,
                norm1: options.norm(width)?,
                norm2: options.norm(width)?,
                norm3: options.norm(width)?,
                wiring: options.wiring(),
                hooks: Hooks::default(),
            })
        })
    }

    /// The output for each position of `target`. It and `memory` are `[positions, batch, width]`,
    /// or lack the batch.
    #[track_caller]
    pub fn forward(
        &self,
        target: &Tensor,
        memory: &Tensor,
        target_masks: &AttentionMasks,
        memory_masks: &AttentionMasks,
    ) -> Result<Tensor> {
        op("TransformerDecoderLayer", || {
            let found = memory.shape();
            let expected = target.shape();
            let alike = found.len() == expected.len();
            ensure!(
                alike,
                Shape,
                "the memory {found:?} and the target {expected:?} must both have a batch, or neither"
            );
            let masks = [target_masks, memory_masks];
            self.run(target, self.keys_and_values(memory)?, masks, AttentionOptions::default())
        })
    }

    fn keys_and_values(&self, memory: &Tensor) -> Result<[Tensor; 2]> {
        Ok([self.multihead_attn.project(memory, 1)?, self.multihead_attn.project(memory, 2)?])
    }

    fn run(
        &self,
        x: &Tensor,
        [keys, values]: [Tensor; 2],
        [target_masks, memory_masks]: [&AttentionMasks; 2],
        options: AttentionOptions,
    ) -> Result<Tensor> {
        let wiring = &self.wiring;
        let own = &self.self_attn;
        let other = &self.multihead_attn;
        let [batch, _] = own.batch_and_positions(x)?;
        let remembered = keys.shape()[0];
        ensure!(
            batch == remembered,
            Shape,
            "a batch of {batch} targets, but of {remembered} memories"
        );
        let x = wiring.residual(x, &self.norm1, |x| {
            own.attend(x, &own.project_all([x; 3])?, target_masks, options)
        })?;
        let x = wiring.residual(&x, &self.norm2, |x| {
            let operands = [other.project(x, 0)?, keys, values];
            other.attend(x, &operands, memory_masks, AttentionOptions::default())
        })?;
        let output = wiring.residual(&x, &self.norm3, |x| {
            wiring.feed_forward(x, [&self.linear1, &self.linear2])
        })?;
        self.hooks.apply(output)
    }
}

/// A stack of decoder layers.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct TransformerDecoder {
    /// The layers, in order.
    pub layers: Vec<TransformerDecoderLayer>,
    /// The [final norm](TransformerOptions::final_norm).
    pub norm: Option<LayerNorm>,
    hooks: Hooks,
}

impl TransformerDecoder {
    /// A stack of `layers`. Unlike PyTorch's, which are copies of one, each is drawn anew.
    #[track_caller]
    pub fn new(width: usize, heads: usize, layers: usize) -> Result<Self> {
        Self::with(width, heads, layers, TransformerOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(
        width: usize,
        heads: usize,
        layers: usize,
        options: TransformerOptions,
    ) -> Result<Self> {
        op("TransformerDecoder::new", || {
            let layers = (0..layers).map(|_| TransformerDecoderLayer::with(width, heads, options));
            let norm = options.final_norm.then(|| options.norm(width)).transpose()?;
            Ok(Self { layers: layers.collect::<Result<_>>()?, norm, hooks: Hooks::default() })
        })
    }

    /// As [`TransformerDecoderLayer::forward`].
    #[track_caller]
    pub fn forward(
        &self,
        target: &Tensor,
        memory: &Tensor,
        target_masks: &AttentionMasks,
        memory_masks: &AttentionMasks,
    ) -> Result<Tensor> {
        op("TransformerDecoder", || {
            let mut x = target.clone();
            for layer in &self.layers {
                x = layer.forward(&x, memory, target_masks, memory_masks)?;
            }
            self.hooks.apply(self.norm.forward(&x)?)
        })
    }

    /// A cache for up to `capacity` positions of target. It holds what the layers make of
    /// `memory`, so that no step computes that again.
    #[track_caller]
    pub fn cache(&self, memory: &Tensor, capacity: usize) -> Result<KvCache> {
        op("TransformerDecoder::cache", || {
            let [batch, _] = self.attention()?.batch_and_positions(memory)?;
            let mut cache = cache_for(self.attention()?, self.layers.len(), batch, capacity)?;
            for layer in &self.layers {
                let [keys, values] =
                    no_grad(|| layer.keys_and_values(memory))?.map(Variable::buffer);
                cache.memory.push([keys?, values?]);
            }
            Ok(cache)
        })
    }

    /// Empties `cache` and gives it another `memory` of the same shape, so that a compiled step
    /// that uses it can be kept.
    #[track_caller]
    pub fn restart(&self, cache: &KvCache, memory: &Tensor) -> Result<()> {
        op("TransformerDecoder::restart", || {
            for (layer, stores) in self.layers.iter().zip(self.memory_of(cache)?) {
                let projected = no_grad(|| layer.keys_and_values(memory))?;
                for (store, new) in stores.iter().zip(&projected) {
                    store.set(new)?;
                }
            }
            cache.truncate(0)
        })
    }

    /// The causal outputs for the positions that follow those in `cache`, which gains them. The
    /// keys of `target_masks` span its capacity.
    #[track_caller]
    pub fn forward_cached(
        &self,
        target: &Tensor,
        cache: &KvCache,
        target_masks: &AttentionMasks,
        memory_masks: &AttentionMasks,
    ) -> Result<Tensor> {
        op("TransformerDecoder", || {
            ensure!(
                memory_masks.is_causal != Some(true),
                Argument,
                "with a cache, attention to the memory cannot be causal; give each step an `attn_mask`"
            );
            let [_, positions] = self.attention()?.batch_and_positions(target)?;
            let mut x = target.clone();
            for (i, (layer, stores)) in self.layers.iter().zip(self.memory_of(cache)?).enumerate() {
                let options = AttentionOptions::default().cache(cache, i);
                let projected = stores.each_ref().map(Variable::get);
                x = layer.run(&x, projected, [target_masks, memory_masks], options)?;
            }
            let output = self.hooks.apply(self.norm.forward(&x)?)?;
            cache.advance(positions).map(|()| output)
        })
    }

    fn attention(&self) -> Result<&MultiheadAttention> {
        first_attention(self.layers.first().map(|layer| &layer.self_attn))
    }

    fn memory_of<'a>(&self, cache: &'a KvCache) -> Result<&'a [[Variable; 2]]> {
        let fits = cache.memory.len() == self.layers.len();
        ensure!(fits, Argument, "the cache must come from this decoder's `cache`");
        Ok(&cache.memory)
    }
}
