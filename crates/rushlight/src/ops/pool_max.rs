//! Max pooling: find the winner of each window, and gather it.

use rushlight_kernel::program::{Builder, Expr};
use rushlight_kernel::{Named, Op, Reduction, Shape, Spec};
use smallvec::{SmallVec, smallvec};

use super::pool::adaptive_bounds;
use super::window::{Slide, Slides, named_window, shape_of};
use super::{Backward, Fused, Slot};
use crate::compile::exposed;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::tensor::Tensors;
use crate::tensor::shape::{check_size, resized};
use crate::{DType, Result, Scalar, Tensor};

/// The most positions that the named op's u8 can tell apart.
const MOST_NAMED: usize = 256;

pub(super) fn greatest(x: &Tensor, mut slides: Slides) -> Result<Tensor> {
    if slides.len() == 1 {
        slides.insert(0, Slide::STILL);
        return greatest(&x.unsqueeze(-2)?, slides)?.without(&[x.rank() - 1]);
    }
    x.batched(slides.len(), |x| {
        let shape = shape_of(&x.shape()[..2], &slides, |slide| slide.count);
        check_size(&shape)?;
        if let [depth, rows, columns] = slides[..] {
            // Within each plane and then across them, which keeps the order of ties.
            let planes = greatest(&x.transposed(1, 2).flatten(0, 1)?, smallvec![rows, columns])?;
            let len = rows.count * columns.count;
            let planes = planes.reshaped(&[shape[0], depth.len, shape[1], len])?.transposed(1, 2);
            let across = smallvec![depth, Slide { len, count: len, ..Slide::STILL }];
            return greatest(&planes, across)?.reshaped(&shape);
        }
        let inputs = [x];
        let Some(forward) = named(&inputs, &slides)? else {
            return Ok(with_indices(x, &slides)?.0);
        };
        let backward = Backward {
            op: Op::Named(Named::MaxPoolBackward(named_window(&slides))),
            reads: smallvec![Slot::Grad, Slot::Output(1)],
            gives: smallvec![(
                0,
                Spec { dtype: x.dtype(), layout: x.layout().dense_like(x.shape()) }
            )],
        };
        let fused = Fused { forward, backward: smallvec![backward] };
        fused.run(move |inputs| Ok(with_indices(&inputs[0], &slides)?.0))
    })
}

/// The named op, if it can express this pool.
fn named<'a>(inputs: &'a [&'a Tensor; 1], slides: &[Slide]) -> Result<Option<Kernel<'a>>> {
    let (x, positions) = (inputs[0], slides.iter().fold(1, |all, s| s.size.saturating_mul(all)));
    let images =
        (x.rank(), slides.len()) == (4, 2) && x.dtype().is_floating_point() && x.numel() > 0;
    if !images || positions > MOST_NAMED || may_miss(slides) || exposed::is_exposing() {
        return Ok(None);
    }
    let shape = shape_of(&x.shape()[..2], slides, |slide| slide.count);
    check_size(&shape)?;
    let outputs =
        [x.dtype(), DType::U8].map(|dtype| Spec { dtype, layout: x.layout().dense_like(&shape) });
    Ok(Some(Kernel::new(Op::Named(Named::MaxPool(named_window(slides))), inputs, outputs)))
}

/// Whether a dilated window can step right over the input.
fn may_miss(slides: &[Slide]) -> bool {
    slides.iter().any(|slide| slide.dilation > slide.len) || exposed::windows_vary()
}

pub(super) fn with_indices(x: &Tensor, slides: &[Slide]) -> Result<(Tensor, Tensor)> {
    let lowest: Scalar = match x.dtype() {
        DType::Bool | DType::U8 => 0.into(),
        DType::I32 => i32::MIN.into(),
        other => Reduction::Max.identity(other),
    };
    let choices = match named(&[x], slides)?.filter(Kernel::is_accepted) {
        Some(kernel) => kernel.run()?.swap_remove(1),
        None => {
            let axes: Shape = (x.rank()..x.rank() + slides.len()).collect();
            choose(&x.detach().slid(slides, lowest)?, &axes)?
        }
    };
    let (values, indices, inside) = winners(x, choices, slides, &|slide, i, k| {
        // Padding only wins a tie with the lowest value, and the first real position is next.
        let position = i * slide.stride + k * slide.dilation - slide.padding;
        position.lt(0).select(
            position + (slide.dilation as i64 - 1 - position) / slide.dilation * slide.dilation,
            position,
        )
    })?;
    Ok((if may_miss(slides) { inside.where_(&values, lowest)? } else { values }, indices))
}

pub(super) fn adaptive(x: &Tensor, slides: &[Slide]) -> Result<(Tensor, Tensor)> {
    let (first, mut windows, mut axes) = (x.rank() - slides.len(), x.detach(), Shape::new());
    for (dim, slide) in (first..).step_by(2).zip(slides) {
        windows = windows.adaptive_windows(dim, slide)?;
        axes.push(dim + 1);
    }
    let found = winners(x, choose(&windows, &axes)?, slides, &|slide, i, k| {
        adaptive_bounds(slide, i).0 + k
    })?;
    Ok((found.0, found.1))
}

/// The winner's row-major position in each of `windows`, which run through `axes`.
fn choose(windows: &Tensor, axes: &[usize]) -> Result<Tensor> {
    ensure!(windows.dtype() != DType::Bool, DType, "cannot pool bools");
    windows.reduced(Reduction::ArgMax, axes, DType::I64)?.without(axes)
}

/// The elements of `x` that `choices` stand for; their indices; and whether they lie inside.
/// `position` says where element `k` of window `i` is.
fn winners(
    x: &Tensor,
    choices: Tensor,
    slides: &[Slide],
    position: &dyn for<'a> Fn(&Slide, Expr<'a>, Expr<'a>) -> Expr<'a>,
) -> Result<(Tensor, Tensor, Tensor)> {
    let mut inputs: Tensors = smallvec![choices];
    let builder = Builder::default();
    let mut choice = builder.input(DType::I64);
    let (mut index, mut inside, mut step) = (choice.constant(0), choice.ge(0), 1);
    for (later, slide) in slides.iter().rev().enumerate() {
        let shape = resized(&Shape::from_elem(1, later + 1), 0, slide.count);
        inputs.push(Tensor::positions(slide.count, x.device())?.reshaped(&shape)?);
        let at = position(slide, builder.input(DType::I64), choice % slide.size);
        (index, inside) = (index + at.minimum(slide.len - 1) * step, inside & at.lt(slide.len));
        (choice, step) = (choice / slide.size, step * slide.len);
    }
    let inputs: SmallVec<[_; 4]> = inputs.iter().collect();
    let found =
        Tensor::apply(builder.finish([index, inside]), &inputs, &[DType::I64, DType::Bool])?;
    let first = x.rank() - slides.len();
    let flat = |x: &Tensor| x.flatten(first as isize, -1);
    let values = flat(x)?.gathered_in_order(first, &flat(&found[0])?)?;
    Ok((values.reshaped(found[0].shape())?, found[0].clone(), found[1].clone()))
}
