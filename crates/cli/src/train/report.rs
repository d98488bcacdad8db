//! What `train` tells its user before, during and after the epochs.

use rushlight::prelude::*;

use super::Record;
use super::score::Epoch;
use super::source::Source;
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

pub fn introduction(source: &Source, model: &Model, record: &Record, output: Output) -> Result<()> {
    source.notes.iter().for_each(|note| output.note(note));
    let (network, examples) = nouns(&source.description.input);
    let target = &source.description.target;
    let goal = match &source.description.classes {
        Some(classes) => format!("{target:?}, one of {} classes", classes.len()),
        None => format!("the number {target:?}"),
    };
    let (parameters, train, test) =
        (model.parameter_count(), source.train.len(), source.test.len());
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
    let (width, quality) = (epochs.to_string().len(), result.quality());
    output.line(
        json.unwrap_or_default(),
        format_args!(
            "epoch {epoch:>width$}/{epochs}  loss {loss:.4}  test loss {test_loss:.4}  {quality}"
        ),
    )
}

pub fn conclusion(source: &Source, record: &Record, output: Output) -> Result<()> {
    let Some(best) = record.best() else { return Ok(()) };
    let (epoch, quality) = (best.epoch, best.quality());
    let (count, (_, examples)) = (source.test.len(), nouns(&source.description.input));
    output.remark(format_args!(
        "The best was epoch {epoch}, by its loss on the {count} test {examples}, so their score may \
         flatter it: {quality}."
    ))?;
    match best.baseline() {
        Some((guess, score, true)) => {
            output.remark(format_args!("Always predicting {guess} scores {score}."))
        }
        Some((guess, score, false)) => {
            output.warn(format_args!(
                "the model is no better than always predicting {guess}, which scores {score}"
            ));
            Ok(())
        }
        None => Ok(()),
    }
}
