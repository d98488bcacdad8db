//! The user's masks, as the bias and the padding that the kernel adds to its scores.

use rushlight_kernel::Shape;

use super::AttentionOptions;
use super::problem::with_heads;
use crate::error::{bail, ensure};
use crate::ops::attention::HIDDEN;
use crate::tensor::shape::{expands_to, resized};
use crate::trace::arrays;
use crate::{DType, Result, Tensor, autograd};

/// Masks in the kernel's shapes.
pub(super) struct Masks {
    pub bias: Option<Tensor>,
    pub padding: Option<Tensor>,
}

impl AttentionOptions {
    /// What is added to `scores`, whose dimensions before the heads are `batch`.
    pub(super) fn masks(&self, dtype: DType, scores: &[usize], batch: &[usize]) -> Result<Masks> {
        let rank = scores.len();
        let keys = scores[scores.len() - 1];
        let mut bias = None;
        let mut padding = None;
        if let Some(mask) = &self.attn_mask {
            let found = mask.shape();
            ensure!(
                expands_to(found, scores),
                Shape,
                "a mask of {found:?} does not fit scores of {scores:?}"
            );
            bias = Some(additive(mask, true, dtype)?);
        }
        if let Some(mask) = &self.key_padding_mask {
            let mut shape = Shape::from_slice(&scores[..usize::from(rank > 2)]);
            shape.push(keys);
            let found = mask.shape();
            ensure!(*found == *shape, Shape, "expected a padding mask of {shape:?}, not {found:?}");
            let mask = additive(mask, false, dtype)?;
            // The kernel's padding has no gradient, and is the same for all heads.
            if batch.is_empty() || autograd::wanted(&[&mask]) {
                let mask = with_rank(&mask, rank)?;
                bias = Some(match bias {
                    Some(bias) => bias.try_add(mask)?,
                    None => mask,
                });
            } else {
                padding = Some(for_each_sequence(&mask, batch, keys)?);
            }
        }
        let bias = bias.map(|bias| in_four_dimensions(&along_keys(bias)?, batch, keys));
        Ok(Masks { bias: bias.transpose()?, padding })
    }
}

/// A mask as floats to add. Bools let a key be seen where they equal `visible`.
pub(super) fn additive(mask: &Tensor, visible: bool, dtype: DType) -> Result<Tensor> {
    match mask.dtype() {
        DType::Bool => Tensor::map_as([mask], dtype, |[x]| x.eq(visible).select(0.0, HIDDEN)),
        found if found.is_floating_point() => mask.cast(dtype),
        found => bail!(DType, "a mask must be bool or floats, not {found}; compare it with `eq`"),
    }
}

/// A padding mask with dimensions of size 1 before its keys.
fn with_rank(mask: &Tensor, rank: usize) -> Result<Tensor> {
    let mut shape = Shape::from_slice(mask.shape());
    shape.insert_many(mask.rank() - 1, (mask.rank()..rank).map(|_| 1));
    mask.reshaped(&shape)
}

/// `[batch[0], keys]`, repeated over the rest of `batch`.
fn for_each_sequence(mask: &Tensor, batch: &[usize], keys: usize) -> Result<Tensor> {
    if batch.len() == 1 {
        return Ok(mask.clone());
    }
    let whole: Shape = batch.iter().copied().chain([keys]).collect();
    with_rank(mask, whole.len())?.expanded(&whole)?.reshaped(&[batch.iter().product(), keys])
}

/// A bias whose keys are adjacent. One that was looked up in a table, as T5's is, has its heads
/// adjacent instead, and kernels would fetch a cache line for each score.
fn along_keys(bias: Tensor) -> Result<Tensor> {
    let layout = bias.layout();
    let is_scattered = layout.dims().next_back().is_some_and(|(size, step)| size > 1 && step != 1);
    if is_scattered && !layout.is_broadcast() { bias.packed() } else { Ok(bias) }
}

/// A bias in four dimensions, which keeps a size of 1 in the first three wherever it can.
fn in_four_dimensions(bias: &Tensor, batch: &[usize], keys: usize) -> Result<Tensor> {
    let mut shape = Shape::from_slice(bias.shape());
    shape.insert_many(0, (bias.rank()..4).map(|_| 1));
    let (own, rest) = shape.split_at(shape.len() - 3);
    let is_shared = bias.rank() < 4 || (own.iter().all(|&size| size == 1) && !arrays::sizes_vary());
    let bias = if is_shared {
        bias.reshaped(&[1, rest[0], rest[1], rest[2]])?
    } else {
        with_heads(bias, batch, rest[0])?
    };
    bias.expanded(&resized(bias.shape(), 3, keys))
}
