//! The file of a checkpoint: safetensors, with a version and a checksum in its metadata.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use std::path::Path;

use super::{TensorFile, checksum};
use crate::error::{bail, ensure};
use crate::{Error, ErrorKind, Result, Tensor};

const VERSION: &str = "1";
const VERSION_KEY: &str = "rushlight.checkpoint";

pub fn is_checkpoint(file: &TensorFile) -> bool {
    file.value(VERSION_KEY).is_some()
}

pub fn save(
    path: &Path,
    tensors: BTreeMap<String, Tensor>,
    mut metadata: BTreeMap<String, String>,
) -> Result<()> {
    metadata.insert(VERSION_KEY.into(), VERSION.into());
    checksum::save(path, tensors, metadata)
}

/// Opens a checkpoint, and reads all of it to see that it is whole.
pub fn verified(path: &Path) -> Result<TensorFile> {
    let damaged = |error: Error| match error.kind() {
        ErrorKind::Format => {
            Error::new(error.kind(), format!("the checkpoint is damaged: {}", error.message()))
        }
        _ => error,
    };
    let file = TensorFile::open(path).map_err(damaged)?;
    let path = path.display();
    match file.value(VERSION_KEY).map(|version| version.to_string()) {
        None => bail!(Format, "{path} is not a checkpoint, or is damaged: it has no version"),
        Some(other) if other != VERSION => bail!(
            Unsupported,
            "{path} is a checkpoint of version {other:?}, and this release reads {VERSION}"
        ),
        Some(_) => {}
    }
    let whole = checksum::matches(&file).map_err(damaged)?;
    ensure!(whole, Format, "the checkpoint is damaged: {path} does not match its checksum");
    Ok(file)
}
