//! The pseudo-inverse, and least squares.

use alloc::boxed::Box;

use rushlight_spectral::eigen::Vectors;
use smallvec::smallvec;

use super::svd::svd;
use super::triangular::{self, UPPER};
use super::{batch_of, exactly, halves, linalg_op, routines, rule, sides};
use super::{solve_batches_or_vectors, unbatched};
use crate::autograd::{parts, through};
use crate::error::ensure;
use crate::ops::host::host_op_on_batches;
use crate::{DType, Device, Keep, Result, Tensor};

/// Steps of power iteration for an extreme singular value. A gap that decides a rank shows at once.
const ESTIMATE_STEPS: usize = 3;
/// Such estimates fall short, so a matrix must pass by this factor to count as of full rank.
const ESTIMATE_MARGIN: f64 = 2.0;

impl Tensor {
    /// The pseudo-inverse of each matrix, which must be finite. A singular value counts as zero
    /// unless it passes the greatest times the longer side times the dtype's epsilon.
    #[doc(alias = "pinverse")]
    #[track_caller]
    pub fn pinv(&self) -> Result<Self> {
        linalg_op("pinv", || {
            let a = batch_of(self)?;
            unbatched(&pseudo_inverse(&a, default_rtol(&a)?)?, self)
        })
    }

    /// [`pinv`](Self::pinv), where singular values up to `rtol` times the greatest count as zero.
    #[track_caller]
    pub fn pinv_with(&self, rtol: f64) -> Result<Self> {
        linalg_op("pinv", || {
            ensure!(rtol >= 0.0, Argument, "rtol must be at least 0, not {rtol}");
            unbatched(&pseudo_inverse(&batch_of(self)?, rtol)?, self)
        })
    }

    /// The `x` that brings `self.matmul(x)` nearest to `b`, and the shortest if several do. `b` is
    /// as for [`solve`](Self::solve), and the matrices as for [`pinv`](Self::pinv).
    #[track_caller]
    pub fn lstsq(&self, b: &Tensor) -> Result<Self> {
        linalg_op("lstsq", || solve_batches_or_vectors(self, b, &least_squares))
    }
}

fn default_rtol(a: &Tensor) -> Result<f64> {
    let epsilon = if a.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let [rows, columns] = sides(a)?;
    Ok(epsilon * rows.max(columns) as f64)
}

fn pseudo_inverse(a: &Tensor, rtol: f64) -> Result<Tensor> {
    let [_, rows, columns] = a.sizes()?;
    if rows < columns {
        return pseudo_inverse(&a.mt()?, rtol)?.mt();
    }
    let inverse = exactly(|| {
        let [u, s, vh] = svd(a, Vectors::Thin)?;
        let greatest = s.sliced(1, 0, columns.min(1), 1);
        let reciprocals = Tensor::map_as([&s, &greatest], s.dtype(), |[s, greatest]| {
            s.gt(greatest * rtol).select(1 / s, 0)
        })?;
        vh.mt()?.try_mul(reciprocals.unsqueeze(1)?)?.matmul(&u.mt()?)
    })?;
    let matrices = a.clone();
    let saved = inverse.clone();
    // It holds for any constant rank, and no product in it is larger than the matrix.
    let backward = rule(move |step| {
        let p = step.output(0, &saved);
        let grad = step.grad().mt()?;
        let overlap = p.matmul(&grad)?;
        let spread = grad.matmul(&p.matmul(&p.mt()?)?)?;
        let beyond_columns = spread.try_sub(matrices.matmul(&p.matmul(&spread)?)?)?;
        let beyond_rows = overlap.try_sub(overlap.matmul(&p.matmul(&matrices)?)?)?;
        let within = p.mt()?.matmul(&beyond_rows.try_sub(overlap.mt()?)?)?;
        Ok(parts![within.try_add(beyond_columns)?])
    });
    Ok(inverse.with_rule(&[a], backward))
}

fn least_squares(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let rtol = default_rtol(a)?;
    let shape = [a.shape()[0], a.shape()[2], b.shape()[2]];
    // The way to go depends on the values, so all of it is one host op.
    let function = Box::new(move |x: &[Tensor]| Ok(smallvec![by_qr(&x[0], &x[1], rtol)?]));
    let outputs = [(a.dtype(), &shape[..])];
    let x = host_op_on_batches(("lstsq", 0), &[a, b], &outputs, function)?.swap_remove(0);
    let inputs = [a.clone(), b.clone()];
    let backward = rule(move |step| {
        through(step, &inputs, |x| Ok(alloc::vec![pseudo_inverse(&x[0], rtol)?.matmul(&x[1])?]))
    });
    Ok(x.with_rule(&[a, b], backward))
}

fn by_qr(a: &Tensor, b: &Tensor, rtol: f64) -> Result<Tensor> {
    let [_, rows, columns] = a.sizes()?;
    if rows < columns {
        let [q, r] = routines::qr(&a.mt()?, rows, rows)?;
        return q.matmul(&solve_triangle(&r.mt()?, b, false, rtol)?);
    }
    // Factoring `b` along with `a` applies `qᵀ` to it, and `q` is never formed.
    let both = Tensor::cat(&[a, b], 2)?;
    let [_, r] = routines::qr(&both, 0, rows.min(both.shape()[2]))?;
    let [r, rotated] = halves(&r.sliced(1, 0, columns, 1), 2, columns);
    solve_triangle(&r, &rotated, true, rtol)
}

/// Substitutes if every triangle has full rank. If not, only singular values can say what to drop.
fn solve_triangle(a: &Tensor, b: &Tensor, upper: bool, rtol: f64) -> Result<Tensor> {
    let options = UPPER.upper(upper);
    let transposed = a.mt()?;
    let greatest = stretch(a, &|x| a.matmul(x), &|x| transposed.matmul(x))?;
    let inverse_greatest = stretch(a, &|x| triangular::solve(a, x, options), &|x| {
        triangular::solve(&transposed, x, options.upper(!upper))
    })?;
    // NaN, which a zero on the diagonal gives, fails this too.
    let is_regular = greatest.try_mul(inverse_greatest)?.try_mul(rtol * ESTIMATE_MARGIN)?.lt(1)?;
    if is_regular.all(..)?.item::<bool>()? {
        return triangular::solve(a, b, options);
    }
    pseudo_inverse(a, rtol)?.matmul(b)
}

type Linear<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// About the most by which a map, given with its transpose, lengthens a vector. There is one for
/// each matrix of `like`.
fn stretch(like: &Tensor, map: Linear, transposed: Linear) -> Result<Tensor> {
    let [count, side, _] = like.sizes()?;
    // Any start serves that has no pattern.
    let start = Tensor::positions(side, Device::cpu())?.cast(like.dtype())?.map(|i| (i + 1).sin());
    let mut x = start.reshaped(&[side, 1])?.expanded(&[count, side, 1])?;
    for apply in [map, transposed].repeat(ESTIMATE_STEPS) {
        x = apply(&x.try_div(x.norm(2.0, Keep(1))?)?)?;
    }
    x.norm(2.0, 1)
}
