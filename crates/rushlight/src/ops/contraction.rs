//! Products of vectors and of whole tensors: cross, Kronecker and tensor products.

use rushlight_kernel::Shape;

use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::check_size;
use crate::{DType, Dims, Result, Tensor};

impl Tensor {
    /// The cross product of the vectors of three along `dim`. The other dimensions broadcast.
    #[track_caller]
    pub fn cross(&self, other: &Tensor, dim: isize) -> Result<Self> {
        op("cross", || {
            let a = self.shape();
            let b = other.shape();
            ensure!(a.len() == b.len(), Shape, "expected one rank, but found {a:?} and {b:?}");
            let fits = self.size(dim)? == 3 && other.size(dim)? == 3;
            ensure!(fits, Shape, "dimension {dim} of {a:?} and of {b:?} must have size 3");
            self.expect_same_dtype(other)?;
            ensure!(self.dtype() != DType::Bool, DType, "expected numbers, not bool");
            let a = self.unbind(dim)?;
            let b = other.unbind(dim)?;
            let inputs = [&a[0], &a[1], &a[2], &b[0], &b[1], &b[2]];
            let parts = Self::zip_map(inputs, |[a0, a1, a2, b0, b1, b2]| {
                [a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0]
            })?;
            Self::stack(&parts, dim)
        })
    }

    /// The Kronecker product: a copy of `other` for each element of this tensor, times that
    /// element. The one of lower rank gains leading dimensions.
    #[track_caller]
    pub fn kron(&self, other: &Tensor) -> Result<Self> {
        op("kron", || {
            let rank = self.rank().max(other.rank());
            let size = |x: &Self, dim: usize| match (dim + x.rank()).checked_sub(rank) {
                Some(own) => x.shape()[own],
                None => 1,
            };
            let blocks: Shape = (0..rank).flat_map(|dim| [size(self, dim), 1]).collect();
            let within: Shape = (0..rank).flat_map(|dim| [1, size(other, dim)]).collect();
            let product = self.reshaped(&blocks)?.try_mul(other.reshaped(&within)?)?;
            product.reshaped(
                &product.shape().chunks(2).map(|pair| pair[0] * pair[1]).collect::<Shape>(),
            )
        })
    }

    /// Sums products over pairs of dimensions, one from `dims` and one from `other_dims`. The
    /// result has the rest of this tensor's, and then the rest of `other`'s.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let (a, b) = (Tensor::ones([2, 3, 4])?, Tensor::ones([4, 3, 5])?);
    /// assert_eq!(a.tensordot(&b, [1, 2], [1, 0])?.shape(), [2, 5]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn tensordot(
        &self,
        other: &Tensor,
        dims: impl Dims,
        other_dims: impl Dims,
    ) -> Result<Self> {
        op("tensordot", || tensordot(self, other, &self.axes(&dims)?, &other.axes(&other_dims)?))
    }
}

fn tensordot(a: &Tensor, b: &Tensor, a_axes: &[usize], b_axes: &[usize]) -> Result<Tensor> {
    ensure!(
        a_axes.len() == b_axes.len(),
        Shape,
        "cannot pair dimensions {a_axes:?} with {b_axes:?}"
    );
    let mut left = a.clone();
    let mut right = b.clone();
    for (&a_axis, &b_axis) in a_axes.iter().zip(b_axes) {
        // As in PyTorch, a size of 1 broadcasts, which leaves a plain sum of the other side.
        match (a.shape()[a_axis], b.shape()[b_axis]) {
            (first, second) if first == second => {}
            (_, 1) => left = left.summed(&[a_axis], a.dtype())?,
            (1, _) => right = right.summed(&[b_axis], b.dtype())?,
            (first, second) => {
                let a = a.shape();
                let b = b.shape();
                bail!(Shape, "cannot contract {a:?} with {b:?}: {first} against {second}")
            }
        }
    }
    let (left, a_rest) = as_matrix(&left, a_axes)?;
    let (right, b_rest) = as_matrix(&right, b_axes)?;
    let shape: Shape = a_rest.into_iter().chain(b_rest).collect();
    check_size(&shape)?;
    left.matmul(&right.mt()?)?.reshaped(&shape)
}

/// A matrix whose rows run over `axes`, and the sizes of the other dimensions.
fn as_matrix(x: &Tensor, axes: &[usize]) -> Result<(Tensor, Shape)> {
    let mut order: Shape = (0..x.rank()).filter(|axis| !axes.contains(axis)).collect();
    let rest: Shape = order.iter().map(|&axis| x.shape()[axis]).collect();
    order.extend_from_slice(axes);
    Ok((x.permuted(&order).reshaped(&[rest.iter().product(), x.count(axes)])?, rest))
}
