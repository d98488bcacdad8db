//! What a file holds besides tensors.

use core::fmt;

use rushlight_formats::Value as Stored;

/// One item of a file's metadata: a bool, a number, text, or a list of these.
///
/// It displays text as it is and a list as JSON. In safetensors every item is text.
#[derive(Clone, Copy, PartialEq)]
pub struct Value<'a>(pub(super) &'a Stored);

impl<'a> Value<'a> {
    /// The text, if it is text.
    pub fn as_str(self) -> Option<&'a str> {
        if let Stored::Text(text) = self.0 { Some(text) } else { None }
    }

    /// The truth value, if it is one.
    pub fn as_bool(self) -> Option<bool> {
        if let Stored::Bool(value) = *self.0 { Some(value) } else { None }
    }

    /// An integer of any stored width, if it fits in `T`.
    pub fn as_int<T: TryFrom<i128>>(self) -> Option<T> {
        if let Stored::Int(value) = *self.0 { value.try_into().ok() } else { None }
    }

    /// A float or an integer, as the nearest `f64`.
    pub fn as_f64(self) -> Option<f64> {
        match *self.0 {
            Stored::Float(value) => Some(value),
            Stored::Int(value) => Some(value as f64),
            _ => None,
        }
    }

    /// The items, if it is a list.
    pub fn as_list(self) -> Option<impl ExactSizeIterator<Item = Value<'a>>> {
        if let Stored::List(items) = self.0 { Some(items.iter().map(Value)) } else { None }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Stored::Text(text) => write!(f, "{text:?}"),
            other => write!(f, "{other}"),
        }
    }
}
