//! Shapes, which are tuples of dimensions, and the positions within them.

use crate::algebra::list::{AsList, Sizes, each_rank};
use crate::relation::{Broadcasts, Matching};
use crate::sizes::Form;
use crate::{Constant, Dim};

/// A tuple of up to 12 [`Dim`]s, which [`shape!`](crate::shape!) writes. As a bound, it is enough
/// for elementwise ops with the same shape and with numbers.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape",
    label = "expected up to 12 dimensions, as in `shape![Batch, 3]`"
)]
pub trait Shape:
    AsList<List: Sizes>
    + Broadcasts<Self, Met = Self>
    + Broadcasts<(), Met = Self>
    + Matching<Self, Met = Self>
    + Sized
    + 'static
{
    /// The number of dimensions.
    const RANK: usize = Self::FORMS.len();
    /// How many of them are unknown.
    const UNKNOWN: usize;
    #[doc(hidden)]
    const FORMS: &'static [Form];
}

/// A shape whose dimensions are all fixed.
#[diagnostic::on_unimplemented(
    message = "the sizes of `{Self}` are not all known at compile time",
    label = "this needs fixed sizes"
)]
pub trait FixedShape: Shape {
    /// The sizes.
    const SIZES: &'static [usize];
}

/// A shape of any rank whose last dimension is `D`: the bound for code that, like a linear layer,
/// leaves the others alone.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` does not end with `{D}`",
    label = "the last dimension must be `{D}`"
)]
pub trait EndsWith<D>: Last<Dim = D> {}

/// `S`, with `D` as its last dimension.
pub type WithLast<S, D> = <<S as Last>::Leading as Leading>::With<D>;

// These bounds tell the compiler that putting back the last dimension gives the shape it began as.
pub trait Last: Shape {
    type Dim: Dim;
    type Leading: Leading<With<Self::Dim> = Self>;
}

pub trait Leading: Shape {
    type With<D: Dim>: Last<Dim = D, Leading = Self> + EndsWith<D>;
}

macro_rules! shapes {
    ($($dim:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($dim: Dim),*> Shape for ($($dim,)*) {
            const UNKNOWN: usize = 0 $(+ matches!($dim::FORM, Form::Anything) as usize)*;
            const FORMS: &'static [Form] = &[$($dim::FORM),*];
        }

        #[diagnostic::do_not_recommend]
        impl<$($dim: Constant),*> FixedShape for ($($dim,)*) {
            const SIZES: &'static [usize] = &[$($dim::VALUE),*];
        }

        shapes!(@last $($dim)*);
    };
    (@last) => {};
    (@last $last:ident $($dim:ident)*) => {
        impl<$($dim: Dim),*> Leading for ($($dim,)*) {
            type With<$last: Dim> = ($($dim,)* $last,);
        }

        impl<$($dim: Dim,)* $last: Dim> Last for ($($dim,)* $last,) {
            type Dim = $last;
            type Leading = ($($dim,)*);
        }

        #[diagnostic::do_not_recommend]
        impl<$($dim: Dim,)* $last: Dim> EndsWith<$last> for ($($dim,)* $last,) {}

        impl<$(const $dim: isize,)* const $last: isize> Axes for ($(Axis<$dim>,)* Axis<$last>,) {
            const LIST: &'static [isize] = &[$($dim,)* $last];
        }
    };
}
each_rank!(shapes);

/// The position of a dimension. Negative ones count from the end.
#[derive(Debug)]
pub struct Axis<const I: isize>;

/// One or more positions, which [`axes!`](crate::axes) writes.
pub trait Axes: AsList {
    /// The positions.
    const LIST: &'static [isize];
}

pub type ListOf<S> = <S as AsList>::List;
