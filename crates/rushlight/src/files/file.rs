//! A file of tensors, opened lazily: listing costs only the header, and each tensor loads alone.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use std::path::{Path, PathBuf};

use rushlight_formats::{Archive, Element, Entry, Pieces};
use rushlight_kernel::Spec;

use super::{Value, file_error};
use crate::context::op;
use crate::error::bail;
use crate::tensor::Data;
use crate::{DType, Device, Error, Quantized, Result, Tensor, pool};

/// The tensors and metadata of a file in any supported format.
///
/// The file stays open, and loaded tensors do not depend on it. If it is replaced meanwhile, as by
/// any save here, loads still give the old contents. If it is rewritten in place, they are errors.
#[derive(Clone, Debug)]
pub struct TensorFile {
    pub(super) archive: Archive,
    path: Option<PathBuf>,
}

impl TensorFile {
    /// Opens a file, whose first bytes tell its format. A sharded model opens whole: from its
    /// folder or its `.index.json`, or from any part of a split GGUF.
    ///
    /// Nested dictionaries in PyTorch's files flatten to dotted names, and nothing in them is
    /// ever run. A tensor that has no name, as in `.npy`, takes the file's name.
    #[track_caller]
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let archive = op("open", || Archive::open(path).map_err(file_error))?;
        Ok(Self { archive, path: Some(path.into()) })
    }

    /// Opens a file's contents, such as a `Vec<u8>` or the result of `include_bytes!`. A tensor
    /// that has no name is called `tensor`.
    #[track_caller]
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        let archive = op("from_bytes", || Archive::from_bytes(bytes).map_err(file_error))?;
        Ok(Self { archive, path: None })
    }

    /// `"safetensors"`, `"gguf"`, `"torch"`, `"npy"`, `"npz"` or `"idx"`.
    pub fn format(&self) -> &str {
        self.archive.format().name()
    }

    /// Each tensor, not yet loaded.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = StoredTensor> {
        self.archive.entries().iter().cloned().map(StoredTensor)
    }

    /// Whether there is a tensor called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.archive.get(name).is_some()
    }

    /// The tensor called `name`, not yet loaded.
    #[track_caller]
    pub fn get(&self, name: &str) -> Result<StoredTensor> {
        op("get", || {
            if let Some(entry) = self.archive.get(name) {
                return Ok(StoredTensor(entry.clone()));
            }
            let file =
                self.path.as_ref().map_or("the file".into(), |path| path.display().to_string());
            // The usual mistake is a prefix that only one side has.
            let mut names = self.archive.entries().iter().map(Entry::name);
            match names.find(|held| held.ends_with(name) || name.ends_with(held)) {
                Some(alike) => bail!(Format, "{file} has no tensor {name:?}, but has {alike:?}"),
                None => bail!(Format, "{file} has no tensor {name:?}"),
            }
        })
    }

    /// Loads the tensor called `name`, as [`StoredTensor::load`] does.
    #[track_caller]
    pub fn load(&self, name: &str) -> Result<Tensor> {
        op("load", || self.get(name)?.load())
    }

    /// Loads every tensor.
    #[track_caller]
    pub fn load_all(&self) -> Result<BTreeMap<String, Tensor>> {
        op("load_all", || {
            self.tensors().map(|tensor| Ok((tensor.name().into(), tensor.load()?))).collect()
        })
    }

    /// All that the file holds besides tensors, in the order of the keys.
    pub fn metadata(&self) -> impl ExactSizeIterator<Item = (&str, Value<'_>)> {
        self.archive.metadata().iter().map(|(key, value)| (key.as_str(), Value(value)))
    }

    /// One item of the metadata.
    pub fn value(&self, key: &str) -> Option<Value<'_>> {
        self.archive.metadata().get(key).map(Value)
    }
}

/// A tensor that is still in its file, which it keeps open.
#[derive(Clone)]
pub struct StoredTensor(pub(crate) Entry);

impl StoredTensor {
    /// Its name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// Its shape, outermost dimension first in every format.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The type of its elements in the file: a [`DType`]'s name, or another such as `"i8"`,
    /// `"f8_e4m3"` or `"q4_k"`.
    pub fn stored_type(&self) -> &str {
        self.0.element().name()
    }

    /// The dtype that it loads as, or `None` if it cannot be loaded, as with complex numbers.
    pub fn dtype(&self) -> Option<DType> {
        self.0.element().dtype().ok()
    }

    /// Whether it is stored in quantised blocks.
    pub fn is_quantized(&self) -> bool {
        matches!(self.0.element(), Element::Quantized(_))
    }

    /// The bytes that it takes in its stored type, or 0 if it cannot be loaded.
    pub fn stored_size(&self) -> usize {
        self.0.stored_len()
    }

    /// Copies it to the current device. Quantised blocks decode to f32. Other types that tensors
    /// lack widen without loss: small integers to i32 or i64, and eight-bit floats to bf16.
    #[track_caller]
    pub fn load(&self) -> Result<Tensor> {
        op("load", || {
            let (dtype, pieces) = self.0.pieces().map_err(file_error)?;
            upload(pieces, Spec::contiguous(dtype, self.shape()))
        })
    }

    /// Copies its blocks to the current device, without decoding them.
    #[track_caller]
    pub fn load_quantized(&self) -> Result<Quantized> {
        op("load_quantized", || {
            let &Element::Quantized(format) = self.0.element() else {
                bail!(
                    DType,
                    "{:?} is stored as {}, not in blocks",
                    self.name(),
                    self.stored_type()
                );
            };
            let pieces = self.0.stored_pieces().map_err(file_error)?;
            Quantized::from_blocks(self.shape(), format, |spec| upload(pieces, spec))
        })
    }

    /// Its elements or blocks as they are stored, but row-major and little-endian.
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        op("to_bytes", || self.0.stored().map_err(file_error))
    }

    /// Lends `take` what [`to_bytes`](Self::to_bytes) would give, a piece at a time.
    pub(crate) fn for_each_piece(&self, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        each_piece(self.0.stored_pieces(), take)
    }
}

pub(super) fn each_piece(
    pieces: rushlight_formats::Result<Pieces>,
    take: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut pieces = pieces.map_err(file_error)?;
    while let Some(piece) = pieces.next_piece().map_err(file_error)? {
        take(piece)?;
    }
    Ok(())
}

/// A tensor on the current device, from pieces that come to just its bytes.
fn upload(pieces: Pieces, spec: Spec) -> Result<Tensor> {
    let device = Device::current();
    let mut written = 0;
    // SAFETY: it becomes a tensor only once it is full.
    let mut buffer = unsafe { pool::allocate(device, spec.bytes()) }?;
    each_piece(Ok(pieces), &mut |piece| {
        buffer.write(written, piece).map_err(Error::from_backend)?;
        written += piece.len();
        Ok(())
    })?;
    assert_eq!(written, spec.bytes(), "an entry's pieces fill its shape");
    Ok(Tensor::of(spec, device, Data::Buffer(Arc::new(buffer))))
}

impl fmt::Debug for StoredTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {} {:?}", self.name(), self.stored_type(), self.shape())
    }
}
