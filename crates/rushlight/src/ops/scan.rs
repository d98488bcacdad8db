//! Running sums, products and extremes along one dimension.

use rushlight_kernel::{Op, Reduction, Shape, Spec};

use super::binary::logaddexp;
use crate::autograd::parts;
use crate::context::op;
use crate::dispatch::Kernel;
use crate::{DType, Result, Scalar, Tensor};
use rushlight_graph::array::Span;

impl Tensor {
    /// The running sum along `dim`. Integers and bools give i64.
    #[track_caller]
    pub fn cumsum(&self, dim: isize) -> Result<Self> {
        op("cumsum", || self.running(dim, running_sum))
    }

    /// The running product along `dim`. Integers and bools give i64.
    #[track_caller]
    pub fn cumprod(&self, dim: isize) -> Result<Self> {
        op("cumprod", || self.running(dim, running_product))
    }

    /// `log(cumsum(exp(x)))` along `dim`, without overflow.
    #[track_caller]
    pub fn logcumsumexp(&self, dim: isize) -> Result<Self> {
        op("logcumsumexp", || {
            self.expect_float()?;
            let wide = self.at_least_1d()?.cast(self.dtype().widened())?;
            let totals = running_logsumexp(&wide, self.axis(dim)?)?;
            totals.cast(self.total_dtype())?.reshaped(self.shape())
        })
    }

    /// The greatest so far along `dim`, and its last position.
    #[track_caller]
    pub fn cummax(&self, dim: isize) -> Result<(Self, Self)> {
        op("cummax", || self.running_winner(Reduction::ArgMax, dim))
    }

    /// The least so far along `dim`, and its last position.
    #[track_caller]
    pub fn cummin(&self, dim: isize) -> Result<(Self, Self)> {
        op("cummin", || self.running_winner(Reduction::ArgMin, dim))
    }

    /// Each position of `dim` less the one before it.
    #[track_caller]
    pub fn diff(&self, dim: isize) -> Result<Self> {
        op("diff", || {
            let axis = self.axis(dim)?;
            let size = self.size(dim)?;
            let len = size.saturating_sub(1);
            let [later, earlier] = [size - len, 0].map(|start| self.sliced(axis, start, len, 1));
            if self.dtype() == DType::Bool { later.ne(earlier) } else { later.try_sub(earlier) }
        })
    }

    /// The product of all that comes before each element along `axis`.
    pub(super) fn products_before(&self, axis: usize) -> Result<Self> {
        running_product(&self.shifted(axis, 1, 1.into())?, axis)
    }

    fn running(&self, dim: isize, scan: fn(&Self, usize) -> Result<Self>) -> Result<Self> {
        scan(&self.at_least_1d()?.cast(self.total_dtype())?, self.axis(dim)?)?
            .reshaped(self.shape())
    }

    fn running_winner(&self, reduction: Reduction, dim: isize) -> Result<(Self, Self)> {
        let axis = self.axis(dim)?;
        let x = self.at_least_1d()?;
        let positions = x.scanned(reduction, axis, DType::I64)?;
        Ok((
            x.gathered(axis, &positions)?.reshaped(self.shape())?,
            positions.reshaped(self.shape())?,
        ))
    }

    /// The kernel alone, with no gradient.
    fn scanned(&self, reduction: Reduction, dim: usize, dtype: DType) -> Result<Self> {
        let output = Spec { dtype, layout: self.layout().dense_like(self.shape()) };
        Kernel::new(Op::Scan { reduction, dim }, &[self], [output]).one()
    }

    /// The elements moved `by` positions later along `axis`, with `fill` before them.
    fn shifted(&self, axis: usize, by: usize, fill: Scalar) -> Result<Self> {
        let len = self.shape()[axis];
        let by = by.min(len);
        let pieces =
            [self.sliced(axis, 0, by, 1).full_like(fill), self.sliced(axis, 0, len - by, 1)];
        Self::cat(&pieces, axis as isize)
    }

    pub(super) fn reversed(&self, axis: usize) -> Self {
        self.flipped(Shape::from_slice(&[axis]))
    }
}

fn running_sum(x: &Tensor, axis: usize) -> Result<Tensor> {
    Ok(x.scanned(Reduction::Sum, axis, x.dtype())?.with_rule(&[x], move |step| {
        Ok(parts![running_sum(&step.grad().reversed(axis), axis)?.reversed(axis)])
    }))
}

/// No one shift keeps every prefix in range. So neighbours are joined in pairs, the pairs are
/// scanned, and the positions between are filled in: twice the work of a loop, in parallel.
fn running_logsumexp(x: &Tensor, axis: usize) -> Result<Tensor> {
    let len = x.shape()[axis];
    if len <= 1 || x.numel() == 0 {
        return Ok(x.clone());
    }
    let join = |a: &Tensor, b: &Tensor| Tensor::map_as([a, b], x.dtype(), |[a, b]| logaddexp(a, b));
    let every_other = |start, count| Span::along(axis, start, count, 2);
    let pairs = len / 2;
    let between = (len - 1) / 2;
    let joined = join(&x.spanned(every_other(0, pairs)), &x.spanned(every_other(1, pairs)))?;
    let odd = running_logsumexp(&joined, axis)?;
    let mut pieces = alloc::vec![(every_other(0, 1), x.sliced(axis, 0, 1, 1))];
    if between > 0 {
        let even = join(&odd.sliced(axis, 0, between, 1), &x.spanned(every_other(2, between)))?;
        pieces.push((every_other(2, between), even));
    }
    pieces.push((every_other(1, pairs), odd));
    Tensor::assembled(x.layout().dense_like(x.shape()), None, &pieces, false)
}

/// An element's gradient is the product before it, times `s[i] = grad[i] + x[i + 1] · s[i + 1]`.
/// That recurrence is solved by doubling, which never divides, and so is right at zeros.
fn running_product(x: &Tensor, axis: usize) -> Result<Tensor> {
    let saved = x.clone();
    Ok(x.scanned(Reduction::Prod, axis, x.dtype())?.with_rule(&[x], move |step| {
        let x = saved.cast(saved.dtype().widened())?;
        let mut sums = step.grad().cast(x.dtype())?.reversed(axis);
        let mut factors = x.reversed(axis).shifted(axis, 1, 0.into())?;
        let mut reach = 1;
        while reach < x.shape()[axis] {
            sums = sums.addcmul(&factors, &sums.shifted(axis, reach, 0.into())?, 1)?;
            factors = factors.try_mul(factors.shifted(axis, reach, 0.into())?)?;
            reach *= 2;
        }
        Ok(parts![x.products_before(axis)?.try_mul(sums.reversed(axis))?])
    }))
}
