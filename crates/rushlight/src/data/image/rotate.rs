//! Turning an image about its centre.

use super::sides;
use crate::context::op;
use crate::data::draws::Draws;
use crate::error::ensure;
use crate::nn::{GridSampleOptions, Interpolation};
use crate::options::options;
use crate::tensor::shape::resized;
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`rotate_with`] and [`random_rotation_with`].
    pub struct RotateOptions {
        /// `Nearest` or `Bilinear`.
        interpolation: Interpolation = Interpolation::Nearest,
        /// Whether the result grows to hold the corners, rather than keeping its size.
        expand: bool = false,
        /// The value of whatever lay outside the image.
        fill: f64 = 0.0,
    }
}

/// Turns anticlockwise by `degrees`.
#[track_caller]
pub fn rotate(image: &Tensor, degrees: f64) -> Result<Tensor> {
    rotate_with(image, degrees, RotateOptions::default())
}

/// Turns by a random angle of up to `degrees`, either way.
#[track_caller]
pub fn random_rotation(image: &Tensor, degrees: f64) -> Result<Tensor> {
    random_rotation_with(image, (-degrees, degrees), RotateOptions::default())
}

/// Turns anticlockwise by a random angle between two numbers of `degrees`.
#[track_caller]
pub fn random_rotation_with(
    image: &Tensor,
    degrees: (f64, f64),
    options: RotateOptions,
) -> Result<Tensor> {
    op("image::random_rotation", || {
        ensure!(degrees.0 <= degrees.1, Argument, "there is no angle within {degrees:?}");
        rotate_with(image, Draws::new()?.between(degrees), options)
    })
}

/// [`rotate`], with options.
#[track_caller]
pub fn rotate_with(image: &Tensor, degrees: f64, options: RotateOptions) -> Result<Tensor> {
    op("image::rotate", || {
        let [height, width] = sides(image)?;
        let mode = options.interpolation;
        ensure!(degrees.is_finite(), Argument, "cannot turn by {degrees} degrees");
        let known = matches!(mode, Interpolation::Nearest | Interpolation::Bilinear);
        ensure!(known, Argument, "cannot turn with {mode:?} interpolation");
        let fits_sideways = options.expand || height == width;
        match degrees.rem_euclid(360.0) {
            0.0 => Ok(image.clone()),
            180.0 => image.flip([-2, -1]),
            90.0 if fits_sideways => image.flip(-1)?.transpose(-2, -1),
            270.0 if fits_sideways => image.flip(-2)?.transpose(-2, -1),
            degrees => resampled(image, degrees.to_radians(), options),
        }
    })
}

fn resampled(image: &Tensor, radians: f64, options: RotateOptions) -> Result<Tensor> {
    let [height, width] = sides(image)?;
    let (sin, cos) = libm::sincos(radians);
    let [rows, columns] = if options.expand {
        [expanded(height, width, sin, cos), expanded(width, height, sin, cos)]
    } else {
        [height, width]
    };

    // Where each output pixel comes from, with the image running from -1 to 1.
    let dtype = image.dtype().widened().max(DType::F32);
    let [row, column] = Tensor::coordinates(rows, columns, image.device())?;
    let source = |across: f64, down: f64, len: usize| {
        Tensor::map_as([&row, &column], dtype, |[row, column]| {
            let x = column.cast(dtype) - (columns - 1) as f64 / 2.0;
            let y = row.cast(dtype) - (rows - 1) as f64 / 2.0;
            x * (2.0 * across / len as f64) + y * (2.0 * down / len as f64)
        })
    };
    let grid = Tensor::stack(&[source(cos, -sin, width)?, source(sin, cos, height)?], -1)?;

    // A last plane of ones comes to show how much of each pixel lay inside.
    let planes = image.cast(dtype)?.flatten(0, -3)?;
    let ones = Tensor::filled(&[1, height, width], 1.into(), dtype, image.device())?;
    let sampling = GridSampleOptions::default().mode(options.interpolation);
    let all = Tensor::cat(&[&planes, &ones], 0)?.unsqueeze(0)?;
    let all = all.grid_sample(&grid.unsqueeze(0)?, sampling)?;
    let values = all.narrow(1, 0, planes.size(0)?)?;
    let inside = all.narrow(1, -1, 1)?;
    let filled = Tensor::map_as([&values, &inside], image.dtype(), |[value, inside]| {
        let mixed = inside.eq(1).select(value, (value - options.fill) * inside + options.fill);
        if image.dtype().is_floating_point() { mixed } else { mixed.round() }
    })?;
    let rank = image.rank();
    filled.reshaped(&resized(&resized(image.shape(), rank - 2, rows), rank - 1, columns))
}

/// How many whole pixels the turned image spans, along the side that was `len`.
fn expanded(len: usize, other: usize, sin: f64, cos: f64) -> usize {
    // As in torchvision, so that an error of rounding adds no pixel.
    let settled = |edge: f64| (edge * 1e4).trunc() / 1e4;
    let centre = len as f64 / 2.0;
    let reach = (len as f64 * cos.abs() + other as f64 * sin.abs()) / 2.0;
    (settled(centre + reach).ceil() - settled(centre - reach).floor()) as usize
}
