//! Telling the user what was done to a table: a line for each kind of thing, never for each row.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use rushlight_formats::table::{Column, UNSEEN};

/// How many columns a line names.
const SHOWN: usize = 30;

/// Which columns have missing values, if any do.
pub(super) fn gaps<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Option<String> {
    let describe = |column: &Column| {
        let count = column.values.iter().filter(|value| value.is_nan()).count();
        (count > 0)
            .then(|| format!("{count} in {:?}{}", column.field.name, spellings(&column.gaps)))
    };
    let parts = Vec::from_iter(columns.into_iter().filter_map(describe));
    (!parts.is_empty()).then(|| format!("filled in missing values: {}", listed(&parts)))
}

/// Which categories of a column are new, if any are.
pub(super) fn unseen(column: &Column) -> Option<String> {
    let count = column.values.iter().filter(|&&code| code == UNSEEN).count();
    (!column.unseen.is_empty()).then(|| {
        format!(
            "{:?} has categories that training did not see{}, in {}; the other columns decide there",
            column.field.name,
            spellings(&column.unseen),
            counted(count, "row")
        )
    })
}

/// Examples in brackets, or nothing.
pub(super) fn spellings(examples: &[String]) -> String {
    let quoted = Vec::from_iter(
        examples.iter().map(|text| format!("{:?}", String::from_iter(text.chars().take(40)))),
    );
    if quoted.is_empty() { String::new() } else { format!(" ({})", quoted.join(", ")) }
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn listed(parts: &[String]) -> String {
    match parts.split_at_checked(SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => parts.join(", "),
    }
}
