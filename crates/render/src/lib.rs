//! What the GPU backends and exported plans share: scalar programs as statements of a C-like
//! language, and the index arithmetic around them. It is not a stable interface.
//!
//! A backend describes its language as a [`Dialect`], moves a program's changeable numbers out
//! with [`lift_constants`], and puts the [`statements`] into a kernel that walks a [`Space`].

mod constants;
mod rows;
mod space;
mod statements;

pub use constants::{Constant, lift_constants};
pub use rows::{column_terms, inlined};
pub use space::{Space, unravel};
pub use statements::{Dialect, Pattern, Statements, math, statements};
