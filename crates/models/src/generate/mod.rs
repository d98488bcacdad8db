//! Continuing sequences of tokens, with any model that can score the next one.

mod beam;
mod options;
mod sample;
mod session;

pub use options::GenerateOptions;
use rushlight::{DType, Result, Tensor, no_grad};
pub use session::Session;

use crate::error::ensure;

/// The new tokens after a prompt.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Completion {
    /// All of them, with the stop token if there was one.
    pub tokens: Vec<u32>,
    /// Why there are no more.
    pub finish: Finish,
}

impl Completion {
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
}

/// What scores the next token of each of some sequences: a [`Session`], or a closure.
///
/// ```
/// use rushlight::prelude::*;
/// use rushlight_models::{GenerateOptions, Predictor};
///
/// let mut count = |sequences: &[Vec<u32>]| {
///     let next: Vec<i64> = sequences.iter().map(|it| i64::from(it[it.len() - 1]) + 1).collect();
///     Tensor::from_slice(&next, next.len())?.one_hot(10)
/// };
/// let options = GenerateOptions::default().stop_tokens(&[5]);
/// assert_eq!(count.generate(&[[2]], &options)?[0].tokens, [3, 4, 5]);
/// # Ok::<(), rushlight::Error>(())
/// ```
pub trait Predictor {
    /// The logits `[sequences, vocabulary]` of the token that follows each whole sequence.
    fn predict(&mut self, sequences: &[Vec<u32>]) -> Result<Tensor>;

    /// The most tokens that a sequence may have.
    fn context(&self) -> usize {
        usize::MAX
    }

    /// The tokens that end a completion, unless the options name others.
    fn stop_tokens(&self) -> &[u32] {
        &[]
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

type OnToken<'a> = &'a mut dyn FnMut(usize, u32) -> Result<()>;

/// What sampling and beam search share.
struct Job<'a> {
    predictor: &'a mut dyn Predictor,
    prompts: Vec<Vec<u32>>,
    options: &'a GenerateOptions,
    stop_tokens: Vec<u32>,
    /// The most new tokens, and what reaching them means.
    steps: usize,
    cut_off: Finish,
}

fn run(
    predictor: &mut dyn Predictor,
    prompts: Vec<Vec<u32>>,
    options: &GenerateOptions,
    on_token: OnToken,
) -> Result<Vec<Completion>> {
    options.check()?;
    let Some(longest) = prompts.iter().map(Vec::len).max() else { return Ok(Vec::new()) };
    ensure!(prompts.iter().all(|it| !it.is_empty()), Argument, "a prompt has no tokens");
    let context = predictor.context();
    ensure!(
        longest < context,
        Argument,
        "the prompt has {longest} tokens, which leaves no room in the model's context of {context}"
    );
    let steps = options.max_tokens.min(context - longest);
    let cut_off = if steps < options.max_tokens { Finish::Context } else { Finish::Length };
    let stop_tokens = options.stop_tokens.as_deref().unwrap_or(predictor.stop_tokens()).into();
    let job = Job { predictor, prompts, options, stop_tokens, steps, cut_off };
    if options.beams == 1 || steps == 0 {
        return sample::run(job, on_token);
    }
    let completions = beam::run(job)?;
    for (number, completion) in completions.iter().enumerate() {
        completion.content().iter().try_for_each(|&token| on_token(number, token))?;
    }
    Ok(completions)
}

impl Job<'_> {
    /// A row of logits for each of `sequences`.
    fn logits(&mut self, sequences: &[Vec<u32>]) -> Result<Tensor> {
        let (logits, rows) = (self.predictor.predict(sequences)?, sequences.len());
        let shape = logits.shape();
        let fits = matches!(*shape, [found, (1..)] if found == rows);
        ensure!(fits, Shape, "expected logits of [{rows}, vocabulary], not {shape:?}");
        logits.to(DType::F32)
    }
}

/// Applies the repetition penalty, once, to each token of `history`.
fn penalize(scores: &mut [f32], history: &[u32], penalty: f64) {
    if penalty == 1.0 {
        return;
    }
    for &token in std::collections::BTreeSet::from_iter(history) {
        if let Some(score) = scores.get_mut(token as usize) {
            *score = if *score < 0.0 { *score * penalty as f32 } else { *score / penalty as f32 };
        }
    }
}

/// The greatest of `scores` and its first position.
fn best(scores: &[f32]) -> Result<(usize, f32)> {
    let mut best = (0, f32::NEG_INFINITY);
    for (token, &score) in scores.iter().enumerate() {
        if score > best.1 || score.is_nan() {
            best = (token, score);
        }
    }
    let why = "its weights are damaged, or its values overflow the dtype";
    ensure!(best.1.is_finite(), Anomaly, "the model gave a logit of {}: {why}", best.1);
    Ok(best)
}
