//! Finds the table in a file: its separator, its header below any titles, and its rows.

use std::collections::BTreeMap;

use csv::{Reader, ReaderBuilder, StringRecord};

use super::number::is_number;
use super::schema::{Names, Schema};
use crate::error::refuse;
use crate::{Error, Result};

/// The rows that show a table's shape. The header must be in the first half of them.
const SAMPLE_ROWS: usize = 200;
const MAX_COLUMNS: usize = 1 << 18;

pub(super) struct Sheet<'a> {
    text: &'a str,
    pub separator: u8,
    /// The header's cells. An empty one is a column with no name.
    pub names: Vec<String>,
    /// Where the header starts in `text`.
    start: usize,
}

impl<'a> Sheet<'a> {
    pub fn find(text: &'a str, schema: Option<&Schema>) -> Result<Self> {
        // Excel obeys a first line such as `sep=;`.
        let (start, separator) = match *text.as_bytes() {
            [b's', b'e', b'p', b'=', separator @ ..128, b'\n', ..] => (6, separator),
            _ => (0, find_separator(text)),
        };
        let rows = sample(&text[start..], separator);
        if rows.iter().any(|row| row.len() > MAX_COLUMNS) {
            refuse!("the table has more columns than the limit of {MAX_COLUMNS}");
        }
        let known_header = schema.and_then(|schema| {
            rows.iter().find(|row| {
                let names = Names::new(cells(row));
                schema.fields.iter().all(|field| names.has(&field.name))
            })
        });
        let locate = |row| start + offset(row);
        let header = match known_header {
            Some(header) => header,
            None => find_header(&rows, |row| row_number(text, locate(row)))?,
        };
        // Some exports write the header as a comment.
        let names = cells(header).enumerate().map(|(position, name)| match position {
            0 => name.strip_prefix("# ").unwrap_or(name).into(),
            _ => name.into(),
        });
        Ok(Self { text, separator, names: names.collect(), start: locate(header) })
    }

    /// Visits the rows below the header that hold anything, and adds the row to any error.
    pub fn for_each_row(&self, mut visit: impl FnMut(&StringRecord) -> Result<()>) -> Result<()> {
        let text = &self.text[self.start..];
        let (mut reader, mut row) = (reader(text, self.separator), StringRecord::new());
        let mut next = |row: &mut _| match reader.read_record(row) {
            Ok(found) => Ok(found.then(|| reader.position().byte() as usize)),
            Err(error) => Err(Error::new(error.to_string())),
        };
        next(&mut row)?;
        while let Some(end) = next(&mut row)? {
            let swallows_lines = end == text.len() && row.as_slice().contains('\n');
            let visited = if swallows_lines && text[offset(&row)..].matches('"').count() % 2 == 1 {
                Err(Error::new("a quote opens here and never closes"))
            } else if is_blank(&row) {
                Ok(())
            } else {
                visit(&row)
            };
            let number = || row_number(self.text, self.start + offset(&row));
            visited.map_err(|error| error.within(format_args!("row {}", number())))?;
        }
        Ok(())
    }
}

/// A row's cells without their padding.
pub(super) fn cells(row: &StringRecord) -> impl Iterator<Item = &str> {
    row.iter().map(unpad)
}

/// One cell, which is empty if the row ends before it.
pub(super) fn cell(row: &StringRecord, position: usize) -> &str {
    row.get(position).map_or("", unpad)
}

fn unpad(padded: &str) -> &str {
    let cell =
        padded.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
    // After a space, the parser takes quotes for part of the cell.
    match cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if !padded.starts_with('"') => inner.trim(),
        _ => cell,
    }
}

fn is_blank(row: &StringRecord) -> bool {
    cells(row).all(str::is_empty)
}

fn reader(text: &str, separator: u8) -> Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

fn sample(text: &str, separator: u8) -> Vec<StringRecord> {
    let rows = reader(text, separator).into_records().map_while(Result::ok);
    rows.filter(|row| !is_blank(row)).take(SAMPLE_ROWS).collect()
}

fn offset(row: &StringRecord) -> usize {
    row.position().map_or(0, |position| position.byte() as usize)
}

/// Counts from 1, as editors and spreadsheets do. A record's offset precedes any empty lines.
fn row_number(text: &str, offset: usize) -> usize {
    let (before, after) = text.as_bytes().split_at(offset);
    let is_end = |byte: &&u8| **byte == b'\n';
    before.iter().filter(is_end).count() + after.iter().take_while(is_end).count() + 1
}

/// The separator that cuts the most rows to one width. A comma loses ties, since it also occurs
/// within numbers and names.
fn find_separator(text: &str) -> u8 {
    let agreement = |&separator: &u8| {
        let mut widths = BTreeMap::new();
        for row in sample(text, separator).iter().filter(|row| row.len() > 1) {
            *widths.entry(row.len()).or_insert(0) += 1;
        }
        widths.into_values().max()
    };
    let best = [b',', b';', b'\t'].into_iter().max_by_key(agreement);
    best.filter(|best| agreement(best).is_some()).unwrap_or(b',')
}

/// The first row that fills the columns which the rows further down fill. Titles do not.
fn find_header<'a>(
    rows: &'a [StringRecord],
    number: impl Fn(&'a StringRecord) -> usize,
) -> Result<&'a StringRecord> {
    let Some(width) = rows.iter().map(StringRecord::len).max() else {
        refuse!("the file is empty");
    };
    let body = &rows[rows.len() / 2..];
    let mostly = |position: usize, test: fn(&str) -> bool| {
        2 * body.iter().filter(|row| test(cell(row, position))).count() > body.len()
    };
    let used: Vec<_> = (0..width).filter(|&at| mostly(at, |cell| !cell.is_empty())).collect();
    let needs_name = |at: &&usize| **at > 0 || used.len() == 1;
    let is_full = |row| used.iter().filter(needs_name).all(|&at| !cell(row, at).is_empty());
    let Some(header) = rows.iter().find(|row| is_full(row)) else {
        refuse!("no row names all the columns; add a header");
    };

    let numbers: Vec<_> = cells(header).filter(|cell| is_number(cell)).collect();
    let counts_columns = numbers.len() > 2 && (0..).zip(&numbers).all(|(i, n)| n.parse() == Ok(i));
    let like_the_rest = used.iter().all(|&at| is_number(cell(header, at)) == mostly(at, is_number));
    if like_the_rest && !numbers.is_empty() && !counts_columns {
        let row = number(header);
        refuse!("row {row} looks like data, so it needs a header above it that names every column");
    }
    Ok(header)
}
