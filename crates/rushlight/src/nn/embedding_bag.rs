//! A learned vector for each token, pooled over bags of them.

use super::{BagMode, BagOptions, Hooks, Layer, Module, init};
use crate::context::op;
use crate::{Result, Tensor, Variable};

/// The layer for [`Tensor::embedding_bag`]. Its `forward` takes a matrix, with a bag in each row.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct EmbeddingBag {
    /// `[tokens, width]`.
    pub weight: Variable,
    #[module(skip)]
    mode: BagMode,
    hooks: Hooks,
}

impl EmbeddingBag {
    /// A table drawn from the standard normal distribution, whose bags are pooled by `mode`.
    #[track_caller]
    pub fn new(tokens: usize, width: usize, mode: BagMode) -> Result<Self> {
        op("EmbeddingBag::new", || {
            let weight = Variable::parameter(init::normal([tokens, width], 0.0, 1.0)?)?;
            Ok(Self { weight, mode, hooks: Hooks::default() })
        })
    }

    /// With offsets, weights or padding. The mode is always the layer's.
    #[track_caller]
    pub fn forward_with(&self, input: &Tensor, options: BagOptions) -> Result<Tensor> {
        self.hooks.apply(input.embedding_bag(&self.weight.get(), options.mode(self.mode))?)
    }
}

impl Layer for EmbeddingBag {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_with(input, BagOptions::default())
    }
}
