//! The first pass over the rows, which settles how each column will be read.

use super::census::{Census, Verdict, Votes};
use super::column::Builder;
use super::schema::Names;
use super::sheet::{self, Sheet};
use super::{Field, Kind, Options};
use crate::Result;
use crate::error::{quoted, refuse};

/// A builder for each column that is wanted.
pub(super) fn builders(sheet: &Sheet<'_>, options: &Options) -> Result<Vec<Builder>> {
    let mut censuses = censuses(sheet)?;
    let names = Names::new(sheet.names.iter().map(String::as_str));
    let positions = |listed: &[String]| -> Result<Vec<usize>> {
        listed.iter().map(|name| names.find(name)).collect()
    };
    let categorical = positions(&options.categorical)?;
    let ignored = positions(&options.ignored)?;
    for &position in categorical.iter().chain(&ignored) {
        censuses[position] = Census::default();
    }

    // A column that does not show its decimal mark or its order of dates takes the whole file's.
    let mut marks = Votes::default();
    let mut orders = Votes::default();
    for census in &censuses {
        match census.verdict(options.allow_missing) {
            Verdict::Numbers(_) => marks = marks.join(census.marks),
            Verdict::Dates => orders = orders.join(census.orders),
            Verdict::Categories => {}
        }
    }
    let start = |position: usize, mut field: Field| {
        let census = &censuses[position];
        if let Kind::Dates { order } = &mut field.kind {
            let shown = census.orders.date_order().or(orders.date_order());
            *order = options.date_order.or(shown).or(*order);
        }
        let mark = options.decimal_mark.or(census.marks.decimal_mark()).or(marks.decimal_mark());
        Builder::new(position, field, mark, sheet.separator, options.allow_missing)
    };
    if let Some(schema) = &options.schema {
        let known = |field: &Field| Ok(start(names.find(&field.name)?, field.clone()));
        return schema.fields.iter().map(known).collect();
    }

    let mut wanted = Vec::from_iter(0..sheet.names.len());
    wanted.retain(|position| !sheet.names[*position].is_empty() && !ignored.contains(position));
    let target = match &options.target {
        Some(name) => Some(names.find(name)?),
        None => wanted.last().copied(),
    };
    let mut builders = Vec::new();
    for position in wanted {
        let name = sheet.names[position].clone();
        let census = &censuses[position];
        names.find(&name)?;
        let kind = match census.verdict(options.allow_missing) {
            _ if categorical.contains(&position) => Kind::Categories(Vec::new()),
            Verdict::Numbers(_)
                if census.has_codes && target == Some(position) && options.allow_missing =>
            {
                Kind::Categories(Vec::new())
            }
            Verdict::Numbers(gap) => Kind::Numbers { gap },
            Verdict::Dates => Kind::Dates { order: None },
            Verdict::Categories => Kind::Categories(Vec::new()),
        };
        let mut builder = start(position, Field { name, kind });
        builder.discover(categorical.contains(&position), target == Some(position));
        builders.push(builder);
    }
    Ok(builders)
}

fn censuses(sheet: &Sheet<'_>) -> Result<Vec<Census>> {
    let mut censuses = vec![Census::default(); sheet.names.len()];
    let several = sheet.names.iter().skip(1).any(|name| !name.is_empty());
    let mut rows = 0;
    sheet.for_each_row(|_, row| {
        rows += 1;
        if row.len() == 1 && several {
            refuse!("{} has no separator, so it is not a row of the table", quoted(&row[0]));
        }
        for (position, cell) in sheet::cells(row).enumerate().filter(|(_, cell)| !cell.is_empty()) {
            match sheet.names.get(position) {
                Some(name) if !name.is_empty() => censuses[position].count(cell),
                // pandas and R write row labels in a first column with no name.
                Some(_) if position == 0 => {}
                _ if sheet.unnamed_width.is_some() => refuse!(
                    "cell {}, {}, is past the end of the other rows; put quotes around cells that \
                     hold the separator",
                    position + 1,
                    quoted(cell)
                ),
                _ => refuse!(
                    "cell {}, {}, has no column name above it; name the column, or put quotes \
                     around cells that hold the separator",
                    position + 1,
                    quoted(cell)
                ),
            }
        }
        Ok(())
    })?;
    if rows == 0 {
        refuse!("the table has a header but no rows");
    }
    Ok(censuses)
}
