//! Attention, as the optimiser of Transformers writes it for encoders and for GPT-2.

use rushlight::nn::{AttentionOptions, scaled_dot_product_attention};
use rushlight::{Result, Tensor};

use super::quantized::scaled_product;
use crate::Value;
use crate::error::{bail, ensure};
use crate::ops::attention::{merge_heads, split_heads};
use crate::ops::{Call, Operator, many, values, zip};

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    many("com.microsoft.Attention", |n| {
        let projected = n.x(0)?.linear(&n.x(1)?.t()?, n.maybe(2)?.as_ref())?;
        packed(n, &projected, [n.maybe(3)?, n.maybe(4)?, n.maybe(5)?])
    }),
    many("com.microsoft.QAttention", |n| {
        let projected = scaled_product(n, [0, 3, 6], [1, 4, 7], 2)?;
        packed(n, &projected, [n.maybe(5)?, n.maybe(8)?, None])
    })
    .weighted_by(1),
    many("com.microsoft.MultiHeadAttention", separate),
];

/// From queries, keys and values side by side. The past is keys and values, stacked.
fn packed(
    n: &Call,
    projected: &Tensor,
    [mask, past, bias]: [Option<Tensor>; 3],
) -> Result<Vec<Value>> {
    for name in ["do_rotary", "past_present_share_buffer"] {
        ensure!(!n.flag(name), Unsupported, "{name} is not supported");
    }
    let widths = match n.ints("qkv_hidden_sizes") {
        Some([_, ..]) => n.sizes("qkv_hidden_sizes", 3, 1)?,
        _ => vec![projected.size(-1)? / 3; 3],
    };
    let heads = n.count("num_heads", None)?;
    let part = |number: usize| {
        let start: usize = widths[..number].iter().sum();
        split_heads(&projected.narrow(-1, start, widths[number])?, heads)
    };
    let q = part(0)?;
    let mut k = part(1)?;
    let mut v = part(2)?;
    if let Some(past) = past {
        k = Tensor::cat(&[past.select(0, 0)?, k], 2)?;
        v = Tensor::cat(&[past.select(0, 1)?, v], 2)?;
    }
    let y = attend(n, [&q, &k, &v], mask, bias)?;
    if n.wants(1) { values([y, Tensor::stack(&[k, v], 0)?]) } else { values([y]) }
}

fn separate(n: &Call) -> Result<Vec<Value>> {
    let shares_buffer = n.given(8).is_some() || n.given(9).is_some();
    ensure!(!shares_buffer, Unsupported, "a past that shares its buffer is not supported");
    let heads = n.count("num_heads", None)?;
    let mut start = 0;
    let mut part = |input: usize| {
        let x = n.x(input)?;
        match x.rank() {
            3 => {}
            // Keys and values that an earlier step has projected, bias and all.
            4 if input > 0 => return Ok(x),
            _ => bail!(Unsupported, "packed queries, keys and values are not supported"),
        }
        let width = x.size(2)?;
        start += width;
        match n.maybe(3)? {
            Some(bias) => split_heads(&x.try_add(bias.narrow(0, start - width, width)?)?, heads),
            None => split_heads(&x, heads),
        }
    };
    let after = |past: usize, new: Tensor| match n.maybe(past)? {
        Some(past) => Tensor::cat(&[past, new], 2),
        None => Ok(new),
    };
    let q = part(0)?;
    let k = after(6, part(1)?)?;
    let v = after(7, part(2)?)?;
    values([attend(n, [&q, &k, &v], n.maybe(4)?, n.maybe(5)?)?, k, v])
}

fn attend(
    n: &Call,
    [q, k, v]: [&Tensor; 3],
    mask: Option<Tensor>,
    mut bias: Option<Tensor>,
) -> Result<Tensor> {
    let ([batch, _, queries, _], keys) = (q.sizes()?, k.size(2)?);
    let mut add = |seen: Tensor, penalty: f64| -> Result<()> {
        let term = seen.where_(0.0, penalty)?.to(q.dtype())?;
        bias = Some(bias.iter().try_fold(term, |term, bias| term.try_add(bias))?);
        Ok(())
    };
    if let Some(mask) = mask {
        add(seen_keys(&mask, batch, keys)?, n.float("mask_filter_value", -10_000.0))?;
    }
    if n.flag("unidirectional") {
        let places =
            Tensor::arange(queries)?.unsqueeze(1)?.try_add(keys.saturating_sub(queries))?;
        add(Tensor::arange(keys)?.le(places)?, f64::NEG_INFINITY)?;
    }
    let mut options = bias.iter().fold(AttentionOptions::default(), AttentionOptions::attn_mask);
    // Zero stands for the usual scale.
    if let Some(scale) = n.real("scale").filter(|&scale| scale != 0.0) {
        options = options.scale(scale);
    }
    merge_heads(&scaled_dot_product_attention(q, k, v, options)?)
}

/// `[batch, 1, queries or 1, keys]`, from a mask, or from where each sequence ends and starts.
fn seen_keys(mask: &Tensor, batch: usize, keys: usize) -> Result<Tensor> {
    let bound = |number: usize| mask.narrow(0, number * batch, batch)?.reshape([batch, 1, 1, 1]);
    match *mask.shape() {
        [len] if len == batch => Tensor::arange(keys)?.lt(bound(0)?),
        [len] if len == 2 * batch => {
            let inputs = [&Tensor::arange(keys)?, &bound(0)?, &bound(1)?];
            zip(inputs, |[key, end, start]| key.lt(end) & key.ge(start))
        }
        [_, _] => mask.gt(0)?.unsqueeze(1)?.unsqueeze(1),
        [_, _, _] => mask.gt(0)?.unsqueeze(1),
        _ => bail!(Unsupported, "a mask of {:?} is not supported", mask.shape()),
    }
}
