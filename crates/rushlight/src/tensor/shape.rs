//! Shapes and dimensions as users write them, and the checks that turn them into plain numbers.

use alloc::vec::Vec;
use core::ops::RangeFull;

use rushlight_kernel::Shape;
use smallvec::{SmallVec, smallvec};

use crate::context::op;
use crate::error::{bail, ensure};
use crate::sealed::Sealed;
use crate::{Result, Tensor};

/// Numbers that may be negative, before they are checked.
pub(crate) type Signed = SmallVec<[isize; 5]>;

/// An integer in a shape: `usize`, `isize`, `i32` or `i64`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a size or a position",
    note = "convert it with `as usize`, or with `as isize` if it may be negative"
)]
pub trait Size: Copy + Sealed {
    #[doc(hidden)]
    fn signed(self) -> isize;
}

macro_rules! sizes {
    ($($integer:ty),*) => {$(
        impl Size for $integer {
            fn signed(self) -> isize {
                isize::try_from(self).unwrap_or(isize::MAX)
            }
        }

        impl Dims for $integer {
            fn list(&self) -> Option<Signed> {
                Some(smallvec![self.signed()])
            }
        }

        impl IntoShape for $integer {
            fn signed_sizes(&self) -> Signed {
                smallvec![self.signed()]
            }
        }
    )*};
}
sizes!(usize, isize, i32, i64);

/// A shape: `[2, 3]`, a slice, a vector, one size, `()` for a single number, or a tuple, which
/// can mix integer types as in `(batch, -1)`.
pub trait IntoShape: Sealed {
    #[doc(hidden)]
    fn signed_sizes(&self) -> Signed;
}

impl<T: Size> IntoShape for [T] {
    fn signed_sizes(&self) -> Signed {
        self.iter().map(|size| size.signed()).collect()
    }
}

impl<T: Size, const N: usize> IntoShape for [T; N] {
    fn signed_sizes(&self) -> Signed {
        self[..].signed_sizes()
    }
}

impl<T: Size> IntoShape for Vec<T> {
    fn signed_sizes(&self) -> Signed {
        self[..].signed_sizes()
    }
}

impl<T: IntoShape + ?Sized> IntoShape for &T {
    fn signed_sizes(&self) -> Signed {
        T::signed_sizes(self)
    }
}

macro_rules! tuples {
    ($(($($size:ident $at:tt),*))*) => {$(
        impl<$($size: Size),*> IntoShape for ($($size,)*) {
            fn signed_sizes(&self) -> Signed {
                Signed::from_slice(&[$(self.$at.signed()),*])
            }
        }
    )*};
}
tuples!(() (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
tuples!((A 0, B 1, C 2, D 3, E 4, F 5) (A 0, B 1, C 2, D 3, E 4, F 5, G 6));

/// Some dimensions of a tensor: `1`, `-1`, `[0, 2]`, a slice, or `..` for all of them. As in
/// PyTorch, a reduction takes an empty list to mean all. One dimension may be any [`Size`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a dimension or a list of them",
    note = "a list holds `isize`, since dimensions may count from the end: convert with `as isize`"
)]
pub trait Dims: Sealed {
    /// The list, or `None` for all.
    #[doc(hidden)]
    fn list(&self) -> Option<Signed>;

    #[doc(hidden)]
    fn keeps(&self) -> bool {
        false
    }
}

/// Dimensions that a reduction leaves in place with size 1, as PyTorch's `keepdim=True`:
/// `x.mean(Keep(-1))`.
#[derive(Clone, Copy, Debug)]
pub struct Keep<D>(pub D);

impl<T> Sealed for Keep<T> {}

impl<D: Dims> Dims for Keep<D> {
    fn list(&self) -> Option<Signed> {
        self.0.list()
    }

    fn keeps(&self) -> bool {
        true
    }
}

impl<D: Dims + ?Sized> Dims for &D {
    fn list(&self) -> Option<Signed> {
        D::list(self)
    }

    fn keeps(&self) -> bool {
        D::keeps(self)
    }
}

impl Dims for RangeFull {
    fn list(&self) -> Option<Signed> {
        None
    }
}

impl Dims for [isize] {
    fn list(&self) -> Option<Signed> {
        Some(Signed::from_slice(self))
    }
}

impl<const N: usize> Dims for [isize; N] {
    fn list(&self) -> Option<Signed> {
        Some(Signed::from_slice(self))
    }
}

impl Dims for Vec<isize> {
    fn list(&self) -> Option<Signed> {
        Some(Signed::from_slice(self))
    }
}

/// The sizes of a new tensor.
pub(crate) fn sizes(shape: &[isize]) -> Result<Shape> {
    ensure!(shape.iter().all(|&size| size >= 0), Shape, "the shape {shape:?} has a negative size");
    let shape: Shape = shape.iter().map(|&size| size as usize).collect();
    check_size(&shape)?;
    Ok(shape)
}

/// Refuses a shape whose addresses would overflow, so that no later arithmetic has to check.
pub(crate) fn check_size(shape: &[usize]) -> Result<()> {
    let bytes = shape.iter().try_fold(8usize, |total, &size| total.checked_mul(size.max(1)));
    let fits = bytes.is_some_and(|bytes| bytes <= isize::MAX as usize);
    ensure!(fits, Shape, "the shape {shape:?} has too many elements to address");
    Ok(())
}

/// The shape that two shapes broadcast to.
pub(crate) fn broadcast(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    if a == b {
        return Ok(shape);
    }
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        match (*size, other) {
            (1, _) => *size = other,
            (size, _) if size == other || other == 1 => {}
            (size, _) => bail!(Shape, "cannot broadcast {a:?} with {b:?}: {size} against {other}"),
        }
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

    pub(crate) fn axis_among(&self, dim: isize, count: usize) -> Result<usize> {
        match wrap(dim, count) {
            Some(axis) => Ok(axis),
            None => {
                bail!(Shape, "dimension {dim} is out of range for the shape {:?}", self.shape())
            }
        }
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
