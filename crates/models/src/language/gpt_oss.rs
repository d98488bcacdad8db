//! gpt-oss: a Llama with attention sinks, a sliding window in every other layer, and a mixture of
//! experts whose weights usually come in MXFP4.

use rushlight::nn::{MixtureOfExperts, MixtureOptions};
use rushlight::{Quantized, Result};

use super::feed_forward::{Balance, FeedForward, Mixture};
use super::llama::{self, Variant};
use super::rotary;
use crate::config::{Class, Config};
use crate::weights::{Weight, Weights};

pub(super) const GPT_OSS: Class = Class {
    defaults: r#"{
        "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
        "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
        "head_dim": 64, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
        "rope_theta": 150000, "attention_bias": true, "sliding_window": 128, "layer_types": null,
        "num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_alpha": 1.702,
        "swiglu_limit": 7, "output_router_logits": false, "router_aux_loss_coef": 0.001
    }"#,
    aliases: &[("num_experts", "num_local_experts")],
    harmless: &["hidden_act"],
};

const USUAL_ROPE: &str = r#"{
    "rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096
}"#;

pub(super) const TRANSPOSED: [&str; 2] = [".experts.gate_up_proj", ".experts.down_proj"];

pub(super) fn variant(config: &Config) -> Result<Variant> {
    let mut rope = rotary::parameters(config)?;
    if config.value("rope_parameters").is_none() && config.section("rope_scaling")?.map.is_empty() {
        let given = std::mem::replace(&mut rope, Config::parse(USUAL_ROPE)?);
        rope.map.extend(given.map);
    }
    let plain = Variant::with_rotary(config, rotary::read(config, rope, false)?)?;
    Ok(Variant {
        sinks: true,
        windows: llama::windows(config, llama::sliding_window(config)?, |layer| layer % 2 == 0)?,
        feed_forward: experts,
        balance: Balance::read(config)?,
        ..plain.with_attention_bias(config)?
    })
}

fn experts(config: &Config, _: usize) -> Result<FeedForward> {
    let limit = config.get::<f64>("swiglu_limit")?;
    let options = MixtureOptions::default().bias(true).interleaved(true).swiglu_limit(limit);
    let width = config.size("hidden_size")?;
    let hidden = config.size("intermediate_size")?;
    let count = config.size("num_local_experts")?;
    let chosen = config.size("num_experts_per_tok")?;
    let layer = MixtureOfExperts::with(width, hidden, count, chosen, options)?;
    Ok(FeedForward::Experts(Mixture { layer, router_name: "router" }))
}

/// In safetensors, an MXFP4 weight is two tensors: its four-bit values and their scales.
pub(super) fn join_mxfp4_experts(weights: &mut Weights) -> Result<()> {
    for name in weights.stems("_blocks") {
        let blocks = weights.remove(&format!("{name}_blocks"))?;
        let scales = weights.remove(&format!("{name}_scales"))?;
        let mut shape = scales.shape.clone();
        if let Some(groups) = shape.last_mut() {
            *groups = groups.saturating_mul(32);
        }
        let read = move || Ok(Quantized::from_mxfp4(&blocks.read()?, &scales.read()?)?.to_tensor());
        weights.insert(name, Weight::new(shape, read));
    }
    Ok(())
}

/// GGUF keeps gates and ups apart, where a model has one after the other, or their rows by turns.
pub(super) fn join_gguf_experts(weights: &mut Weights, by_turns: bool) -> Result<()> {
    for part in ["proj", "proj_bias"] {
        for layer in weights.stems(&format!(".experts.gate_{part}")) {
            let gate = weights.remove(&format!("{layer}.experts.gate_{part}"))?;
            let up = weights.remove(&format!("{layer}.experts.up_{part}"))?;
            let hidden = gate.shape.get(1).map_or(0, |&rows| rows as isize);
            let mut both = gate.joined(up, 1);
            if by_turns {
                both = both.regrouped(1, 1, hidden);
            }
            weights.insert(format!("{layer}.experts.gate_up_{part}"), both);
        }
    }
    Ok(())
}
