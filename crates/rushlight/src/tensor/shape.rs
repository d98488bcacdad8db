//! The checks that turn shapes and dimensions, as users write them, into plain numbers.
//!
//! A *dim* is the user's, and may count from the end; an *axis* has been checked. [`Dims`] is any
//! way to write some dims: `1`, `[0, -1]`, or `..` for all, which has no `list`. Inside `Keep(..)`,
//! a reduction `keeps` them with size 1.

use rushlight_kernel::Shape;
use smallvec::SmallVec;

use super::Dims;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::{DType, Result, Tensor};

/// Numbers that may be negative, before they are checked.
pub(crate) type Signed = SmallVec<[isize; 5]>;

/// The sizes of a new tensor.
pub(crate) fn sizes(shape: &[isize]) -> Result<Shape> {
    ensure!(shape.iter().all(|&size| size >= 0), Shape, "the shape {shape:?} has a negative size");
    let shape: Shape = shape.iter().map(|&size| size as usize).collect();
    check_size(&shape)?;
    Ok(shape)
}

/// Refuses a shape whose addresses would overflow, so that no later arithmetic has to check.
pub(crate) fn check_size(shape: &[usize]) -> Result<()> {
    let widest = DType::F64.size();
    let bytes = shape.iter().try_fold(widest, |total, &size| total.checked_mul(size.max(1)));
    let fits = bytes.is_some_and(|bytes| bytes <= isize::MAX as usize);
    ensure!(fits, Shape, "the shape {shape:?} has too many elements to address");
    Ok(())
}

/// The shape that two shapes broadcast to. They are aligned at their ends, and a 1 is repeated.
pub(crate) fn broadcast(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    if a == b {
        return Ok(shape);
    }
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        }
        let fits = other == *size || other == 1;
        ensure!(fits, Shape, "cannot broadcast {a:?} with {b:?}: {size} against {other}");
    }
    check_size(&shape)?;
    Ok(shape)
}

/// Whether `shape` can be expanded to `target`.
pub(crate) fn expands_to(shape: &[usize], target: &[usize]) -> bool {
    shape.len() <= target.len()
        && shape.iter().rev().zip(target.iter().rev()).all(|(&a, &b)| a == b || a == 1)
}

/// `shape` with one size changed.
pub(crate) fn resized(shape: &[usize], dim: usize, size: usize) -> Shape {
    let mut shape = Shape::from_slice(shape);
    shape[dim] = size;
    shape
}

/// `index` as a position among `count`, where negative ones count from the end.
pub(crate) fn wrap(index: isize, count: usize) -> Option<usize> {
    let position = if index < 0 { index + count as isize } else { index };
    usize::try_from(position).ok().filter(|&position| position < count)
}

impl Tensor {
    /// The size of one dimension. Negative dimensions count from the end, here as everywhere.
    #[track_caller]
    pub fn size(&self, dim: isize) -> Result<usize> {
        op("size", || Ok(self.shape()[self.axis_among(dim, self.rank())?]))
    }

    /// The shape as an array, to take apart: `let [batch, time, width] = x.sizes()?;`.
    #[track_caller]
    pub fn sizes<const N: usize>(&self) -> Result<[usize; N]> {
        op("sizes", || match self.shape().try_into() {
            Ok(sizes) => Ok(sizes),
            Err(_) => bail!(Shape, "expected {N} dimensions, but the shape is {:?}", self.shape()),
        })
    }

    /// `dim` as a position. As in PyTorch, a 0-d tensor answers to 0 and -1, so the caller must
    /// not index the shape of one.
    pub(crate) fn axis(&self, dim: isize) -> Result<usize> {
        self.axis_among(dim, self.rank().max(1))
    }

    /// `dim` as a position among `count` dimensions.
    pub(crate) fn axis_among(&self, dim: isize, count: usize) -> Result<usize> {
        let Some(axis) = wrap(dim, count) else {
            bail!(Shape, "dimension {dim} is out of range for the shape {:?}", self.shape());
        };
        Ok(axis)
    }

    /// Each of `dims` as a position, in the order given. A 0-d tensor has none.
    pub(crate) fn axes(&self, dims: &dyn Dims) -> Result<Shape> {
        let Some(dims) = dims.list() else { return Ok((0..self.rank()).collect()) };
        let mut axes = Shape::new();
        for &dim in &dims {
            let axis = self.axis(dim)?;
            ensure!(!axes.contains(&axis), Shape, "dimension {axis} appears twice in {dims:?}");
            axes.push(axis);
        }
        axes.truncate(self.rank());
        Ok(axes)
    }
}
