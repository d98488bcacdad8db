//! A GGUF file in Hugging Face's terms, so that each model reads one form of settings and names.
//! The reference for what a file means is llama.cpp.

mod architectures;
mod rotary;
mod settings;
pub(crate) mod tokens;
#[cfg(feature = "tokenizer")]
pub(crate) mod writer;

pub(crate) use architectures::Architecture;
pub(crate) use rotary::{DIVISORS, LONG_DIVISORS, SHORT_DIVISORS};
use rushlight::io::{TensorFile, Value};
pub(crate) use settings::config;
#[cfg(feature = "tokenizer")]
pub(crate) use settings::gemma3_query_scalar;

use crate::config::Config;

/// The keys that start with `prefix`, without it.
pub(crate) fn section(file: &TensorFile, prefix: &str) -> Config {
    let mut section = Config::default();
    for (key, value) in file.metadata() {
        if let Some(key) = key.strip_prefix(prefix) {
            section.set(key, as_json(value));
        }
    }
    section
}

fn as_json(value: Value) -> serde_json::Value {
    if let Some(items) = value.as_list() {
        items.map(as_json).collect()
    } else if let Some(flag) = value.as_bool() {
        flag.into()
    } else if let Some(whole) = value.as_int::<i64>() {
        whole.into()
    } else if let Some(float) = value.as_f64().filter(|float| float.is_finite()) {
        float.into()
    } else {
        value.to_string().into()
    }
}

/// Hugging Face's name for a tensor, or `None` for one that is not a weight. An unknown name is
/// kept, to be reported as unexpected.
pub(crate) fn tensor_name(file: &TensorFile, name: &str) -> Option<String> {
    if [DIVISORS, SHORT_DIVISORS, LONG_DIVISORS].contains(&name) {
        return None;
    }
    let known = Architecture::of(file).ok().and_then(|architecture| architecture.path_of(name));
    Some(known.unwrap_or_else(|| name.into()))
}
