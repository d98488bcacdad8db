//! The flags that `generate` and `chat` share.

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::Args;
use rushlight_models::GenerateOptions;

use crate::precision::Precision;

#[derive(Args)]
pub struct Flags {
    /// A name on the Hugging Face Hub, a folder, a GGUF file, or a run that was trained on text
    pub model: PathBuf,
    /// The most new tokens [default: 128; in a chat, 1024]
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
    /// Above 1, makes tokens that have occurred less likely
    #[arg(long, value_name = "X", value_parser = within(1e-6..=1e6))]
    repetition_penalty: Option<f64>,
    /// Search for a likely text with this many beams, and draw nothing
    #[arg(long, value_name = "N", default_value = "1", value_parser = count)]
    beams: usize,
    /// Beams rank by their log-probability over their length to this power
    #[arg(long, value_name = "X", default_value = "1", allow_negative_numbers = true)]
    #[arg(value_parser = within(-10.0..=10.0))]
    length_penalty: f64,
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
    pub fn over(&self, mut options: GenerateOptions, samples: usize) -> GenerateOptions {
        let wants_draws = self.top_k.is_some() || self.top_p.is_some() || samples > 1;
        let implied = (wants_draws && !options.is_sampling()).then_some(1.0);
        options =
            self.temperature.or(implied).into_iter().fold(options, GenerateOptions::temperature);
        options = self.max_tokens.into_iter().fold(options, GenerateOptions::max_tokens);
        options = self.top_k.into_iter().fold(options, GenerateOptions::top_k);
        options = self.top_p.into_iter().fold(options, GenerateOptions::top_p);
        options =
            self.repetition_penalty.into_iter().fold(options, GenerateOptions::repetition_penalty);
        let seed = self.seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        options.beams(self.beams).length_penalty(self.length_penalty).samples(samples).seed(seed)
    }
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
    }
}

pub fn count(text: &str) -> Result<usize, &'static str> {
    let count = text.parse().ok().filter(|count| (1..=4096).contains(count));
    count.ok_or("expected a whole number from 1 to 4096")
}
