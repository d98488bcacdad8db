//! A vision Transformer with a classifier.

use std::path::Path;

use rushlight::nn::Linear;
use rushlight::prelude::*;

use super::Vit;
use crate::adaptable::{Adaptable, Base, Layers, Site};
use crate::config::Config;
use crate::error::ensure;
use crate::labels::Labels;
use crate::transformer::{Named, named};
use crate::weights::Weights;
use crate::{Pretrained, weights};

const HEAD: &str = "classifier";

/// A [`Vit`] with a head: from prepared images to `[batch, labels]` logits.
#[derive(Clone, Debug, Module)]
#[doc(alias = "ViTForImageClassification", alias = "Dinov2ForImageClassification")]
pub struct VitForClassification {
    #[module(flatten)]
    vit: Named<Vit>,
    classifier: Linear,
    #[module(skip)]
    pub(crate) labels: Labels,
}

impl VitForClassification {
    /// A model with random weights, from the text of a `config.json`.
    pub fn from_config(json: &str) -> Result<Self> {
        let model = Self::new(Config::parse(json)?, None)?;
        weights::initialize(&model, model.vit.facts.deviation).map(|()| model)
    }

    /// Loads a model with the head that it was trained with, onto the current device, in f32 and in
    /// evaluation mode.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::load_as(files, DType::F32)
    }

    /// As [`load`](Self::load), in any float `dtype`.
    pub fn load_as(files: &Pretrained, dtype: DType) -> Result<Self> {
        let config = files.config()?;
        let arrange = |model: &mut Self| {
            let weights = model.arranged(files)?;
            ensure!(
                weights.contains("classifier.weight"),
                Unsupported,
                "{files} has no classifier, so it only gives embeddings until one is trained"
            );
            Ok(weights)
        };
        weights::load_model(files, dtype, |name| Self::new(config, name), arrange)
    }

    /// Loads any encoder, to be trained on these `labels`. A head that the files lack, or have in
    /// another shape, starts at random.
    pub fn load_for(files: &Pretrained, labels: &[&str]) -> Result<Self> {
        ensure!(!labels.is_empty(), Argument, "a classifier needs at least one label");
        let mut config = files.config()?;
        Labels::replace(&mut config, labels);
        let arrange = |model: &mut Self| {
            let mut weights = model.arranged(files)?;
            weights.draw(files, model, |name| name.starts_with(HEAD), model.vit.facts.deviation);
            Ok(weights)
        };
        weights::load_model(files, DType::F32, |name| Self::new(config, name), arrange)
    }

    /// The weights in `files` that this model has a place for, under its names.
    fn arranged(&self, files: &Pretrained) -> Result<Weights> {
        let prefix = format!("{}.", self.vit.name);
        let mut weights = self.vit.weights(files, &prefix)?;
        weights.leave_out(files, |name| !name.starts_with(&prefix) && !name.starts_with(HEAD));
        Ok(weights)
    }

    fn new(config: Config, name: Option<String>) -> Result<Self> {
        let mut vit = Vit::new(config.clone(), name)?;
        vit.pooler = None;
        let labels = Labels::read(&config)?;
        ensure!(!labels.names.is_empty(), Format, "`id2label` and `num_labels` give no labels");
        let architecture = vit.facts.architecture;
        let inputs = if architecture.classifies_patches { 2 * vit.width() } else { vit.width() };
        let classifier = Linear::new(inputs, labels.names.len())?;
        Ok(Self { vit: named(architecture.model_type, vit), classifier, labels })
    }

    /// Writes the configuration and the weights into `folder`, for [`load`](Self::load) and for
    /// `transformers`.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.vit.save_as(self, "ForImageClassification", folder.as_ref())
    }

    /// The name of each class.
    pub fn labels(&self) -> &[String] {
        &self.labels.names
    }

    /// The model without its head, for hidden states and attention maps.
    pub fn encoder(&self) -> &Vit {
        &self.vit
    }

    /// The loss of its `logits`, as in `transformers`. The `labels` are as for
    /// [sequences](crate::BertForTask::loss).
    pub fn loss(&self, logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
        self.labels.loss(logits, labels)
    }
}

impl Layer for VitForClassification {
    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let states = self.vit.forward(pixels)?;
        let mut features = states.select(1, 0)?;
        if self.vit.facts.architecture.classifies_patches {
            let patches = states.i((.., 1..))?.mean(1)?.to(states.dtype())?;
            features = Tensor::cat(&[features, patches], 1)?;
        }
        self.classifier.forward(&features)
    }
}

impl Adaptable for VitForClassification {}

impl Layers for VitForClassification {
    fn layers(&mut self) -> Vec<Site<'_>> {
        let mut sites = self.vit.layers();
        sites.push(Site::Head(&mut self.classifier));
        sites
    }

    fn base(&self) -> Base {
        self.vit.base()
    }

    fn trained_whole(&self) -> Vec<String> {
        vec![HEAD.into()]
    }

    fn modern_path(&self, path: &str) -> String {
        self.vit.modern_path(path)
    }
}
