//! PyTorch's multi-head attention layer.

use super::mask::additive;
use super::{AttentionOptions, attention_and_weights, scaled_dot_product_attention};
use super::{merge_heads, split_heads};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::nn::dropout::Rate;
use crate::nn::{Hooks, Layer, Linear, Module, init};
use crate::ops::check_dropout;
use crate::options::setters;
use crate::{Result, Tensor, Variable};

/// What hides keys from queries in [`MultiheadAttention`] and the Transformer layers.
///
/// As in PyTorch, bools are true where a key is **hidden**, which is the opposite of
/// [`AttentionOptions::attn_mask`]; floats are added to the scores.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionMasks {
    attn_mask: Option<Tensor>,
    key_padding_mask: Option<Tensor>,
    pub(in crate::nn) is_causal: Option<bool>,
}

setters! { AttentionMasks:
    /// `[queries, keys]`, or `[batch · heads, queries, keys]`.
    attn_mask: &Tensor => Some(attn_mask.clone());
    /// `[batch, keys]`, or `[keys]` if there is no batch.
    key_padding_mask: &Tensor => Some(key_padding_mask.clone());
    /// Hides later positions. This needs no mask, and is faster than one. By default it is so
    /// only with a cache.
    #[doc(alias = "generate_square_subsequent_mask")]
    is_causal: bool => Some(is_causal);
}

impl AttentionMasks {
    /// What holds for these keys whichever queries look at them.
    pub(crate) fn padding_only(&self) -> Self {
        Self { key_padding_mask: self.key_padding_mask.clone(), ..Self::default() }
    }
}

/// The options of [`MultiheadAttention`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MultiheadOptions {
    dropout: f64,
    bias: bool,
    kdim: Option<usize>,
    vdim: Option<usize>,
    batch_first: bool,
}

impl Default for MultiheadOptions {
    fn default() -> Self {
        Self { dropout: 0.0, bias: true, kdim: None, vdim: None, batch_first: false }
    }
}

setters! { MultiheadOptions:
    /// The dropout on the weights while training.
    dropout: f64;
    /// Whether the projections have biases, as by default.
    bias: bool;
    /// The width of the keys, if not that of the queries.
    kdim: usize => Some(kdim);
    /// The width of the values, if not that of the queries.
    vdim: usize => Some(vdim);
    /// Makes inputs and outputs `[batch, positions, width]`.
    batch_first: bool;
}

/// Attention in several heads, between projections of its inputs.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct MultiheadAttention {
    /// `[3 · width, width]`, if queries, keys and values have one width.
    pub in_proj_weight: Option<Variable>,
    /// `[width, width]`, if they do not.
    pub q_proj_weight: Option<Variable>,
    /// `[width, kdim]`, if they do not.
    pub k_proj_weight: Option<Variable>,
    /// `[width, vdim]`, if they do not.
    pub v_proj_weight: Option<Variable>,
    /// `[3 · width]`.
    pub in_proj_bias: Option<Variable>,
    /// From the joined heads to the output.
    pub out_proj: Linear,
    pub(crate) heads: usize,
    pub(crate) widths: [usize; 3],
    pub(crate) batch_first: bool,
    #[module(flatten)]
    dropout: Rate,
    hooks: Hooks,
}

impl MultiheadAttention {
    /// A layer of `width` features, which are split among `heads`.
    #[track_caller]
    pub fn new(width: usize, heads: usize) -> Result<Self> {
        Self::with(width, heads, MultiheadOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(width: usize, heads: usize, options: MultiheadOptions) -> Result<Self> {
        let MultiheadOptions { dropout, bias, kdim, vdim, batch_first } = options;
        op("MultiheadAttention::new", || {
            check_dropout(dropout)?;
            let splits = width > 0 && width.is_multiple_of(heads);
            ensure!(splits, Argument, "cannot split {width} features among {heads} heads");
            let widths = [width, kdim.unwrap_or(width), vdim.unwrap_or(width)];
            let packed = widths == [width; 3];
            let all = width.saturating_mul(3);
            let weight = |wanted: bool, shape: [usize; 2]| {
                wanted.then(|| Variable::parameter(init::xavier_uniform(shape, 1.0)?)).transpose()
            };
            let zeros = |len| bias.then(|| Variable::parameter(Tensor::zeros(len)?)).transpose();
            let out_weight = Linear::with_bias(width, width, false)?.weight;
            Ok(Self {
                in_proj_weight: weight(packed, [all, width])?,
                q_proj_weight: weight(!packed, [width, widths[0]])?,
                k_proj_weight: weight(!packed, [width, widths[1]])?,
                v_proj_weight: weight(!packed, [width, widths[2]])?,
                in_proj_bias: zeros(all)?,
                out_proj: Linear::from_variables(out_weight, zeros(width)?),
                heads,
                widths,
                batch_first,
                dropout: Rate::new(dropout),
                hooks: Hooks::default(),
            })
        })
    }

    /// The output for each query. Each input is `[positions, batch, width]`, or lacks the batch.
    #[track_caller]
    pub fn forward(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: &AttentionMasks,
    ) -> Result<Tensor> {
        op("MultiheadAttention", || {
            let heads = self.project_all([query, key, value])?;
            self.attend(query, &heads, masks, AttentionOptions::default())
        })
    }

    /// As [`forward`](Self::forward), but slower, and also giving the weights
    /// `[batch, heads, queries, keys]`. PyTorch's average over heads is their `mean(-3)`.
    #[track_caller]
    pub fn forward_with_weights(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: &AttentionMasks,
    ) -> Result<(Tensor, Tensor)> {
        op("MultiheadAttention", || {
            let heads = self.project_all([query, key, value])?;
            let options = self.options(query, &heads, masks, AttentionOptions::default())?;
            let (mixed, weights) = attention_and_weights(heads.each_ref(), options)?;
            let weights = if query.rank() == 2 { weights.without(&[0])? } else { weights };
            Ok((self.output(query, &mixed)?, weights))
        })
    }

    /// The output, in the form of `query`, from projected queries, keys and values.
    pub(in crate::nn) fn attend(
        &self,
        query: &Tensor,
        heads: &[Tensor; 3],
        masks: &AttentionMasks,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        let [q, k, v] = heads;
        let options = self.options(query, heads, masks, options)?;
        self.output(query, &scaled_dot_product_attention(q, k, v, options)?)
    }

    pub(in crate::nn) fn project_all(&self, inputs: [&Tensor; 3]) -> Result<[Tensor; 3]> {
        let [q, k, v] = inputs.map(Tensor::shape);
        let batch = |x: &Tensor| Ok::<_, crate::Error>((x.rank(), self.batch_and_positions(x)?[0]));
        let same = batch(inputs[0])? == batch(inputs[1])? && batch(inputs[1])? == batch(inputs[2])?;
        ensure!(same, Shape, "queries {q:?}, keys {k:?} and values {v:?} differ in their batch");
        let one_input = core::ptr::eq(inputs[0], inputs[1]) && core::ptr::eq(inputs[1], inputs[2]);
        let joint_weight = if one_input { self.in_proj_weight.as_ref() } else { None };
        let Some(weight) = joint_weight else {
            let [q, k, v] = [0, 1, 2].map(|part| self.project(inputs[part], part));
            return Ok([q?, k?, v?]);
        };
        let width = self.widths[0];
        let bias = self.in_proj_bias.as_ref().map(Variable::get);
        let all = self.checked(inputs[0], 0)?.linear(&weight.get(), bias.as_ref())?;
        let [q, k, v] = [0, 1, 2].map(|i| self.in_heads(&all.narrow(-1, i * width, width)?));
        Ok([q?, k?, v?])
    }

    /// Queries, keys or values, by the number of the `part`, as `[batch, heads, positions, _]`.
    pub(in crate::nn) fn project(&self, x: &Tensor, part: usize) -> Result<Tensor> {
        let own = |all: &Variable| all.get().narrow(0, part * self.widths[0], self.widths[0]);
        let separate = [&self.q_proj_weight, &self.k_proj_weight, &self.v_proj_weight][part];
        let weight = match (&self.in_proj_weight, separate) {
            (Some(all), _) => own(all)?,
            (None, Some(weight)) => weight.get(),
            (None, None) => bail!(Argument, "the layer's projection weights have been removed"),
        };
        let bias = self.in_proj_bias.as_ref().map(own).transpose()?;
        self.in_heads(&self.checked(x, part)?.linear(&weight, bias.as_ref())?)
    }

    pub(in crate::nn) fn batch_and_positions(&self, x: &Tensor) -> Result<[usize; 2]> {
        match *x.shape() {
            [positions, _] => Ok([1, positions]),
            [batch, positions, _] if self.batch_first => Ok([batch, positions]),
            [positions, batch, _] => Ok([batch, positions]),
            ref shape => {
                let order = if self.batch_first { "batch, positions" } else { "positions, batch" };
                bail!(Shape, "expected [{order}, width], not {shape:?}")
            }
        }
    }

    /// The shape of a cache for this layer's keys.
    pub(in crate::nn) fn cache_shape(&self, batch: usize, capacity: usize) -> [usize; 4] {
        [batch, self.heads, capacity, self.widths[0] / self.heads]
    }

    fn checked<'a>(&self, x: &'a Tensor, part: usize) -> Result<&'a Tensor> {
        let name = ["queries", "keys", "values"][part];
        let width = self.widths[part];
        let shape = x.shape();
        self.batch_and_positions(x)?;
        ensure!(
            shape.last() == Some(&width),
            Shape,
            "expected {name} of {width} features, not {shape:?}"
        );
        Ok(x)
    }

    fn in_heads(&self, x: &Tensor) -> Result<Tensor> {
        let x = if x.rank() == 2 { x.unsqueeze(0)? } else { self.turned(x) };
        split_heads(&x, self.heads)
    }

    /// From the layer's order of batch and positions to batch first, or back.
    fn turned(&self, x: &Tensor) -> Tensor {
        x.transposed(0, usize::from(!self.batch_first))
    }

    fn output(&self, query: &Tensor, mixed: &Tensor) -> Result<Tensor> {
        let output = self.out_proj.forward(&merge_heads(mixed)?)?;
        let output = if query.rank() == 2 { output.without(&[0])? } else { self.turned(&output) };
        self.hooks.apply(output)
    }

    fn options(
        &self,
        query: &Tensor,
        [q, k, _]: &[Tensor; 3],
        masks: &AttentionMasks,
        mut options: AttentionOptions,
    ) -> Result<AttentionOptions> {
        let [batch, heads, queries, _] = q.sizes()?;
        let cache = options.cache.clone().transpose()?;
        let keys = cache.map_or(k.shape()[2], |cache| cache.capacity());
        if let Some(mask) = &masks.attn_mask {
            let shared = [queries, keys];
            let each = [batch * heads, queries, keys];
            let mask = match mask.shape() {
                found if found == shared => mask.clone(),
                found if found == each => mask.reshaped(&[batch, heads, queries, keys])?,
                found => bail!(Shape, "expected a mask of {shared:?} or {each:?}, not {found:?}"),
            };
            options.attn_mask = Some(additive(&mask, false, q.dtype())?);
        }
        let batched =
            |mask: &Tensor| if query.rank() == 2 { mask.unsqueeze(0) } else { Ok(mask.clone()) };
        options.key_padding_mask = masks.key_padding_mask.as_ref().map(batched).transpose()?;
        options.is_causal = masks.is_causal.or(options.is_causal);
        Ok(options.dropout_p(self.dropout.now()))
    }
}
