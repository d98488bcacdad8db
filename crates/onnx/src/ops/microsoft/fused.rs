//! Standard operators that have been joined into one. `compile` joins them again.

use rushlight::{DType, Result, Tensor};

use super::plus;
use crate::Value;
use crate::error::{bail, ensure};
use crate::ops::conv::convolve;
use crate::ops::elementwise::hard_sigmoid;
use crate::ops::matrix::gemm;
use crate::ops::norm::{from_axis, normalize};
use crate::ops::{Call, Operator, many, same, values};

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    same("com.microsoft.Gelu", |n| Ok(n.x(0)?.map(|x| x.gelu()))),
    same("com.microsoft.BiasGelu", |n| Ok(plus(n, n.x(0)?, 1)?.map(|x| x.gelu()))),
    same("com.microsoft.FastGelu", |n| Ok(plus(n, n.x(0)?, 1)?.map(|x| x.gelu_tanh()))),
    same("com.microsoft.QuickGelu", |n| {
        Ok(n.x(0)?.map(|x| x * (x * n.float("alpha", 1.702)).sigmoid()))
    }),
    same("com.microsoft.FusedMatMul", matmul),
    same("com.microsoft.TransposeMatMul", matmul),
    same("com.microsoft.FusedGemm", |n| {
        let numbers = ["activation_alpha", "activation_beta", "activation_gamma"];
        activate(n, gemm(n)?, numbers.map(|name| n.real(name)))
    }),
    same("com.microsoft.FusedConv", |n| {
        let y = convolve(n, &n.x(0)?, &n.x(1)?, n.maybe(2)?.as_ref())?;
        let numbers = n.floats("activation_params").unwrap_or_default();
        activate(n, plus(n, y, 3)?, [0, 1, 2].map(|at| numbers.get(at).map(|&x| x.into())))
    }),
    // The optimiser puts this one into the standard's domain.
    same("SimplifiedLayerNormalization", |n| normalize(n, &from_axis(n)?, false)),
    many("com.microsoft.SkipLayerNormalization", |n| {
        let sum = plus(n, n.x(0)?.try_add(n.x(1)?)?, 4)?;
        with_sum(n, layer_norm(n, &sum, &n.x(2)?, n.maybe(3)?.as_ref())?, sum)
    }),
    many("com.microsoft.SkipSimplifiedLayerNormalization", |n| {
        let sum = plus(n, n.x(0)?.try_add(n.x(1)?)?, 3)?;
        let epsilon = n.float("epsilon", 1e-12);
        with_sum(n, sum.rms_norm([sum.size(-1)?], Some(&n.x(2)?), epsilon)?, sum)
    }),
    many("com.microsoft.EmbedLayerNormalization", |n| embed(n, n.maybe(8)?, &|input| n.x(input))),
];

fn matmul(n: &Call) -> Result<Tensor> {
    let operand = |input, batch: &'static str, matrix: &'static str| {
        let mut x = n.x(input)?;
        if n.flag(batch) {
            x = x.movedim(0, -2)?;
        }
        if n.flag(matrix) && x.rank() > 1 { x.mt() } else { Ok(x) }
    };
    let y = operand(0, "transBatchA", "transA")?.matmul(&operand(1, "transBatchB", "transB")?)?;
    let alpha = n.float("alpha", 1.0);
    if alpha == 1.0 { Ok(y) } else { y.try_mul(alpha) }
}

/// The standard activation that the node names, with its numbers in the standard's order.
fn activate(n: &Call, x: Tensor, [alpha, beta, gamma]: [Option<f64>; 3]) -> Result<Tensor> {
    Ok(match n.string("activation").unwrap_or_default() {
        "" => x,
        "Relu" => x.relu(),
        "Sigmoid" => x.sigmoid(),
        "Tanh" => x.tanh(),
        "Softplus" => x.softplus(),
        "Softsign" => x.softsign(),
        "HardSwish" => x.hardswish(),
        "LeakyRelu" => x.leaky_relu(alpha.unwrap_or(0.01)),
        "Elu" => x.elu(alpha.unwrap_or(1.0)),
        "Selu" => x.elu(alpha.unwrap_or(1.673_263_2)).try_mul(gamma.unwrap_or(1.050_701))?,
        "ThresholdedRelu" => x.map(|x| x.gt(alpha.unwrap_or(1.0)).select(x, 0)),
        "HardSigmoid" => hard_sigmoid(&x, alpha.unwrap_or(0.2), beta.unwrap_or(0.5)),
        "Clip" => x.clamp(alpha.unwrap_or(f64::NEG_INFINITY), beta.unwrap_or(f64::INFINITY))?,
        other => bail!(Unsupported, "the activation {other:?} is not supported"),
    })
}

fn layer_norm(n: &Call, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    x.layer_norm([x.size(-1)?], Some(weight), bias, n.float("epsilon", 1e-12))
}

/// A norm's result and, as the fourth output, its input.
fn with_sum(n: &Call, normed: Tensor, sum: Tensor) -> Result<Vec<Value>> {
    ensure!(!n.wants(1) && !n.wants(2), Unsupported, "the mean and variance are not given");
    Ok(vec![normed.into(), Value::none(), Value::none(), sum.into()])
}

/// BERT's first layer. `weight` gives inputs 2 to 6: three tables, and the norm's two vectors.
pub(super) fn embed(
    n: &Call,
    positions: Option<Tensor>,
    weight: &dyn Fn(usize) -> Result<Tensor>,
) -> Result<Vec<Value>> {
    let ids = n.x(0)?;
    let [batch, len] = ids.sizes()?;
    let look_up = |ids: &Tensor, table| ids.to(DType::I64)?.embedding(&weight(table)?, None);
    let positions = positions.map_or_else(|| Tensor::arange(len), Ok)?;
    let mut sum = look_up(&ids, 2)?.try_add(look_up(&positions, 3)?)?;
    if let Some(segments) = n.maybe(1)? {
        sum = sum.try_add(look_up(&segments, 4)?)?;
    }
    let lengths = match n.maybe(7)? {
        Some(mask) => mask.eq(1)?.sum(-1)?,
        None => Tensor::zeros([batch])?,
    };
    values([layer_norm(n, &sum, &weight(5)?, Some(&weight(6)?))?, lengths.to(DType::I32)?, sum])
}
