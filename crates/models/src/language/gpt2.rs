//! GPT-2: learned positions, layer norm, and one projection for queries, keys and values.

use rushlight::nn::{Dropout, Embedding, Hooks, LayerNorm, Linear, NormOptions};
use rushlight::prelude::*;

use super::{Pass, Sizes};
use crate::activation::{self, Activation};
use crate::config::{Class, Config};
use crate::error::ensure;

pub(super) const GPT2: Class = Class {
    defaults: r#"{
        "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "n_inner": null, "activation_function": "gelu_new", "resid_pdrop": 0.1, "embd_pdrop": 0.1,
        "attn_pdrop": 0.1, "layer_norm_epsilon": 1e-5, "scale_attn_weights": true,
        "scale_attn_by_inverse_layer_idx": false, "add_cross_attention": false,
        "tie_word_embeddings": true
    }"#,
    aliases: &[
        ("hidden_size", "n_embd"),
        ("max_position_embeddings", "n_positions"),
        ("num_attention_heads", "n_head"),
        ("num_hidden_layers", "n_layer"),
    ],
    // Scores are always widened.
    harmless: &["reorder_and_upcast_attn"],
};

pub(super) const TRANSPOSED: [&str; 3] = [".c_attn.weight", ".c_proj.weight", ".c_fc.weight"];

#[derive(Clone, Debug, Module)]
pub(super) struct Gpt2 {
    pub wte: Embedding,
    wpe: Embedding,
    drop: Dropout,
    h: Vec<Block>,
    ln_f: LayerNorm,
    hooks: Hooks,
}

impl Gpt2 {
    pub fn new(config: &Config) -> Result<(Self, Sizes)> {
        let width = config.size("n_embd")?;
        let heads = config.size("n_head")?;
        ensure!(
            width.is_multiple_of(heads),
            Format,
            "{heads} heads do not divide {width} features"
        );
        let sizes = Sizes {
            context: config.size("n_positions")?,
            short_context: None,
            layers: config.layers("n_layer")?,
            width,
            heads,
            kv_heads: heads,
            head_dim: width / heads,
            attention_dropout: config.get("attn_pdrop")?,
            is_causal: config.or("is_causal", true)?,
            logit_cap: None,
            balance: None,
        };
        let block = |layer| Block::new(config, &sizes, layer);
        let model = Self {
            wte: Embedding::new(config.size("vocab_size")?, width)?,
            wpe: Embedding::new(sizes.context, width)?,
            drop: Dropout::new(config.get("embd_pdrop")?),
            h: (0..sizes.layers).map(block).collect::<Result<_>>()?,
            ln_f: norm(config, width)?,
            hooks: Hooks::default(),
        };
        Ok((model, sizes))
    }

    pub fn forward(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let embedded = self.wte.forward(ids)?.try_add(self.wpe.forward(&pass.positions)?)?;
        let mut x = self.drop.forward(&embedded)?;
        for (layer, block) in self.h.iter().enumerate() {
            pass.recorder.state(&x);
            x = block.forward(&x, layer, pass)?;
        }
        self.hooks.apply(self.ln_f.forward(&x)?)
    }

    pub fn layers(&mut self) -> (Vec<&mut Embedding>, Vec<&mut Linear>) {
        let mut all = Vec::new();
        for Block { attn, mlp, .. } in &mut self.h {
            all.extend([&mut attn.c_attn, &mut attn.c_proj, &mut mlp.c_fc, &mut mlp.c_proj]);
        }
        (vec![&mut self.wte, &mut self.wpe], all)
    }
}

fn norm(config: &Config, width: usize) -> Result<LayerNorm> {
    LayerNorm::with(width, NormOptions::default().eps(config.get("layer_norm_epsilon")?))
}

#[derive(Clone, Debug, Module)]
struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: Mlp,
    hooks: Hooks,
}

impl Block {
    fn new(config: &Config, sizes: &Sizes, layer: usize) -> Result<Self> {
        Ok(Self {
            ln_1: norm(config, sizes.width)?,
            attn: Attention::new(config, sizes, layer)?,
            ln_2: norm(config, sizes.width)?,
            mlp: Mlp::new(config, sizes.width)?,
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, x: &Tensor, layer: usize, pass: &mut Pass) -> Result<Tensor> {
        let x = x.try_add(self.attn.forward(&self.ln_1.forward(x)?, layer, pass)?)?;
        let x = x.try_add(self.mlp.forward(&self.ln_2.forward(&x)?)?)?;
        self.hooks.apply(x)
    }
}

#[derive(Clone, Debug, Module)]
struct Attention {
    c_attn: Linear,
    c_proj: Linear,
    resid_dropout: Dropout,
    heads: usize,
    scale: f64,
    hooks: Hooks,
}

impl Attention {
    fn new(config: &Config, sizes: &Sizes, layer: usize) -> Result<Self> {
        let &Sizes { width, heads, head_dim, .. } = sizes;
        let mut scale = 1.0;
        if config.or("scale_attn_weights", false)? {
            scale /= (head_dim as f64).sqrt();
        }
        if config.or("scale_attn_by_inverse_layer_idx", false)? {
            scale /= (layer + 1) as f64;
        }
        Ok(Self {
            c_attn: Linear::new(width, 3 * width)?,
            c_proj: Linear::new(width, width)?,
            resid_dropout: Dropout::new(config.get("resid_pdrop")?),
            heads,
            scale,
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, x: &Tensor, layer: usize, pass: &mut Pass) -> Result<Tensor> {
        let qkv = self.c_attn.forward(x)?.unflatten(2, (3, self.heads, -1))?;
        let q = qkv.select(2, 0)?.transpose(1, 2)?;
        let k = qkv.select(2, 1)?.transpose(1, 2)?;
        let v = qkv.select(2, 2)?.transpose(1, 2)?;
        let options = pass.attention(layer).scale(self.scale);
        let mixed = pass.recorder.attend([&q, &k, &v], options)?;
        let output = self.c_proj.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)?;
        self.hooks.apply(self.resid_dropout.forward(&output)?)
    }
}

#[derive(Clone, Debug, Module)]
struct Mlp {
    c_fc: Linear,
    c_proj: Linear,
    #[module(skip)]
    activation: Activation,
    dropout: Dropout,
    hooks: Hooks,
}

impl Mlp {
    fn new(config: &Config, width: usize) -> Result<Self> {
        let hidden = config.size_or("n_inner", 4 * width)?;
        Ok(Self {
            c_fc: Linear::new(width, hidden)?,
            c_proj: Linear::new(hidden, width)?,
            activation: activation::read(config, "activation_function")?,
            dropout: Dropout::new(config.get("resid_pdrop")?),
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden = (self.activation)(&self.c_fc.forward(x)?);
        self.hooks.apply(self.dropout.forward(&self.c_proj.forward(&hidden)?)?)
    }
}
