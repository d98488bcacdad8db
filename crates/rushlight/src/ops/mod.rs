//! The ops, as methods of [`Tensor`](crate::Tensor), a file for each family.
//!
//! A public op is `#[track_caller]`, wraps its body in [`op`](crate::context::op), and checks its
//! arguments. Most then call other ops, and get their gradients from them. The few that run a
//! [`Kernel`](crate::dispatch::Kernel) attach a rule of their own.

mod activation;
mod binary;
mod cast;
mod dropout;
mod embedding;
mod fused;
mod gather;
mod join;
mod map;
mod matmul;
mod operand;
mod operators;
mod reduce;
mod softmax;
mod unary;
mod view;

pub use cast::{Target, autocast};
pub(crate) use dropout::check_dropout;
pub(crate) use embedding::padding_row;
pub(crate) use fused::{Backward, Fused, Slot};
pub(crate) use map::map_kernel;
pub use operand::Operand;
pub(crate) use operand::{Value, Yields, elementwise, result_type};
pub(crate) use view::Span;
