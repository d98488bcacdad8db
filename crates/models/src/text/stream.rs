//! Decoding as tokens arrive. A token may end inside a character, and its spaces may depend on
//! what comes before it, so new tokens are decoded together with the last few.

use rushlight::Result;

use super::Tokenizer;

const UNFINISHED: char = char::REPLACEMENT_CHARACTER;
/// The most tokens that one character can take.
const LONGEST: usize = 4;

/// Turns tokens into text piece by piece. It comes from [`Tokenizer::stream`].
#[derive(Clone, Debug)]
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The last tokens whose text is out.
    before: Vec<u32>,
    waiting: Vec<u32>,
}

impl<'a> TextStream<'a> {
    pub(super) fn new(tokenizer: &'a Tokenizer, prompt: &[u32]) -> Result<Self> {
        let mut before = &prompt[prompt.len()..];
        for count in 1..=LONGEST.min(prompt.len()) {
            before = &prompt[prompt.len() - count..];
            if !tokenizer.decode(before)?.contains(UNFINISHED) {
                break;
            }
        }
        Ok(Self { tokenizer, before: before.into(), waiting: Vec::new() })
    }

    /// The text that `token` adds, which is empty until a character is whole.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.waiting.push(token);
        let text = self.pending()?;
        if text.is_empty() || text.ends_with(UNFINISHED) {
            return Ok(String::new());
        }
        self.before = std::mem::take(&mut self.waiting);
        Ok(text)
    }

    /// The text that was held back, with U+FFFD for a character that never ended.
    pub fn finish(self) -> Result<String> {
        self.pending()
    }

    fn pending(&self) -> Result<String> {
        let whole = self.tokenizer.decode(&[&self.before[..], &self.waiting].concat())?;
        match whole.strip_prefix(&self.tokenizer.decode(&self.before)?) {
            Some(new) => Ok(new.into()),
            // Some decoders spoil a whole run of bytes if its end is broken.
            None => self.tokenizer.decode(&self.waiting),
        }
    }
}
