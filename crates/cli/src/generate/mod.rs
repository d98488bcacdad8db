//! `rushlight generate` and `rushlight chat`.

mod characters;
pub mod chat;
mod download;
mod flags;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use download::DownloadBar;
use flags::Flags;
pub use flags::count;
use rushlight::Result;
use rushlight_models::{Completion, Detokenizer, EncoderDecoder, Finish};
use rushlight_models::{GenerateOptions, LanguageModel, Lora, Predictor, Pretrained};
use rushlight_models::{TextStream, Tokenizer};
use serde_json::{Value, json};

use crate::output::Output;
use crate::refuse;

#[derive(Args)]
pub struct Arguments {
    /// The text to continue or answer; give it again for a batch
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(required_unless_present = "prompt_file")]
    prompt: Vec<String>,
    /// A file whose whole text is a prompt, or - for standard input
    #[arg(long, value_name = "FILE")]
    prompt_file: Vec<PathBuf>,
    /// Completions of each prompt: separate draws, or the best beams [default: the model's own, or else 1]
    #[arg(long, value_name = "N", value_parser = count)]
    samples: Option<usize>,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let mut texts = arguments.prompt.clone();
    for file in &arguments.prompt_file {
        texts.push(read_text(file)?);
    }
    if characters::is_run(&arguments.flags.model) {
        return characters::run(&arguments, &texts, output);
    }
    let files = open(&arguments.flags.model)?;
    if EncoderDecoder::is_in(&files)? {
        return answer(&files, &arguments, &texts, output);
    }
    let (model, tokenizer) = load(&files, &arguments.flags)?;
    let options = &arguments.flags.over(model.generate_options(), arguments.samples, &tokenizer);
    let encode = |text: &String| {
        let tokens = tokenizer.encode(text)?;
        Ok(if tokens.is_empty() { model.start_token().into_iter().collect() } else { tokens })
    };
    let prompts = &texts.iter().map(encode).collect::<Result<Vec<Vec<u32>>>>()?;
    let job = Job { echoes: &texts, prompts, sources: prompts, options, output };
    job.run(&mut model.session(prompts, options), &tokenizer).map(drop)
}

/// An encoder-decoder's text is no continuation, so its source is not echoed.
fn answer(
    files: &Pretrained,
    arguments: &Arguments,
    texts: &[String],
    output: Output,
) -> Result<()> {
    let flags = &arguments.flags;
    let mut model = EncoderDecoder::load_as(files, flags.dtype.into())?;
    if let Some(adapter) = &flags.lora {
        Lora::load(&mut model, &open(adapter)?)?;
    }
    let tokenizer = Tokenizer::load(files)?;
    let sources = &texts.iter().map(|text| tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
    let plain_text = move |tokens: &[u32]| {
        let words = tokens.iter().copied().filter(|&token| !tokenizer.is_special(token));
        tokenizer.decode(&Vec::from_iter(words))
    };
    let options = &flags.over(model.generate_options(), arguments.samples, &plain_text);
    let mut session = model.session(options);
    let prompts = &session.read_tokens(sources)?;
    Job { echoes: &[], prompts, sources, options, output }.run(&mut session, &plain_text).map(drop)
}

fn load(files: &Pretrained, flags: &Flags) -> Result<(LanguageModel, Tokenizer)> {
    let mut model = LanguageModel::load_as(files, flags.dtype.into())?;
    if let Some(adapter) = &flags.lora {
        Lora::load(&mut model, &open(adapter)?)?;
    }
    Ok((model, Tokenizer::load(files)?))
}

/// A file's text as Python reads it, with no mark of byte order and with `\n` for each line's end.
fn read_text(path: &Path) -> Result<String> {
    let text = if path == "-" { io::read_to_string(io::stdin()) } else { fs::read_to_string(path) };
    let text = text.or_else(|why| refuse!("{}: {why}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub fn open(name: &Path) -> Result<Pretrained> {
    let bar = DownloadBar::default();
    Pretrained::open_with_progress(name, move |progress| bar.show(progress))
}

/// Some prompts to continue, and how to show the results.
struct Job<'a> {
    /// What a person sees before each prompt's completions, if anything.
    echoes: &'a [String],
    prompts: &'a [Vec<u32>],
    /// The tokens of what the user wrote, which an encoder-decoder's prompts are not.
    sources: &'a [Vec<u32>],
    options: &'a GenerateOptions,
    output: Output,
}

impl Job<'_> {
    /// Prints the completions: as it grows if there is only one, and otherwise at the end.
    fn run(
        &self,
        predictor: &mut impl Predictor,
        text: &dyn Detokenizer,
    ) -> Result<Vec<Completion>> {
        let samples = self.options.completions_per_prompt();
        // Each completion's stream, and what has not been printed of it.
        let mut streams = Vec::new();
        for (number, prompt) in self.prompts.iter().enumerate() {
            let echo = if self.output.json { None } else { self.echoes.get(number).cloned() };
            let stream = TextStream::new(text, prompt)?.until(self.options);
            // More than this are refused, but only once generation starts.
            let copies = samples.min(flags::MAX_COUNT);
            streams.extend(std::iter::repeat_n((stream, echo.unwrap_or_default()), copies));
        }
        let is_live = streams.len() == 1 && !self.output.json;
        let completions = predictor.stream(self.prompts, self.options, |number, token| {
            let (stream, text) = &mut streams[number];
            text.push_str(&stream.push(token)?);
            if is_live { show(&std::mem::take(text)) } else { Ok(()) }
        })?;

        for (number, (stream, text)) in streams.into_iter().enumerate() {
            let text = text + &stream.finish()?;
            let json = as_json(&completions[number], &text, &self.sources[number / samples]);
            let gap = if number == 0 { "" } else { "\n" };
            self.output.line(json, format_args!("{gap}{text}"))?;
        }
        if completions.iter().any(|one| one.finish == Finish::Context) && !self.output.json {
            let context = predictor.context();
            self.output.note(format_args!("the model's context of {context} is full"));
        }
        Ok(completions)
    }
}

fn as_json(completion: &Completion, text: &str, prompt_tokens: &[u32]) -> Value {
    let finish = match completion.finish {
        Finish::Stop | Finish::StopString => "stop",
        Finish::Context => "context",
        Finish::Time => "time",
        _ => "length",
    };
    let mut json = json!({
        "text": text,
        "prompt_tokens": prompt_tokens,
        "tokens": completion.tokens,
        "finish": finish,
    });
    let steps = &completion.logprobs;
    if !steps.is_empty() {
        json["logprobs"] = steps.iter().map(|step| step.chosen).collect();
        json["top_logprobs"] = steps.iter().map(|step| json!(step.top)).collect();
    }
    json
}

fn show(piece: &str) -> Result<()> {
    let mut out = io::stdout();
    match out.write_all(piece.as_bytes()).and_then(|()| out.flush()) {
        // The reader, such as `head`, has seen enough, and text is all that we were making.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => Ok(written?),
    }
}
