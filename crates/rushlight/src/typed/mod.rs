//! Tensors whose shapes the compiler checks. It needs the `typed` feature.
//!
//! ```
//! use rushlight::prelude::*;
//! use rushlight::typed::prelude::*;
//!
//! dims!(Batch);
//! let images: Typed<shape![Batch, 3, 8, 8]> = Tensor::randn([5, 3, 8, 8])?.typed()?;
//! let weight = Typed::<shape![192, 10]>::randn()?;
//! let logits = images.flatten::<1, -1>()?.matmul(&weight)?;
//! assert_shape!(logits, [Batch, 10]);
//! # Ok::<(), rushlight::Error>(())
//! ```
//!
//! [`Typed`] has the ops, [`nn`] the layers and losses, and [`rules`] the bounds for generic code.

mod elementwise;
mod index;
mod join;
pub mod nn;
mod operators;
mod reduce;
mod slice;
mod spatial;
mod tensor;
mod view;

pub use elementwise::Operand;
pub use join::Operands;
pub use rushlight_shape::{AddTo, Constant, Dim, DivideBy, Multiply, Name, Same, Subtract};
pub use rushlight_shape::{Axes, Axis, EndsWith, FixedShape, HasShape, Shape, WithLast};
pub use rushlight_shape::{Dyn, Fixed, Mismatch, Over, Plus, Sizes, Sliding, Times, Window};
pub use rushlight_shape::{assert_shape, axes, debug_shape, describe, dim, dims, rules, shape};
pub use slice::Parts;
pub use tensor::{Tensors, Typed};

#[cfg_attr(doc, doc(hidden))]
pub use rushlight_shape::digits;

/// What typed code uses: `use rushlight::typed::prelude::*;`.
// The compiler prints the whole path of a type that was named through a glob, so `Fixed` is not
// here.
pub mod prelude {
    pub use super::{Dim, EndsWith, Operands, Shape, Sizes, Tensors, Typed, Window};
    pub use super::{assert_shape, axes, debug_shape, dim, dims, shape};
    pub use crate::typed;
}
