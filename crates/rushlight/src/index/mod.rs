//! Indexing as in Python: the arguments of [`Tensor::i`](crate::Tensor::i) and
//! [`Tensor::index_put`](crate::Tensor::index_put).
//!
//! | Python | Rust |
//! |---|---|
//! | `x[0]` | `x.i(0)?` |
//! | `x[:, -1, 1:3]` | `x.i((.., -1, 1..3))?` |
//! | `x[..., None]` | `x.i((Ellipsis, NewAxis))?` |
//! | `x[1::2]` | `x.i(step(1.., 2))?` |
//! | `x[1:-1]` | `x.i(Slice::new(1, -1))?` |
//! | `x[[2, 0]]` | `x.i([2, 0])?` |
//! | `x[rows, columns]` | `x.i((&rows, &columns))?` |
//! | `x[x > 0] = 1` | `x = x.index_put(x.gt(0)?, 1)?` |
//! | `x[i] = row`, in a loop | `x.index_put_(i, &row)?` |
//!
//! ```
//! # use rushlight::prelude::*;
//! use rushlight::index::{Ellipsis, NewAxis, step};
//! let x = Tensor::arange(24)?.reshape([2, 3, 4])?;
//! assert_eq!(x.i((.., -1, 1..3))?.to_vec::<i64>()?, [9, 10, 21, 22]);
//! assert_eq!(x.i((Ellipsis, step(.., 2), NewAxis))?.shape(), [2, 3, 2, 1]);
//! # Ok::<(), rushlight::Error>(())
//! ```

mod selection;

use alloc::vec::Vec;
use core::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

pub use Index::{Ellipsis, NewAxis};

use rushlight_graph::array::Cut;

use crate::error::ensure;
use crate::{Result, Size, Tensor};

/// What to take from a dimension. A slice of these is an index that is built at run time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Index {
    /// One position, which may count from the end. The dimension is dropped.
    Position(isize),
    /// A run of positions.
    Slice(Slice),
    /// Integers are positions, and broadcast with other such tensors. A bool mask covers as many
    /// dimensions as it has, and stands for the coordinates at which it is true.
    Tensor(Tensor),
    /// Positions, like a vector of integers.
    List(Vec<i64>),
    /// A new dimension of size 1: Python's `None`.
    NewAxis,
    /// All of each dimension that the rest of the index leaves out: Python's `...`.
    Ellipsis,
}

/// Python's `start:end:step`. Bounds may count from the end, and are cut to fit. Any of Rust's
/// ranges converts to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    start: isize,
    end: isize,
    step: usize,
}

/// Every `step`th position of `range`.
pub fn step(range: impl Into<Slice>, step: usize) -> Slice {
    Slice { step, ..range.into() }
}

impl Slice {
    /// From `start` up to but not including `end`. The range `1..-1` means the same, but Clippy
    /// takes it for a mistake.
    pub fn new(start: impl Size, end: impl Size) -> Self {
        Self { start: start.signed(), end: end.signed(), step: 1 }
    }

    fn through(start: impl Size, last: impl Size) -> Self {
        Self::new(
            start,
            if last.signed() == -1 { isize::MAX } else { last.signed().saturating_add(1) },
        )
    }

    /// Its positions in dimension `dim`, which has this `size`.
    fn within(self, dim: usize, size: usize) -> Result<Cut> {
        ensure!(self.step > 0, Argument, "the step must be positive");
        let [start, end] = [self.start, self.end].map(|bound| {
            if bound < 0 {
                size.saturating_sub(bound.unsigned_abs())
            } else {
                size.min(bound as usize)
            }
        });
        let len = end.saturating_sub(start).div_ceil(self.step);
        Ok(Cut { dim, start, len, step: self.step, range: Some([self.start, self.end]) })
    }
}

macro_rules! ranges {
    ($(<$($size:ident)?> $range:ty, $convert:expr;)*) => {$(
        impl<$($size: Size)?> From<$range> for Slice {
            fn from(range: $range) -> Self {
                let convert: fn($range) -> Self = $convert;
                convert(range)
            }
        }

        impl<$($size: Size)?> From<$range> for Index {
            fn from(range: $range) -> Self {
                Self::Slice(range.into())
            }
        }
    )*};
}

ranges! {
    <> RangeFull, |_| Self::new(0, isize::MAX);
    <T> Range<T>, |range| Self::new(range.start, range.end);
    <T> RangeFrom<T>, |range| Self::new(range.start, isize::MAX);
    <T> RangeTo<T>, |range| Self::new(0, range.end);
    <T> RangeInclusive<T>, |range| Self::through(*range.start(), *range.end());
    <T> RangeToInclusive<T>, |range| Self::through(0, range.end);
}

impl From<Slice> for Index {
    fn from(slice: Slice) -> Self {
        Self::Slice(slice)
    }
}

impl<T: Size> From<T> for Index {
    fn from(position: T) -> Self {
        Self::Position(position.signed())
    }
}

impl<T: Size, const N: usize> From<[T; N]> for Index {
    fn from(positions: [T; N]) -> Self {
        Self::List(positions.map(|position| position.signed() as i64).into())
    }
}

impl From<Tensor> for Index {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<&Tensor> for Index {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

/// A whole index: anything that converts to an [`Index`], a tuple of such, or a slice of them.
pub trait Indices {
    /// Its parts, in order.
    fn into_indices(self) -> Vec<Index>;
}

impl<T: Into<Index>> Indices for T {
    fn into_indices(self) -> Vec<Index> {
        alloc::vec![self.into()]
    }
}

impl Indices for &[Index] {
    fn into_indices(self) -> Vec<Index> {
        self.into()
    }
}

impl Indices for Vec<Index> {
    fn into_indices(self) -> Vec<Index> {
        self
    }
}

macro_rules! tuples {
    ($(($($item:ident $at:tt),*))*) => {$(
        impl<$($item: Into<Index>),*> Indices for ($($item,)*) {
            fn into_indices(self) -> Vec<Index> {
                alloc::vec![$(self.$at.into()),*]
            }
        }
    )*};
}
tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
tuples!((A 0, B 1, C 2, D 3, E 4, F 5) (A 0, B 1, C 2, D 3, E 4, F 5, G 6));
