//! `rushlight inspect` and `rushlight convert`.

use std::path::{Path, PathBuf};

use rushlight::io::{self, TensorFile};
use rushlight::{Error, Result};
use serde_json::json;

use crate::earlier::Overwrite;
use crate::output::Output;

/// How much of a metadata value is shown. A vocabulary would fill many screens.
const SHOWN: usize = 100;

pub fn inspect(path: &Path, output: Output) -> Result<()> {
    let file = TensorFile::open(path)?;
    let width = file.tensors().map(|tensor| tensor.name().len()).max().unwrap_or(0).min(SHOWN);
    let mut elements = 0u128;
    let mut bytes = 0u128;
    for tensor in file.tensors() {
        let name = tensor.name();
        let dtype = tensor.stored_type();
        let shape = tensor.shape();
        elements += shape.iter().fold(1u64, |all, &size| all.saturating_mul(size as u64)) as u128;
        bytes += tensor.stored_size() as u128;
        let json = json!({ "name": name, "dtype": dtype, "shape": shape });
        let text = format!("{:<width$}  {:<6}  {shape:?}", plain(name), plain(dtype));
        output.line(json, text)?;
    }
    let format = file.format();
    let count = file.tensors().len();
    let totals = format!("{count} tensors, {elements} elements, {bytes} bytes");
    output.remark(format_args!("\n{format}: {totals}"))?;
    for (key, value) in file.metadata() {
        let mut text = value.to_string();
        if let Some((end, _)) = text.char_indices().nth(SHOWN) {
            let items = value.as_list().map(|items| format!(" ({} items)", items.len()));
            text = format!("{}…{}", &text[..end], items.unwrap_or_default());
        }
        output.remark(format_args!("{} = {}", plain(key), plain(&text)))?;
    }
    Ok(())
}

/// A file's text, with nothing that a terminal would act on.
pub fn plain(text: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars() {
        if letter.is_control() {
            shown.extend(letter.escape_debug());
        } else {
            shown.push(letter);
        }
    }
    shown
}

pub fn convert(from: &Path, to: &Path, overwrite: Overwrite, output: Output) -> Result<()> {
    overwrite.replace(to, output, || io::convert(from, to))?;
    output.remark(format_args!("Saved {}", to.display()))
}

/// Adds the file's name to an error.
pub fn in_file<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| {
        let error = error.into();
        Error::new(error.kind(), format_args!("{}: {}", path.display(), error.message()))
    }
}

/// In any letter case.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// Refuses a name that promises some other format.
pub fn safetensors(path: &str) -> Result<PathBuf, &'static str> {
    let named = path.to_ascii_lowercase().ends_with(".safetensors");
    if named { Ok(path.into()) } else { Err("the name must end in .safetensors") }
}
