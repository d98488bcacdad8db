//! Predictions as CSV or JSON, a line for each row of the input.

use std::io::{self, BufWriter, Write};

use rushlight::io::CsvWriter;
use serde_json::{Map, Value, json};

use super::Lines;
use crate::output::Output;
use crate::trained::{Model, text};

/// An f32 has about this many digits, and a number is given to as many of its target's deviation.
const DIGITS: i32 = 7;
const OWN_KEYS: [&str; 3] = ["prediction", "probabilities", "row"];

pub enum Prediction {
    /// With each class's probability, if they were asked for.
    Class(usize, Vec<f64>),
    Number(f64),
}

impl Prediction {
    pub fn new(model: &Model, scores: &[f32], with_probabilities: bool) -> Self {
        if model.description.classes.is_none() {
            let units =
                model.preparation.as_ref().and_then(|preparation| preparation.target_units());
            return Self::Number(match units {
                Some((mean, deviation)) => {
                    rounded(mean + deviation * f64::from(scores[0]), deviation)
                }
                None => shortest(scores[0]),
            });
        }
        let best =
            (0..scores.len()).fold(0, |best, i| if scores[i] > scores[best] { i } else { best });
        if !with_probabilities {
            return Self::Class(best, Vec::new());
        }
        let odds =
            Vec::from_iter(scores.iter().map(|&score| f64::from(score - scores[best]).exp()));
        let sum: f64 = odds.iter().sum();
        Self::Class(best, odds.iter().map(|odd| shortest((odd / sum) as f32)).collect())
    }
}

/// Through text, so that an f32 keeps its own few digits.
fn shortest(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(value.into())
}

fn rounded(value: f64, deviation: f64) -> f64 {
    let above = (value.abs() / deviation).log10().ceil().clamp(0.0, 10.0) as i32;
    format!("{value:.*e}", (DIGITS - 1 + above) as usize).parse().unwrap_or(value)
}

pub struct Report<'a> {
    pub model: &'a Model,
    pub lines: Lines,
    pub predictions: Vec<Prediction>,
    pub probabilities: bool,
}

impl Report<'_> {
    pub fn write(&self, output: Output) -> io::Result<()> {
        let out = BufWriter::new(io::stdout().lock());
        if output.json { self.json(out) } else { self.csv(out) }
    }

    /// Each line's row, if it has one, and its example, unless it is empty.
    fn order(&self) -> Vec<(Option<usize>, Option<usize>)> {
        let mut order = Vec::new();
        for example in 0..self.predictions.len() {
            order.push((self.lines.rows.get(example).copied(), Some(example)));
        }
        for &row in &self.lines.empty_rows {
            order.push((Some(row), None));
        }
        order.sort();
        order
    }

    /// The names of the copied columns, which must not hide ours.
    fn kept_names(&self) -> Vec<String> {
        let name = |(name, _): &(String, _)| {
            if OWN_KEYS.contains(&name.as_str()) { format!("input_{name}") } else { name.clone() }
        };
        self.lines.kept.iter().map(name).collect()
    }

    fn number(&self, value: f64) -> Value {
        let date =
            self.model.preparation.as_ref().and_then(|preparation| preparation.target_date(value));
        date.map_or(json!(value), Value::String)
    }

    fn json(&self, mut out: impl Write) -> io::Result<()> {
        let labels = self.model.labels();
        let names = self.kept_names();
        let classes = self.model.description.classes.as_deref().unwrap_or_default();
        for (row, example) in self.order() {
            let (prediction, probabilities) = match example.map(|at| &self.predictions[at]) {
                Some(Prediction::Class(best, chances)) => {
                    let by_class =
                        labels.iter().cloned().zip(chances.iter().map(|chance| json!(chance)));
                    (classes[*best].clone(), Value::Object(Map::from_iter(by_class)))
                }
                Some(&Prediction::Number(value)) => (self.number(value), Value::Null),
                None => (Value::Null, Value::Null),
            };
            let mut line = json!({ "prediction": prediction });
            if let Some(row) = row {
                line["row"] = json!(row);
            }
            if self.probabilities {
                line["probabilities"] = probabilities;
            }
            for (name, (_, cells)) in names.iter().zip(&self.lines.kept) {
                line[name] = json!(example.map_or("", |at| &cells[at]));
            }
            writeln!(out, "{line}")?;
        }
        out.flush()
    }

    fn csv(&self, out: impl Write) -> io::Result<()> {
        let mut table = CsvWriter::new(out);
        let labels = self.model.labels();
        let mut header = self.kept_names();
        header.push("prediction".into());
        if self.probabilities {
            header.extend(labels.iter().map(|label| format!("probability_{label}")));
        }
        table.row(&header)?;
        for (_, example) in self.order() {
            let Some(at) = example else {
                table.row(vec![""; header.len()])?;
                continue;
            };
            let mut cells =
                Vec::from_iter(self.lines.kept.iter().map(|(_, cells)| cells[at].clone()));
            match &self.predictions[at] {
                Prediction::Class(best, chances) => {
                    cells.push(labels[*best].clone());
                    cells.extend(chances.iter().map(|chance| json!(chance).to_string()));
                }
                &Prediction::Number(value) => cells.push(text(&self.number(value))),
            }
            table.row(cells)?;
        }
        table.finish()
    }
}
