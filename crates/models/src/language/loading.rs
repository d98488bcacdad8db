//! A language model from its files, and back.

use std::path::Path;
use std::sync::Arc;

use rushlight::io::TensorFile;
use rushlight::nn::{Linear, Mode};
use rushlight::prelude::*;

use super::{Facts, LanguageModel, Network, Revisions, gpt_oss, gpt2, llama};
use crate::config::Config;
use crate::error::{about, bail};
use crate::pretrained::gguf;
use crate::weights::{self, Weight, Weights};
use crate::{GenerateOptions, Pretrained};

impl LanguageModel {
    /// Loads a model onto the current device, in f32 and in evaluation mode. Quantised weights stay
    /// in their blocks, and are frozen.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::load_as(files, DType::F32)
    }

    /// As [`load`](Self::load), in any float `dtype`.
    pub fn load_as(files: &Pretrained, dtype: DType) -> Result<Self> {
        let (config, generation) = (files.config()?, files.settings("generation_config.json")?);
        let build = || Self::new(config, generation.unwrap_or_default(), Some(files.to_string()));
        let model = nn::uninitialized(build).map_err(about(files))?;
        let file = files.weights()?;
        let weights = model.arranged(&file).map_err(about(files))?;
        weights.load_into(&model, dtype).map_err(about(files))?;
        model.eval().map(|()| model)
    }

    /// A model with random weights, from the text of a `config.json`.
    pub fn from_config(json: &str) -> Result<Self> {
        let model = Self::new(Config::parse(json)?, Config::default(), None)?;
        weights::initialize(&model, model.facts.config.or("initializer_range", 0.02)?)?;
        Ok(model)
    }

    fn new(config: Config, generation: Config, name: Option<String>) -> Result<Self> {
        let (network, sizes) = Network::new(&config)?;
        let method = config.section("quantization_config")?.optional::<String>("quant_method")?;
        if let Some(method) = method.filter(|method| method != "mxfp4") {
            bail!(Unsupported, "the quantisation {method:?} is not supported; GGUF and mxfp4 are");
        }
        let (embedding, is_gpt2) = (network.embedding(), matches!(network, Network::Gpt2 { .. }));
        let lm_head = match config.or("tie_word_embeddings", is_gpt2)? {
            true => Linear::from_variables(embedding.clone(), None),
            false => Linear::with_bias(embedding.shape()[1], embedding.shape()[0], false)?,
        };
        let stops = if generation.0.contains_key(STOP) { &generation } else { &config };
        let stop_tokens =
            stops.get(STOP).map(|only| vec![only]).or_else(|_| stops.or(STOP, vec![]))?;
        let options = recommended(&generation).map_err(about("generation_config.json"))?;
        let start_token = config.optional("bos_token_id").ok().flatten();
        let facts =
            Arc::new(Facts { sizes, name, config, generation, options, start_token, stop_tokens });
        Ok(Self { network, lm_head, mode: Mode::default(), facts, revisions: Revisions::default() })
    }

    /// The weights in `file`, under this model's names and in its layouts.
    fn arranged(&self, file: &TensorFile) -> Result<Weights> {
        let (config, is_gguf) = (&self.facts.config, file.format() == "gguf");
        let trunk = if self.is_gpt2() { "transformer." } else { "model." };
        let mut weights = Weights::new(file, |name| match name {
            // Old checkpoints keep causal masks and rotary frequencies, which are not weights.
            _ if name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") => None,
            _ if name.ends_with(".inv_freq") => None,
            _ if is_gguf => gguf::tensor_name(file, name),
            _ if name.starts_with(trunk) || name.starts_with("lm_head.") => Some(name.into()),
            _ => Some(format!("{trunk}{name}")),
        });
        if is_gguf {
            llama::undo_gguf_permutation(config, &mut weights)?;
            gpt_oss::join_gguf_experts(&mut weights)?;
        } else {
            self.transposed().iter().for_each(|ending| weights.change(ending, Weight::transposed));
            gpt_oss::join_mxfp4_experts(&mut weights)?;
        }
        Ok(weights)
    }

    /// The endings of the weights that `transformers` keeps as `[inputs, outputs]`.
    fn transposed(&self) -> &[&str] {
        if self.is_gpt2() { &gpt2::TRANSPOSED } else { &gpt_oss::TRANSPOSED }
    }

    /// Writes the configuration and the weights into `folder`, for [`load`](Self::load) and for
    /// `transformers`. Quantised weights are written as floats.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, mut tensors) = (folder.as_ref(), Vec::new());
        for (name, parameter) in self.named_parameters() {
            if name.contains(".adapter.") {
                bail!(Argument, "the model has a LoRA: save that by itself, or merge it first");
            }
            let swapped = self.transposed().iter().any(|ending| name.ends_with(ending));
            let value = parameter.get().detach();
            tensors.push((name, if swapped { value.mt()? } else { value }));
        }
        let mut config = self.facts.config.clone();
        config
            .0
            .retain(|key, _| !["quantization_config", "dtype", "torch_dtype"].contains(&&**key));
        let mut generation = self.facts.generation.clone();
        if !self.stop_tokens().is_empty() {
            generation.set(STOP, self.stop_tokens());
        }
        weights::create_folder(folder)?;
        weights::save(&folder.join("model.safetensors"), tensors)?;
        generation.save(&folder.join("generation_config.json"))?;
        config.save(&folder.join("config.json"))
    }
}

const STOP: &str = "eos_token_id";

fn recommended(generation: &Config) -> Result<GenerateOptions> {
    let samples = generation.or("do_sample", false)?;
    Ok(GenerateOptions::default()
        .temperature(if samples { generation.or("temperature", 1.0)? } else { 0.0 })
        .top_k(generation.or("top_k", 0)?)
        .top_p(generation.or("top_p", 1.0)?)
        .repetition_penalty(generation.or("repetition_penalty", 1.0)?))
}
