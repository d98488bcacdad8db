//! Byte-level readers and writers. They know dtypes and layouts but no tensors, and they are not
//! a stable interface.
//!
//! Every file of tensors opens as an [`Archive`]: a list of [`Entry`]s, whose bytes stay on disk
//! until they are read, and some metadata. No reader panics on a damaged file, or allocates for a
//! size that the file only claims.

mod archive;
mod atomic;
mod cursor;
mod element;
mod entry;
mod error;
#[cfg(feature = "gguf")]
mod gguf;
mod idx;
pub mod minifloat;
#[cfg(feature = "numpy")]
pub mod npy;
#[cfg(feature = "torch")]
mod pickle;
mod pieces;
mod region;
pub mod safetensors;
mod shards;
#[cfg(feature = "csv")]
pub mod table;
#[cfg(feature = "text")]
pub mod text;
#[cfg(feature = "torch")]
mod torch;
mod value;
#[cfg(any(feature = "numpy", feature = "torch"))]
mod zipped;

pub use archive::{Archive, Format};
pub use atomic::{AtomicFile, write_atomically};
pub use element::{Element, Float8};
pub use entry::Entry;
pub use error::{Error, Result};
pub use pieces::Pieces;
pub use region::read_file;
pub use value::Value;
