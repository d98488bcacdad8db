//! DINOv2: ViT with a learned scale on each branch. Its classifier also reads the patches.

use rushlight::{Result, Tensor};

use super::{Architecture, Design, original};
use crate::config::{Class, Config, MAX_SIZE, within};
use crate::transformer::{Names, Up};
use crate::weights::Weights;

pub(super) const DINOV2: Architecture = Architecture {
    model_type: "dinov2",
    class_name: "Dinov2",
    keys: &KEYS,
    blocks_name: "encoder.layer",
    renamed: &[
        ("attention.attention.query", "attention.q_proj"),
        ("attention.attention.key", "attention.k_proj"),
        ("attention.attention.value", "attention.v_proj"),
        ("attention.output.dense", "attention.o_proj"),
        ("mlp.weights_out", "mlp.down_proj"),
    ],
    classifies_patches: true,
    design,
};

const KEYS: Class = Class {
    defaults: r#"{
        "drop_path_rate": 0, "layer_norm_eps": 1e-6, "layerscale_value": 1, "mlp_ratio": 4,
        "patch_size": 14, "use_mask_token": true, "use_swiglu_ffn": false
    }"#,
    aliases: &[],
    // The first four belong to its class for backbones. Its last hidden state is always the one
    // before the norm.
    harmless: &[
        "apply_layernorm",
        "out_features",
        "out_indices",
        "reshape_hidden_states",
        "tie_last_hidden_states",
    ],
};

const NAMES: Names =
    Names { attention_norm: "norm1", feed_forward_norm: "norm2", ..original::NAMES };
const SCALES: [&str; 2] = ["layer_scale1.lambda1", "layer_scale2.lambda1"];
const GATED: [&str; 2] = ["mlp.gate_proj", "mlp.up_proj"];
/// Files hold those two as the halves of this.
const FUSED: &str = "mlp.weights_in";

fn design(config: &Config) -> Result<Design> {
    let hidden = config.size("hidden_size")? as f64 * config.get::<f64>("mlp_ratio")?;
    let hidden = within("hidden_size * mlp_ratio", hidden as usize, MAX_SIZE)?;
    let mut block = original::block(config, NAMES, hidden)?;
    block.layer_scale = Some((SCALES, config.get("layerscale_value")?));
    block.dropouts.path = config.get("drop_path_rate")?;
    block.dropouts.attention_output = 0.0;
    block.dropouts.feed_forward_output = 0.0;
    if config.get("use_swiglu_ffn")? {
        block.hidden = (hidden * 2 / 3).next_multiple_of(8);
        block.activation = Tensor::silu;
        block.names = Names { up: Up::Gated(GATED), down: "mlp.down_proj", ..NAMES };
    }
    let has_mask_token = config.get("use_mask_token")?;
    Ok(Design { block, pooler: None, has_mask_token, shows_final_norm: false })
}

pub(super) fn split_gates(weights: &mut Weights) -> Result<()> {
    for kind in ["weight", "bias"] {
        for stem in weights.stems(&format!("{FUSED}.{kind}")) {
            let fused = weights.remove(&format!("{stem}{FUSED}.{kind}"))?;
            for (number, name) in GATED.into_iter().enumerate() {
                weights.insert(format!("{stem}{name}.{kind}"), fused.clone().half(number));
            }
        }
    }
    Ok(())
}

pub(super) fn join_gates(tensors: Vec<(String, Tensor)>) -> Result<Vec<(String, Tensor)>> {
    let [gate, up] = GATED;
    let (ups, mut rest): (Vec<_>, Vec<_>) =
        tensors.into_iter().partition(|(name, _)| name.contains(up));
    let gates = rest.iter_mut().filter(|(name, _)| name.contains(gate));
    for ((name, value), (_, second_half)) in gates.zip(ups) {
        *name = name.replace(gate, FUSED);
        *value = Tensor::cat(&[value.clone(), second_half], 0)?;
    }
    Ok(rest)
}
