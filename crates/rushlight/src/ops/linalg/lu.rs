//! Square systems of equations and determinants, by LU factorisation with partial pivoting.

use rushlight_kernel::Reduction;

use super::triangular::{LOWER, UPPER, substitute};
use super::{exactly, halves, identity, linalg_op, rule, side};
use super::{solve_batches_or_vectors, squares_of, suits_routine, unbatched};
use crate::autograd::{is_grad_enabled, parts};
use crate::fault::Fault;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// The inverse of each square matrix. A singular one is an error.
    #[doc(alias = "inv")]
    #[track_caller]
    pub fn inverse(&self) -> Result<Self> {
        linalg_op("inverse", || {
            let a = squares_of(self)?;
            unbatched(&inverse(&a, &Factors::new(&a, Singular::Refuse)?)?, self)
        })
    }

    /// The `x` for which `self.matmul(x)` is `b`: matrices, whose batches broadcast, or else one
    /// vector or one for each matrix. A singular matrix is an error.
    #[track_caller]
    pub fn solve(&self, b: &Tensor) -> Result<Self> {
        linalg_op("solve", || {
            side(self)?;
            solve_batches_or_vectors(self, b, &|a, b| {
                solve(a, &Factors::new(a, Singular::Refuse)?, b, false)
            })
        })
    }

    /// The determinant of each square matrix. That of a large one soon overflows or vanishes, and
    /// [`slogdet`](Self::slogdet) does not.
    #[track_caller]
    pub fn det(&self) -> Result<Self> {
        linalg_op("det", || {
            let a = squares_of(self)?;
            unbatched(&determinant(&a, &Factors::new(&a, Singular::Allow)?)?, self)
        })
    }

    /// The sign of each determinant, and the logarithm of its magnitude. A singular matrix gives 0
    /// and minus infinity.
    #[doc(alias = "logdet")]
    #[track_caller]
    pub fn slogdet(&self) -> Result<(Self, Self)> {
        linalg_op("slogdet", || {
            let a = squares_of(self)?;
            let factors = Factors::new(&a, Singular::Allow)?;
            let pivots = factors.pivots()?;
            let sign = factors.signed(&pivots.sign().prod(1)?)?;
            let logarithm = pivots.map(|pivot| pivot.abs().log()).sum(1)?;
            let matrices = a.clone();
            let backward = rule(move |step| {
                let inverse = inverse(&matrices, &factors)?.mt()?;
                Ok(parts![step.grad().reshape((-1, 1, 1))?.try_mul(inverse)?])
            });
            Ok((unbatched(&sign, self)?, unbatched(&logarithm.with_rule(&[&a], backward), self)?))
        })
    }
}

/// Solves by `a`, or by its transpose. Gradients of every order reuse its `factors`.
fn solve(a: &Tensor, factors: &Factors, b: &Tensor, transposed: bool) -> Result<Tensor> {
    let x = exactly(|| factors.solve(b, transposed))?;
    let matrices = a.clone();
    let factors = factors.clone();
    let saved = x.clone();
    let backward = rule(move |step| {
        let db = solve(&matrices, &factors, step.grad(), !transposed)?;
        let da = step.when(0, || {
            let x = step.output(0, &saved);
            let minus_db = db.neg();
            if transposed { x.matmul(&minus_db.mt()?) } else { minus_db.matmul(&x.mt()?) }
        })?;
        Ok(parts![da, db])
    });
    Ok(x.with_rule(&[a, b], backward))
}

fn inverse(a: &Tensor, factors: &Factors) -> Result<Tensor> {
    let x = exactly(|| factors.solve(&identity(a)?, false))?;
    let saved = x.clone();
    let backward = rule(move |step| {
        let transposed = step.output(0, &saved).mt()?;
        Ok(parts![transposed.matmul(&step.grad().matmul(&transposed)?)?.neg()])
    });
    Ok(x.with_rule(&[a], backward))
}

/// The gradient is the matrix of cofactors: the determinant times the inverse, transposed.
fn determinant(a: &Tensor, factors: &Factors) -> Result<Tensor> {
    let value = factors.signed(&factors.pivots()?.prod(1)?)?;
    let matrices = a.clone();
    let factors = factors.clone();
    let backward = rule(move |step| {
        // Tiny pivots would not cancel in a gradient of this one.
        let factors =
            if is_grad_enabled() { factors.refusing_singular() } else { factors.regular() }?;
        let scale = step.grad().try_mul(determinant(&matrices, &factors)?)?;
        Ok(parts![scale.reshape((-1, 1, 1))?.try_mul(inverse(&matrices, &factors)?.mt()?)?])
    });
    Ok(value.with_rule(&[a], backward))
}

/// What to do about a singular matrix.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Singular {
    Allow,
    Refuse,
}

/// Matrices with their rows reordered, as `lower · upper`.
#[derive(Clone)]
pub(super) struct Factors {
    /// Both triangles, leaving out the ones on the diagonal of the lower.
    pub packed: Tensor,
    /// From the definition, `[batch, rows, 1]`: where each row was. From the routine, its swaps.
    pub rows: Tensor,
    /// `[batch, 1, 1]`: whether the reordering took an odd number of swaps.
    pub odd: Tensor,
    pub by_routine: bool,
}

impl Factors {
    fn new(a: &Tensor, singular: Singular) -> Result<Self> {
        prefer_routine!(suits_routine(a), exactly(|| super::routines::lu(a, singular)));
        let factors = exactly(|| Self::of(a))?;
        if singular == Singular::Refuse { factors.refusing_singular() } else { Ok(factors) }
    }

    /// The definition, for matrices that are at least as tall as they are wide. It halves them,
    /// which puts nearly all the arithmetic in matrix products.
    fn of(a: &Tensor) -> Result<Self> {
        let columns = a.shape()[2];
        if columns <= 1 {
            return Self::of_column(a);
        }
        let half = columns / 2;
        let [left, right] = halves(a, 2, half);
        let first = Self::of(&left)?;
        let [corner, below] = halves(&first.packed, 1, half);
        let [top, rest] = halves(&reordered(&right, &first.rows)?, 1, half);
        let top = substitute(&corner, &top, LOWER)?;
        let second = Self::of(&rest.try_sub(below.matmul(&top)?)?)?;

        let bottom = Tensor::cat(&[reordered(&below, &second.rows)?, second.packed], 2)?;
        let [settled, moved] = halves(&first.rows, 1, half);
        Ok(Self {
            packed: Tensor::cat(&[Tensor::cat(&[corner, top], 2)?, bottom], 1)?,
            rows: Tensor::cat(&[settled, reordered(&moved, &second.rows)?], 1)?,
            odd: first.odd.bitwise_xor(second.odd)?,
            by_routine: false,
        })
    }

    /// Swaps the largest element to the top, and divides the others by it.
    fn of_column(a: &Tensor) -> Result<Self> {
        let [batch, rows, _] = a.sizes()?;
        let row = Tensor::positions(rows, a.device())?.reshaped(&[rows, 1])?;
        if rows == 0 {
            let odd = Tensor::filled(&[batch, 1, 1], false.into(), DType::Bool, a.device())?;
            let rows = row.expanded(&[batch, 0, 1])?;
            return Ok(Self { packed: a.clone(), rows, odd, by_routine: false });
        }
        let best = a.abs().reduced(Reduction::ArgMax, &[1], DType::I64)?;
        let order = Tensor::map_as([&row, &best], DType::I64, |[row, best]| {
            row.eq(0).select(best, row.eq(best).select(0, row))
        })?;
        let swapped = a.gathered(1, &order)?;
        let inputs = [&swapped, &swapped.sliced(1, 0, 1, 1), &row];
        let packed = Tensor::map_as(inputs, a.dtype(), |[x, pivot, row]| {
            (row.eq(0) | pivot.eq(0)).select(x, x / pivot)
        })?;
        Ok(Self { packed, rows: order, odd: best.ne(0)?, by_routine: false })
    }

    fn pivots(&self) -> Result<Tensor> {
        self.packed.diagonal(0, 1, 2)
    }

    /// Gives a number for each matrix the sign of its reordering.
    fn signed(&self, values: &Tensor) -> Result<Tensor> {
        let inputs = [&self.odd.flatten(0, -1)?, values];
        Tensor::map_as(inputs, values.dtype(), |[odd, value]| odd.select(-value, value))
    }

    fn solve(&self, b: &Tensor, transposed: bool) -> Result<Tensor> {
        prefer_routine!(self.by_routine, super::routines::lu_solve(self, b, transposed));
        if !transposed {
            let halfway = substitute(&self.packed, &reordered(b, &self.rows)?, LOWER)?;
            return substitute(&self.packed, &halfway, UPPER);
        }
        let packed = self.packed.mt()?;
        let halfway = substitute(&packed, b, UPPER.upper(false))?;
        let x = substitute(&packed, &halfway, LOWER.upper(true))?;
        x.zeros_like().scatter_add(1, &self.rows.expanded(x.shape())?, &x)
    }

    fn refusing_singular(&self) -> Result<Self> {
        self.pivots()?.refuse(Fault::Singular, |pivot| pivot.eq(0))?;
        Ok(self.clone())
    }

    /// With tiny pivots in place of zeros, which then cancel between determinant and inverse.
    fn regular(&self) -> Result<Self> {
        let packed = &self.packed;
        let dtype = self.packed.dtype();
        let tiny = if dtype == DType::F64 { 1e-30 } else { 1e-12 };
        let packed = Tensor::map_as([packed, &identity(packed)?], dtype, |[x, diagonal]| {
            x.eq(0).select(diagonal * tiny, x)
        })?;
        Ok(Self { packed, ..self.clone() })
    }
}

fn reordered(x: &Tensor, order: &Tensor) -> Result<Tensor> {
    x.gathered(1, &order.expanded(x.shape())?)
}
