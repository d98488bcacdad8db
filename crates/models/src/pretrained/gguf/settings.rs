//! A file's keys as a `config.json`. Those that llama.cpp reads for its architecture are followed
//! or refused, and the others are ignored, as they are there.

use rushlight::Result;
use rushlight::io::TensorFile;
use serde_json::Value;

use super::{Architecture, rotary, section, tokens};
use crate::config::{Class, Config};
use crate::error::{about, bail, ensure};

/// What llama.cpp reads for every model.
const COMMON: Class = Class {
    defaults: r#"{
        "block_count": null, "context_length": null, "embedding_length": null,
        "feed_forward_length": null, "attention.head_count": null, "attention.head_count_kv": null,
        "attention.key_length": null, "attention.value_length": null, "attention.causal": true,
        "expert_count": 0, "expert_used_count": 0, "expert_group_count": 0,
        "nextn_predict_layers": 0
    }"#,
    aliases: &[],

    // Each architecture reads one of them.
    harmless: &["attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon"],
};

const EXPERTS: Class =
    Class { defaults: r#"{"expert_feed_forward_length": null}"#, aliases: &[], harmless: &[] };

const WINDOWS: Class = Class {
    defaults: r#"{
        "attention.sliding_window": 0, "attention.sliding_window_pattern": null,
        "attention.key_length_swa": null, "attention.value_length_swa": null,
        "rope.dimension_count_swa": null, "rope.freq_base_swa": null
    }"#,
    aliases: &[],
    harmless: &[],
};

const GEMMA3: Class =
    Class { defaults: r#"{"final_logit_softcapping": 0}"#, aliases: &[], harmless: &[] };

/// Weights that are stored rotated would load, and give nonsense.
const ROTATED_WEIGHTS: &str = "prism.hadamard.version";
/// llama.cpp tells the one Gemma 3 that scales its queries differently by its depth.
const GEMMA3_27B_LAYERS: usize = 62;

/// What the model's `config.json` would say.
pub(crate) fn config(file: &TensorFile) -> Result<Config> {
    let architecture = Architecture::of(file)?;
    let is_plain = file.value(ROTATED_WEIGHTS).is_none();
    ensure!(is_plain, Unsupported, "`{ROTATED_WEIGHTS}` is set, which is not supported");
    let classes: &[&Class] = match architecture.name {
        "gpt2" => &[&COMMON],
        "gemma3" => &[&COMMON, &rotary::KEYS, &WINDOWS, &GEMMA3],
        "gpt-oss" => &[&COMMON, &rotary::KEYS, &WINDOWS, &EXPERTS],
        "qwen3moe" => &[&COMMON, &rotary::KEYS, &EXPERTS],
        _ => &[&COMMON, &rotary::KEYS],
    };
    let keys = section(file, &format!("{}.", architecture.name));
    let config = keys.follow(classes, |keys| translate(file, architecture, keys));
    config.map_err(about(format_args!("among the keys of {}", architecture.name)))
}

fn translate(file: &TensorFile, architecture: &Architecture, keys: &Config) -> Result<Config> {
    let mut config = Config::default();
    config.set("model_type", architecture.model_type);
    for [theirs, ours] in architecture.numbers() {
        if let Some(value) = number(keys, theirs)? {
            config.map.entry(ours).or_insert(value);
        }
    }
    if let Ok(embedding) = file.get("token_embd.weight") {
        config.set("vocab_size", embedding.shape().first().copied());
    }
    config.set("tie_word_embeddings", !file.contains("output.weight"));
    config.set("bos_token_id", tokens::id(file, "bos"));
    config.set("eos_token_id", tokens::stops(file));
    config.set("pad_token_id", Value::Null);
    if !matches!(architecture.name, "gemma3" | "gpt-oss")
        && !keys.get::<bool>("attention.causal")?
    {
        config.set("is_causal", false);
    }

    let width = keys.size("embedding_length")?;
    let heads = if architecture.name == "gpt2" { "n_head" } else { "num_attention_heads" };
    let heads = config.size(heads)?;
    let head_dim = config.size_or("head_dim", width / heads)?;
    for key in ["key_length", "value_length", "key_length_swa", "value_length_swa"] {
        keys.expect(&format!("attention.{key}"), head_dim)?;
    }
    if architecture.name == "gpt2" {
        keys.expect("attention.head_count_kv", heads)?;
        return Ok(config);
    }
    config.set("head_dim", head_dim);
    config.set("num_key_value_heads", config.size_or("num_key_value_heads", heads)?);
    config.set("attention_bias", has_bias(file, ".attn_"));
    config.set("mlp_bias", has_bias(file, ".ffn_"));
    rotary::translate(file, architecture, keys, &mut config)?;
    match architecture.name {
        "gemma3" => gemma3(keys, &mut config)?,
        "gpt-oss" => {
            keys.expect("rope.freq_base_swa", config.get::<f64>("rope_theta")?)?;
            windows(keys, &mut config, 2)?;
        }
        "qwen3moe" => {
            config.set("norm_topk_prob", true);
            let share = config.or("intermediate_size", 0)? / config.size("num_experts_per_tok")?;
            config.map.entry("moe_intermediate_size").or_insert(share.into());
        }
        _ => {}
    }
    Ok(config)
}

/// A number, which a file may repeat for each layer.
fn number(keys: &Config, key: &str) -> Result<Option<Value>> {
    let Some(value) = keys.value(key) else { return Ok(None) };
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    match all.first() {
        Some(first) if first.is_number() && all.iter().all(|other| other == first) => {
            Ok(Some(first.clone()))
        }
        _ => bail!(Unsupported, "`{key}` is not a single number"),
    }
}

fn has_bias(file: &TensorFile, kind: &str) -> bool {
    file.tensors().any(|tensor| tensor.name().contains(kind) && tensor.name().ends_with(".bias"))
}

/// The last layer of each period sees everything, and at a period of 0 none does.
fn windows(keys: &Config, config: &mut Config, usual_period: usize) -> Result<()> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    let layers = config.layers("num_hidden_layers")?;
    let mut slides: Vec<bool> = if let Some(Value::Array(flags)) = keys.value(PATTERN) {
        flags.iter().map(|flag| *flag != false && *flag != 0).collect()
    } else {
        let period = keys.or(PATTERN, usual_period)?;
        (1..=layers).map(|count| !count.is_multiple_of(period)).collect()
    };
    slides.resize(layers, false);
    match keys.get::<usize>("attention.sliding_window")? {
        0 => slides.fill(false),
        window => config.set("sliding_window", window),
    }
    let kind = |slides| if slides { "sliding_attention" } else { "full_attention" };
    config.set("layer_types", Value::from_iter(slides.into_iter().map(kind)));
    Ok(())
}

fn gemma3(keys: &Config, config: &mut Config) -> Result<()> {
    windows(keys, config, 6)?;
    config.set("rope_local_base_freq", keys.or("rope.freq_base_swa", rotary::USUAL_BASE)?);
    config.set("query_pre_attn_scalar", gemma3_query_scalar(config)?);
    let cap = keys.get::<f64>("final_logit_softcapping")?;
    if cap != 0.0 {
        config.set("final_logit_softcapping", cap);
    }
    Ok(())
}

/// The `query_pre_attn_scalar` that llama.cpp assumes, for want of a key.
pub(crate) fn gemma3_query_scalar(config: &Config) -> Result<usize> {
    if config.layers("num_hidden_layers")? == GEMMA3_27B_LAYERS {
        Ok(config.size("hidden_size")? / config.size("num_attention_heads")?)
    } else {
        config.size("head_dim")
    }
}
