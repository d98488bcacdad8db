//! From the data that the user names to examples, and the description of a model for them.

use std::collections::BTreeSet;
use std::path::Path;

use clap::{Args, ValueEnum};
use rushlight::data::{Batch, Lazy, Standardize, TensorDataset};
use rushlight::io::{self, Column, CsvOptions, Table};
use rushlight::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::refuse;
use crate::trained::{Description, Input, Model};

/// The fewest rows that leave one for testing.
const MIN_ROWS: usize = 5;
const MAX_CLASSES: usize = 4096;
/// Up to this many different whole numbers in a target are taken for classes.
const FEW: usize = 12;
/// The characters that a GPT sees at once.
const CONTEXT: usize = 64;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Classify,
    Regress,
}

/// How a table's columns are taken. A checkpoint keeps this, so that resuming need not repeat it.
#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// A column that is no input, such as a name or an identifier; give it once for each
    #[arg(long = "ignore", value_name = "COLUMN")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ignored: Vec<String>,
    /// A column of categories that look like numbers, such as codes; give it once for each
    #[arg(long, value_name = "COLUMN")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    categorical: Vec<String>,
    /// What to do with a target of numbers [default: classify a few whole ones, else regress]
    #[arg(long)]
    task: Option<Task>,
}

impl Columns {
    /// With `earlier`'s settings where it has none.
    pub fn or(&self, earlier: &Self) -> Self {
        let either = |own: &Vec<_>, old: &Vec<_>| if own.is_empty() { old } else { own }.clone();
        Self {
            ignored: either(&self.ignored, &earlier.ignored),
            categorical: either(&self.categorical, &earlier.categorical),
            task: self.task.or(earlier.task),
        }
    }
}

pub struct Source {
    pub description: Description,
    pub train: Lazy,
    pub test: Lazy,
    /// A table's columns of text that seldom repeats, from which nothing general can be learnt.
    pub identifiers: Vec<String>,
}

impl Source {
    pub fn digits(seed: u64) -> Result<Self> {
        let images = data::digits()?.map_batch(|(x, y)| Ok((x.reshape((-1, 1, 8, 8))?, y)));
        Self::images(images.random_split([0.8, 0.2], seed)?, "digit", 16)
    }

    pub fn idx_folder(folder: &Path) -> Result<Self> {
        Self::images(data::idx_folder(folder)?, "label", 255)
    }

    fn images([train, test]: [Lazy; 2], target: &str, white: u8) -> Result<Self> {
        if train.is_empty() || test.is_empty() {
            refuse!("there must be images for both training and testing");
        }
        let [[_, height, width], [_, rows, columns]] =
            [train.get(0)?.0.sizes()?, test.get(0)?.0.sizes()?];
        if (height, width) != (rows, columns) {
            refuse!("training images are {height} by {width}, but test images {rows} by {columns}");
        }
        let mut classes = 0;
        for batch in [&train, &test].into_iter().flat_map(|it| DataLoader::new(it.clone(), 1024)) {
            for label in batch?.1.to_vec::<i64>()? {
                if !(0..MAX_CLASSES as i64).contains(&label) {
                    refuse!("there is a label {label}, and each must be 0 to {}", MAX_CLASSES - 1);
                }
                classes = classes.max(label + 1);
            }
        }
        let description = Description {
            input: Input::Images { height, width, white },
            target: target.into(),
            classes: Some((0..classes).map(Value::from).collect()),
        };
        Ok(Self { description, train, test, identifiers: Vec::new() })
    }

    pub fn table(
        path: &Path,
        options: CsvOptions,
        target: Option<&str>,
        columns: &Columns,
        seed: u64,
    ) -> Result<Self> {
        let options = columns.ignored.iter().fold(options, |it, name| it.ignore(name));
        let options = columns.categorical.iter().fold(options, |it, name| it.categorical(name));
        let mut table = Table::read_csv_with(path, options)?;
        let (rows, name) = (table.rows(), path.display());
        let [_, .., last] = table.columns() else {
            refuse!("{name} needs a column to predict, and at least one other")
        };
        if rows < MIN_ROWS {
            refuse!("{name} has {rows} rows, and training needs at least {MIN_ROWS}");
        }
        let target = table.remove(&String::from(target.unwrap_or(last.name())))?;
        table.sort_columns();
        let (x, (y, classes)) = (table.to_tensor()?, targets(&target, columns.task)?);
        let input = Input::table(&table.schema(), x.size(1)?);
        let [train, test] = TensorDataset::new((x, y))?.random_split([0.8, 0.2], seed)?;
        let description = Description { input, target: target.name().into(), classes };
        let varied =
            |it: &&Column| it.categories().is_some_and(|all| all.len() > FEW.max(rows / 2));
        let identifiers =
            table.columns().iter().filter(varied).map(|it| it.name().into()).collect();
        Ok(Self { description, train, test, identifiers })
    }

    pub fn text(path: &Path) -> Result<Self> {
        let text = io::read_text(path)?;
        let alphabet = Vec::from_iter(BTreeSet::from_iter(text.chars()));
        let id = |letter| alphabet.partition_point(|&other| other < letter) as i64;
        let ids: Vec<i64> = text.chars().map(id).collect();
        let (len, held) = (ids.len(), ids.len() / 10);
        if held < 2 {
            refuse!("{} has {len} characters, and training needs at least 20", path.display());
        }
        let (ids, context) = (Tensor::from_slice(&ids, len)?, CONTEXT.min(held - 1));
        let passages = |start: usize, len| {
            let windows = ids.narrow(0, start, len)?.unfold(0, context + 1, context)?;
            let pair = move |it: Tensor| Ok((it.narrow(1, 0, context)?, it.narrow(1, 1, context)?));
            Ok::<_, rushlight::Error>(TensorDataset::new(windows)?.map_batch(pair))
        };
        let description = Description {
            input: Input::Text { context },
            target: "character".into(),
            classes: Some(alphabet.iter().map(|letter| letter.to_string().into()).collect()),
        };
        let (train, test) = (passages(0, len - held)?, passages(len - held, held)?);
        Ok(Self { description, train, test, identifiers: Vec::new() })
    }

    /// Measures the training examples for the model's standardising.
    pub fn fit(&self, model: &Model) -> Result<()> {
        let (x, y) = match self.description.input {
            Input::Text { .. } => return Ok(()),
            Input::Table { .. } => self.train.all()?,
            Input::Images { .. } => {
                let sample = (0..self.train.len()).step_by(self.train.len().div_ceil(2000));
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

    /// Changes if any example does, so that a run cannot go on with other data unnoticed.
    pub fn checksum(&self) -> Result<u32> {
        let mut sum = crc32fast::Hasher::new();
        let mut add = |it: &Tensor| it.to_bytes().map(|bytes| (sum.update(&bytes), it.clone()).1);
        for part in [&self.train, &self.test] {
            for batch in DataLoader::new(part.clone(), 1024) {
                _ = batch?.map_tensors(&mut add)?;
            }
        }
        Ok(sum.finalize())
    }
}

/// The values to predict, and their classes unless they are quantities.
fn targets(column: &Column, task: Option<Task>) -> Result<(Tensor, Option<Vec<Value>>)> {
    let (name, values) = (column.name(), column.values());
    let mut distinct = values.to_vec();
    distinct.sort_by(f64::total_cmp);
    distinct.dedup();
    let is_whole = |value: &f64| value.fract() == 0.0 && value.abs() < 1e15;
    let few = distinct.len() <= FEW.min(values.len() / 2) && distinct.iter().all(is_whole);
    let classes: Vec<Value> = match (column.categories(), task) {
        (Some(_), Some(Task::Regress)) => refuse!("column {name:?} holds text, not numbers"),
        (Some(names), _) => names.iter().map(|name| name.as_str().into()).collect(),
        (None, _) if task.map_or(few, |task| task == Task::Classify) => {
            let number = |it: &f64| if is_whole(it) { (*it as i64).into() } else { (*it).into() };
            distinct.iter().map(number).collect()
        }
        (None, _) => return Ok((column.to_tensor()?.unsqueeze(1)?, None)),
    };
    if !(2..=MAX_CLASSES).contains(&classes.len()) {
        let count = classes.len();
        refuse!("the target {name:?} needs 2 to {MAX_CLASSES} different values, and has {count}");
    }
    let class = |value: &f64| distinct.partition_point(|other| other < value) as i64;
    let labels = Tensor::from_slice(&Vec::from_iter(values.iter().map(class)), values.len())?;
    Ok((labels, Some(classes)))
}
