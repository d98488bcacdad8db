//! Writing CSV.

use std::io::Write;

use rushlight_formats::table;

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
