//! A language model and its tokenizer as one GGUF file.

use std::path::Path;

use rushlight::io;
use rushlight::prelude::*;

use super::keys::Description;
use super::regroup_heads;
use crate::config::Config;
use crate::error::{about, bail};
use crate::language::quantize::is_quantizable;
use crate::pretrained::gguf::{Architecture, writer};
use crate::weights::{Weight, Weights};
use crate::{LanguageModel, Quantization, Tokenizer};

/// The version of the block formats.
const QUANTIZATION_VERSION: u32 = 2;

impl LanguageModel {
    /// Writes one file, for [`load`](Self::load) and for llama.cpp. Matrices keep their formats, so
    /// [`quantize`](Self::quantize) first for a small one.
    ///
    /// A setting or a tokenizer that llama.cpp would not follow is an error that names it.
    pub fn save_gguf(&self, path: impl AsRef<Path>, tokenizer: &Tokenizer) -> Result<()> {
        let contents = self.gguf_contents(tokenizer);
        let (metadata, tensors) = contents.map_err(about("this model cannot be a GGUF file"))?;
        io::write_atomically(path, |out| writer::write(out, &metadata, &tensors))
    }

    fn gguf_contents(&self, tokenizer: &Tokenizer) -> Result<(Config, Vec<(String, Tensor)>)> {
        let architecture = Architecture::for_model(self.model_type())?;
        let description = Description::new(&self.facts, architecture)?;
        let mut metadata = Config::default();
        metadata.set("general.architecture", architecture.name);
        metadata.set("general.type", "model");
        if let Some(name) = self.facts.name.as_ref().and_then(|name| Path::new(name).file_name()) {
            metadata.set("general.name", name.to_string_lossy());
        }
        for (key, value) in &description.keys.map {
            metadata.set(&format!("{}.{key}", architecture.name), value.clone());
        }
        self.facts.generation.write_gguf(&mut metadata);
        tokenizer.write_gguf(self, &mut metadata)?;

        let mut tensors = self.gguf_tensors(architecture, description.query_gain)?;
        if let Some(quantization) = Quantization::of(&tensors, self.facts.sizes) {
            metadata.set("general.file_type", quantization.file_type());
        }
        metadata.set("general.quantization_version", QUANTIZATION_VERSION);
        tensors.extend(description.divisors);
        Ok((metadata, tensors))
    }

    fn gguf_tensors(
        &self,
        architecture: &Architecture,
        query_gain: f64,
    ) -> Result<Vec<(String, Tensor)>> {
        let mut weights = Weights::default();
        for (name, variable) in self.state() {
            if name.contains(".adapter.") {
                bail!(Argument, "it has a LoRA, which must be merged first");
            }
            // Only gpt-oss has no way to tie the two.
            let is_tied = name == "lm_head.weight" && variable == *self.network.embedding();
            if !is_tied || architecture.name == "gpt-oss" {
                weights.insert(
                    name,
                    Weight::new(variable.shape(), move || Ok(variable.get().detach())),
                );
            }
        }
        let sizes = &self.facts.sizes;
        match architecture.name {
            "llama" => regroup_heads(sizes, &mut weights, sizes.head_dim / 2),
            "gemma3" => {
                weights
                    .change("norm.weight", |norm| norm.mapped(|x| x.to(DType::F32)?.try_add(1.0)));
                weights.change("q_norm.weight", |norm| norm.mapped(move |x| x.try_mul(query_gain)));
            }
            _ => {}
        }
        split_experts(&mut weights, architecture.name == "gpt-oss")?;

        let mut tensors = Vec::new();
        for path in weights.stems("") {
            let Some(name) = architecture.name_of(&path) else {
                bail!(Unsupported, "there is no name for {path}")
            };
            let mut value = weights.remove(&path)?.read()?;
            // llama.cpp's other operators take only f32.
            if !is_quantizable(&name, value.rank()) {
                value = value.to(DType::F32)?;
            }
            tensors.push((name, value));
        }
        Ok(tensors)
    }
}

/// A file keeps gates and ups apart, where a model has one after the other, or their rows by turns.
fn split_experts(weights: &mut Weights, by_turns: bool) -> Result<()> {
    for part in ["proj", "proj_bias"] {
        for layer in weights.stems(&format!(".experts.gate_up_{part}")) {
            let both = weights.remove(&format!("{layer}.experts.gate_up_{part}"))?;
            let hidden = both.shape[1] / 2;
            let (second, step) = if by_turns { (1, 2) } else { (hidden, 1) };
            for (name, start) in [("gate", 0), ("up", second)] {
                let half = both.clone().selected(1, start, hidden, step);
                weights.insert(format!("{layer}.experts.{name}_{part}"), half);
            }
        }
    }
    Ok(())
}
