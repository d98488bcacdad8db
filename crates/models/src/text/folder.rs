//! A tokenizer from a folder. As in `transformers`, the class's defaults, `tokenizer_config.json`
//! and the older files of special tokens are laid over the vocabulary.

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use rushlight::Result;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokenizers::{AddedToken, AddedVocabulary, ModelWrapper};
use tokenizers::{DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper};

use super::classes::{self, A, B, Kind, spelling};
use super::settings::{self, Settings};
use super::{ROLES, Tokenizer, failure};
use crate::Pretrained;
use crate::config::{self, Config};
use crate::error::{about, bail};

const SETTINGS: &str = "tokenizer_config.json";

pub(super) fn read(files: &Pretrained) -> Result<Tokenizer> {
    let mut given = files.settings(SETTINGS)?.unwrap_or_default();
    let model = files.settings("config.json")?.unwrap_or_default();
    let declared = [&given, &model].into_iter().find_map(|file| file.value("tokenizer_class"));
    let model_type = model.value("model_type").and_then(Value::as_str).unwrap_or_default();
    let mut kind = Kind::choose(declared.and_then(Value::as_str), model_type);

    let mut inner = if let Some(json) = files.text("tokenizer.json")? {
        // The file itself says which tokens go around a text.
        given.map.retain(|key, _| !["add_bos_token", "add_eos_token"].contains(&key.as_str()));
        parse(&json).map_err(about(format_args!("{files}: tokenizer.json")))?
    } else {
        from_lists(files, &mut kind)?
    };
    if !kind.fits(&inner) {
        kind = Kind::Plain;
    }
    settings::adopt_defaults(&mut given, &inner);
    inner.with_padding(None).with_truncation(None).map_err(failure)?;
    let added = added_tokens(files, &mut given, &inner)?;

    let published_split = inner.get_pre_tokenizer().cloned();
    let build = |seen: &Config| assemble(inner, kind, added, seen, &given);
    let tokenizer = given.follow(&[&settings::KEYS, &kind.keys()], build);
    let mut tokenizer = tokenizer.map_err(about(format_args!("{files}: {SETTINGS}")))?;
    tokenizer.published_split = published_split;
    tokenizer.chat_template = files.text("chat_template.jinja")?;
    if tokenizer.chat_template.is_some() {
        tokenizer.tool_template = files.text("additional_chat_templates/tool_use.jinja")?;
    } else {
        tokenizer.chat_template = template(&given, "default");
        tokenizer.tool_template = template(&given, "tool_use");
    }
    Ok(tokenizer)
}

fn parse(json: &str) -> Result<tokenizers::Tokenizer> {
    // Some damage, such as a merge longer than any token, makes the crate panic.
    let parsed = catch_unwind(|| tokenizers::Tokenizer::from_bytes(json));
    let parsed = parsed.unwrap_or_else(|_| Err("its parts do not fit together".into()));
    parsed.or_else(|why| bail!(Format, "{why}"))
}

/// From `vocab.txt`, or from `vocab.json` and `merges.txt`. They say nothing of how text is split,
/// so a class that does not either gives way to the one that they first came with.
fn from_lists(files: &Pretrained, kind: &mut Kind) -> Result<tokenizers::Tokenizer> {
    let (name, usual, model) = if let Some(lines) = files.text("vocab.txt")? {
        let numbered = lines.lines().enumerate();
        let words: Map<_, _> =
            numbered.map(|(id, line)| (line.trim_end().into(), id.into())).collect();
        let model = json!({
            "type": "WordPiece", "vocab": words, "unk_token": "[UNK]",
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        });
        ("vocab.txt", Kind::Bert, model)
    } else if let Some(tokens) = files.settings("vocab.json")? {
        let lines = files.text("merges.txt")?.ok_or_else(|| files.lacks("merges.txt"))?;
        let is_merge = |line: &&str| !line.is_empty() && !line.starts_with("#version");
        let merges: Vec<_> = lines.lines().filter(is_merge).collect();
        let suffix = if *kind == Kind::Clip { "</w>" } else { "" };
        let model = json!({
            "type": "BPE", "vocab": tokens.map, "merges": merges, "end_of_word_suffix": suffix,
        });
        ("vocab.json and merges.txt", Kind::Gpt2, model)
    } else {
        return Err(files.lacks("tokenizer.json, vocab.txt or vocab.json"));
    };
    let tokenizer = parse(&json!({"model": model}).to_string());
    let tokenizer = tokenizer.map_err(about(format_args!("{files}: {name}")))?;
    if *kind == Kind::Plain || !kind.fits(&tokenizer) {
        *kind = usual;
    }
    Ok(tokenizer)
}

/// The tokens that are matched whole, by their ids. Settings that list them make the older files
/// idle; otherwise `special_tokens_map.json` is laid over `given` here.
fn added_tokens(
    files: &Pretrained,
    given: &mut Config,
    inner: &tokenizers::Tokenizer,
) -> Result<BTreeMap<u32, AddedToken>> {
    if let Some(listed) = given.optional::<BTreeMap<u32, Value>>("added_tokens_decoder")? {
        let read = |(id, token): (u32, Value)| Ok((id, added_token(&token, false)?));
        return listed.into_iter().map(read).collect::<Result<_>>().map_err(about(files));
    }
    given.map.extend(files.settings("special_tokens_map.json")?.unwrap_or_default().map);
    let mut added = BTreeMap::new();
    if let Some(json) = files.text("added_tokens.json")? {
        let special = special_tokens(given);
        let ids: BTreeMap<String, u32> = config::parse(&json).map_err(about(files))?;
        for (text, id) in ids {
            let is_special = special.iter().any(|token| spelling(token) == Some(&text));
            added.insert(id, AddedToken::from(text, is_special));
        }
    }
    added.extend(inner.get_added_tokens_decoder());
    Ok(added)
}

fn added_token(token: &Value, is_special: bool) -> Result<AddedToken> {
    let Some(text) = spelling(token) else { bail!(Format, "{token} is not a token") };
    let flag = |key: &str| token[key].as_bool().unwrap_or(false);
    let is_special = is_special || flag("special");
    Ok(AddedToken::from(text, is_special)
        .single_word(flag("single_word"))
        .lstrip(flag("lstrip"))
        .rstrip(flag("rstrip"))
        .normalized(token["normalized"].as_bool().unwrap_or(!is_special)))
}

/// The tokens with names that only this model has, such as `image_token`.
fn named_tokens(given: &Config) -> impl Iterator<Item = (&String, &Value)> {
    let is_own = |key: &str| key.ends_with("_token") && !ROLES.contains(&key);
    let own = given.map.iter().filter(move |(key, token)| is_own(key) && spelling(token).is_some());
    own.chain(given.value("extra_special_tokens").and_then(Value::as_object).into_iter().flatten())
}

/// Every token that `given` calls special.
fn special_tokens(given: &Config) -> Vec<&Value> {
    let lists = ["extra_special_tokens", "additional_special_tokens"].into_iter();
    let list = lists.filter_map(|key| given.value(key)?.as_array()).find(|list| !list.is_empty());
    let roles = ROLES.iter().filter_map(|role| given.value(role));
    let named = named_tokens(given).map(|(_, token)| token);
    roles.chain(named).chain(list.into_iter().flatten()).collect()
}

/// `seen` is `given` as the class sees it.
fn assemble(
    mut inner: tokenizers::Tokenizer,
    kind: Kind,
    added: BTreeMap<u32, AddedToken>,
    seen: &Config,
    given: &Config,
) -> Result<Tokenizer> {
    let text = |role: &'static str| Some((role, spelling(seen.value(role)?)?.to_owned()));
    let roles: BTreeMap<_, _> = ROLES.into_iter().filter_map(text).collect();
    if let Some(stages) = kind.stages(seen, &inner)? {
        inner.with_added_vocabulary(AddedVocabulary::new());
        inner.with_normalizer(stage::<NormalizerWrapper>(&stages.normalizer)?).map_err(failure)?;
        inner.with_pre_tokenizer(stage::<PreTokenizerWrapper>(&stages.pre_tokenizer)?);
        inner.with_decoder(stage::<DecoderWrapper>(&stages.decoder)?);
        if let ModelWrapper::WordPiece(model) = inner.get_model()
            && let Some(unknown) = roles.get("unk_token")
            && model.unk_token != *unknown
        {
            let mut model = model.clone();
            model.unk_token.clone_from(unknown);
            inner.with_model(model);
        }
    }

    let has_role = |token: &AddedToken| roles.values().any(|text| *text == token.content);
    let added = added.into_values().map(|token| {
        let is_special = token.special || has_role(&token);
        token.special(is_special)
    });
    inner.add_tokens(added).map_err(failure)?;
    let mut special = Vec::new();
    for token in special_tokens(seen).into_iter().chain(special_tokens(given)) {
        let token = added_token(token, true)?;
        if !inner.get_added_vocabulary().get_vocab().contains_key(&token.content) {
            special.push(token);
        }
    }
    inner.add_tokens(special).map_err(failure)?;
    inner.set_encode_special_tokens(seen.or("split_special_tokens", false)?);

    let asked = asked_template(&inner, seen)?;
    if let Some(processor) = kind.post_processor(seen, &inner)?.or(asked) {
        inner.with_post_processor(stage::<PostProcessorWrapper>(&processor)?);
    }
    let mut settings = Settings::read(seen, kind, inner.get_model())?;
    let name = |(name, token): (&String, &Value)| Some((name.clone(), spelling(token)?.into()));
    settings.named_tokens = named_tokens(given).filter_map(name).collect();
    Ok(Tokenizer { settings, ..Tokenizer::new(inner, roles, None) })
}

/// The template that `add_bos_token` and `add_eos_token` ask for, if they do.
fn asked_template(inner: &tokenizers::Tokenizer, seen: &Config) -> Result<Option<Value>> {
    let asked = |flag: &str, role: &str| -> Result<Vec<&str>> {
        let token = seen.value(role).and_then(spelling);
        Ok(if seen.or(flag, false)? { Vec::from_iter(token) } else { Vec::new() })
    };
    let start = asked("add_bos_token", "bos_token")?;
    let end = asked("add_eos_token", "eos_token")?;
    if start.is_empty() && end.is_empty() {
        return Ok(None);
    }
    let around = |text| [&start[..], &[text], &end].concat();
    classes::template(inner, &around(A), &around(B), 1).map(Some)
}

fn stage<T: DeserializeOwned>(description: &Value) -> Result<Option<T>> {
    serde_json::from_str(&description.to_string()).map_err(failure)
}

/// The template of that `name` in `tokenizer_config.json`. A lone one is the default.
fn template(settings: &Config, name: &str) -> Option<String> {
    let template = match settings.value("chat_template")? {
        Value::Array(all) => &all.iter().find(|one| one["name"] == name)?["template"],
        only if name == "default" => only,
        _ => return None,
    };
    template.as_str().map(String::from)
}
