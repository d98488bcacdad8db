//! Preparing a [`Table`] for a network, as `rushlight train` does. Feature `csv`.
//!
//! [`prepare`] skips the rows with no target, leaves out identifiers, holds rows out for testing,
//! and measures the rest. Its [`Preparation`] then reads any new rows alike, so save it with the model.
//!
//! ```
//! use rushlight::data::table::{self, PrepareOptions};
//! use rushlight::io::{CsvOptions, Table};
//! use rushlight::prelude::*;
//!
//! let text = "size,soil,kind\n1,clay,short\n?,sand,tall\n8,,tall\n2,sand,short\n9,clay,tall\n";
//! let options = CsvOptions::default().allow_missing(true).target("kind");
//! let rows = Table::from_csv_bytes(text.as_bytes(), options)?;
//! let prepared = table::prepare(rows, PrepareOptions::default())?;
//! assert_eq!((prepared.train.len(), prepared.test.len()), (4, 1));
//!
//! let (preparation, features) = (&prepared.preparation, prepared.preparation.features()?);
//! let head = nn::Linear::new(features.width(), 2)?;
//! let model = nn::sequential![features, head];
//!
//! let options = preparation.csv_options(CsvOptions::default());
//! let new = Table::from_csv_bytes(b"soil,size\npeat,7\n", options)?;
//! assert_eq!(model.forward(&preparation.inputs(new)?.all()?)?.shape(), [1, 2]);
//! # Ok::<(), rushlight::Error>(())
//! ```

mod features;
mod fit;
mod notes;
mod preparation;
mod select;
mod target;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

pub use features::Features;
pub use preparation::Preparation;
pub use target::Task;

use super::{Dataset, Lazy, TensorDataset};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::io::{Schema, Table};
use crate::{Device, Result, Tensor};

/// The fewest rows that leave one for testing.
const MIN_ROWS: usize = 5;

/// How [`prepare`] takes the target and splits the rows.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct PrepareOptions {
    task: Option<Task>,
    test_share: f64,
    seed: u64,
}

impl Default for PrepareOptions {
    fn default() -> Self {
        Self { task: None, test_share: 0.2, seed: 0 }
    }
}

impl PrepareOptions {
    /// By default, text is classified, and so are up to 12 different whole numbers that average two
    /// rows or more each. Other numbers are regressed.
    pub fn task(self, task: Task) -> Self {
        Self { task: Some(task), ..self }
    }

    /// The share of the rows that is held out: 0.2 by default.
    pub fn test_share(self, test_share: f64) -> Self {
        Self { test_share, ..self }
    }

    /// Settles which rows are held out: 0 by default.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}

/// What [`prepare`] makes of a table.
#[derive(Debug)]
#[non_exhaustive]
pub struct Prepared {
    /// What was learnt from the training rows.
    pub preparation: Preparation,
    /// An example is one of [`Preparation::inputs`], and an i64 class or a standardised f32 `[1]`.
    pub train: Lazy,
    /// The rows that were held out.
    pub test: Lazy,
    /// What was filled in, skipped or left out, for the user to read.
    pub notes: Vec<String>,
}

/// Prepares to predict the table's [target](crate::io::CsvOptions::target), or else its last
/// column. Neither the order of the other columns nor their offsets and scales matter.
#[track_caller]
pub fn prepare(mut table: Table, options: PrepareOptions) -> Result<Prepared> {
    op("table::prepare", || {
        let [_, .., last] = table.columns() else {
            bail!(
                Argument,
                "the table needs a column to predict, and at least one other; its separator must \
                 be a comma, a semicolon, a tab, a bar, or spaces with none inside a cell"
            )
        };
        let name = String::from(table.target().unwrap_or(last.name()));
        let mut target = table.remove(&name)?.0;
        table.sort_columns();

        // Fitting works on a few copies of one column at a time, and keeps each column again as f32.
        let bytes_a_row = 8 * size_of::<f64>() + table.columns().len() * size_of::<f32>();
        crate::host::expect_room(table.rows().saturating_mul(bytes_a_row))?;

        let mut notes = Vec::new();
        let unnamed_width = table.schema().0.unnamed_width;
        let declared = table.declared();
        if let Some(width) = unnamed_width {
            notes.push(format!("there is no header, so the columns are called 1 to {width}"));
        }
        let mut columns = Vec::from_iter(table.into_columns());
        select::drop_unlabelled(&mut target, &mut columns, &mut notes);
        let rows = target.values.len();
        let name = &target.field.name;
        ensure!(
            rows >= MIN_ROWS,
            Argument,
            "the table has {rows} rows with a value of {name:?}, and training needs at least {MIN_ROWS}"
        );
        select::drop_unlearnable(&mut columns, &declared, &mut notes);
        notes.extend(notes::gaps(&columns));

        let [train, test] = split(rows, options)?;
        let (target, answers) = target::fit(target, options.task, &train)?;
        let (inputs, features) = fit::columns(&columns, &train);
        if features.is_empty() {
            let why = String::from_iter(notes.iter().flat_map(|note| ["; ", note]));
            bail!(Argument, "no column that varies is left to learn from{why}");
        }
        let fields = columns.iter().map(|column| column.field.clone()).collect();
        let schema = Schema(rushlight_formats::table::Schema { fields, unnamed_width });
        let preparation = Preparation { schema, inputs, features, target };
        let examples = preparation.examples(columns, answers);
        let train = examples.clone().subset(train)?;
        let test = examples.subset(test)?;
        Ok(Prepared { preparation, train, test, notes })
    })
}

/// The positions of the training rows and of the test rows.
fn split(rows: usize, options: PrepareOptions) -> Result<[Vec<usize>; 2]> {
    let share = options.test_share;
    ensure!((0.0..1.0).contains(&share), Argument, "cannot hold out a share of {share}");
    Device::cpu().scope(|| {
        let all = TensorDataset::new(Tensor::arange(rows)?)?;
        let [train, test] = all.random_split([1.0 - share, share], options.seed)?;
        let positions = |part: Lazy<Tensor>| -> Result<Vec<usize>> {
            Ok(part.all()?.to_vec::<i64>()?.into_iter().map(|row| row as usize).collect())
        };
        Ok([positions(train)?, positions(test)?])
    })
}
