//! Softmax attention and rotary embeddings.

use rushlight::nn::{AttentionOptions, scaled_dot_product_attention};
use rushlight::{DType, Keep, Result, Tensor};

use super::call::{axis, size};
use super::shape::framed;
use super::{Call, Operator, many, same, values, widened, zip};
use crate::Value;
use crate::error::ensure;

const HIDDEN: f64 = f64::NEG_INFINITY;
/// The multiply-adds in the scores from which [`hiding`] is tried. With much fewer, its two launches
/// would take longer than the keys that it lets the kernel skip.
const WORTH_SKIPPING: usize = 1 << 21;

pub(super) const OPERATORS: &[Operator] = &[
    many("Attention", attention),
    same("ai.onnx.preview.FlexAttention", flexible),
    same("RotaryEmbedding", rotary),
];

/// `softmax(q · k · scale + mask) · v`, recognised among smaller operators.
pub(crate) static SPELLED_ATTENTION: Operator = super::plain("attention", |n| {
    let v = n.x(2)?;
    let [q, k] = [n.x(0)?.to(v.dtype())?, n.x(1)?.to(v.dtype())?];
    let mask = n.maybe(3)?.map(|mask| mask.to(v.dtype())).transpose()?;
    let scale = n.float("scale", 1.0);
    let rank = q.rank();
    let is_over_keys = rank >= 3 && axis(n.int("axis", -1), rank).ok() == Some(rank as isize - 1);
    if is_over_keys && k.rank() == rank && v.rank() == rank && q.numel() > 0 && k.numel() > 0 {
        let mut options = AttentionOptions::default().scale(scale);
        if let Some(mask) = &mask {
            let work = q.numel().saturating_mul(k.size(-1)?);
            // An export must take the same steps at every size.
            let skips = work >= WORTH_SKIPPING && !rushlight::__private::arrays::is_active();
            options = options.attn_mask(&if skips { hiding(mask)? } else { mask.clone() });
        }
        // It refuses a mask or values that would broadcast the scores.
        if let Ok(result) = scaled_dot_product_attention(&q, &k.mt()?, &v, options) {
            return Ok(result);
        }
    }
    // Scaling the queries first keeps the scores within the range of f16.
    let mut scores = q.try_mul(scale)?.matmul(&k)?;
    if let Some(mask) = mask {
        scores = scores.try_add(mask)?;
    }
    let axis = n.axis(-1, scores.rank())?;
    super::elementwise::rows(&scores, axis, n.flag("flattens"), |x, axis| x.softmax(axis))?
        .matmul(&v)
});

/// Exporters hide a key by adding the lowest finite number. Beside a key that is not hidden it
/// gets no weight, as with minus infinity, which lets kernels skip it.
fn hiding(mask: &Tensor) -> Result<Tensor> {
    if mask.numel() == 0 {
        return Ok(mask.clone());
    }
    let best = mask.detach().amax(Keep(-1))?;
    zip([mask, &best], |[mask, best]| (best - mask).gt(1e30).select(HIDDEN, mask))
}

/// From `[batch, positions, heads · width]` to `[batch, heads, positions, width]`.
pub(super) fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    x.unflatten(2, [heads, x.size(2)? / heads])?.transpose(1, 2)
}

pub(super) fn merge_heads(x: &Tensor) -> Result<Tensor> {
    x.transpose(1, 2)?.flatten(2, 3)
}

/// `x` with each head repeated, to make `heads` of them.
pub(super) fn repeat_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let mut shape = x.shape().to_vec();
    let own = x.size(1)?;
    ensure!(own > 0 && heads.is_multiple_of(own), Shape, "{heads} heads cannot share {own}");
    shape.insert(2, heads / own);
    x.unsqueeze(2)?.expand(shape)?.flatten(1, 2)
}

fn scores(q: &Tensor, k: &Tensor, scale: f64) -> Result<Tensor> {
    widened(q)?.matmul(&repeat_heads(&widened(k)?, q.size(1)?)?.mt()?)?.try_mul(scale)
}

fn scale(n: &Call, q: &Tensor) -> Result<f64> {
    Ok(n.real("scale").unwrap_or(1.0 / (q.size(-1)? as f64).sqrt()))
}

/// How many keys a query sees on either side of its own position, where there is a limit.
#[derive(Clone, Copy)]
struct KeyWindow {
    left: Option<i64>,
    right: Option<i64>,
}

impl KeyWindow {
    fn of(n: &Call) -> Self {
        let limit = |name| Some(n.int(name, -1)).filter(|&size| size >= 0);
        let right = if n.flag("is_causal") { Some(0) } else { limit("right_window_size") };
        Self { left: limit("left_window_size"), right }
    }

    /// Moves what it can into `options`, where queries and keys start together. The kernel skips
    /// the keys that those hide, and needs no mask for them.
    fn hand_over(&mut self, mut options: AttentionOptions) -> AttentionOptions {
        let is_causal = self.right == Some(0);
        if let Some(left) = self.left
            && (is_causal || self.right == self.left)
        {
            let behind = usize::try_from(left).unwrap_or(usize::MAX);
            options = options.sliding_window(behind.saturating_add(1));
            *self = Self { left: None, right: None };
        }
        if is_causal {
            self.right = None;
        }
        options.is_causal(is_causal)
    }
}

/// What is added to the scores: the mask, and minus infinity for the keys that a query cannot see.
fn bias(
    n: &Call,
    [queries, keys, past]: [usize; 3],
    window: KeyWindow,
    dtype: DType,
) -> Result<Option<Tensor>> {
    let mut bias = match n.maybe(3)? {
        Some(mask) => {
            let mask = if mask.dtype() == DType::Bool { mask.where_(0.0, HIDDEN)? } else { mask };
            let last = axis(-1, mask.rank())?;
            let missing = keys.saturating_sub(mask.size(-1)?);
            Some(framed(&mask.to(dtype)?, last, [0, missing as i64], &Tensor::full((), HIDDEN)?)?)
        }
        None => None,
    };
    let [left, right] = [window.left, window.right].map(|limit| limit.unwrap_or(-1));
    let lengths = n.maybe(6)?.map(|lengths| lengths.reshape((-1, 1, 1, 1))).transpose()?;
    if left >= 0 || right >= 0 || lengths.is_some() {
        let (lengths, first) = match lengths {
            Some(lengths) => (lengths.clone(), lengths.try_sub(queries)?),
            None => (Tensor::full((), keys)?, Tensor::full((), past)?),
        };
        let places = Tensor::arange(queries)?.unsqueeze(1)?.try_add(first)?;
        let seen = zip([&places, &Tensor::arange(keys)?, &lengths], |[query, key, length]| {
            key.lt(length)
                & ((query - key).le(left) | (left < 0))
                & ((key - query).le(right) | (right < 0))
        })?;
        let open = bias.map_or_else(|| Tensor::full_as((), 0, dtype), Ok)?;
        bias = Some(seen.where_(open, HIDDEN)?.to(dtype)?);
    }
    Ok(bias)
}

fn attention(n: &Call) -> Result<Vec<Value>> {
    let packed = n.x(0)?.rank() == 3;
    let heads = |input, name| {
        if packed { split_heads(&n.x(input)?, n.count(name, None)?) } else { n.x(input) }
    };
    let cached = |new: Tensor, past| {
        n.maybe(past)?.map_or(Ok(new.clone()), |past| Tensor::cat(&[past, new], 2))
    };
    let q = heads(0, "q_num_heads")?;
    let new_keys = heads(1, "kv_num_heads")?;
    let k = cached(new_keys.clone(), 4)?;
    let v = cached(heads(2, "kv_num_heads")?, 5)?;
    let ([_, count, queries, _], [_, _, keys, _]) = (q.sizes()?, k.sizes()?);
    let scale = scale(n, &q)?;
    let cap = n.float("softcap", 0.0);
    let past = keys - new_keys.size(2)?;
    let merged = |y: Tensor| if packed { merge_heads(&y) } else { Ok(y) };

    if cap <= 0.0 && !n.wants(3) && v.dtype() == q.dtype() {
        let mut options = AttentionOptions::default().scale(scale).enable_gqa(true);
        let mut window = KeyWindow::of(n);
        if past == 0 && n.given(6).is_none() {
            options = window.hand_over(options);
        }
        let bias = bias(n, [queries, keys, past], window, q.dtype())?;
        let options = bias.iter().fold(options, AttentionOptions::attn_mask);
        return values([merged(scaled_dot_product_attention(&q, &k, &v, options)?)?, k, v]);
    }
    let raw = scores(&q, &k, scale)?;
    let capped = if cap > 0.0 { raw.map(|x| (x / cap).tanh() * cap) } else { raw.clone() };
    let bias = bias(n, [queries, keys, past], KeyWindow::of(n), raw.dtype())?;
    let masked = bias.iter().try_fold(capped.clone(), |x, bias| x.try_add(bias))?;
    let blind = masked.eq(HIDDEN)?.all(Keep(-1))?;
    let weights = blind.where_(0, blind.where_(0, &masked)?.softmax(-1)?)?;
    let y = weights.matmul(&repeat_heads(&v.to(weights.dtype())?, count)?)?.to(q.dtype())?;
    let stages = [raw, capped, masked, weights];
    let shown = &stages[axis(n.int("qk_matmul_output_mode", 0), stages.len())? as usize];
    values([merged(y)?, k, v, shown.to(q.dtype())?])
}

fn flexible(n: &Call) -> Result<Tensor> {
    let q = n.x(0)?;
    let k = n.x(1)?;
    let v = n.x(2)?;
    let modified = |x: Tensor, name| match n.graph(name)? {
        Some(graph) => match &graph.call(vec![x.into()])?[..] {
            [result] => result.tensor().cloned(),
            _ => crate::error::bail!(Format, "{name} must have one output"),
        },
        None => Ok(x),
    };
    let scores = scores(&q, &k, scale(n, &q)?)?;
    let wide = scores.dtype();
    let precision = n.element_named("softmax_precision")?;
    let scores =
        modified(scores.to(precision.map_or(wide, |element| element.dtype()))?, "score_mod")?;
    let weights = modified(scores.softmax(-1)?, "prob_mod")?.to(wide)?;
    weights.matmul(&repeat_heads(&v.to(wide)?, q.size(1)?)?)?.to(q.dtype())
}

fn rotary(n: &Call) -> Result<Tensor> {
    let given = n.x(0)?;
    let interleaved = n.flag("interleaved");
    let packed = given.rank() == 3;
    let x = if packed { split_heads(&given, n.count("num_heads", None)?)? } else { given };
    let [_, _, _, width] = x.sizes()?;
    let turned = Some(size("rotary_embedding_dim", n.int("rotary_embedding_dim", 0), 0)?);
    let half = turned.filter(|&dims| dims > 0).unwrap_or(width) / 2;
    let pair = if interleaved { -1 } else { -2 };
    let table = |input| {
        let table = n
            .maybe(3)?
            .map_or_else(|| n.x(input), |places| places.embedding(&n.x(input)?, None))?;
        table.narrow(-1, 0, half)?.unsqueeze(1)
    };
    let pairs =
        x.narrow(3, 0, 2 * half)?.unflatten(3, if interleaved { [half, 2] } else { [2, half] })?;
    let inputs = [&pairs.select(pair, 0)?, &pairs.select(pair, 1)?, &table(1)?, &table(2)?];
    let rotated =
        Tensor::zip_map(inputs, |[a, b, cos, sin]| [a * cos - b * sin, a * sin + b * cos])?;
    let mut y = Tensor::stack(&rotated, pair)?.flatten(3, 4)?;
    if 2 * half < width {
        y = Tensor::cat(&[y, x.slice(3, 2 * half..)?], 3)?;
    }
    if packed { merge_heads(&y) } else { Ok(y) }
}
