//! Qwen2 and Qwen3. Each is a Llama with one change to attention, and optional sliding windows.
//! Qwen3 may have experts.

use rushlight::nn::{MixtureOfExperts, MixtureOptions};
use rushlight::{Result, Tensor};

use super::feed_forward::{Balance, FeedForward, Gate, Mixture};
use super::llama::{self, Variant};
use crate::config::{Class, Config};
use crate::error::ensure;
use crate::weights::{Weight, Weights};

pub(super) const QWEN2: Class = Class {
    defaults: r#"{
        "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
        "max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096,
        "max_window_layers": 28, "layer_types": null
    }"#,
    aliases: &[],
    harmless: &[],
};

pub(super) const QWEN3: Class = Class {
    defaults: r#"{"head_dim": 128, "attention_bias": false}"#,
    aliases: &[],
    harmless: &[],
};

pub(super) const QWEN3_MOE: Class = Class {
    defaults: r#"{
        "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
        "num_hidden_layers": 24, "num_key_value_heads": 4, "max_position_embeddings": 32768,
        "attention_bias": false, "use_sliding_window": false, "sliding_window": 4096,
        "decoder_sparse_step": 1, "mlp_only_layers": null, "moe_intermediate_size": 768,
        "num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": false,
        "output_router_logits": false, "router_aux_loss_coef": 0.001
    }"#,
    aliases: &[("num_local_experts", "num_experts")],
    // A model may have only one of the two kinds of layer.
    harmless: &["intermediate_size", "moe_intermediate_size", "norm_topk_prob"],
};

/// Queries, keys and values have biases.
pub(super) fn qwen2(config: &Config) -> Result<Variant> {
    Ok(Variant { qkv_bias: true, windows: windows(config)?, ..Variant::plain(config)? })
}

/// Each head of queries and keys is normalised.
pub(super) fn qwen3(config: &Config) -> Result<Variant> {
    let plain = Variant::plain(config)?.with_attention_bias(config)?;
    Ok(Variant { qk_norm: true, windows: windows(config)?, ..plain })
}

pub(super) fn qwen3_moe(config: &Config) -> Result<Variant> {
    Ok(Variant { feed_forward, balance: Balance::read(config)?, ..qwen3(config)? })
}

fn windows(config: &Config) -> Result<Vec<Option<usize>>> {
    let mut window = config.optional("sliding_window")?;
    if !config.or("use_sliding_window", false)? {
        window = None;
    }
    let first = config.or::<i64>("max_window_layers", 0)?;
    llama::windows(config, window, |layer| layer as i64 >= first)
}

fn feed_forward(config: &Config, layer: usize) -> Result<FeedForward> {
    let is_listed = config.or::<Vec<usize>>("mlp_only_layers", Vec::new())?.contains(&layer);
    let is_due = (layer + 1).is_multiple_of(config.size("decoder_sparse_step")?);
    if config.get::<usize>("num_experts")? == 0 || is_listed || !is_due {
        return FeedForward::dense(config, "hidden_act", false);
    }
    let is_silu = Gate::read(config, "hidden_act")?.is_silu();
    ensure!(is_silu, Unsupported, "with experts, only a `hidden_act` of \"silu\" is supported");
    let width = config.size("hidden_size")?;
    let hidden = config.size("moe_intermediate_size")?;
    let count = config.size("num_experts")?;
    let chosen = config.size("num_experts_per_tok")?;
    let options = MixtureOptions::default().norm_topk_prob(config.get("norm_topk_prob")?);
    let layer = MixtureOfExperts::with(width, hidden, count, chosen, options)?;
    Ok(FeedForward::Experts(Mixture { layer, router_name: "gate" }))
}

/// A folder usually has each expert's matrices by themselves.
pub(super) fn stack_experts(weights: &mut Weights) -> Result<()> {
    for (joined, parts) in [("gate_up_proj", &["gate", "up"][..]), ("down_proj", &["down"])] {
        for layer in weights.stems(&format!(".experts.0.{}_proj.weight", parts[0])) {
            let name = |expert, part| format!("{layer}.experts.{expert}.{part}_proj.weight");
            let mut pieces = Vec::new();
            let mut count = 0;
            while weights.contains(&name(count, parts[0])) {
                for part in parts {
                    pieces.push(weights.remove(&name(count, part))?);
                }
                count += 1;
            }
            let first = pieces[0].shape.clone();
            let agree = first.len() == 2 && pieces.iter().all(|piece| piece.shape == first);
            ensure!(agree, Format, "the experts of {layer} differ in shape");
            let shape = vec![count, parts.len() * first[0], first[1]];
            let stacked = Weight::new(shape.clone(), move || {
                let values = pieces.iter().map(Weight::read).collect::<Result<Vec<_>>>()?;
                Tensor::cat(&values, 0)?.reshape(&shape[..])
            });
            weights.insert(format!("{layer}.experts.{joined}"), stacked);
        }
    }
    Ok(())
}
