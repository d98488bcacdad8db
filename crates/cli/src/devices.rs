//! `rushlight devices`.

use rushlight::{Device, Result};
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
            let (name, description) = (device.to_string(), device.description());
            let json = json!({ "name": name, "available": true, "description": description });
            output.line(json, format_args!("{name:<8} {description}"))?;
        }
    }
    Ok(())
}
