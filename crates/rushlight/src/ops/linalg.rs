//! Square systems of equations, by LU factorisation with partial pivoting. Both the factoring and
//! the solving halve their problem, which puts nearly all the arithmetic in matrix products.

use rushlight_kernel::{Reduction, Shape};

use crate::autograd::{is_grad_enabled, parts};
use crate::context::op;
use crate::error::bail;
use crate::fault::Fault;
use crate::tensor::shape::{broadcast, resized};
use crate::{DType, Result, Tensor, autocast, no_grad};

impl Tensor {
    /// The inverse of each square matrix. A singular one is an error.
    #[doc(alias = "inv")]
    #[track_caller]
    pub fn inverse(&self) -> Result<Self> {
        op("inverse", || {
            let matrices = batch_of(self)?;
            solve(&matrices, &identity(&matrices)?)?.reshaped(self.shape())?.cast(self.dtype())
        })
    }

    /// The `x` for which `self.matmul(x)` is `b`: matrices, whose batches broadcast, or else one
    /// vector or one for each matrix. A singular matrix is an error.
    #[track_caller]
    pub fn solve(&self, b: &Tensor) -> Result<Self> {
        op("solve", || {
            let (size, last) = (side(self)?, self.rank() - 1);
            self.expect_same_dtype(b)?;
            let vectors = b.rank() == 1 || *b.shape() == self.shape()[..last];
            let right = if vectors { b.unsqueeze(-1)? } else { b.clone() };
            let (batch, columns) = match *right.shape() {
                [ref batch @ .., rows, columns] if rows == size => (batch, columns),
                _ => bail!(Shape, "cannot solve {:?} for {:?}", self.shape(), b.shape()),
            };
            let batch = broadcast(&self.shape()[..last - 1], batch)?;
            let shape = |columns| batch.iter().copied().chain([size, columns]).collect::<Shape>();
            let matrices = batch_of(&self.expand(&shape(size)[..])?)?;
            let right = right.expand(&shape(columns)[..])?.cast(matrices.dtype())?;
            let x = solve(&matrices, &right.reshaped(&resized(matrices.shape(), 2, columns))?)?;
            let x = x.reshaped(&shape(columns))?.cast(self.dtype())?;
            if vectors { x.squeeze(-1) } else { Ok(x) }
        })
    }

    /// The determinant of each square matrix.
    #[track_caller]
    pub fn det(&self) -> Result<Self> {
        op("det", || {
            determinant(&batch_of(self)?)?
                .reshaped(&self.shape()[..self.rank() - 2])?
                .cast(self.dtype())
        })
    }
}

fn side(x: &Tensor) -> Result<usize> {
    x.expect_float()?;
    match *x.shape() {
        [.., rows, columns] if rows == columns => Ok(rows),
        _ => bail!(Shape, "expected square matrices, not {:?}", x.shape()),
    }
}

/// The matrices widened, and with one batch dimension, as everything below takes them.
fn batch_of(x: &Tensor) -> Result<Tensor> {
    let size = side(x)?;
    let count = x.shape()[..x.rank() - 2].iter().product();
    x.cast(x.dtype().widened())?.reshaped(&[count, size, size])
}

fn identity(like: &Tensor) -> Result<Tensor> {
    let size = like.shape()[1];
    like.device().scope(|| Tensor::eye_as(size, size, like.dtype()))?.expanded(like.shape())
}

fn solve(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let factors = Factors::new(a)?;
    factors.pivots()?.refuse(Fault::Singular, |pivot| pivot.eq(0))?;
    let x = factors.solve(b)?;
    let (matrices, saved) = (a.clone(), x.clone());
    Ok(x.with_rule(&[a, b], move |step| {
        let db = solve(&matrices.mt()?, step.grad())?;
        Ok(parts![step.when(0, || Ok(-db.matmul(&step.output(0, &saved).mt()?)?))?, db])
    }))
}

/// The gradient is the matrix of cofactors: the determinant times the inverse, transposed.
fn determinant(a: &Tensor) -> Result<Tensor> {
    let (factors, matrices) = (Factors::new(a)?, a.clone());
    Ok(factors.determinant()?.with_rule(&[a], move |step| {
        let identity = identity(&matrices)?;
        let (determinant, inverse) = if is_grad_enabled() {
            (determinant(&matrices)?, solve(&matrices, &identity)?)
        } else {
            let factors = factors.regular()?;
            (factors.determinant()?, factors.solve(&identity)?)
        };
        Ok(parts![step.grad().try_mul(determinant)?.reshape((-1, 1, 1))?.try_mul(inverse.mt()?)?])
    }))
}

/// Matrices with their rows in `order`, as `lower · upper`.
#[derive(Clone)]
struct Factors {
    /// Both triangles, leaving out the ones on the diagonal of the lower.
    packed: Tensor,
    /// `[batch, rows, 1]`.
    order: Tensor,
    /// `[batch, 1, 1]`: whether `order` took an odd number of swaps.
    odd: Tensor,
}

impl Factors {
    fn new(a: &Tensor) -> Result<Self> {
        exactly(|| Self::of(a))
    }

    /// Factors matrices that are at least as tall as they are wide.
    fn of(a: &Tensor) -> Result<Self> {
        let columns = a.shape()[2];
        if columns <= 1 {
            return Self::of_column(a);
        }
        let half = columns / 2;
        let [left, right] = halves(a, 2, half);
        let first = Self::of(&left)?;
        let [corner, below] = halves(&first.packed, 1, half);
        let [top, rest] = halves(&reordered(&right, &first.order)?, 1, half);
        let top = substitute(&corner, &top, false)?;
        let second = Self::of(&rest.try_sub(below.matmul(&top)?)?)?;

        let bottom = Tensor::cat(&[reordered(&below, &second.order)?, second.packed], 2)?;
        let [settled, moved] = halves(&first.order, 1, half);
        Ok(Self {
            packed: Tensor::cat(&[Tensor::cat(&[corner, top], 2)?, bottom], 1)?,
            order: Tensor::cat(&[settled, reordered(&moved, &second.order)?], 1)?,
            odd: first.odd.bitwise_xor(second.odd)?,
        })
    }

    /// Swaps the largest element to the top, and divides the others by it.
    fn of_column(a: &Tensor) -> Result<Self> {
        let [batch, rows, _] = a.sizes()?;
        let row = Tensor::positions(rows, a.device())?.reshaped(&[rows, 1])?;
        if rows == 0 {
            let odd = Tensor::filled(&[batch, 1, 1], false.into(), DType::Bool, a.device())?;
            return Ok(Self { packed: a.clone(), order: row.expanded(&[batch, 0, 1])?, odd });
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
        Ok(Self { packed, order, odd: best.ne(0)? })
    }

    fn pivots(&self) -> Result<Tensor> {
        self.packed.diagonal(0, 1, 2)
    }

    fn determinant(&self) -> Result<Tensor> {
        let product = self.pivots()?.prod(1)?;
        self.odd.flatten(0, -1)?.where_(-&product, &product)
    }

    fn solve(&self, b: &Tensor) -> Result<Tensor> {
        exactly(|| {
            let halfway = substitute(&self.packed, &reordered(b, &self.order)?, false)?;
            substitute(&self.packed, &halfway, true)
        })
    }

    /// With tiny pivots in place of zeros, which then cancel between determinant and inverse.
    fn regular(&self) -> Result<Self> {
        let (packed, dtype) = (&self.packed, self.packed.dtype());
        let tiny = if dtype == DType::F64 { 1e-30 } else { 1e-12 };
        let packed = Tensor::map_as([packed, &identity(packed)?], dtype, |[x, diagonal]| {
            x.eq(0).select(diagonal * tiny, x)
        })?;
        Ok(Self { packed, ..self.clone() })
    }
}

/// Runs `f` in full precision, and with no graph: the callers have rules of their own.
fn exactly<T>(f: impl FnOnce() -> T) -> T {
    no_grad(|| autocast(None, f))
}

/// Solves by the `upper` triangle of `packed`, or else by the lower.
fn substitute(packed: &Tensor, b: &Tensor, upper: bool) -> Result<Tensor> {
    let half = packed.shape()[1] / 2;
    if half == 0 {
        return if upper && packed.shape()[1] == 1 { b.try_div(packed) } else { Ok(b.clone()) };
    }
    let (blocks, b) =
        (halves(packed, 1, half).map(|rows| halves(&rows, 2, half)), halves(b, 1, half));
    let (early, late) = if upper { (1, 0) } else { (0, 1) };
    let known = substitute(&blocks[early][early], &b[early], upper)?;
    let rest = b[late].try_sub(blocks[late][early].matmul(&known)?)?;
    let other = substitute(&blocks[late][late], &rest, upper)?;
    Tensor::cat(&if upper { [other, known] } else { [known, other] }, 1)
}

fn halves(x: &Tensor, dim: usize, at: usize) -> [Tensor; 2] {
    [x.sliced(dim, 0, at, 1), x.sliced(dim, at, x.shape()[dim] - at, 1)]
}

fn reordered(x: &Tensor, order: &Tensor) -> Result<Tensor> {
    x.gathered(1, &order.expanded(x.shape())?)
}
