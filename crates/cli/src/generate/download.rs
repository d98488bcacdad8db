//! A bar on standard error, if that is a terminal, for the file that is being downloaded.

use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rushlight_models::DownloadProgress;

const TEMPLATE: &str = "downloading {wide_msg} {bytes} of {total_bytes}, {bytes_per_sec}";

#[derive(Default)]
pub struct DownloadBar(Mutex<Option<ProgressBar>>);

impl DownloadBar {
    pub fn show(&self, DownloadProgress { file, done, total, .. }: DownloadProgress) {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if done >= total {
            // Dropping the bar wipes it.
            *current = None;
            return;
        }
        if current.as_ref().is_none_or(|bar| bar.message() != file) {
            let style = ProgressStyle::with_template(TEMPLATE).expect("a valid template");
            let bar = ProgressBar::new(total).with_style(style).with_message(file.to_owned());
            *current = Some(bar.with_finish(ProgressFinish::AndClear));
        }
        if let Some(bar) = &*current {
            bar.set_position(done);
        }
    }
}
