//! Text to tokens and back.

#[cfg(feature = "chat")]
mod chat;
mod sentence;
mod stream;
mod vocabulary;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::catch_unwind;
use std::path::Path;

#[cfg(feature = "chat")]
pub use chat::{ChatOptions, Message};
use rushlight::{Error, ErrorKind, Result, io};
pub use sentence::SentenceEncoder;
use serde_json::Value;
pub use stream::TextStream;

use crate::Pretrained;
use crate::config::Config;
use crate::error::{about, bail};

/// The special tokens that a chat template may ask for.
const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// A model's tokenizer, from its `tokenizer.json` or from the vocabulary in its GGUF file.
#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The text of each special token, by its role.
    roles: BTreeMap<&'static str, String>,
    chat_template: Option<String>,
}

impl Tokenizer {
    /// The tokenizer of a model. It neither pads nor truncates, whatever its file says.
    pub fn load(files: &Pretrained) -> Result<Self> {
        if let Some(file) = files.gguf() {
            return vocabulary::read(file).map_err(about(files));
        }
        let json = files.text("tokenizer.json")?.ok_or_else(|| files.lacks("tokenizer.json"))?;
        // Some damage, such as a merge longer than any token, makes the crate panic.
        let parsed = catch_unwind(|| tokenizers::Tokenizer::from_bytes(&json));
        let parsed = parsed.unwrap_or_else(|_| Err("its parts do not fit together".into()));
        let mut inner = parsed.or_else(|why| bail!(Format, "{files}: tokenizer.json: {why}"))?;
        inner.with_padding(None).with_truncation(None).map_err(failure)?;

        let settings = files.settings("tokenizer_config.json")?.unwrap_or_default();
        let text = |role| {
            let token = settings.0.get(role)?;
            Some((role, token.get("content").unwrap_or(token).as_str()?.to_owned()))
        };
        let chat_template = files.text("chat_template.jinja")?.or_else(|| template(&settings));
        Ok(Self { inner, roles: ROLES.into_iter().filter_map(text).collect(), chat_template })
    }

    /// Writes `tokenizer.json` and `tokenizer_config.json` into `folder`, as `transformers` does.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, json) = (folder.as_ref(), self.inner.to_string(false).map_err(failure)?);
        crate::weights::create_folder(folder)?;
        io::write_atomically(folder.join("tokenizer.json"), |out| {
            Ok(out.write_all(json.as_bytes())?)
        })?;
        let mut settings = Config::default();
        settings.set("tokenizer_class", "PreTrainedTokenizerFast");
        self.roles.iter().for_each(|(role, text)| settings.set(role, text.as_str()));
        self.chat_template.iter().for_each(|text| settings.set("chat_template", text.as_str()));
        settings.save(&folder.join("tokenizer_config.json"))
    }

    /// The tokens of `text`, with any that the model wants around it, such as a start token. That
    /// is not added if the text has its own.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.inner.encode_fast(text, true).map_err(failure)?;
        let ids = encoding.get_ids();
        let start = self.roles.get("bos_token").and_then(|text| self.token_id(text));
        let added = encoding.get_special_tokens_mask().first() == Some(&1);
        let doubled = added && start.is_some_and(|start| ids.starts_with(&[start, start]));
        Ok(ids[usize::from(doubled)..].into())
    }

    /// The tokens of `text` alone.
    pub fn encode_bare(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, false).map_err(failure)?.get_ids().into())
    }

    /// The text of `tokens`, special ones included.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, false).map_err(failure)
    }

    /// A decoder for the tokens that follow `prompt`, one at a time.
    pub fn stream(&self, prompt: &[u32]) -> Result<TextStream<'_>> {
        TextStream::new(self, prompt)
    }

    /// The id of the token with this spelling in the vocabulary.
    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    /// Whether a token marks structure, such as the end of a turn, and is not text.
    pub fn is_special(&self, token: u32) -> bool {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        added.get(&token).is_some_and(|token| token.special)
    }
}

/// The template in `tokenizer_config.json`, which may hold several under names.
fn template(settings: &Config) -> Option<String> {
    let template = match settings.0.get("chat_template")? {
        Value::Array(all) => &all.iter().find(|one| one["name"] == "default")?["template"],
        only => only,
    };
    template.as_str().map(String::from)
}

fn failure(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Format, format_args!("the tokenizer failed: {why}"))
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("special", &self.roles).finish_non_exhaustive()
    }
}
