//! The rules of tensor ops. Each is a trait that the first operand's shape implements if the others
//! fit it, and most have the result's shape as their `Output`. So a rule is also the bound that a
//! generic function needs in order to call the op.
//!
//! A rule refuses what is certain to fail, and names that differ where sizes must be equal. It lets
//! pass what only the run can tell: anything about an unknown dimension, and whether a name's size
//! is large enough or divides evenly.

mod elementwise;
mod index;
mod join;
mod layer;
mod product;
mod reduce;
mod slice;
mod spatial;
mod view;

pub use elementwise::{Broadcast, Expand, Forget, Matches};
pub use index::{Gather, GatherNd, IndexSelect, Lookup, Nonzero, OneHot, Scatter};
pub use join::{Cat, Stack};
pub use layer::{Attention, Channels, CrossEntropy, GroupedAttention, Normalize, Project};
pub use layer::{Rotate, Sequence};
pub use product::{Einsum, MatMul, Square};
pub use reduce::{Reduce, ReduceKeep, ReduceKeepOver, ReduceOver};
pub use slice::{Chunk, Narrow, Pad, Resize, Select, Split, TopK, Unfold};
pub use spatial::{Col2Im, Conv, ConvTranspose, Convolve, ConvolveTransposed, GridSample, Im2Col};
pub use spatial::{Interpolate, PixelShuffle, PixelUnshuffle, Pool, Resample};
pub use view::{
    Flatten, HasAxis, Permute, Repeat, Reshape, Squeeze, Transpose, Unflatten, Unsqueeze,
};

/// Declares a rule with one impl, which the compiler is told not to explain: whichever condition
/// fails, the user reads the rule's own message, with whole shapes in it.
///
/// `given` lists the impl's parameters beyond `S`, which is `Self`, and `O`, the result. The last
/// line is the result's list of dimensions; or `O`, if the conditions settle that; or nothing.
macro_rules! rule {
    (
        $(#[$doc:meta])*
        $name:ident[$($parameters:tt)*] $message:literal, $label:literal;
        for [$($arguments:tt)*] given [$($generics:tt)*] where [$($conditions:tt)*]
        => O
    ) => {
        $crate::rules::rule! { @trait $(#[$doc])* $name[$($parameters)*] $message, $label; O }

        #[diagnostic::do_not_recommend]
        impl<S, O: $crate::Shape, $($generics)*> $name<$($arguments)*> for S where $($conditions)* {
            type Output = O;
        }
    };
    (
        $(#[$doc:meta])*
        $name:ident[$($parameters:tt)*] $message:literal, $label:literal;
        for [$($arguments:tt)*] given [$($generics:tt)*] where [$($conditions:tt)*]
        $(=> $result:ty)?
    ) => {
        $crate::rules::rule! {
            @trait $(#[$doc])* $name[$($parameters)*] $message, $label; $($result)?
        }
        $crate::rules::rule! {
            @impl $name[$($arguments)*] [$($generics)*] [$($conditions)*] $($result)?
        }
    };
    (@trait $(#[$doc:meta])* $name:ident[$($parameters:tt)*] $message:literal, $label:literal;) => {
        $(#[$doc])*
        #[diagnostic::on_unimplemented(message = $message, label = $label)]
        pub trait $name<$($parameters)*> {}
    };
    (
        @trait $(#[$doc:meta])* $name:ident[$($parameters:tt)*] $message:literal, $label:literal;
        $result:ty
    ) => {
        $(#[$doc])*
        #[diagnostic::on_unimplemented(message = $message, label = $label)]
        pub trait $name<$($parameters)*> {
            /// The shape of the result.
            type Output: $crate::Shape;
        }
    };
    (@impl $name:ident[$($arguments:tt)*] [$($generics:tt)*] [$($conditions:tt)*]) => {
        #[diagnostic::do_not_recommend]
        impl<S: $crate::algebra::list::AsList, $($generics)*> $name<$($arguments)*> for S
        where
            $($conditions)*
        {
        }
    };
    (@impl $name:ident[$($arguments:tt)*] [$($generics:tt)*] [$($conditions:tt)*] $result:ty) => {
        #[diagnostic::do_not_recommend]
        impl<S: $crate::algebra::list::AsList, O: $crate::Shape, $($generics)*>
            $name<$($arguments)*> for S
        where
            $($conditions)*
            $result: $crate::algebra::list::AsTuple<Tuple = O>,
        {
            type Output = O;
        }
    };
}
use rule;

/// What rules are written with.
mod parts {
    pub(super) use super::rule;
    pub(super) use crate::algebra::list::{AsList, At, Cons, Cut, Is, Joined, Len, List, Nil};
    pub(super) use crate::algebra::list::{Onto, Pop, Replaced, Reversed, Sizes, list};
    pub(super) use crate::algebra::logic::{And, Holds, If, IfNat, IsEqual, IsLess, Not, Or};
    pub(super) use crate::algebra::number::{Minus, One, Plus, Quotient, Times, Zero};
    pub(super) use crate::algebra::polynomial::{MayEqual, Poly};
    pub(super) use crate::dim::{AtMost, Divides, IsFixed, IsNothing, Maybe, PolyOf};
    pub(super) use crate::dim::{Size, Unless, Value, Written};
    pub(super) use crate::relation::{AllSame, AllStretch, AllWithin};
    pub(super) use crate::shape::ListOf;
    pub(super) use crate::{AddTo, Dim, DivideBy, Dyn, Fixed, Multiply, Same, Shape};
}
