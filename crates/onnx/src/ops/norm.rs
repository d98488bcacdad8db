//! Normalisation.

use rushlight::{Keep, Result, Tensor};

use super::call::axes;
use super::shape::framed;
use super::{Call, Operator, along, many, same, values, widened, zip};
use crate::Value;

pub(super) const OPERATORS: &[Operator] = &[
    many("BatchNormalization", batch_norm),
    many("LayerNormalization", layer_norm),
    same("RMSNormalization", |n| normalize(n, &from_axis(n)?, false)?.to(n.element(1)?.dtype())),
    same("InstanceNormalization", |n| group_norm(n, n.x(0)?.size(1)?)),
    same("GroupNormalization", |n| group_norm(n, n.count("num_groups", None)?)),
    same("MeanVarianceNormalization", |n| {
        let x = n.x(0)?;
        let epsilon = n.float("epsilon", 1e-9);
        let given = Some(n.ints("axes").unwrap_or(&[0, 2, 3])).filter(|axes| !axes.is_empty());
        let [mean, variance] = moments(&x, &axes(given, x.rank())?)?;
        zip([&x, &mean, &variance], |[x, mean, variance]| (x - mean) / (variance.sqrt() + epsilon))?
            .to(x.dtype())
    }),
    same("LpNormalization", |n| {
        let x = n.x(0)?;
        let norm = widened(&x)?.norm(n.int("p", 2) as f64, Keep(n.axis(-1, x.rank())?))?;
        zip([&x, &norm], |[x, norm]| norm.eq(0).select(0, x / norm))?.to(x.dtype())
    }),
    same("LRN", |n| {
        let x = n.x(0)?;
        let size = n.count("size", None)?;
        let alpha = n.float("alpha", 1e-4);
        let beta = n.float("beta", 0.75);
        let bias = n.float("bias", 1.0);
        let margins = [(size - 1) / 2, size / 2].map(|margin| margin as i64);
        let squares = framed(
            &widened(&x)?.square(),
            super::call::axis(1, x.rank())?,
            margins,
            &Tensor::zeros(())?,
        )?;
        let mean = squares.unfold(1, size, 1)?.mean(-1)?;
        zip([&x, &mean], |[x, mean]| x / (mean * alpha + bias).pow(beta))?.to(x.dtype())
    }),
];

/// A layer or RMS norm that was recognised among smaller operators.
pub(crate) static SPELLED_NORM: Operator =
    same("norm", |n| normalize(n, &axes(n.ints("axes"), n.x(0)?.rank())?, n.flag("centred")));

pub(super) fn from_axis(n: &Call) -> Result<Vec<isize>> {
    let rank = n.x(0)?.rank();
    Ok((n.axis(-1, rank)?..rank as isize).collect())
}

fn moments(x: &Tensor, axes: &[isize]) -> Result<[Tensor; 2]> {
    let x = widened(x)?;
    Ok([x.mean(Keep(axes))?, x.var_with(Keep(axes), 0.0)?])
}

/// The first input over `axes`, times the second and plus the third.
pub(super) fn normalize(n: &Call, axes: &[isize], centred: bool) -> Result<Tensor> {
    let x = n.x(0)?;
    let epsilon = n.float("epsilon", 1e-5);
    let mut affine = [n.maybe(1)?, n.maybe(2)?];
    let first = x.rank() - axes.len();
    let y = if axes.iter().all(|&axis| axis as usize >= first) {
        let shape = &x.shape()[first..];
        let fits = |vector: &mut Tensor| vector.shape() == shape && vector.dtype() == x.dtype();
        let weight = affine[0].take_if(fits);
        let joins = centred && affine[0].is_none();
        let bias = affine[1].take_if(|bias| joins && fits(bias));
        if centred {
            x.layer_norm(shape, weight.as_ref(), bias.as_ref(), epsilon)?
        } else {
            x.rms_norm(shape, weight.as_ref(), epsilon)?
        }
    } else {
        let x = if centred { x.try_sub(x.mean(Keep(axes))?)? } else { x };
        zip([&x, &x.square().mean(Keep(axes))?], |[x, variance]| x / (variance + epsilon).sqrt())?
    };
    let y = affine[0].iter().try_fold(y, |y, weight| y.try_mul(weight))?;
    affine[1].iter().try_fold(y, |y, bias| y.try_add(bias))
}

fn layer_norm(n: &Call) -> Result<Vec<Value>> {
    let axes = from_axis(n)?;
    let y = normalize(n, &axes, true)?;
    if !n.wants(1) && !n.wants(2) {
        return values([y]);
    }
    let [mean, variance] = moments(&n.x(0)?, &axes)?;
    let stash =
        n.element_named("stash_type")?.map_or(rushlight::DType::F32, |element| element.dtype());
    values([y, mean.to(stash)?, variance.try_add(n.float("epsilon", 1e-5))?.rsqrt().to(stash)?])
}

fn group_norm(n: &Call, groups: usize) -> Result<Tensor> {
    let x = n.x(0)?;
    // In version 18 there is one number for each group, and later one for each channel.
    let for_channels = |input| {
        let given = n.x(input)?.to(x.dtype())?;
        given
            .unsqueeze(1)?
            .expand([given.numel(), x.size(1)? / given.numel().max(1)])?
            .flatten(0, 1)
    };
    x.group_norm(groups, Some(&for_channels(1)?), Some(&for_channels(2)?), n.float("epsilon", 1e-5))
}

fn batch_norm(n: &Call) -> Result<Vec<Value>> {
    let x = n.x(0)?;
    let epsilon = n.float("epsilon", 1e-5);
    let spread = |input| match n.x(input)? {
        each if each.rank() > 1 => widened(&each),
        vector => along(&widened(&vector)?, x.rank().min(2) as isize - 1, x.rank()),
    };
    let running = [spread(3)?, spread(4)?];
    let others: Vec<isize> = (0..x.rank() as isize).filter(|&axis| axis != 1).collect();
    let trains = n.flag("training_mode") || (n.opset < 14 && n.wants(1));
    let [mean, variance] = if trains { moments(&x, &others)? } else { running.clone() };
    // One multiply and add for each element, which joins the convolution before it.
    let [scale, shift] = Tensor::zip_map(
        [&spread(1)?, &spread(2)?, &mean, &variance],
        |[weight, bias, mean, variance]| {
            let scale = weight / (variance + epsilon).sqrt();
            [scale, bias - mean * scale]
        },
    )?;
    let mut results = vec![
        zip([&x, &scale, &shift], |[x, scale, shift]| x * scale + shift)?.to(x.dtype())?.into(),
    ];
    if !trains {
        return Ok(results);
    }
    for (old, new) in running.iter().zip([mean, variance]) {
        let updated = new.lerp(old, n.float("momentum", 0.9))?;
        results.push(updated.flatten(0, -1)?.to(n.element(3)?.dtype())?.into());
    }
    Ok(results)
}
