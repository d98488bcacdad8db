//! Continuing sequences of tokens, with any model that can score the next one.

mod beam;
mod cached;
mod filters;
mod gguf;
mod options;
mod ragged;
mod rules;
mod sample;
mod scores;
mod session;
mod settings;
mod stop;

use std::time::Instant;

pub(crate) use cached::{CachedDecoder, DecodeStep, Decoder, Memory, Versions};
pub use options::{EarlyStopping, GenerateOptions};
use rushlight::{DType, Device, Generator, Result, Tensor, no_grad};
#[cfg(feature = "audio")]
pub(crate) use scores::log_sum_exp;
pub use session::Session;
pub(crate) use settings::Generation;
pub use stop::Detokenizer;

use crate::error::ensure;

const ALL_BANNED: &str = "the options or a hook on the logits ban every token";

/// The new tokens after a prompt.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Completion {
    /// All of them, with the stop token if there was one.
    pub tokens: Vec<u32>,
    /// Why there are no more.
    pub finish: Finish,
    /// One for each token, if [`GenerateOptions::logprobs`] asks for them.
    pub logprobs: Vec<Logprobs>,
}

/// What the model itself thought at one step, before any penalty, hook or temperature.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// The natural logarithm of the probability of the token that was written.
    pub chosen: f32,
    /// The likeliest tokens with theirs, best first.
    pub top: Vec<(u32, f32)>,
}

impl Completion {
    fn empty(finish: Finish) -> Self {
        Self { tokens: Vec::new(), finish, logprobs: Vec::new() }
    }

    /// The tokens without the stop token.
    pub fn content(&self) -> &[u32] {
        &self.tokens[..self.tokens.len().saturating_sub(usize::from(self.finish == Finish::Stop))]
    }
}

/// Why a [`Completion`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model gave a stop token.
    Stop,
    /// It reached [`GenerateOptions::max_tokens`].
    Length,
    /// The longest sequence of the batch filled the model's context.
    Context,
    /// Its last token completed one of [`GenerateOptions::stop_strings`].
    StopString,
    /// [`GenerateOptions::max_time`] had passed.
    Time,
}

/// What scores the next token of each of some sequences: a [`Session`], or a closure.
///
/// ```
/// use rushlight::prelude::*;
/// use rushlight_models::{GenerateOptions, Predictor};
///
/// let mut count = |sequences: &[Vec<u32>]| {
///     let next: Vec<i64> = sequences.iter().map(|row| i64::from(row[row.len() - 1]) + 1).collect();
///     Tensor::from_slice(&next, next.len())?.one_hot(10)
/// };
/// let options = GenerateOptions::default().stop_tokens(&[5]);
/// assert_eq!(count.generate(&[[2]], &options)?[0].tokens, [3, 4, 5]);
/// # Ok::<(), rushlight::Error>(())
/// ```
pub trait Predictor {
    /// The logits `[sequences, vocabulary]` of the token that follows each whole sequence.
    fn predict(&mut self, sequences: &[Vec<u32>]) -> Result<Tensor>;

    /// As [`predict`](Self::predict), but only the `rows` of those numbers, which ascend. The other
    /// sequences have finished, and a session soon spends nothing on them.
    fn predict_rows(&mut self, sequences: &[Vec<u32>], rows: &[usize]) -> Result<Tensor> {
        expect_rows(rows, sequences.len())?;
        let logits = self.predict(sequences)?;
        expect_logits(&logits, sequences.len())?;
        select_rows(logits, rows)
    }

    /// The most tokens that a sequence may have.
    fn context(&self) -> usize {
        usize::MAX
    }

    /// The tokens that end a completion, unless the options name others.
    fn stop_tokens(&self) -> &[u32] {
        &[]
    }

    /// The tokens that an encoder read for the prompt of that number. With none, a prompt is its
    /// own source.
    fn source(&self, _prompt: usize) -> Option<&[u32]> {
        None
    }

    /// Continues each of `prompts`, all in one batch. The samples of a prompt are adjacent.
    fn generate(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        options: &GenerateOptions,
    ) -> Result<Vec<Completion>>
    where
        Self: Sized,
    {
        self.stream(prompts, options, |_, _| Ok(()))
    }

    /// As [`generate`](Self::generate), and gives `on_token` the number of a completion and each
    /// token of its [content](Completion::content), as soon as that is certain. An error from it
    /// ends the work.
    fn stream(
        &mut self,
        prompts: &[impl AsRef<[u32]>],
        options: &GenerateOptions,
        mut on_token: impl FnMut(usize, u32) -> Result<()>,
    ) -> Result<Vec<Completion>>
    where
        Self: Sized,
    {
        let prompts = prompts.iter().map(|prompt| prompt.as_ref().to_vec()).collect();
        no_grad(|| run(self, prompts, options, &mut on_token))
    }
}

impl<F: FnMut(&[Vec<u32>]) -> Result<Tensor>> Predictor for F {
    fn predict(&mut self, sequences: &[Vec<u32>]) -> Result<Tensor> {
        self(sequences)
    }
}

fn expect_rows(rows: &[usize], batch: usize) -> Result<()> {
    let fits = rows.is_sorted_by(|a, b| a < b) && rows.last().is_some_and(|&last| last < batch);
    ensure!(fits, Argument, "expected some ascending rows of {batch} sequences, not {rows:?}");
    Ok(())
}

fn expect_logits(logits: &Tensor, rows: usize) -> Result<()> {
    let shape = logits.shape();
    let fits = matches!(*shape, [found, (1..)] if found == rows);
    ensure!(fits, Shape, "expected logits of [{rows}, vocabulary], not {shape:?}");
    Ok(())
}

/// Some ascending `rows` of the logits.
fn select_rows(logits: Tensor, rows: &[usize]) -> Result<Tensor> {
    if rows.len() == logits.size(0)? {
        return Ok(logits);
    }
    logits.index_select(0, &logits.device().scope(|| Tensor::from_slice(rows, rows.len()))?)
}

type OnToken<'a> = &'a mut dyn FnMut(usize, u32) -> Result<()>;

/// What sampling and beam search share.
struct Job<'a> {
    predictor: &'a mut dyn Predictor,
    prompts: Vec<Vec<u32>>,
    /// The length of the longest prompt.
    longest: usize,
    options: &'a GenerateOptions,
    generator: Generator,
    stop_tokens: Vec<u32>,
    /// The most new tokens, and what reaching them means.
    steps: usize,
    cut_off: Finish,
    deadline: Option<Instant>,
}

fn run(
    predictor: &mut dyn Predictor,
    prompts: Vec<Vec<u32>>,
    options: &GenerateOptions,
    on_token: OnToken,
) -> Result<Vec<Completion>> {
    options.check()?;
    let Some(longest) = prompts.iter().map(Vec::len).max() else { return Ok(Vec::new()) };
    ensure!(!prompts.iter().any(Vec::is_empty), Argument, "a prompt has no tokens");
    let context = predictor.context();
    ensure!(
        longest < context,
        Argument,
        "the prompt has {longest} tokens, which leaves no room in the model's context of {context}"
    );
    if let Some(options::Length::Whole(limit)) = options.limit {
        ensure!(
            longest < limit,
            Argument,
            "the prompt has {longest} tokens, and the model's `max_length` is {limit}; \
             set a limit on new tokens"
        );
    }
    let wanted = options.most_tokens(longest);
    let steps = wanted.min(context - longest);
    let cut_off = if steps < wanted { Finish::Context } else { Finish::Length };
    let stop_tokens = options.stop_tokens.as_deref().unwrap_or(predictor.stop_tokens()).into();
    let generator = options.seed.map_or_else(Generator::current, Generator::new)?;
    let deadline = options.max_time.and_then(|time| Instant::now().checked_add(time));
    let job = Job {
        predictor,
        prompts,
        longest,
        options,
        generator,
        stop_tokens,
        steps,
        cut_off,
        deadline,
    };
    if options.beams == 1 || steps == 0 {
        return sample::run(job, on_token);
    }
    let completions = beam::run(job)?;
    for (number, completion) in completions.iter().enumerate() {
        for &token in completion.content().iter() {
            on_token(number, token)?;
        }
    }
    Ok(completions)
}

impl Job<'_> {
    /// The logits after those of `sequences` that are still `live`.
    fn logits(&mut self, sequences: &[Vec<u32>], live: &[usize]) -> Result<Tensor> {
        let logits = self.predictor.predict_rows(sequences, live)?;
        expect_logits(&logits, live.len())?;
        Ok(logits)
    }

    /// Why `sequence` ends at its last token, if it does.
    fn ending(&self, sequence: &[u32]) -> Result<Option<Finish>> {
        if sequence.last().is_some_and(|token| self.stop_tokens.contains(token)) {
            return Ok(Some(Finish::Stop));
        }
        if let Some(strings) = &self.options.stop_strings
            && strings.end(sequence)?
        {
            return Ok(Some(Finish::StopString));
        }
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        Ok(is_late.then_some(Finish::Time))
    }

    fn uniform(&self, count: usize) -> Result<Vec<f64>> {
        let draw = || self.generator.scope(|| Tensor::rand_as(count, DType::F64));
        Device::cpu().scope(draw)?.to_vec()
    }
}
