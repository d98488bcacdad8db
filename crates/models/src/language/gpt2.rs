//! GPT-2: learned positions, layer norm, and one projection for queries, keys and values.

use rushlight::nn::{AttentionOptions, Dropout, Embedding, LayerNorm, Linear, NormOptions};
use rushlight::prelude::*;

use super::{Pass, Sizes};
use crate::activation::{self, Activation};
use crate::config::Config;
use crate::error::ensure;

pub(super) const TRANSPOSED: [&str; 3] = [".c_attn.weight", ".c_proj.weight", ".c_fc.weight"];

#[derive(Clone, Debug, Module)]
pub(super) struct Gpt2 {
    pub wte: Embedding,
    wpe: Embedding,
    drop: Dropout,
    h: Vec<Block>,
    ln_f: LayerNorm,
}

impl Gpt2 {
    pub fn new(config: &Config) -> Result<(Self, Sizes)> {
        config.expect("scale_attn_weights", true)?;
        config.expect("scale_attn_by_inverse_layer_idx", false)?;
        let (width, heads) = (config.size("n_embd")?, config.size("n_head")?);
        ensure!(
            width.is_multiple_of(heads),
            Format,
            "{heads} heads do not divide {width} features"
        );
        let sizes = Sizes {
            context: config.size_or("n_positions", 1024)?,
            layers: config.layers("n_layer")?,
            kv_heads: heads,
            head_dim: width / heads,
            attention_dropout: config.or("attn_pdrop", 0.1)?,
        };
        let model = Self {
            wte: Embedding::new(config.size("vocab_size")?, width)?,
            wpe: Embedding::new(sizes.context, width)?,
            drop: Dropout::new(config.or("embd_pdrop", 0.1)?),
            h: (0..sizes.layers)
                .map(|_| Block::new(config, width, heads))
                .collect::<Result<_>>()?,
            ln_f: norm(config, width)?,
        };
        Ok((model, sizes))
    }

    pub fn forward(&self, ids: &Tensor, pass: &Pass) -> Result<Tensor> {
        let embedded = self.wte.forward(ids)?.try_add(self.wpe.forward(&pass.positions)?)?;
        let mut x = self.drop.forward(&embedded)?;
        for (number, block) in self.h.iter().enumerate() {
            x = block.forward(&x, pass.attention(number))?;
        }
        self.ln_f.forward(&x)
    }

    pub fn projections(&mut self) -> Vec<&mut Linear> {
        let blocks = self.h.iter_mut();
        blocks.flat_map(|it| [&mut it.qkv, &mut it.output, &mut it.up, &mut it.down]).collect()
    }
}

fn norm(config: &Config, width: usize) -> Result<LayerNorm> {
    LayerNorm::with(width, NormOptions::default().eps(config.or("layer_norm_epsilon", 1e-5)?))
}

#[derive(Clone, Debug, Module)]
struct Block {
    ln_1: LayerNorm,
    #[module(rename = "attn.c_attn")]
    qkv: Linear,
    #[module(rename = "attn.c_proj")]
    output: Linear,
    ln_2: LayerNorm,
    #[module(rename = "mlp.c_fc")]
    up: Linear,
    #[module(rename = "mlp.c_proj")]
    down: Linear,
    dropout: Dropout,
    #[module(skip)]
    activation: Activation,
    heads: usize,
}

impl Block {
    fn new(config: &Config, width: usize, heads: usize) -> Result<Self> {
        let hidden = config.size_or("n_inner", 4 * width)?;
        Ok(Self {
            ln_1: norm(config, width)?,
            qkv: Linear::new(width, 3 * width)?,
            output: Linear::new(width, width)?,
            ln_2: norm(config, width)?,
            up: Linear::new(width, hidden)?,
            down: Linear::new(hidden, width)?,
            dropout: Dropout::new(config.or("resid_pdrop", 0.1)?),
            activation: activation::named(&config.text_or("activation_function", "gelu_new")?)?,
            heads,
        })
    }

    fn forward(&self, x: &Tensor, attention: AttentionOptions) -> Result<Tensor> {
        let qkv = self.qkv.forward(&self.ln_1.forward(x)?)?.unflatten(2, (3, self.heads, -1))?;
        let [q, k, v] = [0, 1, 2].map(|part| qkv.select(2, part)?.transpose(1, 2));
        let mixed = nn::scaled_dot_product_attention(&q?, &k?, &v?, attention)?;
        let attended = self.output.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)?;
        let x = x.try_add(self.dropout.forward(&attended)?)?;
        let hidden = (self.activation)(&self.up.forward(&self.ln_2.forward(&x)?)?);
        x.try_add(self.dropout.forward(&self.down.forward(&hidden)?)?)
    }
}
