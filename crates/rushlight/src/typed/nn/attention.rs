//! Attention, as functions and as layers. Masks and caches in the options are checked when it runs.

use super::{expect, wrapper};
use crate::context::op;
use crate::error::ensure;
use crate::nn::{self, AttentionMasks, AttentionOptions, Layer};
use crate::nn::{GroupedQueryOptions, MultiheadOptions, RotaryOptions};
use crate::typed::rules::{Attention, Expand, GroupedAttention, Rotate, Sequence};
use crate::typed::tensor::run;
use crate::typed::{Constant, Dim, DivideBy, Dyn, Shape, Sizes, Typed};
use crate::{Error, Result, Tensor};

// The result is a parameter, since `Q::Output` would have a mistake reported a second time.
macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $masked:ident $rule:ident $grouped:literal;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<Q: Shape + $rule<K, V, Output = O>, K: Shape, V: Shape, O: Shape>(
            query: &Typed<Q>,
            key: &Typed<K>,
            value: &Typed<V>,
            options: AttentionOptions,
        ) -> Result<Typed<O>> {
            run(stringify!($name), &[query, key, value], || {
                nn::scaled_dot_product_attention(query, key, value, options.enable_gqa($grouped))
            })
        }

        #[doc = concat!("[`", stringify!($name), "`], with a [mask](AttentionOptions::attn_mask).")]
        #[track_caller]
        pub fn $masked<Q, K: Shape, V: Shape, M, Scores, O: Shape>(
            query: &Typed<Q>,
            key: &Typed<K>,
            value: &Typed<V>,
            mask: &Typed<M>,
            options: AttentionOptions,
        ) -> Result<Typed<O>>
        where
            Q: Shape + $rule<K, V, Output = O, Scores = Scores>,
            M: Shape + Expand<Scores>,
        {
            run(stringify!($masked), &[query, key, value, mask], || {
                $name(query, key, value, options.attn_mask(mask)).map(Typed::into_tensor)
            })
        }
    )*};
}

functions! {
    /// [`nn::scaled_dot_product_attention`], typed.
    scaled_dot_product_attention masked_attention Attention false;
    /// [`scaled_dot_product_attention`], where several heads of queries share one of keys and
    /// values.
    grouped_attention masked_grouped_attention GroupedAttention true;
}

wrapper! {
    /// [`nn::MultiheadAttention`] over `[batch, positions, Width]`.
    MultiheadAttention[Width, Heads][Width, Heads](nn::MultiheadAttention) (Width, Heads)
}

impl<Width: Constant, Heads: Constant> MultiheadAttention<Width, Heads> {
    /// A layer with PyTorch's defaults, but that the batch comes first.
    #[track_caller]
    pub fn new() -> Result<Self>
    where
        Width: DivideBy<Heads>,
    {
        Self::with(MultiheadOptions::default())
    }

    /// A layer with options. The batch always comes first, and keys and values have the `Width`.
    #[track_caller]
    pub fn with(options: MultiheadOptions) -> Result<Self>
    where
        Width: DivideBy<Heads>,
    {
        let options = options.batch_first(true).kdim(Width::VALUE).vdim(Width::VALUE);
        nn::MultiheadAttention::with(Width::VALUE, Heads::VALUE, options).map(Self::wrap)
    }
}

impl<Width: Dim, Heads> MultiheadAttention<Width, Heads> {
    /// The output for each query.
    #[track_caller]
    pub fn forward<Q, K, V>(
        &self,
        query: &Typed<Q>,
        key: &Typed<K>,
        value: &Typed<V>,
        masks: &AttentionMasks,
    ) -> Result<Typed<Q>>
    where
        Q: Shape + Sequence<Width> + Attention<K, V>,
        K: Shape + Sequence<Width>,
        V: Shape + Sequence<Width>,
    {
        run("MultiheadAttention", &[query, key, value], || self.0.forward(query, key, value, masks))
    }
}

impl<Width: Dim, Heads: Dim> TryFrom<nn::MultiheadAttention> for MultiheadAttention<Width, Heads> {
    type Error = Error;

    #[track_caller]
    fn try_from(layer: nn::MultiheadAttention) -> Result<Self> {
        op("MultiheadAttention", || {
            ensure!(layer.batch_first, Argument, "the batch must come first");
            let [queries, keys, values] = layer.widths;
            Sizes::new().bind::<(Width, Width, Width, Heads)>(&[
                queries,
                keys,
                values,
                layer.heads,
            ])?;
            Ok(Self::wrap(layer))
        })
    }
}

wrapper! {
    /// [`nn::GroupedQueryAttention`] over `[batch, positions, Width]`.
    GroupedQueryAttention[Width][Width](nn::GroupedQueryAttention) Width
}

impl<Width: Constant> GroupedQueryAttention<Width> {
    /// A layer with `heads` of queries, and `kv_heads` of keys and values.
    #[track_caller]
    pub fn new(heads: usize, kv_heads: usize) -> Result<Self> {
        Self::with(heads, kv_heads, GroupedQueryOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(heads: usize, kv_heads: usize, options: GroupedQueryOptions) -> Result<Self> {
        nn::GroupedQueryAttention::with(Width::VALUE, heads, kv_heads, options).map(Self::wrap)
    }
}

impl<Width> GroupedQueryAttention<Width> {
    /// Applies the layer.
    #[track_caller]
    pub fn forward<S: Shape + Sequence<Width>>(&self, input: &Typed<S>) -> Result<Typed<S>> {
        run("GroupedQueryAttention", &[input], || self.0.forward(input))
    }

    /// [`nn::GroupedQueryAttention::forward_with`], typed.
    #[track_caller]
    pub fn forward_with<S: Shape + Sequence<Width>>(
        &self,
        input: &Typed<S>,
        positions: Option<&Tensor>,
        options: AttentionOptions,
    ) -> Result<Typed<S>> {
        run("GroupedQueryAttention", &[input], || self.0.forward_with(input, positions, options))
    }
}

impl<Width: Dim> TryFrom<nn::GroupedQueryAttention> for GroupedQueryAttention<Width> {
    type Error = Error;

    #[track_caller]
    fn try_from(layer: nn::GroupedQueryAttention) -> Result<Self> {
        expect::<(Width, Dyn)>("GroupedQueryAttention", Some(&layer.o_proj.weight))?;
        Ok(Self::wrap(layer))
    }
}

wrapper! {
    /// [`nn::RotaryEmbedding`] of the first `Width` features.
    RotaryEmbedding[Width][Width](nn::RotaryEmbedding) Width
}

impl<Width: Constant> RotaryEmbedding<Width> {
    /// An embedding with the usual base.
    #[track_caller]
    pub fn new() -> Result<Self> {
        Self::with(RotaryOptions::default())
    }

    /// An embedding with options.
    #[track_caller]
    pub fn with(options: RotaryOptions) -> Result<Self> {
        nn::RotaryEmbedding::with(Width::VALUE, options).map(Self::wrap)
    }
}

impl<Width> RotaryEmbedding<Width> {
    /// [`nn::RotaryEmbedding::forward`], typed.
    #[track_caller]
    pub fn forward<S: Shape + Rotate<Width, P>, P: Shape>(
        &self,
        input: &Typed<S>,
        positions: &Typed<P>,
    ) -> Result<Typed<S>> {
        run("RotaryEmbedding", &[input, positions], || self.0.forward(input, positions))
    }
}

/// The width is checked when the layer runs.
impl<Width> From<nn::RotaryEmbedding> for RotaryEmbedding<Width> {
    fn from(layer: nn::RotaryEmbedding) -> Self {
        Self::wrap(layer)
    }
}
