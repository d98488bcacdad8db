//! A conversation as a prompt, by the model's own Jinja template.

mod jinja;
mod json;

use minijinja::Value;
use minijinja::value::ValueKind;
use rushlight::__private::setters;
use rushlight::Result;
use tokenizers::normalizers::{Replace, Sequence};

use super::{Tokenizer, failure};
use crate::config;
use crate::error::{about, bail, ensure};

/// A noncharacter, which hides a special token's spelling until those have been looked for.
const SHIELD: &str = "\u{fdd0}";
/// What templates call a turn's reasoning. `transformers` gives it to them under the first two.
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: usually `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What they say.
    pub content: String,
    /// The object that it was read from, which may have more fields.
    json: Option<String>,
}

impl Message {
    /// A turn by `role`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), json: None }
    }

    /// A turn from a JSON object with a `role` and any other fields, such as `tool_calls`. The
    /// template sees them all, in their order.
    pub fn from_json(json: &str) -> Result<Self> {
        let object = config::Config::parse(json)?;
        let content = object.value("content").and_then(|text| text.as_str()).unwrap_or_default();
        Ok(Self { role: object.get("role")?, content: content.into(), json: Some(json.into()) })
    }

    fn to_value(&self) -> Result<Value> {
        let Some(json) = &self.json else {
            return Ok(Value::from_pairs([("role", &*self.role), ("content", &*self.content)]));
        };
        let object: Value = config::parse(json)?;
        let field = |name| object.get_attr(name).unwrap_or_default();
        let mut fields = json::entries(&object);
        // A later pair takes the place of an earlier one with its key.
        fields.push(("role".into(), self.role.as_str().into()));
        if field("content").kind() == ValueKind::String || !self.content.is_empty() {
            fields.push(("content".into(), self.content.as_str().into()));
        }
        let is_given = |value: &Value| !value.is_undefined() && !value.is_none();
        if let Some(reasoning) = REASONING.map(field).into_iter().find(is_given) {
            fields.insert(0, (REASONING[1].into(), reasoning.clone()));
            fields.push((REASONING[0].into(), reasoning));
        }
        Ok(Value::from_pairs(fields))
    }
}

/// What a chat template is given besides the messages.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ChatOptions {
    add_generation_prompt: bool,
    /// Each with its value as JSON.
    variables: Vec<(String, String)>,
}

setters! { ChatOptions:
    /// Ends by opening the assistant's turn.
    add_generation_prompt: bool;
}

impl ChatOptions {
    /// The functions that the model may call: a JSON array of their schemas.
    pub fn tools(self, json: &str) -> Self {
        self.variable("tools", json)
    }

    /// Gives the template a variable, such as `enable_thinking` or `documents`, with a value in JSON.
    pub fn variable(mut self, name: &str, json: &str) -> Self {
        self.variables.push((name.into(), json.into()));
        self
    }

    /// All that the caller gives the template.
    fn to_value(&self, messages: &[Message]) -> Result<Value> {
        let turns = messages.iter().map(Message::to_value).collect::<Result<Vec<_>>>()?;
        let mut variables = vec![
            ("messages", Value::from(turns)),
            ("add_generation_prompt", self.add_generation_prompt.into()),
            ("tools", ().into()),
            ("documents", ().into()),
        ];
        for (name, json) in &self.variables {
            let value: Value = config::parse(json).map_err(about(format_args!("`{name}`")))?;
            let is_list = matches!(value.kind(), ValueKind::Seq | ValueKind::None);
            ensure!(is_list || name != "tools", Argument, "`tools` must be an array of schemas");
            variables.push((name, value));
        }
        Ok(Value::from_pairs(variables))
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
        let options = ChatOptions::default().add_generation_prompt(add_generation_prompt);
        self.apply_chat_template_with(messages, &options)
    }

    /// As [`apply_chat_template`](Self::apply_chat_template), with tools or other variables.
    pub fn apply_chat_template_with(
        &self,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<String> {
        self.render(&options.to_value(messages)?)
    }

    /// The tokens of [`apply_chat_template`](Self::apply_chat_template). Only the template makes
    /// special tokens: none is added to it, and a message that spells one stays text.
    pub fn encode_chat(
        &self,
        messages: &[Message],
        add_generation_prompt: bool,
    ) -> Result<Vec<u32>> {
        let options = ChatOptions::default().add_generation_prompt(add_generation_prompt);
        self.encode_chat_with(messages, &options)
    }

    /// As [`encode_chat`](Self::encode_chat), with tools or other variables, which stay text too.
    pub fn encode_chat_with(
        &self,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<Vec<u32>> {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        let special = added.values().filter(|token| token.special).map(|token| &*token.content);
        let prompt =
            self.render(&shielded(&options.to_value(messages)?, &Vec::from_iter(special)))?;
        if !prompt.contains(SHIELD) {
            return self.encode_bare(&prompt);
        }
        let mut unshielding = self.clone();
        let mut steps = vec![Replace::new(SHIELD, "").map_err(failure)?.into()];
        steps.extend(self.inner.get_normalizer().cloned());
        unshielding.inner.with_normalizer(Some(Sequence::new(steps))).map_err(failure)?;
        unshielding.encode_bare(&prompt)
    }

    fn render(&self, given: &Value) -> Result<String> {
        let has_tools = given.get_attr("tools").is_ok_and(|tools| !tools.is_none());
        let for_tools = if has_tools { self.tool_template.as_ref() } else { None };
        let Some(template) = for_tools.or(self.chat_template.as_ref()) else {
            bail!(Unsupported, "the model has no chat template")
        };
        let roles = self.roles.iter().map(|(role, text)| (*role, text));
        let named = self.settings.named_tokens.iter().map(|(name, text)| (name.as_str(), text));
        let tokens = roles.chain(named).map(|(name, text)| (name.into(), text.as_str().into()));
        let variables = Value::from_pairs(tokens.chain(json::entries(given)));
        jinja::render(template, variables)
            .or_else(|why| bail!(Format, "the chat template failed: {why}"))
    }
}

/// `value`, with each spelling of a `special` token in any of its strings broken by a shield.
fn shielded(value: &Value, special: &[&str]) -> Value {
    match value.kind() {
        ValueKind::String => {
            let mut text = value.to_string();
            for token in special {
                if text.contains(token) {
                    let (first, rest) = token.split_at(token.ceil_char_boundary(1));
                    text = text.replace(token, &[first, SHIELD, rest].concat());
                }
            }
            text.into()
        }
        ValueKind::Seq => {
            value.try_iter().into_iter().flatten().map(|item| shielded(&item, special)).collect()
        }
        ValueKind::Map => {
            let both = |(key, item)| (shielded(&key, special), shielded(&item, special));
            Value::from_pairs(json::entries(value).into_iter().map(both))
        }
        _ => value.clone(),
    }
}
