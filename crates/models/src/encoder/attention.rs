//! Attention of a sequence to itself.

use rushlight::nn::{AttentionOptions, Linear, Mode, RotaryEmbedding};
use rushlight::prelude::*;

use super::{BlockDesign, Named, Qkv, named};
use crate::output::Recorder;

#[derive(Clone, Debug, Module)]
pub(super) struct SelfAttention {
    #[module(flatten)]
    inputs: Inputs,
    #[module(flatten)]
    output: Named<Linear>,
    rotary: Option<RotaryEmbedding>,
    window: Option<usize>,
    head_dim: usize,
    dropout: f64,
    mode: Mode,
}

#[derive(Clone, Debug, Module)]
enum Inputs {
    Apart {
        #[module(flatten)]
        query: Named<Linear>,
        #[module(flatten)]
        key: Named<Linear>,
        #[module(flatten)]
        value: Named<Linear>,
    },
    Fused(Named<Linear>),
}

impl SelfAttention {
    pub fn new(design: &BlockDesign) -> Result<Self> {
        let inner = design.heads * design.head_dim;
        let project = |name, outputs| {
            Linear::with_bias(design.width, outputs, design.qkv_bias).map(|x| named(name, x))
        };
        let inputs = match design.names.qkv {
            Qkv::Apart([query, key, value]) => Inputs::Apart {
                query: project(query, inner)?,
                key: project(key, inner)?,
                value: project(value, inner)?,
            },
            Qkv::Fused(name) => Inputs::Fused(project(name, 3 * inner)?),
        };
        let output = Linear::with_bias(inner, design.width, design.attention_output_bias)?;
        Ok(Self {
            inputs,
            output: named(design.names.attention_output, output),
            rotary: design.rotary.clone(),
            window: design.window,
            head_dim: design.head_dim,
            dropout: design.dropouts.attention_weights,
            mode: Mode::default(),
        })
    }

    pub fn forward(
        &self,
        x: &Tensor,
        masks: &AttentionOptions,
        recorder: &mut Recorder,
    ) -> Result<Tensor> {
        let projected = match &self.inputs {
            Inputs::Apart { query, key, value } => {
                vec![query.forward(x)?, key.forward(x)?, value.forward(x)?]
            }
            Inputs::Fused(all) => all.forward(x)?.chunk(3, 2)?,
        };
        let in_heads = |part: &Tensor| part.unflatten(2, (-1, self.head_dim))?.transpose(1, 2);
        let mut query = in_heads(&projected[0])?;
        let mut key = in_heads(&projected[1])?;
        let value = in_heads(&projected[2])?;
        if let Some(rotary) = &self.rotary {
            let positions = super::positions(x)?;
            query = rotary.forward(&query, &positions)?;
            key = rotary.forward(&key, &positions)?;
        }
        let dropout = if self.mode.is_training() { self.dropout } else { 0.0 };
        let options = masks.clone().sliding_window(self.window).dropout_p(dropout);
        let mixed = recorder.attend([&query, &key, &value], options)?;
        self.output.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)
    }

    pub fn projections(&mut self) -> Vec<&mut Linear> {
        match &mut self.inputs {
            Inputs::Apart { query, key, value } => vec![query, key, value, &mut self.output],
            Inputs::Fused(all) => vec![all, &mut self.output],
        }
    }
}
