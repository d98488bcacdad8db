//! Dates and times as people and programs write them, as days since the start of 1970.

use chrono::format::{self, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};

/// Which comes first in a date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// It is the first of February.
    DayFirst,
    /// It is the second of January.
    MonthFirst,
}

const SECONDS_IN_DAY: f64 = 86_400.0;
/// Longer cells are not tried.
const LONGEST: usize = 64;

/// Forms that read in one way only. `%B` and `%A` take short names too.
#[rustfmt::skip]
const PLAIN: [&str; 16] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d.%m.%Y",
    "%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%d %B %y", "%d%B%Y",
    "%B %d, %Y", "%B %d %Y", "%B. %d, %Y", "%A, %B %d, %Y", "%A, %d %B %Y", "%A %d %B %Y",
];
const DAY_FIRST: [&str; 4] = ["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y"];
const MONTH_FIRST: [&str; 4] = ["%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y"];
/// Only with two digits for each part, since `1.2.10` is a version.
const SHORT_DOTTED: &str = "%d.%m.%y";
/// These stand for the month's first day.
const MONTHS: [&str; 4] = ["%Y-%m", "%Y/%m", "%m/%Y", "%B %Y"];
const TIMES: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// The value of a cell under each order.
#[derive(Clone, Copy)]
pub(super) struct Readings {
    pub day_first: Option<f64>,
    pub month_first: Option<f64>,
}

/// `None` if the cell is no date in either order. A time with no zone is taken for UTC.
pub(super) fn parse(cell: &str) -> Option<Readings> {
    if !(6..=LONGEST).contains(&cell.len()) || cell.bytes().filter(u8::is_ascii_digit).count() < 3 {
        return None;
    }
    // Codes such as `C00017` would otherwise try every form.
    let runs = cell.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty()).count();
    if runs < 2 && !cell.contains(' ') {
        return None;
    }
    let any = |forms: &[&str]| forms.iter().find_map(|form| moment(cell, form));
    let has_two_digit_parts = cell.split(' ').next().map(str::len) == Some("31.12.99".len());
    let plain = any(&PLAIN)
        .or_else(|| if has_two_digit_parts { moment(cell, SHORT_DOTTED) } else { None })
        .or_else(|| MONTHS.iter().find_map(|form| month(cell, form)));
    let day_first = plain.or_else(|| any(&DAY_FIRST));
    let month_first = plain.or_else(|| any(&MONTH_FIRST));
    day_first.or(month_first).map(|_| Readings { day_first, month_first })
}

fn moment(cell: &str, form: &str) -> Option<f64> {
    let (date, rest) = NaiveDate::parse_and_remainder(cell, form).ok()?;
    let seconds = if rest.is_empty() { 0.0 } else { time(rest.strip_prefix(['T', ' ', ','])?)? };
    Some(days(date)? + seconds / SECONDS_IN_DAY)
}

fn month(cell: &str, form: &str) -> Option<f64> {
    let mut parsed = Parsed::new();
    format::parse(&mut parsed, cell, StrftimeItems::new(form)).ok()?;
    parsed.set_day(1).ok()?;
    days(parsed.to_naive_date().ok()?)
}

/// `%Y` takes any digits, and only four are a year.
fn days(date: NaiveDate) -> Option<f64> {
    let since = date - DateTime::UNIX_EPOCH.date_naive();
    (1000..=9999).contains(&date.year()).then_some(since.num_days() as f64)
}

/// Seconds after midnight in UTC.
fn time(text: &str) -> Option<f64> {
    let (time, zone) =
        TIMES.iter().find_map(|form| NaiveTime::parse_and_remainder(text, form).ok())?;
    let mut parsed = Parsed::new();
    let east = match zone.trim() {
        "" | "UTC" | "GMT" => 0,
        zone => {
            format::parse(&mut parsed, zone, StrftimeItems::new("%#z")).ok().and(parsed.offset())?
        }
    };
    Some((time - NaiveTime::MIN).num_microseconds()? as f64 / 1e6 - f64::from(east))
}

/// Days since 1970 in ISO's form, to the nearest second or, without `time`, the nearest day.
pub fn format_date(days: f64, time: bool) -> Option<String> {
    let seconds = if time { days * SECONDS_IN_DAY } else { days.round() * SECONDS_IN_DAY };
    let moment = DateTime::from_timestamp(seconds.round() as i64, 0)?.naive_utc();
    Some(if time { moment.to_string() } else { moment.date().to_string() })
}
