//! Writing a traced function as an ONNX model.
//!
//! A trace knows only plain sizes. So the function is traced at many, each trace becomes a draft,
//! and the numbers in which the drafts differ become formulas in the dynamic dimensions.

mod attention;
mod draft;
mod dynamic;
mod file;
mod formula;
mod kernels;
mod named;
mod program;
mod survey;
mod tidy;
mod view;
mod weights;

use std::path::Path;

use draft::Draft;
use dynamic::{Dim, General};
use rushlight::__private::arrays::{self, Arrays, Sizes};
use rushlight::nn::Module;
use rushlight::{Function, Result, Tensor};

use crate::error::{bail, ensure, within};

const MOST_DIMS: usize = 4;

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
/// there. Its layers must be in evaluation mode, and it must change no variable.
///
/// With dynamic dimensions it is traced at many sizes, to find those at which it takes the same
/// steps as for the example. The model fails when it is run with any other, and if the function
/// itself works for more, a warning gives the bounds.
#[track_caller]
pub fn export<Signature, F: Function<Signature>>(
    path: impl AsRef<Path>,
    module: &(impl Module + ?Sized),
    function: F,
    example: F::Arguments<'_>,
    options: ExportOptions,
) -> Result<()> {
    let example = F::flatten(example);
    let state = module.state();
    let draft = |shapes: &[Vec<usize>], sizes, inputs: &[String]| {
        Draft::of(
            &Arrays::trace(&function, &example, shapes, sizes)?,
            &state,
            inputs,
            options.opset,
        )
    };
    let written = write(path.as_ref(), &draft, &example.tensors, &options);
    if let Some(shortfall) = written.map_err(|error| within("cannot export", error))? {
        arrays::warn(format_args!("the model will fail at some sizes: {shortfall}"));
    }
    Ok(())
}

/// Traces the function on arguments of some shapes, which have these names.
type Trace<'a> = &'a dyn Fn(&[Vec<usize>], Sizes, &[String]) -> Result<Draft>;

/// Returns the model's [`shortfall`](General::shortfall).
fn write(
    path: &Path,
    trace: Trace,
    example: &[Tensor],
    options: &ExportOptions,
) -> Result<Option<String>> {
    ensure!((18..=23).contains(&options.opset), Argument, "the opset must be from 18 to 23");
    let inputs = names(&options.inputs, "input", example.len())?;
    let dims = dims(options, &inputs, example)?;
    let general = |dims: &[Dim], sizes: Sizes| {
        let draft_at = |point: &[usize]| {
            let mut shapes: Vec<_> = example.iter().map(|x| x.shape().to_vec()).collect();
            for (dim, &size) in dims.iter().zip(point) {
                dim.places.iter().for_each(|&(input, axis)| shapes[input][axis] = size);
            }
            trace(&shapes, sizes, &inputs)
        };
        let names: Vec<_> = dims.iter().map(|dim| &dim.name[..]).collect();
        // An empty tensor takes a path of its own through most ops.
        let own: Vec<_> = dims.iter().map(|dim| dim.size.max(1)).collect();
        dynamic::generalise(survey::survey(&names, &own, &draft_at)?, dims)
    };

    // This also has the function fill any cache of its own with real values.
    let mut found = general(&[], Sizes::Fixed)?;
    if !dims.is_empty() {
        let names: Vec<_> = dims.iter().map(|dim| &dim.name).collect();
        found = match general(&dims, Sizes::Varying) {
            Ok(whole @ General { shortfall: None, .. }) => whole,
            // Pools that are spelt out may hold where the faster ones do not.
            first => match (first, general(&dims, Sizes::VaryingWindows)) {
                (Ok(first), Ok(second)) if second.shortfall == first.shortfall => first,
                (_, Ok(any)) | (Ok(any), _) => any,
                (Err(error), _) => {
                    return Err(within(format_args!("{names:?} cannot be dynamic"), error));
                }
            },
        };
    }
    let outputs = names(&options.outputs, "output", found.draft.results.len())?;
    file::write(path, found.draft, [inputs, outputs].concat(), found.shapes, options)?;
    Ok(found.shortfall)
}

fn dims(options: &ExportOptions, inputs: &[String], example: &[Tensor]) -> Result<Vec<Dim>> {
    let mut dims = Vec::<Dim>::new();
    for (input, dim, name) in &options.dynamic {
        let Some(input) = inputs.iter().position(|known| known == input) else {
            bail!(Argument, "there is no input {input:?} among {inputs:?}");
        };
        let place = (input, *dim);
        let size = example[input].size(*dim as isize)?;
        let renames = dims.iter().any(|other| other.name != *name && other.places.contains(&place));
        ensure!(!renames, Argument, "dimension {dim} of {:?} has two names", inputs[input]);
        match dims.iter_mut().find(|known| known.name == *name) {
            Some(known) => known.places.push(place),
            None => dims.push(Dim { name: name.clone(), size, places: vec![place] }),
        }
    }
    ensure!(
        dims.len() <= MOST_DIMS,
        Unsupported,
        "there are more than {MOST_DIMS} dynamic dimensions"
    );
    Ok(dims)
}

fn names(given: &[String], kind: &str, count: usize) -> Result<Vec<String>> {
    let fits = given.is_empty() || given.len() == count;
    ensure!(fits, Argument, "the function has {count} {kind}(s), but the names are {given:?}");
    let default = |at| if at == 0 { kind.into() } else { format!("{kind}_{at}") };
    Ok((0..count).map(|at| given.get(at).cloned().unwrap_or_else(|| default(at))).collect())
}
