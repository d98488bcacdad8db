//! The views as users call them. Each checks its arguments, and then takes one of the six.

use rushlight_kernel::Shape;

use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::{self, Signed};
use crate::{Dims, IntoShape, Result, Size, Tensor};

impl Tensor {
    /// The same elements in row-major order under another shape. One size may be -1, to be
    /// worked out.
    #[doc(alias = "view")]
    #[track_caller]
    pub fn reshape(&self, shape: impl IntoShape) -> Result<Self> {
        op("reshape", || {
            let own = self.shape();
            let numel = self.numel();
            let sizes = shape.signed_sizes();
            match fit(numel, &sizes) {
                Some(shape) => self.reshaped(&shape),
                None => bail!(Shape, "cannot fit {own:?}, of {numel} elements, to {sizes:?}"),
            }
        })
    }

    /// Swaps two dimensions.
    #[track_caller]
    pub fn transpose(&self, a: isize, b: isize) -> Result<Self> {
        op("transpose", || Ok(self.transposed(self.axis(a)?, self.axis(b)?)))
    }

    /// Repeats dimensions of size 1, and adds leading ones. A size of -1 is left as it is.
    #[doc(alias = "broadcast_to")]
    #[track_caller]
    pub fn expand(&self, shape: impl IntoShape) -> Result<Self> {
        op("expand", || {
            let mut sizes = shape.signed_sizes();
            for (size, &own) in sizes.iter_mut().rev().zip(self.shape().iter().rev()) {
                if *size == -1 {
                    *size = own as isize;
                }
            }
            self.expanded(&shape::sizes(&sizes)?)
        })
    }

    /// `len` positions of `dim`, from `start`, which may count from the end.
    #[track_caller]
    pub fn narrow(&self, dim: isize, start: impl Size, len: usize) -> Result<Self> {
        op("narrow", || {
            let dim = self.axis_among(dim, self.rank())?;
            let start = start.signed();
            let size = self.shape()[dim];
            let first = if start < 0 { start + size as isize } else { start };
            match usize::try_from(first) {
                Ok(first) if first <= size && len <= size - first => {
                    Ok(self.sliced(dim, first, len, 1))
                }
                _ => bail!(Index, "{len} from {start} is out of range for size {size}"),
            }
        })
    }

    /// One position of `dim`, without that dimension.
    #[track_caller]
    pub fn select(&self, dim: isize, index: impl Size) -> Result<Self> {
        op("select", || {
            let dim = self.axis_among(dim, self.rank())?;
            let index = index.signed();
            let size = self.shape()[dim];
            let Some(position) = shape::wrap(index, size) else {
                bail!(Index, "index {index} is out of range for dimension {dim} of size {size}");
            };
            self.sliced(dim, position, 1, 1).without(&[dim])
        })
    }

    /// Adds a dimension of size 1, which will be dimension `dim`.
    #[track_caller]
    pub fn unsqueeze(&self, dim: isize) -> Result<Self> {
        op("unsqueeze", || {
            let mut shape = Shape::from_slice(self.shape());
            shape.insert(self.axis_among(dim, self.rank() + 1)?, 1);
            self.reshaped(&shape)
        })
    }

    /// Removes those of `dims` that have size 1.
    #[track_caller]
    pub fn squeeze(&self, dims: impl Dims) -> Result<Self> {
        op("squeeze", || {
            let mut axes = self.axes(&dims)?;
            axes.retain(|axis| self.shape()[*axis] == 1);
            self.without(&axes)
        })
    }

    /// Merges dimensions `start` to `end`, both included.
    #[track_caller]
    pub fn flatten(&self, start: isize, end: isize) -> Result<Self> {
        op("flatten", || {
            let first = self.axis(start)?;
            let last = self.axis(end)?;
            ensure!(
                first <= last,
                Shape,
                "dimension {start} comes after {end} in {:?}",
                self.shape()
            );
            let mut shape = Shape::from_slice(self.shape());
            let merged = shape.drain(first..self.rank().min(last + 1)).product();
            shape.insert(first, merged);
            self.reshaped(&shape)
        })
    }

    /// Reverses `dims`.
    #[track_caller]
    pub fn flip(&self, dims: impl Dims) -> Result<Self> {
        op("flip", || Ok(self.flipped(self.axes(&dims)?)))
    }

    /// Windows of `size` positions, `step` apart, along `dim`, which then counts them. A new last
    /// dimension runs through each.
    #[track_caller]
    pub fn unfold(&self, dim: isize, size: usize, step: usize) -> Result<Self> {
        op("unfold", || {
            let dim = self.axis(dim)?;
            let len = self.shape().get(dim).copied().unwrap_or(1);
            ensure!(step > 0, Argument, "the step must be positive");
            ensure!(size <= len, Shape, "a window of {size} does not fit in size {len}");
            if self.rank() == 0 {
                return Ok(self.reshaped(&[1])?.sliced(0, 0, size, 1));
            }
            Ok(self.windows(dim, size, step, 1))
        })
    }
}

/// The shape of `numel` elements that `sizes` describes, where one may be -1.
pub(crate) fn fit(numel: usize, sizes: &[isize]) -> Option<Shape> {
    let unknown = sizes.iter().position(|&size| size == -1);
    let mut known = Signed::from_slice(sizes);
    if let Some(unknown) = unknown {
        known[unknown] = 1;
    }
    let mut shape = shape::sizes(&known).ok()?;
    if let Some(unknown) = unknown {
        shape[unknown] = numel.checked_div(shape.iter().product())?;
    }
    (shape.iter().product::<usize>() == numel).then_some(shape)
}
