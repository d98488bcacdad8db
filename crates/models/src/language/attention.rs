//! The self-attention of Llama's family, in which several heads of queries may share one of keys
//! and values.

use rushlight::nn::{Hooks, Linear};
use rushlight::prelude::*;

use super::llama::{Norm, Variant};
use super::rotary::Rotary;
use super::{Pass, Sizes};
use crate::error::ensure;

#[derive(Clone, Debug, Module)]
pub(super) struct Attention {
    #[module(flatten)]
    inputs: Inputs,
    o_proj: Linear,
    q_norm: Option<Norm>,
    k_norm: Option<Norm>,
    sinks: Option<Variable>,
    #[module(skip)]
    rotary: Rotary,
    window: Option<usize>,
    scale: Option<f64>,
    /// Of queries, keys and values.
    #[module(skip)]
    widths: [usize; 3],
    head_dim: usize,
    hooks: Hooks,
}

#[derive(Clone, Debug, Module)]
enum Inputs {
    Apart { q_proj: Linear, k_proj: Linear, v_proj: Linear },
    Fused { qkv_proj: Linear },
}

impl Attention {
    pub fn new(variant: &Variant, sizes: &Sizes, window: Option<usize>) -> Result<Self> {
        let &Sizes { width, heads, kv_heads, head_dim, .. } = sizes;
        let shares = heads.is_multiple_of(kv_heads);
        ensure!(
            shares,
            Format,
            "{heads} heads cannot share {kv_heads} `num_key_value_heads` evenly"
        );
        let widths = [heads, kv_heads, kv_heads].map(|count| count * head_dim);
        let project = |outputs| Linear::with_bias(width, outputs, variant.qkv_bias);
        let inputs = if variant.fuses_qkv {
            Inputs::Fused { qkv_proj: project(widths.iter().sum())? }
        } else {
            let [q_proj, k_proj, v_proj] = widths.map(project);
            Inputs::Apart { q_proj: q_proj?, k_proj: k_proj?, v_proj: v_proj? }
        };
        let rotary = match (window, &variant.local_rotary) {
            (Some(_), Some(local)) => local,
            _ => &variant.rotary,
        };
        let mut attention = Self {
            inputs,
            o_proj: Linear::with_bias(widths[0], width, variant.output_bias)?,
            q_norm: None,
            k_norm: None,
            sinks: None,
            rotary: rotary.clone(),
            window,
            scale: variant.attention_scale,
            widths,
            head_dim,
            hooks: Hooks::default(),
        };
        if variant.qk_norm {
            attention.q_norm = Some(Norm::new(variant, head_dim)?);
            attention.k_norm = Some(Norm::new(variant, head_dim)?);
        }
        if variant.sinks {
            attention.sinks = Some(Variable::parameter(Tensor::zeros(heads)?)?);
        }
        Ok(attention)
    }

    pub fn forward(&self, x: &Tensor, layer: usize, pass: &mut Pass) -> Result<Tensor> {
        let projected = match &self.inputs {
            Inputs::Apart { q_proj, k_proj, v_proj } => {
                vec![q_proj.forward(x)?, k_proj.forward(x)?, v_proj.forward(x)?]
            }
            Inputs::Fused { qkv_proj } => qkv_proj.forward(x)?.split_with_sizes(&self.widths, 2)?,
        };
        let in_heads = |part: usize| {
            projected[part].unflatten(2, (self.widths[part] / self.head_dim, self.head_dim))
        };
        let q = self.q_norm.forward(&in_heads(0)?)?.transpose(1, 2)?;
        let q = self.rotary.forward(&q, pass)?;
        let k = self.k_norm.forward(&in_heads(1)?)?.transpose(1, 2)?;
        let k = self.rotary.forward(&k, pass)?;
        let v = in_heads(2)?.transpose(1, 2)?;

        // A window that looks both ways does not count the position itself.
        let window = self.window.map(|window| window + usize::from(!pass.is_causal));
        let mut options = pass.attention(layer).enable_gqa(true).sliding_window(window);
        if let Some(scale) = self.scale {
            options = options.scale(scale);
        }
        if let Some(sinks) = &self.sinks {
            options = options.sinks(&sinks.get());
        }
        let mixed = pass.recorder.attend([&q, &k, &v], options)?;
        self.hooks.apply(self.o_proj.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)?)
    }

    pub fn projections(&mut self) -> Vec<&mut Linear> {
        match &mut self.inputs {
            Inputs::Apart { q_proj, k_proj, v_proj } => {
                vec![q_proj, k_proj, v_proj, &mut self.o_proj]
            }
            Inputs::Fused { qkv_proj } => vec![qkv_proj, &mut self.o_proj],
        }
    }
}
