//! Layers, activations and losses.

use rushlight::nn::{self, ConvOptions};

use crate::call::make;
use crate::types::{rush_status, rush_tensor};

fn window(stride: usize, padding: usize, dilation: usize, groups: usize) -> ConvOptions {
    ConvOptions::default().stride(stride).padding(padding).dilation(dilation).groups(groups)
}

/// `x` times the transpose of `weight`, which is [outputs, inputs], plus `bias` unless it is null.
#[unsafe(no_mangle)]
pub extern "C" fn rush_linear(
    x: rush_tensor,
    weight: rush_tensor,
    bias: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.linear(&weight.get()?, bias.optional()?.as_ref())?))
}

/// Slides `weight`, [outputs, channels / groups, width], over [batch, channels, length]. `bias` may
/// be null. The usual stride, padding, dilation and groups are 1, 0, 1 and 1.
#[unsafe(no_mangle)]
pub extern "C" fn rush_conv1d(
    x: rush_tensor,
    weight: rush_tensor,
    bias: rush_tensor,
    stride: usize,
    padding: usize,
    dilation: usize,
    groups: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    let options = || window(stride, padding, dilation, groups);
    make(out, || Ok(x.get()?.conv1d(&weight.get()?, bias.optional()?.as_ref(), options())?))
}

/// As `rush_conv1d`, over [batch, channels, height, width].
#[unsafe(no_mangle)]
pub extern "C" fn rush_conv2d(
    x: rush_tensor,
    weight: rush_tensor,
    bias: rush_tensor,
    stride: usize,
    padding: usize,
    dilation: usize,
    groups: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    let options = || window(stride, padding, dilation, groups);
    make(out, || Ok(x.get()?.conv2d(&weight.get()?, bias.optional()?.as_ref(), options())?))
}

/// The greatest in each square of `size` by `size`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_max_pool2d(
    x: rush_tensor,
    size: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.max_pool2d(size)?))
}

/// The mean of each square of `size` by `size`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_avg_pool2d(
    x: rush_tensor,
    size: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.avg_pool2d(size)?))
}

/// If `training`, zeroes each element with probability `p`, and scales up the rest.
#[unsafe(no_mangle)]
pub extern "C" fn rush_dropout(
    x: rush_tensor,
    p: f64,
    training: bool,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.dropout(p, training)?))
}

/// `max(x, 0)`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_relu(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.relu()))
}

/// `1 / (1 + exp(-x))`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_sigmoid(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.sigmoid()))
}

/// The hyperbolic tangent.
#[unsafe(no_mangle)]
pub extern "C" fn rush_tanh(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.tanh()))
}

/// The self-normalising ELU.
#[unsafe(no_mangle)]
pub extern "C" fn rush_selu(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.selu()))
}

/// `x` times the normal distribution's CDF at `x`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_gelu(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.gelu()))
}

/// `x` if it is positive, or else `alpha * (exp(x) - 1)`. The usual `alpha` is 1.
#[unsafe(no_mangle)]
pub extern "C" fn rush_elu(
    x: rush_tensor,
    alpha: f64,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.elu(alpha)))
}

/// `exp(x) / sum(exp(x))` along `dim`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_softmax(
    x: rush_tensor,
    dim: isize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.softmax(dim)?))
}

/// Its logarithm.
#[unsafe(no_mangle)]
pub extern "C" fn rush_log_softmax(
    x: rush_tensor,
    dim: isize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.log_softmax(dim)?))
}

/// The mean cross-entropy of [batch, classes] `logits`. `target` is a class for each row, as
/// integers, or else probabilities in the shape of `logits`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_cross_entropy(
    logits: rush_tensor,
    target: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(nn::cross_entropy(&logits.get()?, &target.get()?)?))
}

/// The mean over rows of `-sum(target * log(input + 1e-8))`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_cross_entropy_on_probabilities(
    input: rush_tensor,
    target: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(nn::cross_entropy_on_probabilities(&input.get()?, &target.get()?)?))
}

/// The mean squared error.
#[unsafe(no_mangle)]
pub extern "C" fn rush_mse_loss(
    input: rush_tensor,
    target: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(nn::mse_loss(&input.get()?, &target.get()?)?))
}

/// The mean absolute error, as `l1_loss`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_mae_loss(
    input: rush_tensor,
    target: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(nn::l1_loss(&input.get()?, &target.get()?)?))
}

/// The mean Huber loss: quadratic within `delta` of the target, and linear beyond.
#[unsafe(no_mangle)]
pub extern "C" fn rush_huber_loss(
    input: rush_tensor,
    target: rush_tensor,
    delta: f64,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    let options = nn::HuberOptions::default().delta(delta);
    make(out, || Ok(nn::huber_loss_with(&input.get()?, &target.get()?, options)?))
}
