//! Convolutions, norms and PReLU.

use rushlight::Result;
use rushlight::nn::{self, NormOptions};

use super::{Built, layer};
use crate::args::Args;
use crate::ops::vision::{pad_mode, padded, transposed};
use crate::table::table;

table! { |a| -> Built;
    "BatchNorm1d" => layer(nn::BatchNorm1d::with(a.size("num_features")?, running(a))?);
    "BatchNorm2d" => layer(nn::BatchNorm2d::with(a.size("num_features")?, running(a))?);
    "BatchNorm3d" => layer(nn::BatchNorm3d::with(a.size("num_features")?, running(a))?);
    "Conv1d" => conv::<1, false>(a)?;
    "Conv2d" => conv::<2, false>(a)?;
    "Conv3d" => conv::<3, false>(a)?;
    "ConvTranspose1d" => conv::<1, true>(a)?;
    "ConvTranspose2d" => conv::<2, true>(a)?;
    "ConvTranspose3d" => conv::<3, true>(a)?;
    "GroupNorm" => {
        let options = norm(a, "affine");
        layer(nn::GroupNorm::with(a.size("num_groups")?, a.size("num_channels")?, options)?)
    };
    "InstanceNorm1d" => layer(nn::InstanceNorm1d::with(a.size("num_features")?, running(a))?);
    "InstanceNorm2d" => layer(nn::InstanceNorm2d::with(a.size("num_features")?, running(a))?);
    "InstanceNorm3d" => layer(nn::InstanceNorm3d::with(a.size("num_features")?, running(a))?);
    "LayerNorm" => {
        let options = norm(a, "elementwise_affine").bias(a.flag("bias"));
        layer(nn::LayerNorm::with(a.ints("normalized_shape"), options)?)
    };
    "PReLU" => layer(nn::PReLU::new(a.size("num_parameters")?)?);
    "RMSNorm" => {
        layer(nn::RMSNorm::with(a.ints("normalized_shape"), norm(a, "elementwise_affine"))?)
    };
}

fn conv<const N: usize, const TRANSPOSED: bool>(a: &Args) -> Result<Built> {
    let options = if TRANSPOSED {
        transposed(a)?
    } else {
        padded(a)?.padding_mode(pad_mode(a.text("padding_mode"), None))
    };
    let inputs = a.size("in_channels")?;
    let outputs = a.size("out_channels")?;
    let kernel = a.ints("kernel_size");
    let options = options.bias(a.flag("bias"));
    Ok(layer(nn::Conv::<N, TRANSPOSED>::with(inputs, outputs, kernel, options)?))
}

fn norm(a: &Args, affine: &str) -> NormOptions {
    NormOptions::default().eps(a.float("eps")).affine(a.flag(affine))
}

fn running(a: &Args) -> NormOptions {
    let options = norm(a, "affine").momentum(a.maybe("momentum", Args::float));
    options.track_running_stats(a.flag("track_running_stats"))
}
