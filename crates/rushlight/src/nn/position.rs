//! Telling a model where each token stands, by a fixed table.

use crate::context::op;
use crate::tensor::shape::check_size;
use crate::{DType, Device, Result, Tensor};

/// The fixed table of the original Transformer, in f32: for each of `positions`, `width` features
/// that are by turns the sine and cosine of `position / 10000^(2i / width)`.
///
/// ```
/// # use rushlight::prelude::*;
/// let table = nn::sinusoidal_positions(&Tensor::arange(10)?, 4)?;
/// assert_eq!(table.select(0, 0)?.to_vec::<f32>()?, [0.0, 1.0, 0.0, 1.0]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn sinusoidal_positions(positions: &Tensor, width: usize) -> Result<Tensor> {
    op("sinusoidal_positions", || {
        check_size(&[width])?;
        let features = Tensor::positions(width, Device::cpu())?;
        let frequencies = Tensor::map_as([&features], DType::F32, |[feature]| {
            let exponent = (feature - feature % 2).cast(DType::F64) / width;
            (exponent * -libm::log(10_000.0)).exp()
        })?;
        let device = positions.device();
        let inputs =
            [&positions.unsqueeze(-1)?, &frequencies.moved(device)?, &features.moved(device)?];
        Tensor::map_as(inputs, DType::F32, |[position, frequency, feature]| {
            let angle = position.cast(DType::F32) * frequency;
            (feature % 2).eq(0).select(angle.sin(), angle.cos())
        })
    })
}
