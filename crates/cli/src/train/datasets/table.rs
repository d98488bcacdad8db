//! Examples from a table.

use std::path::Path;

use clap::{Args, ValueEnum};
use rushlight::data::TensorDataset;
use rushlight::data::table::{self, PrepareOptions};
use rushlight::io::{CsvOptions, Schema, Table};
use rushlight::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value, json};

use super::{SPLIT, TrainingData};
use crate::files::in_file;
use crate::refuse;
use crate::trained::{Description, Input};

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

impl TrainingData {
    /// `options` name the target, unless it is the last column.
    pub fn table(
        path: &Path,
        mut options: CsvOptions,
        columns: &Columns,
        seed: u64,
    ) -> Result<Self> {
        for name in &columns.ignored {
            options = options.ignore(name);
        }
        for name in &columns.categorical {
            options = options.categorical(name);
        }
        let table = Table::read_csv_with(path, options.allow_missing(true))?;
        let options = PrepareOptions::default().seed(seed);
        let options = match columns.task {
            Some(Task::Classify) => options.task(table::Task::Classify),
            Some(Task::Regress) => options.task(table::Task::Regress),
            None => options,
        };
        let prepared = table::prepare(table, options).map_err(in_file(path))?;
        let preparation = &prepared.preparation;
        let description = Description {
            input: Input::table(preparation),
            target: preparation.target().into(),
            classes: preparation.classes().map(class_values),
        };
        let dataset = Self::new(description, prepared.train, prepared.test)?;
        Ok(Self { notes: prepared.notes, ..dataset })
    }

    /// The rows as a run of version 1 had them: its columns as they stand, and then its target.
    pub fn unprepared_table(
        path: &Path,
        options: CsvOptions,
        description: &Description,
        schema: &str,
        seed: u64,
    ) -> Result<Self> {
        let classes = description.classes.as_deref();
        let texts = classes.filter(|classes| classes.iter().all(Value::is_string));
        let mut schema: Value = serde_json::from_str(schema).unwrap_or_default();
        let Some(columns) = schema.get_mut("columns").and_then(Value::as_array_mut) else {
            refuse!("the checkpoint's schema is damaged")
        };
        columns.push(json!({ "name": description.target, "categories": texts }));
        let options = options.schema(&Schema::from_json(&schema.to_string())?);
        let mut table = Table::read_csv_with(path, options)?;

        let target = table.remove(&description.target)?;
        let answers = match (classes, texts) {
            (None, _) => target.to_tensor()?.unsqueeze(1)?,
            (Some(_), Some(_)) => target.to_tensor()?,
            (Some(numbers), None) => {
                let class =
                    |&value: &f64| numbers.partition_point(|number| number.as_f64() < Some(value));
                let codes = target.values().iter().map(|value| class(value) as i64);
                Tensor::from_slice(&Vec::from_iter(codes), table.rows())?
            }
        };
        let examples = TensorDataset::new((table.to_tensor()?, answers))?;
        let [train, test] = examples.random_split(SPLIT, seed)?;
        Self::new(description.clone(), train, test)
    }
}

/// Numbers, if JSON would spell them all so; and otherwise, as with `007`, text.
fn class_values(labels: &[String]) -> Vec<Value> {
    let numbers = labels.iter().map(|label| label.parse::<Number>().ok().map(Value::Number));
    let exact = labels.iter().all(|label| label.len() <= f64::DIGITS as usize);
    match numbers.collect() {
        Some(numbers) if exact => numbers,
        _ => labels.iter().map(|label| label.as_str().into()).collect(),
    }
}
