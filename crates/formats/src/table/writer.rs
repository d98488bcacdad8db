//! Writes CSV in which text stays text when a spreadsheet opens it.

use std::io::{self, Write};

/// Writes comma-separated rows. Its errors are the system's, so that a closed pipe can be told.
#[derive(Debug)]
pub struct Writer<W: Write>(csv::Writer<W>);

impl<W: Write> Writer<W> {
    /// Starts a table.
    pub fn new(out: W) -> Self {
        Self(csv::WriterBuilder::new().flexible(true).from_writer(out))
    }

    /// Writes a row. Text that a spreadsheet would run as a formula gets an apostrophe in front;
    /// numbers, negative ones too, and bare signs are left alone.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
        let cells = cells.into_iter().map(|cell| defuse(cell.as_ref()));
        self.0.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    /// Writes out what is buffered.
    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn defuse(cell: &str) -> String {
    const STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    // Signs alone, as in the labels `+` and `--`, have nothing to compute.
    if cell.parse().is_ok_and(f64::is_finite) || cell.chars().all(|c| matches!(c, '+' | '-')) {
        return cell.into();
    }
    // A spreadsheet that expects another separator starts a new cell after each of these.
    let pieces = cell.split_inclusive([';', '\t', '\n', '\r']).flat_map(|piece| {
        let start = piece.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        [if start.starts_with(STARTS) { "'" } else { "" }, piece]
    });
    pieces.collect()
}
