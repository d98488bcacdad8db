//! The fully connected layer.

use super::{Layer, Module};
use crate::context::{self, op};
use crate::{Result, Tensor, Variable};

/// `x · weightᵀ + bias` over the last dimension.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Variable,
    /// `[outputs]`.
    pub bias: Option<Variable>,
}

impl Linear {
    /// A layer with a bias, initialised as PyTorch's is.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize) -> Result<Self> {
        let bound = 1.0 / libm::sqrt(inputs.max(1) as f64);
        let draw = |shape: &[usize]| match context::with(|context| context.uninitialized) {
            true => Variable::parameter(Tensor::zeros(shape)?),
            false => Variable::parameter(Tensor::rand(shape)?.map(|x| (x * 2 - 1) * bound)),
        };
        op("Linear::new", || {
            Ok(Self { weight: draw(&[outputs, inputs])?, bias: Some(draw(&[outputs])?) })
        })
    }
}

impl Layer for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.linear(&self.weight.get(), self.bias.as_ref().map(Variable::get).as_ref())
    }
}
