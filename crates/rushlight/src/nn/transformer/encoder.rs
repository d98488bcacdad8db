//! Layers of self-attention and a feed-forward part.

use alloc::vec::Vec;

use super::{TransformerOptions, Wiring, cache_for, first_attention};
use crate::context::op;
use crate::nn::{AttentionMasks, AttentionOptions, KvCache};
use crate::nn::{Hooks, Layer, LayerNorm, Linear, Module, MultiheadAttention};
use crate::{Result, Tensor};

/// Self-attention and then a feed-forward part, each with a residual connection and a norm. It
/// takes `[positions, batch, width]`, or that without the batch.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct TransformerEncoderLayer {
    /// The attention.
    pub self_attn: MultiheadAttention,
    /// Into the feed-forward part.
    pub linear1: Linear,
    /// Out of it.
    pub linear2: Linear,
    /// The norm of the attention.
    pub norm1: LayerNorm,
    /// The norm of the feed-forward part.
    pub norm2: LayerNorm,
    wiring: Wiring,
    hooks: Hooks,
}

impl TransformerEncoderLayer {
    /// A layer of `width` features, which are split among `heads`.
    #[track_caller]
    pub fn new(width: usize, heads: usize) -> Result<Self> {
        Self::with(width, heads, TransformerOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(width: usize, heads: usize, options: TransformerOptions) -> Result<Self> {
        op("TransformerEncoderLayer::new", || {
            Ok(Self {
                self_attn: options.attention(width, heads)?,
                linear1: Linear::with_bias(width, options.dim_feedforward, options.bias)?,
                linear2: Linear::with_bias(options.dim_feedforward, width, options.bias)?,
                norm1: options.norm(width)?,
                norm2: options.norm(width)?,
                wiring: options.wiring(),
                hooks: Hooks::default(),
            })
        })
    }

    /// As [`forward`](Layer::forward), with masks.
    #[track_caller]
    pub fn forward_with(&self, input: &Tensor, masks: &AttentionMasks) -> Result<Tensor> {
        op("TransformerEncoderLayer", || self.run(input, masks, AttentionOptions::default()))
    }

    fn run(&self, x: &Tensor, masks: &AttentionMasks, options: AttentionOptions) -> Result<Tensor> {
        let wiring = &self.wiring;
        let attention = &self.self_attn;
        let x = wiring.residual(x, &self.norm1, |x| {
            attention.attend(x, &attention.project_all([x; 3])?, masks, options)
        })?;
        let output = wiring.residual(&x, &self.norm2, |x| {
            wiring.feed_forward(x, [&self.linear1, &self.linear2])
        })?;
        self.hooks.apply(output)
    }
}

impl Layer for TransformerEncoderLayer {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_with(input, &AttentionMasks::default())
    }
}

/// A stack of encoder layers. With causal masks it is a language model's trunk, and can use a cache.
///
/// ```
/// # use rushlight::prelude::*;
/// let options = nn::TransformerOptions::default().dim_feedforward(32).batch_first(true);
/// let model = nn::TransformerEncoder::with(16, 4, 2, options)?;
/// let (cache, masks) = (model.cache(1, 100)?, nn::AttentionMasks::default());
/// let _prompt = model.forward_cached(&Tensor::randn([1, 5, 16])?, &cache, &masks)?;
/// let _next = model.forward_cached(&Tensor::randn([1, 1, 16])?, &cache, &masks)?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct TransformerEncoder {
    /// The layers, in order.
    pub layers: Vec<TransformerEncoderLayer>,
    /// The [final norm](TransformerOptions::final_norm).
    pub norm: Option<LayerNorm>,
    hooks: Hooks,
}

impl TransformerEncoder {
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
        op("TransformerEncoder::new", || {
            let layers = (0..layers).map(|_| TransformerEncoderLayer::with(width, heads, options));
            let norm = options.final_norm.then(|| options.norm(width)).transpose()?;
            Ok(Self { layers: layers.collect::<Result<_>>()?, norm, hooks: Hooks::default() })
        })
    }

    /// As [`forward`](Layer::forward), with masks.
    #[track_caller]
    pub fn forward_with(&self, input: &Tensor, masks: &AttentionMasks) -> Result<Tensor> {
        op("TransformerEncoder", || self.run(input, masks, |_| AttentionOptions::default()))
    }

    /// An empty cache for `batch` sequences of up to `capacity` positions.
    #[track_caller]
    pub fn cache(&self, batch: usize, capacity: usize) -> Result<KvCache> {
        op("TransformerEncoder::cache", || {
            cache_for(self.attention()?, self.layers.len(), batch, capacity)
        })
    }

    /// The causal outputs for the positions that follow those in `cache`, which gains them. The
    /// keys of `masks` span its capacity.
    #[track_caller]
    pub fn forward_cached(
        &self,
        input: &Tensor,
        cache: &KvCache,
        masks: &AttentionMasks,
    ) -> Result<Tensor> {
        op("TransformerEncoder", || {
            let [_, positions] = self.attention()?.batch_and_positions(input)?;
            let output = self.run(input, masks, |i| AttentionOptions::default().cache(cache, i))?;
            cache.advance(positions).map(|()| output)
        })
    }

    fn attention(&self) -> Result<&MultiheadAttention> {
        first_attention(self.layers.first().map(|layer| &layer.self_attn))
    }

    fn run(
        &self,
        input: &Tensor,
        masks: &AttentionMasks,
        options: impl Fn(usize) -> AttentionOptions,
    ) -> Result<Tensor> {
        let mut x = input.clone();
        for (number, layer) in self.layers.iter().enumerate() {
            x = layer.run(&x, masks, options(number))?;
        }
        self.hooks.apply(self.norm.forward(&x)?)
    }
}

impl Layer for TransformerEncoder {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_with(input, &AttentionMasks::default())
    }
}
