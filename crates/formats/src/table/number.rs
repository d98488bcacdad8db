//! Numbers as spreadsheets show them: `1234.5`, `1.234,5`, `1 234,5`, `$1,234.50`, `12%`, `(3)`.

use unicode_normalization::UnicodeNormalization;

/// What separates a number's whole part from its fraction. The other mark groups thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

const CURRENCIES: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];

pub(super) fn is_number(cell: &str) -> bool {
    parse(cell, DecimalMark::Point).or_else(|| parse(cell, DecimalMark::Comma)).is_some()
}

/// The value of a cell, if it is a number under `mark`. It may overflow to infinity.
pub(super) fn parse(cell: &str, mark: DecimalMark) -> Option<f64> {
    if !cell.chars().any(char::is_numeric) {
        return None;
    }
    if (mark == DecimalMark::Point || !cell.contains('.'))
        && let Ok(plain) = cell.parse()
    {
        return Some(plain);
    }
    // A point that groups thousands has three digits after it. Most numbers end here.
    if mark == DecimalMark::Comma
        && let Some((_, after)) = cell.split_once('.')
        && after.bytes().take_while(u8::is_ascii_digit).count() != 3
        && after.is_ascii()
    {
        return None;
    }
    if cell.is_ascii() {
        return parse_formatted(cell, mark);
    }
    // Full-width forms become ASCII. Superscripts stay, since 10² is not 102.
    let narrow = cell.chars().map(|c| match c {
        '−' => '-',
        '’' => '\'',
        '\u{ff01}'..='\u{ff5e}' => std::iter::once(c).nfkc().next().unwrap_or(c),
        _ if c.is_whitespace() => ' ',
        _ => c,
    });
    parse_formatted(&narrow.collect::<String>(), mark)
}

fn parse_formatted(cell: &str, mark: DecimalMark) -> Option<f64> {
    let (point, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    fn bare(text: &str) -> &str {
        text.trim_matches(CURRENCIES).trim()
    }
    let cell = bare(cell);
    let bracketed = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let (sign, cell) = match bracketed.or(cell.strip_prefix('-')).or(cell.strip_suffix('-')) {
        Some(size) => ("-", bare(size)),
        None => ("", cell.strip_prefix('+').unwrap_or(cell)),
    };
    let (cell, percent) = cell.strip_suffix('%').map_or((cell, ""), |rest| (rest.trim(), "e-2"));
    let (digits, exponent) = cell.split_at(cell.find(['e', 'E']).unwrap_or(cell.len()));
    let (whole, fraction) = digits.split_once(point).unwrap_or((digits, ""));

    let grouping = [thousands, ' ', '\''];
    if let Some((first, rest)) = whole.split_once(grouping) {
        let starts_well = matches!(first.as_bytes(), [b'1'..=b'9', ..]) && first.len() <= 3;
        if !starts_well || rest.split(grouping).any(|group| group.len() != 3) {
            return None;
        }
    }
    let whole = whole.replace(grouping, "");
    if !whole.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    [sign, &whole, ".", fraction, exponent, percent].concat().parse().ok()
}
