//! Linear algebra on the matrices in a tensor's last two dimensions.
//!
//! A public op widens its operands and gives them one batch dimension, which is how all the private
//! functions here take them. Gradient rules are written in those same functions, so they have
//! gradients too.
//!
//! Factorisations are the CPU's routines. Those that need no iteration, LU, Cholesky and
//! substitution, also have a definition in plain ops, for wherever there is no host to call.

/// Returns from the function with the CPU's routine, where `$suits` holds.
macro_rules! prefer_routine {
    ($suits:expr, $routine:expr) => {
        if $suits {
            #[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
            return $routine;
        }
    };
}

mod cholesky;
#[cfg(feature = "linalg")]
mod eigen;
#[cfg(feature = "linalg")]
mod least_squares;
mod lu;
mod norm;
mod powers;
#[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
mod qr;
#[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
mod routines;
#[cfg(feature = "linalg")]
mod svd;
mod triangular;

use rushlight_kernel::Shape;
pub use triangular::TriangularOptions;

use super::moving;
use crate::autograd::{BackwardStep, GradientParts};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::broadcast;
use crate::{Result, Tensor, autocast, no_grad};

/// Whether to use the CPU's routine on these matrices, rather than the definition.
#[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
fn suits_routine(matrices: &Tensor) -> bool {
    /// Up to this side, a definition is few enough launches to leave a GPU's queue running.
    const SMALL: usize = 8;
    let device = matrices.device();
    super::routine::can_reach_host(device) && (device.is_cpu() || matrices.shape()[1] > SMALL)
}

#[cfg(all(target_os = "none", not(target_pointer_width = "64")))]
fn suits_routine(_: &Tensor) -> bool {
    false
}

/// The body of a public op. As in PyTorch, `autocast` narrows none of its products.
#[track_caller]
fn linalg_op<T>(name: &'static str, body: impl FnOnce() -> T) -> T {
    op(name, || autocast(None, body))
}

/// A gradient rule whose products `autocast` leaves alone.
fn rule(
    rule: impl Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync + 'static,
) -> impl Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync + 'static {
    move |step| autocast(None, || rule(step))
}

/// The rows and columns of each matrix.
fn sides(x: &Tensor) -> Result<[usize; 2]> {
    match *x.shape() {
        [.., rows, columns] => Ok([rows, columns]),
        _ => bail!(Shape, "expected matrices, not {:?}", x.shape()),
    }
}

fn side(x: &Tensor) -> Result<usize> {
    match *x.shape() {
        [.., rows, columns] if rows == columns => Ok(rows),
        _ => bail!(Shape, "expected square matrices, not {:?}", x.shape()),
    }
}

/// The matrices widened, and with one batch dimension.
fn batch_of(x: &Tensor) -> Result<Tensor> {
    x.expect_float()?;
    let [rows, columns] = sides(x)?;
    let count = x.shape()[..x.rank() - 2].iter().product();
    x.cast(x.dtype().widened())?.reshaped(&[count, rows, columns])
}

fn squares_of(x: &Tensor) -> Result<Tensor> {
    side(x)?;
    batch_of(x)
}

/// Undoes [`batch_of`] for a `result`, which gets the batch dimensions and dtype of `original`.
fn unbatched(result: &Tensor, original: &Tensor) -> Result<Tensor> {
    let batch = &original.shape()[..original.rank() - 2];
    let shape: Shape = batch.iter().chain(&result.shape()[1..]).copied().collect();
    result.reshaped(&shape)?.cast(original.dtype())
}

/// Has `solve` answer for matrices `a` and right-hand sides `b`, whose batches broadcast.
fn solve_batches(
    a: &Tensor,
    b: &Tensor,
    solve: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let [rows, _] = sides(a)?;
    a.expect_same_dtype(b)?;
    let fits = matches!(*b.shape(), [.., found, _] if found == rows);
    ensure!(fits, Shape, "cannot solve {:?} for {:?}", a.shape(), b.shape());
    let batch = broadcast(&a.shape()[..a.rank() - 2], &b.shape()[..b.rank() - 2])?;
    let with_sides = |batch: &[usize], x: &Tensor| -> Shape {
        batch.iter().chain(&x.shape()[x.rank() - 2..]).copied().collect()
    };
    let b = b.expanded(&with_sides(&batch, b))?;
    let missing = b.rank() - a.rank();
    let is_shared = |&dim: &usize| dim < missing || a.shape()[dim - missing] == 1;
    let (shared, own): (Shape, Shape) = (0..batch.len()).partition(is_shared);
    if shared.is_empty() {
        return unbatched(&solve(&batch_of(a)?, &batch_of(&b)?)?, a);
    }

    // No matrix is copied or factored twice: the right-hand sides that share one stand side by side.
    let own_sizes: Shape = own.iter().map(|&dim| batch[dim]).collect();
    let a = a.reshaped(&with_sides(&own_sizes, a))?;
    let beside: Shape = (own.len() + 1..=batch.len()).collect();
    let columns = b.permuted(&moving(b.rank(), &shared, &beside));
    let first_column = own.len() as isize + 1;
    let x = solve(&batch_of(&a)?, &batch_of(&columns.flatten(first_column, -1)?)?)?;
    let x = unbatched(&x, &a)?.unflatten(first_column, &columns.shape()[own.len() + 1..])?;
    Ok(x.permuted(&moving(b.rank(), &beside, &shared)))
}

/// As [`solve_batches`], where `b` may also be one vector, or one for each matrix.
fn solve_batches_or_vectors(
    a: &Tensor,
    b: &Tensor,
    solve: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let [rows, _] = sides(a)?;
    if *b.shape() == [rows] || *b.shape() == a.shape()[..a.rank() - 1] {
        return solve_batches(a, &b.unsqueeze(-1)?, solve)?.squeeze(-1);
    }
    solve_batches(a, b, solve)
}

/// An identity matrix for each square one.
fn identity(like: &Tensor) -> Result<Tensor> {
    let size = side(like)?;
    like.device().scope(|| Tensor::eye_as(size, size, like.dtype()))?.expanded(like.shape())
}

/// Runs `f` in full precision, and with no graph: the callers have rules of their own.
fn exactly<T>(f: impl FnOnce() -> T) -> T {
    no_grad(|| autocast(None, f))
}

fn halves(x: &Tensor, dim: usize, at: usize) -> [Tensor; 2] {
    [x.sliced(dim, 0, at, 1), x.sliced(dim, at, x.shape()[dim] - at, 1)]
}

/// Each matrix with its lower triangle mirrored into the upper.
fn mirrored(x: &Tensor) -> Result<Tensor> {
    x.tril(0)?.try_add(x.tril(-1)?.mt()?)
}
