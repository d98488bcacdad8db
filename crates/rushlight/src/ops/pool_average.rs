//! Average pooling: sums over windows, one dimension at a time, divided by what each holds.

use alloc::vec::Vec;

use rushlight_kernel::program::Builder;
use rushlight_kernel::{Shape, Spec};

use super::PoolOptions;
use super::pool::adaptive_bounds;
use super::window::{Slide, shape_of};
use crate::autograd::parts;
use crate::error::ensure;
use crate::trace::arrays;
use crate::{DType, Error, Result, Tensor};

/// The longest window that is added up by a map.
const SHORT: usize = 5;

pub(super) fn mean(x: &Tensor, slides: &[Slide], options: &PoolOptions) -> Result<Tensor> {
    let (dtype, wide) = (x.dtype(), x.dtype().widened());
    ensure!(dtype != DType::Bool, DType, "cannot average bools");
    let inside = slides.iter().all(Slide::stays_inside);
    // One window over everything needs no view, and its gradient no memory.
    let sums = if inside && slides.iter().all(|slide| slide.size == slide.len) {
        x.summed(&(x.rank() - slides.len()..x.rank()).collect::<Shape>(), wide)?
    } else {
        let last = x.rank() - 1;
        (x.rank() - slides.len()..).zip(slides).try_fold(x.clone(), |sums, (dim, &slide)| {
            let windows = sums.transposed(dim, last).slid(&[slide], 0.into())?;
            Ok::<_, Error>(window_sums(&windows)?.without(&[last + 1])?.transposed(dim, last))
        })?
    };
    let full = || slides.iter().map(|slide| slide.size as i64).product();
    if let Some(divisor) = options.divisor_override.or_else(|| inside.then(full)) {
        return Tensor::map_as([&sums], dtype, |[sum]| sum / divisor);
    }
    let spec = Spec::contiguous(wide, &shape_of(&[], slides, |slide| slide.count));
    let divisors = Tensor::tabulate(spec, x.device(), [], |mut place, []| {
        slides.iter().rev().fold(place.constant(1), |divisor, slide| {
            let start = place % slide.count * slide.stride - slide.padding;
            place = place / slide.count;
            let margin = if options.count_include_pad { slide.padding } else { 0 };
            let end = (start + slide.size).minimum(slide.len + margin);
            divisor * (end - start.maximum(-(margin as i64)))
        })
    })?;
    Tensor::map_as([&sums, &divisors], dtype, |[sum, divisor]| sum / divisor)
}

/// The widened sums over the last dimension. A reduce spends more on each total than on a few
/// elements, so a short window is added up by a map.
fn window_sums(windows: &Tensor) -> Result<Tensor> {
    let (last, wide) = (windows.rank() - 1, windows.dtype().widened());
    let (shape, plain) = (Shape::from_slice(windows.shape()), windows.detach());
    if !(2..=SHORT).contains(&shape[last]) || arrays::is_active() {
        return windows.summed(&[last], wide);
    }
    let terms: Vec<_> = (0..shape[last]).map(|k| plain.sliced(last, k, 1, 1)).collect();
    let builder = Builder::default();
    let sum = terms.iter().map(|term| builder.input(term.dtype())).reduce(|sum, term| sum + term);
    let sums = Tensor::apply(builder.finish(sum), &Vec::from_iter(&terms), &[wide])?.swap_remove(0);
    let own = windows.dtype();
    Ok(sums.with_rule(&[windows], move |step| Ok(parts![step.grad().cast(own)?.expanded(&shape)?])))
}

/// Over windows of uneven sizes, one dimension at a time.
pub(super) fn adaptive(x: &Tensor, slides: &[Slide]) -> Result<Tensor> {
    let (mut means, wide) = (x.cast(x.dtype().widened())?, x.dtype().widened());
    for (dim, slide) in (x.rank() - slides.len()..).zip(slides) {
        let windows = means.adaptive_windows(dim, slide)?;
        let mut shape = Shape::from_elem(1, windows.rank() - dim);
        shape[..2].copy_from_slice(&[slide.count, slide.size]);
        let shares = Tensor::tabulate(Spec::contiguous(wide, &shape), x.device(), [], |i, []| {
            let (start, end) = adaptive_bounds(slide, i / slide.size);
            (i % slide.size).lt(end - start).select(1.0 / (end - start).cast(wide), 0)
        })?;
        let terms = Tensor::map_as([&windows, &shares], wide, |[x, share]| {
            share.gt(0).select(x * share, 0)
        });
        means = terms?.summed(&[dim + 1], wide)?.without(&[dim + 1])?;
    }
    means.cast(x.dtype())
}
