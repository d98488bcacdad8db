//! What `train` tells its user before, during and after the epochs.

use rushlight::prelude::*;

use super::Record;
use super::datasets::TrainingData;
use super::score::{Baseline, Epoch};
use crate::output::Output;
use crate::trained::{Input, Model};

/// The network, and what its examples are.
fn nouns(input: &Input) -> (&'static str, &'static str) {
    match input {
        Input::Images { .. } | Input::Pictures { .. } => ("a CNN", "images"),
        Input::Table { .. } => ("an MLP", "rows"),
        Input::Text { .. } => ("a GPT", "passages"),
    }
}

pub fn introduction(
    dataset: &TrainingData,
    model: &Model,
    record: &Record,
    output: Output,
) -> Result<()> {
    for note in &dataset.notes {
        output.note(note);
    }
    let (network, examples) = nouns(&dataset.description.input);
    let target = &dataset.description.target;
    let goal = match &dataset.description.classes {
        Some(classes) => format!("{target:?}, one of {} classes", classes.len()),
        None => format!("the number {target:?}"),
    };
    let parameters = model.parameter_count();
    let train = dataset.train.len();
    let test = dataset.test.len();
    let resumed = match record.history.len() {
        0 => String::new(),
        done => format!(" Epochs done already: {done} of {}.", record.epochs),
    };
    output.remark(format_args!(
        "Training {network} of {parameters} parameters on {} to predict {goal}.\n\
         There are {train} {examples} to train on, and {test} to test.{resumed}",
        Device::current()
    ))
}

pub fn epoch(result: Epoch, epochs: usize, output: Output) -> Result<()> {
    // Through text, so that an f32 keeps its own few digits.
    let json = serde_json::to_string(&result).and_then(|text| serde_json::from_str(&text));
    let Epoch { epoch, loss, test_loss, .. } = result;
    let width = epochs.to_string().len();
    let quality = result.quality();
    output.line(
        json.unwrap_or_default(),
        format_args!(
            "epoch {epoch:>width$}/{epochs}  loss {loss:.4}  test loss {test_loss:.4}  {quality}"
        ),
    )
}

pub fn conclusion(dataset: &TrainingData, record: &Record, output: Output) -> Result<()> {
    let Some(best) = record.best() else { return Ok(()) };
    let epoch = best.epoch;
    let quality = best.quality();
    let count = dataset.test.len();
    let (_, examples) = nouns(&dataset.description.input);
    output.remark(format_args!(
        "The best was epoch {epoch}, by its loss on the {count} test {examples}, so their score may \
         flatter it: {quality}."
    ))?;
    let Some(Baseline { guess, score, is_beaten }) = best.baseline() else { return Ok(()) };
    if is_beaten {
        return output.remark(format_args!("Always predicting {guess} scores {score}."));
    }
    output.warn(format_args!(
        "the model is no better than always predicting {guess}, which scores {score}"
    ));
    Ok(())
}
