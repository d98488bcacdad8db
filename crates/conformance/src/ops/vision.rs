//! Convolution, pooling, norms, padding and resampling.

use rushlight::nn::{
    ConvOptions, GridPadding, GridSampleOptions, InterpolateOptions, Interpolation, NormOptions,
    PadMode, PoolOptions,
};
use rushlight::{Result, Tensor, Variable};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "adaptive_avg_pool1d" => a.input().adaptive_avg_pool1d(a.ints("output_size"))?;
    "adaptive_avg_pool2d" => a.input().adaptive_avg_pool2d(a.ints("output_size"))?;
    "adaptive_avg_pool3d" => a.input().adaptive_avg_pool3d(a.ints("output_size"))?;
    "adaptive_max_pool1d" => a.input().adaptive_max_pool1d(a.ints("output_size"))?;
    "adaptive_max_pool2d" => a.input().adaptive_max_pool2d(a.ints("output_size"))?;
    "avg_pool1d" => a.input().avg_pool1d_with(a.ints("kernel_size"), average(a))?;
    "avg_pool2d" => a.input().avg_pool2d_with(a.ints("kernel_size"), divided(a))?;
    "avg_pool3d" => a.input().avg_pool3d_with(a.ints("kernel_size"), divided(a))?;
    "batch_norm" => running(a, Tensor::batch_norm, "training")?;
    "conv1d" => convolve(a, Tensor::conv1d, padded(a)?)?;
    "conv1d.same" => convolve(a, Tensor::conv1d, grouped(a)?.same())?;
    "conv2d" => convolve(a, Tensor::conv2d, padded(a)?)?;
    "conv2d.same" => convolve(a, Tensor::conv2d, grouped(a)?.same())?;
    "conv3d" => convolve(a, Tensor::conv3d, padded(a)?)?;
    "conv3d.same" => convolve(a, Tensor::conv3d, grouped(a)?.same())?;
    "conv_transpose1d" => convolve(a, Tensor::conv_transpose1d, transposed(a)?)?;
    "conv_transpose2d" => convolve(a, Tensor::conv_transpose2d, transposed(a)?)?;
    "conv_transpose3d" => convolve(a, Tensor::conv_transpose3d, transposed(a)?)?;
    "grid_sample" => a.input().grid_sample(a.tensor("grid"), sampling(a))?;
    "group_norm" => {
        a.input().group_norm(a.size("num_groups")?, weight(a), bias(a), a.float("eps"))?
    };
    "instance_norm" => running(a, Tensor::instance_norm, "use_input_stats")?;
    "interpolate" => a.input().interpolate(a.ints("size"), resizing(a))?;
    "interpolate.scale_factor" => a.input().interpolate_by(&a.floats("scale_factor"), resizing(a))?;
    "layer_norm" => {
        a.input().layer_norm(a.ints("normalized_shape"), weight(a), bias(a), a.float("eps"))?
    };
    "max_pool1d" => a.input().max_pool1d_with(a.ints("kernel_size"), dilated(a))?;
    "max_pool2d" => a.input().max_pool2d_with(a.ints("kernel_size"), dilated(a))?;
    "max_pool2d.indices" => a.input().max_pool2d_with_indices(a.ints("kernel_size"), dilated(a))?;
    "max_pool3d" => a.input().max_pool3d_with(a.ints("kernel_size"), dilated(a))?;
    "pad" => {
        a.input().pad_with(a.ints("pad"), pad_mode(a.text("mode"), a.maybe("value", Args::float)))?
    };
    "pixel_shuffle" => a.input().pixel_shuffle(a.size("upscale_factor")?)?;
    "pixel_unshuffle" => a.input().pixel_unshuffle(a.size("downscale_factor")?)?;
    "rms_norm" => a.input().rms_norm(a.ints("normalized_shape"), weight(a), a.float("eps"))?;
    "unfold.im2col" => {
        a.input().im2col(a.ints("kernel_size"), sliding(a).padding(a.ints("padding")))?
    };
}

fn weight<'a>(a: &'a Args) -> Option<&'a Tensor> {
    a.maybe("weight", Args::tensor)
}

fn bias<'a>(a: &'a Args) -> Option<&'a Tensor> {
    a.maybe("bias", Args::tensor)
}

type Maybe<'a> = Option<&'a Tensor>;
type Convolution = fn(&Tensor, &Tensor, Maybe, ConvOptions) -> Result<Tensor>;
type Norm =
    fn(&Tensor, Option<(&Variable, &Variable)>, Maybe, Maybe, NormOptions) -> Result<Tensor>;

fn convolve(a: &Args, op: Convolution, options: ConvOptions) -> Result<Tensor> {
    op(a.input(), a.tensor("weight"), bias(a), options)
}

fn sliding(a: &Args) -> ConvOptions {
    ConvOptions::default().stride(a.ints("stride")).dilation(a.ints("dilation"))
}

fn grouped(a: &Args) -> Result<ConvOptions> {
    Ok(sliding(a).groups(a.size("groups")?))
}

pub fn padded(a: &Args) -> Result<ConvOptions> {
    Ok(grouped(a)?.padding(a.ints("padding")))
}

pub fn transposed(a: &Args) -> Result<ConvOptions> {
    Ok(padded(a)?.output_padding(a.ints("output_padding")))
}

pub fn pad_mode(name: &str, value: Option<f64>) -> PadMode {
    match name {
        "constant" | "zeros" => PadMode::Constant(value.unwrap_or(0.0)),
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Replicate,
        "circular" => PadMode::Circular,
        other => panic!("unknown padding {other}"),
    }
}

fn pooling(a: &Args) -> PoolOptions {
    let options = PoolOptions::default().stride(a.ints("stride")).padding(a.ints("padding"));
    options.ceil_mode(a.flag("ceil_mode"))
}

fn dilated(a: &Args) -> PoolOptions {
    pooling(a).dilation(a.ints("dilation"))
}

fn average(a: &Args) -> PoolOptions {
    pooling(a).count_include_pad(a.flag("count_include_pad"))
}

fn divided(a: &Args) -> PoolOptions {
    average(a).divisor_override(a.maybe("divisor_override", Args::int).map(|by| by as i64))
}

fn running(a: &Args, op: Norm, training: &str) -> Result<Tensor> {
    // The argument may be traced, and a variable can only start from real values.
    let variable = |name| {
        let Some(value) = a.maybe(name, Args::tensor) else { return Ok(None) };
        let variable = Variable::buffer(value.zeros_like())?;
        variable.set(value).map(|()| Some(variable))
    };
    let mean = variable("running_mean")?;
    let variance = variable("running_var")?;
    let options = NormOptions::default().momentum(a.float("momentum")).eps(a.float("eps"));
    let running = mean.as_ref().zip(variance.as_ref());
    op(a.input(), running, weight(a), bias(a), options.training(a.flag(training)))
}

fn interpolation(a: &Args) -> Interpolation {
    match a.text("mode") {
        "nearest" => Interpolation::Nearest,
        "nearest-exact" => Interpolation::NearestExact,
        "linear" => Interpolation::Linear,
        "bilinear" => Interpolation::Bilinear,
        "bicubic" => Interpolation::Bicubic,
        "trilinear" => Interpolation::Trilinear,
        "area" => Interpolation::Area,
        other => panic!("unknown interpolation {other}"),
    }
}

fn resizing(a: &Args) -> InterpolateOptions {
    let options = InterpolateOptions::default().mode(interpolation(a));
    options.align_corners(a.maybe("align_corners", Args::flag))
}

fn sampling(a: &Args) -> GridSampleOptions {
    let padding = match a.text("padding_mode") {
        "zeros" => GridPadding::Zeros,
        "border" => GridPadding::Border,
        "reflection" => GridPadding::Reflection,
        other => panic!("unknown padding {other}"),
    };
    let options = GridSampleOptions::default().mode(interpolation(a)).padding_mode(padding);
    options.align_corners(a.flag("align_corners"))
}
