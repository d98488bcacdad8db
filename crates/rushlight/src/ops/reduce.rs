//! Reductions over any dimensions. The sum is here; the others are built on the same kernel.

mod extremes;
mod totals;

use rushlight_graph::array::ArrayOp;
use rushlight_kernel::program::Builder;
use rushlight_kernel::{Layout, Op, Reduction, Shape, Spec};

use super::cast::safe_dtype;
use crate::autograd::parts;
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::trace::arrays;
use crate::{DType, Dims, Result, Tensor};

impl Tensor {
    /// The sum over `dims`. Integers and bools give i64; half types are added in f32.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let x = Tensor::ones([2, 3])?;
    /// assert_eq!(x.sum(..)?.item::<f32>()?, 6.0);
    /// assert_eq!(x.sum(-1)?.shape(), [2]);
    /// assert_eq!(x.sum(Keep(-1))?.shape(), [2, 1]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn sum(&self, dims: impl Dims) -> Result<Self> {
        op("sum", || self.reducing(&dims, |axes| self.summed(axes, self.total_dtype())))
    }

    /// Gives `reduce` the axes that `dims` means, and drops them from its result unless kept.
    pub(crate) fn reducing(
        &self,
        dims: &dyn Dims,
        reduce: impl FnOnce(&[usize]) -> Result<Self>,
    ) -> Result<Self> {
        // As in PyTorch, an empty list means all of them.
        let is_empty = dims.list().is_some_and(|list| list.is_empty());
        let axes = if is_empty { self.axes(&..)? } else { self.axes(dims)? };
        let result = reduce(&axes)?;
        if dims.keeps() { Ok(result) } else { result.without(&axes) }
    }

    /// The dtype of sums and products of these elements. Mixed precision widens a half type.
    pub(crate) fn total_dtype(&self) -> DType {
        if self.dtype().is_floating_point() { safe_dtype(self.dtype()) } else { DType::I64 }
    }

    /// The number of elements that a reduction over `axes` combines.
    pub(crate) fn count(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.shape()[axis]).product()
    }

    /// The kernel alone, with no gradient. Like those below, it leaves `axes` with size 1.
    pub(crate) fn reduced(
        &self,
        reduction: Reduction,
        axes: &[usize],
        dtype: DType,
    ) -> Result<Self> {
        let is_total = matches!(reduction, Reduction::Sum | Reduction::Prod);
        let is_defined = is_total || self.count(axes) > 0;
        ensure!(is_defined, Shape, "dimensions {axes:?} of {:?} hold no elements", self.shape());

        let builder = Builder::default();
        let mut element = builder.input(self.dtype());
        if is_total {
            element = element.cast(dtype.widened());
        }
        let reduce = Op::Reduce(reduction, builder.finish([element]).into());
        let output = Spec { dtype, layout: reduced_layout(self.layout(), axes) };
        // As a view does, it gives its name for export.
        Kernel::new(reduce, &[self], [output])
            .one_as(|| ArrayOp::Reduce { reduction, axes: axes.into() })
    }

    /// The sum, as `dtype`.
    pub(crate) fn summed(&self, axes: &[usize], dtype: DType) -> Result<Self> {
        if self.count(axes) == 1 && !arrays::sizes_vary() {
            return self.cast(dtype);
        }
        let shape = Shape::from_slice(self.shape());
        let own = self.dtype();
        let sum = self.reduced(Reduction::Sum, axes, dtype)?;
        Ok(sum.with_rule(&[self], move |step| Ok(parts![step.grad().cast(own)?.expanded(&shape)?])))
    }

    /// The sum over the dimensions in which `shape` was broadcast to this tensor's.
    pub(crate) fn summed_to(&self, shape: &[usize]) -> Result<Self> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        let added = self.rank() - shape.len();
        let axes = (0..self.rank()).filter(|&axis| axis < added || shape[axis - added] == 1);
        self.summed(&axes.collect::<Shape>(), self.dtype())?.reshaped(shape)
    }
}

/// The layout of a reduction over `axes` of an input with this `layout`.
pub(super) fn reduced_layout(layout: &Layout, axes: &[usize]) -> Layout {
    let mut shape = Shape::from_slice(&layout.shape);
    for &axis in axes {
        shape[axis] = 1;
    }
    layout.dense_like(&shape)
}
