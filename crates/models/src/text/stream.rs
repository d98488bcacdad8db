//! Decoding as tokens arrive. A token may end inside a character, and its spaces may depend on
//! what comes before it, so new tokens are decoded together with the last few.

use std::{fmt, mem};

use rushlight::Result;

use super::Tokenizer;
use crate::{Detokenizer, GenerateOptions};

const UNFINISHED: char = char::REPLACEMENT_CHARACTER;
/// The most tokens that one character can take.
const LONGEST: usize = 4;

/// Turns tokens into text piece by piece. It usually comes from [`Tokenizer::stream`].
#[derive(Clone)]
pub struct TextStream<'a> {
    tokenizer: &'a dyn Detokenizer,
    /// The last tokens that have been decoded.
    before: Vec<u32>,
    waiting: Vec<u32>,
    stop_strings: Vec<String>,
    /// Text that may be the start of a stop string.
    held: String,
    has_stopped: bool,
}

impl<'a> TextStream<'a> {
    /// A decoder for the tokens that follow `prompt`.
    pub fn new(tokenizer: &'a dyn Detokenizer, prompt: &[u32]) -> Result<Self> {
        let mut before = &prompt[prompt.len()..];
        for count in 1..=LONGEST.min(prompt.len()) {
            before = &prompt[prompt.len() - count..];
            if !tokenizer.decode(before)?.contains(UNFINISHED) {
                break;
            }
        }
        Ok(Self {
            tokenizer,
            before: before.into(),
            waiting: Vec::new(),
            stop_strings: Vec::new(),
            held: String::new(),
            has_stopped: false,
        })
    }

    /// Ends the text before the first of the [stop strings](GenerateOptions::stop_strings) of
    /// `options`, and so holds back whatever may start one.
    #[must_use]
    pub fn until(self, options: &GenerateOptions) -> Self {
        Self { stop_strings: options.stop_texts().into(), ..self }
    }

    /// The text that `token` adds, which is empty until a character is whole.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.waiting.push(token);
        let text = self.pending()?;
        if text.is_empty() || text.ends_with(UNFINISHED) {
            return Ok(String::new());
        }
        self.before = mem::take(&mut self.waiting);
        Ok(self.released(&text))
    }

    /// The text that was held back, with U+FFFD for a character that never ended.
    pub fn finish(mut self) -> Result<String> {
        let text = self.pending()?;
        Ok(self.released(&text) + &self.held)
    }

    fn pending(&self) -> Result<String> {
        let whole = self.tokenizer.decode(&[&self.before[..], &self.waiting].concat())?;
        match whole.strip_prefix(&self.tokenizer.decode(&self.before)?) {
            Some(new) => Ok(new.into()),
            // Some decoders spoil a whole run of bytes if its end is broken.
            None => self.tokenizer.decode(&self.waiting),
        }
    }

    /// Takes `new` text, and gives what is now certain to come before any stop string.
    fn released(&mut self, new: &str) -> String {
        if self.has_stopped {
            return String::new();
        }
        let mut text = mem::take(&mut self.held) + new;
        if let Some(end) = self.stop_strings.iter().filter_map(|stop| text.find(stop)).min() {
            self.has_stopped = true;
            text.truncate(end);
            return text;
        }
        let may_stop =
            |&start: &usize| self.stop_strings.iter().any(|stop| stop.starts_with(&text[start..]));
        if let Some(start) = text.char_indices().map(|(start, _)| start).find(may_stop) {
            self.held = text.split_off(start);
        }
        text
    }
}

impl fmt::Debug for TextStream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TextStream").field("waiting", &self.waiting).finish_non_exhaustive()
    }
}

impl Detokenizer for Tokenizer {
    fn decode(&self, tokens: &[u32]) -> Result<String> {
        Self::decode(self, tokens)
    }
}
