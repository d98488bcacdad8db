//! Whatever hides a key becomes one mask that is added to the scores, apart from plain causality,
//! which the kernel knows.

use rushlight_kernel::Shape;

use super::AttentionOptions;
use crate::compile::exposed;
use crate::error::{bail, ensure};
use crate::tensor::shape::expands_to;
use crate::{DType, Result, Tensor};

pub(super) const HIDDEN: f64 = f64::NEG_INFINITY;

impl AttentionOptions {
    /// All that is added to `scores`, as the dtype of `q`, whose first position may be `start`.
    pub(super) fn mask(
        &self,
        q: &Tensor,
        scores: &[usize],
        start: Option<&Tensor>,
    ) -> Result<Option<Tensor>> {
        let (rank, window) = (scores.len(), self.sliding_window);
        let size = [scores[rank - 2], scores[rank - 1]];
        ensure!(window != Some(0), Argument, "the sliding window must not be empty");
        let hides = |window: usize| window < size[0].max(size[1]) || exposed::sizes_vary();
        let banded = start.is_some() || window.is_some_and(hides);
        let causal = self.is_causal.unwrap_or(start.is_some());
        let mut all = banded.then(|| band(q, size, start, causal, window)).transpose()?;
        if let Some(start) = start.filter(|_| !causal) {
            // What lies past the queries in a cache has not been written.
            let written = Tensor::positions(size[1], q.device())?.lt(start.try_add(size[0])?)?;
            all = added(all, Some(additive(&written, true, q.dtype())?))?;
        }
        if let Some(mask) = &self.attn_mask {
            let found = mask.shape();
            ensure!(
                expands_to(found, scores),
                Shape,
                "a mask of {found:?} does not fit scores of {scores:?}"
            );
            all = added(all, Some(additive(mask, true, q.dtype())?))?;
        }
        if let Some(mask) = &self.key_padding_mask {
            let mut shape = Shape::from_slice(&scores[..usize::from(rank > 2)]);
            shape.push(size[1]);
            let found = mask.shape();
            ensure!(*found == *shape, Shape, "expected a padding mask of {shape:?}, not {found:?}");
            shape.insert_many(shape.len() - 1, (shape.len()..rank).map(|_| 1));
            all = added(all, Some(additive(mask, false, q.dtype())?.reshaped(&shape)?))?;
        }
        Ok(all)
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

pub(super) fn added(a: Option<Tensor>, b: Option<Tensor>) -> Result<Option<Tensor>> {
    match (a, b) {
        (Some(a), Some(b)) => a.try_add(b).map(Some),
        (a, b) => Ok(a.or(b)),
    }
}

/// The mask that depends only on how far a key lies behind its query.
pub(super) fn band(
    like: &Tensor,
    [queries, keys]: [usize; 2],
    start: Option<&Tensor>,
    causal: bool,
    window: Option<usize>,
) -> Result<Tensor> {
    let rows = Tensor::positions(queries, like.device())?.unsqueeze(1)?;
    let rows = start.iter().try_fold(rows, |rows, &start| rows.try_add(start))?;
    let columns = Tensor::positions(keys, like.device())?;
    let reach = window.map_or(i64::MAX, |window| window.try_into().unwrap_or(i64::MAX));
    Tensor::map_as([&rows, &columns], like.dtype(), |[query, key]| {
        let behind = query - key;
        (behind.lt(reach) & behind.gt(if causal { -1 } else { -reach })).select(0.0, HIDDEN)
    })
}
