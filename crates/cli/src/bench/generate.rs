//! `rushlight bench generate`: how fast a language model reads a prompt, and how fast it writes.

use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, Subcommand};
use rushlight::prelude::*;
use rushlight_models::{LanguageModel, Predictor, Pretrained, Session};
use serde_json::json;

use crate::devices::is_cuda;
use crate::output::Output;
use crate::precision::Precision;
use crate::refuse;

const PROMPT: usize = 512;
const NEW_TOKENS: usize = 128;

#[derive(Subcommand)]
pub enum Command {
    /// Time a 512-token prompt, and 128 tokens from an empty context
    Generate(Arguments),
}

#[derive(Args)]
pub struct Arguments {
    /// A GGUF file, a folder, or a name on the Hugging Face Hub
    #[arg(long, value_name = "FILE")]
    model: PathBuf,
    /// The type of the weights and of the arithmetic [default: bf16 on CUDA, or else f32]
    #[arg(long)]
    dtype: Option<Precision>,
    /// Time the 128 tokens after this many others
    #[arg(long, value_name = "TOKENS", default_value = "0")]
    depth: usize,
    /// Report the median of this many runs
    #[arg(long, value_name = "N", default_value = "3")]
    repeat: std::num::NonZeroUsize,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    // In f32 a prompt would use no tensor cores.
    let usual = if is_cuda(Device::current()) { Precision::Bf16 } else { Precision::F32 };
    let dtype = arguments.dtype.unwrap_or(usual);
    let model = LanguageModel::load_as(&Pretrained::open(&arguments.model)?, dtype.into())?;
    let depth = arguments.depth;
    let context = model.context();
    if depth >= context {
        refuse!("--depth {depth} leaves no room in the model's context of {context}");
    }
    let mut session = Session::new(&model, PROMPT.max(depth + NEW_TOKENS));
    let draw = |count: usize| {
        let drawn = Tensor::randint(0, model.vocabulary() as i64, count)?.to_vec::<i64>()?;
        Ok::<Vec<_>, rushlight::Error>(drawn.iter().map(|&id| id as u32).collect())
    };
    let mut runs = 0;
    let mut rate = |before: &[u32], calls: usize, tokens_each: usize| {
        let mut tokens = [before, &draw(calls * tokens_each)?].concat();
        // A new first token keeps the session from using any of the last run.
        runs += 1;
        tokens[before.len()] = runs % model.vocabulary() as u32;
        if !before.is_empty() {
            session.predict(&[before.into()])?.to_vec::<f32>()?;
        }
        let started = Instant::now();
        for call in 1..=calls {
            let sequence = tokens[..before.len() + call * tokens_each].into();
            session.predict(&[sequence])?.to_vec::<f32>()?;
        }
        Ok::<_, rushlight::Error>((calls * tokens_each) as f64 / started.elapsed().as_secs_f64())
    };
    rate(&[], 4, 1)?;
    let mut median = |before: &[u32], calls, tokens_each| {
        let rates = (0..arguments.repeat.get()).map(|_| rate(before, calls, tokens_each));
        let mut rates = rates.collect::<Result<Vec<_>>>()?;
        rates.sort_by(f64::total_cmp);
        Ok::<_, rushlight::Error>((rates[rates.len() / 2] * 10.0).round() / 10.0)
    };
    let prefill = median(&[], 1, PROMPT.min(context))?;
    let decode = median(&draw(depth)?, NEW_TOKENS.min(context - depth), 1)?;
    let json = json!({
        "prefill_tokens_per_s": prefill,
        "decode_tokens_per_s": decode,
        "peak_mib": super::peak_bytes() >> 20,
    });
    output.line(json, format_args!("prefill {prefill:.1} tokens/s  decode {decode:.1} tokens/s"))
}
