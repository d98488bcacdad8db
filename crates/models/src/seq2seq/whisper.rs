//! Whisper: two convolutions over a spectrogram of fixed length, and a layer norm before each
//! branch.

use rushlight::nn::{Conv1d, ConvOptions, Dropout, Embedding, Hooks, LayerNorm, Linear};
use rushlight::prelude::*;

use super::{Half, Halves, Sizes, stack};
use crate::adaptable::Site;
use crate::config::{Class, Config};
use crate::error::ensure;
use crate::tokens;
use crate::transformer::{BlockDesign, Pass, Stack};

pub(super) const WHISPER: Class = Class {
    defaults: r#"{
        "vocab_size": 51865, "num_mel_bins": 80, "d_model": 384,
        "encoder_layers": 4, "encoder_ffn_dim": 1536, "encoder_attention_heads": 6,
        "decoder_layers": 4, "decoder_ffn_dim": 1536, "decoder_attention_heads": 6,
        "encoder_layerdrop": 0, "decoder_layerdrop": 0, "activation_function": "gelu",
        "dropout": 0, "attention_dropout": 0, "activation_dropout": 0,
        "max_source_positions": 1500, "max_target_positions": 448, "pad_token_id": 50256,
        "decoder_start_token_id": 50257, "apply_spec_augment": false, "tie_word_embeddings": true
    }"#,
    aliases: &[
        ("hidden_size", "d_model"),
        ("num_attention_heads", "encoder_attention_heads"),
        ("num_key_value_heads", "encoder_attention_heads"),
        ("num_hidden_layers", "encoder_layers"),
    ],
    harmless: &[],
};

/// The frames of a spectrogram for each position of the encoder.
pub(crate) const FRAMES_PER_POSITION: usize = 2;

#[derive(Clone, Debug, Module)]
pub(super) struct Whisper {
    #[module(rename = "model.encoder")]
    encoder: Encoder,
    #[module(rename = "model.decoder")]
    decoder: Decoder,
    proj_out: Linear,
}

#[derive(Clone, Debug, Module)]
struct Encoder {
    conv1: Conv1d,
    conv2: Conv1d,
    /// Sinusoids, which are frozen.
    embed_positions: Embedding,
    dropout: Dropout,
    layers: Stack,
    layer_norm: LayerNorm,
    wants_spec_augment: bool,
    hooks: Hooks,
}

#[derive(Clone, Debug, Module)]
struct Decoder {
    embed_tokens: Embedding,
    embed_positions: Embedding,
    dropout: Dropout,
    layers: Stack,
    layer_norm: LayerNorm,
    hooks: Hooks,
}

impl Whisper {
    pub fn new(config: &Config) -> Result<(Self, Sizes)> {
        let width = config.size("d_model")?;
        let context = config.size("max_target_positions")?;
        let padded = ConvOptions::default().padding(1);
        let encoder = Encoder {
            conv1: Conv1d::with(config.size("num_mel_bins")?, width, 3, padded.clone())?,
            conv2: Conv1d::with(width, width, 3, padded.stride(FRAMES_PER_POSITION))?,
            embed_positions: Embedding::new(config.size("max_source_positions")?, width)?,
            dropout: Dropout::new(config.get("dropout")?),
            layers: layers(config, Half::Encoder)?,
            layer_norm: LayerNorm::new(width)?,
            wants_spec_augment: config.or("apply_spec_augment", false)?,
            hooks: Hooks::default(),
        };
        encoder.embed_positions.freeze()?;
        let decoder = Decoder {
            embed_tokens: tokens::embedding(config, width)?,
            embed_positions: Embedding::new(context, width)?,
            dropout: Dropout::new(config.get("dropout")?),
            layers: layers(config, Half::Decoder)?,
            layer_norm: LayerNorm::new(width)?,
            hooks: Hooks::default(),
        };
        let proj_out = if config.or("tie_word_embeddings", false)? {
            Linear::from_variables(decoder.embed_tokens.weight.clone(), None)
        } else {
            Linear::with_bias(width, config.size("vocab_size")?, false)?
        };
        Ok((Self { encoder, decoder, proj_out }, stack::sizes(config, context)?))
    }

    /// The mels and the frames of the spectrogram that it reads.
    pub fn window(&self) -> [usize; 2] {
        let positions = self.encoder.embed_positions.weight.shape()[0];
        [self.encoder.conv1.weight.shape()[1], positions * FRAMES_PER_POSITION]
    }

    /// Fills the encoder's positions with sines and then cosines, of periods up to 10,000.
    pub fn initialize_positions(&self) -> Result<()> {
        let table = &self.encoder.embed_positions.weight;
        let [positions, width] = table.get().sizes()?;
        ensure!(width.is_multiple_of(2), Format, "`d_model` must be even, not {width}");
        let rates = Tensor::linspace(0.0, -f64::ln(10_000.0), width / 2)?.exp();
        let angles = Tensor::arange(positions)?.to(DType::F32)?.outer(&rates)?;
        table.set(&Tensor::cat(&[angles.sin(), angles.cos()], 1)?)
    }
}

fn layers(config: &Config, half: Half) -> Result<Stack> {
    let bart = stack::block(config, half)?;
    stack::new(config, half, &BlockDesign { norm_first: true, omits_key_bias: true, ..bart })
}

impl Encoder {
    fn forward(&self, features: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        ensure!(
            !(self.wants_spec_augment && self.layers.is_training()),
            Unsupported,
            "training with `apply_spec_augment` is not supported: turn it off, and mask the features"
        );
        let x = self.conv1.forward(&features.to(self.conv1.weight.dtype())?)?.gelu();
        let x = self.conv2.forward(&x)?.gelu().transpose(1, 2)?.contiguous();
        let x = x.try_add(self.embed_positions.forward(&pass.positions(&x)?)?)?;
        let x = self.layers.forward(self.dropout.forward(&x)?, pass)?;
        self.hooks.apply(self.layer_norm.forward(&x)?)
    }
}

impl Decoder {
    fn forward(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let positions = self.embed_positions.forward(&pass.positions(ids)?)?;
        let x = self.embed_tokens.forward(ids)?.try_add(positions)?;
        let x = self.layers.forward(self.dropout.forward(&x)?, pass)?;
        self.hooks.apply(self.layer_norm.forward(&x)?)
    }
}

impl Halves for Whisper {
    fn encode(&self, features: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let [mels, frames] = self.window();
        let found = features.shape();
        let fits = found.len() == 3 && found[1..] == [mels, frames];
        ensure!(fits, Shape, "Whisper reads features of [batch, {mels}, {frames}], not {found:?}");
        self.encoder.forward(features, pass)
    }

    fn memory(&self, encoded: &Tensor) -> Result<Vec<Tensor>> {
        self.decoder.layers.memory(encoded)
    }

    fn decode(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        self.decoder.forward(ids, pass)
    }

    fn logits(&self, states: &Tensor) -> Result<Tensor> {
        self.proj_out.forward(states)
    }

    fn embedding(&self) -> &Variable {
        &self.decoder.embed_tokens.weight
    }

    fn sites(&mut self) -> Vec<Site<'_>> {
        let Decoder { embed_tokens, embed_positions, layers, .. } = &mut self.decoder;
        let mut sites = vec![Site::Head(&mut self.proj_out)];
        sites.extend([embed_tokens, embed_positions].map(Site::Embedding));
        sites.extend(self.encoder.layers.sites());
        sites.extend(layers.sites());
        sites
    }
}
