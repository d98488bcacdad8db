//! Tables from CSV files, and from there to tensors.

mod options;
mod writer;

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use std::path::Path;

pub use options::CsvOptions;
use rushlight_formats::table::{self, Kind};
pub use writer::CsvWriter;

use crate::context::op;
use crate::error::ensure;
use crate::files::file_error;
use crate::warning::warn;
use crate::{Error, ErrorKind, Result, Tensor};

/// The most categories that become one-hot features. More are nearly always names or free text.
const MAX_ONE_HOT: usize = 4096;
/// How many rows a warning lists, so that it fits a line.
const MAX_LISTED_ROWS: usize = 8;

/// Named columns of numbers, dates and categories, read from CSV as spreadsheets save it.
///
/// The separator, the decimal mark and the header below any titles are found from the file. A
/// column holds numbers or dates if most of its cells do, and otherwise categories. Rows of totals
/// are left out, with a warning. A stray value is an error that gives its row and column, and so is
/// a missing one unless [`CsvOptions::allow_missing`] is set.
///
/// ```
/// use rushlight::io::{CsvOptions, Table};
///
/// let text = "Fruit\n\nweight;colour;kind\n1,5;red;apple\n0,5;green;pear\n";
/// let mut table = Table::from_csv_bytes(text.as_bytes(), CsvOptions::default())?;
/// let labels = table.remove("Kind")?.to_tensor()?;
/// assert_eq!(labels.to_vec::<i64>()?, [0, 1]);
/// assert_eq!(table.to_tensor()?.to_vec::<f32>()?, [1.5, 0.0, 1.0, 0.5, 1.0, 0.0]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Table {
    columns: Vec<Column>,
    unnamed_width: Option<usize>,
    kept: Vec<(String, Vec<String>)>,
    row_numbers: Vec<usize>,
    empty_rows: Vec<usize>,
    options: table::Options,
}

/// Tables are equal if their values are, wherever those stood in the files.
impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.columns == other.columns && self.rows() == other.rows()
    }
}

impl Table {
    /// Reads a file.
    #[track_caller]
    pub fn read_csv(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_csv_with(path, CsvOptions::default())
    }

    /// Reads a file of which something is known beforehand.
    #[track_caller]
    pub fn read_csv_with(path: impl AsRef<Path>, options: CsvOptions) -> Result<Self> {
        op("read_csv", || {
            let table = table::Table::read(path.as_ref(), &options.0).map_err(file_error)?;
            Ok(Self::of(table, options))
        })
    }

    /// Reads a file's contents.
    #[track_caller]
    pub fn from_csv_bytes(bytes: &[u8], options: CsvOptions) -> Result<Self> {
        op("from_csv_bytes", || {
            let table = table::Table::parse(bytes, &options.0).map_err(file_error)?;
            Ok(Self::of(table, options))
        })
    }

    fn of(table: table::Table, options: CsvOptions) -> Self {
        let totals = &table.total_rows;
        if !totals.is_empty() {
            let numbers = Vec::from_iter(totals.iter().take(MAX_LISTED_ROWS).map(usize::to_string))
                .join(", ");
            let rows = if totals.len() > 1 { "rows" } else { "row" };
            let more = if totals.len() > MAX_LISTED_ROWS { " and more" } else { "" };
            warn(
                "totals",
                format_args!("left out {rows} {numbers}{more}, as a total of other rows"),
            );
        }
        let mut empty_rows = [table.blank_rows, table.total_rows].concat();
        empty_rows.sort_unstable();
        Self {
            columns: table.columns.into_iter().map(Column).collect(),
            unnamed_width: table.unnamed_width,
            kept: table.kept,
            row_numbers: table.row_numbers,
            empty_rows,
            options: options.0,
        }
    }

    /// The number of rows of data.
    pub fn rows(&self) -> usize {
        self.row_numbers.len()
    }

    /// Each row's number as a spreadsheet shows it, which counts titles, the header and empty lines.
    pub fn row_numbers(&self) -> &[usize] {
        &self.row_numbers
    }

    /// The numbers of the rows that are no data but take up a place in it: totals, and rows of only
    /// separators that have data below them.
    pub fn empty_rows(&self) -> &[usize] {
        &self.empty_rows
    }

    /// The name of each column of [`CsvOptions::keep`], and its cells as they are spelt.
    pub fn kept(&self) -> impl ExactSizeIterator<Item = (&str, &[String])> {
        self.kept.iter().map(|(name, cells)| (&**name, &**cells))
    }

    pub(crate) fn target(&self) -> Option<&str> {
        self.options.target.as_deref()
    }

    /// The names of the columns that were said to hold categories.
    pub(crate) fn declared(&self) -> Vec<String> {
        let found = self.options.categorical.iter().filter_map(|name| self.position(name).ok());
        found.map(|position| self.columns[position].name().into()).collect()
    }

    pub(crate) fn into_columns(self) -> impl Iterator<Item = table::Column> {
        self.columns.into_iter().map(|column| column.0)
    }

    /// The columns, at first in the order of the file or of its schema.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The column called `name`. Letter case, spaces and underscores matter only if two differ so.
    #[track_caller]
    pub fn column(&self, name: &str) -> Result<&Column> {
        op("column", || Ok(&self.columns[self.position(name)?]))
    }

    /// Takes out a column, such as the one to predict.
    #[track_caller]
    pub fn remove(&mut self, name: &str) -> Result<Column> {
        op("remove", || Ok(self.columns.remove(self.position(name)?)))
    }

    fn position(&self, name: &str) -> Result<usize> {
        let found = table::find_name(self.columns.iter().map(Column::name), name);
        found.map_err(|error| Error::new(ErrorKind::Argument, error))
    }

    /// Orders the columns by name, so that their order in the file no longer matters.
    pub fn sort_columns(&mut self) {
        self.columns.sort_by_cached_key(|column| {
            let name = column.name();
            (table::loosen(name), String::from(name))
        });
    }

    /// What [`CsvOptions::schema`] needs to read new rows into these same columns.
    pub fn schema(&self) -> Schema {
        let fields = self.columns.iter().map(|column| column.0.field.clone()).collect();
        Schema(table::Schema { fields, unnamed_width: self.unnamed_width })
    }

    /// The f32 matrix of a row for each row. A column of categories becomes one-hot columns.
    /// Missing values are an error; [`prepare`](crate::data::table::prepare) fills them in.
    #[track_caller]
    pub fn to_tensor(&self) -> Result<Tensor> {
        op("to_tensor", || {
            let span = |column: &Column| column.categories().map_or(1, <[_]>::len);
            for column in &self.columns {
                column.expect_whole()?;
                let name = column.name();
                let count = span(column);
                ensure!(
                    count <= MAX_ONE_HOT,
                    Argument,
                    "column {name:?} has {count} different texts, and the limit for categories is \
                     {MAX_ONE_HOT}; remove it if it holds names or notes"
                );
            }
            let rows = self.rows();
            let width = self.columns.iter().map(span).sum::<usize>();
            let mut matrix = Vec::new();
            let fits = matrix.try_reserve_exact(rows.saturating_mul(width)).is_ok();
            ensure!(
                fits,
                OutOfMemory,
                "out of memory: cannot hold {rows} rows of {width} features"
            );
            for row in 0..rows {
                for column in &self.columns {
                    let value = column.values()[row];
                    match column.categories() {
                        None => matrix.push(value as f32),
                        Some(all) => {
                            matrix.extend((0..all.len()).map(|i| f32::from(i == value as usize)))
                        }
                    }
                }
            }
            Tensor::from_slice(&matrix, [rows, width])
        })
    }
}

/// One column of a [`Table`].
#[derive(Clone, Debug, PartialEq)]
pub struct Column(pub(crate) table::Column);

impl Column {
    /// Its name, as the header or the schema spells it.
    pub fn name(&self) -> &str {
        &self.0.field.name
    }

    /// Its labels in alphabetical order, or `None` if it holds numbers or dates.
    pub fn categories(&self) -> Option<&[String]> {
        self.0.field.categories()
    }

    /// Whether its values are days since the start of 1970.
    pub fn is_date(&self) -> bool {
        matches!(self.0.field.kind, Kind::Dates { .. })
    }

    /// Each row's number or date, or its position among the [`categories`](Self::categories).
    pub fn values(&self) -> &[f64] {
        &self.0.values
    }

    /// The values as a vector: f32 for numbers, and i64 for categories.
    #[track_caller]
    pub fn to_tensor(&self) -> Result<Tensor> {
        let values = self.values().iter();
        let rows = self.values().len();
        op("to_tensor", || self.expect_whole())?;
        op("to_tensor", || match self.categories() {
            None => Tensor::from_slice(&crate::host::collect(values.map(|&x| x as f32))?, rows),
            Some(_) => Tensor::from_slice(&crate::host::collect(values.map(|&x| x as i64))?, rows),
        })
    }

    fn expect_whole(&self) -> Result<()> {
        ensure!(
            self.0.unseen.is_empty() && !self.values().iter().any(|value| value.is_nan()),
            Argument,
            "column {:?} has missing values or new categories; `data::table::prepare` takes those",
            self.name()
        );
        Ok(())
    }
}

/// A table's columns by name, with their categories. Save it with a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema(pub(crate) table::Schema);

impl Schema {
    /// Each column's name, and its categories unless it holds numbers or dates.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&str, Option<&[String]>)> {
        self.0.fields.iter().map(|field| (&*field.name, field.categories()))
    }

    /// As JSON, which every later release reads.
    pub fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    #[track_caller]
    pub fn from_json(text: &str) -> Result<Self> {
        op("from_json", || table::Schema::from_json(text).map(Self).map_err(file_error))
    }
}
