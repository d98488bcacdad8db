//! Attention by a recurrent state, with decay and the delta rule.

use rushlight::{DType, Result, Tensor};

use super::attention::{repeat_heads, split_heads};
use super::{Call, Operator, many, values};
use crate::Value;
use crate::error::ensure;

pub(super) const OPERATORS: &[Operator] = &[many("LinearAttention", linear_attention)];

fn linear_attention(n: &Call) -> Result<Vec<Value>> {
    let query_heads = n.count("q_num_heads", None)?;
    let key_heads = n.count("kv_num_heads", None)?;
    let heads = if n.flag("v_num_heads") { n.count("v_num_heads", None)? } else { key_heads };
    let split = |input, heads| split_heads(&n.x(input)?.to(DType::F32)?, heads);
    let q = repeat_heads(&split(0, query_heads)?, query_heads.max(heads))?;
    let k = repeat_heads(&split(1, key_heads)?, heads)?;
    let v = split(2, heads)?;
    let ([batch, readers, steps, rows], columns) = (q.sizes()?, v.size(3)?);

    let rule = n.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    let decay =
        rule.contains("gated").then(|| split(4, heads).map(|decay| decay.exp())).transpose()?;
    let rate = rule.contains("delta").then(|| split(5, n.x(5)?.size(2)?.max(1))).transpose()?;
    let dtype = n.element(0)?.dtype();
    let shape = [batch, heads, rows, columns];
    let initial = n.maybe(3)?.map_or_else(|| Tensor::full_as(shape, 0, dtype), Ok)?;
    ensure!(
        initial.shape() == shape,
        Shape,
        "the state must be {shape:?}, not {:?}",
        initial.shape()
    );

    let mut state = initial.to(DType::F32)?;
    let mut outputs = vec![Tensor::zeros([batch, readers, 0, columns])?];
    let mut states = vec![Tensor::zeros([batch, 0, heads, rows, columns])?];
    super::control::check_unrolling(n, steps)?;
    for time in 0..steps {
        let now = |x: &Tensor| x.narrow(2, time, 1);
        if let Some(decay) = &decay {
            state = state.try_mul(now(decay)?.mt()?)?;
        }
        let update = match &rate {
            Some(rate) => now(&v)?.try_sub(now(&k)?.matmul(&state)?)?.try_mul(now(rate)?)?,
            None => now(&v)?,
        };
        state = state.try_add(now(&k)?.mt()?.try_mul(update)?)?;
        outputs.push(now(&q)?.matmul(&repeat_heads(&state, readers)?)?);
        states.extend(n.wants(2).then(|| state.unsqueeze(1)).transpose()?);
    }
    let scale = n.real("scale").filter(|&scale| scale != 0.0).unwrap_or(1.0 / (rows as f64).sqrt());
    let y = Tensor::cat(&outputs, 2)?.try_mul(scale)?.transpose(1, 2)?.flatten(2, 3)?;
    values([
        y.to(dtype)?,
        state.to(initial.dtype())?,
        Tensor::cat(&states, 1)?.to(initial.dtype())?,
    ])
}
