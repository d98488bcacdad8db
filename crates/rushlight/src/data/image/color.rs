//! Changes to each pixel's values. Those of colour take floats from 0 to 1, in one channel or in
//! three, and keep them there.

use super::sides;
use crate::context::op;
use crate::data::draws::{Draws, permutation};
use crate::error::ensure;
use crate::options::options;
use crate::{DType, Device, Expr, Keep, Result, Tensor};

/// From bytes to f32 values from 0 to 1. Floats stay as they are.
#[doc(alias = "ToDtype")]
#[track_caller]
pub fn to_float(image: &Tensor) -> Result<Tensor> {
    op("image::to_float", || {
        if image.dtype() != DType::U8 {
            return image.expect_float().map(|()| image.clone());
        }
        Tensor::map_as([image], DType::F32, |[byte]| byte.cast(DType::F32) / 255.0)
    })
}

/// `(image - mean) / std`, with a value of each for each channel.
#[track_caller]
pub fn normalize<const N: usize>(image: &Tensor, mean: [f64; N], std: [f64; N]) -> Result<Tensor> {
    op("image::normalize", || {
        sides(image)?;
        image.expect_float()?;
        let channels = image.size(-3)?;
        ensure!(channels == N, Shape, "the image has {channels} channels, and the mean {N}");
        ensure!(!std.contains(&0.0), Argument, "a deviation is zero");
        let column = |values: &[f64]| {
            Device::cpu()
                .scope(|| Tensor::from_slice(values, [N, 1, 1]))?
                .cast(image.dtype())?
                .moved(image.device())
        };
        let inputs = [&planar(image)?, &column(&mean)?, &column(&std)?];
        Tensor::map_as(inputs, image.dtype(), |[value, mean, std]| (value - mean) / std)
    })
}

options! {
    /// How far [`color_jitter`] may go.
    pub struct ColorJitterOptions {
        /// The factor of [`adjust_brightness`] is within this of 1, and not negative.
        brightness: f64 = 0.0,
        /// The same for [`adjust_contrast`].
        contrast: f64 = 0.0,
        /// The same for [`adjust_saturation`].
        saturation: f64 = 0.0,
        /// The shift of [`adjust_hue`] is within this of 0. At most 0.5.
        hue: f64 = 0.0,
    }
}

/// Changes brightness, contrast, saturation and hue by random amounts, in a random order.
#[track_caller]
pub fn color_jitter(image: &Tensor, options: ColorJitterOptions) -> Result<Tensor> {
    type Adjust = fn(&Tensor, f64) -> Result<Tensor>;
    op("image::color_jitter", || {
        let ColorJitterOptions { brightness, contrast, saturation, hue } = options;
        is_colored(image)?;
        [brightness, contrast, saturation].into_iter().try_for_each(check_factor)?;
        ensure!((0.0..=0.5).contains(&hue), Argument, "the hue must be from 0 to 0.5, not {hue}");
        let around_one = |spread: f64| ((1.0 - spread).max(0.0), 1.0 + spread);
        let changes: [(Adjust, (f64, f64)); 4] = [
            (adjust_brightness, around_one(brightness)),
            (adjust_contrast, around_one(contrast)),
            (adjust_saturation, around_one(saturation)),
            (adjust_hue, (-hue, hue)),
        ];
        let mut draws = Draws::new()?;
        let mut image = image.clone();
        for index in permutation(changes.len(), draws.bits())? {
            let (adjust, range) = changes[index];
            if range.0 < range.1 {
                image = adjust(&image, draws.between(range))?;
            }
        }
        Ok(image)
    })
}

/// Multiplies by `factor`: 0 gives black.
#[track_caller]
pub fn adjust_brightness(image: &Tensor, factor: f64) -> Result<Tensor> {
    op("image::adjust_brightness", || {
        is_colored(image)?;
        check_factor(factor)?;
        let [adjusted] = Tensor::zip_map([image], |[value]| [bounded(value * factor)])?;
        Ok(adjusted)
    })
}

/// Multiplies the distance from the image's mean grey by `factor`.
#[track_caller]
pub fn adjust_contrast(image: &Tensor, factor: f64) -> Result<Tensor> {
    op("image::adjust_contrast", || {
        blend(image, &rgb_to_grayscale(image)?.mean(Keep([-3, -2, -1]))?, factor)
    })
}

/// Multiplies each pixel's distance from its own grey by `factor`.
#[track_caller]
pub fn adjust_saturation(image: &Tensor, factor: f64) -> Result<Tensor> {
    op("image::adjust_saturation", || {
        check_factor(factor)?;
        if !is_colored(image)? {
            return Ok(image.clone());
        }
        blend(image, &rgb_to_grayscale(image)?, factor)
    })
}

/// Turns each hue by `shift` of the whole colour wheel, from -0.5 to 0.5.
#[track_caller]
pub fn adjust_hue(image: &Tensor, shift: f64) -> Result<Tensor> {
    op("image::adjust_hue", || {
        ensure!(shift.abs() <= 0.5, Argument, "the shift must be from -0.5 to 0.5, not {shift}");
        if !is_colored(image)? {
            return Ok(image.clone());
        }
        let turned = Tensor::zip_map(channels(image)?.each_ref(), |[red, green, blue]| {
            let value = red.maximum(green).maximum(blue);
            let chroma = value - red.minimum(green).minimum(blue);
            // Hues are in sixths of the wheel, from red through green at 2 and blue at 4.
            let not_red = value.eq(green).select(blue - red + 2 * chroma, red - green + 4 * chroma);
            let scaled = value.eq(red).select(green - blue, not_red);
            let hue = scaled / chroma.eq(0).select(1, chroma) + 6.0 * shift;
            [5, 3, 1].map(|offset| {
                let along = hue + offset;
                let along = along - (along * (1.0 / 6.0)).floor() * 6;
                bounded(value - chroma * bounded(along.minimum(4 - along)))
            })
        })?;
        Tensor::cat(&turned, -3)
    })
}

/// One channel, of luma.
#[track_caller]
pub fn rgb_to_grayscale(image: &Tensor) -> Result<Tensor> {
    op("image::rgb_to_grayscale", || {
        if !is_colored(image)? {
            return Ok(image.clone());
        }
        let [luma] = Tensor::zip_map(channels(image)?.each_ref(), |[red, green, blue]| {
            [red * 0.2989 + green * 0.587 + blue * 0.114]
        })?;
        Ok(luma)
    })
}

/// Whether it has three channels, and not one. Anything else is an error.
fn is_colored(image: &Tensor) -> Result<bool> {
    sides(image)?;
    image.expect_float()?;
    let count = image.size(-3)?;
    ensure!(count == 1 || count == 3, Shape, "expected 1 or 3 channels, not {count}");
    Ok(count == 3)
}

/// Kernels are several times faster on whole planes than on every third value.
fn planar(image: &Tensor) -> Result<Tensor> {
    let step = image.layout().strides[image.rank() - 1];
    if step.abs() == 1 { Ok(image.clone()) } else { image.packed() }
}

fn channels(image: &Tensor) -> Result<[Tensor; 3]> {
    let planes = planar(image)?;
    Ok([planes.narrow(-3, 0, 1)?, planes.narrow(-3, 1, 1)?, planes.narrow(-3, 2, 1)?])
}

fn check_factor(factor: f64) -> Result<()> {
    ensure!(factor >= 0.0 && factor.is_finite(), Argument, "expected 0 or more, not {factor}");
    Ok(())
}

fn blend(image: &Tensor, grey: &Tensor, factor: f64) -> Result<Tensor> {
    check_factor(factor)?;
    let [blended] = Tensor::zip_map([&planar(image)?, grey], |[value, grey]| {
        [bounded(value * factor + grey * (1.0 - factor))]
    })?;
    Ok(blended)
}

fn bounded(value: Expr<'_>) -> Expr<'_> {
    value.maximum(0).minimum(1)
}
