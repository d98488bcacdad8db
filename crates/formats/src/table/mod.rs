//! CSV tables as spreadsheets save them, read into columns of numbers and of categories.
//!
//! `sheet` finds the separator and the header. A first pass over the rows decides what each
//! column holds, and a second reads it, so that one stray cell is reported as that.

mod column;
mod number;
mod schema;
mod sheet;
mod writer;

use std::path::Path;

use column::{Builder, Census};
pub use number::DecimalMark;
pub use schema::{Field, Schema, find_name, loosen};
use sheet::Sheet;
pub use writer::Writer;

use crate::error::{quoted, refuse};
use crate::{Result, read_file, text};

/// What the caller knows of a table beforehand.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Read just these columns, in this order and with these categories, and ignore the rest.
    pub schema: Option<Schema>,
    /// Columns that hold categories even if they look like numbers.
    pub categorical: Vec<String>,
    /// Columns that are not read unless the schema has them, so their cells may hold anything.
    pub ignored: Vec<String>,
    /// The decimal mark, for a file whose own numbers do not show it.
    pub decimal_mark: Option<DecimalMark>,
}

/// Columns of equal length, with no missing values. There is at least one row and one column.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// The columns, in the order of the schema or else of the file.
    pub columns: Vec<Column>,
}

/// One column of a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// Its name and its categories.
    pub field: Field,
    /// A number for each row, finite even as an `f32`, or the position of the row's category.
    pub values: Vec<f64>,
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
        let sheet = Sheet::find(&text, options.schema.as_ref())?;
        let mut builders = builders(&sheet, options)?;
        if builders.is_empty() {
            refuse!("no column is left to read");
        }
        sheet.for_each_row(|row| {
            builders.iter_mut().try_for_each(|builder| {
                let pushed = builder.push(sheet::cell(row, builder.position));
                pushed
                    .map_err(|error| error.within(format_args!("column {}", builder.quoted_name())))
            })
        })?;
        Ok(Self { columns: builders.into_iter().map(Builder::finish).collect() })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, |column| column.values.len())
    }

    /// What it takes to read more rows in the same way.
    pub fn schema(&self) -> Schema {
        Schema { fields: self.columns.iter().map(|column| column.field.clone()).collect() }
    }
}

/// The first pass: a builder for each column that is wanted.
fn builders(sheet: &Sheet<'_>, options: &Options) -> Result<Vec<Builder>> {
    let mut censuses = vec![Census::default(); sheet.names.len()];
    let mut rows = 0;
    sheet.for_each_row(|row| {
        rows += 1;
        if row.len() == 1 && sheet.names.iter().skip(1).any(|name| !name.is_empty()) {
            refuse!("{} has no separator, so it is not a row of the table", quoted(&row[0]));
        }
        for (position, cell) in sheet::cells(row).enumerate().filter(|(_, cell)| !cell.is_empty()) {
            match sheet.names.get(position) {
                Some(name) if !name.is_empty() => censuses[position].count(cell),
                // pandas and R write row labels in a first column with no name.
                Some(_) if position == 0 => {}
                _ => refuse!(
                    "cell {}, {}, has no column name above it; name the column, or put quotes \
                     around cells that hold the separator",
                    position + 1,
                    quoted(cell)
                ),
            }
        }
        Ok(())
    })?;
    if rows == 0 {
        refuse!("the table has a header but no rows");
    }

    let names = schema::Names::new(sheet.names.iter().map(String::as_str));
    for name in options.categorical.iter().chain(&options.ignored) {
        censuses[names.find(name)?] = Census::default();
    }
    let ignored =
        options.ignored.iter().map(|name| names.find(name)).collect::<Result<Vec<_>>>()?;
    let whole_file = censuses.iter().filter(|census| census.is_numeric()).sum::<Census>();
    let mark = |position: usize| {
        let shown = censuses[position].decimal_mark().or(whole_file.decimal_mark());
        options.decimal_mark.or(shown)
    };
    let numbers =
        |position, name: &str| Builder::numbers(position, name, mark(position), sheet.separator);
    match &options.schema {
        Some(schema) => (schema.fields.iter())
            .map(|Field { name, categories }| {
                let position = names.find(name)?;
                Ok(match categories {
                    Some(known) => Builder::known_categories(position, name, known),
                    None => numbers(position, name),
                })
            })
            .collect(),
        None => (sheet.names.iter().enumerate())
            .filter(|(position, name)| !name.is_empty() && !ignored.contains(position))
            .map(|(position, name)| {
                names.find(name)?;
                Ok(match censuses[position].is_numeric() {
                    true => numbers(position, name),
                    false => Builder::new_categories(position, name),
                })
            })
            .collect(),
    }
}
