//! Padding: with a constant, or with a tensor's own elements.

use rushlight_kernel::program::Expr;
use rushlight_kernel::{Shape, Spec};

use super::Span;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::{check_size, resized};
use crate::{DType, IntoShape, Result, Scalar, Tensor};

/// What lies beyond a tensor's edges. The examples extend `1 2 3` by two on each side.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PadMode {
    /// `c c 1 2 3 c c`. The default is zero.
    Constant(f64),
    /// `3 2 1 2 3 2 1`.
    Reflect,
    /// `1 1 1 2 3 3 3`.
    Replicate,
    /// `2 3 1 2 3 1 2`.
    Circular,
}

impl Default for PadMode {
    fn default() -> Self {
        Self::Constant(0.0)
    }
}

impl Tensor {
    /// Adds zeros. As in PyTorch, `pad` starts from the last dimension, as in
    /// `[left, right, top, bottom]`, and a negative amount cuts.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// assert_eq!(tensor![1.0, 2.0, 3.0].pad([2, -1])?.to_vec::<f32>()?, [0.0, 0.0, 1.0, 2.0]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn pad(&self, pad: impl IntoShape) -> Result<Self> {
        self.pad_with(pad, PadMode::default())
    }

    /// As [`pad`](Self::pad), with something other than zeros.
    #[track_caller]
    pub fn pad_with(&self, pad: impl IntoShape, mode: PadMode) -> Result<Self> {
        op("pad", || padded(self, &pad.signed_sizes(), mode))
    }

    /// A tensor of `shape` that holds this one in `span`, and `fill` around it.
    pub(super) fn framed(&self, shape: &[usize], span: Span, fill: Scalar) -> Result<Self> {
        if shape == self.shape() {
            return self.check().map(|()| self.clone());
        }
        check_size(shape)?;
        let base =
            (fill.to_f64() != 0.0).then(|| Self::filled(shape, fill, self.dtype(), self.device()));
        let layout = self.layout().dense_like(shape);
        Self::assembled(layout, base.transpose()?.as_ref(), &[(span, self.clone())], false)
    }

    /// A gather whose result, and gradient, nest their dimensions as this tensor does.
    pub(super) fn gathered_in_order(&self, dim: usize, index: &Self) -> Result<Self> {
        let order = self.layout().order();
        let mut back = order.clone();
        order.iter().enumerate().for_each(|(to, &from)| back[from] = to);
        Ok(self.permuted(&order).gathered(back[dim], &index.permuted(&order))?.permuted(&back))
    }

    /// `len` positions of `dim`, of which number `i` is this tensor's `source(i)`.
    pub(super) fn picked(
        &self,
        dim: usize,
        len: usize,
        source: &dyn Fn(Expr<'_>) -> Expr<'_>,
    ) -> Result<Self> {
        check_size(&resized(self.shape(), dim, len))?;
        let spec = Spec::contiguous(DType::I64, &[len]);
        let index = Self::tabulate(spec, self.device(), [], |i, []| source(i))?;
        self.gathered_in_order(dim, &index.spread_along(dim, self.shape())?)
    }
}

fn padded(x: &Tensor, pad: &[isize], mode: PadMode) -> Result<Tensor> {
    x.check()?;
    let own = x.shape();
    ensure!(
        pad.len().is_multiple_of(2) && pad.len() / 2 <= own.len(),
        Argument,
        "expected two amounts for each of the last dimensions of {own:?}, not {pad:?}"
    );
    let (mut shape, mut kept, mut place) =
        (Shape::from_slice(own), Span::default(), Span::default());
    let sides = || (0..own.len()).rev().zip(pad.chunks(2)).map(|(dim, two)| (dim, two[0], two[1]));
    for (dim, before, after) in sides() {
        let [front, back] = [before, after].map(|amount| amount.min(0).unsigned_abs());
        let Some(len) = own[dim].checked_sub(front.saturating_add(back)) else {
            bail!(Shape, "the padding {pad:?} cuts more than there is of {own:?}");
        };
        let [before, after] = [before, after].map(|amount| amount.max(0) as usize);
        shape[dim] = len.saturating_add(before).saturating_add(after);
        (kept, place) = (kept.and(dim, front, len, 1), place.and(dim, before, len, 1));
    }
    check_size(&shape)?;
    if let PadMode::Constant(value) = mode {
        return x.spanned(kept).framed(&shape, place, value.into());
    }
    // A circle closes after it has been cut; the other modes can still see what was cut away.
    let mut result = if mode == PadMode::Circular { x.spanned(kept) } else { x.clone() };
    for (dim, before, after) in sides().filter(|side| (side.1, side.2) != (0, 0)) {
        let len = result.shape()[dim] as isize;
        let most = match mode {
            PadMode::Reflect => len - 1,
            PadMode::Replicate if len > 0 => isize::MAX,
            _ => len,
        };
        ensure!(
            before.max(after) <= most,
            Shape,
            "{mode:?} padding of {pad:?} needs more than the {len} of dimension {dim} of {own:?}"
        );
        let (last, start) = (len as i64 - 1, before as i64);
        result = result.picked(dim, shape[dim], &|i| match mode {
            PadMode::Reflect => last - (last - (i - start).abs()).abs(),
            PadMode::Circular => (i + (last + 1 - start.max(0))) % (last + 1).max(1),
            _ => (i - start).maximum(0).minimum(last),
        })?;
    }
    Ok(result)
}
