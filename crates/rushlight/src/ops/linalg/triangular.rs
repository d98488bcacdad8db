//! Triangular systems of equations.

use super::{exactly, halves, linalg_op, rule, side, sides, solve_batches, suits_routine};
use crate::autograd::parts;
use crate::error::ensure;
use crate::options::options;
use crate::{Result, Tensor};

options! {
    /// The options of [`Tensor::solve_triangular`].
    pub struct TriangularOptions {
        /// Whether the system is the upper triangle, rather than the lower.
        upper: bool = false,
        /// Whether it stands to the left of the unknown. If not, `x.matmul(a)` is `b`.
        left: bool = true,
        /// Whether the diagonal counts as ones, and is not read.
        unitriangular: bool = false,
    }
}

/// The two factors of LU.
pub(super) const LOWER: TriangularOptions =
    TriangularOptions { upper: false, left: true, unitriangular: true };
pub(super) const UPPER: TriangularOptions =
    TriangularOptions { upper: true, left: true, unitriangular: false };

impl TriangularOptions {
    pub(super) fn is_upper(self) -> bool {
        self.upper
    }

    pub(super) fn is_unit(self) -> bool {
        self.unitriangular
    }

    /// For the transposed matrix.
    fn flipped(self) -> Self {
        self.upper(!self.upper)
    }
}

impl Tensor {
    /// The `x` for which a triangle of each matrix, times `x`, is `b`. Batches broadcast, and the
    /// other triangle is not read. As in PyTorch, a zero on the diagonal gives infinities.
    #[doc(alias = "triangular_solve")]
    #[track_caller]
    pub fn solve_triangular(&self, b: &Tensor, options: TriangularOptions) -> Result<Self> {
        linalg_op("solve_triangular", || {
            let size = side(self)?;
            if options.left {
                return solve_batches(self, b, &|a, b| solve(a, b, options));
            }
            let a_shape = self.shape();
            let b_shape = b.shape();
            ensure!(sides(b)?[1] == size, Shape, "cannot solve {a_shape:?} for {b_shape:?}");
            solve_batches(&self.mt()?, &b.mt()?, &|a, b| solve(a, b, options.flipped()))?.mt()
        })
    }
}

/// Solves from the left.
pub(super) fn solve(a: &Tensor, b: &Tensor, options: TriangularOptions) -> Result<Tensor> {
    let x = exactly(|| {
        prefer_routine!(suits_routine(a), super::routines::substitute(a, b, options));
        substitute(a, b, options)
    })?;
    let matrices = a.clone();
    let saved = x.clone();
    let backward = rule(move |step| {
        let db = solve(&matrices.mt()?, step.grad(), options.flipped())?;
        let da = step.when(0, || {
            let whole = db.neg().matmul(&step.output(0, &saved).mt()?)?;
            let skipped = isize::from(options.is_unit());
            if options.is_upper() { whole.triu(skipped) } else { whole.tril(-skipped) }
        })?;
        Ok(parts![da, db])
    });
    Ok(x.with_rule(&[a, b], backward))
}

/// The definition: one half of the unknowns, and then the other.
pub(super) fn substitute(a: &Tensor, b: &Tensor, options: TriangularOptions) -> Result<Tensor> {
    let half = a.shape()[1] / 2;
    if half == 0 {
        let divides = !options.unitriangular && a.shape()[1] == 1;
        return if divides { b.try_div(a) } else { Ok(b.detach()) };
    }
    let blocks = halves(a, 1, half).map(|rows| halves(&rows, 2, half));
    let b = halves(b, 1, half);
    let (early, late) = if options.upper { (1, 0) } else { (0, 1) };
    let known = substitute(&blocks[early][early], &b[early], options)?;
    let rest = b[late].try_sub(blocks[late][early].matmul(&known)?)?;
    let other = substitute(&blocks[late][late], &rest, options)?;
    Tensor::cat(&if options.upper { [other, known] } else { [known, other] }, 1)
}
