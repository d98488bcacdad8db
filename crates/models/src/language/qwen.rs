//! Qwen2 and Qwen3. Each is a Llama with one change to attention, and optional sliding windows.

use rushlight::Result;
use rushlight::nn::GroupedQueryOptions;

use super::llama::{self, Variant};
use crate::config::Config;

/// Queries, keys and values have biases.
pub(super) fn qwen2(config: &Config) -> Result<Variant> {
    let attention = GroupedQueryOptions::default().qkv_bias(true);
    Ok(Variant { attention, windows: windows(config)?, ..llama::variant(config)? })
}

/// Each head of queries and keys is normalised.
pub(super) fn qwen3(config: &Config) -> Result<Variant> {
    let plain = llama::variant(config)?;
    let attention = plain.attention.clone().qk_norm(plain.norm_eps);
    Ok(Variant { attention, windows: windows(config)?, head_dim: Some(128), ..plain })
}

fn windows(config: &Config) -> Result<Vec<Option<usize>>> {
    let slides = config.or("use_sliding_window", false)?;
    let window = config.optional("sliding_window")?.filter(|_| slides);
    let first = config.or("max_window_layers", 28)?;
    llama::windows(config, window, |layer| layer >= first)
}
