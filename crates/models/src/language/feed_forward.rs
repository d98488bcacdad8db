//! The feed-forward layers of Llama's family: one gated network, or a mixture of them.

use rushlight::__private::Copies;
use rushlight::nn::{Linear, MixtureOfExperts, Visitor};
use rushlight::prelude::*;

use super::Pass;
use crate::activation::{self, Activation};
use crate::config::Config;

#[derive(Clone, Debug, Module)]
pub(super) enum FeedForward {
    Dense {
        gate_proj: Linear,
        up_proj: Linear,
        down_proj: Linear,
        #[module(skip)]
        gate: Gate,
    },
    Fused {
        gate_up_proj: Linear,
        down_proj: Linear,
        #[module(skip)]
        gate: Gate,
    },
    Experts(Mixture),
}

/// The activation on the gates. SiLU has none here, since it joins the product in one op.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gate(Option<Activation>);

impl Gate {
    pub fn read(config: &Config, key: &str) -> Result<Self> {
        match &*config.get::<String>(key)? {
            "silu" | "swish" => Ok(Self(None)),
            _ => activation::read(config, key).map(Some).map(Self),
        }
    }

    pub fn is_silu(self) -> bool {
        self.0.is_none()
    }

    fn apply(self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        match self.0 {
            Some(activation) => activation(gate).try_mul(up),
            None => gate.swiglu(up),
        }
    }
}

/// A mixture whose router has the name that its architecture gives it.
#[derive(Clone, Debug)]
pub(super) struct Mixture {
    pub layer: MixtureOfExperts,
    pub router_name: &'static str,
}

impl Module for Mixture {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child(self.router_name, &self.layer.router);
        visitor.child("experts", &self.layer.experts);
    }

    fn unshare(&mut self, copies: &Copies) {
        self.layer.unshare(copies);
    }
}

impl FeedForward {
    pub fn dense(config: &Config, activation_key: &str, bias: bool) -> Result<Self> {
        let width = config.size("hidden_size")?;
        let hidden = config.size("intermediate_size")?;
        Ok(Self::Dense {
            gate_proj: Linear::with_bias(width, hidden, bias)?,
            up_proj: Linear::with_bias(width, hidden, bias)?,
            down_proj: Linear::with_bias(hidden, width, bias)?,
            gate: Gate::read(config, activation_key)?,
        })
    }

    pub fn forward(&self, x: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        match self {
            Self::Dense { gate_proj, up_proj, down_proj, gate } => {
                down_proj.forward(&gate.apply(&gate_proj.forward(x)?, &up_proj.forward(x)?)?)
            }
            Self::Fused { gate_up_proj, down_proj, gate } => {
                let halves = gate_up_proj.forward(x)?.chunk(2, -1)?;
                down_proj.forward(&gate.apply(&halves[0], &halves[1])?)
            }
            Self::Experts(Mixture { layer, .. }) => {
                if let Some(routers) = &mut pass.router_logits {
                    routers.push(layer.router.forward(x)?);
                }
                layer.forward(x)
            }
        }
    }

    pub fn projections(&mut self) -> Vec<&mut Linear> {
        match self {
            Self::Dense { gate_proj, up_proj, down_proj, .. } => {
                vec![gate_proj, up_proj, down_proj]
            }
            Self::Fused { gate_up_proj, down_proj, .. } => vec![gate_up_proj, down_proj],
            Self::Experts(_) => Vec::new(),
        }
    }
}

/// The part of the loss that spreads tokens evenly among experts, as in the Switch Transformer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Balance {
    weight: f64,
    top_k: usize,
}

impl Balance {
    pub fn read(config: &Config) -> Result<Option<Self>> {
        let weight = config.get("router_aux_loss_coef")?;
        let balance = Self { weight, top_k: config.size("num_experts_per_tok")? };
        Ok(config.or("output_router_logits", false)?.then_some(balance))
    }

    /// From each router's logits.
    pub fn loss(self, logits: &[Tensor], dtype: DType) -> Result<Tensor> {
        let shares = Tensor::cat(logits, 0)?.flatten(0, 1)?.to(dtype)?.softmax(1)?;
        let experts = shares.size(1)?;
        let chosen = shares.topk(self.top_k, 1)?.1.one_hot(experts)?.to(dtype)?.sum(1)?;
        chosen.mean(0)?.dot(&shares.mean(0)?)?.try_mul(self.weight * experts as f64)
    }
}
