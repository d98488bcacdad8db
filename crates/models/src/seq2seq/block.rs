//! The stack of layers that BART and Whisper share.

use rushlight::nn::{AttentionOptions, Dropout, Hooks, LayerNorm, Linear};
use rushlight::prelude::*;

use super::Sizes;
use super::attention::{Attention, Pass};
use crate::activation::{self, Activation};
use crate::adaptable::Site;
use crate::config::Config;
use crate::error::ensure;

/// How the two differ.
#[derive(Clone, Copy)]
pub(super) struct Style {
    /// Whether a norm acts on its branch's input, rather than on the sum after it.
    pub norms_first: bool,
    pub key_bias: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Half {
    Encoder,
    Decoder,
}

impl Half {
    /// The name of this half's own setting.
    fn key(self, setting: &str) -> String {
        match self {
            Self::Encoder => format!("encoder_{setting}"),
            Self::Decoder => format!("decoder_{setting}"),
        }
    }
}

pub(super) fn sizes(config: &Config, context: usize) -> Result<Sizes> {
    let heads = config.size("decoder_attention_heads")?;
    Ok(Sizes {
        context,
        layers: config.layers("decoder_layers")?,
        heads,
        head_dim: config.size("d_model")? / heads,
        attention_dropout: config.get("attention_dropout")?,
        start_token: config.optional("decoder_start_token_id")?,
        pad_token: config.optional("pad_token_id")?,
    })
}

#[derive(Clone, Debug, Module)]
pub(super) struct Stack {
    layers: Vec<Block>,
    dropout: Dropout,
    /// The chance that training skips a layer.
    layerdrop: f64,
}

#[derive(Clone, Debug, Module)]
struct Block {
    self_attn: Projections,
    self_attn_layer_norm: LayerNorm,
    #[module(flatten)]
    cross: Option<Cross>,
    fc1: Linear,
    fc2: Linear,
    final_layer_norm: LayerNorm,
    dropout: Dropout,
    activation_dropout: Dropout,
    #[module(skip)]
    activation: Activation,
    norms_first: bool,
    hooks: Hooks,
}

#[derive(Clone, Debug, Module)]
struct Cross {
    encoder_attn: Projections,
    encoder_attn_layer_norm: LayerNorm,
}

#[derive(Clone, Debug, Module)]
struct Projections {
    k_proj: Linear,
    v_proj: Linear,
    q_proj: Linear,
    out_proj: Linear,
    heads: usize,
    hooks: Hooks,
}

impl Stack {
    pub fn new(config: &Config, half: Half, style: Style) -> Result<Self> {
        let count = config.layers(&half.key("layers"))?;
        Ok(Self {
            layers: (0..count).map(|_| Block::new(config, half, style)).collect::<Result<_>>()?,
            dropout: Dropout::new(config.get("dropout")?),
            layerdrop: config.get(&half.key("layerdrop"))?,
        })
    }

    pub fn forward(&self, embedded: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let mut x = self.dropout.forward(embedded)?;
        for (number, layer) in self.layers.iter().enumerate() {
            pass.recorder.state(&x);
            let mut next = layer.forward(&x, number, pass)?;
            if pass.is_training && self.layerdrop > 0.0 {
                // Chosen by a tensor, so that a compiled step draws anew at each call.
                let is_skipped = x.device().scope(|| Tensor::rand([1]))?.lt(self.layerdrop)?;
                next = is_skipped.where_(&x, next)?;
            }
            x = next;
        }
        Ok(x)
    }

    pub fn memory(&self, encoded: &Tensor) -> Result<Vec<Tensor>> {
        let mut memory = Vec::new();
        for cross in self.layers.iter().flat_map(|layer| &layer.cross) {
            memory.extend(cross.encoder_attn.attention().memory(encoded)?);
        }
        Ok(memory)
    }

    pub fn sites(&mut self) -> impl Iterator<Item = Site<'_>> {
        let mut all = Vec::new();
        for Block { self_attn, cross, fc1, fc2, .. } in &mut self.layers {
            let cross = cross.as_mut().map(|cross| &mut cross.encoder_attn);
            for Projections { k_proj, v_proj, q_proj, out_proj, .. } in
                [self_attn].into_iter().chain(cross)
            {
                all.extend([k_proj, v_proj, q_proj, out_proj]);
            }
            all.extend([fc1, fc2]);
        }
        all.into_iter().map(Site::Projection)
    }
}

impl Block {
    fn new(config: &Config, half: Half, style: Style) -> Result<Self> {
        let (width, hidden) = (config.size("d_model")?, config.size(&half.key("ffn_dim"))?);
        let key = half.key("attention_heads");
        let heads = config.size(&key)?;
        ensure!(
            width.is_multiple_of(heads),
            Format,
            "{heads} `{key}` do not divide {width} features"
        );
        let projections = || {
            Ok::<_, rushlight::Error>(Projections {
                k_proj: Linear::with_bias(width, width, style.key_bias)?,
                v_proj: Linear::new(width, width)?,
                q_proj: Linear::new(width, width)?,
                out_proj: Linear::new(width, width)?,
                heads,
                hooks: Hooks::default(),
            })
        };
        let mut cross = None;
        if half == Half::Decoder {
            let encoder_attn_layer_norm = LayerNorm::new(width)?;
            cross = Some(Cross { encoder_attn: projections()?, encoder_attn_layer_norm });
        }
        Ok(Self {
            self_attn: projections()?,
            self_attn_layer_norm: LayerNorm::new(width)?,
            cross,
            fc1: Linear::new(width, hidden)?,
            fc2: Linear::new(hidden, width)?,
            final_layer_norm: LayerNorm::new(width)?,
            dropout: Dropout::new(config.get("dropout")?),
            activation_dropout: Dropout::new(config.get("activation_dropout")?),
            activation: activation::read(config, "activation_function")?,
            norms_first: style.norms_first,
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, x: &Tensor, number: usize, pass: &mut Pass) -> Result<Tensor> {
        let mut x = self.residual(x, &self.self_attn_layer_norm, |x| {
            self.self_attn.attention().within(x, number, pass)
        })?;
        if let Some(cross) = &self.cross {
            x = self.residual(&x, &cross.encoder_attn_layer_norm, |x| {
                cross.encoder_attn.attention().across(x, number, pass)
            })?;
        }
        let output = self.residual(&x, &self.final_layer_norm, |x| {
            let hidden = (self.activation)(&self.fc1.forward(x)?);
            self.fc2.forward(&self.activation_dropout.forward(&hidden)?)
        })?;
        self.hooks.apply(output)
    }

    fn residual(
        &self,
        x: &Tensor,
        norm: &LayerNorm,
        branch: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if self.norms_first {
            x.try_add(self.dropout.forward(&branch(&norm.forward(x)?)?)?)
        } else {
            norm.forward(&x.try_add(self.dropout.forward(&branch(x)?)?)?)
        }
    }
}

impl Projections {
    fn attention(&self) -> Attention<'_> {
        Attention {
            query: &self.q_proj,
            key: &self.k_proj,
            value: &self.v_proj,
            output: &self.out_proj,
            heads: self.heads,
            options: AttentionOptions::default(),
            hooks: &self.hooks,
        }
    }
}
