//! Vision Transformers. Each architecture has a file that fills in a [`Design`].

mod classification;
mod dinov2;
mod original;
mod patches;

use std::path::Path;
use std::sync::Arc;

pub use classification::VitForClassification;
pub(crate) use patches::Patches;
use rushlight::nn::{AttentionOptions, Dropout, Hooks, LayerNorm, Linear, Mode, init};
use rushlight::prelude::*;

use crate::activation::Activation;
use crate::adaptable::{Adaptable, Base, Layers, Site};
use crate::config::{Class, Config, MODEL};
use crate::error::{bail, unsupported_architecture};
use crate::output::Recorder;
use crate::transformer::{BlockDesign, Named, Pass, Stack, named};
use crate::weights::{self, Weights};
use crate::{Output, Pretrained};

const ARCHITECTURES: &[&Architecture] = &[&original::VIT, &dinov2::DINOV2];
/// How the names of an encoder's own weights begin, apart from its pooler's.
const TRUNK: [&str; 4] = ["embeddings.", "encoder.", "layers.", "layernorm."];
/// It stands for hidden patches in pre-training, and nothing here reads it.
const MASK_TOKEN: &str = "embeddings.mask_token";

/// The encoder of ViT or DINOv2: from `[batch, channels, height, width]` pixels, as an
/// [`ImageProcessor`](crate::ImageProcessor) prepares them, to `[batch, 1 + patches, width]` states.
/// The first is the class token's. [`VitForClassification`] adds a head.
///
/// Images may have any size: the learned positions are interpolated to fit.
#[derive(Clone, Debug, Module)]
#[doc(alias = "Dinov2", alias = "VisionTransformer")]
pub struct Vit {
    embeddings: Embeddings,
    #[module(flatten)]
    encoder: Named<Stack>,
    layernorm: LayerNorm,
    #[module(rename = "pooler.dense")]
    pooler: Option<Linear>,
    mode: Mode,
    hooks: Hooks,
    #[module(skip)]
    facts: Arc<Facts>,
}

#[derive(Clone, Debug, Module)]
struct Embeddings {
    cls_token: Variable,
    mask_token: Option<Variable>,
    position_embeddings: Variable,
    #[module(rename = "patch_embeddings.projection")]
    patches: Patches,
    dropout: Dropout,
    hooks: Hooks,
}

#[derive(Debug)]
struct Facts {
    architecture: &'static Architecture,
    design: Design,
    /// Where the model came from, and its `config.json`.
    name: Option<String>,
    config: Config,
    /// The deviation of new weights.
    deviation: f64,
}

#[derive(Debug)]
struct Architecture {
    /// Also the encoder's name beside a head.
    model_type: &'static str,
    /// How the names of its classes in `transformers` begin.
    class_name: &'static str,
    keys: &'static Class,
    blocks_name: &'static str,
    /// Parts of names: as files have them, and as `transformers` now calls them.
    renamed: &'static [(&'static str, &'static str)],
    /// Whether its classifier reads the mean of the patches, beside the class token.
    classifies_patches: bool,
    design: fn(&Config) -> Result<Design>,
}

#[derive(Debug)]
struct Design {
    block: BlockDesign,
    /// Its outputs, and its activation.
    pooler: Option<(usize, Activation)>,
    has_mask_token: bool,
    /// Whether the last of the hidden states is the one after the final norm.
    shows_final_norm: bool,
}

/// The keys that both have.
const FAMILY: Class = Class {
    defaults: r#"{
        "attention_probs_dropout_prob": 0, "head_dim": null, "hidden_act": "gelu",
        "hidden_dropout_prob": 0, "hidden_size": 768, "image_size": 224, "initializer_range": 0.02,
        "num_attention_heads": 12, "num_channels": 3, "num_hidden_layers": 12, "qkv_bias": true
    }"#,
    aliases: &[],
    harmless: &[],
};

pub(crate) fn model_types() -> Vec<&'static str> {
    ARCHITECTURES.iter().map(|architecture| architecture.model_type).collect()
}

impl Design {
    fn is_trunk(&self, name: &str) -> bool {
        let is_spare = name == MASK_TOKEN && !self.has_mask_token;
        !is_spare && TRUNK.iter().any(|part| name.starts_with(part))
    }
}

impl Embeddings {
    fn new(config: &Config, design: &Design) -> Result<Self> {
        let width = design.block.width;
        let drawn = |shape: &[usize]| Variable::parameter(init::normal(shape, 0.0, 1.0)?);
        let patches = Patches::new(config, true)?;
        Ok(Self {
            cls_token: drawn(&[1, 1, width])?,
            mask_token: design.has_mask_token.then(|| drawn(&[1, width])).transpose()?,
            position_embeddings: drawn(&[1, patches.positions(), width])?,
            patches,
            dropout: Dropout::new(config.get("hidden_dropout_prob")?),
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let class = self.cls_token.get().flatten(0, -1)?;
        let positions = self.position_embeddings.get().squeeze(0)?;
        let tokens = self.patches.forward(pixels, &class, &positions)?;
        self.hooks.apply(self.dropout.forward(&tokens)?)
    }
}

impl Vit {
    pub(crate) fn is_in(config: &Config) -> bool {
        let found = config.value("model_type");
        found.is_some_and(|found| ARCHITECTURES.iter().any(|known| found == known.model_type))
    }

    /// A model with random weights, from the text of a `config.json`.
    pub fn from_config(json: &str) -> Result<Self> {
        let model = Self::new(Config::parse(json)?, None)?;
        weights::initialize(&model, model.facts.deviation).map(|()| model)
    }

    /// Loads a model onto the current device, in f32 and in evaluation mode. A head is left out
    /// with a warning.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::load_as(files, DType::F32)
    }

    /// As [`load`](Self::load), in any float `dtype`.
    pub fn load_as(files: &Pretrained, dtype: DType) -> Result<Self> {
        let config = files.config()?;
        let arrange = |model: &mut Self| {
            let mut weights = model.weights(files, "")?;
            let design = &model.facts.design;
            weights.keep_encoder(files, &mut model.pooler, |name| design.is_trunk(name));
            Ok(weights)
        };
        weights::load_model(files, dtype, |name| Self::new(config, name), arrange)
    }

    fn new(config: Config, name: Option<String>) -> Result<Self> {
        let model_type: String = config.get("model_type")?;
        let known = ARCHITECTURES.iter().find(|known| known.model_type == model_type);
        let architecture =
            known.ok_or_else(|| unsupported_architecture(&model_type, "a vision Transformer"))?;
        config.follow(&[&MODEL, &FAMILY, architecture.keys], |seen| {
            let design = (architecture.design)(seen)?;
            let embeddings = Embeddings::new(seen, &design)?;
            let block = &design.block;
            let encoder = Stack::repeated(block, seen.layers("num_hidden_layers")?)?;
            let layernorm = block.layer_norm()?;
            let pooler = design.pooler.map(|(outputs, _)| Linear::new(block.width, outputs));
            let deviation = seen.get("initializer_range")?;
            let facts = Facts { architecture, design, name, config: config.clone(), deviation };
            Ok(Self {
                embeddings,
                encoder: named(architecture.blocks_name, encoder),
                layernorm,
                pooler: pooler.transpose()?,
                mode: Mode::default(),
                hooks: Hooks::default(),
                facts: Arc::new(facts),
            })
        })
    }

    /// The weights in `files`, with `prefix` before the names of the encoder's.
    fn weights(&self, files: &Pretrained, prefix: &str) -> Result<Weights> {
        let old_prefix = format!("{}.", self.facts.architecture.model_type);
        let mut weights = Weights::new(&files.weights()?, |name| {
            let name = self.modern_path(name.strip_prefix(&old_prefix).unwrap_or(name));
            Some(if self.facts.design.is_trunk(&name) { format!("{prefix}{name}") } else { name })
        });
        dinov2::split_gates(&mut weights).map(|()| weights)
    }

    /// Writes the configuration and the weights into `folder`, for [`load`](Self::load) and for
    /// `transformers`.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.save_as(self, "Model", folder.as_ref())
    }

    /// Saves `model`, which holds this encoder, as the class whose name has this `ending`.
    fn save_as(&self, model: &dyn Module, ending: &str, folder: &Path) -> Result<()> {
        let Architecture { class_name, renamed, .. } = self.facts.architecture;
        let mut config = self.facts.config.clone();
        config.set("architectures", vec![format!("{class_name}{ending}")]);
        // Every version of `transformers` reads the older names.
        let mut tensors = weights::tensors(model)?;
        for (name, _) in &mut tensors {
            for (old, new) in renamed.iter().rev() {
                *name = name.replace(new, old);
            }
        }
        weights::write_folder(folder, dinov2::join_gates(tensors)?, &config)
    }

    /// The size of each state.
    pub fn width(&self) -> usize {
        self.facts.design.block.width
    }

    /// Where its weights are.
    pub fn device(&self) -> Device {
        self.embeddings.cls_token.device()
    }

    /// As [`forward`](Layer::forward), with each layer's hidden states and attention maps.
    #[doc(alias = "output_hidden_states", alias = "output_attentions")]
    pub fn output(&self, pixels: &Tensor) -> Result<Output> {
        Recorder::record(|recorder| self.states(pixels, recorder))
    }

    fn states(&self, pixels: &Tensor, recorder: &mut Recorder) -> Result<Tensor> {
        let tokens = self.embeddings.forward(pixels)?;
        let mut pass = Pass::new(AttentionOptions::default(), recorder);
        let last = self.encoder.forward(tokens, &mut pass)?;
        let normed = self.layernorm.forward(&last)?;
        recorder.state(if self.facts.design.shows_final_norm { &normed } else { &last });
        self.hooks.apply(normed)
    }

    /// The class token's state, through the pooler if the architecture has one.
    #[doc(alias = "pooler_output")]
    pub fn pool(&self, states: &Tensor) -> Result<Tensor> {
        let class = states.select(1, 0)?;
        match (self.facts.design.pooler, &self.pooler) {
            (None, _) => Ok(class),
            (Some((_, activation)), Some(pooler)) => Ok(activation(&pooler.forward(&class)?)),
            (Some(_), None) => bail!(Unsupported, "the model has no pooler"),
        }
    }
}

impl Layer for Vit {
    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        self.states(pixels, &mut Recorder::default())
    }
}

impl Adaptable for Vit {}

impl Layers for Vit {
    fn layers(&mut self) -> Vec<Site<'_>> {
        let mut sites = self.encoder.sites();
        sites.extend(self.pooler.as_mut().map(Site::Head));
        sites
    }

    fn base(&self) -> Base {
        // PEFT's wrappers for tasks all pass token ids.
        Base {
            name: self.facts.name.clone(),
            task: None,
            is_transposed: false,
            is_training: self.mode.is_training(),
        }
    }

    fn modern_path(&self, path: &str) -> String {
        let renamed = self.facts.architecture.renamed.iter();
        renamed.fold(path.into(), |path: String, (old, new)| path.replace(old, new))
    }
}
