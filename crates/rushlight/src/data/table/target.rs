//! What is predicted: one of some classes, or a quantity.

use alloc::string::String;
use alloc::vec::Vec;

use rushlight_formats::table::{Column, Kind};
use serde::{Deserialize, Serialize};

use super::fit::Scaling;
use crate::error::{bail, ensure};
use crate::{Result, Tensor};

const MAX_CLASSES: usize = 4096;
/// Up to this many different whole numbers are taken for classes.
const FEW: usize = 12;

/// What to do with a table's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// Choose one of its values.
    Classify,
    /// Predict it as a quantity.
    Regress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Target {
    pub column: String,
    pub values: Values,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Values {
    /// As the table spells them.
    Classes(Vec<String>),
    Numbers(Scaling),
    Dates {
        days: Scaling,
        with_time: bool,
    },
}

/// What the network should give for each row.
pub(super) enum Answers {
    Classes(Vec<i64>),
    Standardized(Vec<f32>),
}

impl Answers {
    pub fn batch(&self, rows: &[usize]) -> Result<Tensor> {
        fn pick<T: Copy>(all: &[T], rows: &[usize]) -> Result<Vec<T>> {
            crate::host::collect(rows.iter().map(|&row| all[row]))
        }
        match self {
            Self::Classes(all) => Tensor::from_slice(&pick(all, rows)?, rows.len()),
            Self::Standardized(all) => Tensor::from_slice(&pick(all, rows)?, [rows.len(), 1]),
        }
    }
}

/// `column` has no missing values, and `train` lists the rows that may be measured.
pub(super) fn fit(
    column: Column,
    task: Option<Task>,
    train: &[usize],
) -> Result<(Target, Answers)> {
    let name = column.field.name.clone();
    let (values, answers) = match (&column.field.kind, task) {
        (Kind::Categories(labels), Some(Task::Regress)) => {
            // Numbers with leading zeros were taken for codes.
            let finite = |label: &String| label.parse::<f64>().ok().filter(|x| x.is_finite());
            let numbers = labels.iter().map(finite);
            let Some(numbers) = numbers.collect::<Option<Vec<f64>>>() else {
                bail!(Argument, "column {name:?} holds text, not numbers")
            };
            let values = Vec::from_iter(column.values.iter().map(|&code| numbers[code as usize]));
            let (scaling, answers) = standardize(&values, train);
            (Values::Numbers(scaling), answers)
        }
        (Kind::Categories(labels), _) => {
            let codes = column.values.iter().map(|&code| code as i64).collect();
            (Values::Classes(labels.clone()), Answers::Classes(codes))
        }
        (_, Some(Task::Classify)) => classes(&column),
        (Kind::Numbers { .. }, None) if is_few(&column.values) => classes(&column),
        (Kind::Numbers { .. }, _) => {
            let (scaling, answers) = standardize(&column.values, train);
            (Values::Numbers(scaling), answers)
        }
        (Kind::Dates { .. }, _) => {
            let (days, answers) = standardize(&column.values, train);
            let with_time = column.values.iter().any(|days| days.fract() != 0.0);
            (Values::Dates { days, with_time }, answers)
        }
    };
    if let Values::Classes(classes) = &values {
        let count = classes.len();
        ensure!(
            (2..=MAX_CLASSES).contains(&count),
            Argument,
            "the target {name:?} needs 2 to {MAX_CLASSES} different values, and has {count}"
        );
    }
    Ok((Target { column: name, values }, answers))
}

fn distinct(values: &[f64]) -> Vec<f64> {
    let mut distinct = values.to_vec();
    distinct.sort_unstable_by(f64::total_cmp);
    distinct.dedup();
    distinct
}

fn is_few(values: &[f64]) -> bool {
    let are_whole = values.iter().all(|value| value.fract() == 0.0 && value.abs() < 1e15);
    are_whole && distinct(values).len() <= FEW.min(values.len() / 2)
}

fn classes(column: &Column) -> (Values, Answers) {
    let distinct = distinct(&column.values);
    let spelling = |&value: &f64| {
        let at = column.spellings.partition_point(|(other, _)| *other < value);
        match column.spellings.get(at) {
            Some((found, spelling)) if *found == value => spelling.clone(),
            _ => alloc::format!("{value}"),
        }
    };
    let class = |value: &f64| distinct.partition_point(|other| other < value) as i64;
    let codes = column.values.iter().map(class).collect();
    (Values::Classes(distinct.iter().map(spelling).collect()), Answers::Classes(codes))
}

fn standardize(values: &[f64], train: &[usize]) -> (Scaling, Answers) {
    let scaling = Scaling::standard(&Vec::from_iter(train.iter().map(|&row| values[row])));
    (scaling, Answers::Standardized(values.iter().map(|&value| scaling.apply(value)).collect()))
}
