//! `rushlight predict`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use rushlight::data::TensorDataset;
use rushlight::io::{CsvOptions, CsvWriter, Schema, Table, load_tensor};
use rushlight::prelude::*;
use serde_json::{Value, json};

use crate::files::has_extension;
use crate::output::Output;
use crate::trained::{Input, Model};
use crate::{DecimalMark, refuse};

#[derive(Args)]
pub struct Arguments {
    /// The folder that `train` wrote
    #[arg(value_name = "DIR")]
    run: PathBuf,
    /// A CSV table; or for images also an IDX or .npy file, or a folder of IDX files
    data: PathBuf,
    #[command(flatten)]
    decimal: DecimalMark,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let model = Model::open(&arguments.run)?;
    let (path, options) = (&arguments.data, arguments.decimal.options());
    let rows = Device::cpu().scope(|| match &model.description.input {
        Input::Table { schema, .. } => {
            Table::read_csv_with(path, options.schema(&Schema::from_json(schema)?))?.to_tensor()
        }
        &Input::Images { height, width, white } => images(path, options, [height, width], white),
        Input::Text { .. } => refuse!("this run models text; use `rushlight generate` with it"),
    })?;

    let (mut predictions, forward) = (Vec::new(), compile(|x: &Tensor| model.forward(x)));
    for batch in DataLoader::new(TensorDataset::new(rows)?, 256).on(Device::current()) {
        let outputs = no_grad(|| forward.call(&batch?))?;
        for row in outputs.to_vec::<f32>()?.chunks(outputs.size(1)?) {
            if !row.iter().all(|value| value.is_finite()) {
                refuse!("example {} has values too large for the model", predictions.len() + 1);
            }
            let best = (0..row.len()).fold(0, |best, i| if row[i] > row[best] { i } else { best });
            predictions.push(match &model.description.classes {
                Some(classes) => classes[best].clone(),
                // Through text, so that an f32 keeps its own few digits.
                None => row[0].to_string().parse::<f64>().ok().into(),
            });
        }
    }
    match write(&predictions, output) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// `[count, 1, height, width]`, scaled as in training.
fn images(path: &Path, options: CsvOptions, sides: [usize; 2], white: u8) -> Result<Tensor> {
    let ([height, width], pixels) = (sides, sides[0] * sides[1]);
    let is = |extension| has_extension(path, extension);
    let images = if path.is_dir() {
        data::idx_folder(path)?[1].all()?.0
    } else if is("csv") || is("tsv") || is("txt") {
        let mut table = Table::read_csv_with(path, options)?;
        ["digit", "label", "class", "target"].iter().for_each(|name| _ = table.remove(name));
        if let Some(text) = table.columns().iter().find(|it| it.categories().is_some()) {
            refuse!("the column {:?} holds text, and the model takes pixels", text.name());
        }
        table.to_tensor()?.try_div(f64::from(white))?
    } else {
        let stored = load_tensor(path)?;
        let unit = if stored.dtype().is_floating_point() { 1 } else { white };
        stored.to(DType::F32)?.try_div(f64::from(unit))?
    };
    let count = match *images.shape() {
        [count, h, w] | [count, 1, h, w] if [h, w] == sides => count,
        [count, all] if all == pixels => count,
        [h, w] if [h, w] == sides => 1,
        ref shape => refuse!(
            "{} holds {shape:?}, and the model takes images of {height} by {width}, or rows of \
             {pixels} pixels",
            path.display()
        ),
    };
    images.reshape([count, 1, height, width])
}

fn write(predictions: &[Value], output: Output) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if output.json {
        predictions.iter().try_for_each(|it| writeln!(out, "{}", json!({ "prediction": it })))?;
        return out.flush();
    }
    let mut table = CsvWriter::new(out);
    table.row(["prediction"])?;
    for prediction in predictions {
        table.row([prediction.as_str().map_or_else(|| prediction.to_string(), String::from)])?;
    }
    table.finish()
}
