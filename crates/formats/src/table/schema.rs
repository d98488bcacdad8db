//! A table's columns by name and kind, saved with a model so that new rows are read as its
//! training rows were.

use std::collections::HashMap;

use serde_json::{Value as Json, json};
use unicode_normalization::UnicodeNormalization;

use super::DateOrder;
use super::sheet::MAX_COLUMNS;
use crate::error::{quoted, refuse};
use crate::safetensors::parse_json;
use crate::{Error, Result};

/// Version 1 had only the names and the categories. It reads as this one does.
const VERSION: u64 = 2;

/// The columns of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    /// One for each column.
    pub fields: Vec<Field>,
    /// If the file had no header, how many columns it had. The names are then their numbers.
    pub unnamed_width: Option<usize>,
}

/// What a column is called and what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The name in the header.
    pub name: String,
    /// What it holds.
    pub kind: Kind,
}

/// What a column holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Numbers.
    Numbers {
        /// The column's own word for a missing value.
        gap: Option<String>,
    },
    /// Dates, perhaps with times.
    Dates {
        /// For later files that do not show their own.
        order: Option<DateOrder>,
    },
    /// The labels, in the order of their codes.
    Categories(Vec<String>),
}

impl Field {
    /// The labels, if it holds categories.
    pub fn categories(&self) -> Option<&[String]> {
        match &self.kind {
            Kind::Categories(labels) => Some(labels),
            _ => None,
        }
    }

    fn to_json(&self) -> Json {
        let mut json = json!({ "name": self.name, "categories": self.categories() });
        match &self.kind {
            Kind::Numbers { gap: Some(gap) } => json["missing"] = json!(gap),
            Kind::Dates { order: None } => json["dates"] = json!("unambiguous"),
            Kind::Dates { order: Some(DateOrder::DayFirst) } => json["dates"] = json!("day first"),
            Kind::Dates { order: Some(DateOrder::MonthFirst) } => {
                json["dates"] = json!("month first")
            }
            Kind::Numbers { gap: None } | Kind::Categories(_) => {}
        }
        json
    }

    fn from_json(json: &Json) -> Option<Self> {
        let text = |json: &Json| json.as_str().map(String::from);
        let kind = match (json.get("categories")?, json["dates"].as_str()) {
            (Json::Null, None) => Kind::Numbers { gap: text(&json["missing"]) },
            (Json::Null, Some("unambiguous")) => Kind::Dates { order: None },
            (Json::Null, Some("day first")) => Kind::Dates { order: Some(DateOrder::DayFirst) },
            (Json::Null, Some("month first")) => Kind::Dates { order: Some(DateOrder::MonthFirst) },
            (list, _) => {
                Kind::Categories(list.as_array()?.iter().map(text).collect::<Option<_>>()?)
            }
        };
        Some(Self { name: text(&json["name"])?, kind })
    }
}

impl Schema {
    /// As JSON with a version.
    pub fn to_json(&self) -> String {
        let columns = Vec::from_iter(self.fields.iter().map(Field::to_json));
        let mut json = json!({ "version": VERSION, "columns": columns });
        if let Some(width) = self.unnamed_width {
            json["unnamed_width"] = json!(width);
        }
        // Another crate's features decide whether keys otherwise keep their order.
        json.sort_all_objects();
        json.to_string()
    }

    /// Reads what [`Self::to_json`] wrote, in this release or an earlier one.
    pub fn from_json(text: &str) -> Result<Self> {
        let json = Json::Object(parse_json(text.as_bytes())?);
        let version = &json["version"];
        if !version.as_u64().is_some_and(|version| (1..=VERSION).contains(&version)) {
            refuse!("the table's schema has version {version}, and only 1 to {VERSION} are known");
        }
        let fields =
            json["columns"].as_array().and_then(|list| list.iter().map(Field::from_json).collect());
        let unnamed_width = json["unnamed_width"].as_u64().map(|width| width as usize);
        match fields {
            Some(fields) if unnamed_width <= Some(MAX_COLUMNS) => {
                Ok(Self { fields, unnamed_width })
            }
            _ => Err(Error::new("the table's schema is damaged")),
        }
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
