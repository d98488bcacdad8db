//! What a column holds, judged from all of its cells.

use std::cmp::Ordering;

use super::date::{self, DateOrder};
use super::number::{DecimalMark, parse};

/// How R, pandas, databases, spreadsheets and UCI's tables write that there is no value.
#[rustfmt::skip]
const MISSING: [&str; 19] = [
    "", "?", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N",
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!",
];
/// These say so among numbers and dates, in any letter case. Among texts they may be categories.
#[rustfmt::skip]
const NO_NUMBER: [&str; 16] = [
    "-", "--", "---", "–", "—", ".", "..", "*",
    "na", "n.a.", "n/a", "nan", "null", "none", "missing", "unknown",
];
/// So few different cells can be categories, whatever they look like.
const FEW: usize = 12;

pub(super) fn is_missing(cell: &str) -> bool {
    MISSING.contains(&cell)
}

pub(super) fn is_no_number(cell: &str) -> bool {
    is_missing(cell) || NO_NUMBER.iter().any(|mark| mark.eq_ignore_ascii_case(cell))
}

pub(super) enum Verdict {
    /// With the column's own word for a missing value, if it has one.
    Numbers(Option<String>),
    Dates,
    Categories,
}

/// Counts of a column's cells.
#[derive(Clone, Default)]
pub(super) struct Census {
    numbers: Tally,
    dates: usize,
    texts: Tally,
    /// Cells of [`NO_NUMBER`].
    doubtful: usize,
    /// Whether a number is spelt as only a code is: `007`, or longer than an `f64` holds.
    pub has_codes: bool,
    pub marks: Votes,
    pub orders: Votes,
}

/// A count, and the different cells until there are more than [`FEW`].
#[derive(Clone, Default)]
struct Tally {
    count: usize,
    kinds: Vec<String>,
}

impl Tally {
    fn add(&mut self, cell: &str) {
        self.count += 1;
        if self.kinds.len() <= FEW && !self.kinds.iter().any(|kind| kind == cell) {
            self.kinds.push(cell.into());
        }
    }
}

/// How many cells read only in the first of two ways, and how many only in the second.
#[derive(Clone, Copy, Default)]
pub(super) struct Votes([usize; 2]);

impl Votes {
    fn add(&mut self, first: bool, second: bool) {
        self.0[0] += usize::from(first && !second);
        self.0[1] += usize::from(second && !first);
    }

    pub fn join(self, other: Self) -> Self {
        Self([self.0[0] + other.0[0], self.0[1] + other.0[1]])
    }

    fn winner<T>(self, first: T, second: T) -> Option<T> {
        match self.0[0].cmp(&self.0[1]) {
            Ordering::Less => Some(second),
            _ => (self.0[0] > 0).then_some(first),
        }
    }

    pub fn decimal_mark(self) -> Option<DecimalMark> {
        self.winner(DecimalMark::Point, DecimalMark::Comma)
    }

    pub fn date_order(self) -> Option<DateOrder> {
        self.winner(DateOrder::DayFirst, DateOrder::MonthFirst)
    }
}

impl Census {
    pub fn count(&mut self, cell: &str) {
        let point = parse(cell, DecimalMark::Point).is_some();
        let comma = parse(cell, DecimalMark::Comma).is_some();
        if point || comma {
            self.numbers.add(cell);
            self.marks.add(point, comma);
            let long_or_padded = cell.len() > 15 || (cell.len() > 1 && cell.starts_with('0'));
            self.has_codes |= long_or_padded && cell.bytes().all(|byte| byte.is_ascii_digit());
        } else if is_no_number(cell) {
            self.doubtful += usize::from(!is_missing(cell));
        } else if let Some(readings) = date::parse(cell) {
            self.dates += 1;
            self.orders.add(readings.day_first.is_some(), readings.month_first.is_some());
        } else {
            self.texts.add(cell);
        }
    }

    /// In a column of numbers or dates, any other cell will be reported as stray.
    pub fn verdict(&self, allow_missing: bool) -> Verdict {
        let numbers = &self.numbers;
        let texts = &self.texts;
        if self.dates > 0 && self.dates >= 3 * (numbers.count + texts.count) {
            return Verdict::Dates;
        }
        let others = texts.count + self.dates;
        if numbers.count == 0 {
            let is_blank = others + self.doubtful == 0;
            return if is_blank { Verdict::Numbers(None) } else { Verdict::Categories };
        }
        // One word that recurs among many numbers, such as `refused`, stands for no value.
        if let [word] = &texts.kinds[..]
            && numbers.kinds.len() > FEW
            && !word.contains(char::is_numeric)
        {
            return Verdict::Numbers((allow_missing && texts.count > 1).then(|| word.clone()));
        }
        // `0`, `1`, `2` and `3+`; or tickets, of which a good part have letters.
        let few = numbers.kinds.len() + texts.kinds.len() <= FEW && texts.count > texts.kinds.len();
        let mixed = texts.kinds.len() > FEW && 10 * texts.count > numbers.count;
        if others > numbers.count || few || mixed {
            Verdict::Categories
        } else {
            Verdict::Numbers(None)
        }
    }
}
