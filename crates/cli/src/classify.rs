//! `rushlight classify`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use rushlight::data::image;
use rushlight::prelude::*;
use rushlight_models::{Entity, ImageClassifier, ImageEncoder, Prediction, Task, TextClassifier};
use serde_json::{Value, json};

use crate::generate::open;
use crate::output::Output;
use crate::refuse;

#[derive(Args)]
#[command(group(ArgGroup::new("input").required(true)))]
pub struct Arguments {
    /// A model with a head: a name on the Hugging Face Hub, or a folder
    model: PathBuf,
    /// A text, or a query or a question
    #[arg(long, value_name = "T", group = "input", allow_hyphen_values = true)]
    text: Option<String>,
    /// A second text, such as the passage to rank or to find an answer in
    #[arg(long, value_name = "T", conflicts_with = "image", allow_hyphen_values = true)]
    pair: Option<String>,
    /// A photo
    #[arg(long, value_name = "FILE", group = "input")]
    image: Option<PathBuf>,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let files = open(&arguments.model)?;
    if let Some(file) = &arguments.image {
        let photo = image::read_bytes(file)?;
        return print(&ImageClassifier::load(&files)?.classify(&[photo])?, output);
    }
    if ImageEncoder::is_in(&files)? {
        refuse!("{files} is a model of images; give it one with --image");
    }
    let classifier = TextClassifier::load(&files)?;
    let text = arguments.text.as_deref().unwrap_or_default();
    match (classifier.model().task(), arguments.pair.as_deref()) {
        (Task::SequenceClassification, None) => print(&classifier.classify(&[text])?, output),
        (Task::SequenceClassification, Some(pair)) => {
            print(&classifier.classify_pairs(&[(text, pair)])?, output)
        }
        (Task::QuestionAnswering, None) => {
            refuse!("{files} answers questions; give the passage as --pair")
        }
        (Task::QuestionAnswering, Some(passage)) => {
            let answer = classifier.answer(text, passage)?;
            let json = json!({
                "answer": answer.text,
                "score": answer.score,
                "start": answer.characters.start,
                "end": answer.characters.end,
                "logits": table(&classifier.logits(text, Some(passage))?)?,
            });
            output.line(json, format_args!("{:.4}  {}", answer.score, answer.text))
        }
        (_, Some(_)) => refuse!("{files} reads one text, and takes no --pair"),
        (Task::MaskedLm, None) => print(&classifier.fill_mask(text)?, output),
        (_, None) => print_entities(&classifier, text, output),
    }
}

fn print(predictions: &[Prediction], output: Output) -> Result<()> {
    for Prediction { logits, label, score, .. } in predictions {
        let json = json!({"logits": logits, "label": label, "score": score});
        output.line(json, format_args!("{score:.4}  {label}"))?;
    }
    Ok(())
}

fn print_entities(classifier: &TextClassifier, text: &str, output: Output) -> Result<()> {
    let mut entities = Vec::new();
    for Entity { label, score, text, characters, .. } in classifier.entities(text)? {
        output.remark(format_args!("{score:.4}  {label}  {text}"))?;
        let start = characters.start;
        let end = characters.end;
        entities.push(
            json!({"label": label, "start": start, "end": end, "score": score, "text": text}),
        );
    }
    if !output.json {
        return Ok(());
    }
    let logits = table(&classifier.logits(text, None)?)?;
    output.line(json!({"entities": entities, "logits": logits}), "")
}

/// A list for each token.
fn table(logits: &Tensor) -> Result<Value> {
    Ok(logits.to_vec::<f32>()?.chunks(logits.size(1)?).collect())
}
