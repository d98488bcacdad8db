//! Rotary positions. In a file, a linear factor, a tensor of divisors and a gain all apply at once.

use rushlight::io::TensorFile;
use rushlight::{DType, Device, Result};
use serde_json::{Value, json};

use super::Architecture;
use crate::config::{Class, Config};
use crate::error::{bail, ensure};

/// What divides each frequency. These are settings, although they are kept as tensors.
pub(crate) const DIVISORS: &str = "rope_freqs.weight";
pub(crate) const SHORT_DIVISORS: &str = "rope_factors_short.weight";
pub(crate) const LONG_DIVISORS: &str = "rope_factors_long.weight";

pub(super) const USUAL_BASE: f64 = 10_000.0;
const KIND: &str = "rope.scaling.type";
const GAIN: &str = "rope.scaling.attn_factor";

/// Converters also write `rope.scaling.yarn_*`, which llama.cpp does not read for these models.
pub(super) const KEYS: Class = Class {
    defaults: r#"{
        "rope.dimension_count": null, "rope.freq_base": null, "rope.scaling.type": "linear",
        "rope.scaling.factor": null, "rope.scale_linear": null, "rope.scaling.attn_factor": 1,
        "rope.scaling.original_context_length": 0
    }"#,
    aliases: &[],
    harmless: &[],
};

pub(super) fn translate(
    file: &TensorFile,
    architecture: &Architecture,
    keys: &Config,
    config: &mut Config,
) -> Result<()> {
    let head_dim = config.size("head_dim")?;
    let rotated = keys.size_or("rope.dimension_count", head_dim)?;
    keys.expect("rope.dimension_count_swa", rotated)?;
    if rotated != head_dim {
        ensure!(
            architecture.name == "phi3",
            Unsupported,
            "`rope.dimension_count`: rotating only {rotated} features of a head is not supported"
        );
        // The half keeps the product from rounding down to one less.
        config.set("partial_rotary_factor", (rotated as f64 + 0.5) / head_dim as f64);
    }
    config.set("rope_theta", keys.or("rope.freq_base", USUAL_BASE)?);
    let original = match keys.get::<usize>("rope.scaling.original_context_length")? {
        0 => None,
        given => Some(given),
    };
    let mut scaling = scaling(file, architecture, keys, rotated / 2)?;
    if let Some(original) = original.or(config.optional("max_position_embeddings")?) {
        // Phi-3 looks for it outside.
        if architecture.name == "phi3" {
            config.set("original_max_position_embeddings", original);
        }
        if scaling["rope_type"] != "default" {
            scaling["original_max_position_embeddings"] = original.into();
        }
    }
    config.set("rope_scaling", scaling);
    Ok(())
}

fn scaling(
    file: &TensorFile,
    architecture: &Architecture,
    keys: &Config,
    pairs: usize,
) -> Result<Value> {
    let kind = keys.get::<String>(KIND)?;
    let gain = keys.get::<f64>(GAIN)?;
    let mut factor = keys.or("rope.scaling.factor", keys.or("rope.scale_linear", 1.0)?)?;
    if kind == "none" || factor == 0.0 {
        factor = 1.0;
    }
    let has_divisors = [DIVISORS, SHORT_DIVISORS, LONG_DIVISORS].map(|name| file.contains(name));
    if architecture.name == "gemma3" {
        // These would reach the layers with a window too, which have frequencies of their own.
        keys.expect(GAIN, 1.0)?;
    }
    let divisors = |name: &str| -> Result<Vec<f64>> {
        if !file.contains(name) {
            return Ok(vec![factor; pairs]);
        }
        let found = file.get(name)?.shape().to_vec();
        ensure!(found == [pairs], Format, "{name} is {found:?}, expected [{pairs}]");
        let stored = Device::cpu().scope(|| file.load(name))?.to(DType::F64)?.to_vec::<f64>()?;
        Ok(stored.into_iter().map(|divisor| divisor * factor).collect())
    };
    Ok(match (&*kind, has_divisors) {
        ("yarn", [false, false, false]) if architecture.name != "phi3" => json!({
            "rope_type": "yarn",
            "factor": factor,
            "attention_factor": (0.1 * factor.max(1.0).ln() + 1.0) * gain,
            // The format has no key for this, which only gpt-oss turns off.
            "truncate": architecture.name != "gpt-oss",
        }),
        ("yarn", _) => bail!(Unsupported, "a `{KIND}` of \"yarn\" is not supported in this model"),
        (other, _) if !["none", "linear", "longrope"].contains(&other) => {
            bail!(Unsupported, "`{KIND}` is {other:?}, which is not supported")
        }
        (_, [false, false, false]) if gain == 1.0 && factor == 1.0 => {
            json!({"rope_type": "default"})
        }
        (_, [false, false, false]) if gain == 1.0 => {
            json!({"rope_type": "linear", "factor": factor})
        }
        (_, [_, false, false]) => {
            json!({"rope_type": "divisors", "divisors": divisors(DIVISORS)?, "attention_factor": gain})
        }
        (_, [false, _, _]) => json!({
            "rope_type": "longrope",
            "short_factor": divisors(SHORT_DIVISORS)?,
            "long_factor": divisors(LONG_DIVISORS)?,
            "attention_factor": gain,
        }),
        _ => bail!(Format, "the file has LongRoPE's divisors beside {DIVISORS}"),
    })
}
