//! Looking up bags of rows, and pooling each bag.

use rushlight_kernel::Reduction;

use super::{SparseTensor, padding_row};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::options::setters;
use crate::{DType, Result, Tensor, autograd};

/// How [`Tensor::embedding_bag`] pools the rows of a bag. An empty bag gives zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BagMode {
    /// Their sum.
    Sum,
    /// Their mean.
    #[default]
    Mean,
    /// The greatest in each column.
    Max,
}

/// The options of [`Tensor::embedding_bag`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BagOptions {
    mode: BagMode,
    offsets: Option<Tensor>,
    include_last_offset: bool,
    per_sample_weights: Option<Tensor>,
    padding_idx: Option<isize>,
}

setters! { BagOptions:
    /// How a bag is pooled: by its mean unless set.
    mode: BagMode;
    /// Where each bag starts, in a vector of indices.
    offsets: &Tensor => Some(offsets.clone());
    /// Whether the last offset only says where the last bag ends.
    include_last_offset: bool;
    /// A factor for each index, for [`BagMode::Sum`].
    per_sample_weights: &Tensor => Some(per_sample_weights.clone());
    /// An index that is left out of every bag. It may count from the end.
    padding_idx: isize => Some(padding_idx);
}

impl Tensor {
    /// `[bags, width]`: the rows of `weight` for each bag of these indices, pooled. A bag is a row
    /// of a matrix of indices, or the part of a vector from one offset to the next.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let options = nn::BagOptions::default().offsets(&tensor![0, 2]);
    /// let means = tensor![0, 1, 1].embedding_bag(&tensor![[2.0], [4.0]], options)?;
    /// assert_eq!(means.to_vec::<f32>()?, [3.0, 4.0]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn embedding_bag(&self, weight: &Tensor, options: BagOptions) -> Result<Self> {
        op("embedding_bag", || {
            let table = weight.shape();
            ensure!(table.len() == 2, Shape, "the weight must be a matrix, not {table:?}");
            weight.expect_float()?;
            let index = self.as_index()?.reshaped(&[self.numel()])?;
            let factors = factors(self, weight, &options)?;
            let (mut bag_of, bags) = bags(self, &options)?;
            // What is left out goes to one more bag, which is dropped.
            if let Some(padding) = options.padding_idx {
                let padding = padding_row(padding, table[0])?;
                bag_of = Self::map_as([&bag_of, &index], DType::I64, |[bag, index]| {
                    index.eq(padding).select(bags, bag)
                })?;
            }
            let pooled = match options.mode {
                BagMode::Sum => sums(weight, &index, &factors, &bag_of, bags + 1)?,
                BagMode::Mean => {
                    let sums = sums(weight, &index, &factors, &bag_of, bags + 1)?;
                    let each = |count: usize| {
                        Self::filled(&[bags + 1], count.into(), DType::I64, self.device())
                    };
                    let counts = match (self.shape(), options.padding_idx) {
                        (&[_, len], None) => each(len)?,
                        _ => each(0)?.scatter_added(0, &bag_of, &bag_of.ones_like())?,
                    };
                    let inputs = [&sums, &counts.unsqueeze(1)?];
                    Self::map_as(inputs, sums.dtype(), |[sum, count]| sum / count.maximum(1))?
                }
                BagMode::Max => greatest(&index.embedding(weight, None)?, &bag_of, bags + 1)?,
            };
            Ok(pooled.sliced(0, 0, bags, 1))
        })
    }
}

/// The bag that each index is in, and the number of bags.
fn bags(input: &Tensor, options: &BagOptions) -> Result<(Tensor, usize)> {
    match (input.shape(), &options.offsets) {
        (&[bags, len], None) => {
            let numbers = Tensor::positions(bags, input.device())?.unsqueeze(1)?;
            Ok((numbers.expanded(&[bags, len])?.reshaped(&[input.numel()])?, bags))
        }
        (&[len], Some(offsets)) => {
            let found = offsets.shape();
            let fits = found.len() == 1 && (found[0] > 0 || len == 0);
            ensure!(fits, Shape, "expected a vector of offsets that starts at 0, not {found:?}");
            let bags = found[0].saturating_sub(usize::from(options.include_last_offset));
            Ok((offsets.segment_of_each(len)?, bags))
        }
        (shape, _) => bail!(
            Shape,
            "expected a matrix of indices without offsets, or a vector with them, not {shape:?}"
        ),
    }
}

fn factors(input: &Tensor, weight: &Tensor, options: &BagOptions) -> Result<Tensor> {
    let Some(factors) = &options.per_sample_weights else {
        return Tensor::filled(&[input.numel()], 1.into(), weight.dtype(), weight.device());
    };
    ensure!(options.mode == BagMode::Sum, Argument, "only a sum takes `per_sample_weights`");
    let found = factors.shape();
    let shape = input.shape();
    ensure!(found == shape, Shape, "expected `per_sample_weights` of {shape:?}, not {found:?}");
    factors.reshaped(&[input.numel()])
}

fn sums(
    weight: &Tensor,
    index: &Tensor,
    factors: &Tensor,
    bag_of: &Tensor,
    bags: usize,
) -> Result<Tensor> {
    // A product with the whole table would decode all of it, or give all of it a gradient.
    let is_few = index.numel() < weight.shape()[0];
    let (table, columns) = if is_few && (weight.is_quantized() || autograd::wanted(&[weight])) {
        (index.embedding(weight, None)?, Tensor::positions(index.numel(), index.device())?)
    } else {
        (weight.clone(), index.clone())
    };
    let shape = [bags, table.shape()[0]];
    SparseTensor { rows: bag_of.clone(), columns, values: factors.clone(), shape }.mm(&table)
}

/// The greatest of `rows` in each bag and column. The first of several gets the gradient.
fn greatest(rows: &Tensor, bag_of: &Tensor, bags: usize) -> Result<Tensor> {
    let [count, width] = rows.sizes()?;
    let filled =
        |value: crate::Scalar, dtype| Tensor::filled(&[bags, width], value, dtype, rows.device());
    let values = rows.detach();
    let bag_of = bag_of.spread_along(0, rows.shape())?;
    let lowest = filled(f64::NEG_INFINITY.into(), rows.dtype())?;
    let best = lowest.scattered(0, &bag_of, &values, Some(Reduction::Max))?.gathered(0, &bag_of)?;
    let positions = Tensor::positions(count, rows.device())?.unsqueeze(1)?;
    let candidates = Tensor::map_as([&values, &best, &positions], DType::I64, |[x, best, at]| {
        (x.eq(best) | x.isnan()).select(at, count)
    })?;
    let nothing = filled(count.into(), DType::I64)?;
    let winners = nothing.scattered(0, &bag_of, &candidates, Some(Reduction::Min))?;
    // An empty bag picks the row of zeros after the last.
    rows.pad([0, 0, 0, 1])?.gathered(0, &winners)
}
