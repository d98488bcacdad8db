//! Initial weights, as `torch.nn.init` draws them. Each function gives a new f32 tensor, or zeros
//! that cost nothing inside [`uninitialized`](super::uninitialized).
//!
//! ```
//! # use rushlight::prelude::*;
//! let layer = nn::Linear::new(64, 10)?;
//! layer.weight.set(&nn::init::xavier_uniform(layer.weight.shape(), 1.0)?)?;
//! # Ok::<(), rushlight::Error>(())
//! ```

use core::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use crate::context::{self, op};
use crate::error::{bail, ensure};
use crate::tensor::shape::sizes;
use crate::{Expr, IntoShape, Result, Tensor};

/// The gain that suits a following ReLU. A linear map or a sigmoid takes 1.
pub const RELU_GAIN: f64 = SQRT_2;
/// The gain that suits a following tanh.
pub const TANH_GAIN: f64 = 5.0 / 3.0;

/// The gain that suits a following leaky ReLU.
pub fn leaky_relu_gain(negative_slope: f64) -> f64 {
    libm::sqrt(2.0 / (1.0 + negative_slope * negative_slope))
}

/// Which variance Kaiming's scheme keeps steady from layer to layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fan {
    /// That of the activations.
    #[default]
    In,
    /// That of the gradients.
    Out,
}

/// Uniform between `low` and `high`.
#[track_caller]
pub fn uniform(shape: impl IntoShape, low: f64, high: f64) -> Result<Tensor> {
    op("init::uniform", || {
        let valid = low <= high && (high - low).is_finite();
        ensure!(valid, Argument, "cannot draw uniformly from {low} to {high}");
        drawn(&shape, |shape| Ok(Tensor::rand(shape)?.map(|x| x * (high - low) + low)))
    })
}

/// Normal, with standard deviation `std`.
#[track_caller]
pub fn normal(shape: impl IntoShape, mean: f64, std: f64) -> Result<Tensor> {
    op("init::normal", || {
        ensure!(std >= 0.0, Argument, "the deviation must not be negative, but is {std}");
        drawn(&shape, |shape| Ok(Tensor::randn(shape)?.map(|x| x * std + mean)))
    })
}

/// Normal, given that each value lies between `low` and `high`.
#[track_caller]
pub fn trunc_normal(
    shape: impl IntoShape,
    mean: f64,
    std: f64,
    low: f64,
    high: f64,
) -> Result<Tensor> {
    op("init::trunc_normal", || {
        ensure!(std > 0.0, Argument, "the deviation must be positive, not {std}");
        ensure!(low <= high, Argument, "cannot truncate from {low} to {high}");
        let [from, to] = [low, high].map(|bound| libm::erf((bound - mean) / (std * SQRT_2)));
        drawn(&shape, |shape| {
            Ok(Tensor::rand(shape)?.map(|x| {
                let x = inverse_erf(x * (to - from) + from) * (std * SQRT_2) + mean;
                x.maximum(low).minimum(high)
            }))
        })
    })
}

/// Uniform within `±1 / sqrt(fan_in)`: what PyTorch's linear, convolutional and recurrent layers
/// start from, for weights and biases alike.
#[track_caller]
pub fn fan_in_uniform(shape: impl IntoShape, fan_in: usize) -> Result<Tensor> {
    let bound = if fan_in == 0 { 0.0 } else { 1.0 / libm::sqrt(fan_in as f64) };
    op("init::fan_in_uniform", || uniform(shape, -bound, bound))
}

/// Glorot's scheme: uniform, with deviation `gain · sqrt(2 / (fan_in + fan_out))`.
#[track_caller]
pub fn xavier_uniform(shape: impl IntoShape, gain: f64) -> Result<Tensor> {
    op("init::xavier_uniform", || centered_uniform(&shape, deviation(&shape, gain, None)?))
}

/// As [`xavier_uniform`], but normal.
#[track_caller]
pub fn xavier_normal(shape: impl IntoShape, gain: f64) -> Result<Tensor> {
    op("init::xavier_normal", || normal(&shape, 0.0, deviation(&shape, gain, None)?))
}

/// He's scheme: uniform, with deviation `gain / sqrt(fan)`. PyTorch's default is [`RELU_GAIN`].
#[track_caller]
pub fn kaiming_uniform(shape: impl IntoShape, gain: f64, fan: Fan) -> Result<Tensor> {
    op("init::kaiming_uniform", || centered_uniform(&shape, deviation(&shape, gain, Some(fan))?))
}

/// As [`kaiming_uniform`], but normal.
#[track_caller]
pub fn kaiming_normal(shape: impl IntoShape, gain: f64, fan: Fan) -> Result<Tensor> {
    op("init::kaiming_normal", || normal(&shape, 0.0, deviation(&shape, gain, Some(fan))?))
}

/// A random matrix with orthonormal rows, or columns if those are fewer, times `gain`. Dimensions
/// after the first count as one.
#[track_caller]
pub fn orthogonal(shape: impl IntoShape, gain: f64) -> Result<Tensor> {
    op("init::orthogonal", || {
        fans(&shape)?;
        drawn(&shape, |shape| {
            let rows = shape[0];
            let columns = shape[1..].iter().product::<usize>();
            let count = rows.min(columns);
            let len = rows.max(columns);
            let mut vectors = Tensor::randn([count, len])?.to_vec::<f64>()?;
            orthonormalize(&mut vectors, len.max(1));
            let values = crate::host::collect(vectors.iter().map(|x| (x * gain) as f32))?;
            let matrix = Tensor::from_slice(&values, [count, len])?;
            matrix.transposed(0, usize::from(rows > columns)).reshaped(shape)?.packed()
        })
    })
}

/// Whether weights are about to be loaded, so that none need be drawn.
pub(super) fn is_skipped() -> bool {
    context::with(|context| context.uninitialized)
}

fn drawn(shape: &dyn IntoShape, draw: impl FnOnce(&[usize]) -> Result<Tensor>) -> Result<Tensor> {
    let shape = sizes(&shape.signed_sizes())?;
    let values = if is_skipped() { Tensor::zeros(&shape[..]) } else { draw(&shape) }?;
    values.check().map(|()| values)
}

fn centered_uniform(shape: &dyn IntoShape, deviation: f64) -> Result<Tensor> {
    let bound = deviation * libm::sqrt(3.0);
    uniform(shape, -bound, bound)
}

/// The inputs to each output, and the outputs from each input, of a weight.
fn fans(shape: &dyn IntoShape) -> Result<[f64; 2]> {
    match &sizes(&shape.signed_sizes())?[..] {
        [outputs, inputs, window @ ..] => {
            Ok([inputs, outputs].map(|size| (size * window.iter().product::<usize>()) as f64))
        }
        shape => bail!(Shape, "expected a weight of two or more dimensions, not {shape:?}"),
    }
}

/// The deviation for one fan, or for the mean of both.
fn deviation(shape: &dyn IntoShape, gain: f64, fan: Option<Fan>) -> Result<f64> {
    let fan = match (fan, fans(shape)?) {
        (Some(Fan::In), [fan, _]) | (Some(Fan::Out), [_, fan]) => fan,
        (None, [inputs, outputs]) => (inputs + outputs) / 2.0,
    };
    Ok(if fan == 0.0 { 0.0 } else { gain / libm::sqrt(fan) })
}

/// Winitzki's estimate, good to three figures, and a step of Newton's method.
fn inverse_erf(y: Expr<'_>) -> Expr<'_> {
    const SHAPE: f64 = 0.147;
    const EDGE: f64 = 1.0 - f32::EPSILON as f64;
    let y = y.maximum(-EDGE).minimum(EDGE);
    let log = (-y * y).log1p();
    let offset = log * 0.5 + 2.0 / (PI * SHAPE);
    let x = ((offset * offset - log / SHAPE).sqrt() - offset).relu().sqrt() * y.sign();
    x - (x.erf() - y) * (x * x).exp() / FRAC_2_SQRT_PI
}

/// Gram and Schmidt's process, on consecutive vectors of `len` values.
fn orthonormalize(vectors: &mut [f64], len: usize) {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    for start in (0..vectors.len()).step_by(len) {
        let (done, rest) = vectors.split_at_mut(start);
        let vector = &mut rest[..len];
        for earlier in done.chunks(len) {
            let overlap = dot(earlier, vector);
            for (x, earlier) in vector.iter_mut().zip(earlier) {
                *x -= overlap * earlier;
            }
        }
        let length = libm::sqrt(dot(vector, vector));
        for x in vector.iter_mut() {
            *x /= length;
        }
    }
}
