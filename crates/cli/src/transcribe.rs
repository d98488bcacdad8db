//! `rushlight transcribe`.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use rushlight::Result;
use rushlight_models::{Audio, Lora, Segment, TranscribeOptions, Transcriber};
use serde_json::{Value, json};

use crate::generate::{count, open};
use crate::output::Output;
use crate::precision::Precision;

#[derive(Args)]
pub struct Arguments {
    /// A Whisper: a name on the Hugging Face Hub, or a folder
    model: PathBuf,
    /// A WAV, FLAC, MP3, Ogg Vorbis or M4A file, of any length and sample rate
    audio: PathBuf,
    /// What is spoken, such as `fr` or `french` [default: what the model hears]
    #[arg(long, value_name = "L")]
    language: Option<String>,
    /// Write English, whatever is spoken
    #[arg(long)]
    translate: bool,
    /// Give the time of each segment
    #[arg(long)]
    timestamps: bool,
    /// Text that the model takes as said before the sound, such as names to spell
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Search with this many beams [default: the model's own, or else 1]
    #[arg(long, value_name = "N", value_parser = count)]
    beams: Option<usize>,
    /// The type of the weights and of the arithmetic
    #[arg(long, default_value = "f32")]
    dtype: Precision,
    /// A LoRA to apply, as PEFT saves it: a folder or a name on the hub
    #[arg(long, value_name = "ADAPTER")]
    lora: Option<PathBuf>,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let audio = Audio::read(&arguments.audio)?;
    let mut whisper = Transcriber::load_as(&open(&arguments.model)?, arguments.dtype.into())?;
    if let Some(adapter) = &arguments.lora {
        Lora::load(&mut whisper.model, &open(adapter)?)?;
    }
    let mut options = TranscribeOptions::default()
        .translate(arguments.translate)
        .timestamps(arguments.timestamps);
    if let Some(language) = &arguments.language {
        options = options.language(language);
    }
    if let Some(prompt) = &arguments.prompt {
        options = options.prompt(prompt);
    }
    if let Some(beams) = arguments.beams {
        options = options.generation(whisper.generate_options().beams(beams));
    }

    let started = Instant::now();
    let transcript = whisper.stream(&audio, &options, |Segment { start, end, text, .. }| {
        if arguments.timestamps {
            output.remark(format_args!("[{} - {}] {}", clock(*start), clock(*end), text.trim()))
        } else {
            output.remark(text.trim())
        }
    })?;
    if !output.json {
        return Ok(());
    }
    let json = json!({
        "text": transcript.text,
        "language": transcript.language,
        "segments": Value::from_iter(transcript.segments.iter().map(described)),
        "ms": started.elapsed().as_millis() as u64,
    });
    output.line(json, "")
}

fn described(Segment { start, end, text, tokens, .. }: &Segment) -> Value {
    json!({"start": start, "end": end, "text": text.trim(), "tokens": tokens})
}

fn clock(seconds: f64) -> String {
    let hundredths = (seconds * 100.0).round() as u64;
    format!("{:02}:{:02}.{:02}", hundredths / 6000, hundredths / 100 % 60, hundredths % 100)
}
