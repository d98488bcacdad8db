//! The `rushlight` command. It is written on the library's public API, a file for each subcommand.

mod bench;
mod devices;
mod gpt;
mod output;

use std::io::Write;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use output::Output;
use rushlight::{Device, Result};

/// Trains, runs and measures neural networks.
#[derive(Parser)]
#[command(name = "rushlight", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Where to compute: auto, cpu, cuda[:N] or wgpu[:N]
    #[arg(long, global = true, default_value = "auto", value_parser = devices::spelling)]
    device: String,
    /// How many threads the CPU uses [default: one for each core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Write JSON lines, and nothing else, to standard output
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Time training steps of standard workloads
    Bench(bench::Arguments),
    /// List the devices, and say why any backend is missing
    Devices,
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    // The line that an error names would be one of ours, and no help to the user.
    let _ = writeln!(std::io::stderr(), "error: {}", error.message());
    ExitCode::FAILURE
}

fn run(arguments: Arguments) -> Result<()> {
    if let Some(threads) = arguments.threads {
        rushlight::set_num_threads(threads.get());
    }
    let output = Output { json: arguments.json };
    arguments.device.parse::<Device>()?.scope(|| match arguments.command {
        Command::Bench(arguments) => bench::run(arguments, output),
        Command::Devices => devices::run(output),
    })
}
