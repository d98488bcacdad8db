//! Files of tensors, which modules are saved to and loaded from. `io` is their public face.

pub(crate) mod checkpoint;
pub(crate) mod checksum;
mod file;
mod metadata;
mod save;

pub use file::{StoredTensor, TensorFile};
pub use metadata::Value;
#[cfg(feature = "numpy")]
pub use save::save_npy;
pub use save::{convert, save, save_with_metadata, write_atomically};

use crate::{Error, ErrorKind};

// Not a `From`, which would put the formats crate into the public interface.
pub(crate) fn file_error(error: rushlight_formats::Error) -> Error {
    use std::io::ErrorKind::{OutOfMemory, Unsupported};
    let kind = match error.io_kind() {
        None => ErrorKind::Format,
        Some(OutOfMemory) => ErrorKind::OutOfMemory,
        Some(Unsupported) => ErrorKind::Unsupported,
        Some(_) => ErrorKind::Io,
    };
    Error::new(kind, error)
}
