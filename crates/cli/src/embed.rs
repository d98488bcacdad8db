//! `rushlight embed`.

use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use rushlight::data::image;
use rushlight::prelude::*;
use rushlight_models::{ImageEncoder, Pretrained, SentenceEncoder, Tokenizer};
use serde_json::{Value, json};

use crate::generate::open;
use crate::output::Output;
use crate::refuse;

/// The inputs that are read before any is answered. More lines sort better by length, and photos
/// take far more memory.
const LINES: usize = 4096;
const PHOTOS: usize = 16;

#[derive(Args)]
pub struct Arguments {
    /// A text encoder, an image model or a CLIP: a name on the Hugging Face Hub, or a folder
    model: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// Put the model's prompt of this name, such as `query`, before each text
    #[arg(long, value_name = "NAME", conflicts_with = "image")]
    prompt_name: Option<String>,
}

/// The texts and the images, in the order that they were given.
struct Inputs(Vec<Input>);

enum Input {
    Text(String),
    Image(PathBuf),
}

enum Model {
    Sentences(Box<SentenceEncoder>, Option<String>),
    /// With a tokenizer, if it is a CLIP that is given texts.
    Images(Box<ImageEncoder>, Option<Box<Tokenizer>>),
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let Inputs(inputs) = arguments.inputs;
    let has_texts = inputs.is_empty() || inputs.iter().any(|input| input.text().is_some());
    let has_images = inputs.iter().any(|input| input.text().is_none());
    let files = open(&arguments.model)?;
    let model = if has_images || ImageEncoder::is_in(&files)? {
        if arguments.prompt_name.is_some() {
            refuse!("{files} is a model of images, and has no prompts");
        }
        Model::for_images(&files, has_texts)?
    } else {
        Model::Sentences(Box::new(SentenceEncoder::load(&files)?), arguments.prompt_name)
    };
    if inputs.is_empty() {
        return embed_lines(&model, output);
    }
    for alike in inputs.chunk_by(|one, next| one.text().is_some() == next.text().is_some()) {
        let texts: Vec<_> = alike.iter().filter_map(Input::text).collect();
        if !texts.is_empty() {
            print(&model.texts(&texts)?, output)?;
        } else if let Model::Images(encoder, _) = &model {
            for some in alike.chunks(PHOTOS) {
                let photos = some.iter().filter_map(Input::file).map(image::read_bytes);
                print(&encoder.encode(&photos.collect::<Result<Vec<_>>>()?)?, output)?;
            }
        }
    }
    Ok(())
}

fn embed_lines(model: &Model, output: Output) -> Result<()> {
    let at_once = if io::stdin().is_terminal() { 1 } else { LINES };
    let mut lines = io::stdin().lock().lines().enumerate().peekable();
    while lines.peek().is_some() {
        let mut texts = Vec::new();
        for (index, line) in lines.by_ref().take(at_once) {
            match line {
                Ok(text) => texts.push(text),
                Err(why) => refuse!("line {} of standard input: {why}", index + 1),
            }
        }
        let texts: Vec<_> = texts.iter().map(|text| text.trim_start_matches('\u{feff}')).collect();
        print(&model.texts(&texts)?, output)?;
    }
    Ok(())
}

fn print(embeddings: &Tensor, output: Output) -> Result<()> {
    for row in embeddings.to_vec::<f32>()?.chunks(embeddings.size(1)?) {
        if output.json {
            output.line(json!({"embedding": row}), "")?;
        } else {
            output.line(Value::Null, Vec::from_iter(row.iter().map(f32::to_string)).join(" "))?;
        }
    }
    Ok(())
}

impl Model {
    fn for_images(files: &Pretrained, has_texts: bool) -> Result<Self> {
        let encoder = Box::new(ImageEncoder::load(files)?);
        if !has_texts {
            return Ok(Self::Images(encoder, None));
        }
        if encoder.clip().is_none() {
            refuse!("{files} reads no text; give it images, each with --image");
        }
        Ok(Self::Images(encoder, Some(Box::new(Tokenizer::load(files)?))))
    }

    fn texts(&self, texts: &[&str]) -> Result<Tensor> {
        match self {
            Self::Sentences(encoder, None) => encoder.encode(texts),
            Self::Sentences(encoder, Some(prompt)) => encoder.encode_with_prompt(texts, prompt),
            Self::Images(encoder, tokenizer) => match (encoder.clip(), tokenizer) {
                (Some(clip), Some(tokenizer)) => clip.encode_texts(tokenizer, texts),
                _ => refuse!("the model reads no text"),
            },
        }
    }
}

impl Input {
    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    fn file(&self) -> Option<&PathBuf> {
        if let Self::Image(file) = self { Some(file) } else { None }
    }
}

// The derive would give two lists, and lose how they were interleaved.
impl Args for Inputs {
    fn augment_args(command: Command) -> Command {
        let repeated = |name| Arg::new(name).long(name).action(ArgAction::Append);
        let text = repeated("text").value_name("T").allow_hyphen_values(true);
        let image = repeated("image").value_name("FILE").value_parser(value_parser!(PathBuf));
        command
            .arg(text.help("A text to embed [default: each line of standard input]"))
            .arg(image.help("An image to embed"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Inputs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let texts = matches.get_many("text").into_iter().flatten().cloned().map(Input::Text);
        let images = matches.get_many("image").into_iter().flatten().cloned().map(Input::Image);
        let mut inputs: Vec<_> =
            places("text").zip(texts).chain(places("image").zip(images)).collect();
        inputs.sort_by_key(|&(place, _)| place);
        Ok(Self(inputs.into_iter().map(|(_, input)| input).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|inputs| *self = inputs)
    }
}
