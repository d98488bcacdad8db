//! Finds the table in a file: its separator, the names of its columns, and its rows.

use std::collections::BTreeMap;

use csv::{Reader, ReaderBuilder, StringRecord};

use super::Options;
use super::header::{self, Start};
use crate::error::refuse;
use crate::{Error, Result};

/// The rows that show a table's shape. The header must be in the first half of them.
const SAMPLE_ROWS: usize = 200;
pub(super) const MAX_COLUMNS: usize = 1 << 18;

pub(super) struct Sheet<'a> {
    text: &'a str,
    pub separator: u8,
    /// The header's cells. An empty one is a column with no name.
    pub names: Vec<String>,
    /// If the names are only the columns' numbers, the last of them.
    pub unnamed_width: Option<usize>,
    /// The number of the first row that may hold data.
    first_row: usize,
}

#[derive(Clone, Default)]
pub(super) struct Row {
    /// From 1, as a spreadsheet counts: an empty line is a row, and a line break in a cell is none.
    pub number: usize,
    pub cells: StringRecord,
}

impl<'a> Sheet<'a> {
    pub fn find(text: &'a str, options: &Options) -> Result<Self> {
        expect_no_other_format(text)?;
        // Excel obeys a first line such as `sep=;`, and does not show it.
        let (text, separator) = match *text.as_bytes() {
            [b's', b'e', b'p', b'=', separator @ ..128, b'\n', ..] => (&text[6..], separator),
            _ => (text, find_separator(text, options)),
        };
        let rows = sample(text, separator);
        if rows.is_empty() {
            refuse!("the file is empty");
        }
        if rows.iter().any(|row| row.cells.len() > MAX_COLUMNS) {
            refuse!("the table has more columns than the limit of {MAX_COLUMNS}");
        }
        let known_width = options.schema.as_ref().and_then(|schema| schema.unnamed_width);
        let (first_row, below) = match header::find(&rows, options)? {
            Start::Header(at) if known_width.is_none() => {
                let names = names(&rows[at].cells);
                let first_row = rows[at].number + 1;
                return Ok(Self { text, separator, names, unnamed_width: None, first_row });
            }
            Start::Header(at) => (rows[at].number + 1, &rows[at..]),
            Start::Data(at) => (rows[at].number, &rows[at..]),
        };
        let (names, whole) = header::numbered(width(below, known_width), options)?;
        Ok(Self { text, separator, names, unnamed_width: Some(whole), first_row })
    }

    /// Visits the rows of data with their numbers, and adds the number to any error. Returns the
    /// numbers of the rows of only separators that came before one of them.
    pub fn for_each_row(
        &self,
        mut visit: impl FnMut(usize, &StringRecord) -> Result<()>,
    ) -> Result<Vec<usize>> {
        let mut rows = Rows::new(self.text, self.separator);
        let mut blanks = Vec::new();
        let mut followed = 0;
        while rows.advance()? {
            let Row { number, cells } = &rows.row;
            if *number < self.first_row {
                continue;
            }
            if !is_blank(cells) {
                visit(*number, cells)
                    .map_err(|error| error.within(format_args!("row {number}")))?;
                followed = blanks.len();
            } else if cells.len() > 1 || rows.is_quoted() {
                blanks.push(*number);
            }
        }
        blanks.truncate(followed);
        Ok(blanks)
    }
}

/// Reads and numbers rows, into one buffer.
struct Rows<'a> {
    text: &'a str,
    reader: Reader<&'a [u8]>,
    separator: u8,
    row: Row,
    /// Where `row` starts in `text`.
    start: usize,
}

impl<'a> Rows<'a> {
    fn new(text: &'a str, separator: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true);
        let reader = builder.from_reader(text.as_bytes());
        Self { text, reader, separator, row: Row::default(), start: 0 }
    }

    /// Whether there was another row.
    fn advance(&mut self) -> Result<bool> {
        let before = self.reader.position().byte() as usize;
        let found = self.reader.read_record(&mut self.row.cells);
        if !found.map_err(|error| Error::new(error.to_string()))? {
            return Ok(false);
        }
        let empty_lines =
            self.text.as_bytes()[before..].iter().take_while(|&&byte| byte == b'\n').count();
        self.start = before + empty_lines;
        self.row.number += empty_lines + 1;
        let is_last = self.reader.position().byte() as usize == self.text.len();
        if is_last
            && self.row.cells.as_slice().contains('\n')
            && self.text[self.start..].matches('"').count() % 2 == 1
        {
            refuse!("row {}: a quote opens here and never closes", self.row.number);
        }
        // Spaces come in runs, to line columns up.
        if self.separator == b' ' {
            self.row.cells = self.row.cells.iter().filter(|cell| !cell.is_empty()).collect();
        }
        Ok(true)
    }

    /// `""` is how a table of one column writes an empty cell.
    fn is_quoted(&self) -> bool {
        self.text[self.start..].starts_with('"')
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

/// The first rows that hold anything. A fault among them is reported when they are read for good.
fn sample(text: &str, separator: u8) -> Vec<Row> {
    let mut rows = Rows::new(text, separator);
    let mut sample = Vec::new();
    while sample.len() < SAMPLE_ROWS && rows.advance().unwrap_or(true) {
        if !is_blank(&rows.row.cells) {
            sample.push(rows.row.clone());
        }
    }
    sample
}

fn names(header: &StringRecord) -> Vec<String> {
    let mut names = Vec::from_iter(cells(header).map(String::from));
    // Some exports write the header as a comment.
    if let Some(first) = names[0].strip_prefix("# ") {
        names[0] = first.into();
    }
    names
}

/// The commonest width, without columns that are empty throughout, unless they are `expected`.
fn width(rows: &[Row], expected: Option<usize>) -> usize {
    let width = commonest_width(rows.iter()).map_or(1, |(width, _)| width);
    let is_used = |position: &usize| rows.iter().any(|row| !cell(&row.cells, *position).is_empty());
    let used = (0..width).rfind(is_used).map_or(1, |last| last + 1);
    expected.map_or(used, |expected| expected.clamp(used, width))
}

/// A width, and how many rows have it.
fn commonest_width<'a>(rows: impl Iterator<Item = &'a Row>) -> Option<(usize, usize)> {
    let mut widths = BTreeMap::new();
    for row in rows {
        *widths.entry(row.cells.len()).or_insert(0) += 1;
    }
    widths.into_iter().max_by_key(|&(_, count)| count)
}

/// The separator that cuts the most rows to one width. A comma loses ties to all but a bar, since
/// it also occurs within numbers and names. Spaces occur anywhere, so they must cut every row alike.
fn find_separator(text: &str, options: &Options) -> u8 {
    let agreement = |separator: u8| {
        let rows = sample(text, separator);
        let cut = commonest_width(rows.iter().filter(|row| row.cells.len() > 1));
        (cut.map_or(0, |(_, count)| count), rows.len())
    };
    let scored = [b'|', b',', b';', b'\t'].map(|separator| (separator, agreement(separator).0));
    let (best, count) = scored.into_iter().max_by_key(|&(_, count)| count).unwrap_or((b',', 0));
    let wants_one_column = options.schema.as_ref().is_some_and(|schema| schema.fields.len() == 1);
    let (by_spaces, rows) = agreement(b' ');
    if by_spaces == rows && 2 * count < rows && !wants_one_column {
        return b' ';
    }
    if count > 0 { best } else { b',' }
}

/// JSON and markup have commas too, and would be read as a table of nonsense.
fn expect_no_other_format(text: &str) -> Result<()> {
    let start = String::from_iter(text.chars().filter(|c| !c.is_whitespace()).take(9));
    let starts = |forms: &[&str]| forms.iter().any(|form| start.to_lowercase().starts_with(form));
    let first_line = text.trim_start().lines().next().unwrap_or_default();
    let is_list = || serde_json::from_str::<Vec<serde_json::Value>>(first_line).is_ok();
    let format = if starts(&["{\"", "{'", "[{", "[["]) || (starts(&["["]) && is_list()) {
        "JSON"
    } else if starts(&["<!doctype", "<?xml", "<html", "<table"]) {
        "HTML or XML"
    } else {
        return Ok(());
    };
    refuse!("this is {format}, not a table; save it as CSV")
}
