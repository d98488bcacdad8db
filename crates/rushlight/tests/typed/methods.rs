//! Each typed method calls its twin with the arguments that its type describes.

use rushlight::nn::{ConvOptions, PoolOptions};
use rushlight::prelude::*;
use rushlight::typed::prelude::*;

use crate::{Batch, Seq, index, sample};

/// Asserts that a typed result has this very shape, and the untyped one's values.
macro_rules! same {
    ($typed:expr, [$($dims:tt)*], $untyped:expr) => {
        let typed: Typed<shape![$($dims)*]> = $typed;
        let _checked: Typed<shape![$($dims)*]> = typed.typed()?;
        assert!(typed.equal(&$untyped)?, "{}", stringify!($typed));
    };
}

#[test]
fn elementwise_ops_broadcast() -> Result<()> {
    let (x, y) = (sample::<shape![Batch, 1, 3]>(), sample::<shape![Seq, 1]>());
    let (a, b): (&Tensor, &Tensor) = (&x, &y);
    same!((&x * 0.5).relu() - &y, [Batch, Seq, 3], (a * 0.5).relu() - b);
    same!(1.0 / -&x, [Batch, 1, 3], 1.0 / -a);
    same!(x.gt(0)?.where_(&y, 2)?, [Batch, Seq, 3], a.gt(0)?.where_(b, 2)?);
    same!(x.masked_fill(&!x.lt(0)?, 7)?, [Batch, 1, 3], a.masked_fill(&a.ge(0)?, 7)?);
    let mut sum = x.maximum(&y)?;
    sum += &y;
    same!(sum, [Batch, Seq, 3], a.maximum(b)? + b);
    same!(y.matmul(&x)?, [Batch, Seq, 3], b.matmul(a)?);
    same!(x.softmax::<0>()?.sort::<-1>()?.1, [Batch, 1, 3], a.softmax(0)?.argsort(-1)?);
    Ok(())
}

#[test]
fn views_take_sizes_from_names() -> Result<()> {
    let x = sample::<shape![Batch, Seq, 6]>();
    let a: &Tensor = &x;
    same!(x.reshape()?, [Seq, 2 * Batch, 3], a.reshape([5, 4, 3])?);
    let rows = x.flatten::<0, 1>()?;
    same!(rows.reshape()?, [Batch * Seq, 2, 3], a.reshape([10, 2, 3])?);
    same!(rows.reshape_with(&x.dims())?, [Batch, Seq, 6], *a);
    same!(x.unflatten::<2, shape![_, 2]>()?, [Batch, Seq, _, 2], a.unflatten(2, [3, 2])?);
    same!(x.permute::<axes![2, 0, 1]>()?.mt()?, [6, Seq, Batch], a.transpose(0, 2)?);
    same!(x.unsqueeze::<0>()?.expand()?, [Seq, Batch, _, 6], a.expand([5, 2, 5, 6])?);
    same!(x.mean_keep::<1>()?.squeeze::<1>()?, [Batch, 6], a.mean(1)?);
    same!(x.sum_over::<axes![0, -1]>()?, [Seq], a.sum([0, -1])?);
    same!(x.max_dim_keep::<1>()?.1, [Batch, 1, 6], a.argmax(Keep(1))?);
    same!(x.repeat::<shape![2, 1, 3]>()?, [2 * Batch, Seq, 18], a.repeat([2, 1, 3])?);
    Ok(())
}

#[test]
fn slices_and_joins_compute_sizes() -> Result<()> {
    let x = sample::<shape![Batch, Seq, 6]>();
    let a: &Tensor = &x;
    same!(x.narrow::<2, 1, 4>()?, [Batch, Seq, 4], a.narrow(2, 1, 4)?);
    same!(x.narrow_at::<2, Batch>(-3)?, [Batch, Seq, Batch], a.narrow(2, 3, 2)?);
    same!(x.narrow_as::<1, dim![_]>(1, 4)?, [Batch, _, 6], a.narrow(1, 1, 4)?);
    same!(x.split::<2, shape![1, _, 2]>()?.2, [Batch, Seq, 2], a.narrow(2, 4, 2)?);
    let [_, second] = x.chunk::<2, 0>()?;
    same!(second, [Batch / 2, Seq, 6], a.narrow(0, 1, 1)?);
    same!(x.pad::<shape![0, 2, 1, 0]>()?, [Batch, Seq + 1, 8], a.pad([0, 2, 1, 0])?);
    same!(x.topk::<2, -1>()?.0, [Batch, Seq, 2], a.topk(2, -1)?.0);
    same!(x.unfold::<2, 3, 2>()?, [Batch, Seq, 2, 3], a.unfold(2, 3, 2)?);
    same!((&x, &x).cat::<1>()?, [Batch, 2 * Seq, 6], Tensor::cat(&[a, a], 1)?);
    same!((&x, &x, &x).stack::<-1>()?, [Batch, Seq, 6, 3], Tensor::stack(&[a, a, a], -1)?);
    same!(Typed::stack_all::<1, Seq>(&x.unbind::<1>()?)?, [Batch, Seq, 6], *a);
    dims!(I, J, K, L);
    let gram = (&x, &x).einsum::<(shape![I, J, K], shape![I, L, K]), shape![L, J]>()?;
    same!(gram, [Seq, Seq], Tensor::einsum("ijk,ilk->lj", &[a, a])?);
    Ok(())
}

#[test]
fn indices_give_their_shapes() -> Result<()> {
    let (x, at) = (sample::<shape![Batch, 6]>(), index::<shape![Batch, 1]>() + 1);
    let a: &Tensor = &x;
    same!(x.gather::<1, _>(&at)?, [Batch, 1], a.narrow(1, 1, 1)?);
    same!(x.scatter_add::<1, _, _>(&at, &x)?, [Batch, 6], a.scatter_add(1, &at, a)?);
    same!(x.index_select::<-1, _>(&at)?, [Batch, Batch, 1], a.i((.., &*at))?);
    same!(x.index_select::<0, _>(&index::<shape![]>())?, [6], a.select(0, 0)?);
    same!(x.gather_nd(&index::<shape![3, 2]>())?, [3], a.i((0, 0))?.expand(3)?);
    same!(at.embedding(&x, None)?, [Batch, 1, 6], at.as_ref().embedding(a, None)?);
    same!(x.gt(0)?.nonzero()?, [_, 2], a.gt(0)?.nonzero()?);
    same!(x.masked_select(&x.gt(0)?)?, [_], a.masked_select(&a.gt(0)?)?);
    Ok(())
}

#[test]
fn windows_follow_their_types() -> Result<()> {
    let (x, w) = (sample::<shape![Batch, 4, 7, Seq]>(), sample::<shape![4, 2, 3, 3]>());
    let (a, conv): (&Tensor, _) = (&x, ConvOptions::default().groups(2).padding(1));
    let window = Window::new().groups::<2>().padding::<1>();
    let strided = x.conv2d(&w, None, window.strides::<shape![2, 1]>())?;
    same!(strided, [Batch, 4, 4, Seq], a.conv2d(&w, None, conv.clone().stride([2, 1]))?);
    let grown = x.conv_transpose2d(&w, None, window.stride::<2>().output_padding::<1>())?;
    same!(
        grown,
        [Batch, 4, 14, 2 * Seq],
        a.conv_transpose2d(&w, None, conv.stride(2).output_padding(1))?
    );
    same!(x.max_pool2d::<2>()?, [Batch, 4, 3, _], a.max_pool2d(2)?);
    let pooled =
        x.avg_pool2d_with::<shape![2, 1], _>(Window::new().strides::<shape![2, 1]>().ceil_mode())?;
    same!(
        pooled,
        [Batch, 4, 4, Seq],
        a.avg_pool2d_with([2, 1], PoolOptions::default().ceil_mode(true))?
    );
    same!(x.adaptive_avg_pool2d::<shape![1, 1]>()?, [Batch, 4, 1, 1], a.adaptive_avg_pool2d(1)?);
    let resized = x.interpolate::<shape![3, 2 * Seq]>(Default::default())?;
    same!(resized, [Batch, 4, 3, 2 * Seq], a.interpolate([3, 10], Default::default())?);
    same!(x.pixel_shuffle::<2>()?.pixel_unshuffle::<2>()?, [Batch, 4, 7, Seq], *a);
    Ok(())
}
