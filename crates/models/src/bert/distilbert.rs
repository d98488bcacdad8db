//! DistilBERT: BERT without segments or a pooler, under other names.

use rushlight::nn::NormOptions;
use rushlight::{Result, Tensor};

use super::head::{HeadDesign, Heads, Reads};
use super::{Architecture, Design, EmbeddingDesign};
use crate::activation;
use crate::config::{Class, Config};
use crate::transformer::{BlockDesign, Dropouts, Names, Qkv, Up};

pub(super) const DISTILBERT: Architecture = Architecture {
    model_type: "distilbert",
    class_name: "DistilBert",
    prefix: "distilbert",
    keys: &[&KEYS],
    design,
};

const KEYS: Class = Class {
    defaults: r#"{
        "activation": "gelu", "attention_dropout": 0.1, "dropout": 0.1, "hidden_dim": 3072,
        "num_hidden_layers": 6, "qa_dropout": 0.1, "seq_classif_dropout": 0.2
    }"#,
    // Where a file has both names, the family's one wins.
    aliases: &[
        ("dim", "hidden_size"),
        ("hidden_size", "hidden_size"),
        ("n_heads", "num_attention_heads"),
        ("num_attention_heads", "num_attention_heads"),
        ("n_layers", "num_hidden_layers"),
        ("num_hidden_layers", "num_hidden_layers"),
    ],
    // It only chooses the first values of a table that the files hold.
    harmless: &["sinusoidal_pos_embds"],
};

const NAMES: Names = Names {
    qkv: Qkv::Apart(["attention.q_lin", "attention.k_lin", "attention.v_lin"]),
    attention_output: "attention.out_lin",
    attention_norm: "sa_layer_norm",
    up: Up::Plain("ffn.lin1"),
    down: "ffn.lin2",
    feed_forward_norm: "output_layer_norm",
};

fn design(config: &Config) -> Result<Design> {
    let dropout = config.get("dropout")?;
    let block = BlockDesign {
        activation: activation::read(config, "activation")?,
        norm: NormOptions::default().eps(1e-12),
        dropouts: Dropouts {
            attention_weights: config.get("attention_dropout")?,
            feed_forward_output: dropout,
            ..Dropouts::default()
        },
        ..BlockDesign::new(config, NAMES, config.size("hidden_dim")?)?
    };
    let heads = Heads {
        sequence: HeadDesign {
            reads: Reads::FirstToken,
            dense: Some(("pre_classifier", Tensor::relu)),
            ..HeadDesign::linear("classifier", config.get("seq_classif_dropout")?)
        },
        tokens: HeadDesign::linear("classifier", dropout),
        question: HeadDesign::linear("qa_outputs", config.get("qa_dropout")?),
        words: HeadDesign {
            dense: Some(("vocab_transform", block.activation)),
            norm: Some("vocab_layer_norm"),
            ..HeadDesign::linear("vocab_projector", 0.0)
        },
        is_tied: config.or("tie_word_embeddings", false)?,
    };
    Ok(Design {
        embeddings: EmbeddingDesign::read(config, dropout)?,
        blocks_name: "transformer.layer",
        blocks: vec![block; config.layers("num_hidden_layers")?],
        relative_buckets: None,
        has_final_norm: false,
        has_pooler: false,
        heads,
    })
}
