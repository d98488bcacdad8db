//! Average pooling: sums over windows, divided by what each holds.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::program::Builder;
use rushlight_kernel::{Shape, Spec};

use super::PoolOptions;
use super::pool::adaptive_bounds;
use super::window::{Slide, shape_of};
use crate::autograd::parts;
use crate::error::ensure;
use crate::trace::arrays;
use crate::{DType, Expr, Result, Tensor};

/// The most elements of a window that are added up by a map: those of a 3×3 one. A reduce spends
/// more on each total than on so few, and a map has a stream of memory for each.
const MOST_MAP_TERMS: usize = 9;
/// The same for a window along one dimension, which is a pass of its own.
const MOST_LINE_TERMS: usize = 5;

pub(super) fn mean(x: &Tensor, slides: &[Slide], options: &PoolOptions) -> Result<Tensor> {
    let dtype = x.dtype();
    ensure!(dtype != DType::Bool, DType, "cannot average bools");
    let is_inside = slides.iter().all(Slide::stays_inside);
    if !is_inside && options.divisor_override.is_none() {
        let sums = sums_by_dimension(x, slides)?;
        let counts = counts(x, slides, options.count_include_pad)?;
        return Tensor::map_as([&sums, &counts], dtype, |[sum, count]| sum / count);
    }
    let area = slides.iter().fold(1, |area, slide| slide.size.saturating_mul(area));
    let divisor = options.divisor_override.unwrap_or(area as i64);
    // One window over everything needs no view, and its gradient no memory.
    let sums = if is_inside && slides.iter().all(|slide| slide.size == slide.len) {
        x.summed(&(x.rank() - slides.len()..x.rank()).collect::<Shape>(), dtype.widened())?
    } else if !arrays::is_active() && area <= MOST_MAP_TERMS && slides.iter().all(Slide::tiles) {
        return mean_of_tiles(x, slides, divisor);
    } else {
        sums_by_dimension(x, slides)?
    };
    Tensor::map_as([&sums], dtype, |[sum]| sum / divisor)
}

/// Where each element is in just one small window, both directions are one map.
fn mean_of_tiles(x: &Tensor, slides: &[Slide], divisor: i64) -> Result<Tensor> {
    let dtype = x.dtype();
    let first = x.rank() - slides.len();
    let mut terms = vec![x.detach()];
    for (dim, slide) in (first..).zip(slides) {
        let every = |term: &Tensor, tap| term.sliced(dim, tap, slide.count, slide.stride);
        let taps = terms.iter().flat_map(|term| (0..slide.size).map(move |tap| (term, tap)));
        terms = taps.map(|(term, tap)| every(term, tap)).collect();
    }
    let means = sum_of(&terms, slides.iter().map(|slide| slide.size), dtype, |sum| sum / divisor)?;

    // The gradient is spread with the dimensions in the input's order in memory, and so keeps that.
    let order = x.layout().order();
    let mut back = order.clone();
    let mut pooled = Shape::new();
    let mut tiled = Shape::new();
    for (place, &dim) in order.iter().enumerate() {
        back[dim] = place;
        pooled.extend([means.shape()[dim], 1]);
        tiled.extend([means.shape()[dim], if dim < first { 1 } else { slides[dim - first].size }]);
    }
    let whole: Shape = order.iter().map(|&dim| x.shape()[dim]).collect();
    Ok(means.with_rule(&[x], move |step| {
        let spread = step.grad().permuted(&order).reshaped(&pooled)?.expanded(&tiled)?;
        let shares = Tensor::map_as([&spread], dtype, |[grad]| grad / divisor)?;
        Ok(parts![shares.reshaped(&whole)?.permuted(&back)])
    }))
}

/// The widened sum of each window.
fn sums_by_dimension(x: &Tensor, slides: &[Slide]) -> Result<Tensor> {
    let last = x.rank() - 1;
    let mut sums = x.clone();
    for (dim, &slide) in (x.rank() - slides.len()..).zip(slides) {
        let windows = sums.transposed(dim, last).slid(&[slide], 0.into())?;
        sums = window_sums(&windows)?.without(&[last + 1])?.transposed(dim, last);
    }
    Ok(sums)
}

/// The elements in each window, without any that hang past the padding.
fn counts(x: &Tensor, slides: &[Slide], counts_padding: bool) -> Result<Tensor> {
    let spec = Spec::contiguous(x.dtype().widened(), &shape_of(&[], slides, |slide| slide.count));
    Tensor::tabulate(spec, x.device(), [], |mut place, []| {
        let mut count = place.constant(1);
        for slide in slides.iter().rev() {
            let start = place % slide.count * slide.stride - slide.padding;
            place = place / slide.count;
            let margin = if counts_padding { slide.padding } else { 0 };
            let end = (start + slide.size).minimum(slide.len + margin);
            count = count * (end - start.maximum(-(margin as i64)));
        }
        count
    })
}

/// The widened sums over the last dimension.
fn window_sums(windows: &Tensor) -> Result<Tensor> {
    let dtype = windows.dtype();
    let shape = Shape::from_slice(windows.shape());
    let last = windows.rank() - 1;
    if !(2..=MOST_LINE_TERMS).contains(&shape[last]) || arrays::is_active() {
        return windows.summed(&[last], dtype.widened());
    }
    let detached = windows.detach();
    let terms: Vec<_> = (0..shape[last]).map(|tap| detached.sliced(last, tap, 1, 1)).collect();
    let sums = sum_of(&terms, [terms.len()], dtype.widened(), |sum| sum)?;
    Ok(sums
        .with_rule(&[windows], move |step| Ok(parts![step.grad().cast(dtype)?.expanded(&shape)?])))
}

/// Adds up one or more tensors in one map, and stores what `finish` makes of that as `dtype`.
/// The terms are a window of these `sizes`. It is summed one dimension at a time, so that it rounds
/// as [`sums_by_dimension`] does.
fn sum_of(
    terms: &[Tensor],
    sizes: impl IntoIterator<Item = usize>,
    dtype: DType,
    finish: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
) -> Result<Tensor> {
    let builder = Builder::default();
    let mut sums: Vec<Expr> = terms.iter().map(|term| builder.input(term.dtype())).collect();
    for size in sizes {
        let rest = sums.len() / size;
        let along = |first: usize| sums[first..].iter().step_by(rest).copied().reduce(|a, b| a + b);
        sums = (0..rest).filter_map(along).collect();
    }
    let program = builder.finish([finish(sums[0])]);
    Ok(Tensor::apply(program, &Vec::from_iter(terms), &[dtype])?.swap_remove(0))
}

/// Over windows of uneven sizes, one dimension at a time.
pub(super) fn adaptive(x: &Tensor, slides: &[Slide]) -> Result<Tensor> {
    let wide = x.dtype().widened();
    let mut means = x.cast(wide)?;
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
