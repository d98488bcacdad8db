//! The definition of a transform of lines, as products with small matrices. It serves wherever
//! there is no host to call. A length with no factor takes its square in time and memory.

use core::f64::consts::TAU;

use rushlight_spectral::fft::{Kind, Transform};

use super::fitted;
use super::lines::multiplicities;
use crate::{ComplexTensor, DType, Device, Result, Tensor};

/// A longer transform is split in two, if its length has a factor.
const DIRECT: usize = 64;

pub(super) fn transform(x: &Tensor, Transform { kind, len, scale }: Transform) -> Result<Tensor> {
    let result = match kind {
        Kind::Forward => whole(&x.view_as_complex()?, -1.0)?.view_as_real()?,
        Kind::Inverse => whole(&x.view_as_complex()?, 1.0)?.view_as_real()?,
        Kind::FromReal => {
            let terms = whole(&ComplexTensor::of(x, &x.zeros_like())?, -1.0)?;
            terms.narrow(-1, 0, len / 2 + 1)?.view_as_real()?
        }
        Kind::ToReal => {
            let terms = fitted(&x.try_mul(multiplicities(x, len)?)?, x.rank() - 2, len)?;
            whole(&terms.view_as_complex()?, 1.0)?.real()
        }
    };
    result.try_mul(scale)
}

/// By Cooley and Tukey's split, with `sign` in the exponent.
fn whole(z: &ComplexTensor, sign: f64) -> Result<ComplexTensor> {
    let len = z.real().size(-1)?;
    let roots = |rows, columns| roots([rows, columns], sign * TAU / len as f64, len, z);
    let factor = (2..=len.isqrt()).rev().find(|&factor| len.is_multiple_of(factor));
    let rows = match factor {
        Some(rows) if len > DIRECT => rows,
        _ => return z.matmul(&roots(len, len)?),
    };
    let columns = len / rows;
    let inner = whole(&z.map_parts(|x| x.unflatten(-1, [rows, columns])?.mt())?, sign)?;
    let turned = inner.try_mul(roots(columns, rows)?)?.transpose(-1, -2)?;
    whole(&turned, sign)?.map_parts(|x| x.mt()?.flatten(-2, -1))
}

/// `exp(i · angle · row · column)`, where `len` times the angle is a whole turn.
fn roots(sides: [usize; 2], angle: f64, len: usize, like: &ComplexTensor) -> Result<ComplexTensor> {
    // Not every device has f64.
    let [row, column] = Tensor::coordinates(sides[0], sides[1], Device::cpu())?;
    let angles = row.try_mul(column)?.remainder(len)?.cast(DType::F64)?.try_mul(angle)?;
    let placed = |part: Tensor| part.cast(like.dtype())?.moved(like.device());
    ComplexTensor::of(&placed(angles.cos())?, &placed(angles.sin())?)
}
