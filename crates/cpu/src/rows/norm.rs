//! Layer and RMS normalisation. Only one that is `CENTERED` has a mean and a bias.

use core::ops::Range;

use rushlight_kernel::Result;
use rushlight_kernel::row::{Formula, Norm};

use super::spans::{Span, for_spans, sums};
use super::{Kernel, Operands};
use crate::simd::{Vector, vectorized};

/// The loops of a norm or of its backward. Asking at each step whether to prefetch would slow rows
/// that are in the cache by a sixth, so each has a version that does and one that does not.
pub(super) fn kernel<V: Vector, const PREFETCHES: bool>(formula: Formula) -> Kernel {
    match formula {
        Formula::Norm(Norm { centered: true, .. }) => forward::<V, true, PREFETCHES>,
        Formula::Norm(_) => forward::<V, false, PREFETCHES>,
        Formula::NormBackward(Norm { centered: true, .. }) => backward::<V, true, PREFETCHES>,
        _ => backward::<V, false, PREFETCHES>,
    }
}

unsafe fn forward<V: Vector, const CENTERED: bool, const PREFETCHES: bool>(
    call: &Operands,
    rows: Range<usize>,
) -> Result<()> {
    let Formula::Norm(Norm { eps, .. }) = call.formula else { unreachable!("a norm's loops") };
    // SAFETY: the caller vouches for the operands and the rows.
    vectorized!(V, unsafe {
        let ([x, weight, bias, ..], [y, rstd, mean]) = (call.inputs, call.outputs);
        let cols = call.cols;
        let count = call.cols as f32;
        let bias = call.row(if CENTERED { bias } else { weight }, 0);
        let weight = call.row(weight, 0);
        let mean_of = |row| if CENTERED { *mean.at::<f32>(row) } else { 0.0 };
        for rows in call.groups(rows) {
            if CENTERED {
                for row in rows.clone() {
                    // Measured from one of their own, equal values have an exact mean.
                    let x = call.row(x, row);
                    let origin = V::splat(x[0]);
                    let [sum] = sums!(span in cols => [span.read::<V>(x) - origin]);
                    *mean.at(row) = x[0] + sum / count;
                }
            }
            for row in rows.clone() {
                let x = call.row(x, row);
                let mean = V::splat(mean_of(row));
                let [squares] = sums!(span in cols => {
                    if PREFETCHES { call.ahead.request(0, row, span); }
                    let offset = span.read::<V>(x) - mean;
                    [offset * offset]
                });
                *rstd.at(row) = 1.0 / V::splat(squares / count + eps as f32).sqrt().to_array()[0];
            }
            for row in rows {
                let x = call.row(x, row);
                let y = call.row_mut(y, row);
                let mean = V::splat(mean_of(row));
                let rstd = V::splat(*rstd.at(row));
                for_spans!(span in 0..cols => {
                    if PREFETCHES { call.ahead.request(1, row, span); }
                    let normal = (span.read::<V>(x) - mean) * rstd;
                    let bias = if CENTERED { span.read(bias) } else { V::zero() };
                    span.write(y, normal.mul_add(span.read(weight), bias))
                });
            }
        }
        Ok(())
    })
}

unsafe fn backward<V: Vector, const CENTERED: bool, const PREFETCHES: bool>(
    call: &Operands,
    rows: Range<usize>,
) -> Result<()> {
    // SAFETY: the caller vouches for the operands and the rows, and has the sums to itself.
    vectorized!(V, unsafe {
        let ([grad, x, weight, rstd, mean], [dx, dweight, dbias]) = (call.inputs, call.outputs);
        let cols = call.cols;
        let weight = call.row(weight, 0);
        let dweight = call.row_mut(dweight, 0);
        let dbias = if CENTERED { call.row_mut(dbias, 0) } else { &mut [] };
        for row in rows {
            let grad = call.row(grad, row);
            let x = call.row(x, row);
            let dx = call.row_mut(dx, row);
            let mean = V::splat(if CENTERED { *mean.at(row) } else { 0.0 });
            let rstd = V::splat(*rstd.at(row));
            let [sum, dot] = sums!(span in cols => {
                if PREFETCHES { call.ahead.request(0, row, span); }
                let grad = span.read::<V>(grad);
                let normal = (span.read::<V>(x) - mean) * rstd;
                let scaled = grad * span.read(weight);
                let moment = grad.mul_add(normal, span.read(dweight));
                if CENTERED {
                    let total = grad + span.read(dbias);
                    span.write(dbias, total);
                }
                span.write(dweight, moment);
                [scaled, scaled * normal]
            });
            let shift = V::splat(if CENTERED { -sum / cols as f32 } else { 0.0 });
            let slope = V::splat(-dot / cols as f32);
            for_spans!(span in 0..cols => {
                if PREFETCHES { call.ahead.request(1, row, span); }
                let normal = (span.read::<V>(x) - mean) * rstd;
                let scaled = span.read::<V>(grad).mul_add(span.read(weight), shift);
                span.write(dx, normal.mul_add(slope, scaled) * rstd)
            });
        }
        Ok(())
    })
}
