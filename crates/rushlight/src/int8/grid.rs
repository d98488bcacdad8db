//! The evenly spaced numbers that bytes stand for.

use super::numbers::all_but;
use crate::{DType, Keep, Result, Tensor};

/// The steps between the least byte and the greatest.
pub(super) const STEPS: f64 = 255.0;
/// Weights are symmetric, so they leave out -128.
pub(super) const GREATEST_WEIGHT: i64 = 127;

/// Byte `q` stands for `(q - zero) · scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Grid {
    pub scale: f64,
    pub zero: u8,
}

/// A u8 tensor, and what it stands for.
#[derive(Clone)]
pub(super) struct Bytes {
    pub tensor: Tensor,
    pub grid: Grid,
}

impl Grid {
    /// The finest grid over a range. Zero is always on it, since padding must be exact.
    pub fn over([low, high]: [f64; 2]) -> Self {
        let low = low.min(0.0);
        let high = high.max(0.0);
        let scale = (high - low) / STEPS;
        // What was zero in every sample may have any grid.
        if scale < f64::from(f32::MIN_POSITIVE) {
            return Self { scale: 1.0 / STEPS, zero: 0 };
        }
        Self { scale, zero: (0.5 - low / scale) as u8 }
    }

    pub fn range(self) -> [f64; 2] {
        [0.0, STEPS].map(|byte| (byte - f64::from(self.zero)) * self.scale)
    }

    /// The nearest bytes to some floats. No product is added to anything, so a C compiler that fuses
    /// multiplies with adds still gets the same bytes.
    pub fn quantize(self, floats: &Tensor) -> Result<Bytes> {
        let zero = i64::from(self.zero);
        let tensor = Tensor::map_as([floats], DType::U8, |[x]| {
            let steps = (x * (1.0 / self.scale)).round();
            steps.maximum(-zero).minimum(STEPS as i64 - zero).cast(DType::I64) + zero
        })?;
        Ok(Bytes { tensor, grid: self })
    }
}

/// The distance between the int8 values of each channel of a weight, ready to broadcast against it.
pub(super) fn weight_scales(weight: &Tensor, channel: usize) -> Result<Tensor> {
    let greatest = weight.abs().amax(Keep(&all_but(weight, channel)[..]))?;
    // A channel of zeros takes the layer's scale, so that its bias is in units like the others'.
    let [scales] = Tensor::zip_map([&greatest, &greatest.max()?], |[own, layer]| {
        [own.gt(0).select(own, layer.gt(0).select(layer, 1)) / GREATEST_WEIGHT]
    })?;
    Ok(scales)
}
