//! Symmetric matrices that are positive definite, by Cholesky's factorisation.

use super::triangular::{self, UPPER, substitute};
use super::{TriangularOptions, exactly, halves, linalg_op, mirrored, rule, side};
use super::{solve_batches, squares_of, suits_routine, unbatched};
use crate::autograd::parts;
use crate::fault::Fault;
use crate::{Result, Tensor};

impl Tensor {
    /// The lower triangular `l` for which `l.matmul(&l.mt()?)` is each symmetric matrix, of which
    /// only the lower triangle is read. One that is not positive definite is an error.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let factor = tensor![[4.0, 2.0], [2.0, 10.0]].cholesky()?;
    /// assert_eq!(factor.to_vec::<f32>()?, [2.0, 0.0, 1.0, 3.0]);
    /// assert_eq!(tensor![[6.0], [12.0]].cholesky_solve(&factor)?.to_vec::<f32>()?, [1.0, 1.0]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn cholesky(&self) -> Result<Self> {
        linalg_op("cholesky", || {
            let a = squares_of(self)?;
            let factor = exactly(|| factor(&a))?;
            let saved = factor.clone();
            let backward = rule(move |step| {
                let upper = step.output(0, &saved).mt()?;
                let middle = mirrored(&upper.matmul(step.grad())?)?.try_mul(0.5)?;
                let halfway = triangular::solve(&upper, &middle, UPPER)?;
                Ok(parts![triangular::solve(&upper, &halfway.mt()?, UPPER)?])
            });
            unbatched(&factor.with_rule(&[&a], backward), self)
        })
    }

    /// The `x` for which `a.matmul(x)` is this tensor, given the [`cholesky`](Self::cholesky)
    /// factor of `a`. Batches broadcast.
    #[track_caller]
    pub fn cholesky_solve(&self, factor: &Tensor) -> Result<Self> {
        linalg_op("cholesky_solve", || {
            side(factor)?;
            solve_batches(factor, self, &|lower, b| {
                let halfway = triangular::solve(lower, b, TriangularOptions::default())?;
                triangular::solve(&lower.mt()?, &halfway, UPPER)
            })
        })
    }
}

fn factor(a: &Tensor) -> Result<Tensor> {
    prefer_routine!(suits_routine(a), super::routines::cholesky(a));
    let lower = factor_halves(a)?;
    // The root of a negative pivot is NaN, which fails this too.
    lower.diagonal(0, 1, 2)?.refuse(Fault::NotPositiveDefinite, |root| !root.gt(0))?;
    Ok(lower)
}

/// The definition.
fn factor_halves(a: &Tensor) -> Result<Tensor> {
    let half = a.shape()[1] / 2;
    if half == 0 {
        return Ok(a.sqrt());
    }
    let [[corner, unread], [below, rest]] = halves(a, 1, half).map(|rows| halves(&rows, 2, half));
    let corner = factor_halves(&corner)?;
    let below = substitute(&corner, &below.mt()?, TriangularOptions::default())?.mt()?;
    let rest = factor_halves(&rest.try_sub(below.matmul(&below.mt()?)?)?)?;
    let rows = [Tensor::cat(&[corner, unread.zeros_like()], 2)?, Tensor::cat(&[below, rest], 2)?];
    Tensor::cat(&rows, 1)
}
