//! Convolutions.

use rushlight::nn::{ConvOptions, GridSampleOptions};
use rushlight::{Result, Tensor};

use super::call::size;
use super::shape::framed;
use super::window::{Windows, auto_pad, positions, spatial};
use super::{Call, Operator, along, many, same, values, widened};
use crate::Value;
use crate::error::{bail, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    same("Conv", |n| convolve(n, &n.x(0)?, &n.x(1)?, n.maybe(2)?.as_ref())),
    same("ConvTranspose", transposed),
    same("DeformConv", deformable),
    many("CausalConvWithState", causal),
    same("Col2Im", col2im),
];

pub(super) fn options(n: &Call, windows: &Windows) -> Result<ConvOptions> {
    let options = ConvOptions::default().stride(&windows.strides).dilation(&windows.dilations);
    Ok(options.groups(n.count("group", Some(1))?))
}

pub(super) fn convolve(
    n: &Call,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let windows = Windows::over(n, spatial(x)?, spatial(weight)?)?;
    let (x, options) = if windows.pads_evenly() {
        (x.clone(), options(n, &windows)?.uneven_padding(&windows.before, &windows.after))
    } else {
        (windows.padded(x, 0)?, options(n, &windows)?)
    };
    match windows.sizes.len() {
        1 => x.conv1d(weight, bias, options),
        2 => x.conv2d(weight, bias, options),
        3 => x.conv3d(weight, bias, options),
        dims => bail!(Unsupported, "convolution in {dims} dimensions is not supported"),
    }
}

fn transposed(n: &Call) -> Result<Tensor> {
    let x = n.x(0)?;
    let weight = n.x(1)?;
    let mode = auto_pad(n)?;
    let lens = spatial(&x)?;
    let windows = Windows::declared(n, spatial(&weight)?)?;
    let dims = windows.sizes.len();
    let options = options(n, &windows)?;
    let mut y = match dims {
        _ if lens.len() != dims => {
            bail!(Shape, "{:?} does not suit {:?}", weight.shape(), x.shape())
        }
        1 => x.conv_transpose1d(&weight, None, options)?,
        2 => x.conv_transpose2d(&weight, None, options)?,
        3 => x.conv_transpose3d(&weight, None, options)?,
        _ => bail!(Unsupported, "convolution in {dims} dimensions is not supported"),
    };
    let extra = n.sizes("output_padding", dims, 0)?;
    // Some exporters put the batch and the channels in front.
    let wanted =
        n.ints("output_shape").and_then(|shape| shape.get(shape.len().checked_sub(dims)?..));
    for dim in 0..dims {
        let axis = dim as isize + 2;
        let extra = extra[dim] as i64;
        let full = y.size(axis)? as i64 + extra;
        let len = match wanted {
            Some(shape) => Some(size("output_shape", shape[dim], 0)? as i64),
            // Automatic padding only ever cuts, so a stride over the kernel leaves it short.
            None => mode
                .starts_with("SAME")
                .then(|| full.min((lens[dim] * windows.strides[dim]) as i64)),
        };
        let cuts = match len.map(|len| full - len) {
            Some(total) if total < 0 => [0, total],
            Some(total) if mode == "SAME_UPPER" => [total / 2, total - total / 2],
            Some(total) => [total - total / 2, total / 2],
            None => [windows.before[dim] as i64, windows.after[dim] as i64],
        };
        y = framed(&y, axis, [-cuts[0], extra - cuts[1]], &Tensor::zeros(())?)?;
    }
    n.maybe(2)?.map_or(Ok(y.clone()), |bias| y.try_add(along(&bias, 1, y.rank())?))
}

/// Samples the input where each tap has moved to, and multiplies as a plain convolution would.
fn deformable(n: &Call) -> Result<Tensor> {
    let x = n.x(0)?;
    let weight = n.x(1)?;
    let offsets = n.x(2)?;
    let lens = spatial(&x)?;
    let places = spatial(&offsets)?;
    let windows = Windows::over(n, lens, spatial(&weight)?)?;
    let batch = x.size(0)?;
    let dims = lens.len();
    let taps = windows.sizes.iter().product::<usize>();
    ensure!(
        matches!(dims, 2 | 3) && places.len() == dims,
        Unsupported,
        "it takes images or volumes"
    );
    let groups = n.count("group", Some(1))?;
    let sets = n.count("offset_group", Some(1))?;
    let count = places.iter().product::<usize>();
    let offsets = widened(&offsets)?.reshape([batch, sets, taps, dims, count])?.flatten(0, 1)?;
    let coordinate = |dim: usize| {
        let spread = |shape: &[usize], by: usize| {
            along(&Tensor::arange(shape[dim])?.try_mul(by)?, dim as isize, dims)?
                .expand(shape)?
                .flatten(0, -1)
        };
        let tap = spread(&windows.sizes, windows.dilations[dim])?.unsqueeze(1)?;
        let start = spread(places, windows.strides[dim])?.try_sub(windows.before[dim])?;
        let moved = offsets.select(2, dim)?.try_add(tap.try_add(start)?)?;
        Ok(moved.map(|at| (at * 2 + 1) / lens[dim] - 1))
    };
    let grid = Tensor::stack(&(0..dims).rev().map(coordinate).collect::<Result<Vec<_>>>()?, -1)?;
    let grid = if dims == 3 { grid.unsqueeze(1)? } else { grid };
    let images = widened(&x)?.unflatten(1, (sets, -1))?.flatten(0, 1)?;
    let mut sampled = images.grid_sample(&grid, GridSampleOptions::default())?;
    sampled = sampled.reshape([batch, sets, images.size(1)?, taps, count])?.to(x.dtype())?;
    if let Some(mask) = n.maybe(4)? {
        sampled = sampled.try_mul(mask.reshape([batch, sets, 1, taps, count])?)?;
    }
    let weight = weight.flatten(1, -1)?.unflatten(0, (groups, -1))?;
    let y = weight.matmul(&sampled.reshape([batch, groups, weight.size(2)?, count])?)?;
    let y = y.flatten(1, 2)?.unflatten(2, places)?;
    n.maybe(3)?.map_or(Ok(y.clone()), |bias| y.try_add(along(&bias, 1, y.rank())?))
}

fn causal(n: &Call) -> Result<Vec<Value>> {
    let x = n.x(0)?;
    let weight = n.x(1)?;
    let dilation = n.count("dilation", Some(1))?;
    let ([batch, channels, len], taps) =
        (x.sizes()?, size("the kernel", weight.size(2)? as i64, 1)?);
    let kept = (taps - 1) * dilation;
    let past =
        n.maybe(3)?.map_or_else(|| Tensor::full_as([batch, channels, kept], 0, x.dtype()), Ok)?;
    ensure!(past.size(-1)? == kept, Shape, "the state must hold {kept} samples");
    let whole = Tensor::cat(&[&past, &x], 2)?;
    let options = ConvOptions::default().groups(channels).dilation(dilation);
    let bias = n.maybe(2)?.map(|bias| widened(&bias)).transpose()?;
    let y = match x.numel() {
        0 => x.clone(),
        _ => widened(&whole)?.conv1d(&widened(&weight)?, bias.as_ref(), options)?,
    };
    let y =
        if n.choice("activation", &["none", "silu", "swish"])? == "none" { y } else { y.silu() };
    values([y.to(x.dtype())?, whole.narrow(2, len, kept)?])
}

fn col2im(n: &Call) -> Result<Tensor> {
    let sizes = |input| {
        n.read(input)?.into_iter().map(|given| size("a size", given, 1)).collect::<Result<Vec<_>>>()
    };
    let x = n.x(0)?;
    let lens = sizes(1)?;
    let windows = Windows::over(n, &lens, &sizes(2)?)?;
    let dims = lens.len() as isize;
    // Counting from 1 leaves place 0 to collect what falls in the padding.
    let image = positions(&[&[1, 1], &lens[..]].concat())?.try_add(1)?;
    let places =
        windows.slid(&windows.padded(&image, 0)?, 0)?.flatten(-dims, -1)?.flatten(0, -2)?.t()?;
    let columns = x.unflatten(1, (-1, places.size(0)?))?.flatten(2, 3)?;
    let leading = &columns.shape()[..2];
    let zeros = Tensor::full_as([leading, &[image.numel() + 1]].concat(), 0, x.dtype())?;
    zeros
        .index_add(2, &places.flatten(0, 1)?, &columns)?
        .narrow(2, 1, image.numel())?
        .unflatten(2, lens)
}
