//! Resizing, cropping and flipping.

use super::{resample, sides};
use crate::context::op;
use crate::data::draws::Draws;
use crate::error::ensure;
use crate::nn::{InterpolateOptions, Interpolation};
use crate::options::options;
use crate::{DType, Device, Result, Tensor};

/// Resizes floats or bytes to `[height, width]`, bilinearly and with antialiasing.
#[track_caller]
pub fn resize(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    op("image::resize", || {
        let resized = resize_unrounded(image, size)?;
        if image.dtype() == DType::U8 {
            return Tensor::map_as([&resized], DType::U8, |[value]| value + 0.5);
        }
        Ok(resized)
    })
}

/// As [`resize`], but bytes give f32 values from 0 to 255.
pub(super) fn resize_unrounded(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    sides(image)?;
    if resample::suits(image, size) {
        return resample::resize(image, size);
    }
    let image = if image.dtype() == DType::U8 { image.cast(DType::F32)? } else { image.clone() };
    let options = InterpolateOptions::default().mode(Interpolation::Bilinear).antialias(true);
    match image.rank() {
        3 => image.unsqueeze(0)?.interpolate(size, options)?.select(0, 0),
        _ => image.interpolate(size, options),
    }
}

/// Resizes so that the shorter side is `size`, keeping the proportions.
#[track_caller]
pub fn resize_shorter(image: &Tensor, size: usize) -> Result<Tensor> {
    op("image::resize_shorter", || {
        let [height, width] = sides(image)?;
        resize(image, [height, width].map(|side| side.saturating_mul(size) / height.min(width)))
    })
}

/// Cuts `[height, width]` from the middle.
#[track_caller]
pub fn center_crop(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    // A half rounds to even, as in torchvision.
    op("image::center_crop", || {
        crop(image, size, |spare| Ok(spare / 2 + usize::from(spare % 4 == 3)))
    })
}

/// Cuts `[height, width]` from a random place.
#[track_caller]
pub fn random_crop(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    op("image::random_crop", || crop(image, size, |spare| below(spare + 1)))
}

fn crop(image: &Tensor, size: [usize; 2], start: fn(usize) -> Result<usize>) -> Result<Tensor> {
    let whole @ [height, width] = sides(image)?;
    let [rows, columns] = size;
    ensure!(rows <= height && columns <= width, Shape, "cannot cut {size:?} from {whole:?}");
    image.narrow(-2, start(height - rows)?, rows)?.narrow(-1, start(width - columns)?, columns)
}

options! {
    /// The options of [`random_resized_crop_with`].
    pub struct ResizedCropOptions {
        /// The least and greatest share of the image's area to keep.
        scale: (f64, f64) = (0.08, 1.0),
        /// The least and greatest ratio of the crop's width to its height.
        ratio: (f64, f64) = (3.0 / 4.0, 4.0 / 3.0),
    }
}

/// Cuts out a part of random area and proportions, and resizes it to `[height, width]`.
#[track_caller]
pub fn random_resized_crop(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    random_resized_crop_with(image, size, ResizedCropOptions::default())
}

/// [`random_resized_crop`], with options.
#[track_caller]
pub fn random_resized_crop_with(
    image: &Tensor,
    size: [usize; 2],
    options: ResizedCropOptions,
) -> Result<Tensor> {
    op("image::random_resized_crop", || {
        let [height, width] = sides(image)?;
        let ResizedCropOptions { scale, ratio } = options;
        let mut draws = Draws::new()?;
        let fits = |&[columns, rows]: &[usize; 2]| {
            (1..=height).contains(&rows) && (1..=width).contains(&columns)
        };
        let drawn = rectangles(&mut draws, height * width, scale, ratio)?.find(fits);
        let (top, left, rows, columns) = if let Some([columns, rows]) = drawn {
            (draws.below(height - rows + 1), draws.below(width - columns + 1), rows, columns)
        } else {
            // The most of the middle that has an allowed ratio.
            let rows = rounded(width as f64 / ratio.0).clamp(1, height);
            let columns = rounded(height as f64 * ratio.1).clamp(1, width);
            ((height - rows) / 2, (width - columns) / 2, rows, columns)
        };
        resize(&image.narrow(-2, top, rows)?.narrow(-1, left, columns)?, size)
    })
}

/// Ten tries, as in torchvision, at two sides: their product is a share of `area` within `scale`,
/// and the first over the second is within `ratio`.
pub(super) fn rectangles(
    draws: &mut Draws,
    area: usize,
    scale: (f64, f64),
    ratio: (f64, f64),
) -> Result<impl Iterator<Item = [usize; 2]>> {
    let is_range = |(low, high): (f64, f64)| 0.0 <= low && low <= high && high.is_finite();
    ensure!(is_range(scale), Argument, "the scale {scale:?} is not a least and a greatest share");
    let valid = is_range(ratio) && ratio.0 > 0.0;
    ensure!(valid, Argument, "the ratio {ratio:?} is not a least and a greatest positive number");
    Ok((0..10).map(move |_| {
        let area = area as f64 * draws.between(scale);
        let ratio = libm::exp(draws.between((libm::log(ratio.0), libm::log(ratio.1))));
        [rounded((area * ratio).sqrt()), rounded((area / ratio).sqrt())]
    }))
}

fn rounded(len: f64) -> usize {
    len.round_ties_even() as usize
}

/// Mirrors left and right, half of the time.
#[doc(alias = "RandomHorizontalFlip")]
#[track_caller]
pub fn random_flip(image: &Tensor) -> Result<Tensor> {
    op("image::random_flip", || flip_by_chance(image, -1))
}

/// Mirrors top and bottom, half of the time.
#[track_caller]
pub fn random_vertical_flip(image: &Tensor) -> Result<Tensor> {
    op("image::random_vertical_flip", || flip_by_chance(image, -2))
}

fn flip_by_chance(image: &Tensor, dim: isize) -> Result<Tensor> {
    sides(image)?;
    if below(2)? == 1 { image.flip(dim) } else { Ok(image.clone()) }
}

fn below(count: usize) -> Result<usize> {
    Ok(Device::cpu().scope(|| Tensor::randint(0, count as i64, ()))?.item::<i64>()? as usize)
}
