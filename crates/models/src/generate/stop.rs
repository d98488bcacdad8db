//! Stop strings, which are looked for in the text of the last few tokens.

use std::fmt;
use std::sync::Arc;

use rushlight::Result;

use crate::error::{bail, ensure};

/// The tokens that are decoded before those that a string can span. They settle its first
/// character and any space before it.
const LEAD: usize = 4;

/// What turns tokens into text: a `Tokenizer`, or a closure.
pub trait Detokenizer: Send + Sync {
    /// The text of `tokens`.
    fn decode(&self, tokens: &[u32]) -> Result<String>;
}

impl<F: Fn(&[u32]) -> Result<String> + Send + Sync> Detokenizer for F {
    fn decode(&self, tokens: &[u32]) -> Result<String> {
        self(tokens)
    }
}

#[derive(Clone)]
pub(super) struct StopStrings {
    pub strings: Vec<String>,
    /// There is none if the strings are a model's own, and its files have no tokenizer.
    pub tokenizer: Option<Arc<dyn Detokenizer>>,
}

impl fmt::Debug for StopStrings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.strings.fmt(f)
    }
}

impl StopStrings {
    pub fn check(&self) -> Result<()> {
        ensure!(!self.strings.iter().any(String::is_empty), Argument, "a stop string is empty");
        if self.tokenizer.is_none() {
            bail!(Unsupported, "the model's `stop_strings` need its tokenizer");
        }
        Ok(())
    }

    /// Whether the last token completes a string, which may start in the prompt.
    pub fn end(&self, sequence: &[u32]) -> Result<bool> {
        let longest = self.strings.iter().map(String::len).max();
        let (Some(tokenizer), Some(longest)) = (&self.tokenizer, longest) else { return Ok(false) };
        let recent = &sequence[sequence.len().saturating_sub(longest + LEAD)..];
        let now = tokenizer.decode(recent)?;
        let before = tokenizer.decode(&recent[..recent.len() - 1])?;
        let old = now.bytes().zip(before.bytes()).take_while(|(a, b)| a == b).count();
        let is_new = |text: &String| now.rfind(text).is_some_and(|start| start + text.len() > old);
        Ok(self.strings.iter().any(is_new))
    }
}

#[cfg(feature = "tokenizer")]
impl super::GenerateOptions {
    pub(crate) fn stop_texts(&self) -> &[String] {
        self.stop_strings.as_ref().map_or(&[], |stops| &stops.strings)
    }
}
