//! Writing a traced function as an ONNX model.
//!
//! A trace knows only plain sizes. So the function is traced at several, each trace becomes a
//! draft, and the numbers in which the drafts differ become formulas in the dynamic dimensions.

mod draft;
mod dynamic;
mod file;
mod kernels;
mod named;
mod program;
mod view;
mod weights;

use std::path::Path;

use draft::Draft;
use rushlight::__private::exposed;
use rushlight::nn::Module;
use rushlight::{Function, Result, Tensor};

use crate::error::{bail, ensure, within};

/// The options of [`export`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ExportOptions {
    inputs: Vec<String>,
    outputs: Vec<String>,
    dynamic: Vec<(String, usize, String)>,
    metadata: Vec<(String, String)>,
    opset: u32,
    external_data: bool,
}

impl Default for ExportOptions {
    fn default() -> Self {
        let (inputs, outputs, dynamic, metadata) = Default::default();
        Self { inputs, outputs, dynamic, metadata, opset: 23, external_data: false }
    }
}

impl ExportOptions {
    /// The inputs' names. By default `input`, `input_1` and so on.
    pub fn inputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { inputs: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// The outputs' names. By default `output`, `output_1` and so on.
    pub fn outputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { outputs: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Lets dimension `dim` of an input have any size. Dimensions of one `name` have one size.
    pub fn dynamic(mut self, input: &str, dim: usize, name: &str) -> Self {
        self.dynamic.push((input.into(), dim, name.into()));
        self
    }

    /// Stores a key and a value in the model.
    pub fn metadata(mut self, key: &str, value: &str) -> Self {
        self.metadata.push((key.into(), value.into()));
        self
    }

    /// The version of the operator set, from 18 to 23, which is the default. In earlier ones
    /// attention, RMS norm and (before 20) GELU are spelt out in smaller operators.
    pub fn opset(self, opset: u32) -> Self {
        Self { opset, ..self }
    }

    /// Puts the weights in a second file, whose name adds `.data`. Over 2 GB they go there anyway.
    pub fn external_data(self, external_data: bool) -> Self {
        Self { external_data, ..self }
    }
}

/// Writes what `function` does to its `example` arguments as an ONNX model. The variables of
/// `module` keep their names.
///
/// The function is traced, as by [`compile`](rushlight::compile), and takes its arguments as
/// there. It must change no variable, so call `eval` first. With dynamic dimensions it is traced
/// at several small sizes, and must do the same at any other.
pub fn export<Signature, F: Function<Signature>>(
    path: impl AsRef<Path>,
    module: &(impl Module + ?Sized),
    function: F,
    example: F::Arguments<'_>,
    options: ExportOptions,
) -> Result<()> {
    let (example, state) = (F::flatten(example).tensors, module.state());
    let trace = |arguments: &[Tensor]| {
        exposed::expose(&function, arguments, &state, !options.dynamic.is_empty())
    };
    write(path.as_ref(), &trace, &example, &options).map_err(|error| within("cannot export", error))
}

fn write(
    path: &Path,
    trace: &dyn Fn(&[Tensor]) -> Result<exposed::Exposed>,
    example: &[Tensor],
    options: &ExportOptions,
) -> Result<()> {
    ensure!((18..=23).contains(&options.opset), Argument, "the opset must be from 18 to 23");
    let inputs = names(&options.inputs, "input", example.len())?;
    let mut dims = Vec::<dynamic::Dim>::new();
    for (input, dim, name) in &options.dynamic {
        let Some(input) = inputs.iter().position(|it| it == input) else {
            bail!(Argument, "there is no input {input:?} among {inputs:?}");
        };
        let (place, size) = ((input, *dim), example[input].size(*dim as isize)?);
        match dims.iter_mut().find(|it| it.name == *name) {
            Some(known) => known.places.push(place),
            None => dims.push(dynamic::Dim { name: name.clone(), size, places: vec![place] }),
        }
    }
    let draft_at = |arguments: &[Tensor]| Draft::of(&trace(arguments)?, &inputs, options.opset);
    let (draft, shapes) = dynamic::generalise(example, &dims, &draft_at)?;
    let outputs = names(&options.outputs, "output", draft.results.len())?;
    file::write(path, draft, [inputs, outputs].concat(), shapes, options)
}

fn names(given: &[String], kind: &str, count: usize) -> Result<Vec<String>> {
    let fits = given.is_empty() || given.len() == count;
    ensure!(fits, Argument, "the function has {count} {kind}(s), but the names are {given:?}");
    let default = |at| if at == 0 { kind.into() } else { format!("{kind}_{at}") };
    Ok((0..count).map(|at| given.get(at).cloned().unwrap_or_else(|| default(at))).collect())
}
