//! What sets one architecture's Transformer block apart from another's.

use rushlight::nn::{LayerNorm, NormOptions, RotaryEmbedding};
use rushlight::{Result, Tensor};

use crate::activation::Activation;
use crate::config::Config;
use crate::error::ensure;

/// What `transformers` calls the layers of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Names {
    pub qkv: Qkv,
    pub attention_output: &'static str,
    pub attention_norm: &'static str,
    pub up: Up,
    pub down: &'static str,
    pub feed_forward_norm: &'static str,
}

/// Those of one attention branch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AttentionNames {
    pub qkv: Qkv,
    pub output: &'static str,
    pub norm: &'static str,
}

impl Names {
    pub(super) fn attention(&self) -> AttentionNames {
        AttentionNames { qkv: self.qkv, output: self.attention_output, norm: self.attention_norm }
    }
}

/// The projections to queries, keys and values.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Qkv {
    Apart([&'static str; 3]),
    Fused(&'static str),
}

/// The projection into the feed-forward layer.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Up {
    Plain(&'static str),
    /// A gate, and what it multiplies.
    Gated([&'static str; 2]),
    /// The same, as the halves of one projection.
    FusedGated(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum NormKind {
    Layer,
    Rms,
}

#[derive(Clone, Debug)]
pub(crate) struct BlockDesign {
    pub names: Names,
    /// A decoder's attention to its encoder. Its projections must be apart.
    pub cross_attention: Option<AttentionNames>,
    pub width: usize,
    pub heads: usize,
    pub head_dim: usize,
    /// The width inside the feed-forward layer.
    pub hidden: usize,
    pub activation: Activation,
    pub norm_kind: NormKind,
    pub norm: NormOptions,
    /// Whether each branch normalises its input, rather than its sum with the residual stream.
    pub norm_first: bool,
    /// False where the input has just been normalised.
    pub has_attention_norm: bool,
    pub qkv_bias: bool,
    /// Whether the keys alone have none.
    pub omits_key_bias: bool,
    /// Whether the parameters come as key, value, query. An optimizer's state goes by that order.
    pub lists_query_last: bool,
    pub attention_output_bias: bool,
    pub feed_forward_bias: bool,
    /// What multiplies attention's scores, if not `1 / sqrt(head_dim)`.
    pub attention_scale: Option<f64>,
    pub rotary: Option<RotaryEmbedding>,
    /// A query sees only the keys that are fewer than this many positions away.
    pub window: Option<usize>,
    /// The names of the factors that scale each branch, and their first value.
    pub layer_scale: Option<([&'static str; 2], f64)>,
    pub dropouts: Dropouts,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dropouts {
    pub attention_weights: f64,
    pub attention_output: f64,
    pub hidden: f64,
    pub feed_forward_output: f64,
    /// Stochastic depth: drops a whole branch for a sample.
    pub path: f64,
}

impl BlockDesign {
    /// The original Transformer's block, without dropout, on `hidden_size` and
    /// `num_attention_heads`.
    pub fn new(config: &Config, names: Names, hidden: usize) -> Result<Self> {
        let width = config.size("hidden_size")?;
        let heads = config.size("num_attention_heads")?;
        ensure!(
            width.is_multiple_of(heads),
            Format,
            "`num_attention_heads` is {heads}, which does not divide {width} features"
        );
        Ok(Self::with_sizes(names, width, heads, hidden))
    }

    /// The same, for a configuration that has other names for its sizes.
    pub fn with_sizes(names: Names, width: usize, heads: usize, hidden: usize) -> Self {
        Self {
            names,
            cross_attention: None,
            width,
            heads,
            head_dim: width / heads,
            hidden,
            activation: Tensor::relu,
            norm_kind: NormKind::Layer,
            norm: NormOptions::default(),
            norm_first: false,
            has_attention_norm: true,
            qkv_bias: true,
            omits_key_bias: false,
            lists_query_last: false,
            attention_output_bias: true,
            feed_forward_bias: true,
            attention_scale: None,
            rotary: None,
            window: None,
            layer_scale: None,
            dropouts: Dropouts::default(),
        }
    }

    pub fn layer_norm(&self) -> Result<LayerNorm> {
        LayerNorm::with(self.width, self.norm)
    }
}

impl Dropouts {
    /// As BERT has them, and those that copied its keys.
    pub fn read(config: &Config) -> Result<Self> {
        let output = config.get("hidden_dropout_prob")?;
        Ok(Self {
            attention_weights: config.get("attention_probs_dropout_prob")?,
            attention_output: output,
            feed_forward_output: output,
            ..Self::default()
        })
    }
}
