//! Translates the cases of the conformance corpus into public calls, and writes down the answers.
//! It holds no maths: each suite is a set of tables from PyTorch's names to ours.

mod args;
mod case;
mod files;
mod layers;
mod ops;
mod optim;
mod table;

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rushlight::{Device, ErrorKind};
use serde_json::{Map, Value, json};

use case::{Case, Suite};

const USAGE: &str = "usage: rushlight-conformance [--device D] [--compile] IN_DIR OUT_DIR";

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn run() -> Result<(), Box<dyn Error>> {
    let (mut device, mut compiled, mut folders) = (Device::cpu(), false, Vec::new());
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
    for entry in inbox.read_dir()? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            device.scope(|| run_file(suite, compiled, &path, outbox))?;
        }
    }
    Ok(())
}

/// Runs the cases of one name.
fn run_file(
    suite: Suite,
    compiled: bool,
    path: &Path,
    outbox: &Path,
) -> Result<(), Box<dyn Error>> {
    let name = path.file_stem().and_then(|stem| stem.to_str()).ok_or("a name that is not text")?;
    let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(path)?)?;
    let archive = rushlight_formats::Archive::open(path.with_extension("safetensors"))?;
    let (mut results, mut notes) = (Vec::new(), Map::new());
    for json in &cases {
        let id = json["id"].as_str().ok_or("a case without an id")?;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let tensors = suite(&Case { name, json, archive: &archive, compiled })?;
            // A device may report a fault late, and it must not be laid to the next case.
            Device::current().synchronize()?;
            let read = |(key, tensor)| files::Stored::read(format!("{id}.{key}"), &tensor);
            tensors.into_iter().map(read).collect::<rushlight::Result<Vec<_>>>()
        }));
        match outcome {
            Ok(Ok(stored)) => results.extend(stored),
            Ok(Err(error)) => _ = notes.insert(id.into(), note(&error)),
            // With no answer at all it fails, even if it was meant to be refused.
            Err(_) => eprintln!("{name} {id} panicked"),
        }
    }
    files::write(&outbox.join(format!("{name}.safetensors")), &results)?;
    Ok(std::fs::write(outbox.join(format!("{name}.json")), Value::from(notes).to_string())?)
}

/// Only an error that blames the arguments is a refusal.
fn note(error: &rushlight::Error) -> Value {
    match error.kind() {
        ErrorKind::Shape | ErrorKind::DType | ErrorKind::Index | ErrorKind::Argument => {
            json!({ "error": error.to_string() })
        }
        _ => json!({ "unsupported": error.to_string() }),
    }
}
