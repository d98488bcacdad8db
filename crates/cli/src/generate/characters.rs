//! Generating with a character GPT from `rushlight train`. Its context is only a line or so long,
//! so it reads the end of the text so far, however long that is.

use std::path::Path;

use rushlight::io::{TensorFile, normalize_text};
use rushlight::prelude::*;
use rushlight_models::GenerateOptions;

use super::{Arguments, Job};
use crate::files::has_extension;
use crate::output::Output;
use crate::refuse;
use crate::trained::{Input, Model, VERSION_KEY};

/// So small a model, taken greedily, soon repeats itself.
const TEMPERATURE: f64 = 0.8;

pub fn is_run(path: &Path) -> bool {
    let is_described = path.join("config.json").exists() || has_extension(path, "gguf");
    !is_described && TensorFile::open(path).is_ok_and(|file| file.value(VERSION_KEY).is_some())
}

pub fn run(
    Arguments { samples, flags, .. }: &Arguments,
    texts: &[String],
    output: Output,
) -> Result<()> {
    let model = Model::open(&flags.model)?;
    let name = flags.model.display();
    let Input::Text { context } = model.description.input else {
        refuse!("{name} was not trained on text; use `rushlight predict`");
    };
    let Some(classes) = &model.description.classes else { refuse!("{name} has no alphabet") };
    if flags.lora.is_some() {
        refuse!("{name} is a trained run, which takes no LoRA");
    }
    model.to(DType::from(flags.dtype))?;

    let alphabet: Vec<_> = classes.iter().map(|class| class.as_str().unwrap_or_default()).collect();
    let id = |letter: char| {
        let position = alphabet.iter().position(|class| class.chars().eq([letter]))?;
        Some(position as u32)
    };
    let encode = |text: &String| match &*normalize_text(text) {
        "" => Ok(vec![id('\n').unwrap_or(0)]),
        text => match text.chars().find(|&letter| id(letter).is_none()) {
            Some(stray) => refuse!("the prompt has {stray:?}, which the training text did not"),
            None => Ok(text.chars().filter_map(id).collect()),
        },
    };
    let prompts = texts.iter().map(encode).collect::<Result<Vec<_>>>()?;

    let forward = compile(|ids: &Tensor| model.forward(ids));
    let mut predictor = |sequences: &[Vec<u32>]| {
        let next = |sequence: &Vec<u32>| {
            let recent = &sequence[sequence.len().saturating_sub(context)..];
            let mut ids: Vec<_> = recent.iter().map(|&id| i64::from(id)).collect();
            // What follows a position cannot change it, and one length needs only one plan.
            ids.resize(context, 0);
            forward.call(&Tensor::from_slice(&ids, [1, context])?)?.select(1, recent.len() - 1)
        };
        Tensor::cat(&sequences.iter().map(next).collect::<Result<Vec<_>>>()?, 0)
    };
    let letters: Vec<String> = alphabet.iter().map(|&letter| letter.into()).collect();
    let spell = move |tokens: &[u32]| {
        Ok(tokens.iter().map(|&id| &*letters[id as usize]).collect::<String>())
    };
    let options =
        &flags.over(GenerateOptions::default().temperature(TEMPERATURE), *samples, &spell);
    let job = Job { echoes: texts, prompts: &prompts, sources: &prompts, options, output };
    job.run(&mut predictor, &spell).map(drop)
}
