//! Rows that sum the others, as spreadsheets have at their foot. They are no examples of anything.

use std::collections::BTreeMap;

use super::Kind;
use super::column::Builder;

#[rustfmt::skip]
const WORDS: [&str; 14] = [
    "total", "totals", "subtotal", "sum", "average", "mean",
    "summe", "gesamt", "totale", "totaal", "итого", "合計", "合计", "总计",
];
/// Longer cells are sentences.
const LONGEST_LABEL: usize = 40;
/// The fewest numbers other than zero whose sum is no coincidence; and without a label.
const LEAST_ADDENDS: usize = 3;
const LEAST_UNLABELLED_ADDENDS: usize = 8;
/// A sum may be rounded by this share of itself.
const ROUNDING: f64 = 2e-3;

/// How surely a cell calls its row a total.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    /// As `North total` does, or `Total Recall`.
    Mention,
    /// `Total` alone, which could still be a category.
    Word,
    /// Either of those, where a number or a date belongs.
    Certain,
}

impl Label {
    pub fn of(cell: &str) -> Option<Self> {
        if cell.len() > LONGEST_LABEL {
            return None;
        }
        let is_total = |word: &str| {
            let lower = || word.chars().flat_map(char::to_lowercase);
            WORDS.iter().any(|known| known.len() == word.len() && known.chars().eq(lower()))
        };
        let words = || cell.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
        if !words().any(is_total) {
            return None;
        }
        let alone = words().all(|word| is_total(word) || word.eq_ignore_ascii_case("grand"));
        Some(if alone { Self::Word } else { Self::Mention })
    }
}

/// The positions of the totals, in order. Unless `by_sums`, only the certain ones.
pub(super) fn find(builders: &[Builder], by_sums: bool) -> Vec<usize> {
    let mut labels = BTreeMap::new();
    for &(row, label) in builders.iter().flat_map(|builder| &builder.total_labels) {
        let surest = labels.entry(row).or_insert(label);
        *surest = label.max(*surest);
    }
    if !by_sums {
        return labels.into_keys().collect();
    }
    let numeric =
        builders.iter().filter(|builder| matches!(builder.column.field.kind, Kind::Numbers { .. }));
    let columns = Vec::from_iter(numeric.map(|builder| &builder.column.values[..]));
    let rows = builders[0].column.values.len();

    // Labelled rows at the foot need no sums, if they are the only ones: they may hold averages.
    let at_foot = (0..rows).rev().take_while(|row| labels.get(row) >= Some(&Label::Word)).count();
    let only_at_foot =
        at_foot <= 2 && labels.values().filter(|&&label| label >= Label::Word).count() == at_foot;
    let mut whole = Sums::new(&columns);
    for row in (0..rows).filter(|row| !labels.contains_key(row)) {
        whole.add(row);
    }

    let mut totals = Vec::new();
    let mut group = Sums::new(&columns);
    for row in 0..rows {
        let is_total = match labels.get(&row) {
            Some(Label::Certain) => true,
            Some(Label::Word) if only_at_foot => true,
            Some(_) => {
                [&group, &whole].iter().any(|sums| sums.matching(row, 0.0, LEAST_ADDENDS) > 0)
            }
            None => {
                // Among many rows, one column alone may match by chance.
                let least_columns = if row == 0 || row == rows - 1 { 1 } else { 2 };
                whole.matching(row, 1.0, LEAST_UNLABELLED_ADDENDS) >= least_columns
            }
        };
        if is_total {
            totals.push(row);
            group = Sums::new(&columns);
        } else {
            group.add(row);
        }
    }
    totals
}

/// For each column of numbers, the sum of some rows, and how many were not zero.
struct Sums<'a> {
    columns: &'a [&'a [f64]],
    sums: Vec<(f64, usize)>,
}

impl<'a> Sums<'a> {
    fn new(columns: &'a [&'a [f64]]) -> Self {
        Self { columns, sums: vec![(0.0, 0); columns.len()] }
    }

    fn add(&mut self, row: usize) {
        for (column, (sum, addends)) in self.columns.iter().zip(&mut self.sums) {
            if !column[row].is_nan() && column[row] != 0.0 {
                *sum += column[row];
                *addends += 1;
            }
        }
    }

    /// How many numbers of `row` are these sums, in which the row itself was counted `own` times;
    /// or 0, if that is under half of them.
    fn matching(&self, row: usize, own: f64, least_addends: usize) -> usize {
        let mut numbers = 0;
        let mut matching = 0;
        for (column, &(sum, addends)) in self.columns.iter().zip(&self.sums) {
            let value = column[row];
            if !value.is_nan() && value != 0.0 {
                let near = (sum - own * value - value).abs() <= ROUNDING * value.abs();
                numbers += 1;
                matching += usize::from(near && addends >= least_addends);
            }
        }
        if 2 * matching >= numbers { matching } else { 0 }
    }
}

/// Takes out the items at `positions`, which are in order.
pub(super) fn remove<T>(items: &mut Vec<T>, positions: &[usize]) {
    let mut position = 0;
    items.retain(|_| {
        position += 1;
        positions.binary_search(&(position - 1)).is_err()
    });
}
