//! `rushlight chat`: each line of standard input is a turn.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::Args;
use rushlight::Result;
use rushlight_models::{ChatOptions, Message, Session};

use super::{Flags, Job, characters, load, open, read_text};
use crate::output::Output;
use crate::refuse;

#[derive(Args)]
pub struct Arguments {
    /// The system message, in place of the template's own
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// A JSON file with an array of the functions that the model may call
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    /// A variable for the template, with a value in JSON, such as enable_thinking=false
    #[arg(long, value_name = "NAME=JSON", value_parser = assignment)]
    variable: Vec<(String, String)>,
    #[command(flatten)]
    flags: Flags,
}

const MAX_TOKENS: usize = 1024;

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, json)| (name.into(), json.into())).ok_or("expected NAME=JSON")
}

pub fn run(Arguments { system, tools, variable, flags }: Arguments, output: Output) -> Result<()> {
    let mut loaded = None;
    if !characters::is_run(&flags.model) {
        loaded = Some(load(&open(&flags.model)?, &flags)?);
    }
    let Some((model, tokenizer)) = loaded.filter(|(_, tokenizer)| tokenizer.has_chat_template())
    else {
        refuse!("{} has no chat template; use `rushlight generate`", flags.model.display());
    };
    let mut layout = ChatOptions::default().add_generation_prompt(true);
    if let Some(file) = tools {
        layout = layout.tools(&read_text(&file)?);
    }
    for (name, json) in &variable {
        layout = layout.variable(name, json);
    }
    let usual = model.generate_options().default_max_tokens(MAX_TOKENS).samples(1);
    let options = flags.over(usual, None, &tokenizer);
    let mut session = Session::new(&model, MAX_TOKENS);
    let mut messages = Vec::from_iter(system.map(|text| Message::new("system", text)));
    while let Some(line) = next_turn()? {
        messages.push(Message::new("user", line));
        let prompts = [tokenizer.encode_chat_with(&messages, &layout)?];
        let job =
            Job { echoes: &[], prompts: &prompts, sources: &prompts, options: &options, output };
        let reply = job.run(&mut session, &tokenizer)?;
        // A reply in several parts, such as gpt-oss's reasoning and answer, is known by its last.
        let mut parts = reply[0].content().rsplit(|&token| tokenizer.is_special(token));
        let answer = parts.find(|part| !part.is_empty()).unwrap_or_default();
        let mut stream = tokenizer.stream(&[])?.until(&options);
        let text = answer.iter().map(|&token| stream.push(token)).collect::<Result<String>>()?;
        messages.push(Message::new("assistant", text + &stream.finish()?));
    }
    Ok(())
}

/// The next line that is not blank.
fn next_turn() -> Result<Option<String>> {
    loop {
        if io::stdin().is_terminal() {
            _ = write!(io::stderr(), "> ");
        }
        let Some(line) = io::stdin().lines().next() else { return Ok(None) };
        let line = line.or_else(|why| refuse!("standard input: {why}"))?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            return Ok(Some(line.into()));
        }
    }
}
