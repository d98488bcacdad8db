//! Results on standard output, for people or as JSON, and notes on standard error. Either may be
//! a closed pipe, at which `println!` and `eprintln!` would panic.

use std::fmt::Display;
use std::io::{self, Write};

use rushlight::Result;
use serde_json::Value;

use crate::form::with_flags;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
    /// On every rank but the first.
    pub silent: bool,
}

impl Output {
    /// Says on standard error what was done unasked.
    pub fn note(self, text: impl Display) {
        self.aside(format_args!("note: {}", with_flags(&text.to_string())));
    }

    /// Says on standard error what may be a mistake.
    pub fn warn(self, text: impl Display) {
        self.aside(format_args!("warning: {}", with_flags(&text.to_string())));
    }

    /// Writes a line on standard error. There is nowhere to report a failure of that.
    pub fn aside(self, text: impl Display) {
        if !self.silent {
            _ = writeln!(io::stderr(), "{text}");
        }
    }

    /// Writes something that only people need.
    pub fn remark(self, text: impl Display) -> Result<()> {
        if self.json { Ok(()) } else { self.line(Value::Null, text) }
    }

    /// Writes one result, in whichever form was asked for.
    pub fn line(self, json: Value, text: impl Display) -> Result<()> {
        if self.silent {
            return Ok(());
        }
        let line: &dyn Display = if self.json { &json } else { &text };
        match writeln!(io::stdout(), "{line}") {
            // The reader, such as `head`, has seen enough. Files may still have to be written.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}
