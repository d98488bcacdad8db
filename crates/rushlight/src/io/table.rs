//! Tables from CSV files, and from there to tensors.

use alloc::string::String;
use alloc::vec::Vec;
use std::io::Write;
use std::path::Path;

use rushlight_formats::table::{self, DecimalMark};

use super::file_error;
use crate::context::op;
use crate::error::ensure;
use crate::{Error, ErrorKind, Result, Tensor};

/// The most categories that become one-hot features. More are nearly always names or free text.
const MAX_ONE_HOT: usize = 4096;

/// Named columns of numbers and of categories, read from CSV as spreadsheets save it.
///
/// The separator, the decimal mark and the header below any titles are found from the file. A
/// column that is mostly numbers is numeric, and any other holds categories. A stray or missing
/// value is an error that gives its row and column.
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
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    columns: Vec<Column>,
    rows: usize,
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
            table::Table::read(path.as_ref(), &options.0).map(Self::of).map_err(file_error)
        })
    }

    /// Reads a file's contents.
    #[track_caller]
    pub fn from_csv_bytes(bytes: &[u8], options: CsvOptions) -> Result<Self> {
        op("from_csv_bytes", || {
            table::Table::parse(bytes, &options.0).map(Self::of).map_err(file_error)
        })
    }

    fn of(table: table::Table) -> Self {
        Self { rows: table.rows(), columns: table.columns.into_iter().map(Column).collect() }
    }

    /// The number of rows below the header.
    pub fn rows(&self) -> usize {
        self.rows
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
        self.columns.sort_by_cached_key(|it| (table::loosen(it.name()), String::from(it.name())));
    }

    /// What [`CsvOptions::schema`] needs to read new rows into these same columns.
    pub fn schema(&self) -> Schema {
        Schema(table::Schema { fields: self.columns.iter().map(|it| it.0.field.clone()).collect() })
    }

    /// The f32 matrix of a row for each row. A column of categories becomes one-hot columns.
    #[track_caller]
    pub fn to_tensor(&self) -> Result<Tensor> {
        op("to_tensor", || {
            let span = |column: &Column| column.categories().map_or(1, <[_]>::len);
            for column in &self.columns {
                let (name, count) = (column.name(), span(column));
                ensure!(
                    count <= MAX_ONE_HOT,
                    Argument,
                    "column {name:?} has {count} different texts, and the limit for categories is \
                     {MAX_ONE_HOT}; remove it if it holds names or notes"
                );
            }
            let (rows, width) = (self.rows, self.columns.iter().map(span).sum::<usize>());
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
pub struct Column(table::Column);

impl Column {
    /// Its name, as the header or the schema spells it.
    pub fn name(&self) -> &str {
        &self.0.field.name
    }

    /// Its labels in alphabetical order, or `None` if it holds numbers.
    pub fn categories(&self) -> Option<&[String]> {
        self.0.field.categories.as_deref()
    }

    /// Each row's number, or its position among the [`categories`](Self::categories).
    pub fn values(&self) -> &[f64] {
        &self.0.values
    }

    /// The values as a vector: f32 for numbers, and i64 for categories.
    #[track_caller]
    pub fn to_tensor(&self) -> Result<Tensor> {
        let (values, rows) = (self.values().iter(), self.values().len());
        op("to_tensor", || match self.categories() {
            None => Tensor::from_slice(&values.map(|&x| x as f32).collect::<Vec<_>>(), rows),
            Some(_) => Tensor::from_slice(&values.map(|&x| x as i64).collect::<Vec<_>>(), rows),
        })
    }
}

/// A table's columns by name, with their categories. Save it with a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema(table::Schema);

impl Schema {
    /// Each column's name, and its categories unless it holds numbers.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&str, Option<&[String]>)> {
        self.0.fields.iter().map(|field| (&*field.name, field.categories.as_deref()))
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

/// What is known of a CSV file beforehand. By default, nothing.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CsvOptions(table::Options);

impl CsvOptions {
    /// Reads just these columns, wherever they stand, and refuses categories that are new.
    pub fn schema(mut self, schema: &Schema) -> Self {
        self.0.schema = Some(schema.0.clone());
        self
    }

    /// Reads a column as categories even if it looks like numbers.
    pub fn categorical(mut self, column: &str) -> Self {
        self.0.categorical.push(column.into());
        self
    }

    /// Leaves a column unread, so that it may have gaps or stray cells.
    pub fn ignore(mut self, column: &str) -> Self {
        self.0.ignored.push(column.into());
        self
    }

    /// Says whether `1,234` is a fraction, for a file whose other numbers do not show that.
    pub fn decimal_comma(mut self, comma: bool) -> Self {
        self.0.decimal_mark = Some(if comma { DecimalMark::Comma } else { DecimalMark::Point });
        self
    }
}

/// Writes CSV in which text never becomes a spreadsheet's formula.
#[derive(Debug)]
pub struct CsvWriter<W: Write>(table::Writer<W>);

impl<W: Write> CsvWriter<W> {
    /// Starts a table.
    pub fn new(out: W) -> Self {
        Self(table::Writer::new(out))
    }

    /// Writes a row. Text that starts as a formula does gets an apostrophe; numbers never do.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> std::io::Result<()> {
        self.0.row(cells)
    }

    /// Writes out what is buffered. Dropping the writer does so too, but hides any error.
    pub fn finish(self) -> std::io::Result<()> {
        self.0.finish()
    }
}
