//! Text to tokens and back.

mod batch;
mod by_length;
#[cfg(feature = "chat")]
mod chat;
mod classes;
mod classifier;
mod folder;
mod sentence;
mod settings;
mod stream;
mod vocabulary;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

pub use batch::{Batch, EncodeOptions, Span, Truncation};
#[cfg(feature = "chat")]
pub use chat::{ChatOptions, Message};
pub use classifier::{Answer, Entity, TextClassifier};
use rushlight::{Error, ErrorKind, Result, io};
pub use sentence::SentenceEncoder;
use settings::Settings;
pub use stream::TextStream;

use crate::Pretrained;
use crate::config::Config;
use crate::error::about;

/// The special tokens that a chat template may ask for.
const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// A model's tokenizer, from the files of its folder or from the vocabulary in its GGUF file.
#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The text of each special token, by its role.
    roles: BTreeMap<&'static str, String>,
    chat_template: Option<String>,
    /// The template for a conversation with tools, if the model has a second one for that.
    tool_template: Option<String>,
    settings: Settings,
    /// How `tokenizer.json` splits text, which a class may override. A GGUF file names this.
    published_split: Option<tokenizers::PreTokenizerWrapper>,
}

impl Tokenizer {
    /// The tokenizer of a model, as `AutoTokenizer` would make it.
    pub fn load(files: &Pretrained) -> Result<Self> {
        match files.gguf() {
            Some(file) => vocabulary::read(file).map_err(about(files)),
            None => folder::read(files),
        }
    }

    fn new(
        inner: tokenizers::Tokenizer,
        roles: BTreeMap<&'static str, String>,
        chat_template: Option<String>,
    ) -> Self {
        Self {
            inner,
            roles,
            chat_template,
            tool_template: None,
            settings: Settings::default(),
            published_split: None,
        }
    }

    /// Writes `tokenizer.json` and `tokenizer_config.json` into `folder`, as `transformers` does.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let json = self.inner.to_string(false).map_err(failure)?;
        crate::weights::create_folder(folder)?;
        io::write_atomically(folder.join("tokenizer.json"), |out| {
            Ok(out.write_all(json.as_bytes())?)
        })?;
        let mut settings = Config::default();
        settings.set("tokenizer_class", "PreTrainedTokenizerFast");
        for (role, text) in &self.roles {
            settings.set(role, text.as_str());
        }
        if let Some(templates) = self.saved_templates() {
            settings.set("chat_template", templates);
        }
        settings.set("split_special_tokens", self.inner.get_encode_special_tokens());
        // With this list, an older `special_tokens_map.json` in the folder is not read.
        let added = BTreeMap::from_iter(self.inner.get_added_tokens_decoder());
        settings.set("added_tokens_decoder", serde_json::json!(added));
        self.settings.write(&mut settings);
        settings.save(&folder.join("tokenizer_config.json"))
    }

    /// One template is saved as its text, and two as a list with their names.
    fn saved_templates(&self) -> Option<serde_json::Value> {
        let Some(for_tools) = &self.tool_template else {
            return self.chat_template.as_deref().map(Into::into);
        };
        let named = |name, text| serde_json::json!({"name": name, "template": text});
        let usual = self.chat_template.iter().map(|text| named("default", text));
        Some(usual.chain([named("tool_use", for_tools)]).collect())
    }

    /// The tokens of `text`, with any that the model wants around it, such as a start token. That
    /// is not added if the text has its own. They are neither truncated nor padded.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.inner.encode_fast(text, true).map_err(failure)?;
        let ids = encoding.get_ids();
        let start = self.role_id("bos_token");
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
        Ok(self.settings.cleaned(self.inner.decode(tokens, false).map_err(failure)?))
    }

    /// A decoder for the tokens that follow `prompt`, one at a time.
    pub fn stream(&self, prompt: &[u32]) -> Result<TextStream<'_>> {
        TextStream::new(self, prompt)
    }

    /// The id of the token with this spelling in the vocabulary.
    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    /// The spelling of the token with this role, such as `eos_token` or `mask_token`.
    pub fn special_token(&self, role: &str) -> Option<&str> {
        self.roles.get(role).or(self.settings.named_tokens.get(role)).map(String::as_str)
    }

    fn role_id(&self, role: &str) -> Option<u32> {
        self.token_id(self.special_token(role)?)
    }

    /// The most tokens that its model reads, if its files say.
    #[doc(alias = "model_max_length")]
    pub fn max_length(&self) -> Option<usize> {
        self.settings.max_length
    }

    /// Whether a token marks structure, such as the end of a turn, and is not text.
    pub fn is_special(&self, token: u32) -> bool {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        added.get(&token).is_some_and(|token| token.special)
    }
}

fn failure(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Format, format_args!("the tokenizer failed: {why}"))
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("special", &self.roles).finish_non_exhaustive()
    }
}
