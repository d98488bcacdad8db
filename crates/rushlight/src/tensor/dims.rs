//! The ways to write a shape, or some dimensions, as an argument.

use alloc::vec::Vec;
use core::ops::RangeFull;

use smallvec::smallvec;

use super::shape::Signed;
use crate::sealed::Sealed;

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
