//! What a column holds, judged from all of its cells, and then its values, cell by cell.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, HashMap};

use unicode_normalization::UnicodeNormalization;

use super::number::{DecimalMark, parse};
use super::schema::listing;
use super::{Column, Field};
use crate::Result;
use crate::error::{quoted, refuse};

/// How R, pandas, databases and spreadsheets write that there is no value.
#[rustfmt::skip]
const MISSING: [&str; 16] = [
    "", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null",
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!",
];

/// Counts of a column's cells.
#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    texts: usize,
    numbers: usize,
    /// Numbers that read only with a decimal point, and only with a decimal comma.
    points: usize,
    commas: usize,
}

impl Census {
    pub fn count(&mut self, cell: &str) {
        let point = parse(cell, DecimalMark::Point).is_some();
        let comma = parse(cell, DecimalMark::Comma).is_some();
        self.numbers += usize::from(point || comma);
        self.texts += usize::from(!point && !comma && !MISSING.contains(&cell));
        self.points += usize::from(point && !comma);
        self.commas += usize::from(comma && !point);
    }

    pub fn is_numeric(&self) -> bool {
        self.numbers >= self.texts.max(1)
    }

    pub fn decimal_mark(&self) -> Option<DecimalMark> {
        match self.points.cmp(&self.commas) {
            Ordering::Greater => Some(DecimalMark::Point),
            Ordering::Less => Some(DecimalMark::Comma),
            Ordering::Equal => (self.points > 0).then_some(DecimalMark::Point),
        }
    }
}

impl<'a> std::iter::Sum<&'a Self> for Census {
    fn sum<I: Iterator<Item = &'a Self>>(columns: I) -> Self {
        columns.fold(Self::default(), |all, one| Self {
            texts: all.texts + one.texts,
            numbers: all.numbers + one.numbers,
            points: all.points + one.points,
            commas: all.commas + one.commas,
        })
    }
}

pub(super) struct Builder {
    /// The column's place in the file.
    pub position: usize,
    column: Column,
    kind: Kind,
}

enum Kind {
    Numbers {
        mark: Option<DecimalMark>,
        separator: u8,
    },
    /// Each spelling so far, with a provisional code and a count.
    NewCategories(HashMap<String, (usize, usize)>),
    /// The code of each category, under its own spelling and its folded one.
    KnownCategories(HashMap<String, usize>),
}

impl Builder {
    fn new(position: usize, name: &str, categories: Option<Vec<String>>, kind: Kind) -> Self {
        let field = Field { name: name.into(), categories };
        Self { position, column: Column { field, values: Vec::new() }, kind }
    }

    pub fn numbers(position: usize, name: &str, mark: Option<DecimalMark>, separator: u8) -> Self {
        Self::new(position, name, None, Kind::Numbers { mark, separator })
    }

    pub fn new_categories(position: usize, name: &str) -> Self {
        Self::new(position, name, None, Kind::NewCategories(HashMap::new()))
    }

    pub fn known_categories(position: usize, name: &str, known: &[String]) -> Self {
        let folded = known.iter().map(|label| fold(label)).zip(0..);
        let codes = folded.chain(known.iter().cloned().zip(0..)).collect();
        Self::new(position, name, Some(known.into()), Kind::KnownCategories(codes))
    }

    pub fn quoted_name(&self) -> String {
        quoted(&self.column.field.name)
    }

    pub fn push(&mut self, cell: &str) -> Result<()> {
        if MISSING.contains(&cell) {
            let spelling = if cell.is_empty() { String::new() } else { format!(" ({cell})") };
            refuse!("the value is missing{spelling}; fill it in or remove the row");
        }
        self.column.values.push(match &mut self.kind {
            Kind::Numbers { mark, separator } => number(cell, *mark, *separator)?,
            Kind::NewCategories(seen) => {
                let next = seen.len();
                let (code, count) = match seen.get_mut(cell) {
                    Some(known) => known,
                    None => seen.entry(cell.into()).or_insert((next, 0)),
                };
                *count += 1;
                *code as f64
            }
            Kind::KnownCategories(codes) => {
                match codes.get(cell).or_else(|| codes.get(&fold(cell))) {
                    Some(&code) => code as f64,
                    None => {
                        let known =
                            self.column.field.categories.iter().flatten().map(String::as_str);
                        refuse!("{} is not one of its categories: {}", quoted(cell), listing(known))
                    }
                }
            }
        });
        Ok(())
    }

    /// Merges the spellings of each category under the commonest, and sorts the categories, so
    /// that codes do not depend on the order of the rows.
    pub fn finish(mut self) -> Column {
        let Kind::NewCategories(seen) = self.kind else { return self.column };
        let mut final_codes = vec![0.0; seen.len()];
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (spelling, (code, count)) in seen {
            groups.entry(fold(&spelling)).or_default().push((Reverse(count), spelling, code));
        }
        let mut categories = Vec::new();
        for spellings in groups.into_values() {
            spellings.iter().for_each(|&(.., code)| final_codes[code] = categories.len() as f64);
            categories.extend(spellings.into_iter().min().map(|(_, commonest, _)| commonest));
        }
        self.column.values.iter_mut().for_each(|code| *code = final_codes[*code as usize]);
        self.column.field.categories = Some(categories);
        self.column
    }
}

fn number(cell: &str, mark: Option<DecimalMark>, separator: u8) -> Result<f64> {
    let Some(value) = parse(cell, mark.unwrap_or(DecimalMark::Point)) else {
        match super::number::is_number(cell) {
            true => refuse!("{} has another decimal mark than the rest", quoted(cell)),
            false => refuse!("{} is not a number, and this is a column of numbers", quoted(cell)),
        }
    };
    // Where nothing shows the mark, 1.234 is taken as it stands, except between the semicolons
    // that go with decimal commas.
    if mark.is_none()
        && (separator == b';' || cell.contains(','))
        && let Some(other) = parse(cell, DecimalMark::Comma).filter(|&other| other != value)
    {
        refuse!(
            "{} may be {value} or {other}; save the numbers without thousands separators, or \
             with other than three decimals",
            quoted(cell)
        );
    }
    if !(value as f32).is_finite() {
        refuse!("{} is too large for an f32", quoted(cell));
    }
    Ok(value)
}

/// What the spellings of one category share: letter case, width and a final period do not count.
/// In codes of one or two letters case does count, as in the genotypes `Aa` and `aa`.
fn fold(label: &str) -> String {
    let plain: String = label.nfkc().collect();
    let folded = plain.strip_suffix('.').unwrap_or(&plain).to_lowercase();
    if folded.chars().count() > 2 || folded == "no" { folded } else { plain }
}
