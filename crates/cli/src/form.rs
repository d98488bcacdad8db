//! The flags that settle what a table's file leaves ambiguous.

use clap::{Args, ValueEnum};
use rushlight::io::CsvOptions;
use serde::{Deserialize, Serialize};

/// What the library's messages advise, and how the command's user does it.
const FLAGS: [(&str, &str); 8] = [
    ("`CsvOptions::header(true)`", "--header"),
    ("`CsvOptions::header(false)`", "--no-header"),
    ("`CsvOptions::decimal_comma`", "--decimal comma|point"),
    ("`CsvOptions::day_first`", "--dates day-first|month-first"),
    ("`CsvOptions::categorical`", "--categorical"),
    ("`CsvOptions::ignore`", "--ignore"),
    (", or use `CsvOptions::allow_missing`", ", since this run cannot"),
    ("`idx_split`", "--split"),
];

/// A checkpoint keeps this, so that resuming need not repeat it.
#[derive(Args, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Form {
    /// A table's first row is data, and its columns are called 1, 2 and so on
    #[arg(long)]
    pub no_header: bool,
    /// A table's first row names its columns, even if it looks like data
    #[arg(long, conflicts_with = "no_header")]
    pub header: bool,
    /// A table's decimal mark, if its numbers do not show it
    #[arg(long)]
    decimal: Option<DecimalMark>,
    /// How to read a date such as 01/02/2024, if the others do not show it
    #[arg(long, value_name = "ORDER")]
    dates: Option<DateOrder>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DecimalMark {
    Comma,
    Point,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl Form {
    pub fn options(self) -> CsvOptions {
        let mut options = CsvOptions::default();
        if self.header || self.no_header {
            options = options.header(self.header);
        }
        if let Some(mark) = self.decimal {
            options = options.decimal_comma(mark == DecimalMark::Comma);
        }
        if let Some(order) = self.dates {
            options = options.day_first(order == DateOrder::DayFirst);
        }
        options
    }

    /// With `earlier`'s settings where it has none.
    pub fn or(self, earlier: Self) -> Self {
        let Self { header, no_header, .. } =
            if self.header || self.no_header { self } else { earlier };
        let decimal = self.decimal.or(earlier.decimal);
        let dates = self.dates.or(earlier.dates);
        Self { no_header, header, decimal, dates }
    }
}

/// A message of the library's, with flags in place of its options.
pub fn with_flags(message: &str) -> String {
    FLAGS.iter().fold(message.into(), |message, (option, flag)| message.replace(option, flag))
}
