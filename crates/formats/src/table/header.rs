//! Finds the row that names the columns, or sees that none does.

use std::collections::HashMap;

use super::census::{is_missing, is_no_number};
use super::column::fold;
use super::number::{self, DecimalMark, is_number};
use super::schema::Names;
use super::sheet::{Row, cell, cells};
use super::{Kind, Options, Schema, date};
use crate::Result;
use crate::error::refuse;

/// Where the table starts among the rows of the sample.
pub(super) enum Start {
    Header(usize),
    Data(usize),
}

pub(super) fn find(rows: &[Row], options: &Options) -> Result<Start> {
    let unnamed = options.schema.as_ref().filter(|schema| schema.unnamed_width.is_some());
    if let (Some(schema), None, None | Some(true)) = (&options.schema, unnamed, options.header) {
        let names_all = |row: &Row| {
            let names = Names::new(cells(&row.cells));
            schema.fields.iter().all(|field| names.has(&field.name))
        };
        if let Some(header) = rows.iter().position(names_all) {
            return Ok(Start::Header(header));
        }
    }
    let first = first_full(rows);
    let row = rows[first].number;
    let is_header = match (options.header, unnamed) {
        (Some(told), _) => told,
        (None, Some(schema)) => names_quantities(&rows[first], schema),
        (None, None) if names_a_wanted_column(&rows[first], options) => true,
        (None, None) => match Evidence::of(&rows[first], &rows[first + 1..]).is_header() {
            Some(evident) => evident,
            None => refuse!(
                "row {row} may be a header or data; say which with `CsvOptions::header(true)` or \
                 `CsvOptions::header(false)`"
            ),
        },
    };
    if is_header {
        return Ok(Start::Header(first));
    }
    if options.schema.is_some() && unnamed.is_none() {
        refuse!("row {row} looks like data, so it needs a header above it that names every column");
    }

    // Rows of data with gaps may stand above the first full one. A title has a single cell.
    let filled = |row: &Row| cells(&row.cells).filter(|cell| !cell.is_empty()).count();
    let has_words = |above: &Row| Evidence::of(above, &rows[first..]).words_over_numbers > 0;
    let is_title = |row: &Row| filled(row) == 1 && (row.cells.len() == 1 || has_words(row));
    let start = rows[..first].iter().take_while(|row| is_title(row)).count();
    if options.header.is_none() && rows[start..first].iter().any(has_words) {
        refuse!(
            "row {row} looks like data, so it needs a header above it that names every column, or \
             no titles above it and `CsvOptions::header(false)`"
        );
    }
    Ok(Start::Data(start))
}

/// The first row that fills the columns which the rows further down fill. Titles do not.
fn first_full(rows: &[Row]) -> usize {
    let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    let body = &rows[rows.len() / 2..];
    let is_filled = |row: &Row, position: usize| !cell(&row.cells, position).is_empty();
    let mut used = Vec::from_iter(0..width);
    used.retain(|&at| 2 * body.iter().filter(|row| is_filled(row, at)).count() > body.len());
    // A column of row labels needs no name.
    if used.len() > 1 {
        used.retain(|&position| position > 0);
    }
    rows.iter().position(|row| used.iter().all(|&at| is_filled(row, at))).unwrap_or(0)
}

/// Whether the row has a name that the caller gave, and that is no column's number.
fn names_a_wanted_column(row: &Row, options: &Options) -> bool {
    let names = Names::new(cells(&row.cells));
    let is_position = |name: &str| name.parse().is_ok_and(|at: usize| at <= row.cells.len());
    let mut wanted = options.target.iter().chain(&options.categorical).chain(&options.ignored);
    wanted.any(|name| !is_position(name) && names.has(name))
}

/// Whether someone has put a header on rows like those that had none.
fn names_quantities(row: &Row, schema: &Schema) -> bool {
    let mut quantities =
        schema.fields.iter().filter(|field| !matches!(field.kind, Kind::Categories(_)));
    let is_gap = |cell: &str| {
        let own = |kind: &Kind| matches!(kind, Kind::Numbers { gap: Some(gap) } if gap == cell);
        is_no_number(cell) || schema.fields.iter().any(|field| own(&field.kind))
    };
    quantities.next().is_some() && !cells(&row.cells).any(|cell| is_quantity(cell) || is_gap(cell))
}

fn is_quantity(cell: &str) -> bool {
    is_number(cell) || date::parse(cell).is_some()
}

/// How the cells of a row compare with those below them.
#[derive(Default)]
struct Evidence {
    words_over_numbers: usize,
    /// Texts that are found nowhere in a column of few categories.
    strangers: usize,
    /// Numbers, dates and marks of missing values, over numbers or dates.
    numbers: usize,
    /// Texts that are found again below.
    repeats: usize,
    /// Whether the numbers could be names, such as years or wavelengths.
    numbers_stand_apart: bool,
    /// Whether they are 0, 1, 2 and so on, as pandas names columns.
    counts_columns: bool,
}

impl Evidence {
    fn of(row: &Row, below: &[Row]) -> Self {
        // Files that were joined repeat their header, but only rows of data are repeated often.
        let is_copy = |other: &&Row| cells(&other.cells).eq(cells(&row.cells));
        let has_many_copies = below.iter().filter(is_copy).count() > 2;
        let below = Vec::from_iter(below.iter().filter(|row| has_many_copies || !is_copy(row)));

        let mut evidence = Self::default();
        let mut all_far = true;
        for (position, own) in cells(&row.cells).enumerate().filter(|(_, own)| !own.is_empty()) {
            let column = below.iter().map(|other| cell(&other.cells, position));
            let column = Vec::from_iter(column.filter(|cell| !is_missing(cell)));
            let quantities = column.iter().filter(|cell| is_quantity(cell)).count();
            let texts = column.iter().filter(|cell| !is_no_number(cell)).count() - quantities;
            let is_numeric = quantities > texts;
            if (is_numeric || column.is_empty()) && (is_quantity(own) || is_no_number(own)) {
                evidence.numbers += 1;
                all_far &= is_far(own, &column);
                continue;
            }
            let mut counts = HashMap::<_, usize>::new();
            for cell in column.iter() {
                *counts.entry(fold(cell)).or_default() += 1;
            }
            // The share of texts that occur once is about the chance that the next is new.
            let single = counts.values().filter(|&&count| count == 1).count();
            if counts.contains_key(&fold(own)) || own == "?" {
                evidence.repeats += 1;
            } else if is_numeric {
                evidence.words_over_numbers += 1;
            } else if 20 * (single + 1) <= column.len() {
                evidence.strangers += 1;
            }
        }
        let next_row_steps_too = below.first().is_some_and(|row| even_steps(row).is_some());
        let steps = if next_row_steps_too { None } else { even_steps(row) };
        evidence.numbers_stand_apart = steps.is_some() || all_far;
        evidence.counts_columns = steps == Some([0.0, 1.0]);
        evidence
    }

    /// `None` if it is not evident.
    fn is_header(&self) -> Option<bool> {
        let Self { words_over_numbers, strangers, numbers, repeats, .. } = *self;
        if self.counts_columns && repeats == 0 {
            Some(true)
        } else if words_over_numbers > 0 {
            (repeats == 0 || repeats + numbers <= words_over_numbers + strangers).then_some(true)
        } else if numbers > 0 {
            let familiar = repeats > 0 && strangers <= repeats;
            let ordinary = !self.numbers_stand_apart && (strangers == 0 || numbers > 2 * strangers);
            (familiar || ordinary).then_some(false)
        } else if repeats == 0 || strangers > repeats {
            Some(true)
        } else {
            // One name may also be a category, as `spam` often is.
            (repeats > 1 + 2 * strangers).then_some(false)
        }
    }
}

fn value(cell: &str) -> Option<f64> {
    number::parse(cell, DecimalMark::Point).or_else(|| number::parse(cell, DecimalMark::Comma))
}

/// Whether a number lies further from a fair sample of others than they do from each other.
fn is_far(own: &str, column: &[&str]) -> bool {
    let values = Vec::from_iter(column.iter().filter_map(|cell| value(cell)));
    let least = values.iter().copied().fold(f64::INFINITY, f64::min);
    let most = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let near = least - (most - least)..=most + (most - least);
    values.len() >= 10 && value(own).is_some_and(|own| !near.contains(&own))
}

/// The first number and the step, if the row has three or more and they rise evenly.
fn even_steps(row: &Row) -> Option<[f64; 2]> {
    let values = Vec::from_iter(cells(&row.cells).filter_map(value));
    let &[first, second, _, ..] = &values[..] else { return None };
    let even = values.windows(2).all(|pair| pair[1] - pair[0] == second - first);
    (even && second > first).then_some([first, second - first])
}

/// The names of `width` columns that no header names: their numbers in the file that `options`
/// were made for. Also how many columns that file had.
pub(super) fn numbered(width: usize, options: &Options) -> Result<(Vec<String>, usize)> {
    let all = |width: usize| (1..=width).map(|number| number.to_string());
    let known = options.schema.as_ref().and_then(|schema| Some((schema, schema.unnamed_width?)));
    let Some((schema, whole)) = known else { return Ok((all(width).collect(), width)) };
    let is_read = |name: &String| schema.fields.iter().any(|field| field.name == *name);
    let target = options.target.as_ref().filter(|target| !is_read(target));
    let names = if width == whole {
        all(whole).collect()
    } else if width + 1 == whole && target.is_some() {
        all(whole).filter(|name| Some(name) != target).collect()
    } else if width == schema.fields.len() {
        let mut names = Vec::from_iter(schema.fields.iter().map(|field| field.name.clone()));
        names.sort_by_key(|name| name.parse::<usize>().ok());
        names
    } else {
        let lack = if target.is_some() { ", or those without the target" } else { "" };
        refuse!(
            "there are {width} columns, and with no header to go by there must be {whole}{lack}"
        )
    };
    Ok((names, whole))
}
