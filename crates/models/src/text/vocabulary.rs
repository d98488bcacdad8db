//! A tokenizer from the vocabulary in a GGUF file: byte-level BPE, or SentencePiece's BPE.

mod save;
mod splits;

use rushlight::__private::warn;
use rushlight::Result;
use rushlight::io::{TensorFile, Value};
use serde::de::DeserializeOwned;
use serde_json::json;
use splits::SPLITS;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PreTokenizerWrapper};

use super::{Tokenizer, failure};
use crate::error::{bail, ensure};
use crate::pretrained::gguf;

/// Values of `token_type`.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;
const BYTE: i32 = 6;
/// Our name for each special token, and a file's.
const ROLES: [(&str, &str); 6] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("pad_token", "padding"),
    ("sep_token", "seperator"),
    ("mask_token", "mask"),
];
const PHI3_KEEPS_SPACES: [&str; 3] = ["<unk>", "<s>", "<|endoftext|>"];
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

    fn list_or_empty<T>(&self, key: &str, read: fn(Value<'a>) -> Option<T>) -> Result<Vec<T>> {
        if self.get(key).is_some() { self.list(key, read) } else { Ok(Vec::new()) }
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
        let id = gguf::tokens::id(file, role)?;
        Some((id, tokens.get(id as usize)?.to_string()))
    };
    let scheme = "metaspace.prepend_scheme";
    ensure!(keys.get(scheme).is_none(), Unsupported, "`tokenizer.ggml.{scheme}` is not supported");
    let (mut inner, starts) = match keys.get("model").and_then(Value::as_str).unwrap_or_default() {
        "gpt2" => byte_level(&keys, vocabulary)?,
        "llama" => (sentence_piece(&keys, &tokens, vocabulary, special("unknown"))?, true),
        other => bail!(Unsupported, "the tokenizer {other:?} is not supported; gpt2 and llama are"),
    };

    inner.add_tokens(added_tokens(&keys, &tokens)?).map_err(failure)?;
    let mut template = vec!["$A"];
    let mut around = Vec::new();
    for (role, is_usual) in [("bos", starts), ("eos", false)] {
        if keys.flag(&format!("add_{role}_token"), is_usual)
            && let Some((id, text)) = special(role)
        {
            around.push(SpecialToken::new(role.into(), vec![id], vec![text]).map_err(failure)?);
            template.insert(if role == "bos" { 0 } else { template.len() }, role);
        }
    }
    if !around.is_empty() {
        let mut builder = TemplateProcessing::builder();
        builder.try_single(template).map_err(failure)?.special_tokens(around);
        inner.with_post_processor(Some(builder.build().map_err(failure)?));
    }

    let roles = ROLES.into_iter().filter_map(|(ours, theirs)| Some((ours, special(theirs)?.1)));
    let template = |key| file.value(key).and_then(Value::as_str).map(String::from);
    Ok(Tokenizer {
        tool_template: template("tokenizer.chat_template.tool_use"),
        ..Tokenizer::new(inner, roles.collect(), template("tokenizer.chat_template"))
    })
}

/// No key says that Phi-3's tokens take the spaces after them, so llama.cpp goes by `general.name`.
fn is_phi3(name: &str) -> bool {
    ["phi-3", "phi3"].iter().any(|phi3| name.to_lowercase().contains(phi3))
}

/// The tokens that are matched whole, before text is split.
fn added_tokens(keys: &Keys, tokens: &[&str]) -> Result<Vec<AddedToken>> {
    let mut kinds = keys.list_or_empty("token_type", Value::as_int::<i32>)?;
    kinds.resize(tokens.len(), NORMAL);
    for id in gguf::tokens::stops(keys.0) {
        // A file with no such key may stop at a letter, which must stay one.
        if tokens[id as usize].starts_with(['<', '[']) {
            kinds[id as usize] = CONTROL;
        }
    }
    let name = keys.0.value("general.name").and_then(Value::as_str).unwrap_or_default();
    let is_phi3 = is_phi3(name);
    let added = tokens.iter().zip(kinds);
    let added = added.filter(|(_, kind)| matches!(*kind, UNKNOWN | CONTROL | USER_DEFINED));
    let token = |(&text, kind): (&&str, i32)| {
        let takes_spaces = is_phi3 && !PHI3_KEEPS_SPACES.contains(&text);
        AddedToken::from(text, kind != USER_DEFINED).normalized(false).rstrip(takes_spaces)
    };
    Ok(added.map(token).collect())
}

/// The tokenizer, and whether it adds a start token unless the file says.
fn byte_level(keys: &Keys, vocabulary: Vocab) -> Result<(tokenizers::Tokenizer, bool)> {
    let mut name = keys.get("pre").and_then(Value::as_str).unwrap_or_default();
    if name.is_empty() {
        warn(format_args!(
            "the file has no `tokenizer.ggml.pre`, so text may not be split as it was in training",
        ));
        name = "default";
    }
    let Some(split) = SPLITS.iter().find(|split| split.names.contains(&name)) else {
        bail!(Unsupported, "`tokenizer.ggml.pre`: the pre-tokenizer {name:?} is not supported")
    };
    let pair = |merge: &str| match merge.split_once(' ') {
        Some((left, right)) if vocabulary.contains_key(&format!("{left}{right}")) => {
            Ok((left.into(), right.into()))
        }
        _ => bail!(Format, "the merge {merge:?} does not make a token"),
    };
    let merges =
        keys.list("merges", Value::as_str)?.into_iter().map(pair).collect::<Result<_>>()?;
    let model = BPE::builder().ignore_merges(split.takes_words_whole);
    let model = model.vocab_and_merges(vocabulary, merges).build().map_err(failure)?;

    let step = |&pattern: &&str| {
        let pattern = json!({"Regex": pattern});
        json!({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false})
    };
    let bytes = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false,
    });
    let steps: Vec<_> = split.patterns.iter().map(step).chain([bytes.clone()]).collect();
    let steps: PreTokenizerWrapper = part(json!({"type": "Sequence", "pretokenizers": steps}))?;
    let mut tokenizer = tokenizers::Tokenizer::new(model);
    tokenizer.with_pre_tokenizer(Some(steps)).with_decoder(Some(part::<DecoderWrapper>(bytes)?));
    // Qwen's own tokenizer does this, although llama.cpp does not.
    if matches!(name, "qwen2" | "deepseek-r1-qwen") {
        tokenizer.with_normalizer(Some(tokenizers::normalizers::NFC)).map_err(failure)?;
    }
    Ok((tokenizer, split.takes_words_whole))
}

fn sentence_piece(
    keys: &Keys,
    tokens: &[&str],
    vocabulary: Vocab,
    unknown: Option<(u32, String)>,
) -> Result<tokenizers::Tokenizer> {
    // It has no list of merges: any two tokens join, if they make a third, in the order of its score.
    let mut scores = keys.list_or_empty("scores", Value::as_f64)?;
    scores.resize(tokens.len(), 0.0);
    let mut ranked: Vec<_> = tokens.iter().zip(scores).collect();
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
