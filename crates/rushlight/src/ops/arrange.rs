//! Rearranging dimensions, and taking a tensor apart. All of it is made of the six views.

use alloc::vec::Vec;

use rushlight_kernel::Shape;

use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::broadcast;
use crate::{Dims, IntoShape, Result, Tensor};

/// The most pieces that an op returns. An empty or broadcast tensor could ask for billions.
const MAX_PIECES: usize = 1 << 24;

impl Tensor {
    /// The transpose of a matrix. A vector or a number is left as it is.
    #[track_caller]
    pub fn t(&self) -> Result<Self> {
        op("t", || {
            let shape = self.shape();
            ensure!(shape.len() <= 2, Shape, "{shape:?} is no matrix; use `mt` or `transpose`");
            self.transpose(0, -1)
        })
    }

    /// The transpose of each matrix in a batch: the last two dimensions swapped.
    #[doc(alias = "mT")]
    #[track_caller]
    pub fn mt(&self) -> Result<Self> {
        op("mt", || self.transpose(-2, -1))
    }

    /// Moves the `source` dimensions to `destination`. The others keep their order.
    #[doc(alias = "moveaxis")]
    #[track_caller]
    pub fn movedim(&self, source: impl Dims, destination: impl Dims) -> Result<Self> {
        op("movedim", || {
            let from = self.axes(&source)?;
            let to = self.axes(&destination)?;
            ensure!(from.len() == to.len(), Shape, "cannot move dimensions {from:?} to {to:?}");
            Ok(self.permuted(&moving(self.rank(), &from, &to)))
        })
    }

    /// Splits `dim` into several dimensions. One of their `sizes` may be -1, to be worked out.
    #[track_caller]
    pub fn unflatten(&self, dim: isize, sizes: impl IntoShape) -> Result<Self> {
        op("unflatten", || {
            let dim = self.axis_among(dim, self.rank())?;
            let sizes = sizes.signed_sizes();
            let mut shape = Shape::from_slice(self.shape());
            let Some(parts) = super::view::fit(shape.remove(dim), &sizes).filter(|s| !s.is_empty())
            else {
                bail!(Shape, "cannot split dimension {dim} of {:?} into {sizes:?}", self.shape());
            };
            shape.insert_from_slice(dim, &parts);
            self.reshape(&shape[..])
        })
    }

    /// [`expand`](Self::expand), to the shape of `other`.
    #[track_caller]
    pub fn expand_as(&self, other: &Tensor) -> Result<Self> {
        op("expand_as", || self.expanded(other.shape()))
    }

    /// [`reshape`](Self::reshape), to the shape of `other`.
    #[doc(alias = "view_as")]
    #[track_caller]
    pub fn reshape_as(&self, other: &Tensor) -> Result<Self> {
        op("reshape_as", || self.reshape(other.shape()))
    }

    /// Pieces of `size` positions along `dim`. The last may be shorter.
    #[track_caller]
    pub fn split(&self, size: usize, dim: isize) -> Result<Vec<Self>> {
        op("split", || {
            let len = self.size(dim)?;
            ensure!(size > 0 || len == 0, Argument, "cannot split size {len} into pieces of 0");
            self.pieces(dim, len.div_ceil(size.max(1)).max(1), size)
        })
    }

    /// Pieces with these `sizes` along `dim`, which they must add up to.
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: &[usize], dim: isize) -> Result<Vec<Self>> {
        op("split_with_sizes", || {
            let axis = self.axis(dim)?;
            let len = self.size(dim)?;
            let mut end = 0;
            let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
            ensure!(total == Some(len), Shape, "the sizes {sizes:?} do not add up to {len}");
            let piece = |&size: &usize| {
                end += size;
                self.sliced(axis, end - size, size, 1)
            };
            Ok(sizes.iter().map(piece).collect())
        })
    }

    /// At most `count` pieces along `dim`, of one size but for the last.
    #[track_caller]
    pub fn chunk(&self, count: usize, dim: isize) -> Result<Vec<Self>> {
        op("chunk", || {
            ensure!(count > 0, Argument, "cannot make 0 chunks");
            match self.size(dim)? {
                0 => self.pieces(dim, count, 0),
                len => self.split(len.div_ceil(count), dim),
            }
        })
    }

    /// Each position of `dim`, without that dimension.
    #[track_caller]
    pub fn unbind(&self, dim: isize) -> Result<Vec<Self>> {
        op("unbind", || {
            let axis = self.axis(dim)?;
            let pieces = self.pieces(dim, self.size(dim)?, 1)?;
            pieces.iter().map(|piece| piece.without(&[axis])).collect()
        })
    }

    /// Each of `tensors`, expanded to the shape that they all broadcast to.
    #[track_caller]
    pub fn broadcast_tensors(tensors: &[impl AsRef<Tensor>]) -> Result<Vec<Self>> {
        let tensors = || tensors.iter().map(AsRef::as_ref);
        op("broadcast_tensors", || {
            let shape = tensors().try_fold(Shape::new(), |all, x| broadcast(&all, x.shape()))?;
            tensors().map(|tensor| tensor.expanded(&shape)).collect()
        })
    }

    /// A grid for each vector, in which it runs along its own dimension, as `indexing="ij"`.
    #[track_caller]
    pub fn meshgrid(vectors: &[impl AsRef<Tensor>]) -> Result<Vec<Self>> {
        op("meshgrid", || {
            ensure!(!vectors.is_empty(), Argument, "there are no vectors");
            let placed = vectors.iter().map(AsRef::as_ref).enumerate().map(|(dim, vector)| {
                ensure!(vector.rank() <= 1, Shape, "expected vectors, not {:?}", vector.shape());
                vectors[0].as_ref().expect_same_dtype(vector)?;
                let mut shape = Shape::from_elem(1, vectors.len());
                shape[dim] = vector.numel();
                vector.reshaped(&shape)
            });
            Self::broadcast_tensors(&placed.collect::<Result<Vec<_>>>()?)
        })
    }

    /// [`meshgrid`](Self::meshgrid) with the first two dimensions swapped, as `indexing="xy"`.
    #[track_caller]
    pub fn meshgrid_xy(vectors: &[impl AsRef<Tensor>]) -> Result<Vec<Self>> {
        let grids = Self::meshgrid(vectors)?;
        Ok(grids.iter().map(|grid| grid.transposed(0, usize::from(grids.len() > 1))).collect())
    }

    fn pieces(&self, dim: isize, count: usize, size: usize) -> Result<Vec<Self>> {
        self.check()?;
        ensure!(count <= MAX_PIECES, Argument, "{count} pieces is over the limit of {MAX_PIECES}");
        let axis = self.axis(dim)?;
        let len = self.size(dim)?;
        Ok((0..count).map(|i| self.sliced(axis, i * size, size.min(len - i * size), 1)).collect())
    }
}

/// The order of `rank` dimensions that puts each of `from` at its place in `to`.
pub(crate) fn moving(rank: usize, from: &[usize], to: &[usize]) -> Shape {
    let mut rest = (0..rank).filter(|dim| !from.contains(dim));
    let source = |place| to.iter().position(|&dim| dim == place).map(|i| from[i]);
    (0..rank).filter_map(|place| source(place).or_else(|| rest.next())).collect()
}
