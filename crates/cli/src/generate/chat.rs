//! `rushlight chat`: each line of standard input is a turn.

use std::io::{self, IsTerminal, Write};

use clap::Args;
use rushlight::Result;
use rushlight_models::{Message, Session};

use super::{Decoder, Flags, Job, characters, load};
use crate::output::Output;
use crate::refuse;

#[derive(Args)]
pub struct Arguments {
    /// The system message, in place of the template's own
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

const MAX_TOKENS: usize = 1024;

pub fn run(Arguments { system, flags }: Arguments, output: Output) -> Result<()> {
    let loaded = (!characters::is_run(&flags.model)).then(|| load(&flags)).transpose()?;
    let Some((model, tokenizer)) = loaded.filter(|(_, it)| it.has_chat_template()) else {
        refuse!("{} has no chat template; use `rushlight generate`", flags.model.display());
    };
    let options = flags.over(model.generate_options().max_tokens(MAX_TOKENS), 1);
    let mut session = Session::new(&model, MAX_TOKENS);
    let mut messages = Vec::from_iter(system.map(|text| Message::new("system", text)));
    while let Some(line) = next_turn()? {
        messages.push(Message::new("user", line));
        let prompts = [tokenizer.encode_chat(&messages, true)?];
        let job = Job {
            texts: &[String::new()],
            prompts: &prompts,
            samples: 1,
            options: &options,
            output,
        };
        let reply = job.run(&mut session, |it| tokenizer.stream(it).map(Decoder::Tokens))?;
        // A reply in several parts, such as gpt-oss's reasoning and answer, is known by its last.
        let mut parts = reply[0].content().rsplit(|&token| tokenizer.is_special(token));
        let answer = parts.find(|part| !part.is_empty()).unwrap_or_default();
        messages.push(Message::new("assistant", tokenizer.decode(answer)?));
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
