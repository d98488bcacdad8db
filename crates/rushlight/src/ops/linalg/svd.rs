//! The singular value decomposition.

use rushlight_spectral::eigen::{self, Vectors};

use super::{batch_of, exactly, halves, identity, linalg_op, routines, rule, unbatched};
use crate::autograd::{BackwardStep, parts, record, wanted};
use crate::ops::routine::routine;
use crate::{Result, Tensor};

/// A matrix with this many times more rows than columns is first made square by QR.
const TALL: usize = 2;
/// Below this many rows, the two further ops cost more than they save.
const LEAST_TALL_ROWS: usize = 32;

impl Tensor {
    /// `u`, the singular values `s` in falling order, and `vh`, where each matrix is
    /// `u · diag(s) · vh`. As in PyTorch, `u` and `vh` are square; for a long matrix,
    /// [`svd_reduced`](Self::svd_reduced) is far smaller. A matrix must be finite.
    ///
    /// Each pair of vectors has either sign. They have gradients only where the values are distinct,
    /// and those that have no value get none.
    #[track_caller]
    pub fn svd(&self) -> Result<(Self, Self, Self)> {
        linalg_op("svd", || of_any_rank(self, Vectors::Full))
    }

    /// [`svd`](Self::svd) with a pair of vectors for each value and no more, as PyTorch's
    /// `full_matrices=False`.
    #[track_caller]
    pub fn svd_reduced(&self) -> Result<(Self, Self, Self)> {
        linalg_op("svd", || of_any_rank(self, Vectors::Thin))
    }

    /// The values of [`svd`](Self::svd) alone, which is quicker.
    #[track_caller]
    pub fn svdvals(&self) -> Result<Self> {
        linalg_op("svdvals", || {
            let vectors = if wanted(&[self]) { Vectors::Thin } else { Vectors::None };
            unbatched(&svd(&batch_of(self)?, vectors)?[1], self)
        })
    }
}

fn of_any_rank(original: &Tensor, vectors: Vectors) -> Result<(Tensor, Tensor, Tensor)> {
    let [u, s, vh] = svd(&batch_of(original)?, vectors)?;
    Ok((unbatched(&u, original)?, unbatched(&s, original)?, unbatched(&vh, original)?))
}

pub(super) fn svd(a: &Tensor, vectors: Vectors) -> Result<[Tensor; 3]> {
    let mut outputs = exactly(|| decompose(a, vectors))?;
    let saved = outputs.clone();
    record(&[a], &mut outputs, rule(move |step| Ok(parts![gradient(step, &saved)?])));
    Ok(outputs)
}

fn decompose(a: &Tensor, vectors: Vectors) -> Result<[Tensor; 3]> {
    let [count, rows, columns] = a.sizes()?;
    if rows < columns {
        let [u, s, vh] = decompose(&a.mt()?, vectors)?;
        return Ok([vh.mt()?, s, u.mt()?]);
    }
    let [left, right] = vectors.counts(rows, columns);
    if columns > 0 && rows >= LEAST_TALL_ROWS.max(TALL * columns) {
        let [q, r] = routines::qr(a, left, columns)?;
        let [u, s, vh] = decompose(&r, vectors)?;
        let u = match vectors {
            Vectors::None => q,
            Vectors::Thin => q.matmul(&u)?,
            Vectors::Full => {
                let [spanning, rest] = halves(&q, 2, columns);
                Tensor::cat(&[spanning.matmul(&u)?, rest], 2)?
            }
        };
        return Ok([u, s, vh]);
    }
    let shapes = [&[count, left, rows][..], &[count, columns], &[count, right, columns]];
    let outputs = shapes.map(|shape| (a.dtype(), shape));
    let [uh, s, vh] = routine(("svd", 0), [a], outputs, move |a, to| eigen::svd(a, vectors, to))?;
    Ok([uh.mt()?, s, vh])
}

fn gradient(step: &BackwardStep, saved: &[Tensor; 3]) -> Result<Tensor> {
    let s = step.output(1, &saved[1]);
    let count = s.shape()[1];
    let left = |u: &Tensor| u.sliced(2, 0, count, 1);
    let right = |vh: &Tensor| vh.sliced(1, 0, count, 1).transposed(1, 2);
    let u = left(&step.output(0, &saved[0]));
    let v = right(&step.output(2, &saved[2]));
    let du = step.grads[0].as_ref().map(left);
    let dv = step.grads[2].as_ref().map(right);
    let ds = step.grads[1].clone().unwrap_or_else(|| s.zeros_like()).unsqueeze(1)?;
    if du.is_none() && dv.is_none() {
        return u.try_mul(&ds)?.matmul(&v.mt()?);
    }

    // How each side's vectors turn among themselves.
    let turn = |vectors: &Tensor, grad: &Option<Tensor>| match grad {
        Some(grad) => vectors.mt()?.matmul(grad),
        None => ds.zeros_like().expanded(&[s.shape()[0], count, count]),
    };
    let u_turn = turn(&u, &du)?;
    let v_turn = turn(&v, &dv)?;
    let u_skew = u_turn.try_sub(u_turn.mt()?)?;
    let v_skew = v_turn.try_sub(v_turn.mt()?)?;
    let row_value = s.unsqueeze(2)?;
    let column_value = s.unsqueeze(1)?;
    let inputs = [&u_skew, &v_skew, &row_value, &column_value, &ds, &identity(&u_turn)?];
    let middle = Tensor::map_as(inputs, s.dtype(), |[u, v, row, column, d, diagonal]| {
        diagonal.ne(0).select(d, (u * column + v * row) / (column + row) / (column - row))
    })?;

    // The longer side's vectors can also leave their span.
    let leaving = |vectors: &Tensor, grad: &Tensor, turn: &Tensor| {
        grad.try_sub(vectors.matmul(turn)?)?.try_div(&column_value)
    };
    match (du, dv) {
        (Some(du), _) if u.shape()[1] > count => {
            u.matmul(&middle)?.try_add(leaving(&u, &du, &u_turn)?)?.matmul(&v.mt()?)
        }
        (_, Some(dv)) if v.shape()[1] > count => {
            u.matmul(&middle.matmul(&v.mt()?)?.try_add(leaving(&v, &dv, &v_turn)?.mt()?)?)
        }
        _ => u.matmul(&middle)?.matmul(&v.mt()?),
    }
}
