//! Layers and losses. A model is a struct of layers that derives [`Module`], with a `forward`
//! method of whatever signature suits it.

mod attention;
mod dropout;
mod embedding;
pub mod init;
mod linear;
mod loss;
mod module;
mod options;
mod recurrent;
mod sequential;

pub use attention::*;
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use linear::Linear;
pub use loss::*;
pub use module::{Layer, Mode, Module, Visitor, uninitialized};
pub(crate) use options::setters;
pub use recurrent::*;
/// Implements [`Module`](trait@Module) by visiting each field under its name.
///
/// A field may be marked `#[module(skip)]`, `#[module(rename = "name")]` or `#[module(flatten)]`.
pub use rushlight_macros::Module;
pub use sequential::{IntoLayer, Sequential};

#[doc(inline)]
pub use crate::__sequential as sequential;
