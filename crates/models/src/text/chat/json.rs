//! The filter `tojson`, which in `transformers` is Python's `json.dumps`.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::SHIELD;
use super::jinja::refusal;

/// As deep as the JSON that is read, and far deeper than any schema.
const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 64;

struct Style {
    ensure_ascii: bool,
    indent: Option<String>,
    between_items: String,
    after_key: String,
    sort_keys: bool,
}

/// The pairs of a map, in their order.
pub(super) fn entries(map: &Value) -> Vec<(Value, Value)> {
    map.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten().collect()
}

pub(super) fn tojson(
    value: &Value,
    ensure_ascii: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name);
    let indent = option("indent")?.map(|indent| match indent.as_i64() {
        Some(count) => " ".repeat(count.clamp(0, MAX_INDENT as i64) as usize),
        None => indent.to_string(),
    });
    let [between_items, after_key] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(pair) => pair.try_into().map_err(|_| refusal("`separators` must be a pair"))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let style = Style {
        ensure_ascii: ensure_ascii.or(option("ensure_ascii")?).is_some_and(|flag| flag.is_true()),
        sort_keys: option("sort_keys")?.is_some_and(|flag| flag.is_true()),
        indent,
        between_items,
        after_key,
    };
    options.assert_all_used()?;
    let mut json = String::new();
    style.write(&mut json, value, 0).map(|()| json)
}

impl Style {
    fn write(&self, out: &mut String, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(refusal(format!("`tojson` takes at most {MAX_DEPTH} levels")));
        }
        let (brackets, items): (_, Vec<(Option<Value>, Value)>) = match value.kind() {
            ValueKind::Seq | ValueKind::Iterable => {
                (['[', ']'], value.try_iter()?.map(|item| (None, item)).collect())
            }
            ValueKind::Map => {
                let mut pairs = entries(value);
                if self.sort_keys {
                    pairs.sort_by(|a, b| a.0.cmp(&b.0));
                }
                (['{', '}'], pairs.into_iter().map(|(key, item)| (Some(key), item)).collect())
            }
            ValueKind::String => {
                self.write_text(out, &value.to_string());
                return Ok(());
            }
            _ => return scalar(value).map(|text| out.push_str(&text)),
        };
        out.push(brackets[0]);
        for (number, (key, item)) in items.iter().enumerate() {
            if number > 0 {
                out.push_str(&self.between_items);
            }
            self.break_line(out, depth + 1);
            if let Some(key) = key {
                self.write_text(
                    out,
                    &key.as_str().map_or_else(|| scalar(key), |text| Ok(text.into()))?,
                );
                out.push_str(&self.after_key);
            }
            self.write(out, item, depth + 1)?;
        }
        if !items.is_empty() {
            self.break_line(out, depth);
        }
        out.push(brackets[1]);
        Ok(())
    }

    fn break_line(&self, out: &mut String, depth: usize) {
        if let Some(indent) = &self.indent {
            out.push('\n');
            out.push_str(&indent.repeat(depth));
        }
    }

    fn write_text(&self, out: &mut String, text: &str) {
        for letter in serde_json::Value::from(text).to_string().chars() {
            if !self.ensure_ascii || letter <= '~' || SHIELD.contains(letter) {
                out.push(letter);
                continue;
            }
            for unit in letter.encode_utf16(&mut [0; 2]) {
                _ = write!(out, "\\u{unit:04x}");
            }
        }
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => Ok(float(value.clone().try_into()?).replace("inf", "Infinity")),
        kind => Err(refusal(format!("`tojson` cannot take a value that is {kind}"))),
    }
}

/// As Python writes it, with a sign and two digits in an exponent.
pub(super) fn float(number: f64) -> String {
    let shortest = format!("{number:?}");
    match shortest
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => shortest,
    }
}
