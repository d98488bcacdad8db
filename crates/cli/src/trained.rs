//! A trained run: the one place that builds its model, and its file.
//!
//! `model.safetensors` describes its own model in its metadata, so the two cannot fall out of step.

use std::path::Path;

use rushlight::data::Standardize;
use rushlight::io::{self, Schema, TensorFile};
use rushlight::nn::{Conv2d, ConvOptions, Linear, PoolOptions, Sequential, StateDict, sequential};
use rushlight::prelude::*;
use rushlight::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::gpt::Gpt;

pub const MODEL_FILE: &str = "model.safetensors";
/// Raise it when a description or a model changes, and go on reading the old ones.
const VERSION: &str = "1";
pub const VERSION_KEY: &str = "rushlight.run";
const DESCRIPTION_KEY: &str = "rushlight.description";

/// All that is needed, besides weights, to build a model and to read its data.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub input: Input,
    /// The name of what is predicted.
    pub target: String,
    /// What each output stands for; or `None` for a single number.
    pub classes: Option<Vec<Value>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// `[batch, 1, height, width]`: pixels, divided by `white`.
    Images { height: usize, width: usize, white: u8 },
    /// `[batch, features]`: a table that was read with this [`Schema`].
    Table { schema: String, features: usize },
    /// `[batch, time]`, up to `context` long: each character's position among the classes.
    Text { context: usize },
}

impl Input {
    pub fn table(schema: &Schema, features: usize) -> Self {
        Self::Table { schema: schema.to_json(), features }
    }
}

#[derive(Module)]
pub struct Model {
    #[module(skip)]
    pub description: Description,
    pub input: Option<Standardize>,
    network: Box<dyn Layer>,
    pub output: Option<Standardize>,
}

impl Model {
    pub fn new(description: Description) -> Result<Self> {
        let outputs = description.classes.as_ref().map_or(1, Vec::len);
        let (features, network): (_, Box<dyn Layer>) = match description.input {
            Input::Images { height, width, .. } => {
                (Some(1), Box::new(cnn(height, width, outputs)?))
            }
            Input::Table { features, .. } => (Some(features), Box::new(mlp(features, outputs)?)),
            Input::Text { context } => (None, Box::new(Gpt::new(outputs, context, 128, 4, 3)?)),
        };
        let input = features.map(Standardize::new).transpose()?;
        let output = description.classes.is_none().then(|| Standardize::new(1)).transpose()?;
        Ok(Self { description, input, network, output })
    }

    /// The model in a run's folder, ready to predict.
    pub fn open(folder: &Path) -> Result<Self> {
        let (file, description) = open(folder)?;
        let model = nn::uninitialized(|| Self::new(description))?;
        model.load_state_dict(&StateDict::from(&file))?;
        model.eval().map(|()| model)
    }

    /// What the model in a run's folder is for.
    pub fn describe(folder: &Path) -> Result<Description> {
        open(folder).map(|(_, description)| description)
    }

    pub fn save_in(&self, folder: &Path) -> Result<()> {
        let description = serde_json::json!(self.description).to_string();
        let tensors = self.state().into_iter().map(|(name, variable)| (name, variable.get()));
        let metadata = [(VERSION_KEY, VERSION), (DESCRIPTION_KEY, &description)];
        io::save_with_metadata(folder.join(MODEL_FILE), tensors, metadata)
    }

    /// Logits; or for a number, its standardised value.
    pub fn scores(&self, input: &Tensor) -> Result<Tensor> {
        match &self.input {
            Some(standardize) => self.network.forward(&standardize.forward(input)?),
            None => self.network.forward(input),
        }
    }

    /// The mean cross-entropy; or for a number, the mean squared error of its standardised value.
    pub fn loss(&self, scores: &Tensor, target: &Tensor) -> Result<Tensor> {
        match &self.output {
            Some(standardize) => nn::mse_loss(scores, &standardize.forward(target)?),
            None => nn::cross_entropy(&scores.flatten(0, -2)?, &target.flatten(0, -1)?),
        }
    }
}

impl Layer for Model {
    /// Logits; or for a number, its value in its own units.
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let scores = self.scores(input)?;
        self.output.as_ref().map_or(Ok(scores.clone()), |output| output.inverse(&scores))
    }
}

fn open(folder: &Path) -> Result<(TensorFile, Description)> {
    let path = if folder.is_file() { folder.into() } else { folder.join(MODEL_FILE) };
    let file = TensorFile::open(&path)?;
    let refuse = |why: &str| Error::new(ErrorKind::Format, format!("{} {why}", path.display()));
    let text = |key| file.value(key).and_then(|value| value.as_str());
    match text(VERSION_KEY) {
        Some(VERSION) => {}
        Some(other) => Err(refuse(&format!("is a run of version {other:?}, not {VERSION}")))?,
        None => Err(refuse("was not written by `rushlight train`"))?,
    }
    let description = serde_json::from_str(text(DESCRIPTION_KEY).unwrap_or_default())
        .map_err(|error| refuse(&format!("has a damaged description: {error}")))?;
    Ok((file, description))
}

fn cnn(height: usize, width: usize, outputs: usize) -> Result<Sequential> {
    let conv =
        |inputs, outputs| Conv2d::with(inputs, outputs, 3, ConvOptions::default().padding(1));
    let pool = || nn::MaxPool2d::with(2, PoolOptions::default().ceil_mode(true));
    let features = height.div_ceil(4).saturating_mul(width.div_ceil(4)).saturating_mul(64);
    Ok(sequential![
        conv(1, 32)?,
        Tensor::relu,
        pool(),
        conv(32, 64)?,
        Tensor::relu,
        pool(),
        nn::Flatten::new(),
        nn::Dropout::new(0.2),
        Linear::new(features, 128)?,
        Tensor::relu,
        Linear::new(128, outputs)?,
    ])
}

fn mlp(inputs: usize, outputs: usize) -> Result<Sequential> {
    let [first, second] = [Linear::new(inputs, 128)?, Linear::new(128, 64)?];
    Ok(sequential![first, Tensor::relu, second, Tensor::relu, Linear::new(64, outputs)?])
}
