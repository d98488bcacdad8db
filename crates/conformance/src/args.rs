//! The arguments of a case, by name and type. Asking for one that is absent or of another type
//! is the runner's own mistake, and panics.
#![allow(dead_code, reason = "there is an accessor for each type that a signature can have")]

use std::collections::BTreeMap;

use rushlight::{DType, Dims, Error, ErrorKind, Keep, Result, Scalar, Tensor};
use serde_json::Value;

pub struct Args<'a> {
    pub json: &'a Value,
    /// Each tensor under its name, or as `name.0` if it is in a list.
    pub tensors: BTreeMap<String, Tensor>,
    pub compiled: bool,
}

/// A function of tensors, which may have been compiled.
pub type Function<'a> = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'a>;

impl Args<'_> {
    /// `f`, compiled if the run is.
    pub fn function<'f>(&self, f: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'f) -> Function<'f> {
        if !self.compiled {
            return Box::new(f);
        }
        let compiled = rushlight::compile(f);
        Box::new(move |inputs| compiled.call(inputs))
    }

    /// An argument that may be null, as in `a.maybe("bias", Args::tensor)`.
    pub fn maybe<'s, T>(&'s self, name: &str, get: fn(&'s Self, &str) -> T) -> Option<T> {
        (!self.value(name).is_null()).then(|| get(self, name))
    }

    /// The tensor called `input`.
    pub fn input(&self) -> &Tensor {
        self.tensor("input")
    }

    pub fn tensor(&self, name: &str) -> &Tensor {
        self.tensors.get(name).unwrap_or_else(|| panic!("there is no tensor {name}"))
    }

    pub fn tensors(&self, name: &str) -> Vec<&Tensor> {
        (0..self.list(name).len()).map(|i| self.tensor(&format!("{name}.{i}"))).collect()
    }

    /// The dimensions of a reduction: `dim`, which is one, a list or null for all, and `keepdim`.
    pub fn dims(&self) -> Box<dyn Dims> {
        let list = match self.value("dim") {
            Value::Array(_) => Some(self.ints("dim")),
            _ => self.maybe("dim", Self::int).map(|dim| vec![dim]),
        };
        match (list, self.json["keepdim"] == true) {
            (Some(list), true) => Box::new(Keep(list)),
            (Some(list), false) => Box::new(list),
            (None, true) => Box::new(Keep(..)),
            (None, false) => Box::new(..),
        }
    }

    pub fn flag(&self, name: &str) -> bool {
        self.value(name).as_bool().expect("a bool")
    }

    pub fn text(&self, name: &str) -> &str {
        self.value(name).as_str().expect("a string")
    }

    pub fn dtype(&self, name: &str) -> DType {
        *DType::ALL.iter().find(|dtype| dtype.name() == self.text(name)).expect("a dtype")
    }

    pub fn scalar(&self, name: &str) -> Scalar {
        scalar(self.value(name))
    }

    pub fn float(&self, name: &str) -> f64 {
        self.scalar(name).to_f64()
    }

    pub fn floats(&self, name: &str) -> Vec<f64> {
        self.list(name).iter().map(|value| scalar(value).to_f64()).collect()
    }

    pub fn int(&self, name: &str) -> isize {
        int(self.value(name))
    }

    pub fn ints(&self, name: &str) -> Vec<isize> {
        self.list(name).iter().map(int).collect()
    }

    /// An integer that the library takes as `usize`, and so refuses by type if it is negative.
    pub fn size(&self, name: &str) -> Result<usize> {
        size(self.int(name))
    }

    pub fn sizes(&self, name: &str) -> Result<Vec<usize>> {
        self.ints(name).into_iter().map(size).collect()
    }

    /// Sizes that the library takes as an array, and so refuses by type in any other number.
    pub fn array<const N: usize>(&self, name: &str) -> Result<[usize; N]> {
        let refuse = |_| Error::new(ErrorKind::Argument, format!("{name} must have {N} sizes"));
        self.sizes(name)?.try_into().map_err(refuse)
    }

    fn list(&self, name: &str) -> &[Value] {
        self.value(name).as_array().expect("a list")
    }

    fn value(&self, name: &str) -> &Value {
        self.json.get(name).unwrap_or_else(|| panic!("there is no argument {name}"))
    }
}

fn int(value: &Value) -> isize {
    value.as_i64().expect("an integer") as isize
}

fn size(value: isize) -> Result<usize> {
    value.try_into().map_err(|_| Error::new(ErrorKind::Argument, format!("{value} is negative")))
}

fn scalar(value: &Value) -> Scalar {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => text.parse::<f64>().expect("inf, -inf or nan").into(),
        _ => value.as_i64().map_or_else(|| value.as_f64().expect("a number").into(), Scalar::from),
    }
}
