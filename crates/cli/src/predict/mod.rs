//! `rushlight predict`: reading the examples, and running the model on them.

mod pixels;
mod write;

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use rushlight::data::{Lazy, TensorDataset, image};
use rushlight::io::{Schema, Table};
use rushlight::prelude::*;

use crate::form::Form;
use crate::output::Output;
use crate::refuse;
use crate::trained::{Input, Model};

#[derive(Args)]
pub struct Arguments {
    /// The folder that `train` wrote
    #[arg(value_name = "DIR")]
    run: PathBuf,
    /// A CSV table; a picture or a folder of them; or an IDX or .npy file, or a folder of IDX files
    data: PathBuf,
    /// A table's column to copy to the output; give it once for each
    #[arg(long, value_name = "COLUMN")]
    keep: Vec<String>,
    /// Also give the probability of each class
    #[arg(long)]
    probabilities: bool,
    /// Which of a folder's IDX sets to take the test images from
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
    #[command(flatten)]
    form: Form,
}

struct Examples {
    inputs: Lazy<Tensor>,
    lines: Lines,
}

impl Examples {
    fn of_tensor(inputs: Tensor, lines: Lines) -> Result<Self> {
        Ok(Self { inputs: TensorDataset::new(inputs)?.map_batch(Ok), lines })
    }
}

/// What is written beside the predictions, and between them.
#[derive(Default)]
struct Lines {
    /// Each example's row, if they come from a table.
    rows: Vec<usize>,
    /// The rows that get an empty prediction.
    empty_rows: Vec<usize>,
    /// Columns by name, with a cell for each example.
    kept: Vec<(String, Vec<String>)>,
}

impl Lines {
    fn of(table: &Table) -> Self {
        let kept = table.kept().map(|(name, cells)| (name.into(), cells.into())).collect();
        Self { rows: table.row_numbers().into(), empty_rows: table.empty_rows().into(), kept }
    }
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let model = Model::open(&arguments.run)?;
    if arguments.probabilities && model.description.classes.is_none() {
        refuse!("this run predicts a number, so there are no --probabilities");
    }
    let Examples { inputs, lines } = Device::cpu().scope(|| read(&arguments, &model, output))?;
    if !arguments.keep.is_empty() && lines.rows.is_empty() {
        refuse!("--keep is for a table, and DATA names none");
    }

    let mut predictions = Vec::new();
    let forward = compile(|x: &Tensor| model.forward(x));
    // Decoding is most of the work for pictures.
    let is_pictures = matches!(model.description.input, Input::Pictures { .. });
    let workers = if is_pictures { rushlight::num_threads() } else { 0 };
    for batch in DataLoader::new(inputs, 256).num_workers(workers).on(Device::current()) {
        let outputs = no_grad(|| forward.call(&batch?))?;
        for scores in outputs.to_vec::<f32>()?.chunks(outputs.size(1)?) {
            if !scores.iter().all(|score| score.is_finite()) {
                refuse!("example {} has values too large for the model", predictions.len() + 1);
            }
            predictions.push(write::Prediction::new(&model, scores, arguments.probabilities));
        }
    }
    let report =
        write::Report { model: &model, lines, predictions, probabilities: arguments.probabilities };
    match report.write(output) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

fn read(arguments: &Arguments, model: &Model, output: Output) -> Result<Examples> {
    let path = &arguments.data;
    let mut options = arguments.form.options();
    for name in &arguments.keep {
        options = options.keep(name);
    }
    match (&model.description.input, &model.preparation) {
        (_, Some(preparation)) => {
            let table = Table::read_csv_with(path, preparation.csv_options(options))?;
            for note in preparation.notes(&table).iter() {
                output.warn(note);
            }
            let lines = Lines::of(&table);
            Ok(Examples { inputs: preparation.inputs(table)?, lines })
        }
        (Input::Table { schema, .. }, None) => {
            let table = Table::read_csv_with(path, options.schema(&Schema::from_json(schema)?))?;
            Examples::of_tensor(table.to_tensor()?, Lines::of(&table))
        }
        (&Input::Images { height, width, white }, _) => {
            pixels::read(path, arguments.split.as_deref(), options, model, [height, width], white)
        }
        (&Input::Pictures { height, width }, _) => pictures(path, [height, width]),
        (Input::Text { .. }, _) => {
            refuse!("this run models text; use `rushlight generate` with it")
        }
    }
}

/// One picture, or those at any depth in a folder, each named in the column `file`.
fn pictures(path: &Path, size: [usize; 2]) -> Result<Examples> {
    let files = if path.is_dir() { image::files(path)? } else { vec![path.into()] };
    if files.is_empty() {
        refuse!("{} has no pictures", path.display());
    }
    let names = files.iter().map(|file| file.display().to_string()).collect();
    let lines = Lines { kept: vec![("file".into(), names)], ..Lines::default() };
    let inputs = data::from_fn(files.len(), move |at| image::read_resized(&files[at], size));
    Ok(Examples { inputs, lines })
}
