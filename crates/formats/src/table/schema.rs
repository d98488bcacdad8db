//! A table's columns by name and kind, saved with a model so that new rows are read as its
//! training rows were.

use std::collections::HashMap;

use serde_json::Value as Json;
use unicode_normalization::UnicodeNormalization;

use crate::error::{quoted, refuse};
use crate::safetensors::parse_json;
use crate::{Error, Result};

const VERSION: u64 = 1;

/// The columns of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    /// One for each column.
    pub fields: Vec<Field>,
}

/// What a column is called and what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The name in the header.
    pub name: String,
    /// The labels in the order of their codes, or `None` for a column of numbers.
    pub categories: Option<Vec<String>>,
}

impl Schema {
    /// As JSON with a version.
    pub fn to_json(&self) -> String {
        let columns = self.fields.iter().map(|Field { name, categories }| {
            let (name, categories) = (Json::from(&**name), Json::from(categories.clone()));
            format!(r#"{{"name":{name},"categories":{categories}}}"#)
        });
        format!(r#"{{"version":{VERSION},"columns":[{}]}}"#, columns.collect::<Vec<_>>().join(","))
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        let json = Json::Object(parse_json(text.as_bytes())?);
        if json["version"] != VERSION {
            refuse!(
                "the table's schema has version {}, and only {VERSION} is known",
                json["version"]
            );
        }
        let text = |json: &Json| json.as_str().map(String::from);
        let field = |json: &Json| {
            let categories = match json.get("categories")? {
                Json::Null => None,
                list => Some(list.as_array()?.iter().map(text).collect::<Option<_>>()?),
            };
            Some(Field { name: text(&json["name"])?, categories })
        };
        let fields = json["columns"].as_array().and_then(|list| list.iter().map(field).collect());
        Ok(Self { fields: fields.ok_or_else(|| Error::new("the table's schema is damaged"))? })
    }
}

/// The position of `name` among a table's `names`.
pub fn find_name<'a>(names: impl Iterator<Item = &'a str>, name: &str) -> Result<usize> {
    Names::new(names).find(name)
}

/// Finds columns by name: exactly if possible, or else loosely.
pub(super) struct Names<'a> {
    names: Vec<&'a str>,
    loose: HashMap<String, Vec<usize>>,
}

impl<'a> Names<'a> {
    pub fn new(names: impl Iterator<Item = &'a str>) -> Self {
        let names: Vec<_> = names.collect();
        let mut loose = HashMap::<_, Vec<_>>::new();
        for (position, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            loose.entry(loosen(name)).or_default().push(position);
        }
        Self { names, loose }
    }

    pub fn has(&self, name: &str) -> bool {
        self.loose.contains_key(&loosen(name))
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        let Some(alike) = self.loose.get(&loosen(name)) else {
            let names = self.names.iter().copied().filter(|name| !name.is_empty());
            refuse!("there is no column {}; the columns are {}", quoted(name), listing(names));
        };
        let exact: Vec<_> = alike.iter().copied().filter(|&at| self.names[at] == name).collect();
        match (&exact[..], &alike[..]) {
            (&[only], _) | ([], &[only]) => Ok(only),
            _ => refuse!("more than one column is called {}; rename one", quoted(name)),
        }
    }
}

/// `Sepal Length`, `sepalLength` and `sepal_length` are one name.
pub fn loosen(name: &str) -> String {
    let letters = name.nfkc().filter(|&c| !c.is_whitespace() && !matches!(c, '_' | '-'));
    letters.collect::<String>().to_uppercase().to_lowercase()
}

/// The first few of some names, for a message.
pub(super) fn listing<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let shown = names.by_ref().take(12).map(quoted).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
