//! A model's settings, in the form of Hugging Face's JSON files.
//!
//! No setting can be overlooked. A [`Class`] lists the keys that the reference knows, and
//! [`Config::follow`] watches which of them the code reads: one that is not at its default, and is
//! neither read nor declared harmless, is refused by name. Any other key is hidden from the code,
//! since the reference ignores it too.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rushlight::{Result, io};
use serde::de::DeserializeOwned;
use serde::de::value::F64Deserializer;
use serde_json::{Map, Value};

use crate::error::{bail, ensure};

/// The greatest width, vocabulary or context.
pub(crate) const MAX_SIZE: usize = 1 << 24;
/// Layers take memory before their weights are checked, so their number has a tighter limit.
pub(crate) const MAX_LAYERS: usize = 1024;
/// JSON has no infinity, so `transformers` writes `{"__float__": "Infinity"}`.
const FLOAT_TAG: &str = "__float__";

/// The keys that one of the reference's classes knows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Class {
    /// A JSON object: each key that can change a result, with the reference's default.
    pub defaults: &'static str,
    /// Pairs of another name and the key that it stands for. The other name wins, as it does in an
    /// `attribute_map`.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Keys that may hold anything without being read, since they change no result of ours.
    pub harmless: &'static [&'static str],
}

/// What every `config.json` may hold: `PreTrainedConfig`.
pub(crate) const MODEL: Class = Class {
    defaults: r#"{
        "is_causal": null, "per_layer_config": null, "quantization_config": null,
        "tie_last_hidden_states": null, "transformers_weights": null
    }"#,
    aliases: &[],
    harmless: &[
        "architectures",
        "chunk_size_feed_forward",
        "dtype",
        "id2label",
        "is_encoder_decoder",
        "label2id",
        "model_type",
        "num_labels",
        "problem_type",
    ],
};

/// A JSON object. A key that holds `null` counts as absent.
///
/// Its methods note each key as read, here and in clones. Going through the map itself does not.
#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    pub map: Map<String, Value>,
    keys_read: Arc<Mutex<BTreeSet<String>>>,
}

impl From<Map<String, Value>> for Config {
    fn from(map: Map<String, Value>) -> Self {
        Self { map, keys_read: Arc::default() }
    }
}

impl Config {
    pub fn parse(json: &str) -> Result<Self> {
        parse::<Map<_, _>>(json).map(Self::from)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        io::write_atomically(path, |out| Ok(writeln!(out, "{:#}", Value::from(self.map.clone()))?))
    }

    /// Runs `read` on the settings as `classes` see them: only their keys, under their own names,
    /// with the defaults filled in. A later class overrides an earlier one's defaults. Then it
    /// refuses any setting that `read` did not look at.
    pub fn follow<T>(
        &self,
        classes: &[&Class],
        read: impl FnOnce(&Config) -> Result<T>,
    ) -> Result<T> {
        let mut defaults = Map::new();
        for class in classes {
            defaults.extend(parse::<Map<_, _>>(class.defaults)?);
        }
        let harmless: Vec<&str> =
            classes.iter().flat_map(|class| class.harmless).copied().collect();
        let mut seen = Self::from(defaults.clone());
        for (key, value) in &self.map {
            if defaults.contains_key(key) || harmless.contains(&key.as_str()) {
                seen.set(key, value.clone());
            }
        }
        for (alias, key) in classes.iter().flat_map(|class| class.aliases) {
            if let Some(value) = self.map.get(*alias) {
                seen.set(key, value.clone());
            }
        }

        let result = read(&seen)?;
        for (key, default) in &defaults {
            let value = &seen.map[key];
            let is_settled = seen.keys_read().contains(key) || harmless.contains(&key.as_str());
            ensure!(
                is_settled || means_the_same(value, default),
                Unsupported,
                "`{key}` is {value}, but only {default} is supported"
            );
        }
        Ok(result)
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.map.insert(key.into(), value.into());
    }

    /// The value as it is written, unless it is absent or `null`.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.keys_read().insert(key.into());
        self.map.get(key).filter(|value| !value.is_null())
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.value(key) else { return Ok(None) };
        let parsed = match value[FLOAT_TAG].as_str().and_then(|text| text.parse().ok()) {
            Some(float) => T::deserialize(F64Deserializer::<serde_json::Error>::new(float)),
            None => T::deserialize(value),
        };
        parsed.map(Some).or_else(|why| bail!(Format, "`{key}`: {why}"))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        let Some(value) = self.optional(key)? else { bail!(Format, "`{key}` is not set") };
        Ok(value)
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    pub fn text_or(&self, key: &str, default: &str) -> Result<String> {
        self.or(key, default.into())
    }

    /// A list, which may be written as its only item, and is empty if it is absent.
    pub fn one_or_many<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>> {
        match self.value(key) {
            None => Ok(Vec::new()),
            Some(Value::Array(_)) => self.get(key),
            Some(_) => Ok(vec![self.get(key)?]),
        }
    }

    /// A nested object, which is empty if it is absent. Its keys have a class of their own.
    pub fn section(&self, key: &str) -> Result<Self> {
        self.or(key, Map::new()).map(Self::from)
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        within(key, self.get(key)?, MAX_SIZE)
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        within(key, self.or(key, default)?, MAX_SIZE)
    }

    pub fn layers(&self, key: &str) -> Result<usize> {
        within(key, self.get(key)?, MAX_LAYERS)
    }

    /// Refuses a variant of the model that we would otherwise compute wrongly.
    pub fn expect<T: DeserializeOwned + PartialEq + Debug>(
        &self,
        key: &str,
        only: T,
    ) -> Result<()> {
        match self.optional::<T>(key)? {
            Some(found) if found != only => {
                bail!(Unsupported, "`{key}` is {found:?}, but only {only:?} is supported")
            }
            _ => Ok(()),
        }
    }

    fn keys_read(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.keys_read.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// As Python sees them: 1 is 1.0, and `None`, `False` and empty collections all turn a feature off.
fn means_the_same(value: &Value, default: &Value) -> bool {
    let is_off = |value: &Value| match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => false,
    };
    match (value.as_f64(), default.as_f64()) {
        (Some(value), Some(default)) => value == default,
        _ => value == default || (is_off(value) && is_off(default)),
    }
}

/// JSON as Python writes it, which may hold `Infinity` and `NaN`.
pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    let parsed =
        serde_json::from_str(json).or_else(|_| serde_json::from_str(&with_floats_tagged(json)));
    parsed.or_else(|why| bail!(Format, "the JSON is not valid: {why}"))
}

fn with_floats_tagged(json: &str) -> String {
    let mut tagged = String::with_capacity(json.len());
    let mut rest = json;
    let mut in_string = false;
    let mut is_escaped = false;
    while let Some(next) = rest.chars().next() {
        let float = ["Infinity", "-Infinity", "NaN"].into_iter().find(|&f| rest.starts_with(f));
        if !in_string && let Some(float) = float {
            tagged.push_str(&format!(r#"{{"{FLOAT_TAG}": "{float}"}}"#));
            rest = &rest[float.len()..];
            continue;
        }
        in_string ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        tagged.push(next);
        rest = &rest[next.len_utf8()..];
    }
    tagged
}

pub(crate) fn within(key: &str, size: usize, limit: usize) -> Result<usize> {
    ensure!((1..=limit).contains(&size), Format, "`{key}` is {size}, and must be 1 to {limit}");
    Ok(size)
}
