//! Scaled dot-product attention, and the layers and the cache around it.

mod cache;
mod grouped;
mod mask;
mod multihead;
mod problem;

use cache::CacheLayer;
pub use cache::KvCache;
pub use grouped::{GroupedQueryAttention, GroupedQueryOptions};
pub use multihead::{AttentionMasks, MultiheadAttention, MultiheadOptions};
use problem::Problem;

use crate::context::op;
use crate::ops::attention::{Definition, attend};
use crate::options::setters;
use crate::{Result, Tensor, autocast, inspect};

/// The options of [`scaled_dot_product_attention`]. A key must pass every mask that is set.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    attn_mask: Option<Tensor>,
    key_padding_mask: Option<Tensor>,
    is_causal: Option<bool>,
    sliding_window: Option<usize>,
    scale: Option<f64>,
    dropout_p: f64,
    enable_gqa: bool,
    sinks: Option<Tensor>,
    cache: Option<Result<CacheLayer>>,
}

setters! { AttentionOptions:
    /// Broadcasts to `[.., queries, keys]`. Bools are true where a query **may** see a key, and
    /// floats are added to the scores. A learnt bias gets a gradient of its own shape, so leave it
    /// to broadcast, rather than expanding it or adding padding to it.
    attn_mask: &Tensor => Some(attn_mask.clone());
    /// `[batch, keys]`. Bools are true for padding, which no query sees, and floats are added.
    key_padding_mask: &Tensor => Some(key_padding_mask.clone());
    /// Lets query `i` see only keys `0..=i`. By default that is so only with a cache, or in a
    /// [`GroupedQueryAttention`].
    is_causal: bool => Some(is_causal);
    /// Lets a query see only the keys that are fewer than this many positions from its own.
    sliding_window: impl Into<Option<usize>> => sliding_window.into();
    /// What multiplies the scores, if not `1 / sqrt(width)`.
    scale: f64 => Some(scale);
    /// The dropout on the weights, to the nearest 2⁻¹⁶. It always applies, so pass 0 for evaluation.
    dropout_p: f64;
    /// Allows fewer heads of keys and values, each shared by consecutive heads of queries.
    enable_gqa: bool;
    /// `[heads]`: a score that joins each softmax, and so takes some weight, but has no value.
    sinks: &Tensor => Some(sinks.clone());
}

impl AttentionOptions {
    /// Writes the keys and values into one `layer` of `cache` at its position, and attends to
    /// all that it then holds: causally, unless told otherwise. Masks then span its capacity.
    #[track_caller]
    pub fn cache(self, cache: &KvCache, layer: usize) -> Self {
        Self { cache: Some(op("KvCache", || cache.layer(layer))), ..self }
    }
}

/// `softmax(query · keyᵀ · scale + mask) · value`, as one kernel where the device has one. No
/// option makes that kernel store the scores.
///
/// From `[.., heads, queries, d]`, `[.., heads, keys, d]` and `[.., heads, keys, e]`, whose leading
/// dimensions broadcast, it gives `[.., heads, queries, e]`. A query that sees no key gives zeros.
///
/// ```
/// # use rushlight::prelude::*;
/// let x = Tensor::randn([2, 4, 10, 16])?;
/// let causal = nn::AttentionOptions::default().is_causal(true);
/// assert_eq!(nn::scaled_dot_product_attention(&x, &x, &x, causal)?.shape(), [2, 4, 10, 16]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn scaled_dot_product_attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    options: AttentionOptions,
) -> Result<Tensor> {
    op("scaled_dot_product_attention", || {
        let (problem, shape) = Problem::new([query, key, value], options)?;
        attend(problem.options, problem.inputs())?.reshaped(&shape)
    })
}

/// Attention over four dimensions, and its weights after dropout.
fn attention_and_weights(
    operands: [&Tensor; 3],
    options: AttentionOptions,
) -> Result<(Tensor, Tensor)> {
    let (problem, _) = Problem::new(operands, options)?;
    // No kernel gives the weights.
    inspect::note_fallback();
    let forward = autocast(None, || Definition::new(problem.options, problem.inputs())?.forward())?;
    let weights = forward.weights.cast(forward.output.dtype())?;
    Ok((forward.output, weights))
}

/// From `[batch, positions, width]` to `[batch, heads, positions, width / heads]`.
fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let [batch, positions, width] = x.sizes()?;
    Ok(x.reshape([batch, positions, heads, width / heads])?.transposed(1, 2))
}

fn merge_heads(x: &Tensor) -> Result<Tensor> {
    x.transposed(1, 2).flatten(2, 3)
}
