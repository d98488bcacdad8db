//! A GGUF file in Hugging Face's terms, so that each model reads one form of settings and names.

use rushlight::Result;
use rushlight::io::{TensorFile, Value};
use serde_json::json;

use crate::config::Config;
use crate::error::{bail, ensure};

/// A key after the architecture's name, and the same setting for Llama and for GPT-2.
const SETTINGS: [[&str; 3]; 14] = [
    ["block_count", "num_hidden_layers", "n_layer"],
    ["context_length", "max_position_embeddings", "n_positions"],
    ["embedding_length", "hidden_size", "n_embd"],
    ["feed_forward_length", "intermediate_size", "n_inner"],
    ["expert_feed_forward_length", "intermediate_size", ""],
    ["expert_count", "num_local_experts", ""],
    ["expert_used_count", "num_experts_per_tok", ""],
    ["attention.head_count", "num_attention_heads", "n_head"],
    ["attention.head_count_kv", "num_key_value_heads", ""],
    ["attention.key_length", "head_dim", ""],
    ["attention.layer_norm_epsilon", "", "layer_norm_epsilon"],
    ["attention.layer_norm_rms_epsilon", "rms_norm_eps", ""],
    ["attention.sliding_window", "sliding_window", ""],
    ["rope.freq_base", "rope_theta", ""],
];

const ROPE_SCALING: [[&str; 2]; 5] = [
    ["factor", "factor"],
    ["original_context_length", "original_max_position_embeddings"],
    ["yarn_attn_factor", "attention_factor"],
    ["yarn_beta_fast", "beta_fast"],
    ["yarn_beta_slow", "beta_slow"],
];

/// A tensor's stem in the file, and its path in Llama and in GPT-2. `#` is the layer's number.
const TENSORS: [[&str; 3]; 22] = [
    ["token_embd", "model.embed_tokens", "transformer.wte"],
    ["position_embd", "", "transformer.wpe"],
    ["output_norm", "model.norm", "transformer.ln_f"],
    ["output", "lm_head", "lm_head"],
    ["attn_norm", "model.layers.#.input_layernorm", "transformer.h.#.ln_1"],
    ["attn_qkv", "", "transformer.h.#.attn.c_attn"],
    ["attn_q", "model.layers.#.self_attn.q_proj", ""],
    ["attn_k", "model.layers.#.self_attn.k_proj", ""],
    ["attn_v", "model.layers.#.self_attn.v_proj", ""],
    ["attn_q_norm", "model.layers.#.self_attn.q_norm", ""],
    ["attn_k_norm", "model.layers.#.self_attn.k_norm", ""],
    ["attn_sinks", "model.layers.#.self_attn.sinks", ""],
    ["attn_output", "model.layers.#.self_attn.o_proj", "transformer.h.#.attn.c_proj"],
    ["ffn_norm", "model.layers.#.post_attention_layernorm", "transformer.h.#.ln_2"],
    ["post_attention_norm", "model.layers.#.post_attention_layernorm", ""],
    ["ffn_gate", "model.layers.#.mlp.gate_proj", ""],
    ["ffn_up", "model.layers.#.mlp.up_proj", "transformer.h.#.mlp.c_fc"],
    ["ffn_down", "model.layers.#.mlp.down_proj", "transformer.h.#.mlp.c_proj"],
    ["ffn_gate_inp", "model.layers.#.mlp.router", ""],
    ["ffn_gate_exps", "model.layers.#.mlp.experts.gate_proj", ""],
    ["ffn_up_exps", "model.layers.#.mlp.experts.up_proj", ""],
    ["ffn_down_exps", "model.layers.#.mlp.experts.down_proj", ""],
];

/// Tokens that end a turn. A file names one stop token, where a folder often lists several.
const ENDINGS: [&str; 7] = [
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|return|>",
    "<|call|>",
];

/// The divisors of the rotary frequencies, which are settings although they are kept as a tensor.
const ROPE_DIVISORS: &str = "rope_freqs.weight";

fn architecture(file: &TensorFile) -> &str {
    file.value("general.architecture").and_then(Value::as_str).unwrap_or_default()
}

/// The column of the tables above.
fn family(file: &TensorFile) -> usize {
    if architecture(file) == "gpt2" { 2 } else { 1 }
}

fn number(file: &TensorFile, key: &str) -> Result<Option<serde_json::Value>> {
    let key = format!("{}.{key}", architecture(file));
    let Some(value) = file.value(&key) else { return Ok(None) };
    match value.as_int::<i64>().map(Into::into).or(value.as_f64().map(Into::into)) {
        Some(number) => Ok(Some(number)),
        None => bail!(Unsupported, "`{key}` is not a single number"),
    }
}

/// What the model's `config.json` would say.
pub(crate) fn config(file: &TensorFile) -> Result<Config> {
    ensure!(!architecture(file).is_empty(), Format, "`general.architecture` is not set");
    let mut config = Config::default();
    config.set("model_type", architecture(file).replace("gpt-oss", "gpt_oss"));
    for row in SETTINGS.iter().filter(|row| !row[family(file)].is_empty()) {
        if let Some(value) = number(file, row[0])? {
            config.set(row[family(file)], value);
        }
    }
    if let Ok(embedding) = file.get("token_embd.weight") {
        config.set("vocab_size", embedding.shape().first().copied());
    }
    config.set("tie_word_embeddings", !file.contains("output.weight"));
    config.set("bos_token_id", token_id(file, "bos"));
    config.set("eos_token_id", stop_tokens(file));
    if family(file) == 1 {
        config.set("attention_bias", file.contains("blk.0.attn_output.bias"));
        config.set("mlp_bias", file.contains("blk.0.ffn_up.bias"));
        config.set("rope_scaling", rope_scaling(file)?);
    }
    if let Some(rotated) = number(file, "rope.dimension_count")? {
        let head = config.size("hidden_size")? / config.size("num_attention_heads")?;
        let whole = rotated == config.or("head_dim", head)?;
        ensure!(whole, Unsupported, "rotating only {rotated} features of a head is not supported");
    }
    Ok(config)
}

fn rope_scaling(file: &TensorFile) -> Result<serde_json::Value> {
    if file.contains(ROPE_DIVISORS) {
        let divisors = rushlight::Device::cpu().scope(|| file.load(ROPE_DIVISORS))?;
        let divisors = divisors.to(rushlight::DType::F64)?.to_vec::<f64>()?;
        return Ok(json!({"rope_type": "divisors", "divisors": divisors}));
    }
    let kind = file.value(&format!("{}.rope.scaling.type", architecture(file)));
    let mut scaling = match kind.and_then(Value::as_str) {
        None | Some("none") => return Ok(serde_json::Value::Null),
        // The format has no key for `truncate`, which only gpt-oss turns off.
        Some(kind) => json!({"rope_type": kind, "truncate": architecture(file) != "gpt-oss"}),
    };
    for [theirs, ours] in ROPE_SCALING {
        if let Some(value) = number(file, &format!("rope.scaling.{theirs}"))? {
            scaling[ours] = value;
        }
    }
    Ok(scaling)
}

fn token_id(file: &TensorFile, role: &str) -> Option<u32> {
    file.value(&format!("tokenizer.ggml.{role}_token_id"))?.as_int()
}

fn stop_tokens(file: &TensorFile) -> Vec<u32> {
    let tokens = file.value("tokenizer.ggml.tokens").and_then(Value::as_list).into_iter().flatten();
    let ends = |token: &Value| token.as_str().is_some_and(|text| ENDINGS.contains(&text));
    let mut ids: Vec<u32> =
        ["eos", "eot", "eom"].into_iter().filter_map(|it| token_id(file, it)).collect();
    ids.extend(tokens.zip(0..).filter(|(token, _)| ends(token)).map(|(_, id)| id));
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Hugging Face's name for a tensor, or `None` for one that is not a weight. An unknown name is
/// kept, to be reported as unexpected.
pub(crate) fn tensor_name(file: &TensorFile, name: &str) -> Option<String> {
    let translated = || {
        let in_block = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
        let (layer, rest) = in_block.unwrap_or(("", name));
        let (stem, part) = rest.split_once('.')?;
        let path = TENSORS.iter().find(|row| row[0] == stem)?[family(file)].replace('#', layer);
        // Sinks and experts are bare parameters, where the rest are layers.
        match (stem == "attn_sinks" || stem.ends_with("_exps"), part) {
            _ if path.is_empty() => None,
            (true, "weight") => Some(path),
            (true, _) => Some(format!("{path}_{part}")),
            (false, _) => Some(format!("{path}.{part}")),
        }
    };
    (name != ROPE_DIVISORS).then(|| translated().unwrap_or_else(|| name.into()))
}
