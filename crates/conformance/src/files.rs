//! Tensors to and from the corpus's safetensors files.

use std::collections::BTreeMap;
use std::path::Path;

use rushlight::{Result, Tensor};
use rushlight_formats::safetensors::{self, Description};
use rushlight_formats::{Archive, Element, write_atomically};
use serde_json::Value;

/// The tensor that `reference` names, as a view in the layout that it asks for.
pub fn load(archive: &Archive, reference: &Value) -> Result<Tensor> {
    let entry = reference["tensor"].as_str().and_then(|key| archive.get(key));
    let entry = entry.unwrap_or_else(|| panic!("the file lacks {reference}"));
    let (dtype, bytes) = entry.read().expect("a readable tensor");
    let t = Tensor::from_bytes(&bytes, entry.shape(), dtype)?;
    match reference["layout"].as_str() {
        None => Ok(t),
        Some("transposed") => t.transpose(-1, -2)?.contiguous().transpose(-1, -2),
        Some("strided") => Tensor::stack(&[t.zeros_like(), t], -1)?.select(-1, 1),
        Some("broadcast") => t.narrow(0, 0, 1)?.contiguous().expand(t.shape()),
        Some(other) => panic!("unknown layout {other}"),
    }
}

/// A result that has been brought back from its device.
pub struct Stored(Description, Vec<u8>);

impl Stored {
    pub fn read(name: String, tensor: &Tensor) -> Result<Self> {
        let element = Element::Native(tensor.dtype());
        let shape = tensor.shape().into();
        Ok(Self(Description { name, element, shape }, tensor.to_bytes()?))
    }
}

pub fn write(path: &Path, results: &[Stored]) -> rushlight_formats::Result<()> {
    let descriptions: Vec<_> = results.iter().map(|stored| stored.0.clone()).collect();
    write_atomically(path, |out| {
        safetensors::write(out, &descriptions, &BTreeMap::new(), |i, out| {
            Ok(out.write_all(&results[i].1)?)
        })
    })
}
