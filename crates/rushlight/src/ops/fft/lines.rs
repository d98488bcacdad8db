//! The transform of each line, and its gradient. A real line is the last dimension, and a complex
//! one the last two.

use rushlight_kernel::Shape;
use rushlight_spectral::fft::{self, Kind, Transform};

use super::products;
use crate::autograd::parts;
use crate::ops::routine::{can_reach_host, routine};
use crate::{Result, Tensor, autocast};

pub(super) fn transform(x: &Tensor, transform: Transform) -> Result<Tensor> {
    if !can_reach_host(x.device()) {
        return autocast(None, || products::transform(x, transform));
    }
    let Transform { kind, len, scale } = transform;
    let line_dims = if kind == Kind::FromReal { 1 } else { 2 };
    if x.rank() == line_dims {
        return self::transform(&x.unsqueeze(0)?, transform)?.squeeze(0);
    }
    let mut shape = Shape::from_slice(&x.shape()[..x.rank() - line_dims]);
    match kind {
        Kind::Forward | Kind::Inverse => shape.extend([len, 2]),
        Kind::FromReal => shape.extend([len / 2 + 1, 2]),
        Kind::ToReal => shape.push(len),
    }
    let identity = ("fft", (scale.to_bits() << 2) | kind as u64);
    let [y] =
        routine(identity, [x], [(x.dtype(), &shape)], move |x, y| fft::transform(x, transform, y))?;
    Ok(y.with_rule(&[x], move |step| Ok(parts![adjoint(step.grad(), transform)?])))
}

/// A transform is linear, and its adjoint is the one that goes the other way.
fn adjoint(grad: &Tensor, forward: Transform) -> Result<Tensor> {
    let back = |grad: &Tensor, kind| transform(grad, Transform { kind, ..forward });
    match forward.kind {
        Kind::Forward => back(grad, Kind::Inverse),
        Kind::Inverse => back(grad, Kind::Forward),
        Kind::FromReal => back(&grad.try_div(multiplicities(grad, forward.len)?)?, Kind::ToReal),
        Kind::ToReal => back(grad, Kind::FromReal)?.try_mul(multiplicities(grad, forward.len)?),
    }
}

/// `[len / 2 + 1, 2]`: how many terms of the whole transform each of a real one stands for.
pub(super) fn multiplicities(like: &Tensor, len: usize) -> Result<Tensor> {
    let terms = len / 2 + 1;
    let numbers = Tensor::positions(2 * terms, like.device())?.reshaped(&[terms, 2])?;
    Tensor::map_as([&numbers], like.dtype(), |[i]| (i.lt(2) | i.ge(len + len % 2)).select(1, 2))
}
