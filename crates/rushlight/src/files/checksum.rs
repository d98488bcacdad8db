//! Safetensors files that carry a checksum of all that they hold: checkpoints and saved plans.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use std::path::Path;

use super::{TensorFile, save_with_metadata};
use crate::{Result, Tensor};

const CHECKSUM_KEY: &str = "rushlight.crc32";

/// Saves `tensors`, with their checksum added to the `metadata`.
pub(crate) fn save(
    path: &Path,
    tensors: BTreeMap<String, Tensor>,
    mut metadata: BTreeMap<String, String>,
) -> Result<()> {
    let mut sum = Checksum::of(&metadata);
    for (name, tensor) in &tensors {
        sum.add_tensor(name, tensor.dtype().name(), tensor.shape(), tensor.byte_len());
        tensor.for_each_piece(&mut |piece| sum.add_piece(piece))?;
    }
    metadata.insert(CHECKSUM_KEY.into(), sum.finish());
    save_with_metadata(path, tensors, metadata)
}

/// Whether `file` is as [`save`] wrote it.
pub(crate) fn matches(file: &TensorFile) -> Result<bool> {
    let mut metadata: BTreeMap<String, String> =
        file.metadata().map(|(key, value)| (key.into(), value.to_string())).collect();
    let expected = metadata.remove(CHECKSUM_KEY);
    let mut tensors = Vec::from_iter(file.tensors());
    tensors.sort_by(|a, b| a.name().cmp(b.name()));
    let mut sum = Checksum::of(&metadata);
    for tensor in tensors {
        sum.add_tensor(tensor.name(), tensor.stored_type(), tensor.shape(), tensor.stored_size());
        tensor.for_each_piece(&mut |piece| sum.add_piece(piece))?;
    }
    // A fuzzer would otherwise never reach what lies behind this.
    Ok(expected == Some(sum.finish()) || cfg!(fuzzing))
}

/// CRC-32 of the metadata and then the tensors, in order of name, each field after its length.
struct Checksum(crc32fast::Hasher);

impl Checksum {
    fn of(metadata: &BTreeMap<String, String>) -> Self {
        let mut sum = Self(crc32fast::Hasher::new());
        for (key, value) in metadata {
            sum.add(key.as_bytes());
            sum.add(value.as_bytes());
        }
        sum
    }

    fn add(&mut self, field: &[u8]) {
        self.0.update(&(field.len() as u64).to_le_bytes());
        self.0.update(field);
    }

    /// All of a tensor but its `len` bytes, which follow in pieces.
    fn add_tensor(&mut self, name: &str, dtype: &str, shape: &[usize], len: usize) {
        let shape = Vec::from_iter(shape.iter().flat_map(|&size| (size as u64).to_le_bytes()));
        self.add(name.as_bytes());
        self.add(dtype.as_bytes());
        self.add(&shape);
        self.0.update(&(len as u64).to_le_bytes());
    }

    fn add_piece(&mut self, piece: &[u8]) -> Result<()> {
        self.0.update(piece);
        Ok(())
    }

    fn finish(self) -> String {
        format!("{:08x}", self.0.finalize())
    }
}
