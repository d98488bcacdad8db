//! `rushlight devices`.

use rushlight::{Device, Result, Verdict};
use serde_json::json;

use crate::output::Output;

/// Each backend, and whether its devices are numbered.
const BACKENDS: [(&str, bool); 3] = [("cpu", false), ("cuda", true), ("wgpu", true)];

/// Checks how `--device` is spelt, since that is a usage error and a missing device is not.
pub fn spelling(name: &str) -> Result<String, &'static str> {
    let valid = match name.split_once(':') {
        Some((backend, number)) => {
            BACKENDS.contains(&(backend, true)) && number.parse::<usize>().is_ok()
        }
        None => name == "auto" || BACKENDS.iter().any(|backend| backend.0 == name),
    };
    valid.then(|| name.into()).ok_or("expected auto, cpu, cuda[:N] or wgpu[:N]")
}

pub fn is_cuda(device: Device) -> bool {
    device.to_string().starts_with("cuda")
}

pub fn run(output: Output) -> Result<()> {
    for (backend, numbered) in BACKENDS {
        let first = match backend.parse::<Device>() {
            Ok(first) => first,
            Err(error) => {
                let reason = error.message();
                let json = json!({ "name": backend, "available": false, "reason": reason });
                output.line(json, format_args!("{backend:<8} not available: {reason}"))?;
                continue;
            }
        };
        let all = (0..).map_while(|number| format!("{backend}:{number}").parse::<Device>().ok());
        for device in if numbered { all.collect() } else { vec![first] } {
            describe(device, output)?;
        }
    }
    Ok(())
}

fn describe(device: Device, output: Output) -> Result<()> {
    let name = device.to_string();
    let description = device.description();
    let is_best = device == Device::best();
    let mut json =
        json!({ "name": name, "available": true, "description": description, "auto": is_best });
    let mut notes = Vec::new();
    // A software adapter is never taken, and would be long over its trial.
    if !device.is_cpu() && !description.ends_with("in software") {
        let verdict = device.verdict();
        json["fit"] = verdict.as_ref().is_ok_and(Verdict::is_fit).into();
        let text = match verdict {
            Ok(verdict) => verdict.to_string(),
            Err(error) => format!("failed its trial: {}", error.message()),
        };
        json["verdict"] = text.as_str().into();
        notes.push(text);
    }
    if is_best {
        notes.push("`auto` takes it".into());
    }
    let notes =
        if notes.is_empty() { String::new() } else { format!("\n{:<9}{}", "", notes.join("; ")) };
    output.line(json, format_args!("{name:<8} {description}{notes}"))
}
