//! The encoder and decoder of the original Transformer, as PyTorch has them.

mod decoder;
mod encoder;

pub use decoder::{TransformerDecoder, TransformerDecoderLayer};
pub use encoder::{TransformerEncoder, TransformerEncoderLayer};

use super::{AttentionMasks, Dropout, Hooks, KvCache, Layer, LayerNorm, Linear, Module};
use super::{MultiheadAttention, MultiheadOptions, NormOptions, init};
use crate::context::op;
use crate::error::bail;
use crate::options::setters;
use crate::{Result, Tensor};

/// The options of the Transformer's layers and stacks.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TransformerOptions {
    dim_feedforward: usize,
    dropout: f64,
    activation: fn(&Tensor) -> Tensor,
    layer_norm_eps: f64,
    batch_first: bool,
    norm_first: bool,
    bias: bool,
    final_norm: bool,
}

impl Default for TransformerOptions {
    fn default() -> Self {
        Self {
            dim_feedforward: 2048,
            dropout: 0.1,
            activation: Tensor::relu,
            layer_norm_eps: 1e-5,
            batch_first: false,
            norm_first: false,
            bias: true,
            final_norm: false,
        }
    }
}

setters! { TransformerOptions:
    /// The hidden width of the feed-forward part: 2048.
    dim_feedforward: usize;
    /// The dropout while training: 0.1.
    dropout: f64;
    /// The activation of the feed-forward part: [`Tensor::relu`].
    activation: fn(&Tensor) -> Tensor;
    /// The epsilon of the norms: 1e-5.
    layer_norm_eps: f64;
    /// Makes inputs and outputs `[batch, positions, width]`.
    batch_first: bool;
    /// Normalises the input of each part, rather than the sum of its input and output.
    norm_first: bool;
    /// Whether linear layers and norms have biases, as by default.
    bias: bool;
    /// Ends a stack with one more norm. Those of a whole [`Transformer`] always have it.
    final_norm: bool;
}

impl TransformerOptions {
    fn attention(&self, width: usize, heads: usize) -> Result<MultiheadAttention> {
        let options = MultiheadOptions::default().dropout(self.dropout).bias(self.bias);
        MultiheadAttention::with(width, heads, options.batch_first(self.batch_first))
    }

    fn norm(&self, width: usize) -> Result<LayerNorm> {
        LayerNorm::with(width, NormOptions::default().eps(self.layer_norm_eps).bias(self.bias))
    }

    fn wiring(&self) -> Wiring {
        let norm_first = self.norm_first;
        let activation = self.activation;
        Wiring { norm_first, activation, dropout: Dropout::new(self.dropout) }
    }
}

/// What both kinds of layer do around their weights.
#[derive(Clone, Debug, Module)]
struct Wiring {
    norm_first: bool,
    #[module(skip)]
    activation: fn(&Tensor) -> Tensor,
    dropout: Dropout,
}

impl Wiring {
    fn residual(
        &self,
        x: &Tensor,
        norm: &LayerNorm,
        part: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if self.norm_first {
            x.try_add(self.dropout.forward(&part(&norm.forward(x)?)?)?)
        } else {
            norm.forward(&x.try_add(self.dropout.forward(&part(x)?)?)?)
        }
    }

    fn feed_forward(&self, x: &Tensor, [up, down]: [&Linear; 2]) -> Result<Tensor> {
        down.forward(&self.dropout.forward(&(self.activation)(&up.forward(x)?))?)
    }
}

/// The self-attention of a stack's `first` layer, which stands for them all.
fn first_attention(first: Option<&MultiheadAttention>) -> Result<&MultiheadAttention> {
    let Some(first) = first else { bail!(Argument, "a stack of no layers has nothing to cache") };
    Ok(first)
}

/// A cache for `layers` like `attention`, with the dtype and device of its weights.
fn cache_for(
    attention: &MultiheadAttention,
    layers: usize,
    batch: usize,
    capacity: usize,
) -> Result<KvCache> {
    let weight = &attention.out_proj.weight;
    let shape = attention.cache_shape(batch, capacity);
    weight.device().scope(|| KvCache::new(layers, shape, weight.dtype()))
}

/// An encoder and a decoder. For a cache, or another mask on the memory, call those two yourself.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Transformer {
    /// Reads the source.
    pub encoder: TransformerEncoder,
    /// Reads the target and the encoder's output.
    pub decoder: TransformerDecoder,
    hooks: Hooks,
}

impl Transformer {
    /// Stacks with these numbers of `layers`, every matrix drawn by Xavier's scheme.
    #[track_caller]
    pub fn new(width: usize, heads: usize, layers: [usize; 2]) -> Result<Self> {
        Self::with(width, heads, layers, TransformerOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(
        width: usize,
        heads: usize,
        [encoder_layers, decoder_layers]: [usize; 2],
        options: TransformerOptions,
    ) -> Result<Self> {
        op("Transformer::new", || {
            let options = options.final_norm(true);
            let model = Self {
                encoder: TransformerEncoder::with(width, heads, encoder_layers, options)?,
                decoder: TransformerDecoder::with(width, heads, decoder_layers, options)?,
                hooks: Hooks::default(),
            };
            let drawn = |weight: &&crate::Variable| weight.shape().len() > 1 && !init::is_skipped();
            for weight in model.parameters().iter().filter(drawn) {
                weight.set(&init::xavier_uniform(weight.shape(), 1.0)?)?;
            }
            Ok(model)
        })
    }

    /// The decoder's output. The source's [padding](AttentionMasks::key_padding_mask) is hidden
    /// from the decoder too. The `target_masks` are usually [causal](AttentionMasks::is_causal).
    #[track_caller]
    pub fn forward(
        &self,
        source: &Tensor,
        target: &Tensor,
        source_masks: &AttentionMasks,
        target_masks: &AttentionMasks,
    ) -> Result<Tensor> {
        op("Transformer", || {
            let memory = self.encoder.forward_with(source, source_masks)?;
            let output = self.decoder.forward(
                target,
                &memory,
                target_masks,
                &source_masks.padding_only(),
            )?;
            self.hooks.apply(output)
        })
    }
}
