//! The distance from each of some points to each of some others.

use alloc::vec::Vec;

use rushlight_kernel::program::Builder;
use rushlight_kernel::{Op, Reduction, Spec};

use super::broadcast_all;
use super::cast::safe_dtype;
use crate::autograd::{self, parts};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::tensor::shape::{broadcast, check_size, resized};
use crate::{DType, Expr, Keep, Result, Tensor, autocast};

/// With more points than this on either side, PyTorch finds Euclidean distances by a product.
const MANY_POINTS: usize = 25;
/// In fewer dimensions a product is no faster, and points often lie too close for its rounding.
const MANY_DIMENSIONS: usize = 16;
/// Up to this many, a reduction costs more to start than to do. A GPU can bind all their inputs.
const FEW_DIMENSIONS: usize = 3;

impl Tensor {
    /// `[.., m, n]`: the `p`-norm of the difference between each of these `[.., m, width]` points
    /// and each of `[.., n, width]` others. A distance of zero has a gradient of zero.
    #[track_caller]
    pub fn cdist(&self, other: &Tensor, p: f64) -> Result<Self> {
        op("cdist", || {
            let own = self.shape();
            let found = other.shape();
            let fits = own.len() >= 2 && found.len() >= 2 && own.last() == found.last();
            ensure!(fits, Shape, "expected rows of one width, not {own:?} and {found:?}");
            ensure!(p >= 0.0, Argument, "p must be 0 or more, not {p}");
            let a = self.in_safe_dtype()?;
            let b = other.in_safe_dtype()?;
            a.expect_float()?;
            a.expect_same_dtype(&b)?;
            let wide = a.dtype().widened();
            let a = a.cast(wide)?;
            let b = b.cast(wide)?;
            let pairs = broadcast(a.unsqueeze(-2)?.shape(), b.unsqueeze(-3)?.shape())?;
            check_size(&pairs)?;

            let is_large = a.size(-2)?.max(b.size(-2)?) > MANY_POINTS;
            let distances = if pairs.contains(&0) {
                let gaps = a.unsqueeze(-2)?.try_sub(b.unsqueeze(-3)?)?;
                gaps.sum(-1)?
            } else if p == 2.0 && is_large && a.size(-1)? >= MANY_DIMENSIONS && wide == DType::F32 {
                autocast(None, || by_product(&a, &b))?
            } else {
                directly(&a, &b, p)?
            };
            distances.cast(safe_dtype(self.dtype()))
        })
    }
}

/// `|a - b|² = |a|² + |b|² - 2 a·b`, whose terms cancel least about the points' own centre.
fn by_product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    // A square below this share of its terms is only their rounding.
    const NOISE: f64 = 8.0 * f32::EPSILON as f64;
    let centre = b.detach().mean(Keep(-2))?.map(|x| x.abs().lt(f64::INFINITY).select(x, 0));
    let a = a.try_sub(&centre)?;
    let b = b.try_sub(&centre)?.mt()?;
    let inputs = [&a.matmul(&b)?, &a.square().sum(Keep(-1))?, &b.square().sum(Keep(-2))?];
    Tensor::map_as(inputs, a.dtype(), |[product, left, right]| {
        let square = left + right - product * 2;
        (square.lt((left + right) * NOISE) | square.eq(0)).select(0, square.sqrt())
    })
}

/// By reductions over `[.., m, width, n]`, an array that is never stored.
fn directly(a: &Tensor, b: &Tensor, p: f64) -> Result<Tensor> {
    let left = a.unsqueeze(-1)?;
    // The other points lie side by side, so that vectors are full however small the width.
    let right = b.mt()?.packed()?.unsqueeze(-3)?;
    let reduction = if p.is_infinite() { Reduction::Max } else { Reduction::Sum };
    let distances = if a.size(-1)? <= FEW_DIMENSIONS {
        unrolled(&left.detach(), &right.detach(), p)?
    } else {
        reduce_map([&left, &right], reduction, -2, |[x, y]| term(x, y, p))?
            .map(|total| root(total, p))
    };

    let saved = [left.clone(), right.clone(), distances.clone()];
    let distances = distances.with_rule(&[&left, &right], move |step| {
        let [left, right, distances] = &saved;
        let inputs = [left, right, &step.output(0, distances), step.grad()];
        let side = |sign: f64, dim: isize| {
            if autograd::is_grad_enabled() {
                Tensor::map_as(inputs, left.dtype(), |x| slope(x, p) * sign)
            } else {
                reduce_map(inputs, Reduction::Sum, dim, |x| slope(x, p) * sign)
            }
        };
        Ok(parts![step.when(0, || side(1.0, -1))?, step.when(1, || side(-1.0, -3))?])
    });
    distances.squeeze(-2)
}

/// The distances as one map, which has two inputs for each coordinate.
fn unrolled(left: &Tensor, right: &Tensor, p: f64) -> Result<Tensor> {
    let builder = Builder::default();
    let dtype = left.dtype();
    let mut inputs = Vec::new();
    let mut terms = Vec::new();
    for coordinate in 0..left.size(-2)? {
        inputs.extend([left.narrow(-2, coordinate, 1)?, right.narrow(-2, coordinate, 1)?]);
        terms.push(term(builder.input(dtype), builder.input(dtype), p));
    }
    let total = terms[1..].iter().fold(terms[0], |total, &term| {
        if p.is_infinite() { total.maximum(term) } else { total + term }
    });
    let program = builder.finish([root(total, p)]);
    Ok(Tensor::apply(program, &Vec::from_iter(&inputs), &[dtype])?.remove(0))
}

/// What one coordinate adds.
fn term<'a>(x: Expr<'a>, y: Expr<'a>, p: f64) -> Expr<'a> {
    match p {
        0.0 => x.ne(y).cast(x.dtype()),
        2.0 => (x - y) * (x - y),
        1.0 | f64::INFINITY => (x - y).abs(),
        _ => (x - y).abs().pow(p),
    }
}

fn root(total: Expr<'_>, p: f64) -> Expr<'_> {
    match p {
        0.0 | 1.0 | f64::INFINITY => total,
        2.0 => total.sqrt(),
        _ => total.pow(1.0 / p),
    }
}

/// `grad` times the derivative of the distance with respect to the coordinate `x`.
fn slope([x, y, distance, grad]: [Expr<'_>; 4], p: f64) -> Expr<'_> {
    let gap = x - y;
    let share = match p {
        0.0 => gap.constant(0),
        1.0 => gap.sign(),
        2.0 => gap / distance,
        f64::INFINITY => gap.abs().eq(distance).select(gap.sign(), 0),
        _ => gap.eq(0).select(0, gap.sign() * (gap.abs() / distance).pow(p - 1.0)),
    };
    distance.eq(0).select(0, share * grad)
}

/// `f` of `inputs`, which broadcast together, reduced to size 1 along `dim`. It has no gradient.
fn reduce_map<const N: usize>(
    inputs: [&Tensor; N],
    reduction: Reduction,
    dim: isize,
    f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
) -> Result<Tensor> {
    let shape = broadcast_all(&inputs)?;
    let builder = Builder::default();
    let term = f(inputs.map(|input| builder.input(input.dtype())));
    let reduced = resized(&shape, shape.len() - dim.unsigned_abs(), 1);
    let output = Spec::contiguous(inputs[0].dtype(), &reduced);
    let reduce = Op::Reduce(reduction, builder.finish([term]).into());
    let mut kernel = Kernel::new(reduce, &inputs, [output]);
    kernel.views.iter_mut().for_each(|view| view.layout = view.layout.expand(&shape));
    kernel.one()
}
