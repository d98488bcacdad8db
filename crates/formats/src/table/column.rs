//! A column's values, cell by cell.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use csv::StringRecord;
use unicode_normalization::UnicodeNormalization;

use super::census::{is_missing, is_no_number};
use super::date::{self, DateOrder};
use super::number::{self, DecimalMark};
use super::schema::listing;
use super::{Column, Field, Kind, UNSEEN, sheet, totals};
use crate::Result;
use crate::error::{quoted, refuse};

/// How many spellings of gaps, or new categories, a message would show.
const EXAMPLES: usize = 3;
/// The most different numbers whose spellings are kept.
const MAX_SPELLINGS: usize = 4096;

pub(super) struct Builder {
    /// The column's place in the file.
    position: usize,
    pub column: Column,
    mark: Option<DecimalMark>,
    separator: u8,
    allow_missing: bool,
    /// The code of each known category, under its own spelling and its folded one; or while they
    /// are discovered, a provisional code for each spelling.
    codes: HashMap<String, usize>,
    discovers: bool,
    /// Whether `NA` and the like are categories.
    declared: bool,
    /// By the number's bits.
    spellings: Option<HashMap<u64, String>>,
    /// The rows in which this column says `Total` or the like.
    pub total_labels: Vec<(usize, totals::Label)>,
}

impl Builder {
    pub fn new(
        position: usize,
        field: Field,
        mark: Option<DecimalMark>,
        separator: u8,
        allow_missing: bool,
    ) -> Self {
        let known = field.categories().unwrap_or_default();
        let folded = known.iter().map(|label| fold(label)).zip(0..);
        let codes = folded.chain(known.iter().cloned().zip(0..)).collect();
        let column = Column {
            field,
            values: Vec::new(),
            gaps: Vec::new(),
            unseen: Vec::new(),
            spellings: Vec::new(),
        };
        Self {
            position,
            column,
            mark,
            separator,
            allow_missing,
            codes,
            discovers: false,
            declared: false,
            spellings: None,
            total_labels: Vec::new(),
        }
    }

    /// For a column that no schema describes: its categories are whatever it holds.
    pub fn discover(&mut self, declared_categorical: bool, is_target: bool) {
        self.discovers = true;
        self.declared = declared_categorical;
        self.spellings = (is_target && self.allow_missing).then(HashMap::new);
    }

    pub fn push(&mut self, row: &StringRecord) -> Result<()> {
        let cell = sheet::cell(row, self.position);
        let value = match self.column.field.kind {
            Kind::Categories(_) => self.category(cell),
            _ => self.quantity(cell),
        };
        let name = &self.column.field.name;
        let value = value.map_err(|error| error.within(format_args!("column {}", quoted(name))))?;
        crate::region::push(&mut self.column.values, value)
    }

    fn gap(&mut self, cell: &str) -> Result<f64> {
        if !self.allow_missing {
            let spelling = if cell.is_empty() { String::new() } else { format!(" ({cell})") };
            refuse!(
                "the value is missing{spelling}; fill it in, or use `CsvOptions::allow_missing`"
            );
        }
        if !cell.is_empty() {
            note(&mut self.column.gaps, cell);
        }
        Ok(f64::NAN)
    }

    fn category(&mut self, cell: &str) -> Result<f64> {
        if self.discovers
            && let Some(label) = totals::Label::of(cell)
        {
            self.total_labels.push((self.column.values.len(), label));
        }
        if let Some(&code) = self.codes.get(cell) {
            return Ok(code as f64);
        }
        let is_word = cell.starts_with(char::is_alphabetic);
        if is_missing(cell) && !(self.declared && is_word) {
            return self.gap(cell);
        }
        if self.discovers {
            let code = self.codes.len();
            self.codes.insert(cell.into(), code);
            return Ok(code as f64);
        }
        if let Some(&code) = self.codes.get(&fold(cell)) {
            return Ok(code as f64);
        }
        if !self.allow_missing {
            let known = self.column.field.categories().unwrap_or_default();
            let known = listing(known.iter().map(String::as_str));
            refuse!("{} is not one of its categories: {known}", quoted(cell));
        }
        note(&mut self.column.unseen, cell);
        Ok(UNSEEN)
    }

    fn quantity(&mut self, cell: &str) -> Result<f64> {
        let (value, what, gap) = match &self.column.field.kind {
            Kind::Dates { order } => (read_date(cell, *order)?, "date", None),
            Kind::Numbers { gap } => {
                (read_number(cell, self.mark, self.separator)?, "number", gap.as_deref())
            }
            Kind::Categories(_) => (None, "number", None),
        };
        if let Some(value) = value {
            self.note_spelling(value, cell);
            return Ok(value);
        }
        if totals::Label::of(cell).is_some() {
            self.total_labels.push((self.column.values.len(), totals::Label::Certain));
            return Ok(f64::NAN);
        }
        if is_no_number(cell) || gap == Some(cell) {
            return self.gap(cell);
        }
        let cell = quoted(cell);
        if self.discovers {
            refuse!(
                "{cell} is not a {what}, and this is a column of {what}s; mend it, or use \
                 `CsvOptions::categorical` or `CsvOptions::ignore` for the column"
            );
        }
        refuse!("{cell} is not a {what}, and this is a column of {what}s")
    }

    fn note_spelling(&mut self, value: f64, cell: &str) {
        let Some(spellings) = &mut self.spellings else { return };
        // Adding zero makes -0 and 0 one number.
        spellings.entry((value + 0.0).to_bits()).or_insert_with(|| cell.into());
        if spellings.len() > MAX_SPELLINGS {
            self.spellings = None;
        }
    }

    /// The column without the rows at `totals`.
    pub fn finish(mut self, totals: &[usize]) -> Column {
        totals::remove(&mut self.column.values, totals);
        let spellings = self.spellings.into_iter().flatten();
        self.column.spellings =
            spellings.map(|(bits, text)| (f64::from_bits(bits), text)).collect();
        self.column.spellings.sort_by(|a, b| a.0.total_cmp(&b.0));
        if self.discovers && self.column.field.categories().is_some() {
            let categories = settle_categories(self.codes, &mut self.column.values);
            self.column.field.kind = Kind::Categories(categories);
        }
        self.column
    }
}

/// Merges the spellings of each category under the commonest, and sorts the categories, so that
/// codes do not depend on the order of the rows.
fn settle_categories(codes: HashMap<String, usize>, values: &mut [f64]) -> Vec<String> {
    let mut counts = vec![0usize; codes.len()];
    for code in values.iter().filter(|code| !code.is_nan()) {
        counts[*code as usize] += 1;
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (spelling, code) in codes.into_iter().filter(|&(_, code)| counts[code] > 0) {
        groups.entry(fold(&spelling)).or_default().push((Reverse(counts[code]), spelling, code));
    }
    let mut final_codes = vec![0.0; counts.len()];
    let mut categories = Vec::new();
    for spellings in groups.into_values() {
        for &(.., code) in &spellings {
            final_codes[code] = categories.len() as f64;
        }
        categories.extend(spellings.into_iter().min().map(|(_, commonest, _)| commonest));
    }
    for code in values.iter_mut().filter(|code| !code.is_nan()) {
        *code = final_codes[*code as usize];
    }
    categories
}

fn note(examples: &mut Vec<String>, cell: &str) {
    if examples.len() < EXAMPLES && !examples.iter().any(|example| example == cell) {
        examples.push(cell.into());
    }
}

/// `None` if the cell is no number at all.
fn read_number(cell: &str, mark: Option<DecimalMark>, separator: u8) -> Result<Option<f64>> {
    let Some(value) = number::parse(cell, mark.unwrap_or(DecimalMark::Point)) else {
        if number::is_number(cell) {
            refuse!("{} has another decimal mark than the rest", quoted(cell));
        }
        return Ok(None);
    };
    // Where nothing shows the mark, 1.234 is taken as it stands, except between the semicolons
    // that go with decimal commas.
    if mark.is_none()
        && (separator == b';' || cell.contains(','))
        && let Some(other) = number::parse(cell, DecimalMark::Comma).filter(|&other| other != value)
    {
        refuse!(
            "{} may be {value} or {other}; say which with `CsvOptions::decimal_comma`",
            quoted(cell)
        );
    }
    if !(value as f32).is_finite() {
        refuse!("{} is too large for an f32", quoted(cell));
    }
    Ok(Some(value))
}

/// `None` if the cell is no date at all.
fn read_date(cell: &str, order: Option<DateOrder>) -> Result<Option<f64>> {
    let Some(readings) = date::parse(cell) else { return Ok(None) };
    let value = match order {
        Some(DateOrder::DayFirst) => readings.day_first,
        Some(DateOrder::MonthFirst) => readings.month_first,
        None if readings.day_first == readings.month_first => readings.day_first,
        None => refuse!(
            "{} may start with the day or the month; say which with `CsvOptions::day_first`",
            quoted(cell)
        ),
    };
    if value.is_none() {
        refuse!("{} has its day and month in another order than the rest", quoted(cell));
    }
    Ok(value)
}

/// What the spellings of one category share: letter case, width and a final period do not count.
/// In codes of one or two letters case does count, as in the genotypes `Aa` and `aa`.
pub(super) fn fold(label: &str) -> String {
    let plain: String = if label.is_ascii() { label.into() } else { label.nfkc().collect() };
    let folded = plain.strip_suffix('.').unwrap_or(&plain).to_lowercase();
    if folded.chars().count() > 2 || folded == "no" { folded } else { plain }
}
