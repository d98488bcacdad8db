//! Layers and losses. A model is a struct of layers that derives [`Module`], with a `forward`
//! method of whatever signature suits it.

mod attention;
mod batch_norm;
mod containers;
mod conv;
pub(crate) mod copy;
mod dropout;
mod embedding;
mod embedding_bag;
mod feed_forward;
mod functional;
mod hooks;
pub mod init;
mod linear;
mod loss;
mod mode;
mod module;
mod norm;
mod parametrized;
mod pool;
mod position;
mod prelu;
mod recurrent;
mod reshape;
mod rotary;
mod sequential;
pub(crate) mod state_dict;
mod summary;
mod tap;
mod transformer;
#[cfg(feature = "std")]
mod weights_file;

pub use crate::ops::{BagMode, BagOptions};
pub use crate::ops::{
    ConvOptions, GridPadding, GridSampleOptions, InterpolateOptions, Interpolation, NormOptions,
    PadMode, PoolOptions,
};
pub use attention::*;
pub use batch_norm::{
    BatchNorm, BatchNorm1d, BatchNorm2d, BatchNorm3d, InstanceNorm, InstanceNorm1d, InstanceNorm2d,
    InstanceNorm3d,
};
pub use conv::{Conv, Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub(crate) use copy::Copies;
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use embedding_bag::EmbeddingBag;
pub use feed_forward::*;
pub use functional::functional_call;
pub use hooks::{HookHandle, Hooks};
pub use linear::Linear;
pub use loss::*;
pub use mode::Mode;
pub(crate) use module::distinct;
pub use module::{Layer, Module, Visitor, uninitialized};
pub use norm::{GroupNorm, LayerNorm, RMSNorm};
pub use parametrized::*;
pub use pool::{
    AdaptiveAvgPool, AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveMaxPool,
    AdaptiveMaxPool1d, AdaptiveMaxPool2d, AdaptiveMaxPool3d, AvgPool, AvgPool1d, AvgPool2d,
    AvgPool3d, MaxPool, MaxPool1d, MaxPool2d, MaxPool3d,
};
pub use position::sinusoidal_positions;
pub use prelu::PReLU;
pub use recurrent::*;
pub use reshape::{Flatten, PixelShuffle, Upsample};
pub use rotary::{RotaryEmbedding, RotaryOptions, RotaryScaling};
/// Implements [`Module`](trait@Module) by visiting each field under its name.
///
/// A field may be marked `#[module(skip)]`, `#[module(rename = "name")]` or `#[module(flatten)]`.
pub use rushlight_macros::Module;
pub use sequential::{IntoLayer, Sequential};
pub use state_dict::{LoadReport, Misshapen, StateDict};
pub use tap::Tap;
pub use transformer::*;

#[doc(inline)]
pub use crate::__sequential as sequential;
