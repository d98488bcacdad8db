//! Llama: rotary positions, RMS norm, grouped queries and a gated feed-forward layer. The other
//! architectures, apart from GPT-2, are [variants](Variant) of it.

use rushlight::nn::{Dropout, Embedding, Hooks, Linear, NormOptions, RMSNorm};
use rushlight::prelude::*;

use super::attention::Attention;
use super::feed_forward::{Balance, FeedForward};
use super::rotary::{self, Rotary};
use super::{Pass, Sizes};
use crate::config::{Class, Config};
use crate::error::{bail, ensure};
use crate::labels::widened;
use crate::tokens;

/// What the whole family has, with Llama's defaults.
pub(super) const FAMILY: Class = Class {
    defaults: r#"{
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": null,
        "head_dim": null, "hidden_act": "silu", "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6, "attention_dropout": 0, "pad_token_id": null,
        "tie_word_embeddings": false, "rope_parameters": null, "rope_scaling": null,
        "rope_theta": 10000, "partial_rotary_factor": null, "original_max_position_embeddings": null
    }"#,
    aliases: &[],
    harmless: &[],
};

pub(super) const LLAMA: Class = Class {
    defaults: r#"{"attention_bias": false, "mlp_bias": false}"#,
    aliases: &[],
    harmless: &[],
};

/// What sets an architecture of this family apart.
pub(super) struct Variant {
    pub qkv_bias: bool,
    pub output_bias: bool,
    pub fuses_qkv: bool,
    pub qk_norm: bool,
    pub sinks: bool,
    pub attention_scale: Option<f64>,
    pub is_causal: bool,
    /// For each layer, how far back it sees, if not to the start.
    pub windows: Vec<Option<usize>>,
    pub rotary: Rotary,
    /// For the layers with a window, if they have their own.
    pub local_rotary: Option<Rotary>,
    /// Makes the layer of that number.
    pub feed_forward: fn(&Config, usize) -> Result<FeedForward>,
    pub balance: Option<Balance>,
    pub norm_eps: f64,
    /// Whether a norm multiplies by one more than its weight.
    pub offsets_norms: bool,
    /// Whether each branch is also normalised before it is added.
    pub norms_outputs: bool,
    pub residual_dropout: f64,
    pub embedding_scale: Option<f64>,
    pub logit_cap: Option<f64>,
}

impl Variant {
    /// With none of the optional parts.
    pub fn plain(config: &Config) -> Result<Self> {
        Self::with_rotary(config, rotary::read(config, rotary::parameters(config)?, false)?)
    }

    pub fn with_rotary(config: &Config, rotary: Rotary) -> Result<Self> {
        Ok(Self {
            qkv_bias: false,
            output_bias: false,
            fuses_qkv: false,
            qk_norm: false,
            sinks: false,
            attention_scale: None,
            is_causal: config.or("is_causal", true)?,
            windows: vec![None; config.layers("num_hidden_layers")?],
            rotary,
            local_rotary: None,
            feed_forward: |config, _| FeedForward::dense(config, "hidden_act", false),
            balance: None,
            norm_eps: config.get("rms_norm_eps")?,
            offsets_norms: false,
            norms_outputs: false,
            residual_dropout: 0.0,
            embedding_scale: None,
            logit_cap: None,
        })
    }

    pub fn with_attention_bias(self, config: &Config) -> Result<Self> {
        let bias = config.or("attention_bias", false)?;
        Ok(Self { qkv_bias: bias, output_bias: bias, ..self })
    }
}

pub(super) fn variant(config: &Config) -> Result<Variant> {
    Ok(Variant {
        feed_forward: |config, _| {
            FeedForward::dense(config, "hidden_act", config.or("mlp_bias", false)?)
        },
        ..Variant::plain(config)?.with_attention_bias(config)?
    })
}

pub(super) fn head_dim(config: &Config) -> Result<usize> {
    config.size_or("head_dim", config.size("hidden_size")? / config.size("num_attention_heads")?)
}

pub(super) fn sliding_window(config: &Config) -> Result<Option<usize>> {
    config.value("sliding_window").map(|_| config.size("sliding_window")).transpose()
}

/// Gives `window` to the layers that `layer_types` names, or else to those that `slides` picks.
pub(super) fn windows(
    config: &Config,
    window: Option<usize>,
    slides: impl Fn(usize) -> bool,
) -> Result<Vec<Option<usize>>> {
    let layers = config.layers("num_hidden_layers")?;
    let Some(kinds) = config.optional::<Vec<String>>("layer_types")? else {
        return Ok((0..layers).map(|layer| if slides(layer) { window } else { None }).collect());
    };
    ensure!(kinds.len() == layers, Format, "{} `layer_types` for {layers} layers", kinds.len());
    let of_kind = |kind: &String| match &**kind {
        "full_attention" => Ok(None),
        "sliding_attention" => Ok(window),
        other => bail!(Unsupported, "`layer_types` has {other:?}, which is not supported"),
    };
    kinds.iter().map(of_kind).collect()
}

#[derive(Clone, Debug, Module)]
pub(super) struct Llama {
    pub embed_tokens: Embedding,
    /// They come after the scale.
    #[module(rename = "embed_tokens.hooks")]
    embedded: Hooks,
    layers: Vec<Block>,
    norm: Norm,
    embedding_scale: Option<f64>,
    hooks: Hooks,
}

#[derive(Clone, Debug, Module)]
struct Block {
    input_layernorm: Norm,
    self_attn: Attention,
    post_attention_layernorm: Norm,
    mlp: FeedForward,
    #[module(rename = "mlp.hooks")]
    mlp_hooks: Hooks,
    #[module(flatten)]
    around_mlp: Option<Sandwich>,
    dropout: Dropout,
    hooks: Hooks,
}

/// With these, `post_attention_layernorm` acts on attention's output, and not on the sum after it.
#[derive(Clone, Debug, Module)]
struct Sandwich {
    pre_feedforward_layernorm: Norm,
    post_feedforward_layernorm: Norm,
}

impl Llama {
    pub fn new(config: &Config, variant: &Variant) -> Result<(Self, Sizes)> {
        let width = config.size("hidden_size")?;
        let heads = config.size("num_attention_heads")?;
        let sizes = Sizes {
            context: variant.rotary.context,
            short_context: variant.rotary.short_context(),
            layers: variant.windows.len(),
            width,
            heads,
            kv_heads: config.size_or("num_key_value_heads", heads)?,
            head_dim: head_dim(config)?,
            attention_dropout: config.or("attention_dropout", 0.0)?,
            is_causal: variant.is_causal,
            logit_cap: variant.logit_cap,
            balance: variant.balance,
        };
        let embed_tokens = tokens::embedding(config, width)?;
        let block = |layer| Block::new(config, variant, &sizes, layer);
        let model = Self {
            embed_tokens,
            embedded: Hooks::default(),
            layers: (0..sizes.layers).map(block).collect::<Result<_>>()?,
            norm: Norm::new(variant, width)?,
            embedding_scale: variant.embedding_scale,
            hooks: Hooks::default(),
        };
        Ok((model, sizes))
    }

    pub fn forward(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let mut x = self.embed_tokens.forward(ids)?;
        if let Some(scale) = self.embedding_scale {
            x = x.try_mul(scale)?;
        }
        x = self.embedded.apply(x)?;
        for (layer, block) in self.layers.iter().enumerate() {
            pass.recorder.state(&x);
            x = block.forward(&x, layer, pass)?;
        }
        self.hooks.apply(self.norm.forward(&x)?)
    }

    pub fn layers(&mut self) -> (Vec<&mut Embedding>, Vec<&mut Linear>) {
        let mut all = Vec::new();
        for block in &mut self.layers {
            all.extend(block.self_attn.projections());
            all.extend(block.mlp.projections());
        }
        (vec![&mut self.embed_tokens], all)
    }
}

impl Block {
    fn new(config: &Config, variant: &Variant, sizes: &Sizes, layer: usize) -> Result<Self> {
        let norm = || Norm::new(variant, sizes.width);
        let mut around_mlp = None;
        if variant.norms_outputs {
            around_mlp = Some(Sandwich {
                pre_feedforward_layernorm: norm()?,
                post_feedforward_layernorm: norm()?,
            });
        }
        Ok(Self {
            input_layernorm: norm()?,
            self_attn: Attention::new(variant, sizes, variant.windows[layer])?,
            post_attention_layernorm: norm()?,
            mlp: (variant.feed_forward)(config, layer)?,
            mlp_hooks: Hooks::default(),
            around_mlp,
            dropout: Dropout::new(variant.residual_dropout),
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, x: &Tensor, layer: usize, pass: &mut Pass) -> Result<Tensor> {
        let normed = self.input_layernorm.forward(x)?;
        let attended = self.self_attn.forward(&normed, layer, pass)?;
        let output = if let Some(norms) = &self.around_mlp {
            let x = x.try_add(self.post_attention_layernorm.forward(&attended)?)?;
            let normed = norms.pre_feedforward_layernorm.forward(&x)?;
            let change = self.mlp_hooks.apply(self.mlp.forward(&normed, pass)?)?;
            x.try_add(norms.post_feedforward_layernorm.forward(&change)?)?
        } else {
            let x = x.try_add(self.dropout.forward(&attended)?)?;
            let normed = self.post_attention_layernorm.forward(&x)?;
            let change = self.mlp_hooks.apply(self.mlp.forward(&normed, pass)?)?;
            x.try_add(self.dropout.forward(&change)?)?
        };
        self.hooks.apply(output)
    }
}

#[derive(Clone, Debug, Module)]
pub(super) struct Norm {
    #[module(flatten)]
    plain: RMSNorm,
    eps: f64,
    is_offset: bool,
    hooks: Hooks,
}

impl Norm {
    pub fn new(variant: &Variant, width: usize) -> Result<Self> {
        let plain = RMSNorm::with(width, NormOptions::default().eps(variant.norm_eps))?;
        Ok(Self {
            plain,
            eps: variant.norm_eps,
            is_offset: variant.offsets_norms,
            hooks: Hooks::default(),
        })
    }
}

impl Layer for Norm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let normed = match &self.plain.weight {
            Some(weight) if self.is_offset => {
                // A half type would lose most of a small weight in the sum.
                let wide = widened(x)?;
                let scale = weight.get().to(wide.dtype())?.try_add(1.0)?;
                wide.rms_norm(scale.shape(), Some(&scale), Some(self.eps))?.to(x.dtype())?
            }
            _ => self.plain.forward(x)?,
        };
        self.hooks.apply(normed)
    }
}
