//! Covering part of an image, or mixing it with another.

use super::geometry::rectangles;
use super::sides;
use crate::context::op;
use crate::data::draws::Draws;
use crate::error::{bail, ensure};
use crate::options::options;
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`random_erasing_with`].
    pub struct ErasingOptions {
        /// The chance of erasing anything.
        p: f64 = 0.5,
        /// The least and greatest share of the image's area to erase.
        scale: (f64, f64) = (0.02, 0.33),
        /// The least and greatest ratio of the erased part's height to its width.
        ratio: (f64, f64) = (0.3, 3.3),
        /// What to write there. `None` is standard normal noise.
        value: Option<f64> = Some(0.0),
    }
}

/// Half of the time, sets a random rectangle to 0.
#[track_caller]
pub fn random_erasing(image: &Tensor) -> Result<Tensor> {
    random_erasing_with(image, ErasingOptions::default())
}

/// [`random_erasing`], with options.
#[track_caller]
pub fn random_erasing_with(image: &Tensor, options: ErasingOptions) -> Result<Tensor> {
    op("image::random_erasing", || {
        let [height, width] = sides(image)?;
        let ErasingOptions { p, scale, ratio, value } = options;
        ensure!((0.0..=1.0).contains(&p), Argument, "the chance must be from 0 to 1, not {p}");
        ensure!(scale.1 <= 1.0, Argument, "the scale {scale:?} goes beyond the whole image");
        let mut draws = Draws::new()?;
        let fits = |&[rows, columns]: &[usize; 2]| rows < height && columns < width;
        let drawn = rectangles(&mut draws, height * width, scale, ratio)?.find(fits);
        let [rows, columns] = match drawn {
            Some(size) if draws.fraction() < p => size,
            _ => return Ok(image.clone()),
        };
        let shape = [image.size(-3)?, rows, columns];
        let patch = image.device().scope(|| match value {
            Some(value) => Tensor::full_as(shape, value, image.dtype()),
            None => Tensor::randn_as(shape, image.dtype()),
        })?;
        pasted(image, &patch, draws.below(height - rows + 1), draws.below(width - columns + 1))
    })
}

/// Mixes each image of a batch with the one before it, and their labels likewise.
///
/// The share is drawn once, from the beta distribution of `alpha`. `labels` are classes, or
/// `[batch, classes]` probabilities. The result's are probabilities, which
/// [`cross_entropy`](crate::nn::cross_entropy) takes as its target.
#[track_caller]
pub fn mixup(
    images: &Tensor,
    labels: &Tensor,
    classes: usize,
    alpha: f64,
) -> Result<(Tensor, Tensor)> {
    op("image::mixup", || {
        let labels = probabilities(images, labels, classes)?;
        images.expect_float()?;
        let share = share(&mut Draws::new()?, alpha)?;
        Ok((mixed(images, share)?, mixed(&labels, share)?))
    })
}

/// As [`mixup`], but each image gets a rectangle of the one before it, and its label goes by area.
#[track_caller]
pub fn cutmix(
    images: &Tensor,
    labels: &Tensor,
    classes: usize,
    alpha: f64,
) -> Result<(Tensor, Tensor)> {
    op("image::cutmix", || {
        let labels = probabilities(images, labels, classes)?;
        let [height, width] = sides(images)?;
        let mut draws = Draws::new()?;
        let reach = (1.0 - share(&mut draws, alpha)?).sqrt() / 2.0;
        let [(top, rows), (left, columns)] = [height, width].map(|len| {
            let centre = draws.below(len);
            let reach = (reach * len as f64) as usize;
            let start = centre.saturating_sub(reach);
            (start, (centre + reach).min(len) - start)
        });
        let patch = images.narrow(-2, top, rows)?.narrow(-1, left, columns)?.roll(1, 0)?;
        let kept = 1.0 - (rows * columns) as f64 / (height * width) as f64;
        Ok((pasted(images, &patch, top, left)?, mixed(&labels, kept)?))
    })
}

fn pasted(image: &Tensor, patch: &Tensor, top: usize, left: usize) -> Result<Tensor> {
    let rows = patch.size(-2)?;
    let columns = patch.size(-1)?;
    let band = image.narrow(-2, top, rows)?;
    let patch = patch.expand_as(&band.narrow(-1, left, columns)?)?;
    image.slice_scatter(&band.slice_scatter(&patch, -1, left..left + columns)?, -2, top..top + rows)
}

fn probabilities(images: &Tensor, labels: &Tensor, classes: usize) -> Result<Tensor> {
    let &[count, _, _, _] = images.shape() else {
        bail!(Shape, "expected a batch of images, not {:?}; use `map_batch`", images.shape())
    };
    match *labels.shape() {
        [rows] if rows == count => labels.one_hot(classes)?.cast(DType::F32),
        [rows, columns] if (rows, columns) == (count, classes) => labels
            .cast(if labels.dtype().is_floating_point() { labels.dtype() } else { DType::F32 }),
        ref found => {
            bail!(Shape, "expected labels of [{count}] or [{count}, {classes}], not {found:?}")
        }
    }
}

fn share(draws: &mut Draws, alpha: f64) -> Result<f64> {
    ensure!(alpha > 0.0 && alpha.is_finite(), Argument, "alpha must be positive, not {alpha}");
    Ok(draws.beta(alpha))
}

/// This `share` of each row, and the rest from the row before.
fn mixed(batch: &Tensor, share: f64) -> Result<Tensor> {
    let [mixed] = Tensor::zip_map([batch, &batch.roll(1, 0)?], |[own, before]| {
        [own * share + before * (1.0 - share)]
    })?;
    Ok(mixed)
}
