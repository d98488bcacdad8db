//! Cholesky's factorisation, as `upperᵀ · upper`: the rows of that factor are what each step uses.

use super::matrix::{Batch, Block, View};
use super::vector::{divide, subtract_scaled};
use super::{COLUMN_GROUP, LEAF, Real, Solver, Triangle, cost_of, for_dtype, half_of, unrolled};
use crate::routine::{Failure, Input, Outcome, Output, Share, share_batch, vectorized};

/// The upper factor of each symmetric matrix, of which only the upper triangle counts.
pub fn cholesky([a]: [Input; 1], upper: [Output; 1]) -> Outcome {
    for_dtype!(a.dtype(), factor_batch(Batch::new(a), upper))
}

fn factor_batch<T: Real>(a: Batch<T>, upper: [Output; 1]) -> Outcome {
    let cost = cost_of([a.rows; 3]);
    share_batch(a.count, cost, upper, &|Share { items, outputs: [mut output], threads }| {
        let solver = Solver::new(threads);
        unrolled(
            a.rows,
            #[inline(always)]
            |side| {
                for matrix in items {
                    let done = if side <= LEAF {
                        factor_small(Block::small_copy(&mut output, a.square(matrix, side)))
                    } else {
                        solver.factor_cholesky(solver.copy(&mut output, a.get(matrix)))?
                    };
                    if done < side {
                        return Err(Failure::NotPositiveDefinite { matrix, order: done + 1 });
                    }
                }
                Ok(())
            },
        )
    })
}

/// Returns how many rows it finished before a pivot was not positive.
#[inline(always)]
fn factor_small<T: Real>(mut a: Block<T>) -> usize {
    for step in 0..a.rows {
        for earlier in 0..step {
            let (above, row) = a.two_rows(earlier, step);
            subtract_scaled(&mut row[step..], above[step], &above[step..]);
        }
        let row = a.row(step);
        // NaN fails this too.
        let is_positive = row[step] > T::ZERO;
        if !is_positive {
            return step;
        }
        let pivot = row[step].sqrt();
        row[..step].fill(T::ZERO);
        row[step] = pivot;
        divide(&mut row[step + 1..], pivot);
    }
    a.rows
}

impl<T: Real> Solver<T> {
    /// As [`factor_small`].
    fn factor_cholesky(&self, a: Block<T>) -> Outcome<usize> {
        if a.rows <= LEAF {
            return Ok(vectorized(
                #[inline(always)]
                || factor_small(a),
            ));
        }
        let half = half_of(a.rows);
        let (top, bottom) = a.split_rows(half);
        let (mut corner, mut beside) = top.split_columns(half);
        let (mut below, mut rest) = bottom.split_columns(half);
        let done = self.factor_cholesky(corner.lend())?;
        if done < half {
            return Ok(done);
        }
        let lower = Triangle { upper: false, unit: false };
        self.substitute(corner.view().transposed(), lower, beside.lend())?;
        self.subtract_gram(rest.lend(), beside.view())?;
        for row in 0..below.rows {
            below.row(row).fill(T::ZERO);
        }
        Ok(half + self.factor_cholesky(rest)?)
    }

    /// `target -= factorᵀ · factor`, in the upper triangle and a little of the lower.
    fn subtract_gram(&self, target: Block<T>, factor: View<T>) -> Outcome {
        let depth = factor.rows;
        let side = factor.columns;
        if side <= 2 * COLUMN_GROUP {
            return self.subtract_product(target, factor.transposed(), factor);
        }
        let half = (side / 2).next_multiple_of(COLUMN_GROUP);
        let first = factor.part(0..depth, 0..half);
        let second = factor.part(0..depth, half..side);
        let (top, bottom) = target.split_rows(half);
        let (corner, beside) = top.split_columns(half);
        self.subtract_gram(corner, first)?;
        self.subtract_product(beside, first.transposed(), second)?;
        self.subtract_gram(bottom.split_columns(half).1, second)
    }
}
