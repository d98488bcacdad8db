//! The flags that `generate` and `chat` share.

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::Args;
use rushlight_models::{Detokenizer, GenerateOptions};

use crate::precision::Precision;

#[derive(Args)]
pub struct Flags {
    /// A name on the Hugging Face Hub, a folder, a GGUF file, or a run that was trained on text
    pub model: PathBuf,
    /// The most new tokens [default: the model's own, or else 128; in a chat, 1024]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Higher is more random, and 0 takes the likeliest token [default: the model's own]
    #[arg(long, value_name = "X", value_parser = within(0.0..=1e6))]
    temperature: Option<f64>,
    /// Draw only from this many of the likeliest tokens; 0 allows all
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,
    /// Draw only from the likeliest tokens whose probabilities add up to this
    #[arg(long, value_name = "X", value_parser = within(0.0..=1.0))]
    top_p: Option<f64>,
    /// Draw only from tokens with at least this share of the likeliest one's probability
    #[arg(long, value_name = "X", value_parser = within(0.0..=1.0))]
    min_p: Option<f64>,
    /// Stop once this text is written; give it again for another
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// With --json, give each token's log-probability, and this many of the likeliest tokens
    #[arg(long, value_name = "N")]
    logprobs: Option<usize>,
    /// Above 1, makes tokens that have occurred less likely
    #[arg(long, value_name = "X", value_parser = within(1e-6..=1e6))]
    repetition_penalty: Option<f64>,
    /// Search for a likely text with this many beams [default: the model's own, or else 1]
    #[arg(long, value_name = "N", value_parser = count)]
    beams: Option<usize>,
    /// Beams rank by their log-probability over their length to this power [default: the model's own, or else 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    #[arg(value_parser = within(-10.0..=10.0))]
    length_penalty: Option<f64>,
    /// The type of the weights and of the arithmetic
    #[arg(long, default_value = "f32")]
    pub dtype: Precision,
    /// Makes the draws repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// A LoRA to apply, as PEFT saves it: a folder or a name on the hub
    #[arg(long, value_name = "ADAPTER")]
    pub lora: Option<PathBuf>,
}

impl Flags {
    /// `options`, changed by the flags that were given.
    pub fn over(
        &self,
        mut options: GenerateOptions,
        samples: Option<usize>,
        text: &(impl Detokenizer + Clone + 'static),
    ) -> GenerateOptions {
        let filters = self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some();
        let mut temperature = self.temperature;
        if self.beams.is_some_and(|beams| beams > 1) {
            temperature = temperature.or(Some(0.0));
        } else if !options.is_sampling() {
            let searches = self.beams.is_none() && options.is_beam_search();
            if filters || (samples.is_some_and(|count| count > 1) && !searches) {
                temperature = temperature.or(Some(1.0));
            }
        }
        options = given(options, temperature, GenerateOptions::temperature);
        options = given(options, self.max_tokens, GenerateOptions::max_tokens);
        options = given(options, self.top_k, GenerateOptions::top_k);
        options = given(options, self.top_p, GenerateOptions::top_p);
        options = given(options, self.min_p, GenerateOptions::min_p);
        options = given(options, self.repetition_penalty, GenerateOptions::repetition_penalty);
        options = given(options, self.beams, GenerateOptions::beams);
        options = given(options, self.length_penalty, GenerateOptions::length_penalty);
        options = given(options, self.logprobs, GenerateOptions::logprobs);
        options = given(options, samples, GenerateOptions::samples);
        if !self.stop.is_empty() {
            options = options.stop_strings(&self.stop, text.clone());
        }
        options.seed(self.seed.unwrap_or_else(|| RandomState::new().hash_one(())))
    }
}

fn given<T>(
    options: GenerateOptions,
    value: Option<T>,
    set: fn(GenerateOptions, T) -> GenerateOptions,
) -> GenerateOptions {
    match value {
        Some(value) => set(options, value),
        None => options,
    }
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
    }
}

/// The most beams or samples that the library takes.
pub const MAX_COUNT: usize = 4096;

pub fn count(text: &str) -> Result<usize, &'static str> {
    let count = text.parse().ok().filter(|count| (1..=MAX_COUNT).contains(count));
    count.ok_or("expected a whole number from 1 to 4096")
}
