//! Translates the cases of the conformance corpus into public calls, and writes down the answers.
//! It holds no maths: each suite is a set of tables from PyTorch's names to ours.
//!
//! Its tests run the cases in `sample/`, and compare the answers with PyTorch's.

mod args;
mod case;
mod files;
mod layers;
mod ops;
mod optim;
#[cfg(test)]
mod sample;
mod table;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rushlight::Device;
use serde_json::{Map, Value, json};

use case::{CaseFile, Suite, is_refusal};

const USAGE: &str = "usage: rushlight-conformance [--device D] [--compile] IN_DIR OUT_DIR";

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut device = Device::cpu();
    let mut compiled = false;
    let mut folders = Vec::new();
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        match word.as_str() {
            "--device" => device = words.next().ok_or(USAGE)?.parse()?,
            "--compile" => compiled = true,
            _ => folders.push(PathBuf::from(word)),
        }
    }
    let [inbox, outbox] = &folders[..] else { return Err(USAGE.into()) };
    let suite: Suite = match inbox.file_name().and_then(|name| name.to_str()) {
        Some("ops") => ops::run,
        Some("layers") => layers::run,
        Some("optim") => optim::run,
        _ => return Err("IN_DIR must be named after its suite: ops, layers or optim".into()),
    };
    std::fs::create_dir_all(outbox)?;
    for file in CaseFile::all_in(inbox)? {
        device.scope(|| run_file(suite, compiled, &file, outbox))?;
    }
    Ok(())
}

/// Writes the results of a file's cases, and the errors of those that have none.
fn run_file(
    suite: Suite,
    compiled: bool,
    file: &CaseFile,
    outbox: &Path,
) -> Result<(), Box<dyn Error>> {
    let mut stored = Vec::new();
    let mut notes = Map::new();
    for case in file.cases(compiled) {
        let id = case.id();
        match case.run(suite) {
            Some(Ok(results)) => {
                for (key, tensor) in results {
                    stored.push(files::Stored::read(format!("{id}.{key}"), &tensor)?);
                }
            }
            Some(Err(error)) => {
                let kind = if is_refusal(&error) { "error" } else { "unsupported" };
                notes.insert(id.into(), json!({ kind: error.to_string() }));
            }
            // With no answer at all it fails, even if it was meant to be refused.
            None => eprintln!("{} {id} panicked", case.name),
        }
    }
    let name = &file.name;
    files::write(&outbox.join(format!("{name}.safetensors")), &stored)?;
    Ok(std::fs::write(outbox.join(format!("{name}.json")), Value::from(notes).to_string())?)
}
