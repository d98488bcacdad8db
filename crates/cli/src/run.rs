//! `rushlight run`.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use rushlight::io;
use rushlight::prelude::*;
use rushlight_onnx::{Port, Value};
use serde_json::json;

use crate::earlier::Overwrite;
use crate::files::{has_extension, in_file};
use crate::output::Output;
use crate::refuse;
use crate::runnable::{Runnable, read_all};

#[derive(Args)]
pub struct Arguments {
    /// A saved plan or an ONNX model
    model: PathBuf,
    /// A .pb or .npy file for each of the model's inputs, in order
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Run DIR/0, DIR/1 and so on in turn; each holds input_0.npy, input_1.npy and so on
    #[arg(long, value_name = "DIR", conflicts_with = "inputs")]
    inputs_from: Option<PathBuf>,
    /// The folder for output_N.pb, or output_N.npy if the inputs are .npy
    #[arg(long, value_name = "OUT")]
    out: PathBuf,
    /// How many times to run it on each set of inputs; the median time is reported
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
    /// Afterwards, write the plan with its variables as they then are
    #[arg(long, value_name = "OUT.plan", value_parser = named_plan)]
    save: Option<PathBuf>,
    #[command(flatten)]
    overwrite: Overwrite,
}

/// Refuses a name that promises some other format.
fn named_plan(path: &str) -> Result<PathBuf, &'static str> {
    if has_extension(path.as_ref(), "plan") { Ok(path.into()) } else { Err("it must end in .plan") }
}

/// The files of one set of inputs, and the folder for its outputs.
struct Case {
    /// Where the inputs are, if they are one set among several.
    folder: Option<PathBuf>,
    inputs: Vec<PathBuf>,
    out: PathBuf,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let model = Runnable::open(&arguments.model)?;
    if arguments.save.is_some() && !matches!(model, Runnable::Plan(_)) {
        refuse!("--save is for a plan; `rushlight export` makes one of an ONNX model");
    }
    let takes = model.inputs();
    let gives = model.outputs();
    let cases = match &arguments.inputs_from {
        Some(folder) => cases_in(folder, takes.len(), &arguments.out)?,
        None => vec![Case { folder: None, inputs: arguments.inputs, out: arguments.out }],
    };
    for case in &cases {
        let inputs = read_all(&case.inputs, &takes)?;
        let mut outcome = timed(&model, &inputs, arguments.repeat);
        if let Some(folder) = &case.folder {
            outcome = outcome.map_err(in_file(folder));
        }
        let (results, ms) = outcome?;
        let numpy =
            case.folder.is_some() || case.inputs.iter().any(|path| has_extension(path, "npy"));
        write(&case.out, &gives, &results, numpy, arguments.overwrite, output)?;
        output.line(json!({ "ms": ms }), format_args!("{ms:.3} ms"))?;
    }

    match (&model, &arguments.save) {
        (Runnable::Plan(plan), Some(path)) => {
            arguments.overwrite.replace(path, output, || plan.save(path))?;
            output.remark(format_args!("Saved {}", path.display()))
        }
        (Runnable::Plan(plan), None) if plan.writes_variables() => {
            output.note("this plan changes its variables as it runs; --save keeps the changes");
            Ok(())
        }
        _ => Ok(()),
    }
}

/// The subfolders whose names are numbers, in order of those, each with its `count` input files.
/// All are looked for before any is run.
fn cases_in(folder: &Path, count: usize, out: &Path) -> Result<Vec<Case>> {
    let mut numbered = Vec::new();
    for entry in fs::read_dir(folder).map_err(in_file(folder))? {
        let name = entry.map_err(in_file(folder))?.file_name();
        if let Some(number) = name.to_str().and_then(|name| name.parse::<u64>().ok()) {
            numbered.push((number, name));
        }
    }
    if numbered.is_empty() {
        refuse!("{} has no subfolder called 0, 1 and so on", folder.display());
    }
    numbered.sort_unstable();
    let mut cases = Vec::new();
    for (_, name) in numbered {
        let file = |number: usize| folder.join(&name).join(format!("input_{number}.npy"));
        let inputs = Vec::from_iter((0..count).map(file));
        if let Some(missing) = inputs.iter().find(|path| !path.is_file()) {
            refuse!("the model takes {count} input(s), and there is no {}", missing.display());
        }
        if file(count).exists() {
            refuse!("the model takes {count} input(s), so not {}", file(count).display());
        }
        cases.push(Case { folder: Some(folder.join(&name)), inputs, out: out.join(name) });
    }
    Ok(cases)
}

/// The last results, and the median time in milliseconds.
fn timed(model: &Runnable, inputs: &[Value], repeat: NonZeroUsize) -> Result<(Vec<Value>, f64)> {
    let mut times = Vec::new();
    let mut results = Vec::new();
    for _ in 0..repeat.get() {
        results.clear();
        let started = Instant::now();
        results = model.run(inputs)?;
        Device::current().synchronize()?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok((results, (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0))
}

fn write(
    folder: &Path,
    ports: &[Port],
    results: &[Value],
    numpy: bool,
    overwrite: Overwrite,
    output: Output,
) -> Result<()> {
    fs::create_dir_all(folder).map_err(in_file(folder))?;
    let as_numpy = |number: usize| if numpy { results[number].tensor().ok() } else { None };
    let name = |number: usize| {
        let extension = if as_numpy(number).is_some() { "npy" } else { "pb" };
        format!("output_{number}.{extension}")
    };
    let names = Vec::from_iter((0..results.len()).map(name));
    let in_the_way = Vec::from_iter(names.iter().map(String::as_str));
    overwrite.free_names(folder, &in_the_way, output)?;
    for (number, (port, value)) in ports.iter().zip(results).enumerate() {
        let path = folder.join(&names[number]);
        match as_numpy(number) {
            // NumPy has no bf16.
            Some(x) if x.dtype() == DType::BF16 => io::save_npy(&path, &x.to(DType::F32)?)?,
            Some(x) => io::save_npy(&path, x)?,
            None => io::write_atomically(&path, |out| Ok(out.write_all(&port.encode(value)?)?))?,
        }
        output.remark(format_args!("Saved {port} as {}", path.display()))?;
    }
    Ok(())
}
