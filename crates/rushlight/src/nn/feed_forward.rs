//! The feed-forward parts of language models, under Hugging Face's names: one gated network, or a
//! mixture of them.

use super::{Hooks, Layer, Linear, Module, init};
use crate::context::op;
use crate::error::ensure;
use crate::options::setters;
use crate::{Result, Tensor, Variable};

/// `down(silu(gate(x)) · up(x))`, without biases.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct SwiGLU {
    /// To the gates.
    pub gate_proj: Linear,
    /// To what they let through.
    pub up_proj: Linear,
    /// Back to the input's width.
    pub down_proj: Linear,
    hooks: Hooks,
}

impl SwiGLU {
    /// From `width` features, through `hidden`, and back.
    #[track_caller]
    pub fn new(width: usize, hidden: usize) -> Result<Self> {
        op("SwiGLU::new", || {
            Ok(Self {
                gate_proj: Linear::with_bias(width, hidden, false)?,
                up_proj: Linear::with_bias(width, hidden, false)?,
                down_proj: Linear::with_bias(hidden, width, false)?,
                hooks: Hooks::default(),
            })
        })
    }
}

impl Layer for SwiGLU {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let gate = self.gate_proj.forward(input)?;
        let up = self.up_proj.forward(input)?;
        let output = self.down_proj.forward(&gate.swiglu(&up)?)?;
        self.hooks.apply(output)
    }
}

/// The options of [`MixtureOfExperts`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MixtureOptions {
    norm_topk_prob: bool,
    bias: bool,
    interleaved: bool,
    swiglu_limit: Option<f64>,
}

impl Default for MixtureOptions {
    fn default() -> Self {
        Self { norm_topk_prob: true, bias: false, interleaved: false, swiglu_limit: None }
    }
}

setters! { MixtureOptions:
    /// Whether the shares are a softmax over the chosen experts, as by default, or over all.
    norm_topk_prob: bool;
    /// Gives biases to the router and the experts.
    bias: bool;
    /// Makes the rows of `gate_up_proj` gates and ups by turns, rather than all gates first.
    interleaved: bool;
    /// Uses [`Tensor::swiglu_clamped`] with this limit.
    swiglu_limit: impl Into<Option<f64>> => swiglu_limit.into();
}

/// The weights of all the experts of a [`MixtureOfExperts`], each laid out as a [`Linear`]'s are.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Experts {
    /// `[experts, 2 · hidden, width]`.
    pub gate_up_proj: Variable,
    /// `[experts, 2 · hidden]`.
    pub gate_up_proj_bias: Option<Variable>,
    /// `[experts, width, hidden]`.
    pub down_proj: Variable,
    /// `[experts, width]`.
    pub down_proj_bias: Option<Variable>,
}

/// Sends each token to the few gated networks that a router scores highest, and mixes their
/// outputs. The others do not run. For experts of another kind, see [`Tensor::indexed_linear`].
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct MixtureOfExperts {
    /// Scores each expert.
    pub router: Linear,
    /// The experts.
    pub experts: Experts,
    top_k: usize,
    #[module(skip)]
    options: MixtureOptions,
    hooks: Hooks,
}

impl MixtureOfExperts {
    /// A number of `experts` from `width` features through `hidden`, `top_k` of them for a token.
    #[track_caller]
    pub fn new(width: usize, hidden: usize, experts: usize, top_k: usize) -> Result<Self> {
        Self::with(width, hidden, experts, top_k, MixtureOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(
        width: usize,
        hidden: usize,
        experts: usize,
        top_k: usize,
        options: MixtureOptions,
    ) -> Result<Self> {
        op("MixtureOfExperts::new", || {
            ensure!(
                (1..=experts).contains(&top_k),
                Argument,
                "cannot choose {top_k} of {experts} experts"
            );
            let draw =
                |shape: &[usize], inputs| Variable::parameter(init::fan_in_uniform(shape, inputs)?);
            let bias = |outputs, inputs| {
                options.bias.then(|| draw(&[experts, outputs], inputs)).transpose()
            };
            let router = Linear::with_bias(width, experts, options.bias)?;
            let both = hidden.saturating_mul(2);
            let experts = Experts {
                gate_up_proj: draw(&[experts, both, width], width)?,
                gate_up_proj_bias: bias(both, width)?,
                down_proj: draw(&[experts, width, hidden], hidden)?,
                down_proj_bias: bias(width, hidden)?,
            };
            Ok(Self { router, experts, top_k, options, hooks: Hooks::default() })
        })
    }

    /// For each token of `[.., width]`, the shares and the numbers of its experts: `[.., top_k]`.
    #[track_caller]
    pub fn route(&self, input: &Tensor) -> Result<(Tensor, Tensor)> {
        op("MixtureOfExperts", || {
            let scores = self.router.forward(input)?;
            let scores = scores.cast(scores.dtype().widened())?;
            if !self.options.norm_topk_prob {
                return scores.softmax(-1)?.topk(self.top_k, -1);
            }
            let (best, chosen) = scores.topk(self.top_k, -1)?;
            Ok((best.softmax(-1)?, chosen))
        })
    }

    fn activated(&self, both: &Tensor) -> Result<Tensor> {
        let last = both.rank() - 1;
        let hidden = both.size(-1)? / 2;
        let [gate, up] = [0, 1].map(|part| {
            if self.options.interleaved {
                both.sliced(last, part, hidden, 2)
            } else {
                both.sliced(last, part * hidden, hidden, 1)
            }
        });
        match self.options.swiglu_limit {
            Some(limit) => gate.swiglu_clamped(&up, limit),
            None => gate.swiglu(&up),
        }
    }
}

impl Layer for MixtureOfExperts {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        op("MixtureOfExperts", || {
            let (shares, chosen) = self.route(input)?;
            let experts = &self.experts;
            let project = |x: &Tensor, weights: &Variable, biases: &Option<Variable>| {
                let biases = biases.as_ref().map(Variable::get);
                x.indexed_linear(&chosen, &weights.get(), biases.as_ref())
            };
            let both =
                project(&input.unsqueeze(-2)?, &experts.gate_up_proj, &experts.gate_up_proj_bias)?;
            let outputs =
                project(&self.activated(&both)?, &experts.down_proj, &experts.down_proj_bias)?;
            let mixed = outputs.try_mul(shares.unsqueeze(-1)?)?.sum(-2)?;
            self.hooks.apply(mixed.cast(outputs.dtype())?)
        })
    }
}
