//! QR factorisation.

use super::triangular::{self, UPPER};
use super::{batch_of, exactly, halves, linalg_op, mirrored, routines, rule, unbatched};
use crate::autograd::{parts, record};
use crate::error::ensure;
use crate::{Result, Tensor};

impl Tensor {
    /// `q` with orthonormal columns, and upper triangular `r`, whose product is each matrix. They
    /// have as many columns and rows as its lesser side. Gradients need its first columns, that
    /// many, to be independent.
    #[track_caller]
    pub fn qr(&self) -> Result<(Self, Self)> {
        linalg_op("qr", || factor(self, false))
    }

    /// [`qr`](Self::qr) with a square `q`, as PyTorch's `mode="complete"`. That of a tall matrix is
    /// not unique, and has no gradient.
    #[track_caller]
    pub fn qr_complete(&self) -> Result<(Self, Self)> {
        linalg_op("qr", || factor(self, true))
    }
}

fn factor(original: &Tensor, complete: bool) -> Result<(Tensor, Tensor)> {
    let a = batch_of(original)?;
    let [_, rows, columns] = a.sizes()?;
    let inner = if complete { rows } else { rows.min(columns) };
    let mut factors = exactly(|| routines::qr(&a, inner, inner))?;
    let saved = factors.clone();
    let backward = rule(move |step| {
        ensure!(inner <= columns, Gradient, "a tall matrix's `qr_complete` has none; use `qr`");
        let [q, r] = [0, 1].map(|i| step.output(i, &saved[i]));
        let [dq, dr] =
            [0, 1].map(|i| step.grads[i].clone().unwrap_or_else(|| saved[i].zeros_like()));
        if inner == columns {
            return Ok(parts![gradient(&q, &r, &dq, &dr)?]);
        }
        // The square on the left gives `q`, and the rest of `r` is `qᵀ` times the other columns.
        let [square, rest] = halves(&r, 2, inner);
        let [d_square, d_rest] = halves(&dr, 2, inner);
        let dq = dq.try_add(q.matmul(&rest.matmul(&d_rest.mt()?)?)?)?;
        let d_left = gradient(&q, &square, &dq, &d_square)?;
        Ok(parts![Tensor::cat(&[d_left, q.matmul(&d_rest)?], 2)?])
    });
    record(&[&a], &mut factors, backward);
    Ok((unbatched(&factors[0], original)?, unbatched(&factors[1], original)?))
}

/// The gradient of a matrix whose `r` is square.
fn gradient(q: &Tensor, r: &Tensor, dq: &Tensor, dr: &Tensor) -> Result<Tensor> {
    let middle = r.matmul(&dr.mt()?)?.try_sub(dq.mt()?.matmul(q)?)?;
    let scaled = dq.try_add(q.matmul(&mirrored(&middle)?)?)?;
    triangular::solve(r, &scaled.mt()?, UPPER)?.mt()
}
