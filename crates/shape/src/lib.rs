//! Shapes as types, and the rules of tensor ops over them, on stable Rust.
//!
//! A [`Shape`] is a tuple of [`Dim`]s, each [`Fixed`], a [`Name`], [`Dyn`], or computed from
//! those. A [rule](rules) is a trait that the shapes of an op's operands implement if they fit.
//! What the types cannot prove, [`Sizes`] checks at run time.
//!
//! Nothing here knows any tensor. `rushlight::typed` puts these shapes on Rushlight's, and
//! [`Shaped`] on those of any other [`Library`].

#![no_std]

extern crate alloc;

mod algebra;
mod dim;
mod notation;
mod relation;
pub mod rules;
mod shape;
mod shaped;
mod sizes;
mod window;

pub use dim::{AddTo, Constant, Dim, DivideBy, Dyn, Fixed, Multiply, Name, Subtract};
pub use dim::{Over, Plus, Times};
pub use notation::HasShape;
pub use relation::Same;
pub use shape::{Axes, Axis, EndsWith, FixedShape, Shape, WithLast};
pub use shaped::{Library, Shaped};
pub use sizes::{Mismatch, Sizes, describe};
pub use window::{Sliding, Window};

/// The groups of three digits in a large [`Fixed`] size.
// The compiler prints the whole path of what is hidden, so only the documentation hides it.
#[cfg_attr(doc, doc(hidden))]
pub mod digits {
    use crate::algebra::number::{D0, D1, D2, D3, D4, D5, D6, D7, D8, D9, Nat, Shift};
    use crate::algebra::numeral::Group;

    rushlight_shape_macros::digit_groups!();
}

#[doc(hidden)]
pub mod __private {
    pub use rushlight_shape_macros::{dim, dims, shape};

    pub use crate::algebra::numeral::{FromGroups, Grouped, group};
    pub use crate::dim::key;
    pub use crate::notation::{assert_shape, debug_shape, of};
    pub use crate::sizes::Form;
}
