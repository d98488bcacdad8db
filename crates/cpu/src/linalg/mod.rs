//! Dense factorisations, as [routines](crate::routine) on batches `[count, rows, columns]` of f32
//! or f64. Each halves its problem until a plain loop is enough, which puts nearly all the
//! arithmetic of a large matrix in the matmul's microkernel.
//!
//! Cuts that change the order of a sum depend on shapes alone, never on the number of threads.

mod cholesky;
mod lu;
mod matrix;
mod product;
mod qr;
mod triangular;
mod vector;

use alloc::vec::Vec;

pub use cholesky::cholesky;
pub use lu::{lu, lu_solve};
use matrix::Block;
pub use qr::{QrSizes, qr};
pub use triangular::{Triangle, solve_triangular};
use vector::Real;

use crate::matmul::{Microkernels, TASK_WORK};
use crate::pool;
use crate::routine::{Outcome, for_each, level, vectorized};

/// The side up to which a matrix goes to plain loops. Halves are cut at its multiples, which are
/// whole vectors.
const LEAF: usize = 16;
/// Columns are shared among threads in multiples of the widest panel.
const COLUMN_GROUP: usize = 64;

/// Calls the instance of a generic function for a dtype, which is f32 or f64.
macro_rules! for_dtype {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        if $dtype == rushlight_kernel::DType::F64 {
            $function::<f64>($($argument),*)
        } else {
            $function::<f32>($($argument),*)
        }
    };
}
use for_dtype;

/// What the work on one matrix may use.
#[derive(Clone, Copy)]
struct Solver<T: 'static> {
    kernels: &'static Microkernels<T>,
    threads: usize,
}

impl<T: Real> Solver<T> {
    fn new(threads: usize) -> Self {
        Self { kernels: T::kernels(level()), threads }
    }

    /// How many threads some multiply-adds deserve.
    fn threads_for(&self, work: usize) -> usize {
        (work / TASK_WORK).clamp(1, self.threads)
    }

    /// Shares the columns of `block` among threads, for `work` that treats each by itself.
    fn share_columns(
        &self,
        mut block: Block<T>,
        cost: usize,
        work: &(dyn Fn(Self, Block<T>) -> Outcome + Sync),
    ) -> Outcome {
        let groups = block.columns / COLUMN_GROUP;
        let threads = self.threads_for(cost);
        if threads == 1 || groups < threads {
            return work(*self, block);
        }
        let mut parts = Vec::with_capacity(threads);
        // The first parts get the spare groups, and the last the columns that fill no group.
        for part in 0..threads - 1 {
            let first;
            (first, block) =
                block.split_columns(pool::split(groups, threads, part).len() * COLUMN_GROUP);
            parts.push(first);
        }
        parts.push(block);
        for_each(parts, &|part| work(Self { threads: 1, ..*self }, part))
    }
}

/// As [`vectorized`], but the sides that geometry uses become constants, so
/// that the loops unroll.
#[inline(always)]
fn unrolled<R>(side: usize, body: impl FnOnce(usize) -> R) -> R {
    match side {
        2 => body(2),
        3 => body(3),
        4 => body(4),
        _ => vectorized(
            #[inline(always)]
            || body(side),
        ),
    }
}

/// Where to cut a side of more than a [`LEAF`].
fn half_of(side: usize) -> usize {
    (side / 2).next_multiple_of(LEAF)
}

/// The cost of an item of a batch: a product of its sizes, and the loops' own upkeep.
fn cost_of(sizes: [usize; 3]) -> usize {
    sizes.into_iter().fold(1, |cost: usize, size| cost.saturating_mul(size + 1))
}
