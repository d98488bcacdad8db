//! Layer and RMS normalisation.

use core::ops::Range;
use core::slice;

use rushlight_kernel::{Named, Result, named::Norm};

use super::{Operands, Span, for_spans, sums};
use crate::map::GRAIN;
use crate::pool;
use crate::scratch::Scratch;
use crate::simd::{Vector, vectorized};

/// The cost of an element, where a map's load or store is 1.
const COST: usize = 6;

fn options(call: &Operands) -> Norm {
    match *call.named {
        Named::Norm(options) | Named::NormBackward(options) => options,
        _ => unreachable!("a norm's kernel"),
    }
}

pub(super) unsafe fn forward<V: Vector>(call: &Operands) -> Result<()> {
    let (Norm { centered, eps }, cols) = (options(call), call.cols);
    call.share(COST, &|rows| {
        // SAFETY: these are the op's six operands in order, and the rows are this task's.
        vectorized!(V, unsafe {
            let (weight, bias, count) = (call.row(1, 0), call.row(2, 0), cols as f32);
            let (mean, rstd) = (|row| call.at::<f32>(4, row), |row| call.at::<f32>(5, row));
            for rows in call.groups(rows) {
                for row in rows.clone() {
                    let x = call.row(0, row);
                    *mean(row) = if centered {
                        // Measured from one of their own, equal values have an exact mean.
                        let origin = V::splat(x[0]);
                        let [sum] = sums!(span in cols => [span.read::<V>(x) - origin]);
                        x[0] + sum / count
                    } else {
                        0.0
                    };
                }
                for row in rows.clone() {
                    let (x, mean) = (call.row(0, row), V::splat(*mean(row)));
                    let [squares] = sums!(span in cols => {
                        let offset = span.read::<V>(x) - mean;
                        [offset * offset]
                    });
                    *rstd(row) = 1.0 / V::splat(squares / count + eps as f32).sqrt().to_array()[0];
                }
                for row in rows {
                    let (x, y) = (call.row(0, row), call.row_mut(3, row));
                    let (mean, rstd) = (V::splat(*mean(row)), V::splat(*rstd(row)));
                    for_spans!(span in 0..cols => {
                        let normal = (span.read::<V>(x) - mean) * rstd;
                        span.write(y, normal.mul_add(span.read(weight), span.read(bias)))
                    });
                }
            }
            Ok(())
        })
    })
}

/// The gradients of the weight and the bias are sums over all rows. Each part of the rows has its
/// own, and the parts depend on the shape alone.
pub(super) unsafe fn backward<V: Vector>(call: &Operands) -> Result<()> {
    let (rows, pitch) = (call.rows, call.cols.next_multiple_of(16));
    let tasks = (call.work(2 * COST) / GRAIN).min(rows / 32).clamp(1, 64);
    let each = rows.div_ceil(tasks * 128);
    let (parts, scratch) = (tasks * each, Scratch::new::<f32>(tasks * each * 2 * pitch)?);
    let sums = |part: usize, which: usize| {
        scratch.pointer::<f32>().wrapping_add((2 * part + which) * pitch)
    };
    pool::run(tasks, |task| {
        for part in task * each..(task + 1) * each {
            // SAFETY: the part's rows and sums are this task's, and the sums are zeroed first.
            unsafe {
                sums(part, 0).write_bytes(0, 2 * pitch);
                let [dweight, dbias] =
                    [0, 1].map(|i| slice::from_raw_parts_mut(sums(part, i), call.cols));
                backward_rows::<V>(call, pool::split(rows, parts, part), dweight, dbias);
            }
        }
    });
    // SAFETY: all parts are done, and operands 6 and 7 are `dweight` and `dbias`.
    vectorized!(V, unsafe {
        for which in 0..2 {
            let row = |part| slice::from_raw_parts_mut(sums(part, which), pitch);
            // Pairwise, into the first part.
            let mut left = parts;
            while left > 1 {
                for part in 0..left / 2 {
                    let (to, from) = (row(part), row(left - 1 - part));
                    for_spans!(span in 0..pitch => { let sum = span.read::<V>(to) + span.read(from); span.write(to, sum) });
                }
                left = left.div_ceil(2);
            }
            call.row_mut(6 + which, 0).copy_from_slice(&row(0)[..call.cols]);
        }
    });
    Ok(())
}

unsafe fn backward_rows<V: Vector>(
    call: &Operands,
    rows: Range<usize>,
    dweight: &mut [f32],
    dbias: &mut [f32],
) {
    let (centered, cols) = (options(call).centered, call.cols);
    vectorized!(V, {
        let (dweight, dbias) = (&mut dweight[..cols], &mut dbias[..cols]);
        for row in rows {
            // SAFETY: these are the op's first six operands in order, and the row is the caller's.
            let (grad, x, weight, mean, rstd, dx) = unsafe {
                let (mean, rstd) = (V::splat(*call.at(3, row)), V::splat(*call.at(4, row)));
                (
                    call.row(0, row),
                    call.row(1, row),
                    call.row(2, 0),
                    mean,
                    rstd,
                    call.row_mut(5, row),
                )
            };
            let [sum, dot] = sums!(span in x.len() => {
                let (grad, normal) = (span.read::<V>(grad), (span.read::<V>(x) - mean) * rstd);
                let totals = (grad.mul_add(normal, span.read(dweight)), grad + span.read(dbias));
                span.write(dweight, totals.0);
                span.write(dbias, totals.1);
                let scaled = grad * span.read(weight);
                [scaled, scaled * normal]
            });
            let shift = V::splat(if centered { -sum / cols as f32 } else { 0.0 });
            let slope = V::splat(-dot / cols as f32);
            for_spans!(span in 0..x.len() => {
                let normal = (span.read::<V>(x) - mean) * rstd;
                let scaled = span.read::<V>(grad).mul_add(span.read(weight), shift);
                span.write(dx, normal.mul_add(slope, scaled) * rstd)
            });
        }
    })
}
