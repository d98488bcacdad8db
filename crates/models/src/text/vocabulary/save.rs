//! A tokenizer as the keys of a GGUF file. A file cannot describe how text is split: it can only
//! name one of the ways that llama.cpp has.

use std::collections::HashMap;

use rushlight::__private::warn;
use rushlight::Result;
use rushlight::io::TensorFile;
use serde_json::{Value, json};

use super::splits::{self, SPLITS};
use super::{BYTE, CONTROL, NORMAL, PHI3_KEEPS_SPACES, ROLES, UNKNOWN, UNUSED, USER_DEFINED};
use crate::config::Config;
use crate::error::{bail, ensure};
use crate::pretrained::gguf::{tokens, writer};
use crate::{LanguageModel, Tokenizer};

/// A SentencePiece vocabulary must come back from its keys with the same tokens for this.
const PROBE: &str = "Hello,  World's 12345 naïve café\n\tdon't ＡＢ 日本語 🦀!";

impl Tokenizer {
    pub(crate) fn write_gguf(&self, model: &LanguageModel, metadata: &mut Config) -> Result<()> {
        let bpe = json!(self.inner.get_model());
        let is_plain = ["continuing_subword_prefix", "end_of_word_suffix"]
            .map(|key| bpe[key].as_str().unwrap_or_default().is_empty());
        ensure!(
            bpe["type"] == "BPE" && is_plain == [true; 2],
            Unsupported,
            "its tokenizer is neither byte-level BPE nor SentencePiece's BPE"
        );
        let has_pieces = bpe["byte_fallback"] == true && self.patterns().is_none();
        let (texts, kinds) = self.listed(model.vocabulary(), has_pieces)?;
        let merges: Vec<(String, String)> = super::part(bpe["merges"].clone())?;

        let mut keys = Config::default();
        if has_pieces {
            let first = self.encode_bare("a")?.first().and_then(|&id| texts.get(id as usize));
            keys.set("model", "llama");
            keys.set("pre", "default");
            keys.set("scores", scores(&texts, &merges));
            keys.set("add_space_prefix", first.is_some_and(|text| text.starts_with('▁')));
        } else {
            let joined = merges.iter().map(|(left, right)| format!("{left} {right}"));
            keys.set("model", "gpt2");
            keys.set("pre", self.split_name(bpe["ignore_merges"] == true)?);
            keys.set("merges", Value::from_iter(joined));
            keys.set("clean_spaces", false);
        }
        keys.set("tokens", texts);
        keys.set("token_type", kinds);
        self.add_roles(model, &mut keys)?;

        for (key, value) in keys.map {
            metadata.set(&format!("tokenizer.ggml.{key}"), value);
        }
        if let Some(template) = &self.chat_template {
            metadata.set("tokenizer.chat_template", template.as_str());
        }
        if let Some(template) = &self.tool_template {
            metadata.set("tokenizer.chat_template.tool_use", template.as_str());
        }
        self.mend_name(metadata)?;
        let mut header = Vec::new();
        writer::write(&mut header, metadata, &[])?;
        let file = TensorFile::from_bytes(header)?;
        if has_pieces {
            let agrees = super::read(&file)?.encode(PROBE)? == self.encode(PROBE)?;
            ensure!(agrees, Unsupported, "its tokenizer prepares text as SentencePiece does not");
        }
        add_stop_tokens(model.stop_tokens(), &tokens::stops(&file), metadata);
        Ok(())
    }

    /// Makes the name that of a Phi-3 exactly if the tokens are, since llama.cpp goes by it.
    fn mend_name(&self, metadata: &mut Config) -> Result<()> {
        let name = metadata.text_or("general.name", "model")?;
        let mut needed = PHI3_KEEPS_SPACES.iter().chain(&["</s>"]);
        let is_phi3 = needed.all(|text| self.token_id(text).is_some())
            && self.inner.get_added_tokens_decoder().values().any(|token| token.rstrip);
        if is_phi3 && !super::is_phi3(&name) {
            metadata.set("general.name", format!("{name} (Phi-3)"));
        } else if !is_phi3 && super::is_phi3(&name) {
            metadata.set("general.name", name.replace('3', " 3"));
        }
        Ok(())
    }

    /// The spelling and the type of each of a model's tokens.
    fn listed(&self, count: usize, has_pieces: bool) -> Result<(Vec<String>, Vec<i32>)> {
        let added = self.inner.get_added_tokens_decoder();
        // Gemma 3's text models have a token for images, with no row of its own.
        let mut beyond =
            self.inner.get_vocab(true).into_iter().filter(|(_, id)| *id as usize >= count);
        if let Some((text, id)) = beyond.find(|(_, id)| !added.contains_key(id)) {
            bail!(Format, "its tokenizer gives {text:?} the id {id}, of {count} tokens");
        }
        let describe = |id: u32| {
            let Some(text) = self.inner.id_to_token(id) else {
                return (format!("[PAD{id}]"), UNUSED);
            };
            let is_byte = text.len() == 6 && text.starts_with("<0x") && text.ends_with('>');
            match added.get(&id) {
                _ if has_pieces && self.roles.get("unk_token") == Some(&text) => (text, UNKNOWN),
                _ if has_pieces && is_byte => (text, BYTE),
                Some(token) if token.special => (text, CONTROL),
                // llama.cpp looks for these before it respells spaces.
                Some(_) if has_pieces => (text.replace('▁', " "), USER_DEFINED),
                Some(_) => (text, USER_DEFINED),
                None => (text, NORMAL),
            }
        };
        Ok((0..count as u32).map(describe).unzip())
    }

    /// The patterns that split text for byte-level BPE, if that is all that happens to it.
    fn patterns(&self) -> Option<Vec<String>> {
        let mut patterns = Vec::new();
        let mut is_byte_level = false;
        let split = self.published_split.as_ref().or(self.inner.get_pre_tokenizer());
        for step in steps(&json!(split), "pretokenizers") {
            let isolates = step["behavior"] == "Isolated"
                || (step["behavior"] == "Removed" && step["invert"] == true);
            match step["type"].as_str()? {
                "Split" if isolates => patterns.push(step["pattern"]["Regex"].as_str()?.into()),
                "Digits" if step["individual_digits"] == true => patterns.push(r"\p{N}".into()),
                "Digits" => patterns.push(r"\p{N}+".into()),
                "ByteLevel" if step["add_prefix_space"] == false => {
                    is_byte_level = true;
                    if step["use_regex"] == true {
                        patterns.push(splits::GPT2.into());
                    }
                }
                _ => return None,
            }
        }
        // Published patterns spell the ends of lines in both ways.
        let escaped = |pattern: String| pattern.replace('\r', r"\r").replace('\n', r"\n");
        is_byte_level.then(|| patterns.into_iter().map(escaped).collect())
    }

    fn split_name(&self, takes_words_whole: bool) -> Result<&'static str> {
        for step in steps(&json!(self.inner.get_normalizer()), "normalizers") {
            let kind = &step["type"];
            ensure!(kind == "NFC", Unsupported, "its tokenizer has the `normalizer` {kind}");
        }
        let patterns = self.patterns().unwrap_or_default();
        let fitting = SPLITS.iter().filter(|split| split.patterns == patterns);
        match fitting.min_by_key(|split| split.takes_words_whole != takes_words_whole) {
            Some(split) => Ok(split.names[0]),
            None => bail!(Unsupported, "its tokenizer's `pre_tokenizer` has no name in GGUF"),
        }
    }

    fn add_roles(&self, model: &LanguageModel, keys: &mut Config) -> Result<()> {
        let id = |role: &str| self.token_id(self.roles.get(role)?);
        for (ours, theirs) in ROLES {
            if let Some(id) = id(ours) {
                keys.set(&format!("{theirs}_token_id"), id);
            }
        }
        let bare = self.encode_bare(PROBE)?;
        let whole = self.encode(PROBE)?;
        let added = |before: usize, after: usize| {
            whole.len() == before + bare.len() + after && whole[before..].starts_with(&bare)
        };
        let mut ways = [(0, 0), (1, 0), (0, 1), (1, 1)].into_iter();
        let Some((before, after)) = ways.find(|&(before, after)| added(before, after)) else {
            bail!(Unsupported, "its tokenizer's `post_processor` puts several tokens on one side")
        };
        keys.set("add_bos_token", before == 1);
        keys.set("add_eos_token", after == 1);
        let start = whole[..before].first().copied().or(id("bos_token")).or(model.start_token());
        let end = whole[before + bare.len()..].first().copied().or(id("eos_token"));
        let end = end.or(model.stop_tokens().first().copied());
        // Otherwise llama.cpp would stop at a token of its own choice.
        ensure!(end.is_some(), Unsupported, "it has neither an `eos_token` nor an `eos_token_id`");
        keys.set("eos_token_id", end);
        keys.set("bos_token_id", start.or(end));
        Ok(())
    }
}

/// The steps of a stage of `tokenizer.json`, which may be one, or a sequence under `key`.
fn steps(stage: &Value, key: &str) -> Vec<Value> {
    match stage[key].as_array() {
        Some(sequence) => sequence.iter().flat_map(|step| steps(step, key)).collect(),
        None if stage.is_null() => Vec::new(),
        None => vec![stage.clone()],
    }
}

/// SentencePiece makes the piece with the best score first, and BPE the one with the first merge.
fn scores(texts: &[String], merges: &[(String, String)]) -> Vec<f64> {
    let mut ranks = HashMap::new();
    for (rank, (left, right)) in merges.iter().enumerate() {
        ranks.entry(format!("{left}{right}")).or_insert(rank);
    }
    texts.iter().map(|text| -(*ranks.get(text).unwrap_or(&merges.len()) as f64)).collect()
}

/// Gives each token that is `wanted` as a stop, and is not one yet, a role that stops.
fn add_stop_tokens(wanted: &[u32], already: &[u32], metadata: &mut Config) {
    let mut missing = wanted.iter().filter(|id| !already.contains(id));
    for (role, &id) in ["eot", "eom"].into_iter().zip(&mut missing) {
        metadata.set(&format!("tokenizer.ggml.{role}_token_id"), id);
    }
    let left = Vec::from_iter(missing);
    if !left.is_empty() {
        warn(format_args!("a GGUF file has no keys left for the stop tokens {left:?}"));
    }
}
