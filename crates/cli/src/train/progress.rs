//! A bar on standard error, if that is a terminal. It is wiped when dropped.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use rushlight::Result;

use crate::output::Output;

const CELLS: usize = 24;

pub struct Progress {
    label: String,
    first: usize,
    count: usize,
    started: Instant,
    /// When to draw again; never, if there is no terminal.
    due: Option<Instant>,
    /// The widest line so far.
    width: usize,
}

impl Progress {
    /// For `count` steps, of which `first` were done before.
    pub fn new(label: String, first: usize, count: usize, output: Output) -> Self {
        let started = Instant::now();
        let due = (stderr().is_terminal() && !output.silent).then_some(started);
        Self { label, first, count, started, due, width: 0 }
    }

    pub fn show(&mut self, done: usize, loss: impl Fn() -> Result<f32>) -> Result<()> {
        if self.due.is_none_or(|due| Instant::now() < due) {
            return Ok(());
        }
        let (label, count, filled) = (&self.label, self.count, CELLS * done / self.count);
        let bar = "━".repeat(filled) + &"·".repeat(CELLS - filled);
        let pace = self.started.elapsed().as_secs_f64() / (done - self.first) as f64;
        let left = pace * (count - done) as f64;
        let line = format!("{label}  {bar}  {done}/{count}  loss {:.4}  {left:.0} s left", loss()?);
        self.width = self.width.max(line.chars().count());
        _ = write!(stderr(), "\r{line:<0$}", self.width);
        self.due = Some(Instant::now() + Duration::from_millis(100));
        Ok(())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.width > 0 {
            _ = write!(stderr(), "\r{}\r", " ".repeat(self.width));
        }
    }
}
