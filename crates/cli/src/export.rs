//! `rushlight export`.

use std::path::{Path, PathBuf};

use clap::Args;
use rushlight::io::{PlanOptions, save_plan};
use rushlight::prelude::*;
use rushlight::{Error, ErrorKind};
use rushlight_onnx::{Dimension, ExportOptions, Port};
use serde_json::json;

use crate::earlier::Overwrite;
use crate::files::has_extension;
use crate::firmware::Firmware;
use crate::output::Output;
use crate::refuse;
use crate::runnable::read_all;
use crate::trained::{DESCRIPTION_KEY, Input, Model};

/// The least context that can be dynamic: export traces it at lengths up to 8, and none may be the
/// whole context. A shorter one, from a text of under 100 characters, keeps its one length.
const LEAST_DYNAMIC_CONTEXT: usize = 9;
const DEFAULT_OPSET: u32 = 23;

#[derive(Args)]
pub struct Arguments {
    /// A folder that `rushlight train` wrote, or an ONNX model
    source: PathBuf,
    /// The file to write: OUT.plan, OUT.onnx, or for a microcontroller OUT.c (with OUT.h) or OUT.rs
    #[arg(value_name = "OUT", value_parser = named_model)]
    to: PathBuf,
    /// Except for ONNX, a file with the shape of each input, in order [default: the model's own shapes]
    #[arg(long, value_name = "X.npy")]
    example: Vec<PathBuf>,
    /// For C or Rust, quantise to int8, calibrated on these rows of sample inputs
    #[arg(long, value_name = "SAMPLES.npy")]
    int8: Option<PathBuf>,
    /// For ONNX, the version of its operator set [default: 23]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(18..=23))]
    opset: Option<u32>,
    #[command(flatten)]
    overwrite: Overwrite,
}

/// Refuses a name that promises some other format, such as that of the run's own weights.
fn named_model(path: &str) -> Result<PathBuf, &'static str> {
    if ["plan", "onnx", "c", "rs"].iter().any(|extension| has_extension(path.as_ref(), extension)) {
        Ok(path.into())
    } else {
        Err("the name must end in .onnx, .plan, .c or .rs")
    }
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let Arguments { source, to, example, int8, opset, overwrite } = &arguments;
    let from_onnx = has_extension(source, "onnx");
    let to_onnx = has_extension(to, "onnx");
    if to_onnx && from_onnx {
        refuse!(
            "{} is ONNX already; it can be exported as OUT.plan, OUT.c or OUT.rs",
            source.display()
        );
    } else if to_onnx && !example.is_empty() {
        refuse!("--example is for a plan or source; an ONNX model takes a batch of any size");
    } else if !to_onnx && opset.is_some() {
        refuse!("--opset is for ONNX, and {} is not that", to.display());
    }
    if has_extension(to, "c") || has_extension(to, "rs") {
        return to_source(&arguments, output);
    } else if int8.is_some() {
        refuse!("--int8 is for C or Rust, and {} is neither", to.display());
    }
    overwrite.replace(to, output, || {
        if from_onnx {
            onnx_to_plan(source, to, example)
        } else if to_onnx {
            run_to_onnx(&Model::open(source)?, to, opset.unwrap_or(DEFAULT_OPSET))
        } else {
            run_to_plan(&Model::open(source)?, to, example)
        }
    })?;
    output.remark(format_args!("Saved {}", to.display()))
}

fn run_to_onnx(model: &Model, to: &Path, opset: u32) -> Result<()> {
    let mut options = ExportOptions::default().opset(opset).dynamic("input", 0, "batch");
    options = options.metadata(DESCRIPTION_KEY, &json!(model.description).to_string());
    if let Input::Text { context: LEAST_DYNAMIC_CONTEXT.. } = model.description.input {
        options = options.dynamic("input", 1, "sequence");
    }
    let forward = |x: &Tensor| in_own_units(model, x);
    rushlight_onnx::export(to, model, forward, &one_row(model)?, options)
}

fn to_source(arguments: &Arguments, output: Output) -> Result<()> {
    let Arguments { source, to, example, int8, overwrite, .. } = arguments;
    let firmware = Firmware { to, int8: int8.as_deref(), overwrite: *overwrite, output };
    if has_extension(source, "onnx") {
        let model = rushlight_onnx::Model::open(source)?;
        let examples = onnx_examples(&model, example)?;
        let forward = |inputs: &[Tensor]| model.call(inputs);
        firmware.write(&forward, &examples).map_err(with_advice)
    } else {
        let model = Model::open(source)?;
        let forward = |inputs: &[Tensor]| Ok(vec![in_own_units(&model, &inputs[0])?]);
        firmware.write(&forward, &[run_example(&model, example)?])
    }
}

/// The batch that a run is exported for.
fn run_example(model: &Model, examples: &[PathBuf]) -> Result<Tensor> {
    let mut example = one_row(model)?;
    if !examples.is_empty() {
        let row = example.shape()[1..].to_vec();
        let port = Port::of_tensor("input", example.dtype().into(), example.shape());
        example = read_all(examples, &[port])?[0].tensor()?.to(example.dtype())?;
        let shape = example.shape();
        let mut fits = shape.get(1..) == Some(&row);
        let mut wanted = format!("{row:?}");
        if let Input::Text { context } = model.description.input {
            fits = matches!(shape, [_, length] if (1..=context).contains(length));
            wanted = format!("sequences of up to {context}");
        }
        if !fits {
            let path = examples[0].display();
            refuse!("{path} holds {shape:?}, and the run takes a batch of {wanted}");
        }
    }
    Ok(example)
}

fn run_to_plan(model: &Model, to: &Path, examples: &[PathBuf]) -> Result<()> {
    let example = run_example(model, examples)?;
    let options = PlanOptions::default()
        .with("", model)
        .inputs(["input"])
        .outputs(["output"])
        .note(DESCRIPTION_KEY, json!(model.description).to_string());
    no_grad(|| save_plan(to, |x: &Tensor| in_own_units(model, x), &example, options))
}

/// A batch of one, of the greatest size that a run takes.
fn one_row(model: &Model) -> Result<Tensor> {
    match model.description.input {
        Input::Images { height, width, .. } => Tensor::zeros([1, 1, height, width]),
        Input::Pictures { height, width } => Tensor::zeros([1, 3, height, width]),
        Input::Table { features, .. } => {
            let raw = model.preparation.as_ref().map(|preparation| preparation.raw_dtypes().0);
            Tensor::full_as([1, features], 0, raw.unwrap_or(DType::F32))
        }
        Input::Text { context } => Tensor::full_as([1, context], 0, DType::I64),
    }
}

/// The model with the scaling that `predict` does around it.
fn in_own_units(model: &Model, raw: &Tensor) -> Result<Tensor> {
    let Some(preparation) = &model.preparation else { return model.forward(raw) };
    let output = model.forward(&preparation.scale_raw(raw)?)?;
    Ok(match preparation.target_units() {
        Some((mean, deviation)) => output.to(preparation.raw_dtypes().1)? * deviation + mean,
        None => output,
    })
}

fn onnx_to_plan(source: &Path, to: &Path, examples: &[PathBuf]) -> Result<()> {
    let model = rushlight_onnx::Model::open(source)?;
    let examples = onnx_examples(&model, examples)?;
    let mut options = PlanOptions::default()
        .with("", &model)
        .inputs(model.inputs().iter().map(Port::name))
        .outputs(model.outputs().iter().map(Port::name));
    for (key, text) in model.metadata() {
        options = options.note(key, text);
    }
    let forward = |inputs: &[Tensor]| model.call(inputs);
    no_grad(|| save_plan(to, forward, &examples, options)).map_err(with_advice)
}

fn onnx_examples(model: &rushlight_onnx::Model, paths: &[PathBuf]) -> Result<Vec<Tensor>> {
    if paths.is_empty() {
        return model.inputs().iter().map(declared).collect();
    }
    read_all(paths, model.inputs())?.iter().map(|value| value.tensor().cloned()).collect()
}

/// Says why an ONNX model could not be traced.
fn with_advice(error: Error) -> Error {
    if error.kind() != ErrorKind::Compile {
        return error;
    }
    let advice = "a plan cannot hold a shape or a branch that depends on the inputs' values; \
                  `rushlight run` takes the ONNX model as it is";
    Error::new(error.kind(), format_args!("{advice}\n  {}", error.message()))
}

/// An example of an input whose type and sizes the model states.
fn declared(port: &Port) -> Result<Tensor> {
    let fixed = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => Some(*size),
        _ => None,
    };
    let shape: Option<Vec<usize>> =
        port.shape().and_then(|sizes| sizes.iter().map(fixed).collect());
    match (port.element_type(), shape) {
        (Some(element), Some(shape)) => Tensor::full_as(&shape[..], 0, element.dtype()),
        _ => refuse!("a plan has fixed shapes, so the input {port} needs an --example"),
    }
}
