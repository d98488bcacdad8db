//! `rushlight run` and `rushlight export`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use rushlight::io;
use rushlight::prelude::*;
use rushlight_onnx::{ElementType, ExportOptions, Port, Value};
use serde_json::json;

use crate::earlier::Overwrite;
use crate::files::{has_extension, in_file, plain};
use crate::output::Output;
use crate::refuse;
use crate::trained::{Input, Model};

/// The least context that can be dynamic: export traces it at lengths up to 8, and none may be the
/// whole context. A shorter one, from a text of under 100 characters, keeps its one length.
const LEAST_DYNAMIC_CONTEXT: usize = 9;

#[derive(Args)]
pub struct Run {
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// A .pb or .npy file for each of the model's inputs, in order
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The folder for output_N.pb, or output_N.npy if the inputs are .npy
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How many times to run it; the median time is reported
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
    #[command(flatten)]
    overwrite: Overwrite,
}

#[derive(Args)]
pub struct Export {
    /// A folder that `rushlight train` wrote
    #[arg(value_name = "DIR")]
    run: PathBuf,
    /// The file to write
    #[arg(value_name = "OUT.onnx", value_parser = named_onnx)]
    to: PathBuf,
    /// The version of ONNX's operator set
    #[arg(long, value_name = "N", default_value_t = 23, value_parser = clap::value_parser!(u32).range(18..=23))]
    opset: u32,
    #[command(flatten)]
    overwrite: Overwrite,
}

/// Refuses a name that promises some other format, such as that of the run's own weights.
fn named_onnx(path: &str) -> Result<PathBuf, &'static str> {
    has_extension(path.as_ref(), "onnx").then(|| path.into()).ok_or("the name must end in .onnx")
}

fn read(path: &Path, port: &Port) -> Result<Value> {
    if !has_extension(path, "npy") {
        let bytes = std::fs::read(path).map_err(in_file(path))?;
        return port.decode(bytes).map_err(in_file(path));
    }
    // NumPy makes 64-bit numbers unless told otherwise, whatever the model takes. The host converts
    // them, since a device may lack f64.
    let (stored, device) = (Device::cpu().scope(|| io::load_tensor(path))?, Device::current());
    let Some(wanted) = port.element_type().filter(|&it| it != ElementType::String) else {
        return Ok(stored.to(device)?.into());
    };
    let converted = Device::cpu().scope(|| Value::typed(&stored, wanted))?;
    let held = converted.tensor()?;
    if !wanted.dtype().is_floating_point() && held.to_vec::<f64>()? != stored.to_vec::<f64>()? {
        refuse!("{}: its values do not fit the input {port}", path.display());
    }
    Value::typed(&held.to(device)?, wanted)
}

pub fn run(arguments: Run, output: Output) -> Result<()> {
    let model = rushlight_onnx::Model::open(&arguments.model)?;
    let (ports, paths) = (model.inputs(), &arguments.inputs);
    if ports.len() != paths.len() {
        let listed: String = ports.iter().map(|port| format!("\n  {port}")).collect();
        refuse!("the model takes {} input(s), not {}{listed}", ports.len(), paths.len());
    }
    let inputs = paths.iter().zip(ports).map(|(path, port)| read(path, port));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;

    let (mut times, mut results) = (Vec::new(), Vec::new());
    for _ in 0..arguments.repeat.get() {
        results.clear();
        let started = Instant::now();
        results = model.run(&inputs)?;
        Device::current().synchronize()?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);

    std::fs::create_dir_all(&arguments.out).map_err(in_file(&arguments.out))?;
    let numpy = paths.iter().any(|path| has_extension(path, "npy"));
    let tensors =
        Vec::from_iter(results.iter().map(|value| if numpy { value.tensor().ok() } else { None }));
    let name = |(number, tensor): (usize, &Option<_>)| {
        format!("output_{number}.{}", if tensor.is_some() { "npy" } else { "pb" })
    };
    let names = Vec::from_iter(tensors.iter().enumerate().map(name));
    let in_the_way = Vec::from_iter(names.iter().map(String::as_str));
    arguments.overwrite.make_room(&arguments.out, &in_the_way, output)?;
    for (number, (port, value)) in model.outputs().iter().zip(&results).enumerate() {
        let path = arguments.out.join(&names[number]);
        match tensors[number] {
            // NumPy has no bf16.
            Some(x) if x.dtype() == DType::BF16 => io::save_npy(&path, &x.to(DType::F32)?)?,
            Some(x) => io::save_npy(&path, x)?,
            None => io::write_atomically(&path, |out| Ok(out.write_all(&port.encode(value)?)?))?,
        }
        output.remark(format_args!("Saved {port} as {}", path.display()))?;
    }
    let ms = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0;
    output.line(json!({ "ms": ms }), format_args!("{ms:.3} ms"))
}

pub fn export(arguments: Export, output: Output) -> Result<()> {
    let model = Model::open(&arguments.run)?;
    let mut options = ExportOptions::default().opset(arguments.opset).dynamic("input", 0, "batch");
    options = options.metadata("rushlight.description", &json!(model.description).to_string());
    let example = match model.description.input {
        Input::Images { height, width, .. } => Tensor::zeros([1, 1, height, width])?,
        Input::Pictures { height, width } => Tensor::zeros([1, 3, height, width])?,
        Input::Table { features, .. } => {
            let dtype = model.preparation.as_ref().map_or(DType::F32, |it| it.raw_dtypes().0);
            Tensor::full_as([1, features], 0, dtype)?
        }
        Input::Text { context } => {
            if context >= LEAST_DYNAMIC_CONTEXT {
                options = options.dynamic("input", 1, "sequence");
            }
            Tensor::full_as([1, context], 0, DType::I64)?
        }
    };
    arguments.overwrite.replace(&arguments.to, output, || {
        let forward = |x: &Tensor| in_own_units(&model, x);
        rushlight_onnx::export(&arguments.to, &model, forward, &example, options)
    })?;
    output.remark(format_args!("Saved {}", arguments.to.display()))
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

/// Lists a model's weights, and then what it takes and gives.
pub fn inspect(path: &Path, output: Output) -> Result<()> {
    let model = rushlight_onnx::Model::open(path)?;
    for (name, weight) in model.state() {
        let (dtype, shape) = (weight.dtype().to_string(), weight.shape());
        let json = json!({ "name": name, "dtype": dtype, "shape": shape });
        output.line(json, format_args!("{}  {dtype}  {shape:?}", plain(&name)))?;
    }
    output.remark(format_args!("\n{}", plain(&format!("{model:?}"))))
}
