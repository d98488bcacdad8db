//! Mistral: a Llama with a sliding window.

use rushlight::Result;

use super::llama::{self, Variant};
use crate::config::{Class, Config};

pub(super) const MISTRAL: Class = Class {
    defaults: r#"{
        "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
        "sliding_window": 4096, "layer_types": null
    }"#,
    aliases: &[],
    harmless: &[],
};

pub(super) fn variant(config: &Config) -> Result<Variant> {
    let windows = llama::windows(config, llama::sliding_window(config)?, |_| true)?;
    Ok(Variant { windows, ..Variant::plain(config)? })
}
