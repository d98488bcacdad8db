//! BART: learned positions, and a layer norm after each branch.

use rushlight::nn::{Dropout, Embedding, Hooks, LayerNorm, Linear};
use rushlight::prelude::*;

use super::{Half, Halves, Sizes, stack};
use crate::adaptable::Site;
use crate::config::{Class, Config};
use crate::tokens;
use crate::transformer::{Pass, Stack};

pub(super) const BART: Class = Class {
    defaults: r#"{
        "vocab_size": 50265, "max_position_embeddings": 1024, "d_model": 1024,
        "encoder_layers": 12, "encoder_ffn_dim": 4096, "encoder_attention_heads": 16,
        "decoder_layers": 12, "decoder_ffn_dim": 4096, "decoder_attention_heads": 16,
        "encoder_layerdrop": 0, "decoder_layerdrop": 0, "activation_function": "gelu",
        "dropout": 0.1, "attention_dropout": 0, "activation_dropout": 0, "scale_embedding": false,
        "pad_token_id": 1, "decoder_start_token_id": 2, "tie_word_embeddings": true
    }"#,
    aliases: &[
        ("hidden_size", "d_model"),
        ("num_attention_heads", "encoder_attention_heads"),
        ("num_hidden_layers", "encoder_layers"),
    ],
    harmless: &[],
};

/// The rows at the start of a table of positions, which are never read.
const UNUSED_POSITIONS: usize = 2;

#[derive(Clone, Debug, Module)]
pub(super) struct Bart {
    #[module(rename = "model.shared")]
    shared: Embedding,
    #[module(rename = "model.encoder")]
    encoder: BartStack,
    #[module(rename = "model.decoder")]
    decoder: BartStack,
    lm_head: Linear,
    final_logits_bias: Variable,
}

#[derive(Clone, Debug, Module)]
struct BartStack {
    embed_tokens: Embedding,
    /// They see this half's tokens alone, after the scale.
    #[module(rename = "embed_tokens.hooks")]
    embedded: Hooks,
    embed_positions: Embedding,
    layers: Stack,
    layernorm_embedding: LayerNorm,
    dropout: Dropout,
    scale: Option<f64>,
    context: usize,
    hooks: Hooks,
}

impl Bart {
    pub fn new(config: &Config) -> Result<(Self, Sizes)> {
        let width = config.size("d_model")?;
        let vocabulary = config.size("vocab_size")?;
        let is_tied = config.or("tie_word_embeddings", false)?;
        let shared = tokens::embedding(config, width)?;
        let embedding =
            || if is_tied { Ok(shared.clone()) } else { tokens::embedding(config, width) };
        let encoder = BartStack::new(config, Half::Encoder, embedding()?)?;
        let decoder = BartStack::new(config, Half::Decoder, embedding()?)?;
        let sizes = stack::sizes(config, decoder.context)?;
        let lm_head = if is_tied {
            Linear::from_variables(shared.weight.clone(), None)
        } else {
            Linear::with_bias(width, vocabulary, false)?
        };
        let final_logits_bias = Variable::buffer(Tensor::zeros([1, vocabulary])?)?;
        Ok((Self { shared, encoder, decoder, lm_head, final_logits_bias }, sizes))
    }
}

impl BartStack {
    fn new(config: &Config, half: Half, embed_tokens: Embedding) -> Result<Self> {
        let block = stack::block(config, half)?;
        let context = config.size("max_position_embeddings")?;
        Ok(Self {
            embed_tokens,
            embedded: Hooks::default(),
            embed_positions: Embedding::new(context + UNUSED_POSITIONS, block.width)?,
            layers: stack::new(config, half, &block)?,
            layernorm_embedding: block.layer_norm()?,
            dropout: Dropout::new(config.get("dropout")?),
            scale: config.or("scale_embedding", false)?.then_some((block.width as f64).sqrt()),
            context,
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        tokens::length(ids, self.context)?;
        let positions = pass.positions(ids)?.try_add(UNUSED_POSITIONS)?;
        let mut x = self.embed_tokens.forward(ids)?;
        if let Some(scale) = self.scale {
            x = x.try_mul(scale)?;
        }
        let x = self.embedded.apply(x)?;
        let x = x.try_add(self.embed_positions.forward(&positions)?)?;
        let x = self.dropout.forward(&self.layernorm_embedding.forward(&x)?)?;
        self.hooks.apply(self.layers.forward(x, pass)?)
    }
}

impl Halves for Bart {
    fn encode(&self, source: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        self.encoder.forward(source, pass)
    }

    fn memory(&self, encoded: &Tensor) -> Result<Vec<Tensor>> {
        self.decoder.layers.memory(encoded)
    }

    fn decode(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        self.decoder.forward(ids, pass)
    }

    fn logits(&self, states: &Tensor) -> Result<Tensor> {
        self.lm_head.forward(states)?.try_add(self.final_logits_bias.get().select(0, 0)?)
    }

    fn embedding(&self) -> &Variable {
        &self.decoder.embed_tokens.weight
    }

    fn sites(&mut self) -> Vec<Site<'_>> {
        let mut sites = vec![Site::Head(&mut self.lm_head)];
        for half in [&mut self.encoder, &mut self.decoder] {
            sites.extend([&mut half.embed_tokens, &mut half.embed_positions].map(Site::Embedding));
            sites.extend(half.layers.sites());
        }
        sites
    }
}
