//! Eigenvalues and eigenvectors of symmetric matrices.

use rushlight_spectral::eigen;

use super::{exactly, identity, linalg_op, rule, squares_of, unbatched};
use crate::autograd::{parts, record, wanted};
use crate::ops::routine::routine;
use crate::{Result, Tensor};

impl Tensor {
    /// The eigenvalues of each symmetric matrix in rising order, and its eigenvectors as columns,
    /// each of either sign. Only the lower triangle is read, and it must be finite. The vectors
    /// have gradients only where the values are distinct.
    #[track_caller]
    pub fn eigh(&self) -> Result<(Self, Self)> {
        linalg_op("eigh", || {
            let [values, vectors] = eigh(&squares_of(self)?)?;
            Ok((unbatched(&values, self)?, unbatched(&vectors, self)?))
        })
    }

    /// The values of [`eigh`](Self::eigh) alone, which is quicker.
    #[track_caller]
    pub fn eigvalsh(&self) -> Result<Self> {
        linalg_op("eigvalsh", || {
            let a = squares_of(self)?;
            let [values, _] = if wanted(&[&a]) { eigh(&a)? } else { decompose(&a, false)? };
            unbatched(&values, self)
        })
    }
}

fn decompose(a: &Tensor, with_vectors: bool) -> Result<[Tensor; 2]> {
    let [count, side, _] = a.sizes()?;
    let vectors = [count, if with_vectors { side } else { 0 }, side];
    let outputs = [(a.dtype(), &[count, side][..]), (a.dtype(), &vectors)];
    let [values, rows] =
        routine(("eigh", 0), [a], outputs, move |a, to| eigen::eigh(a, with_vectors, to))?;
    Ok([values, rows.mt()?])
}

fn eigh(a: &Tensor) -> Result<[Tensor; 2]> {
    let mut outputs = exactly(|| decompose(a, true))?;
    let saved = outputs.clone();
    let backward = rule(move |step| {
        let [values, vectors] = [0, 1].map(|i| step.output(i, &saved[i]));
        let Some(d_vectors) = &step.grads[1] else {
            return Ok(parts![vectors.try_mul(step.grad().unsqueeze(1)?)?.matmul(&vectors.mt()?)?]);
        };
        let d_values = step.grads[0].clone().unwrap_or_else(|| values.zeros_like()).unsqueeze(1)?;
        let turn = vectors.mt()?.matmul(d_vectors)?;
        let row_value = values.unsqueeze(2)?;
        let column_value = values.unsqueeze(1)?;
        let inputs = [&turn, &turn.mt()?, &row_value, &column_value, &d_values, &identity(&turn)?];
        let middle =
            Tensor::map_as(inputs, turn.dtype(), |[x, mirror, row, column, d, diagonal]| {
                diagonal.ne(0).select(d, (x - mirror) * 0.5 / (column - row))
            })?;
        Ok(parts![vectors.matmul(&middle)?.matmul(&vectors.mt()?)?])
    });
    record(&[a], &mut outputs, backward);
    Ok(outputs)
}
