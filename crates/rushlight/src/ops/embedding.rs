//! Looking up rows of a table.

use rushlight_kernel::Shape;

use crate::autograd::GradientPart;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::wrap;
use crate::{Result, Tensor};

impl Tensor {
    /// The row of `weight` for each of these indices, along a new last dimension. The row
    /// `padding_idx`, which may count from the end, gets no gradient.
    #[track_caller]
    pub fn embedding(&self, weight: &Tensor, padding_idx: Option<isize>) -> Result<Self> {
        op("embedding", || {
            let table = weight.shape();
            ensure!(table.len() == 2, Shape, "the weight must be a matrix, not {table:?}");
            let padding = padding_idx.map(|row| padding_row(row, table[0])).transpose()?;
            let index = self.reshaped(&[self.numel()])?.spread_along(0, table)?;
            let rows = match (weight.quantized(), padding) {
                (Some(table), _) if !weight.requires_grad() => table
                    .index_select(0, &self.reshaped(&[self.numel()])?)?
                    .dequantize(weight.dtype())?,
                (_, None) => weight.gathered(0, &index)?,
                (_, Some(padding)) => {
                    weight.detach().gathered(0, &index)?.with_rule(&[weight], move |step| {
                        let [grad] = Self::zip_map([step.grad(), &index], |[grad, index]| {
                            [index.eq(padding).select(0, grad)]
                        })?;
                        let part = GradientPart::Lookup { dim: 0, index: index.clone(), grad };
                        Ok([Some(part)].into_iter().collect())
                    })
                }
            };
            rows.reshaped(&self.shape().iter().chain(&table[1..]).copied().collect::<Shape>())
        })
    }
}

pub(crate) fn padding_row(padding_idx: isize, rows: usize) -> Result<usize> {
    match wrap(padding_idx, rows) {
        Some(row) => Ok(row),
        None => bail!(Index, "the padding index {padding_idx} is out of range for {rows} rows"),
    }
}
