//! A model's weights and configuration as a folder that `transformers` reads.

use std::collections::HashSet;
use std::path::Path;

use rushlight::prelude::*;

use crate::config::Config;
use crate::error::bail;

pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).or_else(|why| bail!(Io, "{}: {why}", folder.display()))
}

/// Writes `model.safetensors` and `config.json` into `folder`, for a model whose variables are
/// just what `transformers` stores.
pub(crate) fn save_pretrained(folder: &Path, model: &dyn Module, config: &Config) -> Result<()> {
    write_folder(folder, tensors(model)?, config)
}

/// The value of each variable. A tied one is under its first name.
pub(crate) fn tensors(model: &dyn Module) -> Result<Vec<(String, Tensor)>> {
    let mut written = HashSet::new();
    let mut tensors = Vec::new();
    let state = model.state();
    for (name, variable) in &state {
        if name.contains(".adapter.") {
            bail!(Argument, "the model has a LoRA: save that by itself, or merge it first");
        }
        if written.insert(variable) {
            tensors.push((name.clone(), variable.get().detach()));
        }
    }
    Ok(tensors)
}

/// As [`save_pretrained`], for [`tensors`] that have been renamed or rearranged.
pub(crate) fn write_folder(
    folder: &Path,
    tensors: Vec<(String, Tensor)>,
    config: &Config,
) -> Result<()> {
    // These describe the file that the model came from.
    let mut config = config.clone();
    for key in ["quantization_config", "dtype", "torch_dtype"] {
        config.map.remove(key);
    }
    create_folder(folder)?;
    save(&folder.join("model.safetensors"), tensors)?;
    config.save(&folder.join("config.json"))
}

/// Writes tensors as safetensors that PyTorch's loaders accept.
pub(crate) fn save(path: &Path, tensors: Vec<(String, Tensor)>) -> Result<()> {
    rushlight::io::save_with_metadata(path, tensors, [("format", "pt")])
}
