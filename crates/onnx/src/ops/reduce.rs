//! Reductions and running totals.

use rushlight::{DType, Keep, Result, Scalar, Tensor};

use super::call::{axes, axis};
use super::{Call, Operator, plain, same, widened, zip};

type Axes<'a> = Keep<&'a [isize]>;

pub(super) const OPERATORS: &[Operator] = &[
    same("ReduceSum", |n| reduce(n, |x, axes| x.sum(axes))),
    same("ReduceProd", |n| reduce(n, |x, axes| x.prod(axes))),
    same("ReduceMean", |n| reduce(n, mean)),
    same("ReduceMax", |n| reduce(n, |x, axes| extreme(n, x, axes, true))),
    same("ReduceMin", |n| reduce(n, |x, axes| extreme(n, x, axes, false))),
    same("ReduceL1", |n| reduce(n, |x, axes| x.abs().sum(axes))),
    same("ReduceL2", |n| reduce(n, |x, axes| Ok(float(x)?.square().sum(axes)?.sqrt()))),
    same("ReduceSumSquare", |n| reduce(n, |x, axes| widened(x)?.square().sum(axes))),
    same("ReduceLogSum", |n| reduce(n, |x, axes| Ok(float(x)?.sum(axes)?.log()))),
    same("ReduceLogSumExp", |n| reduce(n, |x, axes| float(x)?.logsumexp(axes))),
    plain("ArgMax", |n| position(n, |x, axis| x.argmax(Keep(axis)))),
    plain("ArgMin", |n| position(n, |x, axis| x.argmin(Keep(axis)))),
    same("CumSum", |n| running(n, 0, |x, axis| x.cumsum(axis))),
    same("CumProd", |n| running(n, 1, |x, axis| x.cumprod(axis))),
    same("LogCumSumExp", log_cumulative),
];

fn float(x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_floating_point() { widened(x) } else { x.to(DType::F64) }
}

fn reduce(n: &Call, f: impl Fn(&Tensor, Axes) -> Result<Tensor>) -> Result<Tensor> {
    let x = n.x(0)?;
    let given = n.list(1, "axes")?.filter(|axes| !axes.is_empty());
    // Over no axes, what comes before and after the reduction still applies.
    if x.rank() == 0 || (given.is_none() && n.flag("noop_with_empty_axes")) {
        return f(&x.unsqueeze(0)?, Keep(&[0]))?.reshape_as(&x)?.to(x.dtype());
    }
    let axes = axes(given.as_deref(), x.rank())?;
    let kept = f(&x, Keep(&axes))?.to(x.dtype())?;
    if n.int("keepdims", 1) != 0 { Ok(kept) } else { kept.squeeze(axes) }
}

fn mean(x: &Tensor, axes: Axes) -> Result<Tensor> {
    let count: usize = axes.0.iter().map(|&axis| x.shape()[axis as usize]).product();
    if count == 0 {
        // The standard leaves the mean of nothing undefined, and ONNX Runtime gives 0.
        x.sum(axes)
    } else if x.dtype().is_floating_point() {
        x.mean(axes)
    } else {
        x.sum(axes)?.trunc_divide(count)
    }
}

fn extreme(n: &Call, x: &Tensor, axes: Axes, greatest: bool) -> Result<Tensor> {
    if x.numel() > 0 {
        return if greatest { x.amax(axes) } else { x.amin(axes) };
    }
    let (low, high) = match (x.dtype().is_floating_point(), n.element(0)?.range()) {
        (true, _) => (Scalar::from(f64::NEG_INFINITY), Scalar::from(f64::INFINITY)),
        (false, (low, high)) => (low.into(), high.into()),
    };
    Tensor::full_as(x.sum(axes)?.shape(), if greatest { low } else { high }, x.dtype())
}

fn position(n: &Call, f: fn(&Tensor, isize) -> Result<Tensor>) -> Result<Tensor> {
    let x = n.x(0)?;
    let axis = n.axis(0, x.rank())?;
    let found = if n.flag("select_last_index") {
        f(&x.flip(axis)?, axis)?.rsub(x.size(axis)? as i64 - 1)?
    } else {
        f(&x, axis)?
    };
    if n.int("keepdims", 1) != 0 { Ok(found) } else { found.squeeze(axis) }
}

/// `x` moved `by` places later along `axis`, with `fill` in front.
fn delayed(x: &Tensor, axis: isize, by: usize, fill: impl Into<Scalar>) -> Result<Tensor> {
    let len = x.size(axis)?;
    let front = x.narrow(axis, 0, by.min(x.size(axis)?))?.full_like(fill);
    Tensor::cat(&[front, x.narrow(axis, 0, len.saturating_sub(by))?], axis)
}

fn running(n: &Call, start: i32, f: fn(&Tensor, isize) -> Result<Tensor>) -> Result<Tensor> {
    let x = n.x(0)?;
    let axis = axis(n.value(1)?.tensor()?.item()?, x.rank())?;
    let turned = |x: Tensor| if n.flag("reverse") { x.flip(axis) } else { Ok(x) };
    let x = turned(x)?;
    turned(f(&if n.flag("exclusive") { delayed(&x, axis, 1, start)? } else { x }, axis)?)
}

/// By doubling, since no one shift keeps every prefix in range.
fn log_cumulative(n: &Call) -> Result<Tensor> {
    let x = n.x(0)?;
    let axis = n.axis(0, x.rank())?;
    let mut total = widened(&x)?;
    let mut reach = 1;
    while reach < x.size(axis)? {
        let earlier = delayed(&total, axis, reach, f64::NEG_INFINITY)?;
        let sum = total.logaddexp(&earlier)?;
        total = zip([&sum, &earlier], |[sum, earlier]| earlier.isnan().select(earlier, sum))?;
        reach *= 2;
    }
    total.to(x.dtype())
}
