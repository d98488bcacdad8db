//! Operators that rearrange, cut and join.

use rushlight::index::step;
use rushlight::{Device, Result, Tensor};

use super::call::{axes, axis, size};
use super::create::{shape, vector};
use super::{Call, Operator, along, many, moves, plain};
use crate::Value;
use crate::error::{bail, ensure};
use crate::graph::{SizeList, Term};

pub(super) const OPERATORS: &[Operator] = &[
    plain("Shape", |n| vector(between(n.shape(0)?, n.int("start", 0), n.int("end", i64::MAX))))
        .on_bytes(),
    plain("Size", |n| vector(&[n.value(0)?.array()?.0.numel()])?.reshape(())).on_bytes(),
    moves("Reshape", |n, x| {
        let Some(sizes) = n.list(1, "shape")? else { bail!(Format, "the shape is missing") };
        reshape(n, x, sizes)
    })
    .on_bytes(),
    moves("Flatten", |n, x| {
        let at_end = n.int("axis", 1) == x.rank() as i64;
        let axis = if at_end { x.rank() } else { n.axis(1, x.rank())? as usize };
        let (rows, columns) = x.shape().split_at(axis);
        x.reshape([rows.iter().product::<usize>(), columns.iter().product()])
    })
    .on_bytes(),
    moves("Squeeze", |n, x| {
        // As in ONNX Runtime, an empty list is the same as none.
        let Some(given) = n.list(1, "axes")?.filter(|axes| !axes.is_empty()) else {
            return x.squeeze(..);
        };
        let axes = axes(Some(&given), x.rank())?;
        let ones = axes.iter().all(|&axis| x.shape()[axis as usize] == 1);
        ensure!(ones, Shape, "the axes {given:?} of {:?} are not all of size 1", x.shape());
        x.squeeze(axes)
    })
    .on_bytes(),
    moves("Unsqueeze", |n, x| {
        let given = n.list(1, "axes")?.unwrap_or_default();
        let mut axes = axes(Some(&given), x.rank() + given.len())?;
        axes.sort_unstable();
        axes.into_iter().try_fold(x.clone(), |x, axis| x.unsqueeze(axis))
    })
    .on_bytes(),
    moves("Transpose", |n, x| match n.ints("perm") {
        Some(order) => x.permute(axes(Some(order), x.rank())?),
        None => x.permute((0..x.rank() as isize).rev().collect::<Vec<_>>()),
    })
    .on_bytes(),
    moves("Expand", |n, x| {
        let other = Tensor::zeros(shape(&n.read(1)?)?)?;
        Ok(Tensor::broadcast_tensors(&[x, &other])?.swap_remove(0))
    }),
    moves("Tile", |n, x| x.repeat(shape(&n.read(1)?)?)),
    many("Concat", |n| {
        Ok(vec![Value::joined(&n.rest(0)?, n.device, |x| Tensor::cat(x, n.axis(0, x[0].rank())?))?])
    }),
    many("Split", split).on_bytes(),
    moves("Slice", slice).on_bytes(),
    many("Pad", pad),
    moves("CenterCropPad", |n, x| {
        let sizes = n.read::<i64>(1)?;
        let axes = axes(n.ints("axes"), x.rank())?;
        ensure!(sizes.len() == axes.len(), Shape, "there must be a size for each axis");
        axes.into_iter().zip(sizes).try_fold(x.clone(), |x, (axis, wanted)| {
            let extra = size("a size", wanted, 0)? as i64 - x.size(axis)? as i64;
            framed(&x, axis, [extra / 2, extra - extra / 2], &Tensor::zeros(())?)
        })
    }),
    moves("DepthToSpace", |n, x| {
        let ([batch, channels, height, width], side) = (x.sizes()?, n.count("blocksize", None)?);
        let each = channels / (side * side);
        let blocks = match n.choice("mode", &["DCR", "CRD"])? {
            "DCR" => {
                x.reshape([batch, side, side, each, height, width])?.permute([0, 3, 4, 1, 5, 2])
            }
            _ => x.reshape([batch, each, side, side, height, width])?.permute([0, 1, 4, 2, 5, 3]),
        };
        blocks?.flatten(4, 5)?.flatten(2, 3)
    }),
    moves("SpaceToDepth", |n, x| {
        let ([batch, channels, height, width], side) = (x.sizes()?, n.count("blocksize", None)?);
        let blocks = x.reshape([batch, channels, height / side, side, width / side, side])?;
        let by_depth = n.choice("mode", &["DCR", "CRD"])? == "DCR";
        blocks
            .permute(if by_depth { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] })?
            .flatten(1, 3)
    }),
    moves("Trilu", |n, x| {
        let offset =
            n.item::<i64>(1)?.unwrap_or(0).clamp(i32::MIN.into(), i32::MAX.into()) as isize;
        if n.int("upper", 1) != 0 { x.triu(offset) } else { x.tril(offset) }
    }),
];

/// `Shape`, and the nodes that pick and join sizes, recognised as one.
pub(crate) static SPELLED_SIZES: Operator = plain("Shape", |n| {
    let list = n.size_list("sizes").expect("the list that this node was made for");
    let sizes = evaluate(n, list)?;
    let shape: &[usize] = if list.is_scalar { &[] } else { &[sizes.len()] };
    Device::cpu().scope(|| Tensor::from_slice(&sizes, shape))
})
.on_bytes();

/// `Reshape` to such sizes, which then need no tensor.
pub(crate) static SPELLED_RESHAPE: Operator = moves("Reshape", |n, x| {
    let list = n.size_list("sizes").expect("the list that this node was made for");
    reshape(n, x, evaluate(n, list)?)
})
.on_bytes();

fn evaluate(n: &Call, list: &SizeList) -> Result<Vec<i64>> {
    let mut sizes = Vec::with_capacity(list.terms.len());
    for &term in &list.terms {
        match term {
            Term::Number(number) => sizes.push(number),
            Term::Size { tensor, axis: given } => {
                let shape = n.shape(tensor)?;
                sizes.push(shape[axis(given, shape.len())? as usize] as i64);
            }
            Term::Sizes { tensor, start, end } => {
                sizes.extend(between(n.shape(tensor)?, start, end).iter().map(|&len| len as i64));
            }
        }
    }
    Ok(sizes)
}

/// The sizes from axis `start` up to `end`, as far as there are any.
fn between(shape: &[usize], start: i64, end: i64) -> &[usize] {
    let rank = shape.len() as i64;
    let bound = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    shape.get(bound(start)..bound(end)).unwrap_or_default()
}

fn reshape(n: &Call, x: &Tensor, mut sizes: Vec<i64>) -> Result<Tensor> {
    for (dim, size) in sizes.iter_mut().enumerate() {
        if *size == 0 && !n.flag("allowzero") {
            *size = x.size(dim as isize)? as i64;
        }
    }
    x.reshape(sizes)
}

fn split(n: &Call) -> Result<Vec<Value>> {
    let value = n.value(0)?;
    let count = n.output_count();
    let x = value.array()?.0;
    let axis = n.axis(0, x.rank())?;
    let len = x.size(axis)?;
    let each = x.size(axis)?.div_ceil(count);
    let sizes = match n.list(1, "split")?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => {
            sizes.into_iter().map(|len| size("a part", len, 0)).collect::<Result<Vec<_>>>()?
        }
        None => (0..count).map(|part| each.min(len.saturating_sub(part * each))).collect(),
    };
    Ok(x.split_with_sizes(&sizes, axis)?.into_iter().map(|part| value.holding(part)).collect())
}

fn slice(n: &Call, x: &Tensor) -> Result<Tensor> {
    let [starts, ends] = [n.list(1, "starts")?, n.list(2, "ends")?].map(Option::unwrap_or_default);
    let given = n.list(3, "axes")?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = n.list(4, "steps")?.unwrap_or_else(|| vec![1; starts.len()]);
    let alike = [&ends, &given, &steps].iter().all(|list| list.len() == starts.len());
    ensure!(alike, Shape, "starts, ends, axes and steps differ in length");
    let mut x = x.clone();
    for (at, axis) in axes(Some(&given), x.rank())?.into_iter().enumerate() {
        let len = x.size(axis)? as i64;
        let [start, end] =
            [starts[at], ends[at]].map(|place| if place < 0 { place + len } else { place });
        let stride = steps[at].unsigned_abs().min(len as u64 + 1) as usize;
        x = if steps[at] < 0 && len > 0 {
            let range = len - 1 - start.clamp(0, len - 1)..len - 1 - end.clamp(-1, len - 1);
            x.flip(axis)?.slice(axis, step(range, stride))?
        } else {
            x.slice(axis, step(start.clamp(0, len)..end.clamp(0, len), stride))?
        };
    }
    Ok(x)
}

/// `x` with the 0-d `fill` before and after it along `axis`. A negative amount cuts.
pub(super) fn framed(x: &Tensor, axis: isize, amounts: [i64; 2], fill: &Tensor) -> Result<Tensor> {
    let margin = |amount: i64| {
        let mut shape = x.shape().to_vec();
        shape[axis as usize] = size("padding", amount.max(0), 0)?;
        fill.to(x.dtype())?.expand(shape)
    };
    let whole = if amounts.iter().any(|&amount| amount > 0) {
        Tensor::cat(&[margin(amounts[0])?, x.clone(), margin(amounts[1])?], axis)?
    } else {
        x.clone()
    };
    let [front, back] = amounts.map(|amount| amount.min(0).unsigned_abs() as usize);
    let Some(len) = whole.size(axis)?.checked_sub(front.saturating_add(back)) else {
        bail!(Shape, "the padding {amounts:?} cuts more than there is of {:?}", x.shape());
    };
    whole.narrow(axis, front, len)
}

fn pad(n: &Call) -> Result<Vec<Value>> {
    let x = n.x(0)?;
    let amounts = n.list(1, "pads")?.unwrap_or_default();
    let axes = axes(n.list(3, "axes")?.as_deref(), x.rank())?;
    ensure!(amounts.len() == 2 * axes.len(), Shape, "{amounts:?} is not two amounts for each axis");
    let mode = n.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let empty = n.given(2).is_some_and(|fill| fill.shape().is_some_and(|shape| shape.contains(&0)));
    let fill =
        if empty { None } else { n.number(2, "value")? }.map_or_else(|| Tensor::zeros(()), Ok)?;
    let mut result = x;
    for (at, &axis) in axes.iter().enumerate() {
        let pair = [amounts[at], amounts[at + axes.len()]];
        if mode == "constant" || pair.iter().all(|&amount| amount <= 0) {
            result = framed(&result, axis, pair, &fill)?;
            continue;
        }
        // The margins may be wider than the tensor, so each place looks up its source.
        let kept = framed(&result, axis, pair.map(|amount| amount.min(0)), &fill)?;
        let [before, after] = pair.map(|amount| size("padding", amount.max(0), 0));
        let before = before?;
        let len = kept.size(axis)?;
        let sources = Tensor::arange(before + len + after?)?.try_sub(before)?;
        let period = (2 * len).saturating_sub(2).max(1);
        let sources = match mode {
            "edge" => sources.clamp(0, len as i64 - 1)?,
            "wrap" => sources.remainder(len)?,
            _ => sources.remainder(period)?.map(|at| at.minimum(period as i64 - at)),
        };
        result = kept.take_along_dim(&along(&sources, axis, kept.rank())?, axis)?;
    }
    Ok(vec![n.value(0)?.holding(result)])
}
