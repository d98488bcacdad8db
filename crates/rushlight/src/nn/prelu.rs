//! The one activation that has a weight.

use super::{Hooks, Layer, Module};
use crate::context::op;
use crate::{Result, Tensor, Variable};

/// The layer for [`Tensor::prelu`]: a leaky ReLU that learns its slopes.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct PReLU {
    /// The slopes below zero.
    pub weight: Variable,
    hooks: Hooks,
}

impl PReLU {
    /// A layer with one slope, or one for each channel. As in PyTorch, they start at 0.25.
    #[track_caller]
    pub fn new(slopes: usize) -> Result<Self> {
        op("PReLU", || {
            let weight = Variable::parameter(Tensor::full(slopes, 0.25)?)?;
            Ok(Self { weight, hooks: Hooks::default() })
        })
    }
}

impl Layer for PReLU {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        // Under autocast, the input is of a half type while the slopes stay f32.
        let weight = self.weight.get();
        let narrower = input.dtype().widened() == weight.dtype();
        let output = input.prelu(&if narrower { weight.to(input.dtype())? } else { weight })?;
        self.hooks.apply(output)
    }
}
