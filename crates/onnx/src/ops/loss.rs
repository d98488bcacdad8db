//! Losses over classes.

use rushlight::{DType, Result, Tensor};

use super::{Call, Operator, many, same, values, widened};

pub(super) const OPERATORS: &[Operator] = &[
    same("NegativeLogLikelihoodLoss", |n| likelihood(n, &widened(&n.x(0)?)?)),
    many("SoftmaxCrossEntropyLoss", |n| {
        let logs = widened(&n.x(0)?)?.log_softmax(1)?;
        values([likelihood(n, &logs)?, logs.to(n.element(0)?.dtype())?])
    }),
];

fn likelihood(n: &Call, logs: &Tensor) -> Result<Tensor> {
    let target = n.x(1)?.to(DType::I64)?;
    let counted = match n.integer("ignore_index") {
        Some(ignored) => target.ne(ignored)?,
        None => Tensor::full(target.shape(), true)?,
    };
    let target = counted.where_(target, 0)?;
    let weights = match n.maybe(2)? {
        Some(weights) => weights.index_select(0, &target.flatten(0, -1)?)?.reshape_as(&target)?,
        None => target.ones_like(),
    };
    let weights = counted.where_(weights.to(logs.dtype())?, 0)?;
    let picked = logs.gather(1, &target.unsqueeze(1)?)?.squeeze(1)?;
    let losses = counted.where_(picked.neg().try_mul(&weights)?, 0)?;
    let loss = match n.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => losses.sum(..)?.try_div(weights.sum(..)?)?,
        "sum" => losses.sum(..)?,
        _ => losses,
    };
    loss.to(n.element(0)?.dtype())
}
