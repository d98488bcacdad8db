//! `rushlight train`: its settings, which come from the flags, an earlier checkpoint, or the data.

mod folder;
mod lock;
mod plot;
mod progress;
mod source;
mod training;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use folder::Folder;
use rushlight::ErrorKind;
use rushlight::distributed::World;
use rushlight::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;
use source::{Columns, Source};

use crate::earlier::Overwrite;
use crate::files::has_extension;
use crate::output::Output;
use crate::ranks::Sharding;
use crate::trained::{Description, Input};
use crate::{DecimalMark, refuse, seconds};

#[derive(Args)]
pub struct Arguments {
    /// A folder of IDX files, a CSV table or a .txt file [default: the built-in digits]
    data: Option<PathBuf>,
    /// The table's column to predict [default: the last]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    decimal: DecimalMark,
    /// Passes over the data [default: by its size]
    #[arg(long, value_name = "N")]
    epochs: Option<NonZeroUsize>,
    /// Examples in a step, over all ranks [default: by the data's size]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// The highest learning rate [default: 0.002]
    #[arg(long, value_name = "X", value_parser = rate)]
    lr: Option<f64>,
    /// Settles the split, the first weights and the order of examples [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The folder for the model, the checkpoint and the plot
    #[arg(long, value_name = "DIR", default_value = "run")]
    out: PathBuf,
    /// Go on from the folder's checkpoint, or start if there is none
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    overwrite: Overwrite,
    /// How often to save a checkpoint within an epoch, besides at its end
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    checkpoint_every: Duration,
    #[command(flatten)]
    sharding: Sharding,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let positive = |rate: &f64| rate.is_finite() && *rate > 0.0;
    text.parse().ok().filter(positive).ok_or("expected a number above 0")
}

/// What a checkpoint holds besides tensors.
#[derive(Serialize, Deserialize)]
struct Record {
    description: Description,
    data_checksum: u32,
    #[serde(flatten)]
    columns: Columns,
    epochs: usize,
    batch_size: usize,
    lr: f64,
    seed: u64,
    history: Vec<Epoch>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Epoch {
    epoch: usize,
    loss: f32,
    test_loss: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    test_accuracy: Option<f64>,
    /// In the target's own units.
    #[serde(skip_serializing_if = "Option::is_none")]
    test_rmse: Option<f32>,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let world = World::init()?;
    let (folder, earlier) = Folder::open(&world, &arguments, output)?;
    let old = earlier.as_ref();
    let seed = arguments.seed.or(old.map(|old| old.seed)).unwrap_or(0);
    let columns = old.map_or(arguments.columns.clone(), |old| arguments.columns.or(&old.columns));
    let source = Device::cpu().scope(|| read(&arguments, old, &columns, seed))?;
    for column in &source.identifiers {
        output.warn(format_args!(
            "most rows have a text of their own in {column:?}, and `predict` will refuse new ones; consider --ignore {column:?}"
        ));
    }

    let examples = source.train.len();
    let (usual_batch, most_epochs) = match source.description.input {
        Input::Images { .. } => (if examples > 10_000 { 64 } else { 32 }, 25),
        Input::Table { .. } => (if examples > 50_000 { 256 } else { 32 }, 100),
        Input::Text { .. } => (16, 30),
    };
    let batch_size = arguments.batch_size.map(usize::from);
    let batch_size = batch_size.or(old.map(|old| old.batch_size)).unwrap_or(usual_batch);
    let usual_epochs = (2000 / examples.div_ceil(batch_size)).clamp(3, most_epochs);
    let epochs = arguments.epochs.map(usize::from).or(old.map(|old| old.epochs));
    let mut record = Record {
        description: source.description.clone(),
        data_checksum: source.checksum()?,
        columns,
        epochs: epochs.unwrap_or(usual_epochs),
        batch_size,
        lr: arguments.lr.or(old.map(|old| old.lr)).unwrap_or(0.002),
        seed,
        history: Vec::new(),
    };
    if let Some(earlier) = earlier {
        record.continue_from(earlier, &arguments.out)?;
    }
    training::train(&source, record, &folder, &arguments, output)
}

fn read(
    arguments: &Arguments,
    earlier: Option<&Record>,
    columns: &Columns,
    seed: u64,
) -> Result<Source> {
    let for_table = arguments.target.is_some() || *columns != Columns::default();
    let earlier_target = earlier
        .filter(|old| matches!(old.description.input, Input::Table { .. }))
        .map(|old| old.description.target.as_str());
    let target = arguments.target.as_deref().or(earlier_target);
    match arguments.data.as_deref() {
        // Spreadsheets save tab-separated tables as .txt.
        Some(path)
            if !path.is_dir() && (for_table || target.is_some() || !has_extension(path, "txt")) =>
        {
            match Source::table(path, arguments.decimal.options(), target, columns, seed) {
                Err(error)
                    if error.kind() == ErrorKind::Format
                        && !["csv", "tsv", "txt"].iter().any(|kind| has_extension(path, kind)) =>
                {
                    refuse!(
                        "{}; DATA must be an uncompressed table, a .txt file or a folder",
                        error.message()
                    )
                }
                source => source,
            }
        }
        _ if for_table => {
            refuse!(
                "--target, --task, --ignore and --categorical are for a table, and DATA names none"
            )
        }
        Some(folder) if folder.is_dir() => Source::idx_folder(folder),
        Some(text) => Source::text(text),
        None => Source::digits(seed),
    }
}

impl Record {
    /// Takes over the history of a run with the same settings. Only the epochs may differ.
    fn continue_from(&mut self, earlier: Self, folder: &Path) -> Result<()> {
        let (folder, remedy) = (folder.display(), "leave out --resume to start again");
        for (flag, old, new) in [
            ("--batch-size", json!(earlier.batch_size), json!(self.batch_size)),
            ("--lr", json!(earlier.lr), json!(self.lr)),
            ("--seed", json!(earlier.seed), json!(self.seed)),
        ] {
            if old != new {
                refuse!("the run in {folder} has {flag} {old}, not {new}; {remedy}");
            }
        }
        if earlier.description != self.description || earlier.data_checksum != self.data_checksum {
            refuse!("the run in {folder} has other data, or another target; {remedy}");
        }
        let (done, wanted) = (earlier.history.len(), self.epochs);
        if done > wanted {
            refuse!("the run in {folder} has done {done} epochs, more than {wanted}; {remedy}");
        }
        self.history = earlier.history;
        Ok(())
    }
}
