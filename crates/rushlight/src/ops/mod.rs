//! The ops, as methods of [`Tensor`](crate::Tensor), a file for each family.
//!
//! A public op is `#[track_caller]`, wraps its body in [`op`](crate::context::op), and checks its
//! arguments. Most then call other ops, and get their gradients from them. The few that run a
//! [`Kernel`](crate::dispatch::Kernel) attach a rule of their own.

mod activation;
mod arrange;
pub(crate) mod attention;
mod binary;
mod cast;
mod channel_norm;
mod check;
mod compare;
mod complex;
mod contraction;
mod conv;
mod conv_options;
mod definitions;
mod diagonal;
mod distance;
mod dropout;
mod einsum;
mod embedding;
mod embedding_bag;
mod epilogue;
mod fake_quantize;
#[cfg(feature = "fft")]
mod fft;
mod fused;
mod gated;
mod gather;
mod grid_sample;
mod host;
mod indexed_linear;
mod integer;
mod interpolate;
mod join;
mod layer_norm;
mod limits;
mod linalg;
mod map;
mod mask;
mod matmul;
mod operand;
mod operators;
mod order;
mod pad;
mod pairwise;
mod patches;
mod pool;
mod pool_average;
mod pool_max;
mod products;
mod recurrence;
mod reduce;
mod repeat;
#[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
pub(crate) mod routine;
pub(crate) mod row;
mod sampling;
mod scan;
mod scatter;
mod softmax;
mod sort;
mod sparse;
pub(crate) mod special;
mod spectrum;
mod standardize;
mod statistics;
mod unary;
mod view;
mod window;

pub(crate) use activation::softplus;
pub(crate) use arrange::moving;
pub use cast::autocast;
pub use channel_norm::NormOptions;
pub(crate) use channel_norm::RunningNorm;
pub use compare::CloseOptions;
pub use complex::{ComplexOperand, ComplexTensor};
pub use conv_options::ConvOptions;
pub(crate) use definitions::define;
pub use distance::DistanceOptions;
pub(crate) use dropout::check_dropout;
pub(crate) use embedding::padding_row;
pub use embedding_bag::{BagMode, BagOptions};
#[cfg(feature = "fft")]
pub use fft::{FftNorm, FftOptions, StftOptions};
pub(crate) use fused::{BackwardKernel, FusedOp, FusedOperand};
pub use grid_sample::{GridPadding, GridSampleOptions};
pub use host::host_op;
pub use interpolate::{InterpolateOptions, Interpolation};
pub use limits::NanToNumOptions;
pub use linalg::TriangularOptions;
pub(crate) use map::broadcast_all;
pub use operand::Operand;
pub(crate) use operand::{Value, Yields, elementwise, result_type};
#[cfg(feature = "typed")]
pub(crate) use operators::or_panic;
#[cfg(feature = "typed")]
pub(crate) use operators::{mistake, mistakes::LeftOfTensor};
pub use order::QuantileInterpolation;
pub use pad::PadMode;
pub use pool::PoolOptions;
#[cfg(feature = "aot")]
pub(crate) use pool_max::greatest_bytes;
pub use products::AddmmOptions;
pub(crate) use recurrence::{Exprs, Scan};
pub use scatter::Reduce;
pub use sparse::SparseTensor;
pub use spectrum::WindowOptions;
pub use statistics::CovOptions;
pub(crate) use window::per_dim;
