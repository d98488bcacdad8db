//! Layers and losses. A model is a struct of layers that derives [`Module`], with a `forward`
//! method of whatever signature suits it.

pub mod init;
mod linear;
mod module;

pub use linear::Linear;
pub use module::{Layer, Mode, Module, Visitor, uninitialized};
/// Implements [`Module`](trait@Module) by visiting each field under its name.
///
/// A field may be marked `#[module(skip)]`, `#[module(rename = "name")]` or `#[module(flatten)]`.
pub use rushlight_macros::Module;
