//! LU factorisation with partial pivoting, and solving by it.
//!
//! Both factors share one matrix, which leaves out the ones on the diagonal of the lower. Row `i`
//! was exchanged with row `swaps[i]`, for each `i` in turn.

use super::matrix::{Batch, Block, View};
use super::triangular::substitute_small;
use super::vector::{divide, position_of_largest, subtract_scaled};
use super::{LEAF, Real, Solver, Triangle, cost_of, for_dtype, half_of, unrolled};
use crate::routine::{Failure, Input, Outcome, Output, Share, Workspace, share_batch, vectorized};

const LOWER: Triangle = Triangle { upper: false, unit: true };
const UPPER: Triangle = Triangle { upper: true, unit: false };

/// Gives the factors of each square matrix, its i64 swaps, and a bool for whether an odd number of
/// those moved a row.
pub fn lu([a]: [Input; 1], refuses_singular: bool, outputs: [Output; 3]) -> Outcome {
    for_dtype!(a.dtype(), factor_batch(Batch::new(a), refuses_singular, outputs))
}

/// The `x` for which each factored matrix, or its transpose, times `x` is `b`.
pub fn lu_solve([factors, swaps, b]: [Input; 3], transposed: bool, x: [Output; 1]) -> Outcome {
    for_dtype!(b.dtype(), solve_batch(Batch::new(factors), swaps, Batch::new(b), transposed, x))
}

fn factor_batch<T: Real>(a: Batch<T>, refuses_singular: bool, outputs: [Output; 3]) -> Outcome {
    share_batch(a.count, cost_of([a.rows; 3]), outputs, &|Share { items, outputs, threads }| {
        let [mut all_factors, mut all_swaps, mut odd] = outputs;
        let solver = Solver::new(threads);
        unrolled(
            a.rows,
            #[inline(always)]
            |side| {
                for item in items {
                    let swaps = all_swaps.take::<i64>(side);
                    let mut factors;
                    if side <= LEAF {
                        factors = Block::small_copy(&mut all_factors, a.square(item, side));
                        factor_small(factors.lend(), swaps);
                    } else {
                        factors = solver.copy(&mut all_factors, a.get(item));
                        solver.factor_lu(factors.lend(), swaps)?;
                    }
                    if refuses_singular && (0..side).any(|i| factors.view().at(i, i) == T::ZERO) {
                        return Err(Failure::Singular(item));
                    }
                    let moves = (0..side).filter(|&row| swaps[row] != row as i64).count();
                    odd.take::<u8>(1)[0] = (moves % 2) as u8;
                }
                Ok(())
            },
        )
    })
}

#[inline(always)]
fn factor_small<T: Real>(mut a: Block<T>, swaps: &mut [i64]) {
    let side = a.rows;
    for (step, swap) in swaps[..side].iter_mut().enumerate() {
        let mut best = step;
        for row in step + 1..side {
            if a.view().at(row, step).magnitude() > a.view().at(best, step).magnitude() {
                best = row;
            }
        }
        *swap = best as i64;
        a.swap_rows(step, best);
        let pivot = a.view().at(step, step);
        if pivot == T::ZERO {
            continue;
        }
        for row in step + 1..side {
            let (above, row) = a.two_rows(step, row);
            let factor = row[step] / pivot;
            row[step] = factor;
            subtract_scaled(&mut row[step + 1..], factor, &above[step + 1..]);
        }
    }
}

/// Factors a tall panel that is given transposed, so that each step works on long slices.
#[inline(always)]
fn factor_columns<T: Real>(mut columns: Block<T>, swaps: &mut [i64]) {
    for (step, swap) in swaps.iter_mut().enumerate() {
        for earlier in 0..step {
            let (lower, column) = columns.two_rows(earlier, step);
            let factor = column[earlier];
            subtract_scaled(&mut column[earlier + 1..], factor, &lower[earlier + 1..]);
        }
        let best = step + position_of_largest(&columns.row(step)[step..]);
        *swap = best as i64;
        for column in 0..columns.rows {
            columns.row(column).swap(step, best);
        }
        let column = columns.row(step);
        let pivot = column[step];
        if pivot != T::ZERO {
            divide(&mut column[step + 1..], pivot);
        }
    }
}

impl<T: Real> Solver<T> {
    /// Factors a matrix that is at least as tall as it is wide.
    fn factor_lu(&self, a: Block<T>, swaps: &mut [i64]) -> Outcome {
        if a.columns <= LEAF {
            return self.factor_panel(a, swaps);
        }
        let half = half_of(a.columns);
        let (early, late) = swaps.split_at_mut(half);
        let (mut left, mut right) = a.split_columns(half);
        self.factor_lu(left.lend(), early)?;

        let (corner, mut below) = left.split_rows(half);
        let corner = corner.view();
        let early = &*early;
        let cost = cost_of([half, half, right.columns]);
        self.share_columns(right.lend(), cost, &|solver, mut right| {
            solver.swap_all(right.lend(), early, false);
            solver.substitute(corner, LOWER, right.split_rows(half).0)
        })?;
        let (top, mut rest) = right.split_rows(half);
        self.subtract_product(rest.lend(), below.view(), top.view())?;

        self.factor_lu(rest, late)?;
        self.share_columns(below.lend(), cost, &|solver, below| {
            solver.swap_all(below, late, false);
            Ok(())
        })?;
        late.iter_mut().for_each(|swap| *swap += half as i64);
        Ok(())
    }

    fn factor_panel(&self, a: Block<T>, swaps: &mut [i64]) -> Outcome {
        // The copy stays in this thread's cache.
        let alone = Self { threads: 1, ..*self };
        let mut workspace = Workspace::new::<T>(a.rows * a.columns)?;
        let mut columns = alone.copy(&mut workspace.output(), a.view().transposed());
        vectorized(
            #[inline(always)]
            || factor_columns(columns.lend(), swaps),
        );
        alone.assign(a, columns.view().transposed());
        Ok(())
    }

    fn swap_all(&self, mut a: Block<T>, swaps: &[i64], backwards: bool) {
        vectorized(
            #[inline(always)]
            || swap_all(&mut a, swaps, backwards),
        );
    }

    fn solve_lu(&self, factors: View<T>, swaps: &[i64], transposed: bool, x: Block<T>) -> Outcome {
        let cost = cost_of([x.rows, x.rows, x.columns]);
        self.share_columns(x, cost, &|solver, mut x| {
            if !transposed {
                solver.swap_all(x.lend(), swaps, false);
            }
            let (factors, triangles) = oriented(factors, transposed);
            for triangle in triangles {
                solver.substitute(factors, triangle, x.lend())?;
            }
            if transposed {
                solver.swap_all(x, swaps, true);
            }
            Ok(())
        })
    }
}

#[inline(always)]
fn swap_all<T: Real>(a: &mut Block<T>, swaps: &[i64], backwards: bool) {
    for step in 0..swaps.len() {
        let row = if backwards { swaps.len() - 1 - step } else { step };
        a.swap_rows(row, swaps[row] as usize);
    }
}

/// The factors of a matrix or of its transpose, and the order in which to solve by their triangles.
#[inline(always)]
fn oriented<T: Real>(factors: View<T>, transposed: bool) -> (View<T>, [Triangle; 2]) {
    if transposed {
        let flipped = |triangle: Triangle| Triangle { upper: !triangle.upper, ..triangle };
        (factors.transposed(), [flipped(UPPER), flipped(LOWER)])
    } else {
        (factors, [LOWER, UPPER])
    }
}

fn solve_batch<T: Real>(
    factors: Batch<T>,
    swaps: Input,
    b: Batch<T>,
    transposed: bool,
    x: [Output; 1],
) -> Outcome {
    if b.rows == 0 || b.count == 0 {
        return Ok(());
    }
    assert!(swaps.stride(1) == 1);
    let all_swaps = swaps.values::<i64>();
    let apart = swaps.stride(0);
    let cost = cost_of([b.rows, b.rows, b.columns]);
    share_batch(b.count, cost, x, &|Share { mut items, outputs: [mut output], threads }| {
        let solver = Solver::new(threads);
        if b.rows > LEAF {
            return items.try_for_each(|item| {
                let x = solver.copy(&mut output, b.get(item));
                let swaps = &all_swaps[item * apart..][..b.rows];
                solver.solve_lu(factors.get(item), swaps, transposed, x)
            });
        }
        unrolled(
            b.rows,
            #[inline(always)]
            |side| {
                for item in items {
                    let swaps = &all_swaps[item * apart..][..side];
                    let mut x =
                        Block::small_copy(&mut output, b.get(item).part(0..side, 0..b.columns));
                    if !transposed {
                        swap_all(&mut x, swaps, false);
                    }
                    let (factors, triangles) = oriented(factors.get(item), transposed);
                    for triangle in triangles {
                        substitute_small(factors.part(0..side, 0..side), triangle, x.lend());
                    }
                    if transposed {
                        swap_all(&mut x, swaps, true);
                    }
                }
            },
        );
        Ok(())
    })
}
