//! Gemma 3's text model: a Llama with norms on both sides of each branch, and a window with its own
//! rotary frequencies in most layers.

use rushlight::prelude::*;

use super::feed_forward::FeedForward;
use super::llama::{self, Variant};
use super::rotary;
use crate::config::{Class, Config};
use crate::weights::Weights;

pub(super) const GEMMA3: Class = Class {
    defaults: r#"{
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
        "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": 131072, "pad_token_id": 0, "tie_word_embeddings": true,
        "rope_theta": 1000000, "rope_local_base_freq": 10000, "attention_bias": false,
        "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6,
        "layer_types": null, "final_logit_softcapping": null, "use_bidirectional_attention": false
    }"#,
    aliases: &[],
    harmless: &["hidden_act", "original_max_position_embeddings"],
};

/// The ending of each norm's weight, which starts at zero.
const NORMS: &str = "norm.weight";

pub(super) fn variant(config: &Config) -> Result<Variant> {
    let by_kind = config.section("rope_parameters")?;
    let mut global = by_kind.section("full_attention")?;
    if by_kind.map.is_empty() {
        global.set("rope_type", "default");
    }
    global.map.extend(config.section("rope_scaling")?.map);
    let mut local = by_kind.section("sliding_attention")?;
    local.set("rope_theta", local.or::<f64>("rope_theta", config.get("rope_local_base_freq")?)?);

    let looks_both_ways = config.or("use_bidirectional_attention", false)?;
    let window = config.size("sliding_window")? / if looks_both_ways { 2 } else { 1 };
    let period = config.size("sliding_window_pattern")?;
    let plain = Variant::with_rotary(config, rotary::read(config, global, false)?)?;
    Ok(Variant {
        qk_norm: true,
        attention_scale: Some(config.get::<f64>("query_pre_attn_scalar")?.powf(-0.5)),
        is_causal: plain.is_causal && !looks_both_ways,
        windows: llama::windows(config, Some(window), |layer| !(layer + 1).is_multiple_of(period))?,
        local_rotary: Some(rotary::read(config, local, false)?),
        feed_forward: |config, _| FeedForward::dense(config, "hidden_activation", false),
        offsets_norms: true,
        norms_outputs: true,
        embedding_scale: Some((config.size("hidden_size")? as f64).sqrt()),
        logit_cap: config.optional("final_logit_softcapping")?,
        ..plain.with_attention_bias(config)?
    })
}

/// The settings of the text model inside one that also sees.
pub(super) fn text_config(whole: &Config) -> Result<Config> {
    let mut text = whole.section("text_config")?;
    for key in ["bos_token_id", "eos_token_id", "quantization_config", "tie_word_embeddings"] {
        if let Some(value) = whole.value(key) {
            text.set(key, value.clone());
        }
    }
    text.set("model_type", "gemma3_text");
    Ok(text)
}

/// Whether a weight belongs to the part that sees.
pub(super) fn is_for_images(name: &str) -> bool {
    name.contains("vision_tower.") || name.contains("multi_modal_projector.")
}

/// GGUF keeps each norm's whole factor.
pub(super) fn undo_gguf_offset(weights: &mut Weights) {
    weights.change(NORMS, |whole| whole.mapped(|factor| factor.to(DType::F32)?.try_sub(1.0)));
}

pub(super) fn initialize_norms(model: &dyn Module) -> Result<()> {
    for (name, parameter) in model.named_parameters() {
        if name.ends_with(NORMS) {
            parameter.set(&parameter.get().zeros_like())?;
        }
    }
    Ok(())
}
