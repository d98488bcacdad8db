//! The ops, as methods of [`Tensor`](crate::Tensor), a file for each family.
//!
//! A public op is `#[track_caller]`, wraps its body in [`op`](crate::context::op), and checks its
//! arguments. Most then call other ops, and get their gradients from them. The few that run a
//! [`Kernel`](crate::dispatch::Kernel) attach a rule of their own.

mod activation;
mod binary;
mod cast;
mod channel_norm;
mod conv;
mod conv_options;
mod dropout;
mod embedding;
mod fused;
mod gather;
mod grid_sample;
mod interpolate;
mod join;
mod layer_norm;
mod map;
mod matmul;
mod operand;
mod operators;
mod pad;
mod patches;
mod pool;
mod pool_average;
mod pool_max;
mod reduce;
mod softmax;
mod standardize;
mod unary;
mod view;
mod window;

pub use cast::{Target, autocast};
pub use channel_norm::NormOptions;
pub(crate) use channel_norm::RunningNorm;
pub use conv_options::ConvOptions;
pub(crate) use dropout::check_dropout;
pub(crate) use embedding::padding_row;
pub(crate) use fused::{Backward, Fused, Slot};
pub use grid_sample::{GridPadding, GridSampleOptions};
pub use interpolate::{InterpolateOptions, Interpolation};
pub(crate) use map::map_kernel;
pub use operand::Operand;
pub(crate) use operand::{Value, Yields, elementwise, result_type};
pub use pad::PadMode;
pub use pool::PoolOptions;
pub(crate) use view::Span;
pub(crate) use window::per_dim;
