//! Writing files. Tensors are written a piece at a time, so none is ever in memory twice.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::borrow::Borrow;
use std::io::Write;
use std::path::Path;

use rushlight_formats::safetensors::{self, Description};
use rushlight_formats::{AtomicFile, Element, Entry};

use super::file::each_piece;
use super::{TensorFile, file_error};
use crate::context::{self, op};
use crate::{DType, Error, Result, Tensor};

/// Saves named tensors, from any device, as safetensors. The same tensors give the same bytes.
#[track_caller]
pub fn save(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
) -> Result<()> {
    save_with_metadata(path, tensors, [("", ""); 0])
}

/// As [`save`], with pairs of strings that [`TensorFile::metadata`] gives back.
#[track_caller]
pub fn save_with_metadata(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
    metadata: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Result<()> {
    let tensors: Vec<(String, Tensor)> = tensors
        .into_iter()
        .map(|(name, tensor)| (name.as_ref().into(), tensor.borrow().clone()))
        .collect();
    let metadata =
        metadata.into_iter().map(|(k, v)| (k.as_ref().into(), v.as_ref().into())).collect();
    let describe = |(name, tensor): &(String, Tensor)| Description {
        name: name.clone(),
        element: Element::Native(tensor.dtype()),
        shape: tensor.shape().into(),
    };
    let described: Vec<_> = tensors.iter().map(describe).collect();
    let fill = |index: usize, out: &mut dyn Write| tensors[index].1.write_bytes(out);
    op("save", || write_safetensors(path.as_ref(), &described, &metadata, &fill))
}

/// Rewrites any supported file as safetensors, with its names and element types. Quantised
/// tensors become f32, and metadata becomes text.
#[track_caller]
pub fn convert(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
    op("convert", || {
        let file = TensorFile::open(from)?;
        let entries = file.archive.entries();
        let describe = |entry: &Entry| {
            let element = match entry.element() {
                Element::Quantized(_) => Element::Native(DType::F32),
                other => other.clone(),
            };
            Description { name: entry.name().into(), element, shape: entry.shape().into() }
        };
        let described: Vec<_> = entries.iter().map(describe).collect();
        let metadata =
            file.metadata().map(|(key, value)| (key.into(), value.to_string())).collect();
        write_safetensors(to.as_ref(), &described, &metadata, &|index, out| {
            let entry = &entries[index];
            let kept = *entry.element() == described[index].element;
            let pieces =
                if kept { entry.stored_pieces() } else { entry.pieces().map(|(_, pieces)| pieces) };
            each_piece(pieces, &mut |piece| Ok(out.write_all(piece)?))
        })
    })
}

/// Saves one tensor for `numpy.load`. NumPy has no bf16, so that is an error.
#[cfg(feature = "numpy")]
#[track_caller]
pub fn save_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    op("save_npy", || {
        write_atomically(path, |out| {
            let header = rushlight_formats::npy::write_header(out, tensor.dtype(), tensor.shape());
            header.map_err(file_error)?;
            tensor.write_bytes(out)
        })
    })
}

/// Replaces the file at `path` with what `fill` writes. If `fill` fails, the disk fills up or the
/// process is killed, the old file stays whole.
#[track_caller]
pub fn write_atomically(
    path: impl AsRef<Path>,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let outer = context::site();
    op("write_atomically", || {
        let mut file = AtomicFile::create(path.as_ref()).map_err(file_error)?;
        context::at(outer, || fill(&mut file))?;
        file.commit().map_err(file_error)
    })
}

fn write_safetensors(
    path: &Path,
    tensors: &[Description],
    metadata: &BTreeMap<String, String>,
    fill: &dyn Fn(usize, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    struct Failure(Error);
    impl From<rushlight_formats::Error> for Failure {
        fn from(error: rushlight_formats::Error) -> Self {
            Self(file_error(error))
        }
    }
    let fill = |index, out: &mut dyn Write| fill(index, out).map_err(Failure);
    write_atomically(path, |out| {
        safetensors::write(out, tensors, metadata, fill).map_err(|Failure(error)| error)
    })
}
