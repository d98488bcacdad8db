//! A bar on standard error, if that is a terminal. It is wiped when dropped.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rushlight::Result;

use crate::output::Output;

const TEMPLATE: &str = "{prefix}  {bar:24}  {pos}/{len}  {msg}  {eta} left";
/// Reading the loss waits for a GPU, so it is done no more often than anyone could read it.
const INTERVAL: Duration = Duration::from_millis(100);

pub struct Progress {
    bar: ProgressBar,
    next_update: Instant,
}

impl Progress {
    /// For `count` steps, of which `first` were done before.
    pub fn new(label: String, first: usize, count: usize, output: Output) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("a valid template");
        let length = count as u64;
        let bar = if output.silent { ProgressBar::hidden() } else { ProgressBar::new(length) };
        let bar = bar
            .with_style(style.progress_chars("━·"))
            .with_prefix(label)
            .with_position(first as u64)
            .with_finish(ProgressFinish::AndClear);
        // The steps before a resume must not count towards the pace.
        bar.tick();
        bar.reset_eta();
        Self { bar, next_update: Instant::now() }
    }

    pub fn show(&mut self, done: usize, loss: impl Fn() -> Result<f32>) -> Result<()> {
        if self.bar.is_hidden() || Instant::now() < self.next_update {
            return Ok(());
        }
        self.bar.set_position(done as u64);
        self.bar.set_message(format!("loss {:.4}", loss()?));
        self.next_update = Instant::now() + INTERVAL;
        Ok(())
    }
}
