//! CSV tables as spreadsheets save them, read into columns of numbers, dates and categories.
//!
//! `sheet` finds the separator, and `header` the names. In a first pass over the rows, a `census`
//! decides what each column holds. A second reads it, so that one stray cell is reported as that.

mod census;
mod column;
mod date;
mod header;
mod number;
mod plan;
mod schema;
mod sheet;
mod totals;
mod writer;

use std::path::Path;

use column::Builder;
pub use date::{DateOrder, format_date};
pub use number::DecimalMark;
pub use schema::{Field, Kind, Schema, find_name, loosen};
use sheet::Sheet;
pub use writer::Writer;

use crate::error::refuse;
use crate::region;
use crate::{Result, read_file, text};

/// The value of a cell whose category the schema lacks.
pub const UNSEEN: f64 = -1.0;

/// What the caller knows of a table beforehand.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Read just these columns, in this order and with these categories, and ignore the rest.
    pub schema: Option<Schema>,
    /// Columns that hold categories even if they look like numbers or dates.
    pub categorical: Vec<String>,
    /// Columns that are not read unless the schema has them, so their cells may hold anything.
    pub ignored: Vec<String>,
    /// Columns whose cells are also kept as they are spelt.
    pub kept: Vec<String>,
    /// The column to predict. A file with no header may lack it, if the schema does too.
    pub target: Option<String>,
    /// The decimal mark, for a file whose own numbers do not show it.
    pub decimal_mark: Option<DecimalMark>,
    /// The order of day and month, for a file whose own dates do not show it.
    pub date_order: Option<DateOrder>,
    /// Whether a row names the columns, for a file that does not show it.
    pub header: Option<bool>,
    /// Whether missing values and new categories are read, rather than refused.
    pub allow_missing: bool,
}

/// Columns of equal length. There is at least one row and one column.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// The columns, in the order of the schema or else of the file.
    pub columns: Vec<Column>,
    /// For a file with no header, how many columns it has.
    pub unnamed_width: Option<usize>,
    /// The name and the cells of each of [`Options::kept`].
    pub kept: Vec<(String, Vec<String>)>,
    /// Each row's number in a spreadsheet.
    pub row_numbers: Vec<usize>,
    /// The numbers of the rows of only separators that a row of data follows.
    pub blank_rows: Vec<usize>,
    /// The numbers of the rows that were left out as totals.
    pub total_rows: Vec<usize>,
}

/// One column of a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// Its name and its kind.
    pub field: Field,
    /// For each row: a number, days since 1970, or the position of its category or [`UNSEEN`]. A
    /// missing value is NaN, and any other is finite even as an `f32`.
    pub values: Vec<f64>,
    /// The first few spellings of missing values, other than an empty cell.
    pub gaps: Vec<String>,
    /// The first few categories that the schema lacks.
    pub unseen: Vec<String>,
    /// For a target of few enough numbers to be classes, each with its first spelling, in order.
    pub spellings: Vec<(f64, String)>,
}

impl Table {
    /// Reads a file.
    pub fn read(path: &Path, options: &Options) -> Result<Self> {
        Self::parse(&read_file(path)?, options).map_err(|error| error.in_file(path))
    }

    /// Reads a file's contents.
    pub fn parse(bytes: &[u8], options: &Options) -> Result<Self> {
        if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
            refuse!("this is a workbook or an archive; save the sheet as CSV");
        }
        let text = text::decode(bytes)?;
        let sheet = Sheet::find(&text, options)?;
        let mut builders = plan::builders(&sheet, options)?;
        if builders.is_empty() {
            refuse!("no column is left to read");
        }
        let mut kept = Vec::new();
        for name in &options.kept {
            kept.push((find_name(sheet.names.iter().map(String::as_str), name)?, Vec::new()));
        }

        let mut row_numbers = Vec::new();
        let blank_rows = sheet.for_each_row(|number, row| {
            region::push(&mut row_numbers, number)?;
            for (position, cells) in &mut kept {
                region::push(cells, String::from(sheet::cell(row, *position)))?;
            }
            builders.iter_mut().try_for_each(|builder| builder.push(row))
        })?;

        // With a schema, each row is a question, whatever it adds up to.
        let totals = totals::find(&builders, options.schema.is_none());
        let total_rows = totals.iter().map(|&row| row_numbers[row]).collect();
        if totals.len() == row_numbers.len() {
            refuse!("the table has no rows but totals");
        }
        totals::remove(&mut row_numbers, &totals);
        let finish = |builder: Builder| builder.finish(&totals);
        let name_cells = |(position, mut cells): (usize, Vec<String>)| {
            totals::remove(&mut cells, &totals);
            (sheet.names[position].clone(), cells)
        };
        Ok(Self {
            columns: builders.into_iter().map(finish).collect(),
            unnamed_width: sheet.unnamed_width,
            kept: kept.into_iter().map(name_cells).collect(),
            row_numbers,
            blank_rows,
            total_rows,
        })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.row_numbers.len()
    }

    /// What it takes to read more rows in the same way.
    pub fn schema(&self) -> Schema {
        let fields = self.columns.iter().map(|column| column.field.clone()).collect();
        Schema { fields, unnamed_width: self.unnamed_width }
    }
}
