//! The settings that every tokenizer has, and that `tokenizer.json` has no place for.

use std::collections::BTreeMap;

use rushlight::Result;
use tokenizers::{ModelWrapper, PaddingDirection, TruncationDirection};

use super::classes::Kind;
use crate::config::{Class, Config};
use crate::error::{bail, ensure};

/// `PreTrainedTokenizerBase`. The lists of tokens and the chat template are read from the file as it
/// is, since a model may add keys of its own to them.
pub(super) const KEYS: Class = Class {
    defaults: r#"{
        "add_bos_token": false, "add_eos_token": false, "bos_token": null,
        "clean_up_tokenization_spaces": false,
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": false,
        "cls_token": null, "eos_token": null, "fix_mistral_regex": false, "mask_token": null,
        "model_input_names": null, "model_max_length": null, "pad_token": null,
        "padding_side": "right", "sep_token": null, "split_special_tokens": false,
        "truncation_side": "right", "unk_token": null
    }"#,
    // The newer name wins.
    aliases: &[("max_len", "model_max_length"), ("model_max_length", "model_max_length")],
    harmless: &[],
};

const CLEAN_UP: &str = "clean_up_tokenization_spaces";
const CLEAN_UP_BPE: &str =
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
/// `transformers` writes 10³⁰ for no limit, and takes anything above this to mean that.
const NO_LIMIT: f64 = 1e20;

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub max_length: Option<usize>,
    pub pads_left: bool,
    pub truncates_left: bool,
    pub gives_token_types: bool,
    cleans_spaces: bool,
    /// Special tokens with names that only this model has, such as `image_token`.
    pub named_tokens: BTreeMap<String, String>,
}

impl Settings {
    pub fn read(seen: &Config, kind: Kind, model: &ModelWrapper) -> Result<Self> {
        let is_left = |key: &str| match seen.get::<String>(key)?.as_str() {
            "left" => Ok(true),
            "right" => Ok(false),
            other => bail!(Format, "`{key}` is {other:?}, not \"left\" or \"right\""),
        };
        let limit = seen.or("model_max_length", f64::INFINITY)?;
        ensure!(limit >= 1.0, Format, "`model_max_length` is {limit}, and must be at least 1");
        let inputs = seen.optional::<Vec<String>>("model_input_names")?;
        let may_clean = seen.or(CLEAN_UP_BPE, false)? || !matches!(model, ModelWrapper::BPE(_));
        Ok(Self {
            max_length: (limit <= NO_LIMIT).then_some(limit as usize),
            pads_left: is_left("padding_side")?,
            truncates_left: is_left("truncation_side")?,
            gives_token_types: match inputs {
                Some(names) => names.iter().any(|name| name == "token_type_ids"),
                None => kind == Kind::Bert,
            },
            cleans_spaces: seen.or(CLEAN_UP, false)? && may_clean,
            named_tokens: BTreeMap::new(),
        })
    }

    pub fn write(&self, config: &mut Config) {
        let side = |is_left| if is_left { "left" } else { "right" };
        config.set("padding_side", side(self.pads_left));
        config.set("truncation_side", side(self.truncates_left));
        if let Some(limit) = self.max_length {
            config.set("model_max_length", limit);
        }
        if self.gives_token_types {
            config.set("model_input_names", ["input_ids", "token_type_ids", "attention_mask"]);
        }
        config.set(CLEAN_UP, self.cleans_spaces);
        if self.cleans_spaces {
            config.set(CLEAN_UP_BPE, true);
        }
        for (name, text) in &self.named_tokens {
            config.set(name, text.as_str());
        }
    }

    /// Decoded `text` without the spaces before punctuation and contractions, if that is asked for.
    pub fn cleaned(&self, mut text: String) -> String {
        if self.cleans_spaces {
            for spaced in [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"] {
                text = text.replace(spaced, spaced.trim());
            }
        }
        text
    }
}

/// Takes from the padding and truncation of `tokenizer.json` what `given` leaves unsaid.
pub(super) fn adopt_defaults(given: &mut Config, file: &tokenizers::Tokenizer) {
    let mut adopt = |key: &str, value: &str| {
        given.map.entry(key).or_insert(value.into());
    };
    if let Some(padding) = file.get_padding() {
        let is_left = matches!(padding.direction, PaddingDirection::Left);
        adopt("padding_side", if is_left { "left" } else { "right" });
        adopt("pad_token", &padding.pad_token);
    }
    if file.get_truncation().is_some_and(|cut| cut.direction == TruncationDirection::Left) {
        adopt("truncation_side", "left");
    }
}
