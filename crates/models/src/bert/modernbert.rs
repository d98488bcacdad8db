//! ModernBERT: rotary positions, a norm before each branch, a gated feed-forward layer, and a
//! window on attention in two layers of every three.

use rushlight::Result;
use rushlight::nn::{NormOptions, RotaryEmbedding, RotaryOptions};

use super::embeddings::Positions;
use super::head::{HeadDesign, Heads, Reads};
use super::{Architecture, Design, EmbeddingDesign};
use crate::activation;
use crate::config::{Class, Config, within};
use crate::error::{about, bail, ensure};
use crate::transformer::{BlockDesign, Dropouts, Names, Qkv, Up};

pub(super) const MODERNBERT: Architecture = Architecture {
    model_type: "modernbert",
    class_name: "ModernBert",
    prefix: "model",
    keys: &[&KEYS],
    design,
};

const KEYS: Class = Class {
    defaults: r#"{
        "attention_bias": false, "attention_dropout": 0, "classifier_activation": "gelu",
        "classifier_bias": false, "classifier_dropout": 0, "classifier_pooling": "cls",
        "decoder_bias": true, "embedding_dropout": 0, "global_attn_every_n_layers": 3,
        "global_rope_theta": 160000, "head_dim": null, "hidden_activation": "gelu",
        "intermediate_size": 1152, "layer_types": null, "local_attention": 128,
        "local_rope_theta": 10000, "max_position_embeddings": 8192, "mlp_bias": false,
        "mlp_dropout": 0, "norm_bias": false, "norm_eps": 1e-5, "num_hidden_layers": 22,
        "pad_token_id": 50283, "rope_parameters": null, "rope_scaling": null,
        "sliding_window": null, "sparse_prediction": false, "vocab_size": 50368
    }"#,
    aliases: &[],
    harmless: &[
        "deterministic_flash_attn",
        "initializer_cutoff_factor",
        "sparse_pred_ignore_index",
    ],
};

const ROPE_KEYS: Class = Class {
    defaults: r#"{"rope_theta": null, "rope_type": "default", "type": "default"}"#,
    aliases: &[],
    harmless: &[],
};

const NAMES: Names = Names {
    qkv: Qkv::Fused("attn.Wqkv"),
    attention_output: "attn.Wo",
    attention_norm: "attn_norm",
    up: Up::FusedGated("mlp.Wi"),
    down: "mlp.Wo",
    feed_forward_norm: "mlp_norm",
};

const GLOBAL: &str = "full_attention";
const LOCAL: &str = "sliding_attention";
/// The rotary frequencies take memory before any weight is checked.
const MAX_HEAD_DIM: usize = 4096;

fn design(config: &Config) -> Result<Design> {
    Ok(Design {
        embeddings: EmbeddingDesign {
            words_name: "tok_embeddings",
            norm_name: "norm",
            positions: Positions::None,
            ..EmbeddingDesign::read(config, config.get("embedding_dropout")?)?
        },
        blocks_name: "layers",
        blocks: blocks(config)?,
        relative_buckets: None,
        has_final_norm: true,
        has_pooler: false,
        heads: heads(config)?,
    })
}

fn blocks(config: &Config) -> Result<Vec<BlockDesign>> {
    let attention_bias = config.get("attention_bias")?;
    let attention_dropout = config.get("attention_dropout")?;
    let mut global = BlockDesign {
        activation: activation::read(config, "hidden_activation")?,
        norm: NormOptions::default().eps(config.get("norm_eps")?).bias(config.get("norm_bias")?),
        norm_first: true,
        qkv_bias: attention_bias,
        attention_output_bias: attention_bias,
        feed_forward_bias: config.get("mlp_bias")?,
        dropouts: Dropouts {
            attention_weights: attention_dropout,
            attention_output: attention_dropout,
            hidden: config.get("mlp_dropout")?,
            ..Dropouts::default()
        },
        ..BlockDesign::new(config, NAMES, config.size("intermediate_size")?)?
    };
    let mut local = global.clone();
    global.rotary = Some(rotary(config, GLOBAL, "global_rope_theta", global.head_dim)?);
    local.rotary = Some(rotary(config, LOCAL, "local_rope_theta", local.head_dim)?);
    let reach: usize = config.or("sliding_window", config.size("local_attention")? / 2)?;
    local.window = Some(reach.saturating_add(1));

    let count = config.layers("num_hidden_layers")?;
    let period = config.size("global_attn_every_n_layers")?;
    let usual = (0..count).map(|layer| if layer % period == 0 { GLOBAL } else { LOCAL });
    let kinds: Vec<String> = config.or("layer_types", usual.map(String::from).collect())?;
    ensure!(kinds.len() == count, Format, "{} `layer_types` for {count} layers", kinds.len());
    let block = |kind: &String| match kind.as_str() {
        GLOBAL => Ok(global.clone()),
        LOCAL => Ok(local.clone()),
        other => bail!(Unsupported, "`layer_types` has {other:?}, which is not supported"),
    };
    let mut blocks = kinds.iter().map(block).collect::<Result<Vec<_>>>()?;
    blocks[0].has_attention_norm = false;
    Ok(blocks)
}

fn rotary(config: &Config, kind: &str, older_key: &str, width: usize) -> Result<RotaryEmbedding> {
    let older_base = config.get(older_key)?;
    let settings = config.section("rope_parameters")?.section(kind)?;
    let base = settings.follow(&[&ROPE_KEYS], |rope| rope.or("rope_theta", older_base));
    let options = RotaryOptions::default().base(base.map_err(about("`rope_parameters`"))?);
    RotaryEmbedding::with(within("the width of a head", width, MAX_HEAD_DIM)?, options)
}

fn heads(config: &Config) -> Result<Heads> {
    let tokens = HeadDesign {
        dense: Some(("head.dense", activation::read(config, "classifier_activation")?)),
        dense_bias: config.get("classifier_bias")?,
        norm: Some("head.norm"),
        ..HeadDesign::linear("classifier", config.get("classifier_dropout")?)
    };
    let reads = match config.get::<String>("classifier_pooling")?.as_str() {
        "cls" => Reads::FirstToken,
        "mean" => Reads::Mean,
        other => bail!(Unsupported, "`classifier_pooling` is {other:?}, not \"cls\" or \"mean\""),
    };
    // Sparse prediction only spares the work on positions that the loss leaves out.
    if config.or("sparse_prediction", false)? {
        config.expect("sparse_pred_ignore_index", -100)?;
    }
    let output_bias = config.get("decoder_bias")?;
    Ok(Heads {
        sequence: HeadDesign { reads, ..tokens },
        tokens,
        question: tokens,
        words: HeadDesign { output: "decoder", output_bias, dropout: 0.0, ..tokens },
        is_tied: config.or("tie_word_embeddings", false)?,
    })
}
