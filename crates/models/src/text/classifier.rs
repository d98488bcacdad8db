//! From text to a label, to entities or to an answer, as the pipelines of `transformers` go.

use std::ops::Range;

use rushlight::prelude::*;

use super::batch::Row;
use super::{Batch, EncodeOptions, Span, Tokenizer, Truncation};
use crate::error::{bail, ensure};
use crate::{BertForTask, Prediction, Pretrained, Task};

/// The longest answer, in tokens, and the overlap of a long passage's windows. Both are those of
/// BERT's script for SQuAD.
const LONGEST_ANSWER: usize = 30;
const OVERLAP: usize = 128;
/// The label of a token that is in no entity.
const OUTSIDE: &str = "O";

/// A [`BertForTask`] and its tokenizer. It records no gradients.
///
/// ```no_run
/// use rushlight_models::{Pretrained, TextClassifier};
///
/// let reranker = TextClassifier::load(&Pretrained::open("cross-encoder/ms-marco-MiniLM-L6-v2")?)?;
/// let query = "How many people live in Berlin?";
/// let pairs = [(query, "Berlin has 3.5 million people."), (query, "Berlin has many museums.")];
/// let found = reranker.classify_pairs(&pairs)?;
/// assert!(found[0].score > found[1].score);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "pipeline", alias = "CrossEncoder", alias = "reranker")]
pub struct TextClassifier {
    model: BertForTask,
    tokenizer: Tokenizer,
}

/// A run of tokens with one label.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Entity {
    /// Without its `B-` or `I-`.
    pub label: String,
    /// The mean of its tokens' probabilities.
    pub score: f32,
    /// As the text spells it.
    pub text: String,
    /// Where it is, in characters.
    pub characters: Range<usize>,
}

/// The part of a passage that answers a question.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Answer {
    /// As the passage spells it.
    pub text: String,
    /// The probability of its start, times that of its end.
    pub score: f32,
    /// Where it is, in characters.
    pub characters: Range<usize>,
}

impl TextClassifier {
    /// Loads a model and its tokenizer onto the current device.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Ok(Self::new(BertForTask::load(files)?, Tokenizer::load(files)?))
    }

    /// From parts that are loaded, such as a model with a LoRA, or one that has just been trained.
    pub fn new(model: BertForTask, tokenizer: Tokenizer) -> Self {
        Self { model, tokenizer }
    }

    /// The model, which says what its [task](BertForTask::task) is.
    pub fn model(&self) -> &BertForTask {
        &self.model
    }

    /// The class of each text. One that is too long for the model is truncated.
    pub fn classify(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Prediction>> {
        self.predictions(texts.iter().map(|text| (text.as_ref(), None)))
    }

    /// The class of each pair. For a reranker, a pair is a query and a passage.
    pub fn classify_pairs(
        &self,
        pairs: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<Vec<Prediction>> {
        let pairs = pairs.iter().map(|(first, second)| (first.as_ref(), Some(second.as_ref())));
        self.predictions(pairs)
    }

    /// The model's logits for one text or pair, without their dimension for the batch.
    pub fn logits(&self, text: &str, pair: Option<&str>) -> Result<Tensor> {
        let rows = self.rows([(text, pair)].into_iter(), Truncation::LongestFirst)?;
        let (logits, _) = self.run_alone(&rows[0])?;
        Ok(logits)
    }

    /// The entities in `text`, grouped as the `simple` strategy of `transformers` groups them. A
    /// long text is read in parts.
    pub fn entities(&self, text: &str) -> Result<Vec<Entity>> {
        self.expect(Task::TokenClassification)?;
        let mut groups: Vec<Vec<Tag>> = Vec::new();
        for row in self.rows([(text, None)].into_iter(), Truncation::Windows(0))? {
            let (logits, spans) = self.run_alone(&row)?;
            let (scores, classes) = logits.softmax(1)?.max_dim(1)?;
            let best = scores.to_vec::<f32>()?.into_iter().zip(classes.to_vec::<i64>()?);
            for (span, (score, class)) in spans.into_iter().zip(best) {
                let Some(Span { characters, .. }) = span else { continue };
                let tag = Tag { label: &self.model.labels()[class as usize], score, characters };
                match groups.last_mut() {
                    Some(group) if tag.continues(&group[0]) => group.push(tag),
                    _ => groups.push(vec![tag]),
                }
            }
        }
        let letters: Vec<char> = text.chars().collect();
        let entities = groups.iter().map(|group| {
            let first = &group[0];
            let characters = first.characters.start..group[group.len() - 1].characters.end;
            Entity {
                label: first.label.split_once('-').map_or(first.label, |(_, rest)| rest).into(),
                score: group.iter().map(|tag| tag.score).sum::<f32>() / group.len() as f32,
                text: letters[characters.clone()].iter().collect(),
                characters,
            }
        });
        Ok(entities.filter(|entity| entity.label != OUTSIDE).collect())
    }

    /// The likeliest answer to `question` in `passage`, of up to 30 tokens. A long passage is read
    /// in windows that overlap.
    pub fn answer(&self, question: &str, passage: &str) -> Result<Answer> {
        self.expect(Task::QuestionAnswering)?;
        let windows = Truncation::Windows(OVERLAP.min(self.max_length() / 4));
        let mut best: Option<(f32, Range<usize>)> = None;
        for row in self.rows([(question, Some(passage))].into_iter(), windows)? {
            let (logits, spans) = self.run_alone(&row)?;
            for (score, characters) in candidates(&logits, &spans)? {
                if best.as_ref().is_none_or(|(highest, _)| score > *highest) {
                    best = Some((score, characters));
                }
            }
        }
        let Some((score, characters)) = best else { bail!(Argument, "the passage is empty") };
        let text = passage.chars().skip(characters.start).take(characters.len()).collect();
        Ok(Answer { text, score, characters })
    }

    /// For each mask token in `text`, the word that belongs there, as its `label`.
    pub fn fill_mask(&self, text: &str) -> Result<Vec<Prediction>> {
        self.expect(Task::MaskedLm)?;
        let rows = self.rows([(text, None)].into_iter(), Truncation::Never)?;
        let mask = self.tokenizer.role_id("mask_token");
        let ids = rows[0].tokens.get_ids();
        let places: Vec<_> = (0..ids.len()).filter(|&place| Some(ids[place]) == mask).collect();
        let spelling = self.tokenizer.special_token("mask_token").unwrap_or("mask token");
        ensure!(!places.is_empty(), Argument, "the text has no {spelling} to fill in");
        let (logits, _) = self.run_alone(&rows[0])?;
        let fill = |place: usize| {
            let logits = logits.select(0, place)?;
            let (score, token) = logits.softmax(0)?.max_dim(0)?;
            let label = self.tokenizer.decode(&[token.item::<i64>()? as u32])?;
            Ok(Prediction { logits: logits.to_vec()?, label, score: score.item()? })
        };
        places.into_iter().map(fill).collect()
    }

    fn predictions<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Vec<Prediction>> {
        self.expect(Task::SequenceClassification)?;
        let rows = self.rows(inputs, Truncation::LongestFirst)?;
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let device = self.model.encoder().device();
        let logits = self.tokenizer.by_length(&rows, device, |batch| self.run(batch))?;
        self.model.labels.predictions(&logits)
    }

    fn expect(&self, task: Task) -> Result<()> {
        let own = self.model.task();
        ensure!(own == task, Argument, "the model has a head for {own:?}, not for {task:?}");
        Ok(())
    }

    fn max_length(&self) -> usize {
        self.tokenizer.max_length().unwrap_or(usize::MAX).min(self.model.encoder().context())
    }

    fn rows<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a str, Option<&'a str>)>,
        truncation: Truncation,
    ) -> Result<Vec<Row>> {
        let options = EncodeOptions::default().max_length(self.max_length());
        self.tokenizer.rows(inputs, options.truncation(truncation))
    }

    fn run(&self, batch: &Batch) -> Result<Tensor> {
        let Batch { input_ids, attention_mask, token_type_ids, .. } = batch;
        let types = token_type_ids.as_ref();
        no_grad(|| self.model.forward_with(input_ids, Some(attention_mask), types))?.to(DType::F32)
    }

    fn run_alone(&self, row: &Row) -> Result<(Tensor, Vec<Option<Span>>)> {
        let mut batch = self.model.encoder().device().scope(|| self.tokenizer.padded(&[row], 1))?;
        Ok((self.run(&batch)?.squeeze(0)?, batch.spans.remove(0)))
    }
}

/// The likeliest label of one token.
struct Tag<'a> {
    label: &'a str,
    score: f32,
    characters: Range<usize>,
}

impl Tag<'_> {
    fn continues(&self, earlier: &Self) -> bool {
        !self.label.starts_with("B-") && self.kind() == earlier.kind()
    }

    fn kind(&self) -> &str {
        self.label.strip_prefix("B-").or(self.label.strip_prefix("I-")).unwrap_or(self.label)
    }
}

/// Each span of the passage that may be the answer, with its probability, from `[positions, 2]`
/// logits.
fn candidates(logits: &Tensor, spans: &[Option<Span>]) -> Result<Vec<(f32, Range<usize>)>> {
    // The first token stands for "no answer". It takes probability from a window that has none.
    let mut positions = vec![0];
    let mut passage = Vec::new();
    for (position, span) in spans.iter().enumerate() {
        if let Some(Span { sequence: 1, characters, .. }) = span {
            positions.push(position as i64);
            passage.push(characters);
        }
    }
    let positions = Tensor::from_slice(&positions, [positions.len()])?.to(logits.device())?;
    let chances = logits.index_select(0, &positions)?.softmax(0)?.narrow(0, 1, passage.len())?;
    let starts = chances.select(1, 0)?.to_vec::<f32>()?;
    let ends = chances.select(1, 1)?.to_vec::<f32>()?;
    let mut found = Vec::new();
    for (first, start) in starts.into_iter().enumerate() {
        for last in first..passage.len().min(first + LONGEST_ANSWER) {
            found.push((start * ends[last], passage[first].start..passage[last].end));
        }
    }
    Ok(found)
}
