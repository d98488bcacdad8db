//! BERT and its relatives. Each architecture has a file that fills in a [`Design`].

mod distilbert;
mod embeddings;
mod head;
mod modernbert;
mod mpnet;
mod original;
mod roberta;
mod task;

use std::path::Path;
use std::sync::Arc;

use embeddings::{EmbeddingDesign, Embeddings};
use head::Heads;
pub use head::Task;
use mpnet::RelativeBias;
use rushlight::nn::{Hooks, LayerNorm, Linear, Mode};
use rushlight::prelude::*;
pub use task::BertForTask;

use crate::adaptable::{Adaptable, Base, Layers, Site};
use crate::config::{Class, Config, MODEL};
use crate::error::{bail, unsupported_architecture};
use crate::output::Recorder;
use crate::transformer::{BlockDesign, Named, Pass, Stack, hiding_padding, named};
use crate::weights::{self, Weights};
use crate::{Output, Pretrained, tokens};

const ARCHITECTURES: &[&Architecture] = &[
    &original::BERT,
    &distilbert::DISTILBERT,
    &roberta::ROBERTA,
    &roberta::XLM_ROBERTA,
    &mpnet::MPNET,
    &modernbert::MODERNBERT,
];
/// How the names of an encoder's own weights begin, apart from its pooler's.
const TRUNK: [&str; 5] = ["embeddings.", "encoder.", "transformer.", "layers.", "final_norm."];

/// The encoder of BERT, DistilBERT, RoBERTa, XLM-R, MPNet or ModernBERT: from `[batch, positions]`
/// token ids to `[batch, positions, width]` states. [`BertForTask`] adds a head.
#[derive(Clone, Debug, Module)]
#[doc(alias = "DistilBert", alias = "Roberta", alias = "MPNet", alias = "ModernBert")]
pub struct Bert {
    embeddings: Embeddings,
    #[module(flatten)]
    encoder: Named<Stack>,
    #[module(rename = "encoder.relative_attention_bias")]
    relative_bias: Option<RelativeBias>,
    final_norm: Option<LayerNorm>,
    #[module(rename = "pooler.dense")]
    pooler: Option<Linear>,
    mode: Mode,
    hooks: Hooks,
    #[module(skip)]
    facts: Arc<Facts>,
}

#[derive(Clone, Debug)]
struct Facts {
    architecture: &'static Architecture,
    design: Design,
    /// Where the model came from, and its `config.json`.
    name: Option<String>,
    config: Config,
    /// The deviation of new weights.
    deviation: f64,
    /// Whether the last of the hidden states is the one after the final norm.
    shows_final_norm: bool,
}

#[derive(Debug)]
struct Architecture {
    model_type: &'static str,
    /// How the names of its classes in `transformers` begin.
    class_name: &'static str,
    /// The encoder's name beside a head.
    prefix: &'static str,
    keys: &'static [&'static Class],
    design: fn(&Config) -> Result<Design>,
}

#[derive(Clone, Debug)]
struct Design {
    embeddings: EmbeddingDesign,
    blocks_name: &'static str,
    blocks: Vec<BlockDesign>,
    /// The rows of a table of biases by distance, if there is one.
    relative_buckets: Option<usize>,
    has_final_norm: bool,
    has_pooler: bool,
    heads: Heads,
}

/// The keys that the whole family has.
const FAMILY: Class = Class {
    defaults: r#"{
        "hidden_size": 768, "initializer_range": 0.02, "max_position_embeddings": 512,
        "num_attention_heads": 12, "num_hidden_layers": 12, "pad_token_id": 0,
        "tie_word_embeddings": true, "vocab_size": 30522
    }"#,
    aliases: &[],
    harmless: &[],
};

impl Bert {
    /// A model with random weights, from the text of a `config.json`.
    pub fn from_config(json: &str) -> Result<Self> {
        let model = Self::new(Config::parse(json)?, None)?;
        weights::initialize(&model, model.facts.deviation).map(|()| model)
    }

    /// Loads a model onto the current device, in f32 and in evaluation mode. The head of a task,
    /// such as masked words or classification, is left out with a warning.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::load_as(files, DType::F32)
    }

    /// As [`load`](Self::load), in any float `dtype`.
    pub fn load_as(files: &Pretrained, dtype: DType) -> Result<Self> {
        let config = files.config()?;
        let arrange = |model: &mut Self| {
            let mut weights = Weights::new(&files.weights()?, |name| model.own_name(name));
            weights.keep_encoder(files, &mut model.pooler, is_trunk);
            Ok(weights)
        };
        weights::load_model(files, dtype, |name| Self::new(config, name), arrange)
    }

    fn new(config: Config, name: Option<String>) -> Result<Self> {
        let model_type = config.text_or("model_type", "bert")?;
        let known = ARCHITECTURES.iter().find(|known| known.model_type == model_type);
        let architecture =
            known.ok_or_else(|| unsupported_architecture(&model_type, "a text encoder"))?;
        let keys = [&[&MODEL, &FAMILY], architecture.keys].concat();
        let facts = config.follow(&keys, |seen| {
            Ok(Facts {
                architecture,
                design: (architecture.design)(seen)?,
                name,
                config: config.clone(),
                deviation: seen.get("initializer_range")?,
                shows_final_norm: seen.or("tie_last_hidden_states", true)?,
            })
        })?;

        let design = &facts.design;
        let block = &design.blocks[0];
        let relative_bias = design.relative_buckets.map(|rows| RelativeBias::new(rows, block));
        Ok(Self {
            embeddings: Embeddings::new(&design.embeddings, block)?,
            encoder: named(design.blocks_name, Stack::new(&design.blocks)?),
            relative_bias: relative_bias.transpose()?,
            final_norm: design.has_final_norm.then(|| block.layer_norm()).transpose()?,
            pooler: design.has_pooler.then(|| Linear::new(block.width, block.width)).transpose()?,
            mode: Mode::default(),
            hooks: Hooks::default(),
            facts: Arc::new(facts),
        })
    }

    /// A name in a file as the encoder alone would have it, or `None` for a table of positions.
    fn own_name(&self, name: &str) -> Option<String> {
        let prefix = format!("{}.", self.facts.architecture.prefix);
        let name = name.strip_prefix(&prefix).unwrap_or(name);
        if name.ends_with("_ids") {
            return None;
        }
        // The first checkpoints kept TensorFlow's names.
        Some(name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"))
    }

    /// Writes the configuration and the weights into `folder`, for [`load`](Self::load) and for
    /// `transformers`.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        weights::save_pretrained(folder.as_ref(), self, &self.config_as("Model"))
    }

    /// The configuration of the class whose name has this ending.
    fn config_as(&self, ending: &str) -> Config {
        let Architecture { model_type, class_name, .. } = self.facts.architecture;
        let mut config = self.facts.config.clone();
        config.set("model_type", *model_type);
        config.set("architectures", vec![format!("{class_name}{ending}")]);
        config
    }

    /// The most positions that it can read.
    pub fn context(&self) -> usize {
        self.facts.design.embeddings.context
    }

    /// The size of each state.
    pub fn width(&self) -> usize {
        self.facts.design.blocks[0].width
    }

    /// Where its weights are.
    pub fn device(&self) -> Device {
        self.embeddings.words.weight.device()
    }

    /// As [`forward`](Layer::forward). The `attention_mask` is zero or false at padding, and
    /// `token_type_ids` say which sentence of a pair each token is in. Both are shaped as `ids`.
    pub fn forward_with(
        &self,
        ids: &Tensor,
        attention_mask: Option<&Tensor>,
        token_type_ids: Option<&Tensor>,
    ) -> Result<Tensor> {
        self.states(ids, attention_mask, token_type_ids, &mut Recorder::default())
    }

    /// As [`forward_with`](Self::forward_with), with each layer's hidden states and attention maps.
    #[doc(alias = "output_hidden_states", alias = "output_attentions")]
    pub fn output(
        &self,
        ids: &Tensor,
        attention_mask: Option<&Tensor>,
        token_type_ids: Option<&Tensor>,
    ) -> Result<Output> {
        Recorder::record(|recorder| self.states(ids, attention_mask, token_type_ids, recorder))
    }

    fn states(
        &self,
        ids: &Tensor,
        attention_mask: Option<&Tensor>,
        token_type_ids: Option<&Tensor>,
        recorder: &mut Recorder,
    ) -> Result<Tensor> {
        let len = tokens::length(ids, self.context())?;
        let mut masks = hiding_padding(attention_mask)?;
        if let Some(relative) = &self.relative_bias {
            masks = masks.attn_mask(&relative.for_length(len)?);
        }
        let embedded = self.embeddings.forward(ids, token_type_ids)?;
        let last = self.encoder.forward(embedded, &mut Pass::new(masks, recorder))?;
        let normed = self.final_norm.forward(&last)?;
        recorder.state(if self.facts.shows_final_norm { &normed } else { &last });
        self.hooks.apply(normed)
    }

    /// `[batch, width]`: what a classifier reads, from the `states` of the first position.
    #[doc(alias = "pooler_output")]
    pub fn pool(&self, states: &Tensor) -> Result<Tensor> {
        let Some(pooler) = &self.pooler else { bail!(Unsupported, "the model has no pooler") };
        Ok(pooler.forward(&states.select(1, 0)?)?.tanh())
    }
}

pub(crate) fn model_types() -> Vec<&'static str> {
    ARCHITECTURES.iter().map(|architecture| architecture.model_type).collect()
}

fn is_trunk(name: &str) -> bool {
    TRUNK.iter().any(|part| name.starts_with(part))
}

impl Layer for Bert {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.forward_with(ids, None, None)
    }
}

impl Adaptable for Bert {}

impl Layers for Bert {
    fn layers(&mut self) -> Vec<Site<'_>> {
        let mut sites = self.embeddings.sites();
        sites.extend(self.encoder.sites());
        sites.extend(self.relative_bias.as_mut().map(|bias| Site::Embedding(&mut bias.table)));
        sites.extend(self.pooler.as_mut().map(Site::Head));
        sites
    }

    fn base(&self) -> Base {
        Base {
            name: self.facts.name.clone(),
            task: Some("FEATURE_EXTRACTION"),
            is_transposed: false,
            is_training: self.mode.is_training(),
        }
    }
}
