//! How a classifier's images are resized, cropped and normalised.

use rushlight::nn::{InterpolateOptions, Interpolation};
use rushlight::prelude::*;

use crate::config::{Config, within};
use crate::error::{bail, ensure};

/// An image is scaled by its shorter side, so a thin strip would grow without bound.
const MAX_ASPECT: usize = 100;

#[derive(Clone, Copy, Debug)]
pub(super) struct Preparation {
    side: usize,
    /// The part of the shorter side that is kept.
    crop: f64,
    mode: Interpolation,
    mean: [f32; 3],
    std: [f32; 3],
}

impl Default for Preparation {
    /// ImageNet's usual one.
    fn default() -> Self {
        let (mean, std) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
        Self { side: 224, crop: 0.875, mode: Interpolation::Bilinear, mean, std }
    }
}

impl Preparation {
    /// From timm's `pretrained_cfg`, or a `preprocessor_config.json`.
    pub fn read(settings: &Config) -> Result<Self> {
        const PILLOW_BICUBIC: u8 = 3;
        let usual = Self::default();
        let size = settings.0.get("size").map(|size| size.get("shortest_edge").unwrap_or(size));
        let side = size.and_then(|it| it.as_u64()).map_or(usual.side, |it| it as usize);
        let [_, side, _] = settings.or("input_size", [3, side, side])?;
        let crop = settings.or("crop_pct", usual.crop)?;
        ensure!((0.25..=1.0).contains(&crop), Format, "`crop_pct` is {crop}, not 0.25 to 1");
        let cubic = settings.text_or("interpolation", "")? == "bicubic"
            || settings.or("resample", 0)? == PILLOW_BICUBIC;
        Ok(Self {
            side: within("input_size", side, 4096)?,
            crop,
            mode: if cubic { Interpolation::Bicubic } else { usual.mode },
            mean: settings.or("mean", settings.or("image_mean", usual.mean)?)?,
            std: settings.or("std", settings.or("image_std", usual.std)?)?,
        })
    }

    /// From `[3, height, width]` to a batch of one.
    pub fn apply(&self, image: &Tensor) -> Result<Tensor> {
        let (&Self { side, crop, mode, mean, std }, shape) = (self, image.shape());
        let &[3, height @ (1..), width @ (1..)] = shape else {
            bail!(Shape, "expected an image of [3, height, width], not {shape:?}")
        };
        let is_strip = height.max(width) / height.min(width) > MAX_ASPECT;
        ensure!(!is_strip, Shape, "one side of {shape:?} is over {MAX_ASPECT} times the other");
        let shorter = (side as f64 / crop) as usize;
        let size = [height, width].map(|it| it * shorter / height.min(width));
        let options = InterpolateOptions::default().mode(mode).antialias(true);
        let resized = image.unsqueeze(0)?.interpolate(size, options)?.clamp(0, 1)?;
        let margin = |size: usize| ((size - side) as f64 / 2.0).round_ties_even() as usize;
        let middle = resized.narrow(2, margin(size[0]), side)?.narrow(3, margin(size[1]), side)?;
        let column = |values: [f32; 3]| Tensor::from_slice(&values, [3, 1, 1])?.to(image.device());
        middle.try_sub(column(mean)?)?.try_div(column(std)?)
    }
}
