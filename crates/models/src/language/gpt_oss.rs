//! gpt-oss: a Llama with attention sinks, a sliding window in every other layer, and a mixture of
//! experts whose weights usually come in MXFP4.

use rushlight::nn::{GroupedQueryOptions, MixtureOfExperts, MixtureOptions};
use rushlight::{Quantized, Result, Tensor};

use super::llama::{self, FeedForward, Variant};
use crate::config::Config;
use crate::weights::{Weight, Weights};

pub(super) const TRANSPOSED: [&str; 2] = [".experts.gate_up_proj", ".experts.down_proj"];

pub(super) fn variant(config: &Config) -> Result<Variant> {
    let (bias, window) =
        (config.or("attention_bias", true)?, config.size_or("sliding_window", 128)?);
    Ok(Variant {
        attention: GroupedQueryOptions::default().qkv_bias(bias).output_bias(bias).sinks(true),
        windows: llama::windows(config, Some(window), |layer| layer % 2 == 0)?,
        feed_forward: experts,
        norm_eps: config.or("rms_norm_eps", 1e-5)?,
        head_dim: Some(64),
        rope_theta: 150_000.0,
    })
}

fn experts(config: &Config) -> Result<FeedForward> {
    config.expect("swiglu_alpha", 1.702)?;
    let limit = config.or("swiglu_limit", 7.0)?;
    let options = MixtureOptions::default().bias(true).interleaved(true).swiglu_limit(limit);
    let (width, hidden) = (config.size("hidden_size")?, config.size("intermediate_size")?);
    let (count, chosen) = (config.size("num_local_experts")?, config.size("num_experts_per_tok")?);
    MixtureOfExperts::with(width, hidden, count, chosen, options).map(FeedForward::Experts)
}

/// In safetensors, an MXFP4 weight is two tensors: its four-bit values and their scales.
pub(super) fn join_mxfp4_experts(weights: &mut Weights) -> Result<()> {
    for name in weights.stems("_blocks") {
        let blocks = weights.remove(&format!("{name}_blocks"))?;
        let scales = weights.remove(&format!("{name}_scales"))?;
        let mut shape = scales.shape.clone();
        shape.last_mut().into_iter().for_each(|groups| *groups = groups.saturating_mul(32));
        let read = move || Ok(Quantized::from_mxfp4(&blocks.read()?, &scales.read()?)?.to_tensor());
        weights.insert(name, Weight::new(shape, read));
    }
    Ok(())
}

/// GGUF keeps gates and ups apart, where the model has their rows by turns.
pub(super) fn join_gguf_experts(weights: &mut Weights) -> Result<()> {
    for part in ["proj", "proj_bias"] {
        for layer in weights.stems(&format!(".experts.gate_{part}")) {
            let gate = weights.remove(&format!("{layer}.experts.gate_{part}"))?;
            let up = weights.remove(&format!("{layer}.experts.up_{part}"))?;
            let mut shape = gate.shape.clone();
            shape.get_mut(1).into_iter().for_each(|rows| *rows = rows.saturating_mul(2));
            let hidden = shape.get(1).map_or(0, |rows| rows / 2) as isize;
            let both = Weight::new(shape, move || stacked(gate.read()?, up.read()?));
            weights.insert(format!("{layer}.experts.gate_up_{part}"), both.regrouped(1, 1, hidden));
        }
    }
    Ok(())
}

fn stacked(gate: Tensor, up: Tensor) -> Result<Tensor> {
    match (gate.quantized(), up.quantized()) {
        (Some(gate), Some(up)) if gate.format() == up.format() => {
            Ok(Quantized::cat(&[&gate, &up], 1)?.to_tensor())
        }
        _ => Tensor::cat(&[gate, up], 1),
    }
}
