//! Grey images from files of numbers.

use std::path::Path;

use rushlight::io::{CsvOptions, Table, load_tensor};
use rushlight::prelude::*;

use super::{Examples, Lines};
use crate::files::{has_extension, in_file};
use crate::refuse;
use crate::trained::Model;

/// No pixel is further than this many deviations above the training set's mean.
const BRIGHTEST: f64 = 8.0;

/// Each is `[1, height, width]`, scaled as in training.
pub fn read(
    path: &Path,
    split: Option<&str>,
    options: CsvOptions,
    model: &Model,
    sides: [usize; 2],
    white: u8,
) -> Result<Examples> {
    let [height, width] = sides;
    let pixels = sides[0] * sides[1];
    let is = |extension| has_extension(path, extension);
    let mut lines = Lines::default();
    let images = if let Some(split) = split {
        data::idx_split(path, split)?[1].all()?.0
    } else if path.is_dir() {
        data::idx_folder(path)?[1].all()?.0
    } else if is("csv") || is("tsv") || is("txt") {
        let mut table = Table::read_csv_with(path, options)?;
        lines = Lines::of(&table);
        let kept = lines.kept.iter().map(|(name, _)| name.as_str());
        for name in ["digit", "label", "class", "target"].into_iter().chain(kept) {
            _ = table.remove(name);
        }
        if let Some(text) = table.columns().iter().find(|column| column.categories().is_some()) {
            refuse!("the column {:?} holds text, and the model takes pixels", text.name());
        }
        scaled(&table.to_tensor()?, false, white, model).map_err(in_file(path))?
    } else {
        let stored = load_tensor(path)?;
        let is_float = stored.dtype().is_floating_point();
        scaled(&stored.to(DType::F32)?, is_float, white, model).map_err(in_file(path))?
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
    Examples::of_tensor(images.reshape([count, 1, height, width])?, lines)
}

/// Pixels run up to 1 or up to `white`, and a file's type does not always say which.
fn scaled(pixels: &Tensor, is_float: bool, white: u8, model: &Model) -> Result<Tensor> {
    let training = match &model.input {
        Some(training) if pixels.numel() > 0 => training,
        _ => return Ok(pixels.clone()),
    };
    let mean = training.mean.get().item::<f64>()?;
    let deviation = training.std.get().item::<f64>()?;
    let most = pixels.max()?.item::<f64>()?;
    let plausible = (mean + BRIGHTEST * deviation).max(1.0);
    // Only bytes are scaled for training.
    let trained_unscaled = mean > 1.0;
    if most <= 1.0 || trained_unscaled || (is_float && most <= plausible) {
        return Ok(pixels.clone());
    }
    if most / f64::from(white) > plausible {
        refuse!("its pixels go up to {most}, and the model takes 0 to {white}, or 0 to 1");
    }
    pixels.try_div(f64::from(white))
}
