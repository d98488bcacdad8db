//! From pixels to a sequence of patches, after a class token.

use rushlight::nn::{Conv2d, ConvOptions, InterpolateOptions, Interpolation};
use rushlight::prelude::*;
use serde_json::Value;

use crate::config::{Config, within};
use crate::error::{bail, ensure};
use crate::labels::widened;

const MAX_SIDE: usize = 1 << 14;

#[derive(Clone, Debug, Module)]
pub(crate) struct Patches {
    #[module(flatten)]
    projection: Conv2d,
    /// The rows and columns of patches that have learned positions.
    #[module(skip)]
    grid: [usize; 2],
}

impl Patches {
    pub fn new(config: &Config, has_bias: bool) -> Result<Self> {
        let image = sides(config, "image_size")?;
        let patch = sides(config, "patch_size")?;
        let grid = [image[0] / patch[0], image[1] / patch[1]];
        ensure!(!grid.contains(&0), Format, "`patch_size` is larger than `image_size`");
        let options = ConvOptions::default().stride(patch).bias(has_bias);
        let channels = config.size("num_channels")?;
        let projection = Conv2d::with(channels, config.size("hidden_size")?, patch, options)?;
        Ok(Self { projection, grid })
    }

    /// How many learned positions there are, with the class token's.
    pub fn positions(&self) -> usize {
        1 + self.grid[0] * self.grid[1]
    }

    /// `[batch, 1 + patches, width]`, given a `[width]` class token and `[positions, width]`
    /// positions.
    pub fn forward(&self, pixels: &Tensor, class: &Tensor, positions: &Tensor) -> Result<Tensor> {
        if pixels.rank() != 4 || !pixels.dtype().is_floating_point() {
            bail!(
                Shape,
                "expected prepared images, as [batch, channels, height, width] floats, not {:?} {}",
                pixels.shape(),
                pixels.dtype()
            );
        }
        let patches = self.projection.forward(&pixels.to(self.projection.weight.dtype())?)?;
        let [batch, width, rows, columns] = patches.sizes()?;
        let class = class.to(patches.dtype())?.expand([batch, 1, width])?;
        let tokens = Tensor::cat(&[class, patches.flatten(2, 3)?.transpose(1, 2)?], 1)?;
        tokens.try_add(self.stretched(positions, [rows, columns])?)
    }

    /// The positions for an image of another size than the model learned on.
    fn stretched(&self, positions: &Tensor, grid: [usize; 2]) -> Result<Tensor> {
        if grid == self.grid {
            return Ok(positions.clone());
        }
        let plane = widened(&positions.i(1..)?)?.t()?.unflatten(1, self.grid)?.unsqueeze(0)?;
        let options = InterpolateOptions::default().mode(Interpolation::Bicubic);
        let patches = plane.interpolate(grid, options)?.squeeze(0)?.flatten(1, 2)?.t()?;
        Tensor::cat(&[positions.i(..1)?, patches.to(positions.dtype())?], 0)
    }
}

/// A height and a width, or one number for both.
fn sides(config: &Config, key: &str) -> Result<[usize; 2]> {
    let [height, width] = match config.value(key) {
        Some(Value::Array(_)) => config.get(key)?,
        _ => [config.get(key)?; 2],
    };
    Ok([within(key, height, MAX_SIDE)?, within(key, width, MAX_SIDE)?])
}
