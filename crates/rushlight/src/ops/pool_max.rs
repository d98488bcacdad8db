//! Max pooling: find the winner of each window, and gather it.

use rushlight_kernel::program::{Builder, Expr};
use rushlight_kernel::{Named, Op, Reduction, Shape, Spec};
use smallvec::{SmallVec, smallvec};

use super::pool::adaptive_bounds;
use super::window::{Slide, Slides, named_window, shape_of, slides_of};
use super::{BackwardKernel, FusedOp, FusedOperand};
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::tensor::Tensors;
use crate::tensor::shape::{check_size, resized};
use crate::trace::arrays;
use crate::{DType, Result, Scalar, Tensor, inspect};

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
        let backward = BackwardKernel {
            op: Op::Named(Named::MaxPoolBackward(named_window(&slides))),
            reads: smallvec![FusedOperand::Grad, FusedOperand::Output(1)],
            gives: smallvec![(
                0,
                Spec { dtype: x.dtype(), layout: x.layout().dense_like(x.shape()) }
            )],
        };
        let fused = FusedOp { forward, backward: smallvec![backward], define };
        fused.run(move |x| Ok(chosen_by(choose_among_padded(&x[0], &slides)?, &x[0], &slides)?.0))
    })
}

/// What the named op gives, for bytes, which need no gradient: a reduce over windows.
#[cfg(feature = "aot")]
pub(crate) fn greatest_bytes(
    x: &Tensor,
    window: &rushlight_kernel::named::Window,
    layout: &rushlight_kernel::Layout,
) -> Result<Tensor> {
    let windows = x.slid(&slides_of(window, x.shape(), &layout.shape), 0.into())?;
    let mut output = Spec { dtype: DType::U8, layout: layout.clone() };
    output.layout.shape.extend([1, 1]);
    output.layout.strides.extend([1, 1]);
    let reduce = Op::Reduce(Reduction::Max, rushlight_kernel::Map::identity(DType::U8));
    Ok(Kernel::new(reduce, &[&windows], [output]).one()?.viewed(layout.clone()))
}

/// The named op, if it can express this pool.
fn named<'a>(inputs: &'a [&'a Tensor; 1], slides: &[Slide]) -> Result<Option<Kernel<'a>>> {
    let x = inputs[0];
    let positions = slides.iter().fold(1, |all, s| s.size.saturating_mul(all));
    let images =
        (x.rank(), slides.len()) == (4, 2) && x.dtype().is_floating_point() && x.numel() > 0;
    if !images || positions > MOST_NAMED || may_miss(slides) || arrays::is_active() {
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
    slides.iter().any(|slide| slide.dilation > slide.len) || arrays::windows_vary()
}

pub(super) fn with_indices(x: &Tensor, slides: &[Slide]) -> Result<(Tensor, Tensor)> {
    let choices = match named(&[x], slides)?.filter(Kernel::is_accepted) {
        Some(kernel) => kernel.run()?.swap_remove(1),
        None => {
            inspect::note_fallback();
            choose_among_padded(x, slides)?
        }
    };
    chosen_by(choices, x, slides)
}

/// The values and the indices that `choices` stand for.
fn chosen_by(choices: Tensor, x: &Tensor, slides: &[Slide]) -> Result<(Tensor, Tensor)> {
    let (indices, inside) = locate(choices, slides, &real_position)?;
    let values = winners(x, &indices, slides.len())?;
    Ok((
        if may_miss(slides) { inside.where_(&values, lowest(x.dtype()))? } else { values },
        indices,
    ))
}

/// The two named ops of max pooling, as [`define`](super::define) needs them.
pub(super) fn define(op: &Named, inputs: &[Tensor], outputs: &[Spec]) -> Result<Tensors> {
    let first = &inputs[0];
    let shape = &outputs[0].layout.shape;
    match op {
        Named::MaxPool(window) => {
            let slides = slides_of(window, first.shape(), shape);
            let [rows, columns] = [slides[0], slides[1]];
            let chosen = choose_among_padded(first, &slides)?;
            let row = Tensor::positions(rows.count, first.device())?.unsqueeze(1)?;
            let column = Tensor::positions(columns.count, first.device())?;
            let choices =
                Tensor::map_as([&chosen, &row, &column], DType::U8, |[k, row, column]| {
                    real_step(&rows, row, k / columns.size) * columns.size
                        + real_step(&columns, column, k % columns.size)
                })?;
            let (indices, _) = locate(chosen, &slides, &real_position)?;
            Ok(smallvec![winners(first, &indices, 2)?, choices])
        }
        Named::MaxPoolBackward(window) => {
            let slides = slides_of(window, shape, first.shape());
            let (indices, _) = locate(inputs[1].clone(), &slides, &real_position)?;
            let planes = [shape[0], shape[1], shape[2] * shape[3]];
            let zeros = Tensor::filled(&planes, 0.into(), first.dtype(), first.device())?;
            let sums = zeros.scatter_added(2, &indices.flatten(2, 3)?, &first.flatten(2, 3)?)?;
            Ok(smallvec![sums.reshaped(shape)?])
        }
        _ => unreachable!("{} is no max pool", op.name()),
    }
}

fn lowest(dtype: DType) -> Scalar {
    match dtype {
        DType::Bool | DType::U8 => 0.into(),
        DType::I32 => i32::MIN.into(),
        other => Reduction::Max.identity(other),
    }
}

fn choose_among_padded(x: &Tensor, slides: &[Slide]) -> Result<Tensor> {
    let axes: Shape = (x.rank()..x.rank() + slides.len()).collect();
    choose(&x.detach().slid(slides, lowest(x.dtype()))?, &axes)
}

/// The step that wins window `i` if step `k` was chosen. Padding only wins a tie with the lowest
/// value, and the first real position is next.
fn real_step<'a>(slide: &Slide, i: Expr<'a>, k: Expr<'a>) -> Expr<'a> {
    let position = i * slide.stride + k * slide.dilation - slide.padding;
    position.lt(0).select(k + (slide.dilation as i64 - 1 - position) / slide.dilation, k)
}

fn real_position<'a>(slide: &Slide, i: Expr<'a>, k: Expr<'a>) -> Expr<'a> {
    i * slide.stride + real_step(slide, i, k) * slide.dilation - slide.padding
}

pub(super) fn adaptive(x: &Tensor, slides: &[Slide]) -> Result<(Tensor, Tensor)> {
    let first = x.rank() - slides.len();
    let mut windows = x.detach();
    let mut axes = Shape::new();
    for (dim, slide) in (first..).step_by(2).zip(slides) {
        windows = windows.adaptive_windows(dim, slide)?;
        axes.push(dim + 1);
    }
    let (indices, _) =
        locate(choose(&windows, &axes)?, slides, &|slide, i, k| adaptive_bounds(slide, i).0 + k)?;
    Ok((winners(x, &indices, slides.len())?, indices))
}

/// The winner's row-major position in each of `windows`, which run through `axes`.
fn choose(windows: &Tensor, axes: &[usize]) -> Result<Tensor> {
    ensure!(windows.dtype() != DType::Bool, DType, "cannot pool bools");
    windows.reduced(Reduction::ArgMax, axes, DType::I64)?.without(axes)
}

/// The index in its plane that each of `choices` stands for, and whether that lies inside.
/// `position` says where element `k` of window `i` is.
fn locate(
    choices: Tensor,
    slides: &[Slide],
    position: &dyn for<'a> Fn(&Slide, Expr<'a>, Expr<'a>) -> Expr<'a>,
) -> Result<(Tensor, Tensor)> {
    let device = choices.device();
    let mut inputs: Tensors = smallvec![choices];
    let builder = Builder::default();
    let mut choice = builder.input(DType::I64);
    let mut index = choice.constant(0);
    let mut inside = choice.ge(0);
    let mut step = 1;
    for (later, slide) in slides.iter().rev().enumerate() {
        let shape = resized(&Shape::from_elem(1, later + 1), 0, slide.count);
        inputs.push(Tensor::positions(slide.count, device)?.reshaped(&shape)?);
        let at = position(slide, builder.input(DType::I64), choice % slide.size);
        index = index + at.minimum(slide.len - 1) * step;
        inside = inside & at.lt(slide.len);
        choice = choice / slide.size;
        step *= slide.len;
    }
    let inputs: SmallVec<[_; 4]> = inputs.iter().collect();
    let found =
        Tensor::apply(builder.finish([index, inside]), &inputs, &[DType::I64, DType::Bool])?;
    Ok((found[0].clone(), found[1].clone()))
}

/// The elements of `x` at `indices` into its last `dims` dimensions.
fn winners(x: &Tensor, indices: &Tensor, dims: usize) -> Result<Tensor> {
    let first = x.rank() - dims;
    let flat = |x: &Tensor| x.flatten(first as isize, -1);
    flat(x)?.gathered_in_order(first, &flat(indices)?)?.reshaped(indices.shape())
}
