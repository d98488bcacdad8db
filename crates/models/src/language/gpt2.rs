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
        let (width, heads) = (config.size("n_embd")?, config.size("n_head")?);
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
        let block = |number| Block::new(config, &sizes, number);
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
        for (number, block) in self.h.iter().enumerate() {
            pass.recorder.state(&x);
            x = block.forward(&x, number, pass)?;
        }
        self.hooks.apply(self.ln_f.forward(&x)?)
    }

    pub fn layers(&mut self) -> (Vec<&mut Embedding>, Vec<&mut Linear>) {
        let mut all = Vec::new();
        for Block { qkv, output, up, down, .. } in &mut self.h {
            all.extend([qkv, output, up, down]);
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
    #[module(rename = "attn.c_attn")]
    qkv: Linear,
    #[module(rename = "attn.c_proj")]
    output: Linear,
    #[module(rename = "attn.hooks")]
    attended: Hooks,
    ln_2: LayerNorm,
    #[module(rename = "mlp.c_fc")]
    up: Linear,
    #[module(rename = "mlp.c_proj")]
    down: Linear,
    #[module(rename = "mlp.hooks")]
    fed: Hooks,
    dropout: Dropout,
    #[module(skip)]
    activation: Activation,
    heads: usize,
    scale: f64,
    hooks: Hooks,
}

impl Block {
    fn new(config: &Config, sizes: &Sizes, number: usize) -> Result<Self> {
        let &Sizes { width, heads, head_dim, .. } = sizes;
        let mut scale = 1.0;
        if config.or("scale_attn_weights", false)? {
            scale /= (head_dim as f64).sqrt();
        }
        if config.or("scale_attn_by_inverse_layer_idx", false)? {
            scale /= (number + 1) as f64;
        }
        let hidden = config.size_or("n_inner", 4 * width)?;
        Ok(Self {
            ln_1: norm(config, width)?,
            qkv: Linear::new(width, 3 * width)?,
            output: Linear::new(width, width)?,
            attended: Hooks::default(),
            ln_2: norm(config, width)?,
            up: Linear::new(width, hidden)?,
            down: Linear::new(hidden, width)?,
            fed: Hooks::default(),
            dropout: Dropout::new(config.get("resid_pdrop")?),
            activation: activation::read(config, "activation_function")?,
            heads,
            scale,
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, x: &Tensor, number: usize, pass: &mut Pass) -> Result<Tensor> {
        let qkv = self.qkv.forward(&self.ln_1.forward(x)?)?.unflatten(2, (3, self.heads, -1))?;
        let [q, k, v] = [0, 1, 2].map(|part| qkv.select(2, part)?.transpose(1, 2));
        let options = pass.attention(number).scale(self.scale);
        let mixed = pass.recorder.attend([&q?, &k?, &v?], options)?;
        let attended = self.output.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)?;
        let x = x.try_add(self.attended.apply(self.dropout.forward(&attended)?)?)?;
        let hidden = (self.activation)(&self.up.forward(&self.ln_2.forward(&x)?)?);
        let fed = self.fed.apply(self.dropout.forward(&self.down.forward(&hidden)?)?)?;
        self.hooks.apply(x.try_add(fed)?)
    }
}
