//! All that a plan's file holds: reading it, writing it, and running its graph on its tensors.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use std::path::Path;

use rushlight_graph::ValueSource;
use rushlight_graph::file::Saved;

use super::{PlanPort, damaged};
use crate::compile::interpret;
use crate::error::{bail, ensure};
use crate::files::{TensorFile, checksum};
use crate::nn::{Module, Visitor};
use crate::{Device, Error, ErrorKind, Result, Tensor, Variable};

const VERSION: &str = "1";
const VERSION_KEY: &str = "rushlight.plan";
const GRAPH_KEY: &str = "rushlight.graph";
const NOTE_PREFIX: &str = "note.";

pub(super) struct Contents {
    /// Valid, if it was read from a file.
    pub saved: Saved,
    pub variables: Vec<Variable>,
    pub constants: Vec<Tensor>,
    pub notes: BTreeMap<String, String>,
}

pub(super) fn is_plan(file: &TensorFile) -> bool {
    file.value(VERSION_KEY).is_some()
}

impl Contents {
    pub fn read(file: &TensorFile) -> Result<Self> {
        let text = |key| file.value(key).and_then(|value| value.as_str());
        match text(VERSION_KEY) {
            Some(VERSION) => {}
            Some(other) => bail!(
                Unsupported,
                "this is a plan of version {other:?}, and this release reads {VERSION}"
            ),
            None => bail!(Format, "this is not a plan, or is damaged: it has no version"),
        }
        let is_whole = checksum::matches(file).map_err(damaged)?;
        ensure!(is_whole, Format, "the plan is damaged: it does not match its checksum");

        let saved =
            Saved::decode(text(GRAPH_KEY).unwrap_or_default(), Device::current().in_graph());
        let invalid =
            |why| Error::new(ErrorKind::Format, format_args!("the plan is not valid: {why}"));
        let saved = saved.map_err(invalid)?;
        let mut tensors = Vec::new();
        for port in given(&saved).skip(saved.arguments.len()) {
            let tensor = file.load(port.name())?;
            port.admit("stored tensor", &tensor).map_err(|error| {
                Error::new(
                    ErrorKind::Format,
                    format_args!("the plan is not valid: {}", error.message()),
                )
            })?;
            tensors.push(tensor);
        }
        let constants = tensors.split_off(saved.variables.len());
        let variables = tensors.into_iter().map(Variable::buffer).collect::<Result<_>>()?;
        let notes = file.metadata().filter_map(|(key, text)| {
            Some((key.strip_prefix(NOTE_PREFIX)?.into(), text.to_string()))
        });
        Ok(Self { saved, variables, constants, notes: notes.collect() })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let unfit = |why| {
            Error::new(
                ErrorKind::Unsupported,
                format_args!("a plan cannot hold this function: {why}"),
            )
        };
        let notes =
            self.notes.iter().map(|(key, text)| (format!("{NOTE_PREFIX}{key}"), text.clone()));
        let mut metadata: BTreeMap<String, String> = notes.collect();
        metadata.insert(VERSION_KEY.into(), VERSION.into());
        metadata.insert(GRAPH_KEY.into(), self.saved.encode().map_err(unfit)?);
        let names = self.saved.variables.iter().chain(&self.saved.constants).cloned();
        checksum::save(path, names.zip(self.tensors()?).collect(), metadata)
    }

    /// Its inputs and its outputs.
    pub fn ports(&self) -> (Vec<PlanPort>, Vec<PlanPort>) {
        let Saved { graph, arguments, results, .. } = &self.saved;
        let outputs = results.iter().zip(&graph.results);
        (
            given(&self.saved).take(arguments.len()).collect(),
            outputs.map(|(name, view)| PlanPort::new(name, &view.spec)).collect(),
        )
    }

    pub fn named(&self) -> impl Iterator<Item = (&str, &Variable)> {
        self.saved.variables.iter().map(String::as_str).zip(&self.variables)
    }

    /// What the variables hold, and then the constants, if each is still as the graph takes it.
    fn tensors(&self) -> Result<Vec<Tensor>> {
        let held = self.variables.iter().map(|variable| variable.get().detach());
        let tensors: Vec<Tensor> = held.chain(self.constants.iter().cloned()).collect();
        for (port, tensor) in given(&self.saved).skip(self.saved.arguments.len()).zip(&tensors) {
            port.admit("variable", tensor)?;
        }
        Ok(tensors)
    }

    /// Runs the graph on `arguments` that its inputs admit.
    pub fn call(&self, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut tensors = self.tensors()?;
        // Variables may have been moved since the plan was opened, and the rest follows them.
        let mut graph = self.saved.graph.clone();
        if let Some(leader) = tensors[..self.variables.len()].first().or(arguments.first()) {
            let device = leader.device();
            for value in &mut graph.values {
                value.device = device.in_graph();
            }
            for constant in &mut tensors[self.variables.len()..] {
                *constant = constant.moved(device)?;
            }
        }
        // The graph's views address each input's buffer as if it held just that, in row-major order.
        let packed =
            arguments.iter().chain(&tensors).map(|input| input.decoded()?.packed().map(Some));
        let done = interpret(&graph, packed.collect::<Result<_>>()?)?;
        for ((variable, _), value) in graph.writes.iter().zip(done.writes) {
            if let ValueSource::Input(number) = graph.values[*variable].source {
                self.variables[number - arguments.len()].set(&value)?;
            }
        }
        Ok(done.results)
    }
}

impl Module for Contents {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (name, variable) in self.named() {
            visitor.child(name, variable);
        }
    }
}

/// The arguments, the variables and the constants.
fn given(saved: &Saved) -> impl Iterator<Item = PlanPort> {
    let Saved { graph, arguments, variables, constants, .. } = saved;
    let names = arguments.iter().chain(variables).chain(constants);
    names.zip(&graph.inputs).map(|(name, &value)| PlanPort::new(name, &graph.values[value].spec))
}
