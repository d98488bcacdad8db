//! Python's Jinja as `transformers` sets it up, where MiniJinja differs from it.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat;

use super::json;

/// The steps that a template may take: far more than a context full of turns needs.
const FUEL: u64 = 5_000_000;
/// The filter that stands for `%`.
const PERCENT: &str = "percent_operator";
/// The words that end an operand.
const KEYWORDS: [&str; 6] = ["and", "or", "not", "if", "else", "in"];

pub(super) fn render(template: &str, variables: Value) -> Result<String, Error> {
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
    let source = rewritten(&template.replace("\r\n", "\n").replace('\r', "\n"), &syntax)?;
    let mut environment = Environment::new();
    environment.set_syntax(syntax);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(method);
    environment.set_formatter(|out, state, value| match f64::try_from(value.clone()) {
        Ok(number) if value.is_number() && !value.is_integer() => {
            Ok(out.write_str(&json::float(number))?)
        }
        _ => minijinja::escape_formatter(out, state, value),
    });
    // Templates ask these of `tools`, which may be `None`, and of `content`, which may be a string.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(
            value.kind(),
            ValueKind::Seq | ValueKind::String | ValueKind::Map | ValueKind::Undefined
        )
    });
    environment.add_filter("tojson", json::tojson);
    environment.add_filter(PERCENT, percent);
    environment.add_function("raise_exception", |why: String| Err::<String, _>(refusal(why)));
    environment.add_function("strftime_now", |format: String| {
        let mut text = String::new();
        let written = write!(text, "{}", chrono::Local::now().format(&format));
        written.map(|()| text).map_err(|_| refusal(format!("{format:?} is not a format of dates")))
    });
    environment.render_str(&source, variables)
}

pub(super) fn refusal(why: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why)
}

/// A remainder, or a formatted string. A tuple is several values to format, and anything else is one.
fn percent(state: &mut State, left: Value, right: Value) -> Result<Value, Error> {
    if left.kind() != ValueKind::String {
        let operands = Value::from_pairs([("left", left), ("right", right)]);
        return state.env().compile_expression("left % right")?.eval(operands);
    }
    let values = if right.is_tuple() { right.try_iter()?.collect() } else { vec![right] };
    state.apply_filter("format", &[vec![left], values].concat())
}

/// Python's methods of strings, beyond those that MiniJinja has.
fn method(
    state: &mut State,
    value: &Value,
    name: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    let Some(text) = value.as_str() else {
        return pycompat::unknown_method_callback(state, value, name, arguments);
    };
    let only = || from_args::<(&str,)>(arguments).map(|(argument,)| argument);
    Ok(match name {
        "removeprefix" => text.strip_prefix(only()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(only()?).unwrap_or(text).into(),
        "partition" | "rpartition" => {
            let separator = only()?;
            let halves = if name == "partition" {
                text.split_once(separator)
            } else {
                text.rsplit_once(separator)
            };
            Value::from_iter(match halves {
                Some((before, after)) => [before, separator, after],
                None if name == "partition" => [text, "", ""],
                None => ["", "", text],
            })
        }
        "rsplit" => {
            let (separator, most): (&str, Option<i64>) = from_args(arguments)?;
            let count = most
                .and_then(|most| usize::try_from(most).ok())
                .map_or(usize::MAX, |most| most + 1);
            Vec::from_iter(text.rsplitn(count, separator)).into_iter().rev().collect()
        }
        _ => return pycompat::unknown_method_callback(state, value, name, arguments),
    })
}

/// The template without the two things that MiniJinja cannot be taught: the tag `generation`, which
/// marks the assistant's words and changes no text, and `%` on a string.
fn rewritten(source: &str, syntax: &SyntaxConfig) -> Result<String, Error> {
    let tokens = tokenize(source, false, syntax.clone()).collect::<Result<Vec<_>, _>>()?;
    let range = |span: &Span| span.start_offset as usize..span.end_offset as usize;
    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    for (at, pair) in tokens.windows(2).enumerate() {
        let place = range(&pair[1].1);
        match (&pair[0].0, &pair[1].0) {
            (Token::BlockStart, Token::Ident("generation")) => edits.push((place, "with".into())),
            (Token::BlockStart, Token::Ident("endgeneration")) => {
                edits.push((place, "endwith".into()))
            }
            (_, Token::Mod) => {
                let start = range(&tokens[product_start(&tokens[..=at])].1).start;
                let end = range(&tokens[at + 1 + operand_length(&tokens[at + 2..])].1).end;
                edits.push((start..start, "(".into()));
                edits.push((place, format!(")|{PERCENT}(")));
                edits.push((end..end, ")".into()));
            }
            _ => {}
        }
    }
    edits.sort_by_key(|(place, _)| (place.start, place.end));
    let mut text = String::new();
    let mut done = 0;
    for (place, replacement) in edits {
        text.extend([&source[done..place.start], &replacement]);
        done = place.end;
    }
    Ok(text + &source[done..])
}

/// Where the product that ends `tokens` starts, which is the left operand of a `%` after them.
fn product_start(tokens: &[(Token, Span)]) -> usize {
    let mut depth = 0;
    for at in (1..tokens.len()).rev() {
        let is_inside = match &tokens[at].0 {
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                depth += 1;
                true
            }
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen if depth > 0 => {
                depth -= 1;
                true
            }
            _ if depth > 0 => true,
            Token::Dot | Token::Pipe | Token::Pow => true,
            Token::Mul | Token::Div | Token::FloorDiv | Token::Mod => true,
            Token::Minus => !ends_value(&tokens[..at]),
            _ => ends_value(&tokens[..=at]),
        };
        if !is_inside {
            return at + 1;
        }
    }
    1
}

/// Whether the last of `tokens` is a name, a literal or a closing bracket.
fn ends_value(tokens: &[(Token, Span)]) -> bool {
    match tokens {
        [.., (Token::BlockStart, _), _] | [] => false,
        [.., (Token::Ident(word), _)] => !KEYWORDS.contains(word),
        [.., (last, _)] => matches!(
            last,
            Token::Str(_)
                | Token::String(_)
                | Token::Int(_)
                | Token::Int128(_)
                | Token::Float(_)
                | Token::ParenClose
                | Token::BracketClose
                | Token::BraceClose
        ),
    }
}

/// How many of `tokens` make the right operand of `%`: a value with its fields, calls and filters.
fn operand_length(tokens: &[(Token, Span)]) -> usize {
    let mut depth = 0;
    let mut wants_value = true;
    for (count, (token, _)) in tokens.iter().enumerate() {
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose if depth > 0 => {
                depth -= 1;
                wants_value = false;
            }
            _ if depth > 0 => {}
            Token::Dot | Token::Pipe | Token::Pow | Token::Ident("is") => wants_value = true,
            Token::Minus | Token::Ident("not") if wants_value => {}
            _ if wants_value => wants_value = false,
            _ => return count,
        }
    }
    tokens.len()
}
