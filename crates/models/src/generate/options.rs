//! The options of generation.

use rushlight::__private::setters;
use rushlight::Result;

use crate::error::ensure;

/// The most sequences that one prompt may have, as samples or as beams.
const MAX_SEQUENCES: usize = 4096;

/// How to choose tokens, and when to stop. By default: greedily, for up to 128 tokens.
///
/// As in `transformers`, the repetition penalty comes first, then temperature, top-k and top-p.
#[derive(Clone, Debug)]
#[must_use]
pub struct GenerateOptions {
    pub(super) max_tokens: usize,
    pub(super) temperature: f64,
    pub(super) top_k: usize,
    pub(super) top_p: f64,
    pub(super) repetition_penalty: f64,
    pub(super) beams: usize,
    pub(super) length_penalty: f64,
    pub(super) samples: usize,
    pub(super) seed: Option<u64>,
    pub(super) stop_tokens: Option<Vec<u32>>,
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self {
            max_tokens: 128,
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            repetition_penalty: 1.0,
            beams: 1,
            length_penalty: 1.0,
            samples: 1,
            seed: None,
            stop_tokens: None,
        }
    }
}

setters! { GenerateOptions:
    /// The most new tokens.
    #[doc(alias = "max_new_tokens")]
    max_tokens: usize;
    /// What divides the logits before a token is drawn. At 0, the likeliest is taken.
    temperature: f64;
    /// Draws only from this many of the likeliest tokens, and any that tie. 0 allows all.
    top_k: usize;
    /// Draws only from the fewest tokens whose probabilities add up to this.
    top_p: f64;
    /// What divides a positive logit, or multiplies a negative one, of a token that has occurred.
    repetition_penalty: f64;
    /// Above 1, searches with this many beams. That draws nothing, so it ignores the temperature.
    #[doc(alias = "num_beams")]
    beams: usize;
    /// Beams rank by their total log-probability over their length to this power, 1 by default.
    length_penalty: f64;
    /// The completions of each prompt: separate draws, or the best beams in order.
    #[doc(alias = "num_return_sequences")]
    samples: usize;
    /// Draws from a generator with this seed, rather than from the current one.
    seed: u64 => Some(seed);
    /// The tokens that end a completion, in place of the model's own.
    #[doc(alias = "eos_token_id")]
    stop_tokens: &[u32] => Some(stop_tokens.into());
}

impl GenerateOptions {
    /// Whether tokens are drawn at random.
    pub fn is_sampling(&self) -> bool {
        self.temperature > 0.0 && self.beams == 1
    }

    pub(crate) fn check(&self) -> Result<()> {
        let &Self { temperature, top_p, repetition_penalty: penalty, beams, samples, .. } = self;
        let valid = temperature >= 0.0 && temperature.is_finite();
        ensure!(valid, Argument, "the temperature must be 0 or more, not {temperature}");
        ensure!((0.0..=1.0).contains(&top_p), Argument, "top-p must be 0 to 1, not {top_p}");
        let valid = penalty > 0.0 && penalty.is_finite();
        ensure!(valid, Argument, "the repetition penalty must be positive, not {penalty}");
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
        Ok(())
    }

    /// The positions that a cache needs for prompts of up to `longest`. Room for a far greater
    /// limit is left until it is used.
    pub(crate) fn room(&self, longest: usize) -> usize {
        longest + self.max_tokens.min(2048)
    }
}
