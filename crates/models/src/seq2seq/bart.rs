//! BART: learned positions, and a layer norm after each branch.

use rushlight::nn::{Embedding, Hooks, LayerNorm, Linear};
use rushlight::prelude::*;

use super::block::{self, Half, Stack, Style};
use super::{Halves, Pass, Sizes, embedding, length};
use crate::adaptable::Site;
use crate::config::{Class, Config};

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
    encoder: Text,
    #[module(rename = "model.decoder")]
    decoder: Text,
    lm_head: Linear,
    final_logits_bias: Variable,
}

#[derive(Clone, Debug, Module)]
struct Text {
    embed_tokens: Embedding,
    /// They see this half's tokens alone, after the scale.
    #[module(rename = "embed_tokens.hooks")]
    embedded: Hooks,
    embed_positions: Embedding,
    #[module(flatten)]
    stack: Stack,
    layernorm_embedding: LayerNorm,
    scale: Option<f64>,
    context: usize,
    hooks: Hooks,
}

impl Bart {
    pub fn new(config: &Config) -> Result<(Self, Sizes)> {
        let (width, vocabulary) = (config.size("d_model")?, config.size("vocab_size")?);
        let context = config.size("max_position_embeddings")?;
        let is_tied = config.or("tie_word_embeddings", false)?;
        let shared = embedding(config, width)?;
        let text = |half| {
            Ok::<_, rushlight::Error>(Text {
                embed_tokens: if is_tied { shared.clone() } else { embedding(config, width)? },
                embedded: Hooks::default(),
                embed_positions: Embedding::new(context + UNUSED_POSITIONS, width)?,
                stack: Stack::new(config, half, Style { norms_first: false, key_bias: true })?,
                layernorm_embedding: LayerNorm::new(width)?,
                scale: config.or("scale_embedding", false)?.then_some((width as f64).sqrt()),
                context,
                hooks: Hooks::default(),
            })
        };
        let (encoder, decoder) = (text(Half::Encoder)?, text(Half::Decoder)?);
        let lm_head = if is_tied {
            Linear::from_variables(shared.weight.clone(), None)
        } else {
            Linear::with_bias(width, vocabulary, false)?
        };
        let final_logits_bias = Variable::buffer(Tensor::zeros([1, vocabulary])?)?;
        let model = Self { shared, encoder, decoder, lm_head, final_logits_bias };
        Ok((model, block::sizes(config, context)?))
    }
}

impl Text {
    fn forward(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let positions = pass.positions(length(ids, self.context)?, ids.device())?;
        let mut x = self.embed_tokens.forward(ids)?;
        if let Some(scale) = self.scale {
            x = x.try_mul(scale)?;
        }
        let x = self.embedded.apply(x)?;
        let x = x.try_add(self.embed_positions.forward(&positions.try_add(UNUSED_POSITIONS)?)?)?;
        self.hooks.apply(self.stack.forward(&self.layernorm_embedding.forward(&x)?, pass)?)
    }
}

impl Halves for Bart {
    fn encode(&self, source: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        self.encoder.forward(source, pass)
    }

    fn memory(&self, encoded: &Tensor) -> Result<Vec<Tensor>> {
        self.decoder.stack.memory(encoded)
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
        for text in [&mut self.encoder, &mut self.decoder] {
            sites.extend([&mut text.embed_tokens, &mut text.embed_positions].map(Site::Embedding));
            sites.extend(text.stack.sites());
        }
        sites
    }
}
