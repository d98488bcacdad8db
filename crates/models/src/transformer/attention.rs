//! Attention of a sequence to itself, and of a decoder to its encoder.

use rushlight::__private::Copies;
use rushlight::nn::{AttentionOptions, Linear, Mode, RotaryEmbedding, Visitor};
use rushlight::prelude::*;

use super::{AttentionNames, BlockDesign, Named, Pass, Qkv, named};

#[derive(Clone, Debug, Module)]
pub(super) struct Attention {
    #[module(flatten)]
    inputs: Inputs,
    #[module(flatten)]
    output: Named<Linear>,
    rotary: Option<RotaryEmbedding>,
    window: Option<usize>,
    scale: Option<f64>,
    heads: usize,
    head_dim: usize,
    dropout: f64,
    mode: Mode,
}

#[derive(Clone, Debug)]
enum Inputs {
    Apart { query: Named<Linear>, key: Named<Linear>, value: Named<Linear>, lists_query_last: bool },
    Fused(Named<Linear>),
}

impl Attention {
    pub fn new(design: &BlockDesign, names: AttentionNames) -> Result<Self> {
        let inner = design.heads * design.head_dim;
        let project = |name, outputs, bias| {
            Linear::with_bias(design.width, outputs, bias).map(|layer| named(name, layer))
        };
        let inputs = match names.qkv {
            Qkv::Apart([query, key, value]) => Inputs::Apart {
                query: project(query, inner, design.qkv_bias)?,
                key: project(key, inner, design.qkv_bias && !design.omits_key_bias)?,
                value: project(value, inner, design.qkv_bias)?,
                lists_query_last: design.lists_query_last,
            },
            Qkv::Fused(name) => Inputs::Fused(project(name, 3 * inner, design.qkv_bias)?),
        };
        let output = Linear::with_bias(inner, design.width, design.attention_output_bias)?;
        Ok(Self {
            inputs,
            output: named(names.output, output),
            rotary: design.rotary.clone(),
            window: design.window,
            scale: design.attention_scale,
            heads: design.heads,
            head_dim: design.head_dim,
            dropout: design.dropouts.attention_weights,
            mode: Mode::default(),
        })
    }

    pub fn attend_to_self(&self, x: &Tensor, layer: usize, pass: &mut Pass) -> Result<Tensor> {
        let projected = match &self.inputs {
            Inputs::Apart { query, key, value, .. } => {
                vec![query.forward(x)?, key.forward(x)?, value.forward(x)?]
            }
            Inputs::Fused(all) => all.forward(x)?.chunk(3, 2)?,
        };
        let mut query = self.split_heads(&projected[0])?;
        let mut key = self.split_heads(&projected[1])?;
        let value = self.split_heads(&projected[2])?;
        if let Some(rotary) = &self.rotary {
            let positions = pass.positions(x)?;
            query = rotary.forward(&query, &positions)?;
            key = rotary.forward(&key, &positions)?;
        }
        let mut options = self.options(&pass.masks).sliding_window(self.window);
        if let Some(cache) = pass.cache {
            options = options.cache(cache, layer);
        }
        let mixed = pass.recorder.attend([&query, &key, &value], options)?;
        self.output.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)
    }

    /// Those of the encoder's output. Every step of decoding reads all of them, so each head's are
    /// kept together.
    pub fn keys_and_values(&self, encoded: &Tensor) -> Result<[Tensor; 2]> {
        let [_, key, value] = self.inputs.apart();
        let keys = self.split_heads(&key.forward(encoded)?)?;
        let values = self.split_heads(&value.forward(encoded)?)?;
        Ok([keys.contiguous(), values.contiguous()])
    }

    /// From `x` to the sources. The beams or samples of a source are adjacent in `x`, and attend as
    /// one longer sequence, so that its keys and values are neither copied nor read twice.
    pub fn attend_to_memory(&self, x: &Tensor, layer: usize, pass: &mut Pass) -> Result<Tensor> {
        let keys = &pass.memory[2 * layer];
        let values = &pass.memory[2 * layer + 1];
        let [query, _, _] = self.inputs.apart();
        let queries = query.forward(x)?;
        let by_source = queries.reshape((keys.size(0)?, -1, queries.size(2)?))?;
        let by_source = self.split_heads(&by_source)?;
        let options = self.options(&pass.memory_masks);
        let mixed = pass.recorder.cross_attend([&by_source, keys, values], options)?;
        self.output.forward(&mixed.transpose(1, 2)?.reshape_as(&queries)?)
    }

    fn options(&self, masks: &AttentionOptions) -> AttentionOptions {
        let mut options = masks.clone();
        if self.mode.is_training() {
            options = options.dropout_p(self.dropout);
        }
        if let Some(scale) = self.scale {
            options = options.scale(scale);
        }
        options
    }

    /// From `[batch, positions, heads * head_dim]` to `[batch, heads, positions, head_dim]`.
    fn split_heads(&self, x: &Tensor) -> Result<Tensor> {
        x.unflatten(2, (self.heads, self.head_dim))?.transpose(1, 2)
    }

    pub fn projections(&mut self) -> Vec<&mut Linear> {
        let mut projections = self.inputs.projections();
        projections.push(&mut self.output);
        projections
    }
}

impl Module for Inputs {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match self {
            Self::Apart { query, key, value, lists_query_last } => {
                let order =
                    if *lists_query_last { [key, value, query] } else { [query, key, value] };
                for projection in order {
                    projection.visit(visitor);
                }
            }
            Self::Fused(all) => all.visit(visitor),
        }
    }

    fn unshare(&mut self, copies: &Copies) {
        for projection in self.projections() {
            projection.unshare(copies);
        }
    }
}

impl Inputs {
    fn projections(&mut self) -> Vec<&mut Linear> {
        match self {
            Self::Apart { query, key, value, .. } => vec![query, key, value],
            Self::Fused(all) => vec![all],
        }
    }
    fn apart(&self) -> [&Linear; 3] {
        match self {
            Self::Apart { query, key, value, .. } => [query, key, value],
            Self::Fused(_) => unreachable!("cross-attention projects two different sequences"),
        }
    }
}
