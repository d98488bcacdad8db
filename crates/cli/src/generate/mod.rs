//! `rushlight generate` and `rushlight chat`.

mod characters;
pub mod chat;
mod flags;

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use clap::Args;
use flags::Flags;
use rushlight::Result;
use rushlight_models::{
    Completion, DownloadProgress, Finish, GenerateOptions, LanguageModel, Lora,
};
use rushlight_models::{Predictor, Pretrained, TextStream, Tokenizer};
use serde_json::json;

use crate::output::Output;

#[derive(Args)]
pub struct Arguments {
    /// The text to continue; give it again for a batch
    #[arg(long, value_name = "TEXT", required = true, allow_hyphen_values = true)]
    prompt: Vec<String>,
    /// Completions of each prompt: separate draws, or the best beams
    #[arg(long, value_name = "N", default_value = "1", value_parser = flags::count)]
    samples: usize,
    #[command(flatten)]
    flags: Flags,
}

const MAX_TOKENS: usize = 128;

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let Arguments { prompt: texts, samples, flags } = &arguments;
    if characters::is_run(&flags.model) {
        return characters::run(&arguments, output);
    }
    let (model, tokenizer) = load(flags)?;
    let options = flags.over(model.generate_options().max_tokens(MAX_TOKENS), *samples);
    let encode = |text: &String| {
        let tokens = tokenizer.encode(text)?;
        Ok(if tokens.is_empty() { model.start_token().into_iter().collect() } else { tokens })
    };
    let prompts = texts.iter().map(encode).collect::<Result<Vec<Vec<u32>>>>()?;
    let job = Job { texts, prompts: &prompts, samples: *samples, options: &options, output };
    job.run(&mut model.session(&prompts, &options), |it| {
        tokenizer.stream(it).map(Decoder::Tokens)
    })?;
    Ok(())
}

fn load(flags: &Flags) -> Result<(LanguageModel, Tokenizer)> {
    let files = open(&flags.model)?;
    let mut model = LanguageModel::load_as(&files, flags.dtype.into())?;
    if let Some(adapter) = &flags.lora {
        Lora::load(&mut model, &open(adapter)?)?;
    }
    Ok((model, Tokenizer::load(&files)?))
}

fn open(name: &Path) -> Result<Pretrained> {
    let on_terminal = io::stderr().is_terminal();
    Pretrained::open_with_progress(name, move |DownloadProgress { file, done, total, .. }| {
        if on_terminal {
            let line = format!("downloading {file}: {} of {} MiB", done >> 20, total >> 20);
            let shown = if done < total { &*line } else { "" };
            _ = write!(io::stderr(), "\r{shown:<0$}\r", line.len());
        }
    })
}

/// Turns the tokens of one completion into text.
enum Decoder<'a> {
    Tokens(TextStream<'a>),
    Characters(&'a [&'a str]),
}

impl Decoder<'_> {
    fn push(&mut self, token: u32) -> Result<String> {
        match self {
            Self::Tokens(stream) => stream.push(token),
            Self::Characters(alphabet) => Ok(alphabet[token as usize].into()),
        }
    }

    fn finish(self) -> Result<String> {
        if let Self::Tokens(stream) = self { stream.finish() } else { Ok(String::new()) }
    }
}

/// Some prompts to continue, and how to show the results.
struct Job<'a> {
    /// What a person sees before each prompt's completions.
    texts: &'a [String],
    prompts: &'a [Vec<u32>],
    samples: usize,
    options: &'a GenerateOptions,
    output: Output,
}

impl Job<'_> {
    /// Prints the completions: as it grows if there is only one, and otherwise at the end.
    fn run<'a>(
        &self,
        predictor: &mut impl Predictor,
        decoder: impl Fn(&[u32]) -> Result<Decoder<'a>>,
    ) -> Result<Vec<Completion>> {
        let count = self.prompts.len() * self.samples;
        let start =
            |number: usize| Ok((decoder(&self.prompts[number / self.samples][..])?, String::new()));
        let mut streams = (0..count).map(start).collect::<Result<Vec<_>>>()?;
        let (live, mut echoed) = (count == 1 && !self.output.json, false);
        let completions = predictor.stream(self.prompts, self.options, |number, token| {
            let (decoder, text) = &mut streams[number];
            let piece = decoder.push(token)?;
            match live {
                true if std::mem::replace(&mut echoed, true) => show(&piece),
                true => show(&(self.texts[0].clone() + &piece)),
                false => {
                    text.push_str(&piece);
                    Ok(())
                }
            }
        })?;

        for (number, ((decoder, text), completion)) in
            streams.into_iter().zip(&completions).enumerate()
        {
            let (prompt, text) = (number / self.samples, text + &decoder.finish()?);
            let finish = match completion.finish {
                Finish::Stop => "stop",
                Finish::Context => "context",
                _ => "length",
            };
            let json = json!({
                "text": text,
                "prompt_tokens": self.prompts[prompt],
                "tokens": completion.tokens,
                "finish": finish,
            });
            let gap = if number == 0 { "" } else { "\n" };
            let echo = if echoed { "" } else { &self.texts[prompt] };
            self.output.line(json, format_args!("{gap}{echo}{text}"))?;
        }
        if completions.iter().any(|it| it.finish == Finish::Context) && !self.output.json {
            _ = writeln!(
                io::stderr(),
                "note: the model's context of {} is full",
                predictor.context()
            );
        }
        Ok(completions)
    }
}

fn show(piece: &str) -> Result<()> {
    let mut out = io::stdout();
    match out.write_all(piece.as_bytes()).and_then(|()| out.flush()) {
        // The reader, such as `head`, has seen enough, and text is all that we were making.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => Ok(written?),
    }
}
