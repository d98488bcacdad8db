//! Phi-3, and so Phi-4: a Llama whose projections are joined, and which may rotate only part of a
//! head.

use rushlight::Result;
use rushlight::nn::Linear;

use super::feed_forward::{FeedForward, Gate};
use super::llama::{self, Variant};
use super::rotary;
use crate::config::{Class, Config};

pub(super) const PHI3: Class = Class {
    defaults: r#"{
        "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5, "resid_pdrop": 0, "pad_token_id": 32000, "sliding_window": null
    }"#,
    aliases: &[],
    harmless: &[],
};

pub(super) fn variant(config: &Config) -> Result<Variant> {
    let mut rope = rotary::parameters(config)?;
    // These were its earlier names here.
    if ["su", "yarn"].contains(&&*rotary::kind(&rope)?) {
        rope.set("rope_type", "longrope");
    }
    Ok(Variant {
        fuses_qkv: true,
        windows: llama::windows(config, llama::sliding_window(config)?, |_| true)?,
        feed_forward,
        residual_dropout: config.get("resid_pdrop")?,
        ..Variant::with_rotary(config, rotary::read(config, rope, true)?)?
    })
}

fn feed_forward(config: &Config, _: usize) -> Result<FeedForward> {
    let width = config.size("hidden_size")?;
    let hidden = config.size("intermediate_size")?;
    Ok(FeedForward::Fused {
        gate_up_proj: Linear::with_bias(width, 2 * hidden, false)?,
        down_proj: Linear::with_bias(hidden, width, false)?,
        gate: Gate::read(config, "hidden_act")?,
    })
}
