//! The tokenizer classes of `transformers`. Each takes only the vocabulary from `tokenizer.json`,
//! and builds the stages around it from its own settings.

use rushlight::Result;
use serde_json::{Value, json};
use tokenizers::ModelWrapper;

use crate::config::{Class, Config};
use crate::error::bail;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// `PreTrainedTokenizerFast`, which takes `tokenizer.json` as it is.
    Plain,
    Bert,
    DistilBert,
    Mpnet,
    Roberta,
    XlmRoberta,
    T5,
    Gpt2,
    Qwen2,
    Whisper,
    Clip,
    Llama,
    Gemma,
}

/// The stages around a vocabulary, as `tokenizer.json` would describe them.
pub(super) struct Stages {
    pub normalizer: Value,
    pub pre_tokenizer: Value,
    pub decoder: Value,
}

const QWEN2_SPLIT: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const CLIP_SPLIT: &str =
    r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+";

impl Kind {
    /// As `AutoTokenizer` chooses, by the `tokenizer_class` in the files and the `model_type`.
    pub fn choose(declared: Option<&str>, model_type: &str) -> Self {
        let usual = match model_type {
            "bert" | "distilbert" => Self::Bert,
            "mpnet" => Self::Mpnet,
            "roberta" | "bart" => Self::Roberta,
            "xlm-roberta" => Self::XlmRoberta,
            "t5" => Self::T5,
            "gpt2" => Self::Gpt2,
            "qwen3" | "qwen3_moe" => Self::Qwen2,
            "whisper" => Self::Whisper,
            "clip" => Self::Clip,
            "gemma3" | "gemma3_text" => Self::Gemma,
            // The published files of these often declare the wrong class.
            "qwen2" => return Self::Qwen2,
            "mistral" | "modernbert" | "phi3" => return Self::Plain,
            _ => Self::Plain,
        };
        let Some(declared) = declared else { return usual };
        match declared.trim_end_matches("Fast").trim_end_matches("Tokenizer") {
            "Bert" => Self::Bert,
            "DistilBert" => Self::DistilBert,
            "MPNet" => Self::Mpnet,
            "Roberta" | "Bart" => Self::Roberta,
            "XLMRoberta" => Self::XlmRoberta,
            "T5" => Self::T5,
            "GPT2" => Self::Gpt2,
            "Qwen2" => Self::Qwen2,
            "Whisper" => Self::Whisper,
            "CLIP" => Self::Clip,
            "Llama" => Self::Llama,
            "Gemma" => Self::Gemma,
            _ => Self::Plain,
        }
    }

    /// Whether the class is meant for this kind of vocabulary.
    pub fn fits(self, tokenizer: &tokenizers::Tokenizer) -> bool {
        let model = tokenizer.get_model();
        match self {
            Self::Plain => true,
            Self::Bert | Self::DistilBert | Self::Mpnet => {
                matches!(model, ModelWrapper::WordPiece(_))
            }
            Self::XlmRoberta | Self::T5 => matches!(model, ModelWrapper::Unigram(_)),
            Self::Llama if find(&json!(tokenizer.get_pre_tokenizer()), "ByteLevel").is_some() => {
                false
            }
            _ => matches!(model, ModelWrapper::BPE(_)),
        }
    }

    /// Its keys, beside those that every class has.
    pub fn keys(self) -> Class {
        let defaults = match self {
            Self::Plain => "{}",
            Self::Bert | Self::DistilBert => {
                r#"{"do_lower_case": true, "strip_accents": null, "tokenize_chinese_chars": true,
                    "cls_token": "[CLS]", "mask_token": "[MASK]", "pad_token": "[PAD]",
                    "sep_token": "[SEP]", "unk_token": "[UNK]"}"#
            }
            Self::Mpnet => {
                r#"{"do_lower_case": true, "strip_accents": null, "tokenize_chinese_chars": true,
                    "bos_token": "<s>", "cls_token": "<s>", "eos_token": "</s>",
                    "mask_token": {"content": "<mask>", "lstrip": true}, "pad_token": "<pad>",
                    "sep_token": "</s>", "unk_token": "[UNK]"}"#
            }
            Self::Roberta => {
                r#"{"add_prefix_space": false, "trim_offsets": true, "bos_token": "<s>",
                    "cls_token": "<s>", "eos_token": "</s>", "mask_token": "<mask>",
                    "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}"#
            }
            Self::XlmRoberta => {
                r#"{"add_prefix_space": true, "bos_token": "<s>", "cls_token": "<s>",
                    "eos_token": "</s>", "mask_token": "<mask>", "pad_token": "<pad>",
                    "sep_token": "</s>", "unk_token": "<unk>"}"#
            }
            Self::T5 => r#"{"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}"#,
            Self::Gpt2 => {
                r#"{"add_prefix_space": false, "bos_token": "<|endoftext|>",
                    "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"}"#
            }
            Self::Qwen2 => {
                r#"{"add_prefix_space": false, "eos_token": "<|endoftext|>",
                    "pad_token": "<|endoftext|>", "unk_token": "<|endoftext|>"}"#
            }
            Self::Whisper => {
                r#"{"add_prefix_space": false, "language": null, "predict_timestamps": false,
                    "task": null, "bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
                    "unk_token": "<|endoftext|>"}"#
            }
            Self::Clip => {
                r#"{"bos_token": "<|startoftext|>", "eos_token": "<|endoftext|>",
                    "pad_token": "<|endoftext|>", "unk_token": "<|endoftext|>"}"#
            }
            Self::Llama => {
                r#"{"add_prefix_space": true, "legacy": false, "padding_side": "left",
                    "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}"#
            }
            Self::Gemma => {
                r#"{"padding_side": "left", "bos_token": "<bos>", "eos_token": "<eos>",
                    "mask_token": "<mask>", "pad_token": "<pad>", "unk_token": "<unk>"}"#
            }
        };
        Class { defaults, aliases: &[], harmless: &[] }
    }

    /// `None` where those of the file stand.
    pub fn stages(self, settings: &Config, file: &tokenizers::Tokenizer) -> Result<Option<Stages>> {
        let prefix_space = |usual| settings.or("add_prefix_space", usual);
        let split = |pattern, behavior, invert| json!({"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert});
        let pre_tokenizers =
            |steps: [Value; 2]| json!({"type": "Sequence", "pretokenizers": steps});
        let decoders = |steps: Vec<Value>| json!({"type": "Sequence", "decoders": steps});
        let mut pieces_decoder = vec![
            replace(json!({"String": "▁"}), " "),
            json!({"type": "ByteFallback"}),
            json!({"type": "Fuse"}),
        ];
        Ok(Some(match self {
            Self::Plain => return Ok(None),
            Self::Bert | Self::DistilBert | Self::Mpnet => Stages {
                normalizer: json!({
                    "type": "BertNormalizer",
                    "clean_text": true,
                    "handle_chinese_chars": settings.or("tokenize_chinese_chars", false)?,
                    "strip_accents": settings.optional::<bool>("strip_accents")?,
                    "lowercase": settings.or("do_lower_case", false)?,
                }),
                pre_tokenizer: json!({"type": "BertPreTokenizer"}),
                decoder: json!({"type": "WordPiece", "prefix": "##", "cleanup": true}),
            },
            Self::XlmRoberta | Self::T5 => {
                let spaces = metaspace(if prefix_space(true)? { "always" } else { "never" }, true);
                let normalizer = json!(file.get_normalizer());
                Stages {
                    normalizer: json!(find(&normalizer, "Precompiled")),
                    pre_tokenizer: pre_tokenizers([
                        json!({"type": "WhitespaceSplit"}),
                        spaces.clone(),
                    ]),
                    decoder: spaces,
                }
            }
            Self::Roberta | Self::Gpt2 | Self::Whisper => Stages {
                normalizer: Value::Null,
                pre_tokenizer: byte_level(prefix_space(false)?, true),
                decoder: byte_level(true, true),
            },
            Self::Qwen2 => Stages {
                normalizer: json!({"type": "NFC"}),
                pre_tokenizer: pre_tokenizers([
                    split(json!({"Regex": QWEN2_SPLIT}), "Isolated", false),
                    byte_level(prefix_space(false)?, false),
                ]),
                decoder: byte_level(true, true),
            },
            Self::Clip => Stages {
                normalizer: json!({"type": "Sequence", "normalizers": [
                    {"type": "NFC"}, replace(json!({"Regex": r"\s+"}), " "), {"type": "Lowercase"},
                ]}),
                pre_tokenizer: pre_tokenizers([
                    split(json!({"Regex": CLIP_SPLIT}), "Removed", true),
                    byte_level(false, true),
                ]),
                decoder: decoders(vec![
                    byte_level(true, true),
                    replace(json!({"String": "</w>"}), " "),
                    replace(json!({"Regex": " +$"}), ""),
                ]),
            },
            Self::Llama => {
                let mut scheme = if settings.or("legacy", false)? { "always" } else { "first" };
                if prefix_space(true)? {
                    let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
                    pieces_decoder.push(strip);
                } else {
                    scheme = "never";
                }
                Stages {
                    normalizer: Value::Null,
                    pre_tokenizer: metaspace(scheme, false),
                    decoder: decoders(pieces_decoder),
                }
            }
            Self::Gemma => Stages {
                normalizer: replace(json!({"String": " "}), "▁"),
                pre_tokenizer: split(json!({"String": " "}), "MergedWithPrevious", false),
                decoder: decoders(pieces_decoder),
            },
        }))
    }

    /// What puts special tokens around a text or a pair, or `None` where the file's stands.
    pub fn post_processor(
        self,
        settings: &Config,
        tokenizer: &tokenizers::Tokenizer,
    ) -> Result<Option<Value>> {
        let role = |key: &str| match settings.value(key).and_then(spelling) {
            Some(text) => Ok(text),
            None => bail!(Format, "`{key}` is not set, and this kind of tokenizer needs it"),
        };
        let roberta = |start: &str, end: &str, trim_offsets: bool| -> Result<Value> {
            Ok(json!({
                "type": "RobertaProcessing",
                "cls": [start, id(tokenizer, start)?],
                "sep": [end, id(tokenizer, end)?],
                "trim_offsets": trim_offsets,
                "add_prefix_space": settings.or("add_prefix_space", false)?,
            }))
        };
        Ok(Some(match self {
            Self::Bert | Self::DistilBert => {
                let start = role("cls_token")?;
                let end = role("sep_token")?;
                template(tokenizer, &[start, A, end], &[B, end], 1)?
            }
            Self::Mpnet => roberta(role("cls_token")?, role("sep_token")?, true)?,
            Self::Roberta => {
                let trims = settings.or("trim_offsets", false)?;
                roberta(role("cls_token")?, role("sep_token")?, trims)?
            }
            Self::Clip => roberta(role("bos_token")?, role("eos_token")?, false)?,
            Self::XlmRoberta => {
                let start = role("bos_token")?;
                let end = role("eos_token")?;
                template(tokenizer, &[start, A, end], &[end, B, end], 0)?
            }
            Self::T5 => {
                let end = role("eos_token")?;
                template(tokenizer, &[A, end], &[B, end], 0)?
            }
            Self::Whisper => whisper_template(settings, tokenizer, role("eos_token")?)?,
            _ => return Ok(None),
        }))
    }
}

/// Where a template has the first text, and the second.
pub(super) const A: &str = "$A";
pub(super) const B: &str = "$B";

/// Lays out one text as `single`. For a pair, `more` follows that, in the segment `second_type`.
pub(super) fn template(
    tokenizer: &tokenizers::Tokenizer,
    single: &[&str],
    more: &[&str],
    second_type: u32,
) -> Result<Value> {
    let piece = |text: &str, type_id: u32| match text {
        A | B => json!({"Sequence": {"id": &text[1..], "type_id": type_id}}),
        _ => json!({"SpecialToken": {"id": text, "type_id": type_id}}),
    };
    let first: Vec<_> = single.iter().map(|text| piece(text, 0)).collect();
    let second: Vec<_> = more.iter().map(|text| piece(text, second_type)).collect();
    let mut tokens = json!({});
    for &text in single.iter().chain(more).filter(|text| ![A, B].contains(text)) {
        tokens[text] = json!({"id": text, "ids": [id(tokenizer, text)?], "tokens": [text]});
    }
    let pair = [&first[..], &second].concat();
    Ok(
        json!({"type": "TemplateProcessing", "single": first, "pair": pair, "special_tokens": tokens}),
    )
}

fn whisper_template(
    settings: &Config,
    tokenizer: &tokenizers::Tokenizer,
    end: &str,
) -> Result<Value> {
    let mut start = vec![String::from("<|startoftranscript|>")];
    for key in ["language", "task"] {
        let Some(name) = settings.optional::<String>(key)? else { continue };
        let token = format!("<|{}|>", name.to_lowercase());
        if tokenizer.token_to_id(&token).is_none() {
            bail!(Unsupported, "`{key}` is {name:?}, but there is no token {token}");
        }
        start.push(token);
    }
    if !settings.or("predict_timestamps", false)? {
        start.push("<|notimestamps|>".into());
    }
    let single: Vec<_> = start.iter().map(String::as_str).chain([A, end]).collect();
    let mut processor = template(tokenizer, &single, &[B, end], 1)?;
    // Nothing stands between the texts of a pair.
    if let Some(pair) = processor["pair"].as_array_mut() {
        pair.remove(single.len() - 1);
    }
    Ok(processor)
}

fn id(tokenizer: &tokenizers::Tokenizer, token: &str) -> Result<u32> {
    let Some(id) = tokenizer.token_to_id(token) else {
        bail!(Format, "the vocabulary has no {token:?}")
    };
    Ok(id)
}

/// The text of a token, which a file gives alone or with its options.
pub(super) fn spelling(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

/// The stage of this type: `stage` itself, or one in its sequence.
fn find<'a>(stage: &'a Value, kind: &str) -> Option<&'a Value> {
    let steps = stage["normalizers"].as_array().or(stage["pretokenizers"].as_array());
    steps.into_iter().flatten().chain([stage]).find(|step| step["type"] == kind)
}

fn byte_level(add_prefix_space: bool, use_regex: bool) -> Value {
    json!({
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": true,
        "use_regex": use_regex,
    })
}

fn metaspace(prepend_scheme: &str, split: bool) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend_scheme, "split": split})
}

fn replace(pattern: Value, content: &str) -> Value {
    json!({"type": "Replace", "pattern": pattern, "content": content})
}
