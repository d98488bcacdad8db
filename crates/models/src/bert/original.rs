//! BERT itself: learned positions and segments, and a norm after each branch.

use rushlight::Result;
use rushlight::nn::NormOptions;

use super::head::{HeadDesign, Heads, Reads};
use super::{Architecture, Design, EmbeddingDesign};
use crate::activation;
use crate::config::{Class, Config};
use crate::transformer::{BlockDesign, Dropouts, Names, Qkv, Up};

pub(super) const BERT: Architecture = Architecture {
    model_type: "bert",
    class_name: "Bert",
    prefix: "bert",
    keys: &[&BLOCK_KEYS, &KEYS],
    design,
};

pub(super) const BLOCK_KEYS: Class = Class {
    defaults: r#"{
        "attention_probs_dropout_prob": 0.1, "hidden_act": "gelu", "hidden_dropout_prob": 0.1,
        "intermediate_size": 3072, "layer_norm_eps": 1e-12
    }"#,
    aliases: &[],
    harmless: &[],
};

pub(super) const KEYS: Class = Class {
    defaults: r#"{
        "add_cross_attention": false, "classifier_dropout": null, "is_decoder": false,
        "type_vocab_size": 2
    }"#,
    aliases: &[],
    harmless: &[],
};

pub(super) const NAMES: Names = Names {
    qkv: Qkv::Apart(["attention.self.query", "attention.self.key", "attention.self.value"]),
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    up: Up::Plain("intermediate.dense"),
    down: "output.dense",
    feed_forward_norm: "output.LayerNorm",
};

pub(super) fn design(config: &Config) -> Result<Design> {
    let block = BlockDesign {
        activation: activation::read(config, "hidden_act")?,
        norm: NormOptions::default().eps(config.get("layer_norm_eps")?),
        dropouts: Dropouts::read(config)?,
        ..BlockDesign::new(config, NAMES, config.size("intermediate_size")?)?
    };
    let dropout = config.get("hidden_dropout_prob")?;
    let classifier = HeadDesign::linear("classifier", config.or("classifier_dropout", dropout)?);
    let heads = Heads {
        sequence: HeadDesign { reads: Reads::Pooler, ..classifier },
        tokens: classifier,
        question: HeadDesign::linear("qa_outputs", 0.0),
        words: HeadDesign {
            dense: Some(("cls.predictions.transform.dense", block.activation)),
            norm: Some("cls.predictions.transform.LayerNorm"),
            bias_name: Some("cls.predictions.bias"),
            ..HeadDesign::linear("cls.predictions.decoder", 0.0)
        },
        is_tied: config.or("tie_word_embeddings", false)?,
    };
    Ok(Design {
        embeddings: EmbeddingDesign {
            types: Some(config.size_or("type_vocab_size", 2)?),
            ..EmbeddingDesign::read(config, dropout)?
        },
        blocks_name: "encoder.layer",
        blocks: vec![block; config.layers("num_hidden_layers")?],
        relative_buckets: None,
        has_final_norm: false,
        has_pooler: true,
        heads,
    })
}
