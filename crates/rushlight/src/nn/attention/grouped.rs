//! The self-attention of today's language models, under Hugging Face's names.

use super::{AttentionOptions, merge_heads, scaled_dot_product_attention, split_heads};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::nn::{Hooks, Layer, Linear, Module, NormOptions, RMSNorm, RotaryEmbedding};
use crate::options::setters;
use crate::{Result, Tensor, Variable};

/// The options of [`GroupedQueryAttention`]. By default it has none of these parts, as in Llama.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GroupedQueryOptions {
    head_dim: Option<usize>,
    qkv_bias: bool,
    output_bias: bool,
    qk_norm: Option<f64>,
    rotary: Option<RotaryEmbedding>,
    sliding_window: Option<usize>,
    sinks: bool,
}

setters! { GroupedQueryOptions:
    /// The width of one head, if not `width / heads`.
    head_dim: usize => Some(head_dim);
    /// Gives biases to the projections of queries, keys and values.
    qkv_bias: bool;
    /// Gives a bias to the projection of the output.
    output_bias: bool;
    /// Applies an [`RMSNorm`] with this epsilon to each head of queries and keys.
    qk_norm: impl Into<Option<f64>> => qk_norm.into();
    /// Rotates queries and keys by their positions.
    rotary: &RotaryEmbedding => Some(rotary.clone());
    /// Lets each position see only this many, its own included.
    sliding_window: impl Into<Option<usize>> => sliding_window.into();
    /// Learns a [sink](AttentionOptions::sinks) for each head.
    sinks: bool;
}

/// Causal self-attention over `[batch, positions, width]`, in which several heads of queries may
/// share one of keys and values.
///
/// ```
/// # use rushlight::prelude::*;
/// let rotary = nn::RotaryEmbedding::new(8)?;
/// let options = nn::GroupedQueryOptions::default().rotary(&rotary);
/// let layer = nn::GroupedQueryAttention::with(32, 4, 2, options)?;
/// let cache = nn::KvCache::new(1, [1, 2, 64, 8], DType::F32)?;
/// let cached = nn::AttentionOptions::default().cache(&cache, 0);
/// assert_eq!(layer.forward_with(&Tensor::randn([1, 5, 32])?, None, cached)?.shape(), [1, 5, 32]);
/// cache.advance(5)?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct GroupedQueryAttention {
    /// To the queries.
    pub q_proj: Linear,
    /// To the keys.
    pub k_proj: Linear,
    /// To the values.
    pub v_proj: Linear,
    /// From the joined heads to the output.
    pub o_proj: Linear,
    /// For each head of queries.
    pub q_norm: Option<RMSNorm>,
    /// For each head of keys.
    pub k_norm: Option<RMSNorm>,
    /// `[heads]`; zeros at first.
    pub sinks: Option<Variable>,
    rotary: Option<RotaryEmbedding>,
    sliding_window: Option<usize>,
    heads: usize,
    kv_heads: usize,
    hooks: Hooks,
}

impl GroupedQueryAttention {
    /// A layer of `width` features, with `heads` of queries and `kv_heads` of keys and values.
    #[track_caller]
    pub fn new(width: usize, heads: usize, kv_heads: usize) -> Result<Self> {
        Self::with(width, heads, kv_heads, GroupedQueryOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(
        width: usize,
        heads: usize,
        kv_heads: usize,
        options: GroupedQueryOptions,
    ) -> Result<Self> {
        op("GroupedQueryAttention::new", || {
            let shares = heads > 0 && heads.is_multiple_of(kv_heads);
            ensure!(shares, Argument, "{heads} heads cannot share {kv_heads} evenly");
            let splits = options.head_dim.is_some() || width.is_multiple_of(heads);
            ensure!(splits, Argument, "cannot split {width} features among {heads} heads");
            let head_dim = options.head_dim.unwrap_or(width / heads);
            let project = |heads: usize| {
                Linear::with_bias(width, heads.saturating_mul(head_dim), options.qkv_bias)
            };
            let norm = |eps| RMSNorm::with(head_dim, NormOptions::default().eps(eps));
            let sinks = || Variable::parameter(Tensor::zeros(heads)?);
            Ok(Self {
                q_proj: project(heads)?,
                k_proj: project(kv_heads)?,
                v_proj: project(kv_heads)?,
                o_proj: Linear::with_bias(heads * head_dim, width, options.output_bias)?,
                q_norm: options.qk_norm.map(norm).transpose()?,
                k_norm: options.qk_norm.map(norm).transpose()?,
                sinks: options.sinks.then(sinks).transpose()?,
                rotary: options.rotary,
                sliding_window: options.sliding_window,
                heads,
                kv_heads,
                hooks: Hooks::default(),
            })
        })
    }

    /// As [`forward`](Layer::forward), with masks, dropout or a cache from `options`. Its
    /// window, sinks or `is_causal(false)` take the place of the layer's own.
    ///
    /// The rotary `positions` are `[positions]` or `[batch, positions]`. Unless given, they count
    /// from the cache's position, or from 0.
    #[track_caller]
    pub fn forward_with(
        &self,
        input: &Tensor,
        positions: Option<&Tensor>,
        mut options: AttentionOptions,
    ) -> Result<Tensor> {
        op("GroupedQueryAttention", || {
            let &[_, len, _] = input.shape() else {
                bail!(Shape, "expected [batch, positions, width], not {:?}", input.shape());
            };
            let positions = match (positions, options.cache.clone().transpose()?) {
                (Some(given), _) => given.clone(),
                (None, Some(cache)) => cache.positions(len)?,
                (None, None) => Tensor::positions(len, input.device())?,
            };
            let placed = |projection: &Linear, heads, norm: &Option<RMSNorm>| {
                let x = projection.forward(input)?;
                let x = x.reshape((x.shape()[0], len, heads, x.shape()[2] / heads))?;
                let x = norm.forward(&x)?.transposed(1, 2);
                match &self.rotary {
                    Some(rotary) => rotary.forward(&x, &positions),
                    None => Ok(x),
                }
            };
            let q = placed(&self.q_proj, self.heads, &self.q_norm)?;
            let k = placed(&self.k_proj, self.kv_heads, &self.k_norm)?;
            let v = split_heads(&self.v_proj.forward(input)?, self.kv_heads)?;
            options.sliding_window = options.sliding_window.or(self.sliding_window);
            options.sinks = options.sinks.or(self.sinks.as_ref().map(Variable::get));
            options.is_causal = options.is_causal.or(Some(true));
            let options = options.enable_gqa(true);
            let mixed = scaled_dot_product_attention(&q, &k, &v, options)?;
            self.hooks.apply(self.o_proj.forward(&merge_heads(&mixed)?)?)
        })
    }
}

impl Layer for GroupedQueryAttention {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_with(input, None, AttentionOptions::default())
    }
}
