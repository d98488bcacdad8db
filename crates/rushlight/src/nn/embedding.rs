//! A learned vector for each token.

use super::{Hooks, Layer, Module, Sequential, init};
use crate::context::op;
use crate::ops::padding_row;
use crate::{DType, Result, Tensor, Variable};

/// A table with a row for each integer in its input.
///
/// To tie it to an output layer, give a clone of its weight to
/// [`Linear::from_variables`](super::Linear::from_variables).
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Embedding {
    /// `[tokens, width]`.
    pub weight: Variable,
    /// A branch on the same input, whose output is added to this layer's, as in LoRA.
    pub adapter: Option<Sequential>,
    padding_idx: Option<isize>,
    hooks: Hooks,
}

impl Embedding {
    /// A table drawn from the standard normal distribution.
    #[track_caller]
    pub fn new(tokens: usize, width: usize) -> Result<Self> {
        op("Embedding::new", || {
            Ok(Self::from_variable(Variable::parameter(init::normal([tokens, width], 0.0, 1.0)?)?))
        })
    }

    /// As [`new`](Self::new), but the row `padding_idx` starts as zeros and gets no gradient.
    #[track_caller]
    pub fn with_padding(tokens: usize, width: usize, padding_idx: isize) -> Result<Self> {
        op("Embedding::new", || {
            let padding = padding_row(padding_idx, tokens)?;
            let mut table = init::normal([tokens, width], 0.0, 1.0)?;
            if !init::is_skipped() {
                let rows = Tensor::positions(tokens, table.device())?.unsqueeze(1)?;
                table = Tensor::map_as([&table, &rows], DType::F32, |[x, row]| {
                    row.eq(padding).select(0, x)
                })?;
            }
            let weight = Variable::parameter(table)?;
            Ok(Self { padding_idx: Some(padding_idx), ..Self::from_variable(weight) })
        })
    }

    /// A layer on a table that exists.
    #[doc(alias = "from_pretrained")]
    pub fn from_variable(weight: Variable) -> Self {
        Self { weight, adapter: None, padding_idx: None, hooks: Hooks::default() }
    }

    /// The row that gets no gradient, if there is one.
    pub fn padding_idx(&self) -> Option<isize> {
        self.padding_idx
    }
}

impl Layer for Embedding {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let output = input.embedding(&self.weight.get(), self.padding_idx)?;
        self.hooks.apply(match &self.adapter {
            Some(adapter) => output.try_add(adapter.forward(input)?)?.to(output.dtype())?,
            None => output,
        })
    }
}
