//! RoBERTa and XLM-R: BERT with positions that skip padding, and with other heads.

use rushlight::{Result, Tensor};

use super::head::{HeadDesign, Reads};
use super::{Architecture, Design, original};
use crate::config::{Class, Config};

pub(super) const ROBERTA: Architecture = Architecture {
    model_type: "roberta",
    class_name: "Roberta",
    prefix: "roberta",
    keys: &[&original::BLOCK_KEYS, &original::KEYS, &KEYS],
    design,
};

pub(super) const XLM_ROBERTA: Architecture = Architecture {
    model_type: "xlm-roberta",
    class_name: "XLMRoberta",
    keys: &[&original::BLOCK_KEYS, &original::KEYS, &XLM_KEYS],
    ..ROBERTA
};

const KEYS: Class =
    Class { defaults: r#"{"pad_token_id": 1, "vocab_size": 50265}"#, aliases: &[], harmless: &[] };
const XLM_KEYS: Class = Class { defaults: r#"{"pad_token_id": 1}"#, ..KEYS };

fn design(config: &Config) -> Result<Design> {
    from_bert(original::design(config)?, config.get("pad_token_id")?)
}

pub(super) fn from_bert(mut design: Design, padding: usize) -> Result<Design> {
    design.embeddings = design.embeddings.after_padding(padding)?;
    let dropout = design.heads.tokens.dropout;
    design.heads.sequence = HeadDesign {
        reads: Reads::FirstToken,
        input_dropout: dropout,
        dense: Some(("classifier.dense", Tensor::tanh)),
        ..HeadDesign::linear("classifier.out_proj", dropout)
    };
    design.heads.words = HeadDesign {
        dense: Some(("lm_head.dense", Tensor::gelu)),
        norm: Some("lm_head.layer_norm"),
        bias_name: Some("lm_head.bias"),
        ..HeadDesign::linear("lm_head.decoder", 0.0)
    };
    Ok(design)
}
