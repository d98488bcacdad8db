//! A trained run: the one place that builds its model, and its file.
//!
//! `model.safetensors` describes its own model in its metadata, so the two cannot fall out of step.

use std::path::Path;

use rushlight::data::Standardize;
use rushlight::data::table::Preparation;
use rushlight::io::{self, TensorFile};
use rushlight::nn::StateDict;
use rushlight::prelude::*;
use rushlight::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::gpt::Gpt;
use crate::networks::{TableNetwork, cnn, mlp};

pub const MODEL_FILE: &str = "model.safetensors";
/// Raise it when a description or a model changes, and go on reading the old ones.
const VERSION: &str = "2";
/// Its descriptions are all descriptions of version 2 as well.
const FIRST_VERSION: &str = "1";
pub const VERSION_KEY: &str = "rushlight.run";
pub const DESCRIPTION_KEY: &str = "rushlight.description";

// A run's file does not hold these, so a change to one needs a new version.
const GPT_WIDTH: usize = 128;
const GPT_HEADS: usize = 4;
const GPT_LAYERS: usize = 3;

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
    /// `[batch, 3, height, width]`: red, green and blue from 0 to 1, of pictures resized to that.
    Pictures { height: usize, width: usize },
    /// `[batch, features]`: a table that was read with this schema. A run of version 1 has no
    /// [`Preparation`], and standardises the columns as they stand.
    Table {
        schema: String,
        features: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        preparation: Option<Value>,
    },
    /// `[batch, time]`, up to `context` long: each character's position among the classes.
    Text { context: usize },
}

impl Input {
    pub fn table(preparation: &Preparation) -> Self {
        Self::Table {
            schema: preparation.schema().to_json(),
            features: preparation.width(),
            preparation: serde_json::from_str(&preparation.to_json()).ok(),
        }
    }
}

#[derive(Module)]
pub struct Model {
    #[module(skip)]
    pub description: Description,
    /// With this, the inputs and the target come standardised.
    #[module(skip)]
    pub preparation: Option<Preparation>,
    pub input: Option<Standardize>,
    network: Box<dyn Layer>,
    pub output: Option<Standardize>,
    /// `network` again, if it is one of these.
    #[module(skip)]
    pub table_network: Option<TableNetwork>,
}

impl Model {
    pub fn new(description: Description) -> Result<Self> {
        let outputs = description.classes.as_ref().map_or(1, Vec::len);
        let mut preparation = None;
        let mut table_network = None;
        let mut input = None;
        let network: Box<dyn Layer> = match &description.input {
            &Input::Images { height, width, .. } => {
                input = Some(Standardize::new(1)?);
                Box::new(cnn([1, height, width], outputs)?)
            }
            &Input::Pictures { height, width } => {
                input = Some(Standardize::new(1)?);
                Box::new(cnn([3, height, width], outputs)?)
            }
            Input::Table { preparation: Some(json), .. } => {
                let stored = Preparation::from_json(&json.to_string())?;
                let network = TableNetwork::new(stored.features()?, outputs)?;
                preparation = Some(stored);
                table_network = Some(network.clone());
                Box::new(network)
            }
            &Input::Table { features, .. } => {
                input = Some(Standardize::new(features)?);
                Box::new(mlp(features, outputs)?)
            }
            &Input::Text { context } => {
                Box::new(Gpt::new(outputs, context, GPT_WIDTH, GPT_HEADS, GPT_LAYERS)?)
            }
        };
        let standardizes_target = description.classes.is_none() && preparation.is_none();
        let output = standardizes_target.then(|| Standardize::new(1)).transpose()?;
        Ok(Self { description, preparation, input, network, output, table_network })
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
        match (&self.description.classes, &self.output) {
            (Some(_), _) => nn::cross_entropy(&scores.flatten(0, -2)?, &target.flatten(0, -1)?),
            (None, Some(standardize)) => nn::mse_loss(scores, &standardize.forward(target)?),
            (None, None) => nn::mse_loss(scores, target),
        }
    }

    /// For a number, how many of its own units a standardised one is.
    pub fn target_deviation(&self) -> Result<f64> {
        match (&self.output, self.preparation.as_ref().and_then(Preparation::target_units)) {
            (Some(standardize), _) => standardize.std.get().item(),
            (None, units) => Ok(units.map_or(1.0, |(_, deviation)| deviation)),
        }
    }

    /// The classes, as the training data spelt them.
    pub fn labels(&self) -> Vec<String> {
        match self.preparation.as_ref().and_then(Preparation::classes) {
            Some(labels) => labels.into(),
            None => self.description.classes.iter().flatten().map(text).collect(),
        }
    }
}

impl Layer for Model {
    /// Logits; or for a number, its value in its own units, unless a `preparation` has those.
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let scores = self.scores(input)?;
        match &self.output {
            Some(standardize) => standardize.inverse(&scores),
            None => Ok(scores),
        }
    }
}

fn open(folder: &Path) -> Result<(TensorFile, Description)> {
    let path = if folder.is_file() { folder.into() } else { folder.join(MODEL_FILE) };
    let file = TensorFile::open(&path)?;
    let refuse = |why: &str| Error::new(ErrorKind::Format, format!("{} {why}", path.display()));
    let text = |key| file.value(key).and_then(|value| value.as_str());
    match text(VERSION_KEY) {
        Some(FIRST_VERSION | VERSION) => {}
        Some(other) => Err(refuse(&format!(
            "is a run of version {other:?}, and this release reads up to {VERSION}"
        )))?,
        None => Err(refuse("was not written by `rushlight train`"))?,
    }
    let description = serde_json::from_str(text(DESCRIPTION_KEY).unwrap_or_default())
        .map_err(|error| refuse(&format!("has a damaged description: {error}")))?;
    Ok((file, description))
}

/// Without the quotes that JSON gives a string.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
