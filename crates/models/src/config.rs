//! A model's settings, in the form of Hugging Face's JSON files.

use std::fmt::Debug;
use std::path::Path;

use rushlight::{Result, io};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{bail, ensure};

/// The greatest width, vocabulary or context.
const MAX_SIZE: usize = 1 << 24;
/// Layers take memory before their weights are checked, so their number has a tighter limit.
pub(crate) const MAX_LAYERS: usize = 1024;

/// A JSON object. A key that holds `null` counts as absent.
#[derive(Clone, Debug, Default)]
pub(crate) struct Config(pub Map<String, Value>);

impl Config {
    pub fn parse(json: &str) -> Result<Self> {
        parse(json).map(Self)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        io::write_atomically(path, |out| Ok(writeln!(out, "{:#}", Value::from(self.0.clone()))?))
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.0.get(key).filter(|value| !value.is_null());
        value.map(T::deserialize).transpose().or_else(|why| bail!(Format, "`{key}`: {why}"))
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

    /// A nested object, which is empty if it is absent.
    pub fn section(&self, key: &str) -> Result<Self> {
        self.or(key, Map::new()).map(Self)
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
}

pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).or_else(|why| bail!(Format, "the JSON is not valid: {why}"))
}

pub(crate) fn within(key: &str, size: usize, limit: usize) -> Result<usize> {
    ensure!((1..=limit).contains(&size), Format, "`{key}` is {size}, and must be 1 to {limit}");
    Ok(size)
}
