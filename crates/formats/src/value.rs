//! Metadata values, in the few kinds that cover every format.

use std::fmt;

/// One item of a file's metadata.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A truth value.
    Bool(bool),
    /// An integer, wide enough for both `i64` and `u64`.
    Int(i128),
    /// A floating-point number.
    Float(f64),
    /// A string.
    Text(String),
    /// An array, perhaps of arrays.
    List(Vec<Value>),
}

/// Text prints as it is, and a list as JSON.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(x) => write!(f, "{x}"),
            Self::Int(x) => write!(f, "{x}"),
            // Most were stored as `f32`, whose 1e-5 would otherwise print as 9.999999747378752e-6.
            Self::Float(x) if f64::from(*x as f32) == *x => write!(f, "{:?}", *x as f32),
            Self::Float(x) => write!(f, "{x:?}"),
            Self::Text(x) => f.write_str(x),
            Self::List(items) => {
                f.write_str("[")?;
                for (i, item) in items.iter().enumerate() {
                    f.write_str(if i == 0 { "" } else { ", " })?;
                    match item {
                        Self::Text(x) => write!(f, "{}", serde_json::Value::from(x.as_str()))?,
                        other => write!(f, "{other}")?,
                    }
                }
                f.write_str("]")
            }
        }
    }
}
