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

pub(super) fn gemm(n: &Call) -> Result<Tensor> {
    let turned = |x: Tensor, name| if n.flag(name) && x.rank() > 1 { x.mt() } else { Ok(x) };
    let (a, b) = (turned(n.x(0)?, "transA")?, turned(n.x(1)?, "transB")?);
    let (alpha, beta) = (n.float("alpha", 1.0), n.float("beta", 1.0));
    match n.maybe(2)?.filter(|_| beta != 0.0) {
        bias if alpha == 1.0 && (beta == 1.0 || bias.is_none()) => a.linear(&b.t()?, bias.as_ref()),
        Some(bias) => zip([&a.matmul(&b)?, &bias], |[y, bias]| y * alpha + bias * beta),
        None => a.matmul(&b)?.try_mul(alpha),
    }
}
