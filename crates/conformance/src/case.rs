//! One case: its tensors, the call, and the gradients that it asks for.

use std::collections::BTreeMap;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use rushlight::autograd::{GradOptions, Source, grad};
use rushlight::{Device, ErrorKind, Result, Tensor, Variable};
use rushlight_formats::Archive;
use serde_json::Value;

use crate::args::Args;
use crate::files;

/// Tensors under the keys that the corpus expects, such as `out0` and `grad.input`.
pub type Results = Vec<(String, Tensor)>;
pub type Suite = fn(&Case) -> Result<Results>;

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub name: &'a str,
    pub json: &'a Value,
    pub archive: &'a Archive,
    pub compiled: bool,
}

/// `NAME.json`, a list of cases, and `NAME.safetensors`, which holds their tensors.
pub struct CaseFile {
    pub name: String,
    cases: Vec<Value>,
    archive: Archive,
}

impl CaseFile {
    pub fn all_in(folder: &Path) -> Result<Vec<Self>, Box<dyn Error>> {
        let mut files = Vec::new();
        for entry in folder.read_dir()? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                files.push(Self::open(&path)?);
            }
        }
        Ok(files)
    }

    fn open(path: &Path) -> Result<Self, Box<dyn Error>> {
        let stem = path.file_stem().and_then(|stem| stem.to_str());
        Ok(Self {
            name: stem.ok_or("a name that is not text")?.into(),
            cases: serde_json::from_slice(&std::fs::read(path)?)?,
            archive: Archive::open(path.with_extension("safetensors"))?,
        })
    }

    /// A case calls the op that its `name` gives, or else the one that the file is named for.
    pub fn cases(&self, compiled: bool) -> impl Iterator<Item = Case<'_>> {
        self.cases.iter().map(move |json| {
            let name = json["name"].as_str().unwrap_or(&self.name);
            Case { name, json, archive: &self.archive, compiled }
        })
    }
}

impl Case<'_> {
    pub fn id(&self) -> &str {
        self.json["id"].as_str().expect("every case has an id")
    }

    /// The results, on the CPU. `None` if the call panicked.
    pub fn run(&self, suite: Suite) -> Option<Result<Results>> {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let results = suite(self)?;
            // A device may report a fault late, and it must not be laid to the next case.
            Device::current().synchronize()?;
            let fetch = |(key, tensor): (String, Tensor)| Ok((key, tensor.to(Device::cpu())?));
            results.into_iter().map(fetch).collect()
        }));
        outcome.ok()
    }

    /// The arguments under `section`: `args`, `init` or `state`.
    pub fn args(&self, section: &str) -> Result<Args<'_>> {
        let json = &self.json[section];
        let mut tensors = BTreeMap::new();
        for (name, value) in json.as_object().into_iter().flatten() {
            let items = value.as_array().into_iter().flatten().enumerate();
            let items = items.map(|(i, item)| (format!("{name}.{i}"), item));
            for (path, item) in items.chain([(name.clone(), value)]) {
                if item.is_object() {
                    tensors.insert(path, files::load(self.archive, item)?);
                }
            }
        }
        Ok(Args { json, tensors, compiled: self.compiled })
    }

    /// The outputs of `call`, and their gradients with respect to its arguments and `variables`.
    pub fn differentiate(
        &self,
        variables: &[(String, Variable)],
        call: &dyn Fn(&Args) -> Result<Vec<Tensor>>,
    ) -> Result<Results> {
        let wanted: Vec<_> = self.list("grad").filter_map(Value::as_str).collect();
        let args = self.args("args")?;
        let mut inputs = Vec::new();
        for (path, tensor) in &args.tensors {
            let tracked = wanted.contains(&path.as_str());
            inputs.push(if tracked { tensor.with_grad()? } else { tensor.clone() });
        }
        for cotangent in self.list("cotangents").filter(|value| value.is_object()) {
            inputs.push(files::load(self.archive, cotangent)?);
        }

        let function = args.function(|inputs| {
            let (tensors, cotangents) = inputs.split_at(args.tensors.len());
            let tensors = args.tensors.keys().cloned().zip(tensors.iter().cloned()).collect();
            let args = Args { tensors, ..args };
            let mut outputs = call(&args)?;
            let source = |name: &&str| match variables.iter().find(|(own, _)| own == name) {
                Some((_, variable)) => variable as &dyn Source,
                None => args.tensor(name),
            };
            if !wanted.is_empty() {
                let sources: Vec<_> = wanted.iter().map(source).collect();
                let floats: Vec<_> =
                    outputs.iter().filter(|output| output.dtype().is_floating_point()).collect();
                let options = GradOptions::default().grad_outputs(cotangents.iter().cloned());
                outputs.extend(grad(&floats, &sources, options.allow_unused(true))?);
            }
            Ok(outputs)
        });
        let mut outputs = function(&inputs)?;
        let gradients = outputs.split_off(outputs.len() - wanted.len());
        let gradients = wanted.iter().map(|name| format!("grad.{name}")).zip(gradients);
        Ok(numbered(outputs).chain(gradients).collect())
    }

    fn list(&self, key: &str) -> impl Iterator<Item = &Value> {
        self.json[key].as_array().into_iter().flatten()
    }
}

pub fn numbered(outputs: Vec<Tensor>) -> impl Iterator<Item = (String, Tensor)> {
    outputs.into_iter().enumerate().map(|(i, output)| (format!("out{i}"), output))
}

/// Only an error that blames the arguments is a refusal.
pub fn is_refusal(error: &rushlight::Error) -> bool {
    use ErrorKind::{Argument, DType, Index, Shape};
    matches!(error.kind(), Argument | DType | Index | Shape)
}
