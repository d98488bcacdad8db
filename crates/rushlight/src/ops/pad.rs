//! Padding: with a constant, or with a tensor's own elements.

use alloc::vec::Vec;

use rushlight_graph::array::Span;
use rushlight_kernel::Shape;
use smallvec::smallvec;

use crate::context::op;
use crate::error::ensure;
use crate::tensor::shape::{check_size, resized};
use crate::trace::arrays;
use crate::{IntoShape, Result, Scalar, Tensor};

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
        if shape == self.shape() && !arrays::sizes_vary() {
            return self.check().map(|()| self.clone());
        }
        check_size(shape)?;
        let base =
            (fill.to_f64() != 0.0).then(|| Self::filled(shape, fill, self.dtype(), self.device()));
        let layout = self.layout().dense_like(shape);
        Self::assembled(layout, base.transpose()?.as_ref(), &[(span, self.clone())], false)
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
    // Mirrors and edges can still see what is cut away; the other modes cut first.
    let cuts_first = matches!(mode, PadMode::Constant(_) | PadMode::Circular);
    let mut shape = Shape::from_slice(own);
    let mut kept = Span::default();
    let mut place = Span::default();
    let sides = || (0..own.len()).rev().zip(pad.chunks(2)).map(|(dim, two)| (dim, two[0], two[1]));
    for (dim, before, after) in sides() {
        let [front, back] = [before, after].map(|amount| amount.min(0).unsigned_abs());
        let [before, after] = [before, after].map(|amount| amount.max(0) as usize);
        let cut = front.saturating_add(back);
        let whole = own[dim].saturating_add(before + after);
        let leaves = if cuts_first { cut <= own[dim] } else { cut < whole };
        ensure!(leaves, Shape, "the padding {pad:?} cuts more than there is of {own:?}");
        let len = own[dim].saturating_sub(cut);
        (kept, place) = (kept.and(dim, front, len, 1), place.and(dim, before, len, 1));
        shape[dim] = whole - cut;
    }
    check_size(&shape)?;
    if let PadMode::Constant(value) = mode {
        return x.spanned(kept).framed(&shape, place, value.into());
    }
    let whole = if cuts_first { x.spanned(kept) } else { x.clone() };
    let mut margins = Vec::new();
    let mut uncut = Span::default();
    for (dim, before, after) in sides().filter(|side| (side.1, side.2) != (0, 0)) {
        let len = whole.shape()[dim];
        let [front, back] = [before, after].map(|amount| amount.max(0) as usize);
        let needs = match mode {
            PadMode::Reflect => front.max(back) + 1,
            PadMode::Replicate => 1,
            _ => front.max(back),
        };
        ensure!(
            needs <= len,
            Shape,
            "{mode:?} padding of {pad:?} needs more than the {len} of dimension {dim} of {own:?}"
        );
        margins.push(Margins { dim, front, back });
        let start = if cuts_first { 0 } else { before.min(0).unsigned_abs() };
        uncut = uncut.and(dim, start, shape[dim], 1);
    }
    if margins.is_empty() {
        return Ok(whole);
    }
    // ONNX joins tensors along one dimension at a time.
    let at_once = if arrays::is_active() { 1 } else { DIMS_AT_ONCE };
    let extended =
        margins.chunks(at_once).try_fold(whole, |x, margins| extend(&x, margins, mode))?;
    Ok(extended.spanned(uncut))
}

/// The dimensions that one copy pads. Each more makes three times as many pieces.
const DIMS_AT_ONCE: usize = 2;

/// How much is added at the ends of one dimension.
#[derive(Clone, Copy)]
struct Margins {
    dim: usize,
    front: usize,
    back: usize,
}

/// `x` with margins of its own elements.
fn extend(x: &Tensor, margins: &[Margins], mode: PadMode) -> Result<Tensor> {
    let mut shape = Shape::from_slice(x.shape());
    let mut pieces = alloc::vec![(Span::default(), x.clone())];
    for &Margins { dim, front, back } in margins {
        let len = shape[dim];
        shape[dim] = front + len + back;
        check_size(&shape)?;
        for (span, piece) in core::mem::take(&mut pieces) {
            let part = |start, count| piece.sliced(dim, start, count, 1);
            let mirror = |start, count| part(start, count).flipped(smallvec![dim]);
            let repeat = |at, count| part(at, 1).expanded(&resized(piece.shape(), dim, count));
            let [left, right] = match mode {
                PadMode::Reflect => [mirror(1, front), mirror(len - 1 - back, back)],
                PadMode::Circular => [part(len - front, front), part(0, back)],
                _ => [repeat(0, front)?, repeat(len - 1, back)?],
            };
            let at = |start, count| span.clone().and(dim, start, count, 1);
            pieces.push((at(0, front), left));
            pieces.push((at(front, len), piece));
            pieces.push((at(front + len, back), right));
        }
    }
    Tensor::assembled(x.layout().dense_like(&shape), None, &pieces, false)
}
