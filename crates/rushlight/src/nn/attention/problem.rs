//! Checks attention's operands, and brings them to four dimensions.

use rushlight_kernel::Shape;
use rushlight_kernel::attention::{Attention, Inputs};
use smallvec::SmallVec;

use super::AttentionOptions;
use super::mask::Masks;
use crate::Generator;
use crate::error::{bail, ensure};
use crate::ops::check_dropout;
use crate::tensor::shape::{broadcast, check_size};
use crate::trace::arrays;
use crate::{Result, Tensor};

/// Checked operands, as the named op takes them.
pub(super) struct Problem {
    pub options: Attention,
    operands: SmallVec<[Tensor; 4]>,
}

impl Problem {
    /// The problem, and the shape in which the caller expects its result.
    pub fn new([q, k, v]: [&Tensor; 3], options: AttentionOptions) -> Result<(Self, Shape)> {
        check_dropout(options.dropout_p)?;
        let window = options.sliding_window;
        ensure!(window != Some(0), Argument, "the sliding window must not be empty");
        let q = q.autocast()?;
        let mut k = k.autocast()?;
        let mut v = v.autocast()?;
        q.expect_float()?;
        q.expect_same_dtype(&k)?;
        q.expect_same_dtype(&v)?;
        let mut start = None;
        if let Some(cache) = options.cache.clone().transpose()? {
            start = Some(cache.position());
            [k, v] = cache.extended([&k, &v], q.dtype())?;
        }
        let (leading, shared_heads) = leading_shape([&q, &k, &v], options.enable_gqa)?;
        let [queries, width] = matrix_of(&q);
        let [keys, value_width] = matrix_of(&v);
        let with_matrix = |matrix| leading.iter().copied().chain(matrix).collect::<Shape>();
        let scores = with_matrix([queries, keys]);
        let result = with_matrix([queries, value_width]);
        check_size(&scores)?;
        check_size(&result)?;

        let (&heads, batch) = leading.split_last().unwrap_or((&1, &[]));
        let sequences = batch.iter().product();
        let sinks = options.sinks.as_ref().map(|sinks| {
            let found = sinks.shape();
            ensure!(
                found == [heads],
                Shape,
                "expected a sink for each of {heads} heads, not {found:?}"
            );
            let sinks = sinks.cast(q.dtype().widened())?.reshaped(&[heads, 1])?;
            sinks.expanded(&[sequences, heads, queries])
        });
        let Masks { bias, padding } = options.masks(q.dtype(), &scores, batch)?;
        let default_scale = || 1.0 / libm::sqrt(width.max(1) as f64);
        let attention = Attention {
            scale: options.scale.unwrap_or_else(default_scale),
            causal: options.is_causal.unwrap_or(start.is_some()),
            window,
            dropout: options.dropout_p,
            bias: bias.is_some(),
            padding: padding.is_some(),
            sinks: sinks.is_some(),
            start: start.is_some(),
        };
        let mut inputs = Inputs {
            q: with_heads(&q, batch, heads)?,
            k: with_heads(&k, batch, shared_heads)?,
            v: with_heads(&v, batch, shared_heads)?,
            bias,
            padding,
            sinks: sinks.transpose()?,
            start: start.map(|start| start.expanded(&[sequences])).transpose()?,
            seed: None,
        };
        if attention.drops() {
            inputs.seed = Some(Generator::current()?.next_key(q.device())?);
        }
        Ok((Self { options: attention, operands: inputs.list().collect() }, result))
    }

    pub fn inputs(&self) -> Inputs<&Tensor> {
        self.options.inputs(&self.operands)
    }
}

fn matrix_of(x: &Tensor) -> [usize; 2] {
    [x.shape()[x.rank() - 2], x.shape()[x.rank() - 1]]
}

/// The result's shape before its last two dimensions, and the heads that keys and values need.
fn leading_shape(operands: [&Tensor; 3], grouped: bool) -> Result<(Shape, usize)> {
    let [q, k, v] = operands.map(Tensor::shape);
    let refuse = |why: &str| {
        bail!(Shape, "cannot attend from queries {q:?} to keys {k:?} and values {v:?}: {why}")
    };
    let ([qs @ .., _, width], [ks @ .., keys, key_width], [vs @ .., values, _]) = (q, k, v) else {
        return refuse("each needs positions and features");
    };
    let [heads, key_heads, value_heads] = [qs, ks, vs].map(|s| s.last().copied().unwrap_or(1));
    let divides = |shared: usize| shared > 0 && heads.is_multiple_of(shared);
    let groups = heads > 0 && divides(key_heads) && divides(value_heads);
    let as_queries = |shape: &[usize]| {
        let mut shape = Shape::from_slice(shape);
        if grouped
            && groups
            && let Some(own) = shape.last_mut()
        {
            *own = heads;
        }
        shape
    };
    if width != key_width {
        return refuse("queries and keys differ in width");
    }
    if keys != values {
        return refuse("keys and values differ in number");
    }
    match broadcast(qs, &as_queries(ks)).and_then(|all| broadcast(&all, &as_queries(vs))) {
        Err(_) if groups && !grouped && key_heads < heads => {
            refuse("fewer heads need `enable_gqa`")
        }
        Err(_) => refuse("their batches or heads differ"),
        Ok(all) => {
            let heads = all.last().copied().unwrap_or(1);
            let shared = if key_heads == value_heads && heads > 0 { key_heads } else { heads };
            Ok((all, shared))
        }
    }
}

/// `x` as `[batch, heads, rows, columns]`, with each of its own heads repeated if they are fewer.
pub(super) fn with_heads(x: &Tensor, batch: &[usize], heads: usize) -> Result<Tensor> {
    let (&[.., own, _, _], [rows, columns]) = (x.shape(), matrix_of(x)) else {
        return with_heads(&x.unsqueeze(0)?, batch, heads);
    };
    let four = [batch.iter().product(), heads, rows, columns];
    if x.shape() == four && batch.len() == 1 && !arrays::sizes_vary() {
        return Ok(x.clone());
    }
    let repeated = [own, heads.checked_div(own).unwrap_or(1), rows, columns];
    let whole: Shape = batch.iter().copied().chain(repeated).collect();
    check_size(&whole)?;
    x.unsqueeze(-3)?.expanded(&whole)?.reshaped(&four)
}
