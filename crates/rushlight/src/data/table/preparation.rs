//! What was learnt from a table's training rows, and applying it to any rows.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use rushlight_formats::table::{Column, format_date};
use serde::{Deserialize, Serialize};

use super::features::{Feature, Features};
use super::fit::{Input, LARGEST, Scaling};
use super::notes;
use super::target::{Answers, Target, Values};
use crate::context::op;
use crate::data::Lazy;
use crate::error::{bail, ensure};
use crate::io::{CsvOptions, Schema, Table};
use crate::{DType, Error, ErrorKind, Result, Tensor};

const VERSION: u64 = 1;

/// How a table's rows become a network's inputs, and how its outputs are read.
///
/// A row's *raw values* are those of the [`schema`](Self::schema)'s columns in order: a number as it
/// stands, a date as days since 1970, and categories one-hot. A missing value is NaN, and a new
/// category is all zeros. Its *inputs* are those, each with an offset and a scale taken off.
#[derive(Clone, Debug, PartialEq)]
pub struct Preparation {
    pub(super) schema: Schema,
    pub(super) inputs: Vec<Input>,
    pub(super) features: Vec<Feature>,
    pub(super) target: Target,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    schema: serde_json::Value,
    inputs: Vec<Input>,
    features: Vec<Feature>,
    target: Target,
}

impl Preparation {
    /// The columns that the inputs come from.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// How many inputs a row has.
    pub fn width(&self) -> usize {
        self.inputs.len()
    }

    /// The layer that takes the inputs, on the current device.
    #[track_caller]
    pub fn features(&self) -> Result<Features> {
        op("features", || Features::new(&self.features, self.width()))
    }

    /// The name of the column that is predicted.
    pub fn target(&self) -> &str {
        &self.target.column
    }

    /// The target's classes as the table spelt them, or `None` if it is a quantity.
    pub fn classes(&self) -> Option<&[String]> {
        match &self.target.values {
            Values::Classes(classes) => Some(classes),
            Values::Numbers(_) | Values::Dates { .. } => None,
        }
    }

    fn target_scaling(&self) -> Option<Scaling> {
        match self.target.values {
            Values::Classes(_) => None,
            Values::Numbers(scaling) | Values::Dates { days: scaling, .. } => Some(scaling),
        }
    }

    /// For a quantity, its mean and deviation: an output stands for `mean + deviation · output`.
    pub fn target_units(&self) -> Option<(f64, f64)> {
        self.target_scaling().map(|scaling| (scaling.offset, scaling.scale))
    }

    /// If the target holds dates, the one that is this many `days` after the start of 1970.
    pub fn target_date(&self, days: f64) -> Option<String> {
        let Values::Dates { with_time, .. } = self.target.values else { return None };
        format_date(days, with_time)
    }

    /// `options`, set to read new rows for [`inputs`](Self::inputs).
    pub fn csv_options(&self, options: CsvOptions) -> CsvOptions {
        options.schema(&self.schema).target(self.target()).allow_missing(true)
    }

    /// What the user should know of new rows: their missing values and new categories.
    pub fn notes(&self, table: &Table) -> Vec<String> {
        let columns = || table.columns().iter().map(|column| &column.0);
        notes::gaps(columns()).into_iter().chain(columns().filter_map(notes::unseen)).collect()
    }

    /// The f32 inputs of each row of a table that was read with [`csv_options`](Self::csv_options).
    /// They are scaled in f64, and made a batch at a time.
    #[track_caller]
    pub fn inputs(&self, table: Table) -> Result<Lazy<Tensor>> {
        op("inputs", || {
            let same = table.schema().columns().eq(self.schema.columns());
            ensure!(same, Argument, "the table has other columns; read it with `csv_options`");
            // Each column is freed once it has been copied as f32.
            crate::host::expect_room(table.rows().saturating_mul(size_of::<f64>()))?;
            let count = table.rows();
            let rows = self.rows(table.into_columns().collect());
            Ok(Lazy::new(count, move |positions| rows.batch(positions)))
        })
    }

    pub(super) fn examples(&self, columns: Vec<Column>, answers: Answers) -> Lazy {
        let count = columns[0].values.len();
        let rows = self.rows(columns);
        Lazy::new(count, move |positions| Ok((rows.batch(positions)?, answers.batch(positions)?)))
    }

    fn rows(&self, columns: Vec<Column>) -> Rows {
        let mut first = 0;
        let mut sources = Vec::new();
        for column in columns {
            let categories = column.field.categories().map(<[String]>::len);
            let scaling = self.inputs[first].scaling;
            let scale = |&value: &f64| scaling.apply(value);
            sources.push((categories, column.values.iter().map(scale).collect()));
            first += categories.unwrap_or(1);
        }
        Rows { sources, width: first }
    }

    /// f32, unless that could not hold the raw values of the inputs; and the same for the target.
    pub fn raw_dtypes(&self) -> (DType, DType) {
        let dtype = |wide| if wide { DType::F64 } else { DType::F32 };
        let inputs = self.inputs.iter().any(Input::needs_f64);
        (dtype(inputs), dtype(self.target_scaling().is_some_and(Scaling::needs_f64)))
    }

    /// [`inputs`](Self::inputs) as tensor ops on `[batch, width]` raw values, for an exported model.
    #[track_caller]
    pub fn scale_raw(&self, raw: &Tensor) -> Result<Tensor> {
        op("scale_raw", || {
            raw.expect_float()?;
            let constants = |part: fn(&Input) -> f64| {
                let values = Vec::from_iter(self.inputs.iter().map(part));
                // Rounded here, so that a model in f32 holds nothing wider.
                if raw.dtype() == DType::F64 {
                    Tensor::from_slice(&values, values.len())
                } else {
                    let rounded: Vec<f32> = values.iter().map(|&value| value as f32).collect();
                    Tensor::from_slice(&rounded, rounded.len())
                }
            };
            let offsets = constants(|input| input.scaling.offset)?;
            let scaled = raw.try_sub(offsets)?.try_div(constants(|input| input.scaling.scale)?)?;
            // By comparisons, since runtimes differ on the greater of a number and NaN.
            Ok(scaled.cast(DType::F32)?.map(|x| x.abs().gt(LARGEST).select(x.sign() * LARGEST, x)))
        })
    }

    /// As JSON, which every later release reads. Its `inputs` say what each raw value is.
    pub fn to_json(&self) -> String {
        let stored = Stored {
            version: VERSION,
            schema: serde_json::from_str(&self.schema.to_json()).unwrap_or_default(),
            inputs: self.inputs.clone(),
            features: self.features.clone(),
            target: self.target.clone(),
        };
        serde_json::to_string(&stored).unwrap_or_default()
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    #[track_caller]
    pub fn from_json(text: &str) -> Result<Self> {
        let damaged =
            |error| Error::new(ErrorKind::Format, format!("the preparation is damaged: {error}"));
        op("from_json", || {
            let json: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
            let version = &json["version"];
            if *version != VERSION {
                bail!(
                    Unsupported,
                    "the preparation has version {version}, and only {VERSION} is known"
                );
            }
            let Stored { schema, inputs, features, target, .. } =
                serde_json::from_value(json).map_err(damaged)?;
            let schema = Schema::from_json(&schema.to_string())?;
            let spans = Vec::from_iter(schema.columns().map(|(_, all)| all.map_or(1, <[_]>::len)));
            let whole = spans.iter().sum::<usize>() == inputs.len()
                && !spans.contains(&0)
                && features.iter().all(|feature| feature.input < inputs.len());
            ensure!(whole, Format, "the preparation is damaged: its inputs are not its columns'");
            Ok(Self { schema, inputs, features, target })
        })
    }
}

/// A table's scaled values, by column. One-hot rows can be far larger, so only a batch has them.
struct Rows {
    /// With the number of categories, if the values are codes.
    sources: Vec<(Option<usize>, Vec<f32>)>,
    width: usize,
}

impl Rows {
    fn batch(&self, positions: &[usize]) -> Result<Tensor> {
        let mut matrix = Vec::new();
        let rows = positions.len();
        let width = self.width;
        let fits = matrix.try_reserve_exact(rows.saturating_mul(width)).is_ok();
        ensure!(fits, OutOfMemory, "out of memory: cannot hold {rows} rows of {width} inputs");
        for &position in positions {
            for (categories, values) in &self.sources {
                let value = values[position];
                match *categories {
                    None => matrix.push(value),
                    Some(count) if value.is_nan() => matrix.resize(matrix.len() + count, value),
                    Some(count) => {
                        matrix.extend((0..count).map(|code| f32::from(code as f32 == value)))
                    }
                }
            }
        }
        Tensor::from_slice(&matrix, [rows, width])
    }
}
