//! What is known of a CSV file beforehand.

use rushlight_formats::table::{self, DateOrder, DecimalMark};

use super::Schema;

/// What is known of a CSV file beforehand. By default, nothing.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CsvOptions(pub(super) table::Options);

impl CsvOptions {
    /// Reads just these columns, wherever they stand, with these categories.
    pub fn schema(mut self, schema: &Schema) -> Self {
        self.0.schema = Some(schema.0.clone());
        self
    }

    /// Reads a column as categories even if it looks like numbers or dates. `NA` is then one too.
    pub fn categorical(mut self, column: &str) -> Self {
        self.0.categorical.push(column.into());
        self
    }

    /// Leaves a column unread, so that it may have gaps or stray cells.
    pub fn ignore(mut self, column: &str) -> Self {
        self.0.ignored.push(column.into());
        self
    }

    /// Reads a missing value as NaN, and a category that the schema lacks as -1, where otherwise
    /// either is an error. [`prepare`](crate::data::table::prepare) takes such a table.
    pub fn allow_missing(mut self, allow: bool) -> Self {
        self.0.allow_missing = allow;
        self
    }

    /// Names the column that [`prepare`](crate::data::table::prepare) is to predict, in place of the
    /// last. With [`allow_missing`](Self::allow_missing), its labels keep their spelling, as in `007`.
    pub fn target(mut self, column: &str) -> Self {
        self.0.target = Some(column.into());
        self
    }

    /// Also keeps a column's cells as they are spelt, for [`Table::kept`](super::Table::kept).
    pub fn keep(mut self, column: &str) -> Self {
        self.0.kept.push(column.into());
        self
    }

    /// Says whether a row names the columns, for a file that does not show that. With no header,
    /// they are called `1`, `2` and so on.
    pub fn header(mut self, header: bool) -> Self {
        self.0.header = Some(header);
        self
    }

    /// Says whether `01/02/2024` is in February, for a file whose other dates do not show that.
    pub fn day_first(mut self, day_first: bool) -> Self {
        self.0.date_order =
            Some(if day_first { DateOrder::DayFirst } else { DateOrder::MonthFirst });
        self
    }

    /// Says whether `1,234` is a fraction, for a file whose other numbers do not show that.
    pub fn decimal_comma(mut self, comma: bool) -> Self {
        self.0.decimal_mark = Some(if comma { DecimalMark::Comma } else { DecimalMark::Point });
        self
    }
}
