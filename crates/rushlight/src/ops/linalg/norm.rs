//! Norms of matrices.

use rushlight_kernel::Shape;

use super::linalg_op;
use crate::error::{bail, ensure};
use crate::ops::moving;
use crate::{Dims, Result, Tensor};

impl Tensor {
    /// A norm of the matrices in two `dims`. By `ord`, it is the greatest sum of magnitudes in a
    /// column (1) or in a row (infinity), or the greatest singular value (2), which needs the
    /// `linalg` feature. A negative `ord` takes the least instead.
    ///
    /// The Frobenius norm is [`norm(2.0, dims)`](Self::norm).
    #[track_caller]
    pub fn matrix_norm(&self, ord: f64, dims: impl Dims) -> Result<Self> {
        linalg_op("matrix_norm", || {
            over_matrices(self, &dims, &|matrices| {
                let candidates = match ord.abs() {
                    1.0 => matrices.abs().sum(-2)?,
                    2.0 => singular_values(matrices)?,
                    f64::INFINITY => matrices.abs().sum(-1)?,
                    _ => bail!(Argument, "ord must be ±1, ±2 or ±infinity, not {ord}"),
                };
                if ord < 0.0 {
                    candidates.amin(-1)
                } else if candidates.size(-1)? == 0 {
                    candidates.sum(-1)
                } else {
                    candidates.amax(-1)
                }
            })
        })
    }

    /// The sum of the singular values of the matrices in two `dims`, as PyTorch's
    /// `matrix_norm(x, "nuc")`.
    #[cfg(feature = "linalg")]
    #[track_caller]
    pub fn nuclear_norm(&self, dims: impl Dims) -> Result<Self> {
        linalg_op("nuclear_norm", || over_matrices(self, &dims, &|x| x.svdvals()?.sum(-1)))
    }
}

/// Has `norm` reduce the last two dimensions of a view that has `dims` there.
fn over_matrices(
    x: &Tensor,
    dims: &dyn Dims,
    norm: &dyn Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    x.expect_float()?;
    x.reducing(dims, |axes| {
        let shape = x.shape();
        ensure!(axes.len() == 2, Shape, "expected two dimensions of {shape:?}, not {axes:?}");
        let order = moving(x.rank(), axes, &[x.rank() - 2, x.rank() - 1]);
        let norms = norm(&x.cast(x.dtype().widened())?.permuted(&order))?;
        let mut kept = Shape::from_slice(shape);
        axes.iter().for_each(|&axis| kept[axis] = 1);
        norms.reshaped(&kept)?.cast(x.dtype())
    })
}

#[cfg(feature = "linalg")]
fn singular_values(matrices: &Tensor) -> Result<Tensor> {
    matrices.svdvals()
}

#[cfg(not(feature = "linalg"))]
fn singular_values(_: &Tensor) -> Result<Tensor> {
    bail!(Unsupported, "singular values need Rushlight's `linalg` feature")
}
