//! The six views, with their gradients. Each only rewrites a layout; a reshape copies if it must.

use rushlight_graph::array::{Span, ViewOp};
use rushlight_kernel::{Layout, Op, Shape, Spec};

use crate::autograd::{GradientPart, parts};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::{bail, ensure};
use crate::tensor::shape::{self, expands_to};
use crate::trace::arrays;
use crate::{Dims, IntoShape, Result, Tensor};

impl Tensor {
    /// The same elements in row-major order under another shape. One size may be -1, to be
    /// worked out.
    #[doc(alias = "view")]
    #[track_caller]
    pub fn reshape(&self, shape: impl IntoShape) -> Result<Self> {
        op("reshape", || {
            let (own, numel, sizes) = (self.shape(), self.numel(), shape.signed_sizes());
            match fit(numel, &sizes) {
                Some(shape) => self.reshaped(&shape),
                None => bail!(Shape, "cannot fit {own:?}, of {numel} elements, to {sizes:?}"),
            }
        })
    }

    /// Dimension `i` of the result is dimension `dims[i]` of this tensor.
    #[track_caller]
    pub fn permute(&self, dims: impl Dims) -> Result<Self> {
        op("permute", || {
            let (order, shape) = (self.axes(&dims)?, self.shape());
            ensure!(order.len() == shape.len(), Shape, "{order:?} is no order for {shape:?}");
            Ok(self.permuted(&order))
        })
    }

    /// Swaps two dimensions.
    #[track_caller]
    pub fn transpose(&self, a: isize, b: isize) -> Result<Self> {
        op("transpose", || Ok(self.transposed(self.axis(a)?, self.axis(b)?)))
    }

    /// Repeats dimensions of size 1, and adds leading ones. A size of -1 is left as it is.
    #[doc(alias = "broadcast_to")]
    #[track_caller]
    pub fn expand(&self, shape: impl IntoShape) -> Result<Self> {
        op("expand", || {
            let mut sizes = shape.signed_sizes();
            for (size, &own) in sizes.iter_mut().rev().zip(self.shape().iter().rev()) {
                *size = if *size == -1 { own as isize } else { *size };
            }
            self.expanded(&shape::sizes(&sizes)?)
        })
    }

    /// `len` positions of `dim`, from `start`, which may count from the end.
    #[track_caller]
    pub fn narrow(&self, dim: isize, start: impl crate::Size, len: usize) -> Result<Self> {
        op("narrow", || {
            let (dim, start) = (self.axis_among(dim, self.rank())?, start.signed());
            let size = self.shape()[dim];
            let first = usize::try_from(if start < 0 { start + size as isize } else { start });
            match first.ok().filter(|&first| first <= size && len <= size - first) {
                Some(first) => Ok(self.sliced(dim, first, len, 1)),
                None => bail!(Index, "{len} from {start} is out of range for size {size}"),
            }
        })
    }

    /// One position of `dim`, without that dimension.
    #[track_caller]
    pub fn select(&self, dim: isize, index: impl crate::Size) -> Result<Self> {
        op("select", || {
            let (dim, index) = (self.axis_among(dim, self.rank())?, index.signed());
            let size = self.shape()[dim];
            let Some(position) = shape::wrap(index, size) else {
                bail!(Index, "index {index} is out of range for dimension {dim} of size {size}");
            };
            self.sliced(dim, position, 1, 1).without(&[dim])
        })
    }

    /// Adds a dimension of size 1, which will be dimension `dim`.
    #[track_caller]
    pub fn unsqueeze(&self, dim: isize) -> Result<Self> {
        op("unsqueeze", || {
            let mut shape = Shape::from_slice(self.shape());
            shape.insert(self.axis_among(dim, self.rank() + 1)?, 1);
            self.reshaped(&shape)
        })
    }

    /// Removes those of `dims` that have size 1.
    #[track_caller]
    pub fn squeeze(&self, dims: impl Dims) -> Result<Self> {
        op("squeeze", || {
            let mut axes = self.axes(&dims)?;
            axes.retain(|axis| self.shape()[*axis] == 1);
            self.without(&axes)
        })
    }

    /// Merges dimensions `start` to `end`, both included.
    #[track_caller]
    pub fn flatten(&self, start: isize, end: isize) -> Result<Self> {
        op("flatten", || {
            let (first, last) = (self.axis(start)?, self.axis(end)?);
            ensure!(
                first <= last,
                Shape,
                "dimension {start} comes after {end} in {:?}",
                self.shape()
            );
            let mut shape = Shape::from_slice(self.shape());
            let merged = shape.drain(first..self.rank().min(last + 1)).product();
            shape.insert(first, merged);
            self.reshaped(&shape)
        })
    }

    /// Reverses `dims`.
    #[track_caller]
    pub fn flip(&self, dims: impl Dims) -> Result<Self> {
        op("flip", || Ok(self.flipped(self.axes(&dims)?)))
    }

    /// Windows of `size` positions, `step` apart, along `dim`, which then counts them. A new last
    /// dimension runs through each.
    #[track_caller]
    pub fn unfold(&self, dim: isize, size: usize, step: usize) -> Result<Self> {
        op("unfold", || {
            let dim = self.axis(dim)?;
            let len = self.shape().get(dim).copied().unwrap_or(1);
            ensure!(step > 0, Argument, "the step must be positive");
            ensure!(size <= len, Shape, "a window of {size} does not fit in size {len}");
            Ok(match self.rank() {
                0 => self.reshaped(&[1])?.sliced(0, 0, size, 1),
                _ => self.windows(dim, size, step, 1),
            })
        })
    }
}

/// The shape of `numel` elements that `sizes` describes, where one may be -1.
pub(super) fn fit(numel: usize, sizes: &[isize]) -> Option<Shape> {
    let unknown = sizes.iter().position(|&size| size == -1);
    let known = sizes.iter().enumerate().map(|(i, &n)| if Some(i) == unknown { 1 } else { n });
    let mut shape = shape::sizes(&known.collect::<shape::Signed>()).ok()?;
    if let Some(unknown) = unknown {
        shape[unknown] = numel.checked_div(shape.iter().product())?;
    }
    (shape.iter().product::<usize>() == numel).then_some(shape)
}

// The views themselves, on arguments that have been checked.
impl Tensor {
    /// This tensor under another `layout`, with no gradient rule yet. Exporters are told `how`.
    #[inline]
    fn seen_as(&self, layout: Layout, how: impl FnOnce() -> ViewOp) -> Self {
        let viewed = self.viewed(layout);
        if arrays::is_node(&[self]) {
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
        order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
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
        Ok(self.seen_as(self.layout().expand(shape), || ViewOp::Expand).standing_for(self))
    }

    pub(crate) fn sliced(&self, dim: usize, start: usize, len: usize, step: usize) -> Self {
        self.spanned(Span::along(dim, start, len, step))
    }

    pub(crate) fn spanned(&self, span: Span) -> Self {
        let layout = span.of(self.layout());
        if layout.shape[..] == *self.shape() && !arrays::sizes_vary() {
            return self.clone();
        }
        self.seen_as(layout, || ViewOp::Slice(span.clone())).with_rule(&[self], move |step| {
            Ok([Some(GradientPart::Slice(span.clone(), step.grad().clone()))].into_iter().collect())
        })
    }

    pub(crate) fn flipped(&self, axes: Shape) -> Self {
        let layout = axes.iter().fold(self.layout().clone(), |all, &axis| all.flip(axis));
        let view = self.seen_as(layout, || ViewOp::Flip(axes.clone()));
        view.with_rule(&[self], move |step| Ok(parts![step.grad().flipped(axes.clone())]))
    }

    /// [`unfold`](Self::unfold), with the elements of a window `dilation` apart.
    pub(crate) fn windows(&self, dim: usize, size: usize, step: usize, dilation: usize) -> Self {
        let whole = self.layout().dense_like(self.shape());
        let layout = self.layout().window(dim, size, step, dilation);
        self.seen_as(layout, || ViewOp::Window { dim, step, dilation })
            .with_rule(&[self], move |at| {
                Ok(parts![at.grad().folded(whole.clone(), dim, step, dilation)?])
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
        let (count, size) = (self.shape()[dim], self.shape()[self.rank() - 1]);
        Ok(folded.with_rule(&[self], move |at| {
            Ok(parts![at.grad().windows(dim, size, step, dilation).sliced(dim, 0, count, 1)])
        }))
    }
}
