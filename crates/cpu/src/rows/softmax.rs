//! Softmax and cross-entropy. Each subtracts the row's greatest value, so that nothing overflows.

use core::ops::Range;

use rushlight_kernel::row::Formula;
use rushlight_kernel::{Error, Result};

use super::spans::{Span, for_spans, sums};
use super::{GROUP, Operands};
use crate::simd::{Math, Vector, vectorized};

/// A NaN may be missed here, but not by the sum that follows.
#[inline(always)]
fn greatest<V: Vector>(x: &[f32]) -> f32 {
    let mut lanes = V::splat(f32::NEG_INFINITY);
    for_spans!(span in 0..x.len() => lanes = lanes.max(span.or(span.read(x), f32::NEG_INFINITY)));
    lanes.greatest()
}

/// For each row of a group of the first input, two numbers whose sum is `log(sum(exp(x)))`. Kept
/// apart, the smaller keeps its precision.
#[inline(always)]
unsafe fn log_sum_exp<V: Vector>(call: &Operands, rows: Range<usize>) -> [[f32; GROUP]; 2] {
    let (mut tops, mut rests) = ([0.0; GROUP], [1.0; GROUP]);
    // SAFETY: the caller vouches for the rows.
    let row = |i| unsafe { call.row(call.inputs[0], rows.start + i) };
    for (i, top) in tops[..rows.len()].iter_mut().enumerate() {
        *top = greatest::<V>(row(i));
    }
    for (i, rest) in rests[..rows.len()].iter_mut().enumerate() {
        let x = row(i);
        let top = V::splat(tops[i]);
        [*rest] = sums!(span in x.len() => [span.or(span.read::<V>(x) - top, 0.0).exp()]);
    }
    for sums in rests.chunks_exact_mut(V::LANES).take(rows.len().div_ceil(V::LANES)) {
        V::read(sums).log().write(sums);
    }
    [tops, rests]
}

pub(super) unsafe fn forward<V: Vector>(call: &Operands, rows: Range<usize>) -> Result<()> {
    // SAFETY: the caller vouches for the operands and the rows.
    vectorized!(V, unsafe {
        let x = call.inputs[0];
        let y = call.outputs[0];
        for rows in call.groups(rows) {
            let (mut tops, mut scales) = ([0.0; GROUP], [0.0; GROUP]);
            for (top, row) in tops.iter_mut().zip(rows.clone()) {
                *top = greatest::<V>(call.row(x, row));
            }
            for (i, row) in rows.clone().enumerate() {
                let x = call.row(x, row);
                let y = call.row_mut(y, row);
                let top = V::splat(tops[i]);
                let [sum] = sums!(span in x.len() => {
                    let power = span.or(span.read::<V>(x) - top, 0.0).exp();
                    span.write(y, power);
                    [power]
                });
                scales[i] = 1.0 / sum;
            }
            for (scale, row) in scales.into_iter().zip(rows) {
                let y = call.row_mut(y, row);
                for_spans!(span in 0..y.len() => {
                    let power: V = span.read(y);
                    span.write(y, power * V::splat(scale))
                });
            }
        }
        Ok(())
    })
}

pub(super) unsafe fn log_forward<V: Vector>(call: &Operands, rows: Range<usize>) -> Result<()> {
    // SAFETY: the caller vouches for the operands and the rows.
    vectorized!(V, unsafe {
        let x = call.inputs[0];
        let y = call.outputs[0];
        for rows in call.groups(rows) {
            let [tops, rests] = log_sum_exp::<V>(call, rows.clone());
            for (i, row) in rows.enumerate() {
                let x = call.row(x, row);
                let y = call.row_mut(y, row);
                let top = V::splat(tops[i]);
                let rest = V::splat(rests[i]);
                for_spans!(span in 0..x.len() => span.write(y, span.read::<V>(x) - top - rest));
            }
        }
        Ok(())
    })
}

pub(super) unsafe fn backward<V: Vector>(call: &Operands, rows: Range<usize>) -> Result<()> {
    let log = call.formula == Formula::SoftmaxBackward { log: true };
    vectorized!(V, {
        let ([grad, y, ..], dx) = (call.inputs, call.outputs[0]);
        for row in rows {
            // SAFETY: the caller vouches for the operands and the rows.
            let (grad, y, dx) =
                unsafe { (call.row(grad, row), call.row(y, row), call.row_mut(dx, row)) };
            if log {
                let [sum] = sums!(span in y.len() => [span.read::<V>(grad)]);
                for_spans!(span in 0..y.len() => {
                    span.write(dx, span.read::<V>(y).exp().mul_add(V::splat(-sum), span.read(grad)))
                });
            } else {
                let [dot] = sums!(span in y.len() => [span.read::<V>(grad) * span.read(y)]);
                for_spans!(span in 0..y.len() => {
                    span.write(dx, (span.read::<V>(grad) - V::splat(dot)) * span.read(y))
                });
            }
        }
        Ok(())
    })
}

/// The class that a target names, unless it is to be ignored.
#[inline(always)]
fn class(call: &Operands, target: i64) -> Result<Option<usize>> {
    match call.formula {
        Formula::CrossEntropy { ignore_index } | Formula::CrossEntropyBackward { ignore_index }
            if target == ignore_index =>
        {
            Ok(None)
        }
        _ => Error::check_index(target, call.cols).map(Some),
    }
}

pub(super) unsafe fn cross_entropy<V: Vector>(call: &Operands, rows: Range<usize>) -> Result<()> {
    // SAFETY: the caller vouches for the operands and the rows.
    vectorized!(V, unsafe {
        let ([logits, target, ..], [loss, logsumexp, _]) = (call.inputs, call.outputs);
        for rows in call.groups(rows) {
            let [tops, rests] = log_sum_exp::<V>(call, rows.clone());
            for (i, row) in rows.enumerate() {
                let logits = call.row(logits, row);
                let class = class(call, *target.at(row))?;
                *loss.at(row) = class.map_or(0.0, |class| tops[i] - logits[class] + rests[i]);
                *logsumexp.at(row) = tops[i] + rests[i];
            }
        }
        Ok(())
    })
}

pub(super) unsafe fn cross_entropy_backward<V: Vector>(
    call: &Operands,
    rows: Range<usize>,
) -> Result<()> {
    // SAFETY: the caller vouches for the operands and the rows.
    vectorized!(V, unsafe {
        let ([logits, target, logsumexp, grad, _], dlogits) = (call.inputs, call.outputs[0]);
        for row in rows {
            let logits = call.row(logits, row);
            let dlogits = call.row_mut(dlogits, row);
            let total = V::splat(*logsumexp.at(row));
            let grad = V::splat(*grad.at(row));
            let Some(class) = class(call, *target.at(row))? else {
                dlogits.fill(0.0);
                continue;
            };
            for_spans!(span in 0..logits.len() => {
                let chance = span.or(span.read::<V>(logits) - total, 0.0).exp();
                let is_class = V::iota().eq(V::splat((class as isize - span.start as isize) as f32));
                span.write(dlogits, V::select(is_class, chance - V::splat(1.0), chance) * grad)
            });
        }
        Ok(())
    })
}
