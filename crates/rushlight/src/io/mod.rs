//! Files: tensors in safetensors, GGUF, PyTorch's and NumPy's formats and IDX; tables; text; logs.
//!
//! ```
//! use rushlight::{io, prelude::*};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("weights.safetensors");
//! io::save(&path, [("bias", tensor![1.0f32, 2.0])])?;
//! let file = io::TensorFile::open(&path)?;
//! assert_eq!(file.get("bias")?.shape(), [2]);
//! assert_eq!(file.load("bias")?.to_vec::<f32>()?, [1.0, 2.0]);
//! # Ok::<(), rushlight::Error>(())
//! ```
//!
//! safetensors and IDX are always there. The features `gguf`, `torch`, `numpy`, `csv` and `text`
//! add the rest. Every save is atomic: it replaces the old file whole, or leaves it whole.

mod checkpoint;
#[cfg(feature = "plan")]
mod plan;
#[cfg(feature = "csv")]
mod table;
#[cfg(feature = "tensorboard")]
mod tensorboard;

use alloc::collections::BTreeMap;
use alloc::string::String;
use std::path::Path;

pub use checkpoint::Checkpoint;
#[cfg(feature = "plan")]
pub use plan::{Plan, PlanOptions, PlanPort, save_plan};
#[cfg(feature = "csv")]
pub use table::{Column, CsvOptions, CsvWriter, Schema, Table};
#[cfg(feature = "tensorboard")]
pub use tensorboard::SummaryWriter;

use crate::context::op;
use crate::error::bail;
#[cfg(feature = "text")]
use crate::files::file_error;
#[cfg(feature = "numpy")]
pub use crate::files::save_npy;
pub use crate::files::{StoredTensor, TensorFile, Value};
pub use crate::files::{convert, save, save_with_metadata, write_atomically};
use crate::{Result, Tensor};

/// Every tensor of a file in any supported format, by name, on the current device.
#[track_caller]
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    op("load", || TensorFile::open(path)?.load_all())
}

/// The only tensor of a file, such as a `.npy` or IDX file.
#[track_caller]
pub fn load_tensor(path: impl AsRef<Path>) -> Result<Tensor> {
    op("load_tensor", || {
        let file = TensorFile::open(&path)?;
        let path = path.as_ref().display();
        let mut tensors = file.tensors();
        match (tensors.len(), tensors.next()) {
            (1, Some(only)) => only.load(),
            (count, _) => bail!(Format, "{path}: expected one tensor, but it holds {count}"),
        }
    })
}

/// Reads UTF-8, or UTF-16 with a byte-order mark, and applies [`normalize_text`].
#[cfg(feature = "text")]
#[track_caller]
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    op("read_text", || rushlight_formats::text::read(path.as_ref()).map_err(file_error))
}

/// Ends lines with `\n` and composes accents (NFC), so that the same text has the same characters
/// on every system. Apply it to a prompt for a model that was trained on [`read_text`].
#[cfg(feature = "text")]
pub fn normalize_text(text: &str) -> String {
    rushlight_formats::text::normalize(text).into()
}
