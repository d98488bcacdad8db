//! A classifier's classes, and what its logits mean.

use std::collections::BTreeMap;

use rushlight::prelude::*;
use serde_json::{Map, Value};

use crate::config::Config;
use crate::error::{bail, ensure};

/// Names are made before the weights are checked. ImageNet-21k has a fiftieth of this.
const MAX_LABELS: usize = 1 << 20;

/// What a classifier says of one input.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// One for each class.
    pub logits: Vec<f32>,
    /// The class with the greatest.
    pub label: String,
    /// Its probability: by a softmax, or by a sigmoid if there is one class or the classes do not
    /// exclude each other. For a regression, it is the logit itself.
    pub score: f32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Labels {
    pub names: Vec<String>,
    problem: Option<Problem>,
}

#[derive(Clone, Copy, Debug)]
enum Problem {
    Regression,
    SingleLabel,
    MultiLabel,
}

impl Labels {
    pub fn read(config: &Config) -> Result<Self> {
        let given = config.optional::<BTreeMap<usize, String>>("id2label")?;
        let count = config.or("num_labels", given.as_ref().map_or(2, BTreeMap::len))?;
        ensure!(count <= MAX_LABELS, Format, "`num_labels` is {count}, over {MAX_LABELS}");
        let mut labels = Self::numbered(count);
        if let Some(given) = given.filter(|given| given.len() == count) {
            for (id, name) in given {
                ensure!(id < count, Format, "`id2label` has {count} labels, and one is {id}");
                labels.names[id] = name;
            }
        }
        labels.problem = match config.optional::<String>("problem_type")?.as_deref() {
            None => None,
            Some("regression") => Some(Problem::Regression),
            Some("single_label_classification") => Some(Problem::SingleLabel),
            Some("multi_label_classification") => Some(Problem::MultiLabel),
            Some(other) => bail!(Unsupported, "`problem_type` is {other:?}, which is unknown"),
        };
        Ok(labels)
    }

    /// Classes that have no names of their own.
    pub fn numbered(count: usize) -> Self {
        Self { names: (0..count).map(|id| format!("LABEL_{id}")).collect(), problem: None }
    }

    /// Gives `config` these classes in place of its own.
    pub fn replace(config: &mut Config, names: &[&str]) {
        let numbered = || names.iter().copied().enumerate();
        let by_id = numbered().map(|(id, name)| (id.to_string(), Value::from(name)));
        let by_name = numbered().map(|(id, name)| (name.to_owned(), Value::from(id)));
        config.set("id2label", Map::from_iter(by_id));
        config.set("label2id", Map::from_iter(by_name));
        config.map.remove("num_labels");
        config.map.remove("problem_type");
    }

    /// The loss that `transformers` chooses for `[batch, classes]` logits.
    pub fn loss(&self, logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let logits = widened(logits)?;
        let usual = match self.names.len() {
            1 => Problem::Regression,
            _ if labels.dtype().is_floating_point() => Problem::MultiLabel,
            _ => Problem::SingleLabel,
        };
        let targets = || labels.to(logits.dtype())?.reshape_as(&logits);
        match self.problem.unwrap_or(usual) {
            Problem::Regression => nn::mse_loss(&logits, &targets()?),
            Problem::SingleLabel => nn::cross_entropy(&logits, &labels.flatten(0, -1)?),
            Problem::MultiLabel => nn::binary_cross_entropy_with_logits(&logits, &targets()?),
        }
    }

    /// For each row of `[batch, classes]` logits, what the pipelines of `transformers` give.
    pub fn predictions(&self, logits: &Tensor) -> Result<Vec<Prediction>> {
        let logits = logits.to(DType::F32)?;
        let scores = match (self.problem, self.names.len()) {
            (Some(Problem::Regression), _) => logits.clone(),
            (Some(Problem::MultiLabel), _) | (_, 1) => logits.sigmoid(),
            _ => logits.softmax(1)?,
        };
        let best = logits.argmax(1)?.to_vec::<i64>()?;
        let scores = scores.amax(1)?.to_vec::<f32>()?;
        let logits = logits.to_vec::<f32>()?;
        let rows = logits.chunks(self.names.len()).zip(best).zip(scores);
        let prediction = |((logits, best), score): ((&[f32], i64), f32)| Prediction {
            logits: logits.into(),
            label: self.names[best as usize].clone(),
            score,
        };
        Ok(rows.map(prediction).collect())
    }
}

/// In at least f32, as a loss or a long sum needs.
pub(crate) fn widened(x: &Tensor) -> Result<Tensor> {
    if x.dtype() == DType::F64 { Ok(x.clone()) } else { x.to(DType::F32) }
}
