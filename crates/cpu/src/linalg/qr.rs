//! QR factorisation by Householder reflections, with LAPACK's signs. All matrices are held
//! transposed, so that a column is a slice.
//!
//! A reflection is `I - τ·v·vᵀ`. Each column, once its part of `R` has been moved out, is
//! overwritten by its `v`. A run of them is `I - Vᵀ·T·V`, where the inverse of `T` has the products
//! of the `v` above its diagonal and `1 / τ` on it.

use core::ops::Range;

use super::matrix::{Batch, Block, View};
use super::vector::{divide, dot, length, subtract_scaled};
use super::{LEAF, Real, Solver, Triangle, cost_of, for_dtype};
use crate::routine::{Input, Outcome, Output, Share, Workspace, share_batch, vectorized};

/// The reflections that are applied to the rest of the matrix at once.
const PANEL: usize = 4 * LEAF;
/// Up to this many reflections, or columns to reflect, forming `T` costs more than it saves.
const FEW: usize = 8;

/// How much of each factor is wanted.
#[derive(Clone, Copy, Debug)]
pub struct QrSizes {
    /// None, as many as the lesser side, or one for each row.
    pub q_columns: usize,
    /// At least as many as the lesser side.
    pub r_rows: usize,
}

/// Gives `Qᵀ` and `Rᵀ` of each matrix.
pub fn qr([a]: [Input; 1], sizes: QrSizes, outputs: [Output; 2]) -> Outcome {
    for_dtype!(a.dtype(), factor_batch(Batch::new(a), sizes, outputs))
}

fn factor_batch<T: Real>(a: Batch<T>, sizes: QrSizes, outputs: [Output; 2]) -> Outcome {
    let steps = a.rows.min(a.columns);
    let cost = cost_of([a.rows, a.columns.max(sizes.q_columns), 4 * steps]);
    share_batch(a.count, cost, outputs, &|Share { items, outputs: [mut q, mut r], threads }| {
        let solver = Solver::new(threads);
        let mut workspace = Workspace::new::<T>(a.rows * a.columns + steps)?;
        for item in items {
            let mut output = workspace.output();
            let mut factors = Factors {
                columns: solver.copy(&mut output, a.get(item).transposed()),
                taus: output.take(steps),
                r: Block::zeros(&mut r, a.columns, sizes.r_rows),
            };
            factors.factor(&solver)?;
            if sizes.q_columns > 0 {
                factors.form_q(&solver, Block::zeros(&mut q, sizes.q_columns, a.rows))?;
            }
        }
        Ok(())
    })
}

struct Factors<'a, T> {
    columns: Block<'a, T>,
    taus: &'a mut [T],
    r: Block<'a, T>,
}

impl<T: Real> Factors<'_, T> {
    fn panels(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + use<T> {
        let steps = self.taus.len();
        (0..steps).step_by(PANEL).map(move |start| start..steps.min(start + PANEL))
    }

    fn factor(&mut self, solver: &Solver<T>) -> Outcome {
        for panel in self.panels() {
            self.factor_panel(solver, panel.clone())?;
            self.reflect_later(solver, panel, self.columns.rows)?;
        }
        let steps = self.taus.len();
        for column in steps..self.columns.rows {
            self.r.row(column)[..steps].copy_from_slice(self.columns.row(column));
        }
        Ok(())
    }

    fn factor_panel(&mut self, solver: &Solver<T>, panel: Range<usize>) -> Outcome {
        if panel.len() == 1 {
            let step = panel.start;
            let column = self.columns.row(step);
            let r = self.r.row(step);
            r[..step].copy_from_slice(&column[..step]);
            column[..step].fill(T::ZERO);
            (r[step], self.taus[step]) = vectorized(
                #[inline(always)]
                || make_reflection(&mut column[step..]),
            );
            return Ok(());
        }
        let middle = panel.start + panel.len() / 2;
        self.factor_panel(solver, panel.start..middle)?;
        self.reflect_later(solver, panel.start..middle, panel.end)?;
        self.factor_panel(solver, middle..panel.end)
    }

    /// Applies the reflections of `panel` to the columns that follow it, up to `end`.
    fn reflect_later(&mut self, solver: &Solver<T>, panel: Range<usize>, end: usize) -> Outcome {
        let len = self.columns.columns;
        let both = self.columns.part(panel.start..end, panel.start..len);
        let (vectors, later) = both.split_rows(panel.len());
        solver.reflect(later, vectors.view(), &self.taus[panel], false)
    }

    /// Turns zeros into `Qᵀ`. Going backwards, each panel changes only what lies past its start.
    fn form_q(&self, solver: &Solver<T>, mut q: Block<T>) -> Outcome {
        for column in 0..q.rows {
            q.row(column)[column] = T::ONE;
        }
        for panel in self.panels().rev() {
            let vectors = self.columns.view().part(panel.clone(), panel.start..q.columns);
            let changed = q.part(panel.start..q.rows, panel.start..q.columns);
            solver.reflect(changed, vectors, &self.taus[panel], true)?;
        }
        Ok(())
    }
}

/// Overwrites `column` with the `v` that reflects it onto its first axis. Returns where it lands
/// there, and `τ`.
#[inline(always)]
fn make_reflection<T: Real>(column: &mut [T]) -> (T, T) {
    // What is left of dependent columns can shrink until it has too few digits to give a true
    // reflection, so it is scaled up first.
    let [tiny, _] = T::SAFE_SQUARES;
    let mut rest = length(&column[1..]);
    let is_tiny = rest < tiny && column[0].magnitude() < tiny.magnitude();
    if is_tiny {
        divide(column, tiny);
        rest = length(&column[1..]);
    }
    let first = column[0];
    let unit = if is_tiny { tiny } else { T::ONE };
    if rest == T::ZERO {
        // With `v` at zero, any `τ` leaves everything as it is.
        column[0] = T::ZERO;
        return (first * unit, T::ONE);
    }
    let whole = length(&[first, rest]);
    // The far side, so that nothing cancels.
    let landing = if first < T::ZERO { whole } else { -whole };
    divide(&mut column[1..], first - landing);
    column[0] = T::ONE;
    (landing * unit, (landing - first) / landing)
}

impl<T: Real> Solver<T> {
    /// Reflects each row of `target` by each of `vectors`, in their order or `backwards`.
    fn reflect(
        &self,
        mut target: Block<T>,
        vectors: View<T>,
        taus: &[T],
        backwards: bool,
    ) -> Outcome {
        let count = vectors.rows;
        let rows = target.rows;
        if count <= FEW || rows <= FEW {
            vectorized(
                #[inline(always)]
                || {
                    for step in 0..count {
                        let number = if backwards { count - 1 - step } else { step };
                        let vector = vectors.row(number);
                        for row in 0..rows {
                            let row = target.row(row);
                            subtract_scaled(row, taus[number] * dot(vector, row), vector);
                        }
                    }
                },
            );
            return Ok(());
        }

        // Products can only be subtracted, so `inverse` and `overlaps` have their signs changed.
        let mut workspace = Workspace::new::<T>(2 * count * (count + rows))?;
        let mut output = workspace.output();
        let mut inverse = Block::zeros(&mut output, count, count);
        let mut t = Block::zeros(&mut output, count, count);
        self.subtract_product(inverse.lend(), vectors, vectors.transposed())?;
        for (step, &tau) in taus.iter().enumerate() {
            inverse.row(step)[step] = -T::ONE / tau;
            t.row(step)[step] = -T::ONE;
        }
        self.substitute(inverse.view(), Triangle { upper: true, unit: false }, t.lend())?;
        let t = if backwards { t.view().transposed() } else { t.view() };

        let mut overlaps = Block::zeros(&mut output, rows, count);
        let mut amounts = Block::zeros(&mut output, rows, count);
        self.subtract_product(overlaps.lend(), target.view(), vectors.transposed())?;
        self.subtract_product(amounts.lend(), overlaps.view(), t)?;
        self.subtract_product(target.lend(), amounts.view(), vectors)
    }
}
