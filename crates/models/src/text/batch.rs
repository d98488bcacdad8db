//! Several texts, or pairs of texts, as the tensors that a model reads.

use std::ops::Range;

use rushlight::__private::setters;
use rushlight::prelude::*;
use tokenizers::{Model, OffsetType, PostProcessor, PreTokenizer};
use tokenizers::{TruncationDirection, TruncationParams, TruncationStrategy};

use super::{Tokenizer, failure};
use crate::config::{MAX_SIZE, within};
use crate::error::{bail, ensure};

/// What gives way when a text, or a pair, is too long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Truncation {
    /// Nothing does.
    Never,
    /// The longer text loses tokens first.
    #[default]
    LongestFirst,
    /// Only the first text of a pair does.
    OnlyFirst,
    /// Only the second does.
    OnlySecond,
    /// Nothing is lost: the last text is cut into windows that overlap by this many tokens, and each
    /// is a row.
    #[doc(alias = "stride", alias = "return_overflowing_tokens")]
    Windows(usize),
}

/// The options of [`Tokenizer::encode_batch`] and [`Tokenizer::encode_pairs`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct EncodeOptions {
    max_length: Option<usize>,
    truncation: Truncation,
    pad_to_multiple_of: usize,
    add_special_tokens: bool,
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self {
            max_length: None,
            truncation: Truncation::default(),
            pad_to_multiple_of: 1,
            add_special_tokens: true,
        }
    }
}

setters! { EncodeOptions:
    /// The most tokens in a row, special ones included. By default it is the tokenizer's
    /// [own](Tokenizer::max_length).
    max_length: usize => Some(max_length);
    /// What gives way past that length.
    truncation: Truncation;
    /// Rows are padded to the longest, and then to a multiple of this. Given `max_length`, every
    /// batch has one shape.
    pad_to_multiple_of: usize;
    /// Whether to add the tokens that the model wants around a text. By default they are added.
    add_special_tokens: bool;
}

/// Tokens for a model, on the current device. Each tensor is `[rows, positions]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The tokens.
    pub input_ids: Tensor,
    /// 1 at a token, and 0 at padding.
    pub attention_mask: Tensor,
    /// Which text of a pair each token is in, if the model wants to know.
    pub token_type_ids: Option<Tensor>,
    /// For each row, the number of the text or the pair that it came from.
    #[doc(alias = "overflow_to_sample_mapping")]
    pub sources: Vec<usize>,
    /// For each row and position, where its token came from. Padding and the tokens that were put
    /// around the texts have none.
    #[doc(alias = "offset_mapping", alias = "word_ids", alias = "sequence_ids")]
    pub spans: Vec<Vec<Option<Span>>>,
}

/// The part of a text that a token stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// 0, or 1 for the second text of a pair.
    pub sequence: usize,
    /// The number of its word in that text.
    pub word: usize,
    /// Counted in characters, as Python counts them, and not in bytes.
    pub characters: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Left,
    Right,
}

/// One row of a batch, before padding.
pub(crate) struct Row {
    source: usize,
    pub tokens: tokenizers::Encoding,
}

impl Tokenizer {
    /// The tokens of each text, truncated and padded on the sides that the model's files name.
    ///
    /// ```no_run
    /// use rushlight_models::{Bert, EncodeOptions, Pretrained, Tokenizer};
    ///
    /// let files = Pretrained::open("distilbert/distilbert-base-uncased")?;
    /// let (model, tokenizer) = (Bert::load(&files)?, Tokenizer::load(&files)?);
    /// let batch = tokenizer.encode_batch(&["Yes.", "Not at all."], EncodeOptions::default())?;
    /// let states = model.forward_with(&batch.input_ids, Some(&batch.attention_mask), None)?;
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    pub fn encode_batch(&self, texts: &[impl AsRef<str>], options: EncodeOptions) -> Result<Batch> {
        let rows = self.rows(texts.iter().map(|text| (text.as_ref(), None)), options)?;
        self.padded(&Vec::from_iter(&rows), options.pad_to_multiple_of)
    }

    /// As [`encode_batch`](Self::encode_batch), with two texts in each row: a query and a passage,
    /// or a premise and a hypothesis.
    pub fn encode_pairs(
        &self,
        pairs: &[(impl AsRef<str>, impl AsRef<str>)],
        options: EncodeOptions,
    ) -> Result<Batch> {
        let pairs = pairs.iter().map(|(first, second)| (first.as_ref(), Some(second.as_ref())));
        self.padded(&Vec::from_iter(&self.rows(pairs, options)?), options.pad_to_multiple_of)
    }

    pub(crate) fn rows<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a str, Option<&'a str>)>,
        options: EncodeOptions,
    ) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (source, (first, second)) in inputs.enumerate() {
            let first = self.bare(first, 0)?;
            let second = second.map(|text| self.bare(text, 1)).transpose()?;
            for (first, second) in self.truncated(first, second, options)? {
                let tokens = self.inner.post_process(first, second, options.add_special_tokens);
                rows.push(Row { source, tokens: tokens.map_err(failure)? });
            }
        }
        Ok(rows)
    }

    /// The stages before truncation. The crate would keep that setting in the tokenizer, which is
    /// too large to copy for each call.
    fn bare(&self, text: &str, type_id: u32) -> Result<tokenizers::Encoding> {
        let inner = &self.inner;
        let added = inner.get_added_vocabulary();
        let mut parts = added.extract_and_normalize(inner.get_normalizer(), text);
        if let Some(splitter) = inner.get_pre_tokenizer() {
            splitter.pre_tokenize(&mut parts).map_err(failure)?;
        }
        parts.tokenize(|word| inner.get_model().tokenize(word.get())).map_err(failure)?;
        parts.into_encoding(None, type_id, OffsetType::Char).map_err(failure)
    }

    fn truncated(
        &self,
        first: tokenizers::Encoding,
        second: Option<tokenizers::Encoding>,
        options: EncodeOptions,
    ) -> Result<Vec<(tokenizers::Encoding, Option<tokenizers::Encoding>)>> {
        let Some(limit) = options.max_length.or(self.max_length()) else {
            return Ok(vec![(first, second)]);
        };
        let around = match self.inner.get_post_processor() {
            Some(adder) if options.add_special_tokens => adder.added_tokens(second.is_some()),
            _ => 0,
        };
        let available = limit.saturating_sub(around);
        let strategy = match options.truncation {
            Truncation::Never => return Ok(vec![(first, second)]),
            Truncation::Windows(overlap) => return windows(first, second, available, overlap),
            Truncation::LongestFirst => TruncationStrategy::LongestFirst,
            Truncation::OnlyFirst => TruncationStrategy::OnlyFirst,
            Truncation::OnlySecond => TruncationStrategy::OnlySecond,
        };
        ensure!(available > 0, Argument, "a length of {limit} tokens leaves no room for a text");
        let direction = if self.settings.truncates_left {
            TruncationDirection::Left
        } else {
            TruncationDirection::Right
        };
        let cut = TruncationParams { max_length: available, strategy, direction, stride: 0 };
        let (mut first, mut second) =
            tokenizers::truncate_encodings(first, second, &cut).map_err(failure)?;
        // What was cut off would otherwise be paired up, each piece with every other.
        for text in second.iter_mut().chain([&mut first]) {
            text.take_overflowing();
        }
        Ok(vec![(first, second)])
    }

    pub(super) fn padded(&self, rows: &[&Row], multiple: usize) -> Result<Batch> {
        let side = if self.settings.pads_left { Side::Left } else { Side::Right };
        self.padded_on(rows, multiple, side)
    }

    pub(super) fn padded_on(&self, rows: &[&Row], multiple: usize, side: Side) -> Result<Batch> {
        let Some(longest) = rows.iter().map(|row| row.tokens.len()).max() else {
            bail!(Argument, "there are no texts")
        };
        let len = longest.next_multiple_of(within("pad_to_multiple_of", multiple, MAX_SIZE)?);
        // Without a token for padding, any will do: the mask hides it.
        let padding = self.role_id("pad_token").or(self.role_id("eos_token")).unwrap_or(0);
        let start = |row: &Row| if side == Side::Left { len - row.tokens.len() } else { 0 };
        let table = |values: fn(&tokenizers::Encoding) -> &[u32], fill: u32| {
            let mut cells = vec![i64::from(fill); rows.len() * len];
            for (number, row) in rows.iter().enumerate() {
                let line = &mut cells[number * len + start(row)..];
                for (cell, &value) in line.iter_mut().zip(values(&row.tokens)) {
                    *cell = value.into();
                }
            }
            Tensor::from_slice(&cells, [rows.len(), len])
        };
        let spans = |row: &&Row| {
            let mut spans = vec![None; start(row)];
            spans.extend((0..row.tokens.len()).map(|position| row.span(position)));
            spans.resize(len, None);
            spans
        };
        let mut token_type_ids = None;
        if self.settings.gives_token_types {
            token_type_ids = Some(table(tokenizers::Encoding::get_type_ids, 0)?);
        }
        Ok(Batch {
            input_ids: table(tokenizers::Encoding::get_ids, padding)?,
            attention_mask: table(tokenizers::Encoding::get_attention_mask, 0)?,
            token_type_ids,
            sources: rows.iter().map(|row| row.source).collect(),
            spans: rows.iter().map(spans).collect(),
        })
    }
}

impl Row {
    fn span(&self, position: usize) -> Option<Span> {
        let (start, end) = self.tokens.get_offsets()[position];
        Some(Span {
            word: self.tokens.get_word_ids()[position]? as usize,
            sequence: self.tokens.token_to_sequence(position)?,
            characters: start..end,
        })
    }
}

/// Cuts the last text into windows, so that each has at most `available` tokens with the other text.
fn windows(
    first: tokenizers::Encoding,
    second: Option<tokenizers::Encoding>,
    available: usize,
    overlap: usize,
) -> Result<Vec<(tokenizers::Encoding, Option<tokenizers::Encoding>)>> {
    let (whole, mut last) = match second {
        Some(second) => (Some(first), second),
        None => (None, first),
    };
    let available = available.saturating_sub(whole.as_ref().map_or(0, tokenizers::Encoding::len));
    ensure!(
        last.len() <= available || overlap < available,
        Argument,
        "there is room for windows of {available} tokens, which cannot overlap by {overlap}"
    );
    last.truncate(available, overlap, TruncationDirection::Right);
    let rest = last.take_overflowing();
    let row = |window| match &whole {
        Some(whole) => (whole.clone(), Some(window)),
        None => (window, None),
    };
    Ok([last].into_iter().chain(rest).map(row).collect())
}
