//! A conversation as a prompt, by the model's own Jinja template.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value};
use rushlight::Result;
use tokenizers::normalizers::{Replace, Sequence};

use super::{Tokenizer, failure};
use crate::error::bail;

/// The steps that a template may take: far more than a context full of turns needs.
const FUEL: u64 = 5_000_000;
/// A noncharacter, which hides a special token's spelling until those have been looked for.
const SHIELD: &str = "\u{fdd0}";

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: usually `system`, `user` or `assistant`.
    pub role: String,
    /// What they say.
    pub content: String,
}

impl Message {
    /// A turn by `role`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

impl Tokenizer {
    /// Whether the model says how to lay out a conversation.
    pub fn has_chat_template(&self) -> bool {
        self.chat_template.is_some()
    }

    /// The conversation as the model expects to read it. With `add_generation_prompt`, it ends by
    /// opening the assistant's turn.
    pub fn apply_chat_template(
        &self,
        messages: &[Message],
        add_generation_prompt: bool,
    ) -> Result<String> {
        let Some(template) = &self.chat_template else {
            bail!(Unsupported, "the model has no chat template")
        };
        let turn =
            |it: &Message| Value::from_pairs([("role", &*it.role), ("content", &*it.content)]);
        let variables = [
            ("messages", messages.iter().map(turn).collect()),
            ("add_generation_prompt", add_generation_prompt.into()),
            ("tools", ().into()),
            ("documents", ().into()),
        ];
        let tokens = self.roles.iter().map(|(&role, text)| (role, Value::from(text.as_str())));
        let variables = Value::from_pairs(variables.into_iter().chain(tokens));
        let rendered = environment().and_then(|it| it.render_str(&unmarked(template), variables));
        rendered.or_else(|why| bail!(Format, "the chat template failed: {why}"))
    }

    /// The tokens of [`apply_chat_template`](Self::apply_chat_template). Only the template makes
    /// special tokens: none is added to it, and a message that spells one stays text.
    pub fn encode_chat(
        &self,
        messages: &[Message],
        add_generation_prompt: bool,
    ) -> Result<Vec<u32>> {
        let mut shielded = messages.to_vec();
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        for token in added.values().filter(|token| token.special).map(|token| &token.content) {
            for message in shielded.iter_mut().filter(|message| message.content.contains(token)) {
                let (first, rest) = token.split_at(token.ceil_char_boundary(1));
                message.content = message.content.replace(token, &[first, SHIELD, rest].concat());
            }
        }
        let prompt = self.apply_chat_template(&shielded, add_generation_prompt)?;
        if shielded == messages {
            return self.encode_bare(&prompt);
        }
        let mut unshielding = self.clone();
        let mut steps = vec![Replace::new(SHIELD, "").map_err(failure)?.into()];
        steps.extend(self.inner.get_normalizer().cloned());
        unshielding.inner.with_normalizer(Some(Sequence::new(steps))).map_err(failure)?;
        unshielding.encode_bare(&prompt)
    }
}

/// Jinja as `transformers` sets it up.
fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let refusal = |why: String| minijinja::Error::new(ErrorKind::InvalidOperation, why);
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(FUEL));
    // Python's `None` is not, and templates ask this of `tools`.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_function("raise_exception", move |why: String| Err::<String, _>(refusal(why)));
    environment.add_function("strftime_now", move |format: String| {
        let mut text = String::new();
        let written = write!(text, "{}", chrono::Local::now().format(&format));
        written.map(|()| text).map_err(|_| refusal(format!("{format:?} is not a format of dates")))
    });
    Ok(environment)
}

/// `transformers` has a tag that marks the assistant's words for training, and changes no text.
fn unmarked(template: &str) -> String {
    let tags = [(" generation ", " if true "), (" endgeneration ", " endif ")];
    let forms = tags.into_iter().flat_map(|tag| ["{%", "{%-"].map(|open| (open, tag)));
    forms.fold(template.into(), |text, (open, (mark, plain))| {
        text.replace(&format!("{open}{mark}"), &format!("{open}{plain}"))
    })
}
