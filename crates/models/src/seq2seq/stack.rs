//! The stacks of BART and Whisper, which have the same settings and the same names.

use rushlight::Result;

use super::{Half, Sizes};
use crate::activation;
use crate::config::Config;
use crate::error::ensure;
use crate::transformer::{AttentionNames, BlockDesign, Dropouts, Names, Qkv, Stack, Up};

const NAMES: Names = Names {
    qkv: Qkv::Apart(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    attention_output: "self_attn.out_proj",
    attention_norm: "self_attn_layer_norm",
    up: Up::Plain("fc1"),
    down: "fc2",
    feed_forward_norm: "final_layer_norm",
};

const CROSS_NAMES: AttentionNames = AttentionNames {
    qkv: Qkv::Apart(["encoder_attn.q_proj", "encoder_attn.k_proj", "encoder_attn.v_proj"]),
    output: "encoder_attn.out_proj",
    norm: "encoder_attn_layer_norm",
};

/// BART's block.
pub(super) fn block(config: &Config, half: Half) -> Result<BlockDesign> {
    let width = config.size("d_model")?;
    let hidden = config.size(&key(half, "ffn_dim"))?;
    let heads_key = key(half, "attention_heads");
    let heads = config.size(&heads_key)?;
    ensure!(
        width.is_multiple_of(heads),
        Format,
        "{heads} `{heads_key}` do not divide {width} features"
    );
    let dropout = config.get("dropout")?;
    Ok(BlockDesign {
        cross_attention: (half == Half::Decoder).then_some(CROSS_NAMES),
        activation: activation::read(config, "activation_function")?,
        lists_query_last: true,
        dropouts: Dropouts {
            attention_weights: config.get("attention_dropout")?,
            attention_output: dropout,
            hidden: config.get("activation_dropout")?,
            feed_forward_output: dropout,
            path: 0.0,
        },
        ..BlockDesign::with_sizes(NAMES, width, heads, hidden)
    })
}

pub(super) fn new(config: &Config, half: Half, block: &BlockDesign) -> Result<Stack> {
    let stack = Stack::repeated(block, config.layers(&key(half, "layers"))?)?;
    Ok(stack.with_layerdrop(config.get(&key(half, "layerdrop"))?))
}

pub(super) fn sizes(config: &Config, context: usize) -> Result<Sizes> {
    let heads = config.size("decoder_attention_heads")?;
    Ok(Sizes {
        context,
        layers: config.layers("decoder_layers")?,
        heads,
        head_dim: config.size("d_model")? / heads,
        start_token: config.optional("decoder_start_token_id")?,
        pad_token: config.optional("pad_token_id")?,
    })
}

/// The name of this half's own setting.
fn key(half: Half, setting: &str) -> String {
    match half {
        Half::Encoder => format!("encoder_{setting}"),
        Half::Decoder => format!("decoder_{setting}"),
    }
}
