//! Operators on strings, which run on the host.

use std::collections::HashMap;

use regex_lite::Regex;
use rushlight::{DType, Device, Result, Tensor};

use super::create::vector;
use super::{Call, Operator, many, plain};
use crate::error::{bail, ensure};
use crate::{ElementType, Value};

pub(super) const OPERATORS: &[Operator] = &[
    many("StringConcat", |n| {
        let (pairs, shape) = pairs(n)?;
        Ok(vec![Value::strings(pairs.into_iter().map(|(a, b)| a + &b).collect(), &shape)?])
    }),
    many("StringSplit", split),
    many("StringNormalizer", normalize),
    plain("RegexFullMatch", |n| {
        let compile = |pattern: &str| {
            Regex::new(pattern)
                .or_else(|error| bail!(Unsupported, "the pattern is not supported: {error}"))
        };
        // Alone first, so that no bracket in it can close the group around it.
        let pattern = compile(n.string("pattern").unwrap_or_default())?;
        let whole = compile(&format!(r"\A(?:{pattern})\z"))?;
        let matches: Vec<bool> =
            n.value(0)?.to_strings()?.iter().map(|text| whole.is_match(text)).collect();
        Tensor::from_slice(&matches, n.value(0)?.array()?.0.shape())
    }),
    plain("TfIdfVectorizer", ngrams),
];

type Pair = (String, String);

/// The first two inputs, broadcast together.
fn pairs(n: &Call) -> Result<(Vec<Pair>, Vec<usize>)> {
    let a = n.value(0)?;
    let b = n.value(1)?;
    let both = Tensor::broadcast_tensors(&[a.array()?.0, b.array()?.0])?;
    let a = a.holding(both[0].clone()).to_strings()?;
    let b = b.holding(both[1].clone()).to_strings()?;
    Ok((a.into_iter().zip(b).collect(), both[0].shape().to_vec()))
}

pub(super) fn equal(n: &Call) -> Result<Tensor> {
    let (pairs, shape) = pairs(n)?;
    Tensor::from_slice(&pairs.iter().map(|(a, b)| a == b).collect::<Vec<_>>(), shape)
}

/// Numbers to strings, or strings to numbers.
pub(super) fn cast(value: &Value, to: ElementType) -> Result<Value> {
    fn texts<T: rushlight::Element + ToString>(x: &Tensor) -> Result<Vec<String>> {
        Ok(x.to_vec::<T>()?.iter().map(|x| x.to_string().replace("inf", "INF")).collect())
    }
    let (x, from) = value.array()?;
    if to == ElementType::String {
        // Few numbers take more digits.
        crate::memory::expect_room_for_strings(x.numel(), x.numel().saturating_mul(24))?;
        let items = match x.dtype() {
            _ if from == ElementType::U64 => {
                x.to_vec::<i64>()?.iter().map(|&x| (x as u64).to_string()).collect()
            }
            DType::F64 => texts::<f64>(x)?,
            float if float.is_floating_point() => texts::<f32>(x)?,
            _ => texts::<i64>(x)?,
        };
        return Value::strings(items, x.shape());
    }
    let items = value.to_strings()?;
    let whole: Result<Vec<i64>, _> =
        items.iter().map(|item| item.trim().parse::<i128>().map(|x| x as i64)).collect();
    let real = |item: &String| {
        item.trim().parse::<f64>().or_else(|_| bail!(Argument, "{item:?} is not a number"))
    };
    let numbers = Device::cpu().scope(|| match whole {
        Ok(whole) if !to.dtype().is_floating_point() => Tensor::from_slice(&whole, x.shape()),
        _ => Tensor::from_slice(&items.iter().map(real).collect::<Result<Vec<_>>>()?, x.shape()),
    });
    Value::typed(&numbers?, to)
}

fn split(n: &Call) -> Result<Vec<Value>> {
    let items = n.value(0)?.to_strings()?;
    let shape = n.value(0)?.array()?.0.shape();
    let cuts =
        n.integer("maxsplit").and_then(|most| usize::try_from(most).ok()).unwrap_or(usize::MAX);
    let parts = |item: &String| -> Vec<String> {
        if let Some(delimiter) = n.string("delimiter").filter(|delimiter| !delimiter.is_empty()) {
            return item.splitn(cuts.saturating_add(1), delimiter).map(Into::into).collect();
        }
        let mut parts = Vec::new();
        let mut rest = item.trim_start();
        while !rest.is_empty() {
            let cut = if parts.len() < cuts { rest.split_once(char::is_whitespace) } else { None };
            parts.push(cut.map_or(rest, |cut| cut.0).into());
            rest = cut.map_or("", |cut| cut.1.trim_start());
        }
        parts
    };
    let mut rows: Vec<_> = items.iter().map(parts).collect();
    let counts: Vec<_> = rows.iter().map(Vec::len).collect();
    let width = counts.iter().copied().max().unwrap_or(0);
    rows.iter_mut().for_each(|row| row.resize(width, String::new()));
    Ok(vec![
        Value::strings(rows.concat(), &[shape, &[width]].concat())?,
        vector(&counts)?.reshape(shape)?.into(),
    ])
}

fn normalize(n: &Call) -> Result<Vec<Value>> {
    let mut items = n.value(0)?.to_strings()?;
    let shape = n.value(0)?.array()?.0.shape();
    ensure!(matches!(shape, [_] | [1, _]), Shape, "expected [count] or [1, count], not {shape:?}");
    let key = |word: &String| {
        if n.flag("is_case_sensitive") { word.clone() } else { word.to_lowercase() }
    };
    let stops: Vec<String> = n.strings("stopwords").unwrap_or_default().iter().map(key).collect();
    items.retain(|item| !stops.contains(&key(item)));
    match n.choice("case_change_action", &["NONE", "LOWER", "UPPER"])? {
        "LOWER" => items.iter_mut().for_each(|item| *item = item.to_lowercase()),
        "UPPER" => items.iter_mut().for_each(|item| *item = item.to_uppercase()),
        _ => {}
    }
    items.resize(items.len().max(1), String::new());
    let shape = [&shape[..shape.len() - 1], &[items.len()]].concat();
    Ok(vec![Value::strings(items, &shape)?])
}

fn ngrams(n: &Call) -> Result<Tensor> {
    let words = |numbers: &[i64]| numbers.iter().map(i64::to_string).collect::<Vec<_>>();
    let (items, pool) = match n.strings("pool_strings") {
        Some(pool) => (n.value(0)?.to_strings()?, pool.to_vec()),
        None => (words(&n.read(0)?), words(n.ints("pool_int64s").unwrap_or_default())),
    };
    let list = |name| super::create::shape(n.ints(name).unwrap_or_default());
    let mut starts = list("ngram_counts")?;
    let columns = list("ngram_indexes")?;
    starts.push(pool.len());
    ensure!(starts.is_sorted(), Format, "ngram_counts do not fit the pool");
    let grams =
        starts.windows(2).zip(1..).flat_map(|(ends, len)| pool[ends[0]..ends[1]].chunks(len));
    let known: HashMap<Vec<&String>, usize> =
        grams.map(|gram| gram.iter().collect()).zip(columns.iter().copied()).collect();

    let shape = n.value(0)?.array()?.0.shape();
    ensure!(matches!(shape.len(), 1 | 2), Shape, "expected a vector or a matrix, not {shape:?}");
    let len = shape[shape.len() - 1];
    let width = columns.iter().max().map_or(0, |last| last + 1);
    let shortest = n.count("min_gram_length", None)?;
    let longest = n.count("max_gram_length", None)?;
    let skips = super::call::size("max_skip_count", n.int("max_skip_count", 0), 0)?.min(len);
    let zeros = Tensor::zeros([&shape[..shape.len() - 1], &[width]].concat())?;
    let mut found = Vec::new();
    for (row, items) in items.chunks(len.max(1)).enumerate() {
        for (start, size) in (0..len)
            .flat_map(|start| (shortest..=longest.min(starts.len())).map(move |size| (start, size)))
        {
            for gap in 1..=if size == 1 { 1 } else { skips + 1 } {
                let gram: Vec<_> = items[start..].iter().step_by(gap).take(size).collect();
                if gram.len() == size
                    && let Some(column) = known.get(&gram)
                {
                    found.push(row * width + column);
                }
            }
        }
    }
    let counts = zeros.flatten(0, -1)?.index_add(
        0,
        &vector(&found)?.to(n.device)?,
        &Tensor::ones(found.len())?,
    )?;
    let weights = n
        .floats("weights")
        .map_or_else(|| Tensor::ones(()), |weights| Tensor::from_slice(weights, weights.len()))?;
    match (n.choice("mode", &["TF", "IDF", "TFIDF"])?, counts.reshape_as(&zeros)?) {
        ("TF", counts) => Ok(counts),
        ("IDF", counts) => counts.sign().try_mul(weights),
        (_, counts) => counts.try_mul(weights),
    }
}
