//! The fully connected layer.

use super::{Hooks, Layer, Module, Sequential, init};
use crate::context::op;
use crate::{Result, Tensor, Variable};

/// `x · weightᵀ + bias` over the last dimension.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Variable,
    /// `[outputs]`.
    pub bias: Option<Variable>,
    /// A branch on the same input, whose output is added to this layer's, as in LoRA.
    pub adapter: Option<Sequential>,
    hooks: Hooks,
}

impl Linear {
    /// A layer with a bias, initialised as PyTorch's is.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize) -> Result<Self> {
        Self::with_bias(inputs, outputs, true)
    }

    /// As [`new`](Self::new), with or without the bias.
    #[track_caller]
    pub fn with_bias(inputs: usize, outputs: usize, bias: bool) -> Result<Self> {
        let draw = |shape: &[usize]| Variable::parameter(init::fan_in_uniform(shape, inputs)?);
        op("Linear::new", || {
            let weight = draw(&[outputs, inputs])?;
            Ok(Self::from_variables(weight, bias.then(|| draw(&[outputs])).transpose()?))
        })
    }

    /// A layer on variables that exist. Given a clone of an embedding's weight, it ties the two.
    pub fn from_variables(weight: Variable, bias: Option<Variable>) -> Self {
        Self { weight, bias, adapter: None, hooks: Hooks::default() }
    }
}

impl Layer for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let bias = self.bias.as_ref().map(Variable::get);
        let output = input.linear(&self.weight.get(), bias.as_ref())?;
        self.hooks.apply(match &self.adapter {
            Some(adapter) => output.try_add(adapter.forward(input)?)?.to(output.dtype())?,
            None => output,
        })
    }
}
