//! The options of generation.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rushlight::__private::setters;
use rushlight::Result;

use super::stop::{Detokenizer, StopStrings};
use crate::error::{bail, ensure};

/// The most sequences that one prompt may have, as samples or as beams.
const MAX_SEQUENCES: usize = 4096;
const USUAL_MAX_TOKENS: usize = 128;
/// A new cache holds at most this many new tokens, and grows if more are made.
const FIRST_CAPACITY: usize = 2048;

/// How to choose tokens, and when to stop. By default: greedily, for up to 128 tokens.
///
/// As in `transformers`, penalties and bans come first, then the [hooks](Self::process_logits),
/// and then temperature, top-k, top-p, min-p and typical-p.
#[derive(Clone, Debug)]
#[must_use]
pub struct GenerateOptions {
    pub(super) limit: Option<Length>,
    pub(super) minimum: Length,
    pub(super) max_time: Option<Duration>,
    pub(super) temperature: f64,
    pub(super) top_h: Option<f64>,
    pub(super) top_k: usize,
    pub(super) top_p: f64,
    pub(super) min_p: f64,
    pub(super) typical_p: f64,
    pub(super) epsilon_cutoff: f64,
    pub(super) eta_cutoff: f64,
    pub(super) repetition_penalty: f64,
    /// As in llama.cpp: how far back the penalty looks, and whether the temperature comes last.
    pub(super) penalty_window: Option<usize>,
    pub(super) filters_first: bool,
    pub(super) no_repeat_ngram_size: usize,
    pub(super) encoder_repetition_penalty: f64,
    pub(super) encoder_no_repeat_ngram_size: usize,
    /// After so many new tokens, stop tokens gain by this factor at each step.
    pub(super) length_decay: Option<(i64, f64)>,
    pub(super) sequence_bias: Vec<(Vec<u32>, f32)>,
    pub(super) bad_words: Vec<Vec<u32>>,
    pub(super) suppress_tokens: Vec<u32>,
    pub(super) begin_suppress_tokens: Vec<u32>,
    /// What must follow a lone start token, and what must come last at the limit.
    pub(super) forced_first: Option<u32>,
    pub(super) forced_last: Vec<u32>,
    pub(super) renormalize: bool,
    pub(super) hooks: Vec<Hook>,
    pub(super) beams: usize,
    pub(super) length_penalty: f64,
    pub(super) early_stopping: EarlyStopping,
    pub(super) samples: usize,
    pub(super) seed: Option<u64>,
    pub(super) stop_tokens: Option<Vec<u32>>,
    pub(super) stop_strings: Option<StopStrings>,
    pub(super) logprobs: Option<usize>,
    /// Why the model's settings cannot be followed. That stops generation, and not loading.
    pub(super) refusal: Option<String>,
}

/// A number of tokens, without or with the longest prompt.
#[derive(Clone, Copy, Debug)]
pub(super) enum Length {
    New(usize),
    Whole(usize),
}

impl Length {
    pub fn after(self, prompt: usize) -> usize {
        match self {
            Self::New(count) => count,
            Self::Whole(count) => count.saturating_sub(prompt),
        }
    }
}

/// When a beam search that has as many finished sequences as beams ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum EarlyStopping {
    /// When no live beam would beat them if it ended now: `false` in `transformers`.
    #[default]
    Heuristic,
    /// At once: `true` in `transformers`.
    Immediate,
    /// Only when no live beam can beat them at any length.
    Never,
}

type Process = dyn Fn(usize, &[u32], &mut [f32]) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(super) struct Hook(pub Arc<Process>);

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self {
            limit: None,
            minimum: Length::New(0),
            max_time: None,
            temperature: 0.0,
            top_h: None,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            typical_p: 1.0,
            epsilon_cutoff: 0.0,
            eta_cutoff: 0.0,
            repetition_penalty: 1.0,
            penalty_window: None,
            filters_first: false,
            no_repeat_ngram_size: 0,
            encoder_repetition_penalty: 1.0,
            encoder_no_repeat_ngram_size: 0,
            length_decay: None,
            sequence_bias: Vec::new(),
            bad_words: Vec::new(),
            suppress_tokens: Vec::new(),
            begin_suppress_tokens: Vec::new(),
            forced_first: None,
            forced_last: Vec::new(),
            renormalize: false,
            hooks: Vec::new(),
            beams: 1,
            length_penalty: 1.0,
            early_stopping: EarlyStopping::default(),
            samples: 1,
            seed: None,
            stop_tokens: None,
            stop_strings: None,
            logprobs: None,
            refusal: None,
        }
    }
}

setters! { GenerateOptions:
    /// What divides the logits before a token is drawn. At 0, nothing is drawn.
    temperature: f64;
    /// Draws only from this many of the likeliest tokens, and any that tie. 0 allows all.
    top_k: usize;
    /// Draws only from the fewest tokens whose probabilities add up to this.
    top_p: f64;
    /// Draws only from tokens that have at least this share of the likeliest one's probability.
    min_p: f64;
    /// Draws only from the tokens whose surprise is nearest to the expected, up to this mass.
    typical_p: f64;
    /// What divides a positive logit, or multiplies a negative one, of a token that has occurred.
    repetition_penalty: f64;
    /// No run of this many tokens occurs twice. 0 allows all.
    no_repeat_ngram_size: usize;
    /// Above 1, makes the tokens of the [source](super::Predictor::source) likelier.
    encoder_repetition_penalty: f64;
    /// No run of this many tokens is copied from the [source](super::Predictor::source). 0 allows all.
    encoder_no_repeat_ngram_size: usize;
    /// Adds each number to the logit of a run's last token, where the rest of the run precedes it.
    sequence_bias: &[(Vec<u32>, f32)] => sequence_bias.into();
    /// Runs of tokens that are never written.
    #[doc(alias = "bad_words_ids")]
    bad_words: &[Vec<u32>] => bad_words.into();
    /// Tokens that are never written.
    suppress_tokens: &[u32] => suppress_tokens.into();
    /// Above 1, searches with this many beams. With a temperature, their extensions are drawn.
    #[doc(alias = "num_beams")]
    beams: usize;
    /// Beams rank by their total log-probability over their length to this power, 1 by default.
    length_penalty: f64;
    /// When a beam search ends.
    early_stopping: EarlyStopping;
    /// The completions of each prompt: separate draws, or the best beams in order.
    #[doc(alias = "num_return_sequences")]
    samples: usize;
    /// Draws from a generator with this seed, rather than from the current one.
    seed: u64 => Some(seed);
    /// The tokens that end a completion, in place of the model's own.
    #[doc(alias = "eos_token_id")]
    stop_tokens: &[u32] => Some(stop_tokens.into());
    /// Stops at the first token that is made after this much time.
    max_time: Duration => Some(max_time);
    /// Records [`Completion::logprobs`](super::Completion::logprobs), with this many of the
    /// likeliest tokens at each step.
    logprobs: usize => Some(logprobs);
}

impl GenerateOptions {
    /// The most new tokens.
    #[doc(alias = "max_new_tokens")]
    pub fn max_tokens(self, count: usize) -> Self {
        Self { limit: Some(Length::New(count)), ..self }
    }

    /// As [`max_tokens`](Self::max_tokens), unless a limit has been set, as a model's files may.
    pub fn default_max_tokens(self, count: usize) -> Self {
        Self { limit: self.limit.or(Some(Length::New(count))), ..self }
    }

    /// No stop token comes before this many new tokens.
    #[doc(alias = "min_new_tokens")]
    pub fn min_tokens(self, count: usize) -> Self {
        Self { minimum: Length::New(count), ..self }
    }

    /// Ends a completion at the token that completes one of `strings`, in the text that
    /// `tokenizer` gives. They take the place of the model's own.
    pub fn stop_strings(
        mut self,
        strings: &[impl AsRef<str>],
        tokenizer: impl Detokenizer + 'static,
    ) -> Self {
        let strings = strings.iter().map(|text| text.as_ref().into()).collect();
        self.stop_strings = Some(StopStrings { strings, tokenizer: Some(Arc::new(tokenizer)) });
        self
    }

    /// Adds a hook that may change the scores of each next token, as a grammar does when it bans
    /// tokens with `f32::NEG_INFINITY`. It gets the number of the prompt, the new tokens so far and
    /// the scores, which are logits, or in a beam search log-probabilities.
    ///
    /// ```
    /// use rushlight::prelude::*;
    /// use rushlight_models::{GenerateOptions, Predictor};
    ///
    /// let mut model = |sequences: &[Vec<u32>]| Tensor::zeros([sequences.len(), 4]);
    /// let options = GenerateOptions::default().max_tokens(3).process_logits(|_, new, scores| {
    ///     scores[..new.len()].fill(f32::NEG_INFINITY);
    ///     Ok(())
    /// });
    /// assert_eq!(model.generate(&[[0]], &options)?[0].tokens, [0, 1, 2]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[doc(alias = "logits_processor")]
    pub fn process_logits(
        mut self,
        hook: impl Fn(usize, &[u32], &mut [f32]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.push(Hook(Arc::new(hook)));
        self
    }

    /// Whether tokens are drawn at random.
    pub fn is_sampling(&self) -> bool {
        self.temperature > 0.0
    }

    /// Whether there are several beams.
    pub fn is_beam_search(&self) -> bool {
        self.beams > 1
    }

    /// The number of [`samples`](Self::samples).
    pub fn completions_per_prompt(&self) -> usize {
        self.samples
    }

    pub(crate) fn check(&self) -> Result<()> {
        let &Self { temperature, beams, samples, .. } = self;
        if let Some(refusal) = &self.refusal {
            bail!(Unsupported, "in the model's generation settings, {refusal}");
        }
        let valid = temperature >= 0.0 && temperature.is_finite();
        ensure!(valid, Argument, "the temperature must be 0 or more, not {temperature}");
        let shares = [("top-p", self.top_p), ("min-p", self.min_p), ("typical-p", self.typical_p)];
        for (what, share) in shares.into_iter().chain(self.top_h.map(|share| ("`top_h`", share))) {
            ensure!((0.0..=1.0).contains(&share), Argument, "{what} must be 0 to 1, not {share}");
        }
        for (what, penalty) in [
            ("the repetition penalty", self.repetition_penalty),
            ("`encoder_repetition_penalty`", self.encoder_repetition_penalty),
        ] {
            let valid = penalty > 0.0 && penalty.is_finite();
            ensure!(valid, Argument, "{what} must be positive, not {penalty}");
        }
        ensure!(self.length_penalty.is_finite(), Argument, "the length penalty must be finite");
        for (what, count) in [("beams", beams), ("samples", samples)] {
            let valid = (1..=MAX_SEQUENCES).contains(&count);
            ensure!(valid, Argument, "there must be 1 to {MAX_SEQUENCES} {what}, not {count}");
        }
        ensure!(
            beams == 1 || samples <= beams,
            Argument,
            "{beams} beams cannot give {samples} samples"
        );
        self.stop_strings.iter().try_for_each(StopStrings::check)
    }

    /// The most new tokens after prompts of up to `longest`.
    pub(super) fn most_tokens(&self, longest: usize) -> usize {
        self.limit.map_or(USUAL_MAX_TOKENS, |limit| limit.after(longest))
    }

    /// The positions that a new cache needs for prompts of up to `longest`.
    pub(crate) fn capacity(&self, longest: usize) -> usize {
        longest + self.most_tokens(longest).min(FIRST_CAPACITY)
    }

    /// With a limit on whole sequences raised by `count`.
    #[cfg(feature = "audio")]
    pub(crate) fn lengthened(mut self, count: usize) -> Self {
        if let Some(Length::Whole(limit)) = &mut self.limit {
            *limit = limit.saturating_add(count);
        }
        self
    }

    /// The sequences that each prompt has while it is continued.
    pub(crate) fn width(&self) -> usize {
        self.beams.max(self.samples)
    }
}
