//! Normalising over any dimensions in any stride order: the work of batch, instance and group
//! norm. Each direction is one reduce and one map, so whatever comes next fuses into the map.

use rushlight_kernel::program::{Builder, Expr};
use rushlight_kernel::{Op, Reduction, Shape, Spec};

use super::statistics::centered;
use crate::autograd::{self, BackwardStep, GradientParts, parts};
use crate::dispatch::Kernel;
use crate::trace::arrays;
use crate::{Result, Tensor};

/// A rough mean is taken from one part in this many. [`moments`] says why that is enough.
const SAMPLE: usize = 16;

/// The mean and biased variance, widened and without gradients.
#[derive(Clone)]
pub(super) struct Moments {
    pub mean: Tensor,
    pub variance: Tensor,
}

/// `(x - mean) / sqrt(variance + eps) · weight + bias`, by the moments over `axes`. There is at
/// least one axis and one element, and the weight and bias have one shape, of the rank of `x`.
pub(super) fn standardize(
    inputs: [&Tensor; 3],
    axes: &[usize],
    eps: f64,
) -> Result<(Tensor, Moments)> {
    let [x, weight, bias] = inputs.map(Tensor::detach);
    let (inner, outer) = axes.iter().copied().partition(|&axis| weight.shape()[axis] == 1);
    let over = Axes { all: axes.into(), inner, outer };
    let moments = moments(&x, &over)?;
    let y = rescale([&x, &weight, &bias], &moments, eps)?;
    let rule = Rule { inputs: inputs.map(Tensor::clone), moments: moments.clone(), over, eps };
    Ok((y.with_rule(&inputs, move |step| rule.run(step)), moments))
}

/// What a statistic is taken over. Only in a group norm does the weight vary along any of it.
/// Passes over the input reduce the `inner` axes alone, and read a statistic for each channel:
/// stopping at each group would cut a channels-last input into short runs.
struct Axes {
    all: Shape,
    /// Where the weight is constant.
    inner: Shape,
    /// Where it is not.
    outer: Shape,
}

impl Axes {
    /// Completes a sum over the inner axes, and gives each channel a copy.
    fn shared(&self, sum: Tensor) -> Result<Tensor> {
        match self.outer[..] {
            [] => Ok(sum),
            _ => sum.summed(&self.outer, sum.dtype())?.expanded(sum.shape())?.packed(),
        }
    }
}

/// As [`standardize`], by moments that are given.
pub(super) fn rescale([x, weight, bias]: [&Tensor; 3], by: &Moments, eps: f64) -> Result<Tensor> {
    let scale =
        Tensor::map_as([&by.variance, weight], x.dtype().widened(), |[variance, weight]| {
            weight / (variance + eps).sqrt()
        })?;
    Tensor::map_as([x, &by.mean, &scale, bias], x.dtype(), |[x, mean, scale, bias]| {
        (x - mean) * scale + bias
    })
}

/// Sums of squares lose as many digits as the origin is deviations from the mean. The mean of any
/// sixteenth of the elements is within four, so with that as the origin one full pass is enough.
fn moments(x: &Tensor, over: &Axes) -> Result<Moments> {
    // Other formats gain nothing from one pass, and the sample's shape follows no rule.
    if arrays::is_active() {
        let x = x.cast(x.dtype().widened())?;
        let mean = x.averaged(&over.all)?;
        return Ok(Moments { variance: x.try_sub(&mean)?.square().averaged(&over.all)?, mean });
    }
    let sample = match over.inner.iter().rev().max_by_key(|&&axis| x.shape()[axis]) {
        Some(&longest) => x.sliced(longest, 0, x.shape()[longest].div_ceil(SAMPLE), 1),
        None => x.clone(),
    };
    let [origin] =
        sums([&sample], &over.inner, |[x]| [x * (1.0 / sample.count(&over.all) as f64)])?;
    let origin = over.shared(origin)?;
    let count = x.count(&over.all);
    let [first, second] =
        sums([x, &origin], &over.inner, |[x, origin]| [x - origin, (x - origin) * (x - origin)])?;
    let totals = [&origin, &over.shared(first)?, &over.shared(second)?];
    let [mean, variance] = Tensor::zip_map(totals, |[origin, first, second]| {
        let offset = first / count;
        [origin + offset, (second / count - offset * offset).maximum(0)]
    })?;
    Ok(Moments { mean, variance })
}

/// The widened sums over `axes` of `terms`, in one pass. Inputs broadcast to the first.
fn sums<const N: usize, const M: usize>(
    inputs: [&Tensor; N],
    axes: &[usize],
    terms: impl for<'a> FnOnce([Expr<'a>; N]) -> [Expr<'a>; M],
) -> Result<[Tensor; M]> {
    let builder = Builder::default();
    let all = inputs[0];
    let program = builder.finish(terms(inputs.map(|input| builder.input(input.dtype()))));
    let mut shape = Shape::from_slice(all.shape());
    axes.iter().for_each(|&axis| shape[axis] = 1);
    let spec = Spec { dtype: all.dtype().widened(), layout: all.layout().dense_like(&shape) };
    let outputs = core::iter::repeat_n(spec, M);
    let mut kernel = Kernel::new(Op::Reduce(Reduction::Sum, program.into()), &inputs, outputs);
    kernel.views.iter_mut().for_each(|view| view.layout = view.layout.expand(all.shape()));
    let outputs = kernel.run()?;
    Ok(core::array::from_fn(|output| outputs[output].clone()))
}

/// The same result in ops that have gradients of their own.
fn definition(inputs: &[Tensor], axes: &[usize], eps: f64) -> Result<Tensor> {
    let dtype = inputs[0].dtype();
    let x = centered(&inputs[0].cast(dtype.widened())?, axes)?;
    let rstd = x.square().averaged(axes)?.map(|variance| 1.0 / (variance + eps).sqrt());
    Tensor::map_as([&x, &rstd, &inputs[1], &inputs[2]], dtype, |[x, rstd, weight, bias]| {
        x * rstd * weight + bias
    })
}

struct Rule {
    inputs: [Tensor; 3],
    moments: Moments,
    over: Axes,
    eps: f64,
}

impl Rule {
    fn run(&self, step: &BackwardStep) -> Result<GradientParts> {
        let Self { inputs: [x, weight, _], moments: Moments { mean, variance }, over, eps } = self;
        if autograd::is_grad_enabled() {
            return autograd::through(step, &self.inputs, |x| {
                Ok(alloc::vec![definition(x, &over.all, *eps)?])
            });
        }
        let Axes { all: axes, inner, outer } = over;
        let grad = step.grad();
        let [total, moment] =
            sums([x, grad, mean], inner, |[x, grad, mean]| [grad, grad * (x - mean)])?;
        let weighted = match outer[..] {
            [] => None,
            _ => Some(sums([&total, &moment, weight], outer, |[a, b, weight]| {
                [a * weight, b * weight]
            })?),
        };
        let [a, b] = weighted.as_ref().map_or([&total, &moment], |sums| sums.each_ref());
        let [dweight, scale, slope, shift] = Tensor::zip_map(
            [&moment, a, b, variance, weight],
            |[moment, a, b, variance, weight]| {
                let rstd = 1.0 / (variance + *eps).sqrt();
                let share = if outer.is_empty() { rstd * weight } else { rstd } / x.count(axes);
                [moment * rstd, rstd * weight, b * rstd * rstd * share, a * share]
            },
        )?;
        let dx = step.when(0, || {
            let operands = [x, grad, mean, &scale, &slope, &shift];
            Tensor::map_as(operands, x.dtype(), |[x, grad, mean, scale, slope, shift]| {
                grad * scale - ((x - mean) * slope + shift)
            })
        })?;
        Ok(parts![dx, dweight, total])
    }
}
