//! Llama: rotary positions, RMS norm, grouped queries and a gated feed-forward layer. Qwen and
//! gpt-oss are [variants](Variant) of it.

use rushlight::nn::{Embedding, GroupedQueryAttention, GroupedQueryOptions, Linear};
use rushlight::nn::{MixtureOfExperts, NormOptions, RMSNorm, SwiGLU};
use rushlight::prelude::*;

use super::{Pass, Sizes, rotary};
use crate::config::Config;
use crate::error::{bail, ensure};
use crate::weights::Weights;

/// What sets an architecture of this family apart.
pub(super) struct Variant {
    pub attention: GroupedQueryOptions,
    /// For each layer, how far back it sees, if not to the start.
    pub windows: Vec<Option<usize>>,
    pub feed_forward: fn(&Config) -> Result<FeedForward>,
    pub norm_eps: f64,
    /// What holds unless the configuration says otherwise.
    pub head_dim: Option<usize>,
    pub rope_theta: f64,
}

pub(super) fn variant(config: &Config) -> Result<Variant> {
    let bias = config.or("attention_bias", false)?;
    Ok(Variant {
        attention: GroupedQueryOptions::default().qkv_bias(bias).output_bias(bias),
        windows: vec![None; config.layers("num_hidden_layers")?],
        feed_forward: FeedForward::dense,
        norm_eps: config.or("rms_norm_eps", 1e-6)?,
        head_dim: None,
        rope_theta: 10_000.0,
    })
}

/// Gives `window` to the layers that `layer_types` names, or else to those that `slides` picks.
pub(super) fn windows(
    config: &Config,
    window: Option<usize>,
    slides: impl Fn(usize) -> bool,
) -> Result<Vec<Option<usize>>> {
    let layers = config.layers("num_hidden_layers")?;
    let Some(kinds) = config.optional::<Vec<String>>("layer_types")? else {
        return Ok((0..layers).map(|layer| window.filter(|_| slides(layer))).collect());
    };
    ensure!(kinds.len() == layers, Format, "{} `layer_types` for {layers} layers", kinds.len());
    let of_kind = |kind: &String| match &**kind {
        "full_attention" => Ok(None),
        "sliding_attention" => Ok(window),
        other => bail!(Unsupported, "the layer type {other:?} is not supported"),
    };
    kinds.iter().map(of_kind).collect()
}

#[derive(Clone, Debug, Module)]
pub(super) struct Llama {
    pub embed_tokens: Embedding,
    layers: Vec<Block>,
    norm: RMSNorm,
}

#[derive(Clone, Debug, Module)]
struct Block {
    input_layernorm: RMSNorm,
    self_attn: GroupedQueryAttention,
    post_attention_layernorm: RMSNorm,
    mlp: FeedForward,
}

#[derive(Clone, Debug, Module)]
pub(super) enum FeedForward {
    Dense(SwiGLU),
    Experts(MixtureOfExperts),
}

impl Llama {
    pub fn new(config: &Config, variant: &Variant) -> Result<(Self, Sizes)> {
        let (width, heads) = (config.size("hidden_size")?, config.size("num_attention_heads")?);
        let sizes = Sizes {
            context: config.size_or("max_position_embeddings", 2048)?,
            layers: variant.windows.len(),
            kv_heads: config.size_or("num_key_value_heads", heads)?,
            head_dim: config.size_or("head_dim", variant.head_dim.unwrap_or(width / heads))?,
            attention_dropout: config.or("attention_dropout", 0.0)?,
        };
        let rotary = rotary::read(config, &sizes, variant.rope_theta)?;
        let attention = variant.attention.clone().head_dim(sizes.head_dim).rotary(&rotary);
        let norm = || RMSNorm::with(width, NormOptions::default().eps(variant.norm_eps));
        let block = |&window: &Option<usize>| {
            let options = attention.clone().sliding_window(window);
            Ok(Block {
                input_layernorm: norm()?,
                self_attn: GroupedQueryAttention::with(width, heads, sizes.kv_heads, options)?,
                post_attention_layernorm: norm()?,
                mlp: (variant.feed_forward)(config)?,
            })
        };
        let vocabulary = config.size("vocab_size")?;
        let embed_tokens = match config.optional("pad_token_id")? {
            Some(padding) => Embedding::with_padding(vocabulary, width, padding)?,
            None => Embedding::new(vocabulary, width)?,
        };
        let layers = variant.windows.iter().map(block).collect::<Result<_>>()?;
        Ok((Self { embed_tokens, layers, norm: norm()? }, sizes))
    }

    pub fn forward(&self, ids: &Tensor, pass: &Pass) -> Result<Tensor> {
        let mut x = self.embed_tokens.forward(ids)?;
        for (number, layer) in self.layers.iter().enumerate() {
            let (normed, options) = (layer.input_layernorm.forward(&x)?, pass.attention(number));
            x = x.try_add(layer.self_attn.forward_with(
                &normed,
                Some(&pass.positions),
                options,
            )?)?;
            x = x.try_add(layer.mlp.forward(&layer.post_attention_layernorm.forward(&x)?)?)?;
        }
        self.norm.forward(&x)
    }

    pub fn projections(&mut self) -> Vec<&mut Linear> {
        let mut all = Vec::new();
        for Block { self_attn: it, mlp, .. } in &mut self.layers {
            all.extend([&mut it.q_proj, &mut it.k_proj, &mut it.v_proj, &mut it.o_proj]);
            if let FeedForward::Dense(it) = mlp {
                all.extend([&mut it.gate_proj, &mut it.up_proj, &mut it.down_proj]);
            }
        }
        all
    }
}

impl FeedForward {
    fn dense(config: &Config) -> Result<Self> {
        config.expect("hidden_act", String::from("silu"))?;
        let (width, hidden) = (config.size("hidden_size")?, config.size("intermediate_size")?);
        let mut mlp = SwiGLU::new(width, hidden)?;
        if config.or("mlp_bias", false)? {
            mlp.gate_proj = Linear::new(width, hidden)?;
            mlp.up_proj = Linear::new(width, hidden)?;
            mlp.down_proj = Linear::new(hidden, width)?;
        }
        Ok(Self::Dense(mlp))
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Dense(layer) => layer.forward(x),
            Self::Experts(layer) => layer.forward(x),
        }
    }
}

/// For Llama, and not its variants, GGUF interleaves the two halves of each head of queries and
/// keys. Putting them back lets an adapter or a saved copy fit the hub's form of the model.
pub(super) fn undo_gguf_permutation(config: &Config, weights: &mut Weights) -> Result<()> {
    if config.get::<String>("model_type")? != "llama" {
        return Ok(());
    }
    let heads = config.size("num_attention_heads")?;
    for (layer, heads) in [("q", heads), ("k", config.size_or("num_key_value_heads", heads)?)] {
        for part in ["weight", "bias"] {
            weights.change(&format!(".{layer}_proj.{part}"), |it| it.regrouped(0, heads, 2));
        }
    }
    Ok(())
}
