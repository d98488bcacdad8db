//! ViT itself: a norm before each branch, and a classifier on the class token.

use rushlight::Result;
use rushlight::nn::NormOptions;

use super::{Architecture, Design};
use crate::activation;
use crate::config::{Class, Config};
use crate::transformer::{BlockDesign, Dropouts, Names, Qkv, Up};

pub(super) const VIT: Architecture = Architecture {
    model_type: "vit",
    class_name: "ViT",
    keys: &KEYS,
    blocks_name: "layers",
    renamed: &[
        ("encoder.layer.", "layers."),
        ("attention.attention.query", "attention.q_proj"),
        ("attention.attention.key", "attention.k_proj"),
        ("attention.attention.value", "attention.v_proj"),
        ("attention.output.dense", "attention.o_proj"),
        ("intermediate.dense", "mlp.fc1"),
        ("output.dense", "mlp.fc2"),
    ],
    classifies_patches: false,
    design,
};

const KEYS: Class = Class {
    defaults: r#"{
        "intermediate_size": 3072, "layer_norm_eps": 1e-12, "patch_size": 16, "pooler_act": "tanh",
        "pooler_output_size": null
    }"#,
    aliases: &[],
    // It belongs to the head for masked patches.
    harmless: &["encoder_stride"],
};

pub(super) const NAMES: Names = Names {
    qkv: Qkv::Apart(["attention.q_proj", "attention.k_proj", "attention.v_proj"]),
    attention_output: "attention.o_proj",
    attention_norm: "layernorm_before",
    up: Up::Plain("mlp.fc1"),
    down: "mlp.fc2",
    feed_forward_norm: "layernorm_after",
};

fn design(config: &Config) -> Result<Design> {
    let block = block(config, NAMES, config.size("intermediate_size")?)?;
    let pooled = config.size_or("pooler_output_size", block.width)?;
    Ok(Design {
        block,
        pooler: Some((pooled, activation::read(config, "pooler_act")?)),
        has_mask_token: false,
        shows_final_norm: config.or("tie_last_hidden_states", false)?,
    })
}

pub(super) fn block(config: &Config, names: Names, hidden: usize) -> Result<BlockDesign> {
    let usual = BlockDesign::new(config, names, hidden)?;
    Ok(BlockDesign {
        head_dim: config.size_or("head_dim", usual.head_dim)?,
        activation: activation::read(config, "hidden_act")?,
        norm: NormOptions::default().eps(config.get("layer_norm_eps")?),
        norm_first: true,
        qkv_bias: config.get("qkv_bias")?,
        dropouts: Dropouts::read(config)?,
        ..usual
    })
}
