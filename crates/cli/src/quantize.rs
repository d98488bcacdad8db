//! `rushlight quantize`.

use std::fs;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use rushlight::prelude::*;
use rushlight_models::{LanguageModel, Lora, Quantization, Tokenizer};
use serde_json::json;

use crate::earlier::Overwrite;
use crate::files::{has_extension, in_file};
use crate::generate::open;
use crate::output::Output;
use crate::precision::Precision;

#[derive(Args)]
pub struct Arguments {
    /// A language model: a name on the Hugging Face Hub, a folder or a GGUF file
    model: PathBuf,
    /// The file to write
    #[arg(value_name = "OUT.gguf", value_parser = gguf)]
    out: PathBuf,
    /// The formats of the matrices, as llama.cpp names them
    #[arg(long = "type", value_name = "TYPE", default_value = "q8_0")]
    #[arg(ignore_case = true, value_parser = storage())]
    storage: Storage,
    /// A LoRA to merge first, as PEFT saves it: a folder or a name on the hub
    #[arg(long, value_name = "ADAPTER")]
    lora: Option<PathBuf>,
    #[command(flatten)]
    overwrite: Overwrite,
}

#[derive(Clone, Copy)]
enum Storage {
    Blocks(Quantization),
    Floats(DType),
}

fn storage() -> impl TypedValueParser<Value = Storage> {
    let names = Quantization::ALL.iter().map(|mix| mix.name()).chain(["bf16", "f16", "f32"]);
    PossibleValuesParser::new(names).try_map(|name| match name.parse() {
        Ok(mix) => Ok(Storage::Blocks(mix)),
        Err(_) => Precision::from_str(&name, true).map(|floats| Storage::Floats(floats.into())),
    })
}

fn gguf(path: &str) -> Result<PathBuf, &'static str> {
    has_extension(path.as_ref(), "gguf").then(|| path.into()).ok_or("the name must end in .gguf")
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let Arguments { model, out, storage, lora, overwrite } = arguments;
    let files = open(&model)?;
    let tokenizer = Tokenizer::load(&files)?;
    let mut model = match storage {
        Storage::Blocks(mix) if lora.is_none() => LanguageModel::load_quantized(&files, mix)?,
        Storage::Blocks(_) => LanguageModel::load(&files)?,
        Storage::Floats(dtype) => decoded(LanguageModel::load_as(&files, dtype)?)?,
    };
    if let Some(adapter) = &lora {
        Lora::load(&mut model, &open(adapter)?)?.merge(&mut model)?;
        if let Storage::Blocks(mix) = storage {
            model.quantize(mix)?;
        }
    }
    overwrite.replace(&out, output, || model.save_gguf(&out, &tokenizer))?;
    let bytes = fs::metadata(&out).map_err(in_file(&out))?.len();
    let text = format!("Saved {}: {:.1} MiB", out.display(), bytes as f64 / f64::from(1 << 20));
    output.line(json!({"path": out.to_string_lossy(), "bytes": bytes}), text)
}

/// With no matrix left in the blocks that its file had.
fn decoded(model: LanguageModel) -> Result<LanguageModel> {
    for (_, variable) in model.state() {
        if let Some(blocks) = variable.get().quantized() {
            variable.set(&blocks.dequantize(variable.dtype())?)?;
        }
    }
    Ok(model)
}
