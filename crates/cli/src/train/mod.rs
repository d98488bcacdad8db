//! `rushlight train`: its settings, which come from the flags, an earlier checkpoint, or the data.

mod datasets;
mod folder;
mod lock;
mod plot;
mod progress;
mod report;
mod score;
mod training;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use datasets::{Columns, ImageFlags, TrainingData};
use folder::Folder;
use rushlight::ErrorKind;
use rushlight::distributed::World;
use rushlight::prelude::*;
use score::Epoch;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::earlier::Overwrite;
use crate::files::has_extension;
use crate::form::Form;
use crate::output::Output;
use crate::ranks::Sharding;
use crate::trained::{Description, Input};
use crate::{refuse, seconds};

#[derive(Args)]
pub struct Arguments {
    /// A folder of pictures or of IDX files, a CSV table or a .txt file [default: the built-in digits]
    data: Option<PathBuf>,
    /// The table's column to predict [default: the last]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    form: Form,
    #[command(flatten)]
    images: ImageFlags,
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
    #[serde(default)]
    form: Form,
    #[serde(default)]
    images: ImageFlags,
    epochs: usize,
    batch_size: usize,
    lr: f64,
    seed: u64,
    history: Vec<Epoch>,
}

const USUAL_LR: f64 = 0.002;
const MIN_EPOCHS: usize = 3;

/// How long a run is when no flag says.
struct Schedule {
    batch_size: usize,
    /// The epochs are as many as make about this many steps.
    steps: usize,
    max_epochs: usize,
}

impl Schedule {
    fn usual(input: &Input, examples: usize) -> Self {
        // Small data needs small batches to make enough steps. Large data is quicker in large ones.
        match input {
            Input::Images { .. } | Input::Pictures { .. } => {
                let batch_size = if examples > 10_000 { 64 } else { 32 };
                Self { batch_size, steps: 2000, max_epochs: 25 }
            }
            Input::Table { .. } => {
                let batch_size = if examples > 50_000 { 256 } else { 32 };
                Self { batch_size, steps: 6000, max_epochs: 100 }
            }
            Input::Text { .. } => Self { batch_size: 16, steps: 2000, max_epochs: 30 },
        }
    }
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let world = World::init()?;
    let (folder, earlier) = Folder::open(&world, &arguments, output)?;
    let old = earlier.as_ref();
    let seed = arguments.seed.or(old.map(|old| old.seed)).unwrap_or(0);
    let columns = old.map_or(arguments.columns.clone(), |old| arguments.columns.or(&old.columns));
    let form = arguments.form.or(old.map(|old| old.form).unwrap_or_default());
    let images = old.map_or(arguments.images.clone(), |old| arguments.images.or(&old.images));
    let dataset = Device::cpu().scope(|| read(&arguments, old, &columns, form, &images, seed))?;
    images.expect_use_for(&dataset.description.input)?;

    let examples = dataset.train.len();
    let usual = Schedule::usual(&dataset.description.input, examples);
    let batch_size = arguments.batch_size.map(usize::from);
    let batch_size = batch_size.or(old.map(|old| old.batch_size)).unwrap_or(usual.batch_size);
    let steps_per_epoch = examples.div_ceil(batch_size);
    let usual_epochs = (usual.steps / steps_per_epoch).clamp(MIN_EPOCHS, usual.max_epochs);
    let epochs = arguments.epochs.map(usize::from).or(old.map(|old| old.epochs));
    let mut record = Record {
        description: dataset.description.clone(),
        data_checksum: dataset.checksum,
        columns,
        form,
        images,
        epochs: epochs.unwrap_or(usual_epochs),
        batch_size,
        lr: arguments.lr.or(old.map(|old| old.lr)).unwrap_or(USUAL_LR),
        seed,
        history: Vec::new(),
    };
    if let Some(earlier) = earlier {
        record.continue_from(earlier, &arguments.out)?;
    }
    training::train(dataset, record, &folder, &arguments, output)
}

fn read(
    arguments: &Arguments,
    earlier: Option<&Record>,
    columns: &Columns,
    form: Form,
    images: &ImageFlags,
    seed: u64,
) -> Result<TrainingData> {
    let for_table = arguments.target.is_some()
        || *columns != Columns::default()
        || form.header
        || form.no_header;
    let earlier_target = earlier
        .filter(|old| matches!(old.description.input, Input::Table { .. }))
        .map(|old| old.description.target.as_str());
    let target = arguments.target.as_deref().or(earlier_target);
    match arguments.data.as_deref() {
        // Spreadsheets save tab-separated tables as .txt.
        Some(path)
            if !path.is_dir() && (for_table || target.is_some() || !has_extension(path, "txt")) =>
        {
            let mut options = form.options();
            if let Some(target) = target {
                options = options.target(target);
            }
            let dataset = if let Some(old) = earlier
                && let Input::Table { schema, preparation: None, .. } = &old.description.input
            {
                old.expect_same_columns(target, columns, &arguments.out)?;
                TrainingData::unprepared_table(path, options, &old.description, schema, seed)
            } else {
                TrainingData::table(path, options, columns, seed)
            };
            let is_named_as_table =
                ["csv", "tsv", "txt"].iter().any(|kind| has_extension(path, kind));
            match dataset {
                Err(error) if error.kind() == ErrorKind::Format && !is_named_as_table => refuse!(
                    "{}; DATA must be an uncompressed table, a .txt file or a folder",
                    error.message()
                ),
                dataset => dataset,
            }
        }
        _ if for_table => {
            refuse!(
                "--target, --task, --ignore, --categorical and --no-header are for a table, and DATA names none"
            )
        }
        Some(folder) if folder.is_dir() => TrainingData::folder(folder, images, seed),
        _ if images.has_split() => {
            refuse!("--split is for a folder of IDX files, and DATA names none")
        }
        Some(text) => TrainingData::text(text),
        None => TrainingData::digits(seed),
    }
}

impl Record {
    /// The results of the epoch whose weights are saved.
    fn best(&self) -> Option<&Epoch> {
        self.history.get(self.history.last()?.best_epoch?.checked_sub(1)?)
    }

    /// A run of version 1 is read by its own description, so flags that differ would go unnoticed.
    fn expect_same_columns(
        &self,
        target: Option<&str>,
        columns: &Columns,
        folder: &Path,
    ) -> Result<()> {
        let letters = |name: &str| name.to_lowercase().replace([' ', '_', '-'], "");
        if *columns != self.columns
            || target.map(letters) != Some(letters(&self.description.target))
        {
            let folder = folder.display();
            refuse!(
                "the run in {folder} has other columns, or another target; leave out --resume to start again"
            );
        }
        Ok(())
    }

    /// Takes over the history of a run with the same settings. Only the epochs may differ.
    fn continue_from(&mut self, earlier: Self, folder: &Path) -> Result<()> {
        let folder = folder.display();
        let remedy = "leave out --resume to start again";
        for (flag, old, new) in [
            ("--batch-size", json!(earlier.batch_size), json!(self.batch_size)),
            ("--lr", json!(earlier.lr), json!(self.lr)),
            ("--seed", json!(earlier.seed), json!(self.seed)),
        ] {
            if old != new {
                refuse!("the run in {folder} has {flag} {old}, not {new}; {remedy}");
            }
        }
        if earlier.images != self.images {
            refuse!("the run in {folder} has other flags for its images; {remedy}");
        }
        if earlier.description != self.description || earlier.data_checksum != self.data_checksum {
            refuse!("the run in {folder} has other data, or another target; {remedy}");
        }
        let done = earlier.history.len();
        let wanted = self.epochs;
        if done > wanted {
            refuse!("the run in {folder} has done {done} epochs, more than {wanted}; {remedy}");
        }
        self.history = earlier.history;
        Ok(())
    }
}
