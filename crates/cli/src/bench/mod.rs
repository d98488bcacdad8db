//! `rushlight bench`: the time of a training step, which is the forward pass, the loss, the
//! backward pass and AdamW on one fixed random batch.

#[cfg(feature = "models")]
mod generate;
mod workloads;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use rushlight::distributed::World;
use rushlight::prelude::*;
use rushlight::{autocast, inspect, io};
use serde_json::json;
use workloads::Workload;

use crate::earlier::Overwrite;
use crate::output::Output;
use crate::ranks::{Sharding, decide};
use crate::seconds;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[cfg(feature = "models")]
    #[command(subcommand)]
    command: Option<generate::Command>,
    /// [default: all but resnet18-large and gpt2]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
    /// bf16 runs in mixed precision
    #[arg(long, default_value = "f32")]
    dtype: Precision,
    /// Run op by op, without compiling
    #[arg(long)]
    eager: bool,
    /// Time the forward pass and the loss alone, in evaluation mode
    #[arg(long)]
    inference: bool,
    /// Examples in a batch, on each rank [default: the workload's own]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// How long to measure each workload
    #[arg(long, value_name = "X", default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// List the compiled kernels on standard error
    #[arg(long, conflicts_with = "eager")]
    plan: bool,
    /// Write a timeline of the kernels of ten more steps, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Write the first weights and the batch as safetensors, for another library to train from
    #[arg(long, value_name = "FILE")]
    save_start: Option<PathBuf>,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    sharding: Sharding,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Precision {
    F32,
    Bf16,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    #[cfg(feature = "models")]
    if let Some(generate::Command::Generate(arguments)) = &arguments.command {
        return generate::run(arguments, output);
    }
    let chosen =
        if arguments.workloads.is_empty() { Workload::SMALL } else { &arguments.workloads[..] };
    chosen.iter().try_for_each(|&workload| measure(workload, &arguments, output))
}

fn measure(workload: Workload, arguments: &Arguments, output: Output) -> Result<()> {
    Device::current().empty_cache();
    manual_seed(0)?;
    let task = workload.build(arguments.batch_size.map(NonZeroUsize::get))?;
    let world = World::init()?;
    if let Some(path) = &arguments.save_start
        && !output.silent
    {
        arguments.overwrite.replace(path, output, || task.save(path))?;
    }
    let training = if arguments.inference {
        task.model.eval()?;
        task.model.freeze()?;
        None
    } else {
        Some(arguments.sharding.prepare(&world, &task.model, 1e-3)?)
    };
    let precision = (arguments.dtype == Precision::Bf16).then_some(DType::BF16);
    let eager = |x: &Tensor, y: &Tensor| {
        let loss = autocast(precision, || (task.loss)(&task.model.forward(x)?, y))?;
        if let Some((parallel, optimizer)) = &training {
            optimizer.step(parallel.backward(&loss, 1)?)?;
        }
        Ok(loss)
    };
    let compiled = compile(eager);
    let step = || {
        let started = Instant::now();
        let batch = (&task.input, &task.target);
        let loss = if arguments.eager { eager(batch.0, batch.1) } else { compiled.call(batch) };
        Ok::<_, rushlight::Error>((loss?.item::<f32>()?, started.elapsed().as_secs_f64()))
    };

    let (first_loss, first_step_s) = step()?;
    let (mut last_loss, _) = step()?;
    let mut times = Vec::new();
    let started = Instant::now();
    while times.len() < 3 || decide(&world, started.elapsed() < arguments.seconds)? {
        let (loss, time) = step()?;
        last_loss = loss;
        times.push(time);
    }
    times.sort_by(f64::total_cmp);
    if arguments.plan {
        output.aside(format!("{compiled:#}").trim_end());
    }
    if let Some(path) = &arguments.profile {
        let (done, profile) = inspect::profile(|| (0..10).try_for_each(|_| step().map(drop)));
        done?;
        if !output.silent {
            let trace = profile.to_chrome_trace();
            let write = || io::write_atomically(path, |out| Ok(out.write_all(trace.as_bytes())?));
            arguments.overwrite.replace(path, output, write)?;
        }
    }
    let measured = Measured {
        step_s: times[times.len() / 2],
        first_step_s,
        first_loss,
        last_loss,
        parameters: task.model.parameter_count(),
    };
    report(workload, measured, output)
}

struct Measured {
    /// The median.
    step_s: f64,
    first_step_s: f64,
    first_loss: f32,
    last_loss: f32,
    parameters: usize,
}

fn report(workload: Workload, measured: Measured, output: Output) -> Result<()> {
    let Measured { step_s, first_step_s, first_loss, last_loss, parameters } = measured;
    let name =
        workload.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let ms = 1e3 * step_s;
    let rounded = |value: f64| (value * 1e4).round() / 1e4;
    let json = json!({
        "workload": name,
        "ms": rounded(ms),
        "first_step_s": rounded(first_step_s),
        "first_loss": rounded(first_loss.into()),
        "last_loss": rounded(last_loss.into()),
        "parameters": parameters,
        "peak_mib": peak_bytes() >> 20,
    });
    let losses = format!("loss {first_loss:.4} to {last_loss:.4}");
    let text = format!("{name:<14} {ms:>10.4} ms  {parameters:>9} parameters  {losses}");
    output.line(json, text)
}

/// The whole process's peak for the CPU, where the system tells it; or else the allocator's.
fn peak_bytes() -> usize {
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
        Some(kib.trim().parse::<usize>().ok()? << 10)
    };
    let device = Device::current();
    if device.is_cpu()
        && let Some(bytes) = resident()
    {
        return bytes;
    }
    device.memory().peak
}
