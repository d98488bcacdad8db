//! An encoder-decoder from its files, and back.

use std::path::Path;
use std::sync::Arc;

use rushlight::io::TensorFile;
use rushlight::nn::Mode;
use rushlight::prelude::*;

use super::{Bart, EncoderDecoder, Facts, Network, T5, Whisper, bart, t5, whisper};
use crate::Pretrained;
use crate::config::{Config, MODEL};
use crate::error::{about, unsupported_architecture};
use crate::generate::Generation;
use crate::weights::{self, Weight, Weights};

pub(crate) const MODEL_TYPES: [&str; 3] = ["t5", "bart", "whisper"];
/// The names that a T5's table of tokens may have.
const T5_TABLES: [&str; 3] =
    ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"];
/// The first T5s were saved with this, which no version of the model has used.
const T5_LEFTOVER: &str = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";
const BART_BIAS: &str = "final_logits_bias";

impl EncoderDecoder {
    /// Whether `files` hold one of these architectures.
    pub fn is_in(files: &Pretrained) -> Result<bool> {
        let model_type = files.config()?.text_or("model_type", "").map_err(about(files))?;
        Ok(MODEL_TYPES.contains(&&*model_type))
    }

    /// Loads a model onto the current device, in f32 and in evaluation mode.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::load_as(files, DType::F32)
    }

    /// As [`load`](Self::load), in any float `dtype`.
    pub fn load_as(files: &Pretrained, dtype: DType) -> Result<Self> {
        let config = files.config()?;
        // Known before the weights are downloaded.
        let model_type = model_type(&config).map_err(about(files))?;
        let generation = Generation::load(files, &config)?;
        let file = files.weights()?;
        let has_own_head = model_type == "t5" && has_own_head(&file)?;
        let new = |name| Self::new(config, generation, has_own_head, name);
        weights::load_model(files, dtype, new, |model| Ok(model.arranged(files, &file)))
    }

    /// A model with random weights, from the text of a `config.json`.
    pub fn from_config(json: &str) -> Result<Self> {
        let config = Config::parse(json)?;
        let generation = Generation::of_model(&config)?;
        let has_own_head = !config.or("tie_word_embeddings", true)?;
        let model = Self::new(config.clone(), generation, has_own_head, None)?;
        match &model.network {
            Network::T5(t5) => {
                t5.initialize(config.or("initializer_factor", 1.0)?, model.facts.sizes.head_dim)?;
            }
            _ => weights::initialize(&model, config.or("init_std", 0.02)?)?,
        }
        if let Network::Whisper(whisper) = &model.network {
            whisper.initialize_positions()?;
        }
        Ok(model)
    }

    fn new(
        config: Config,
        generation: Generation,
        has_own_head: bool,
        name: Option<String>,
    ) -> Result<Self> {
        config.expect("is_causal", true)?;
        let (network, sizes) = match &*model_type(&config)? {
            "t5" => {
                let (model, sizes) = config
                    .follow(&[&MODEL, &t5::CLASS], |settings| T5::new(settings, has_own_head))?;
                (Network::T5(model.into()), sizes)
            }
            "bart" => {
                let (model, sizes) = config.follow(&[&MODEL, &bart::BART], Bart::new)?;
                (Network::Bart(model.into()), sizes)
            }
            _ => {
                let (model, sizes) = config.follow(&[&MODEL, &whisper::WHISPER], Whisper::new)?;
                (Network::Whisper(model.into()), sizes)
            }
        };
        let facts = Arc::new(Facts { sizes, name, config, generation });
        Ok(Self { network, mode: Mode::default(), facts })
    }

    /// The weights in `file`, under this model's names.
    fn arranged(&self, files: &Pretrained, file: &TensorFile) -> Weights {
        let has_trunk = !matches!(self.network, Network::T5(_));
        let is_in_trunk = |name: &str| {
            ["shared.", "encoder.", "decoder."].iter().any(|start| name.starts_with(start))
        };
        let mut weights = Weights::new(file, |name| match name {
            T5_LEFTOVER => None,
            // fairseq's own mark.
            _ if name.ends_with("coder.version") => None,
            _ if has_trunk && is_in_trunk(name) => Some(format!("model.{name}")),
            _ => Some(name.into()),
        });
        weights.leave_out(files, |name| name.starts_with("classification_head."));
        if matches!(self.network, Network::Bart(_)) && !weights.contains(BART_BIAS) {
            let shape = [1, self.vocabulary()];
            weights
                .insert(BART_BIAS.into(), Weight::new(shape.into(), move || Tensor::zeros(shape)));
        }
        weights
    }

    /// Writes the configuration and the weights into `folder`, for [`load`](Self::load) and for
    /// `transformers`.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let class = match self.network {
            Network::T5(_) => "T5",
            Network::Bart(_) => "Bart",
            Network::Whisper(_) => "Whisper",
        };
        let mut config = self.facts.config.clone();
        config.set("architectures", [format!("{class}ForConditionalGeneration")]);
        weights::save_pretrained(folder.as_ref(), self, &config)?;
        self.facts.generation.save(folder.as_ref())
    }

    /// For Whisper, the mels and the frames of the spectrogram that it reads.
    pub(crate) fn window(&self) -> Option<[usize; 2]> {
        if let Network::Whisper(model) = &self.network { Some(model.window()) } else { None }
    }
}

fn model_type(config: &Config) -> Result<String> {
    let found = config.get::<String>("model_type")?;
    if MODEL_TYPES.contains(&&*found) {
        return Ok(found);
    }
    Err(unsupported_architecture(&found, "an encoder-decoder"))
}

/// Whether a T5's file has an output layer that is not just its table of tokens again.
fn has_own_head(file: &TensorFile) -> Result<bool> {
    if !file.contains("lm_head.weight") {
        return Ok(false);
    }
    let Some(table) = T5_TABLES.into_iter().find(|name| file.contains(name)) else {
        return Ok(false);
    };
    Device::cpu().scope(|| Ok(!file.load(table)?.equal(&file.load("lm_head.weight")?)?))
}
