//! From a function to a plan's file.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use std::path::Path;

use rushlight_graph::ValueSource;
use rushlight_graph::file::Saved;

use super::constants;
use super::contents::Contents;
use crate::compile::{Capture, Flat};
use crate::context::{hostless, op};
use crate::error::ensure;
use crate::nn::Module;
use crate::trace::Origin;
use crate::{Function, Generator, Result, Variable};

/// What [`save_plan`] calls a function's variables, inputs and outputs, and any notes.
#[derive(Clone, Default)]
#[must_use]
pub struct PlanOptions<'a> {
    parts: Vec<(String, &'a dyn Module)>,
    inputs: Option<Vec<String>>,
    outputs: Option<Vec<String>>,
    notes: BTreeMap<String, String>,
}

impl<'a> PlanOptions<'a> {
    /// Names the variables of a model, an optimiser or any other module, after this prefix, which
    /// may be empty. Those of no such part are `unnamed.0`, `unnamed.1` and so on.
    pub fn with(mut self, prefix: &str, part: &'a dyn Module) -> Self {
        self.parts.push((prefix.into(), part));
        self
    }

    /// Names each input; by default they are `input_0`, `input_1` and so on.
    pub fn inputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { inputs: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Names each output; by default they are `output_0`, `output_1` and so on.
    pub fn outputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { outputs: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Adds text of your own, which [`Plan::notes`](super::Plan::notes) gives back.
    pub fn note(mut self, key: &str, text: impl Into<String>) -> Self {
        self.notes.insert(key.into(), text.into());
        self
    }

    /// The first name that any part has for each of `variables`.
    fn names_of(&self, variables: &[Variable]) -> Result<Vec<String>> {
        let generator = Generator::current()?;
        let parts = self.parts.iter().map(|(prefix, part)| (prefix.as_str(), *part));
        let mut names = BTreeMap::new();
        for (prefix, part) in parts.chain([("random", &generator as &dyn Module)]) {
            for (name, variable) in part.state() {
                let dot = if prefix.is_empty() || name.is_empty() { "" } else { "." };
                names.entry(variable.id()).or_insert_with(|| format!("{prefix}{dot}{name}"));
            }
        }
        let mut unnamed = (0usize..).map(|number| format!("unnamed.{number}"));
        Ok(variables
            .iter()
            .filter_map(|v| names.remove(&v.id()).or_else(|| unnamed.next()))
            .collect())
    }
}

impl fmt::Debug for PlanOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.parts.iter().map(|(prefix, _)| prefix).collect();
        f.debug_struct("PlanOptions").field("parts", &parts).finish_non_exhaustive()
    }
}

/// Saves `function` with the variables that it uses, as a [`Plan`](super::Plan) that runs without
/// its code. An old file is replaced whole, or left whole.
///
/// The function is one that [`compile`](crate::compile) takes, and it is only traced, so no variable
/// changes. The plan's inputs and outputs are the tensors among its arguments and results. It holds
/// for the dtypes, shapes and numbers of the `examples`, and for the present modes.
///
/// ```
/// # use rushlight::{io, prelude::*};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.plan");
/// let (model, x) = (nn::Linear::new(4, 3)?, Tensor::randn([8, 4])?);
/// let options = io::PlanOptions::default().with("", &model);
/// io::save_plan(&path, |x: &Tensor| model.forward(x), &x, options)?;
///
/// let plan = io::Plan::open(&path)?;
/// assert_eq!(plan.run(&[x])?[0].shape(), [8, 3]);
/// assert_eq!(plan.variable("weight")?.shape(), [3, 4]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn save_plan<Signature, F: Function<Signature>>(
    path: impl AsRef<Path>,
    function: F,
    examples: F::Arguments<'_>,
    options: PlanOptions,
) -> Result<()> {
    let function = |arguments| Ok(Flat::of(&function.invoke(arguments)?));
    op("save_plan", || {
        let capture = hostless(|| trace(&F::flatten(examples), &function))?;
        contents(capture, options)?.write(path.as_ref())
    })
}

/// Traces `function` with every argument and variable packed, as they will be when it is opened.
fn trace(examples: &Flat, function: &dyn Fn(Flat) -> Result<Flat>) -> Result<Capture> {
    let packed = examples.tensors.iter().map(|example| example.decoded()?.packed());
    let examples = examples.with_tensors(packed.collect::<Result<_>>()?);
    let capture = Capture::trace(&examples, function)?;
    // Until it is first written, a variable may be one element that stands for all.
    let mut was_packed = true;
    for used in &capture.variables {
        let mut value = used.variable.lock();
        if !value.storage().is_packed() {
            *value = value.packed()?;
            was_packed = false;
        }
    }
    if was_packed { Ok(capture) } else { Capture::trace(&examples, function) }
}

fn contents(capture: Capture, options: PlanOptions) -> Result<Contents> {
    ensure!(
        !capture.predicts_in_training(),
        Compile,
        "the function takes no gradient, but its model is in training mode; call `eval` on the \
         model before saving it"
    );

    let Capture { mut graph, origins, .. } = capture;
    let mut arguments = 0;
    let mut variables = Vec::new();
    for (value, origin) in core::mem::take(&mut graph.inputs).into_iter().zip(origins) {
        // A variable that the function made and dropped is no longer an input.
        let ValueSource::Input(number) = &mut graph.values[value].source else { continue };
        *number = graph.inputs.len();
        graph.inputs.push(value);
        match origin {
            Origin::Variable(variable) => variables.push(variable),
            _ => arguments += 1,
        }
    }
    let constants = constants::extract(&mut graph)?;
    let saved = Saved {
        variables: options.names_of(&variables)?,
        arguments: names("input", options.inputs, arguments)?,
        results: names("output", options.outputs, graph.results.len())?,
        constants: (0..constants.len())
            .map(|number| format!("rushlight.constant.{number}"))
            .collect(),
        graph,
    };
    // The graph takes a quantised weight's blocks.
    let stored = |variable: &Variable| Variable::buffer(variable.stored().storage().clone());
    let variables = variables.iter().map(stored).collect::<Result<_>>()?;
    Ok(Contents { saved, variables, constants, notes: options.notes })
}

fn names(role: &str, given: Option<Vec<String>>, count: usize) -> Result<Vec<String>> {
    let names =
        given.unwrap_or_else(|| (0..count).map(|number| format!("{role}_{number}")).collect());
    ensure!(
        names.len() == count,
        Argument,
        "{names:?} cannot name the function's {count} {role}(s)"
    );
    Ok(names)
}
