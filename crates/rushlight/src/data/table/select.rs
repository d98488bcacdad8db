//! Which rows and columns of a table are worth learning from.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::cmp::Reverse;

use rushlight_formats::table::{Column, Kind, UNSEEN};

use super::notes::{counted, listed, spellings};

/// Up to this many different texts are categories, even in a short table.
const FEW: usize = 12;
/// The commonest categories of a column that are told apart.
const MAX_CATEGORIES: usize = 1024;

/// Takes out the rows that have no target.
pub(super) fn drop_unlabelled(
    target: &mut Column,
    columns: &mut [Column],
    notes: &mut Vec<String>,
) {
    let labelled = Vec::from_iter(target.values.iter().map(|value| !value.is_nan()));
    let skipped = labelled.iter().filter(|&&has| !has).count();
    if skipped == 0 {
        return;
    }
    let rows = counted(skipped, "row");
    let name = &target.field.name;
    let mut note = format!("skipped {rows} with no {name:?}{}", spellings(&target.gaps));
    if let Some(gap) = target.gaps.iter().find(|gap| !["", "?"].contains(&gap.as_str())) {
        note += &format!("; if {gap} is a class, use `CsvOptions::categorical` for the column");
    }
    notes.push(note);
    for column in columns.iter_mut().chain([target]) {
        let mut kept = labelled.iter();
        column.values.retain(|_| kept.next() == Some(&true));
        keep_commonest(column, usize::MAX);
    }
}

/// Takes out the columns that are blank or that only identify a row, unless they are `declared` to
/// be categories; and forgets the rarest categories of the rest.
pub(super) fn drop_unlearnable(
    columns: &mut Vec<Column>,
    declared: &[String],
    notes: &mut Vec<String>,
) {
    let mut leave_out = |why: &str, test: &dyn Fn(&Column) -> bool| {
        let dropped = columns.extract_if(.., |column| test(column));
        let names = Vec::from_iter(dropped.map(|column| format!("{:?}", column.field.name)));
        if !names.is_empty() {
            notes.push(format!("left out {}: {why}", listed(&names)));
        }
    };
    leave_out("every cell is missing", &|column| present(column).next().is_none());
    leave_out("ids or free text that seldom repeats", &|column| {
        !declared.contains(&column.field.name) && identifies(column)
    });
    for column in columns {
        if column.field.categories().is_some_and(|all| all.len() > MAX_CATEGORIES) {
            let name = &column.field.name;
            notes.push(format!(
                "only the {MAX_CATEGORIES} commonest categories of {name:?} are told apart"
            ));
            keep_commonest(column, MAX_CATEGORIES);
        }
    }
}

fn present(column: &Column) -> impl Iterator<Item = f64> {
    column.values.iter().copied().filter(|value| !value.is_nan())
}

fn identifies(column: &Column) -> bool {
    let rows = present(column).count();
    match &column.field.kind {
        Kind::Categories(all) => {
            all.len() > FEW.max(rows / 2) || (all.len() == rows && rows > FEW / 2)
        }
        // A count or a time may be as unique, so it takes the name too.
        Kind::Numbers { .. } if is_id_name(&column.field.name) => {
            let mut values = Vec::from_iter(present(column));
            values.sort_unstable_by(f64::total_cmp);
            values.dedup();
            values.len() > FEW.max(rows / 2) && values.iter().all(|value| value.fract() == 0.0)
        }
        _ => false,
    }
}

/// `id`, `customer_id`, `Customer ID` and `PassengerId`, but not `paid` or `ACID`.
fn is_id_name(name: &str) -> bool {
    let last = name.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    let before = last.strip_suffix("Id").or(last.strip_suffix("ID"));
    last.eq_ignore_ascii_case("id")
        || before.is_some_and(|before| before.ends_with(char::is_lowercase))
        || name == "Unnamed: 0"
}

/// Forgets the categories that no row has, and all but the `most` commonest.
fn keep_commonest(column: &mut Column, most: usize) {
    let Kind::Categories(labels) = &mut column.field.kind else { return };
    let mut counts = vec![0usize; labels.len()];
    for code in column.values.iter().filter(|&&code| code >= 0.0) {
        counts[*code as usize] += 1;
    }
    let mut kept = Vec::from_iter((0..labels.len()).filter(|&code| counts[code] > 0));
    kept.sort_by_key(|&code| Reverse(counts[code]));
    kept.truncate(most);
    kept.sort_unstable();
    *labels = kept.iter().map(|&code| labels[code].clone()).collect();
    for code in column.values.iter_mut().filter(|code| **code >= 0.0) {
        *code = kept.binary_search(&(*code as usize)).map_or(UNSEEN, |new| new as f64);
    }
}
