//! Matrix products.

use rushlight::{Result, Tensor};

use super::{Call, Operator, same, zip};

pub(super) const OPERATORS: &[Operator] = &[
    same("MatMul", |n| n.x(0)?.matmul(&n.x(1)?)),
    same("Gemm", gemm),
    same("Det", |n| n.x(0)?.det()),
    same("Einsum", |n| {
        let operands = (0..n.input_count()).map(|input| n.x(input)).collect::<Result<Vec<_>>>()?;
        Tensor::einsum(n.string("equation").unwrap_or_default(), &operands)
    }),
    same("GroupedMatMul", |n| {
        let weights = if n.flag("transB") { n.x(1)? } else { n.x(1)?.mt()? };
        n.x(0)?.unsqueeze(1)?.indexed_linear(&n.x(2)?, &weights, n.maybe(3)?.as_ref())
    }),
];

/// `MatMul` and then `Add`, recognised as one.
pub(crate) static SPELLED_LINEAR: Operator = same("MatMul and Add", |n| {
    let x = n.x(0)?;
    let weight = n.x(1)?;
    let bias = n.x(2)?;
    let fits = matches!((weight.shape(), bias.shape()), ([_, outputs], [len]) if outputs == len);
    if fits && x.shape().last() == weight.shape().first() && bias.dtype() == x.dtype() {
        return x.linear(&weight.t()?, Some(&bias));
    }
    x.matmul(&weight)?.try_add(bias)
});

pub(super) fn gemm(n: &Call) -> Result<Tensor> {
    gemm_of(n, n.x(0)?, n.x(1)?, n.maybe(2)?)
}

/// `Gemm` of these operands, with the node's attributes.
pub(super) fn gemm_of(n: &Call, a: Tensor, b: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    let turned = |x: Tensor, name| if n.flag(name) && x.rank() > 1 { x.mt() } else { Ok(x) };
    let a = turned(a, "transA")?;
    let b = turned(b, "transB")?;
    let alpha = n.float("alpha", 1.0);
    let beta = n.float("beta", 1.0);
    let bias = if beta == 0.0 { None } else { bias };
    match bias {
        bias if alpha == 1.0 && (beta == 1.0 || bias.is_none()) => a.linear(&b.t()?, bias.as_ref()),
        Some(bias) => zip([&a.matmul(&b)?, &bias], |[y, bias]| y * alpha + bias * beta),
        None => a.matmul(&b)?.try_mul(alpha),
    }
}
