//! A language model from its files, and back.

use std::path::Path;
use std::sync::Arc;

use rushlight::nn::{Linear, Mode};
use rushlight::prelude::*;

use super::{Architecture, Facts, LanguageModel, Quantization, Revisions};
use super::{gemma3, gpt_oss, gpt2, qwen, rotary};
use crate::Pretrained;
use crate::config::Config;
use crate::error::{about, bail};
use crate::generate::Generation;
use crate::pretrained::gguf;
use crate::weights::{self, Weight, Weights};

impl LanguageModel {
    /// Loads a model onto the current device, in f32 and in evaluation mode. Quantised weights stay
    /// in their blocks, and are frozen.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::load_as(files, DType::F32)
    }

    /// As [`load`](Self::load), in any float `dtype`.
    pub fn load_as(files: &Pretrained, dtype: DType) -> Result<Self> {
        Self::load_with(files, dtype, None)
    }

    /// As [`load`](Self::load) and then [`quantize`](Self::quantize), but with only one matrix at
    /// a time in floats, so the model need not fit in memory that way.
    pub fn load_quantized(files: &Pretrained, quantization: Quantization) -> Result<Self> {
        Self::load_with(files, DType::F32, Some(quantization))
    }

    fn load_with(files: &Pretrained, dtype: DType, mix: Option<Quantization>) -> Result<Self> {
        let config = text_config(files.config()?).map_err(about(files))?;
        let generation = Generation::load(files, &config)?;
        let arrange = |model: &mut Self| {
            let mut weights = model.arranged(files)?;
            if let Some(mix) = mix {
                model.quantize_stored(&mut weights, mix)?;
            }
            Ok(weights)
        };
        weights::load_model(files, dtype, |name| Self::new(config, generation, name), arrange)
    }

    /// A model with random weights, from the text of a `config.json`.
    pub fn from_config(json: &str) -> Result<Self> {
        let config = text_config(Config::parse(json)?)?;
        let generation = Generation::of_model(&config)?;
        let model = Self::new(config, generation, None)?;
        weights::initialize(&model, model.facts.config.or("initializer_range", 0.02)?)?;
        if model.model_type() == "gemma3_text" {
            gemma3::initialize_norms(&model)?;
        }
        Ok(model)
    }

    fn new(config: Config, generation: Generation, name: Option<String>) -> Result<Self> {
        let architecture = Architecture::of(&config)?;
        let (network, sizes, is_tied) = config.follow(architecture.classes, |settings| {
            let method =
                settings.section("quantization_config")?.text_or("quant_method", "mxfp4")?;
            if method != "mxfp4" {
                bail!(
                    Unsupported,
                    "the quantisation {method:?} is not supported; GGUF and mxfp4 are"
                );
            }
            let (network, sizes) = architecture.build(settings)?;
            Ok((network, sizes, settings.or("tie_word_embeddings", false)?))
        })?;
        let embedding = network.embedding();
        let lm_head = if is_tied {
            Linear::from_variables(embedding.clone(), None)
        } else {
            Linear::with_bias(sizes.width, embedding.shape()[0], false)?
        };
        let facts = Arc::new(Facts { architecture, sizes, name, config, generation });
        Ok(Self { network, lm_head, mode: Mode::default(), facts, revisions: Revisions::default() })
    }

    pub(super) fn model_type(&self) -> &'static str {
        self.facts.architecture.model_type
    }

    /// The weights in `files`, under this model's names and in its layouts.
    fn arranged(&self, files: &Pretrained) -> Result<Weights> {
        let file = files.weights()?;
        let is_gguf = files.gguf().is_some();
        let trunk = if self.is_gpt2() { "transformer." } else { "model." };
        let mut weights = Weights::new(&file, |name| match &*name.replace("language_model.", "") {
            // Old checkpoints keep causal masks and rotary frequencies, which are not weights.
            name if name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") => None,
            name if name.ends_with(".inv_freq") => None,
            name if is_gguf => gguf::tensor_name(&file, name),
            name if name.starts_with(trunk) || name.starts_with("lm_head.") => Some(name.into()),
            name => Some(format!("{trunk}{name}")),
        });
        weights.leave_out(files, gemma3::is_for_images);
        let arranged = if is_gguf { self.ungguf(&mut weights) } else { self.unstore(&mut weights) };
        arranged.map(|()| weights).map_err(about(files))
    }

    /// Undoes the layouts in which `transformers` stores weights.
    fn unstore(&self, weights: &mut Weights) -> Result<()> {
        for ending in self.transposed().iter() {
            weights.change(ending, Weight::transposed);
        }
        qwen::stack_experts(weights)?;
        gpt_oss::join_mxfp4_experts(weights)
    }

    /// The endings of the weights that `transformers` keeps as `[inputs, outputs]`.
    fn transposed(&self) -> &[&str] {
        match self.model_type() {
            "gpt2" => &gpt2::TRANSPOSED,
            "gpt_oss" => &gpt_oss::TRANSPOSED,
            _ => &[],
        }
    }

    /// Writes the configuration and the weights into `folder`, for [`load`](Self::load) and for
    /// `transformers`. Quantised weights are written as floats.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let mut config = self.facts.config.clone();
        config.set("architectures", [self.facts.architecture.class_name]);
        rotary::make_portable(&mut config)?;
        let mut tensors = weights::tensors(self)?;
        for (name, value) in &mut tensors {
            if self.transposed().iter().any(|ending| name.ends_with(ending)) {
                *value = value.mt()?;
            }
        }
        weights::write_folder(folder.as_ref(), tensors, &config)?;
        self.facts.generation.save(folder.as_ref())
    }
}

fn text_config(config: Config) -> Result<Config> {
    if config.get::<String>("model_type")? == "gemma3" {
        gemma3::text_config(&config)
    } else {
        Ok(config)
    }
}
