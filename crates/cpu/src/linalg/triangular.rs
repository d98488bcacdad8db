//! Triangular systems, by substitution.

use super::matrix::{Batch, Block, View};
use super::vector::{divide, subtract_scaled};
use super::{LEAF, Real, Solver, cost_of, for_dtype, half_of, unrolled};
use crate::routine::{Input, Outcome, Output, Share, share_batch, vectorized};

/// The part of a square matrix that a system is made of. The rest is never read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Triangle {
    /// Whether it lies above the diagonal.
    pub upper: bool,
    /// Whether the diagonal counts as ones.
    pub unit: bool,
}

/// The `x` for which a triangle of each `a`, times `x`, is `b`.
pub fn solve_triangular([a, b]: [Input; 2], triangle: Triangle, x: [Output; 1]) -> Outcome {
    for_dtype!(a.dtype(), solve_batch(Batch::new(a), Batch::new(b), triangle, x))
}

fn solve_batch<T: Real>(a: Batch<T>, b: Batch<T>, triangle: Triangle, x: [Output; 1]) -> Outcome {
    let cost = cost_of([a.rows, a.rows, b.columns]);
    share_batch(a.count, cost, x, &|Share { mut items, outputs: [mut output], threads }| {
        let solver = Solver::new(threads);
        if a.rows > LEAF {
            return items.try_for_each(|item| {
                solver.substitute(a.get(item), triangle, solver.copy(&mut output, b.get(item)))
            });
        }
        unrolled(
            a.rows,
            #[inline(always)]
            |side| {
                for item in items {
                    let x = Block::small_copy(&mut output, b.get(item).part(0..side, 0..b.columns));
                    substitute_small(a.square(item, side), triangle, x);
                }
            },
        );
        Ok(())
    })
}

impl<T: Real> Solver<T> {
    /// Overwrites the right-hand sides in `x` with their solutions.
    pub(super) fn substitute(&self, a: View<T>, triangle: Triangle, x: Block<T>) -> Outcome {
        let cost = cost_of([a.rows, a.rows, x.columns]);
        self.share_columns(x, cost, &|solver, x| solver.substitute_halves(a, triangle, x))
    }

    fn substitute_halves(&self, a: View<T>, triangle: Triangle, x: Block<T>) -> Outcome {
        let side = a.rows;
        if side <= LEAF {
            vectorized(
                #[inline(always)]
                || substitute_small(a, triangle, x),
            );
            return Ok(());
        }
        let half = half_of(side);
        let (top, bottom) = x.split_rows(half);
        let (mut known, early, mut rest, late) = if triangle.upper {
            (bottom, half..side, top, 0..half)
        } else {
            (top, 0..half, bottom, half..side)
        };
        self.substitute_halves(a.part(early.clone(), early.clone()), triangle, known.lend())?;
        self.subtract_product(rest.lend(), a.part(late.clone(), early), known.view())?;
        self.substitute_halves(a.part(late.clone(), late), triangle, rest)
    }
}

#[inline(always)]
pub(super) fn substitute_small<T: Real>(a: View<T>, triangle: Triangle, x: Block<T>) {
    let x = substitute_strips::<T, 64>(a, triangle, x);
    let x = substitute_strips::<T, 16>(a, triangle, x);
    let x = substitute_strips::<T, 4>(a, triangle, x);
    substitute_strips::<T, 1>(a, triangle, x);
}

/// Solves for `WIDTH` columns at a time, with each row in registers. Returns those left over.
#[inline(always)]
fn substitute_strips<'x, T: Real, const WIDTH: usize>(
    a: View<T>,
    Triangle { upper, unit }: Triangle,
    mut x: Block<'x, T>,
) -> Block<'x, T> {
    let side = a.rows;
    let position = |step: usize| if upper { side - 1 - step } else { step };
    while x.columns >= WIDTH {
        let mut strip;
        (strip, x) = x.split_columns(WIDTH);
        for step in 0..side {
            let row = position(step);
            let mut values = [T::ZERO; WIDTH];
            values.copy_from_slice(strip.row(row));
            for known in (0..step).map(position) {
                subtract_scaled(&mut values, a.at(row, known), strip.row(known));
            }
            if !unit {
                divide(&mut values, a.at(row, row));
            }
            strip.row(row).copy_from_slice(&values);
        }
    }
    x
}
