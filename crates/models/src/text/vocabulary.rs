//! A tokenizer from the vocabulary in a GGUF file: byte-level BPE, or SentencePiece's BPE.

use rushlight::Result;
use rushlight::io::{TensorFile, Value};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PreTokenizerWrapper};

use super::{Tokenizer, failure};
use crate::error::{bail, ensure};

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// Values of `token_type`.
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
/// Finding SentencePiece's merges takes time in the square of a token's bytes.
const LONGEST_PIECE: usize = 1024;

struct Keys<'a>(&'a TensorFile);

impl<'a> Keys<'a> {
    fn get(&self, key: &str) -> Option<Value<'a>> {
        self.0.value(&format!("tokenizer.ggml.{key}"))
    }

    fn list<T>(&self, key: &str, read: fn(Value<'a>) -> Option<T>) -> Result<Vec<T>> {
        match self.get(key).and_then(Value::as_list).and_then(|all| all.map(read).collect()) {
            Some(items) => Ok(items),
            None => bail!(Format, "`tokenizer.ggml.{key}` is missing, or is not the right list"),
        }
    }

    fn flag(&self, key: &str, default: bool) -> bool {
        self.get(key).and_then(Value::as_bool).unwrap_or(default)
    }
}

pub(super) fn read(file: &TensorFile) -> Result<Tokenizer> {
    let keys = Keys(file);
    let tokens = keys.list("tokens", Value::as_str)?;
    let vocabulary: Vocab = tokens.iter().map(|&token| token.to_owned()).zip(0..).collect();
    let special = |role| {
        let id: u32 = keys.get(&format!("{role}_token_id"))?.as_int()?;
        Some((id, tokens.get(id as usize)?.to_string()))
    };
    let (mut inner, starts) = match keys.get("model").and_then(Value::as_str).unwrap_or_default() {
        "gpt2" => byte_level(&keys, vocabulary)?,
        "llama" => (sentence_piece(&keys, &tokens, vocabulary, special("unknown"))?, true),
        other => bail!(Unsupported, "the tokenizer {other:?} is not supported; gpt2 and llama are"),
    };

    let kinds = keys.get("token_type").map(|_| keys.list("token_type", Value::as_int::<i32>));
    let added = tokens.iter().zip(kinds.transpose()?.unwrap_or_default());
    let added = added.filter(|(_, kind)| matches!(*kind, UNKNOWN | CONTROL | USER_DEFINED));
    let added = added.map(|(&text, kind)| AddedToken::from(text, kind != USER_DEFINED));
    inner.add_tokens(added.map(|token| token.normalized(false))).map_err(failure)?;
    if let Some((id, text)) = special("bos").filter(|_| keys.flag("add_bos_token", starts)) {
        let start = SpecialToken::new("start".into(), vec![id], vec![text]).map_err(failure)?;
        let mut template = TemplateProcessing::builder();
        template.try_single("start $A").map_err(failure)?.special_tokens(vec![start]);
        inner.with_post_processor(Some(template.build().map_err(failure)?));
    }

    let roles = [
        ("bos_token", "bos"),
        ("eos_token", "eos"),
        ("unk_token", "unknown"),
        ("pad_token", "padding"),
    ];
    let roles = roles.into_iter().filter_map(|(ours, theirs)| Some((ours, special(theirs)?.1)));
    let template = file.value("tokenizer.chat_template").and_then(Value::as_str);
    Ok(Tokenizer { inner, roles: roles.collect(), chat_template: template.map(String::from) })
}

/// The tokenizer, and whether it adds a start token unless the file says.
fn byte_level(keys: &Keys, vocabulary: Vocab) -> Result<(tokenizers::Tokenizer, bool)> {
    let patterns: &[&str] = match keys.get("pre").and_then(Value::as_str).unwrap_or("gpt-2") {
        "gpt-2" | "phi-2" => &[GPT2],
        "smollm" | "starcoder" | "refact" => &[r"\p{N}", GPT2],
        "llama3" | "llama-v3" | "llama-bpe" | "falcon3" => &[LLAMA3],
        "qwen2" | "deepseek-r1-qwen" => &[QWEN2],
        "gpt-4o" => &[GPT4O],
        "default" => &[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}"],
        other => bail!(Unsupported, "the pre-tokenizer {other:?} is not supported"),
    };
    let pair = |merge: &str| match merge.split_once(' ') {
        Some((left, right)) if vocabulary.contains_key(&format!("{left}{right}")) => {
            Ok((left.into(), right.into()))
        }
        _ => bail!(Format, "the merge {merge:?} does not make a token"),
    };
    let merges =
        keys.list("merges", Value::as_str)?.into_iter().map(pair).collect::<Result<_>>()?;
    // Vocabularies that come from tiktoken take a word whole if they have it.
    let model = BPE::builder().ignore_merges(matches!(patterns, [LLAMA3 | GPT4O]));
    let model = model.vocab_and_merges(vocabulary, merges).build().map_err(failure)?;

    let split = |&pattern: &&str| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let steps: Vec<_> = patterns.iter().map(split).chain([bytes.clone()]).collect();
    let steps: PreTokenizerWrapper = part(json!({"type": "Sequence", "pretokenizers": steps}))?;
    let mut tokenizer = tokenizers::Tokenizer::new(model);
    tokenizer.with_pre_tokenizer(Some(steps)).with_decoder(Some(part::<DecoderWrapper>(bytes)?));
    if patterns == [QWEN2] {
        tokenizer.with_normalizer(Some(tokenizers::normalizers::NFC)).map_err(failure)?;
    }
    Ok((tokenizer, patterns == [LLAMA3]))
}

fn sentence_piece(
    keys: &Keys,
    tokens: &[&str],
    vocabulary: Vocab,
    unknown: Option<(u32, String)>,
) -> Result<tokenizers::Tokenizer> {
    // It has no list of merges: any two tokens join, if they make a third, in the order of its score.
    let mut ranked: Vec<_> = tokens.iter().zip(keys.list("scores", Value::as_f64)?).collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut merges = Merges::new();
    for (token, _) in ranked {
        ensure!(token.len() <= LONGEST_PIECE, Format, "a token is over {LONGEST_PIECE} bytes");
        let halves = token.char_indices().rev().map(|(at, _)| token.split_at(at));
        let known = |half: &str| !half.is_empty() && vocabulary.contains_key(half);
        let halves = halves.filter(|(left, right)| known(left) && known(right));
        merges.extend(halves.map(|(left, right)| (left.into(), right.into())));
    }
    let model = BPE::builder().vocab_and_merges(vocabulary, merges).byte_fallback(true);
    let model = model.unk_token(unknown.map_or("<unk>".into(), |(_, text)| text)).fuse_unk(true);

    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let mut encoding = vec![replace(" ", "▁")];
    let mut decoding =
        vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
    if keys.flag("add_space_prefix", true) {
        encoding.push(json!({"type": "Prepend", "prepend": "▁"}));
        decoding.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    }
    let encoding: NormalizerWrapper = part(json!({"type": "Sequence", "normalizers": encoding}))?;
    let decoding: DecoderWrapper = part(json!({"type": "Sequence", "decoders": decoding}))?;
    let mut tokenizer = tokenizers::Tokenizer::new(model.build().map_err(failure)?);
    tokenizer.with_decoder(Some(decoding)).with_normalizer(Some(encoding)).map_err(failure)?;
    Ok(tokenizer)
}

/// A stage of a tokenizer, as `tokenizer.json` would describe it.
fn part<T: DeserializeOwned>(description: serde_json::Value) -> Result<T> {
    serde_json::from_value(description).map_err(failure)
}
