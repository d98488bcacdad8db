//! From the data that the user names to examples, and the description of a model for them.

mod images;
mod pictures;
mod table;

use std::collections::BTreeSet;
use std::path::Path;

pub use images::ImageFlags;
use rushlight::data::{Lazy, Standardize, TensorDataset};
use rushlight::io;
use rushlight::prelude::*;
pub use table::Columns;

use crate::refuse;
use crate::trained::{Description, Input, Model};

/// The characters that a GPT sees at once.
const CONTEXT: usize = 64;

/// The shares for training and for testing, where the data has no split of its own.
const SPLIT: [f64; 2] = [0.8, 0.2];
/// For passes that only read the examples.
const READING_BATCH: usize = 1024;
/// The most images from which the mean and the deviation of pixels are estimated.
const MEASURED_IMAGES: usize = 2000;

pub struct TrainingData {
    pub description: Description,
    pub train: Lazy,
    pub test: Lazy,
    /// Changes if any example does, so that a run cannot go on with other data unnoticed.
    pub checksum: u32,
    /// How many training examples each class has.
    pub class_counts: Vec<usize>,
    /// What was done to the data, for the user.
    pub notes: Vec<String>,
}

impl TrainingData {
    fn new(description: Description, train: Lazy, test: Lazy) -> Result<Self> {
        let mut sum = crc32fast::Hasher::new();
        let mut class_counts = vec![0; description.classes.as_ref().map_or(0, Vec::len)];
        for (part, is_counted) in [(&train, !class_counts.is_empty()), (&test, false)] {
            for batch in DataLoader::new(part.clone(), READING_BATCH) {
                let (x, y) = batch?;
                sum.update(&x.to_bytes()?);
                sum.update(&y.to_bytes()?);
                let classes = if is_counted { y.to_vec::<i64>()? } else { Vec::new() };
                for class in classes {
                    // Any other class is from other data, which the checksum will show.
                    if let Some(count) = class_counts.get_mut(class as usize) {
                        *count += 1;
                    }
                }
            }
        }
        Ok(Self {
            description,
            train,
            test,
            checksum: sum.finalize(),
            class_counts,
            notes: Vec::new(),
        })
    }

    pub fn text(path: &Path) -> Result<Self> {
        let text = io::read_text(path)?;
        let alphabet = Vec::from_iter(BTreeSet::from_iter(text.chars()));
        let id = |letter| alphabet.partition_point(|&other| other < letter) as i64;
        let ids: Vec<i64> = text.chars().map(id).collect();
        let len = ids.len();
        let held = ids.len() / 10;
        if held < 2 {
            refuse!("{} has {len} characters, and training needs at least 20", path.display());
        }
        let ids = Tensor::from_slice(&ids, len)?;
        let context = CONTEXT.min(held - 1);
        let passages = |start: usize, len| {
            let windows = ids.narrow(0, start, len)?.unfold(0, context + 1, context)?;
            let pair = move |windows: Tensor| {
                Ok((windows.narrow(1, 0, context)?, windows.narrow(1, 1, context)?))
            };
            Ok::<_, rushlight::Error>(TensorDataset::new(windows)?.map_batch(pair))
        };
        let description = Description {
            input: Input::Text { context },
            target: "character".into(),
            classes: Some(alphabet.iter().map(|letter| letter.to_string().into()).collect()),
        };
        let train = passages(0, len - held)?;
        let test = passages(len - held, held)?;
        Self::new(description, train, test)
    }

    /// Measures the training examples for the model's standardising.
    pub fn fit(&self, model: &Model) -> Result<()> {
        let (x, y) = match self.description.input {
            Input::Text { .. } | Input::Table { preparation: Some(_), .. } => return Ok(()),
            Input::Table { .. } => self.train.all()?,
            Input::Images { .. } | Input::Pictures { .. } => {
                let sample =
                    (0..self.train.len()).step_by(self.train.len().div_ceil(MEASURED_IMAGES));
                let (x, y) = self.train.get_batch(&Vec::from_iter(sample))?;
                (x.reshape((-1, 1))?, y)
            }
        };
        for (layer, values) in [(&model.input, x), (&model.output, y)] {
            if let Some(layer) = layer {
                layer.load_state_dict(&Standardize::fit(&values)?.state_dict())?;
            }
        }
        Ok(())
    }
}
