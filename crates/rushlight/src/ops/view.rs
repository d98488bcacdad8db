//! The six views, with their gradients. Each only rewrites a layout; a reshape copies if it must.
//!
//! A public op names itself, checks its arguments, and calls its twin in the past tense, which
//! trusts them. `permute` shows the pattern here, and the other public views are listed apart.
//!
//! Export to ONNX reaches in twice, since that format has no strides. Each view gives its name, as
//! a [`ViewOp`]; and while the exported `sizes_vary`, one that changes nothing is still taken.

mod checked;

pub(super) use checked::fit;
use rushlight_graph::array::{Span, ViewOp};
use rushlight_kernel::{Layout, Op, Shape, Spec};
use smallvec::smallvec;

use crate::autograd::{GradientPart, parts};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::tensor::shape::expands_to;
use crate::trace::arrays;
use crate::{Dims, Result, Tensor};

impl Tensor {
    /// Dimension `i` of the result is dimension `dims[i]` of this tensor.
    #[track_caller]
    pub fn permute(&self, dims: impl Dims) -> Result<Self> {
        op("permute", || {
            let order = self.axes(&dims)?;
            let shape = self.shape();
            ensure!(order.len() == shape.len(), Shape, "{order:?} is no order for {shape:?}");
            Ok(self.permuted(&order))
        })
    }

    /// This tensor under another `layout`, with no gradient rule yet. An export is told `how`.
    #[inline]
    fn seen_as(&self, layout: Layout, how: impl FnOnce() -> ViewOp) -> Self {
        let viewed = self.viewed(layout);
        let is_being_exported = arrays::is_node(&[self]);
        if is_being_exported {
            return viewed.or_failed(arrays::view(self, &viewed, how()));
        }
        viewed
    }

    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        self.check()?;
        if shape == self.shape() && !arrays::sizes_vary() {
            return Ok(self.clone());
        }
        let Some(layout) = self.layout().reshape(shape) else {
            return self.packed()?.reshaped(shape);
        };
        let original = Shape::from_slice(self.shape());
        let view = self.seen_as(layout, || ViewOp::Reshape);
        Ok(view.with_rule(&[self], move |step| Ok(parts![step.grad().reshaped(&original)?])))
    }

    /// Drops `axes`, which have size 1.
    pub(crate) fn without(&self, axes: &[usize]) -> Result<Self> {
        let kept = (0..self.rank()).filter(|axis| !axes.contains(axis));
        self.reshaped(&kept.map(|axis| self.shape()[axis]).collect::<Shape>())
    }

    pub(crate) fn permuted(&self, order: &[usize]) -> Self {
        let mut inverse = Shape::from_slice(order);
        for (to, &from) in order.iter().enumerate() {
            inverse[from] = to;
        }
        let view = self.seen_as(self.layout().permute(order), || ViewOp::Permute(order.into()));
        view.with_rule(&[self], move |step| Ok(parts![step.grad().permuted(&inverse)]))
    }

    pub(crate) fn transposed(&self, a: usize, b: usize) -> Self {
        if a == b {
            return self.clone();
        }
        let mut order: Shape = (0..self.rank()).collect();
        order.swap(a, b);
        self.permuted(&order)
    }

    /// Unlike its neighbours, this checks that the shapes agree.
    pub(crate) fn expanded(&self, shape: &[usize]) -> Result<Self> {
        self.check()?;
        let own = self.shape();
        ensure!(expands_to(own, shape), Shape, "cannot expand {own:?} to {shape:?}");
        if own == shape && !arrays::sizes_vary() {
            return Ok(self.clone());
        }
        let view = self.seen_as(self.layout().expand(shape), || ViewOp::Expand);
        Ok(view.standing_for(self))
    }

    pub(crate) fn sliced(&self, dim: usize, start: usize, len: usize, step: usize) -> Self {
        self.spanned(Span::along(dim, start, len, step))
    }

    /// A slice along any number of dimensions.
    pub(crate) fn spanned(&self, span: Span) -> Self {
        let layout = span.of(self.layout());
        if layout.shape[..] == *self.shape() && !arrays::sizes_vary() {
            return self.clone();
        }
        let view = self.seen_as(layout, || ViewOp::Slice(span.clone()));
        view.with_rule(&[self], move |step| {
            Ok(smallvec![Some(GradientPart::Slice(span.clone(), step.grad().clone()))])
        })
    }

    pub(crate) fn flipped(&self, axes: Shape) -> Self {
        let layout = axes.iter().fold(self.layout().clone(), |all, &axis| all.flip(axis));
        let view = self.seen_as(layout, || ViewOp::Flip(axes.clone()));
        view.with_rule(&[self], move |step| Ok(parts![step.grad().flipped(axes.clone())]))
    }

    /// Sliding windows, as [`Layout::window`] gives them.
    pub(crate) fn windows(&self, dim: usize, size: usize, step: usize, dilation: usize) -> Self {
        let whole = self.layout().dense_like(self.shape());
        let layout = self.layout().window(dim, size, step, dilation);
        let view = self.seen_as(layout, || ViewOp::Window { dim, step, dilation });
        view.with_rule(&[self], move |backward| {
            Ok(parts![backward.grad().folded(whole.clone(), dim, step, dilation)?])
        })
    }

    /// The adjoint of [`windows`](Self::windows): adds them back into a tensor of this `layout`.
    pub(crate) fn folded(
        &self,
        layout: Layout,
        dim: usize,
        step: usize,
        dilation: usize,
    ) -> Result<Self> {
        let output = Spec { dtype: self.dtype(), layout };
        let folded = Kernel::new(Op::Fold { dim, step, dilation }, &[self], [output]).one()?;
        let count = self.shape()[dim];
        let size = self.shape()[self.rank() - 1];
        Ok(folded.with_rule(&[self], move |backward| {
            let windows = backward.grad().windows(dim, size, step, dilation);
            Ok(parts![windows.sliced(dim, 0, count, 1)])
        }))
    }
}
