//! Sums, means and extremes over any dimensions.

use rushlight_kernel::program::Builder;
use rushlight_kernel::{Op, Reduction, Shape, Spec};

use crate::autograd::parts;
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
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
        let dtype = if self.dtype().is_floating_point() { self.dtype() } else { DType::I64 };
        op("sum", || self.reducing(&dims, |axes| self.summed(axes, dtype)))
    }

    /// The mean over `dims`.
    #[track_caller]
    pub fn mean(&self, dims: impl Dims) -> Result<Self> {
        op("mean", || self.reducing(&dims, |axes| self.averaged(axes)))
    }

    /// The greatest over `dims`, or NaN if there is one. Ties share the gradient.
    #[track_caller]
    pub fn amax(&self, dims: impl Dims) -> Result<Self> {
        op("amax", || self.reducing(&dims, |axes| self.extreme(Reduction::Max, axes)))
    }

    /// The least over `dims`, or NaN if there is one. Ties share the gradient.
    #[track_caller]
    pub fn amin(&self, dims: impl Dims) -> Result<Self> {
        op("amin", || self.reducing(&dims, |axes| self.extreme(Reduction::Min, axes)))
    }

    /// The position of the first NaN, or else of the first greatest. Over several dimensions,
    /// positions count in row-major order.
    #[track_caller]
    pub fn argmax(&self, dims: impl Dims) -> Result<Self> {
        op("argmax", || {
            self.reducing(&dims, |axes| self.reduced(Reduction::ArgMax, axes, DType::I64))
        })
    }

    /// As [`argmax`](Self::argmax), for the least.
    #[track_caller]
    pub fn argmin(&self, dims: impl Dims) -> Result<Self> {
        op("argmin", || {
            self.reducing(&dims, |axes| self.reduced(Reduction::ArgMin, axes, DType::I64))
        })
    }

    /// Gives `reduce` the axes that `dims` means, and drops them from its result unless kept.
    pub(crate) fn reducing(
        &self,
        dims: &dyn Dims,
        reduce: impl FnOnce(&[usize]) -> Result<Self>,
    ) -> Result<Self> {
        let axes = self.axes(if dims.list() == Some(&[]) { &.. } else { dims })?;
        let result = reduce(&axes)?;
        if dims.keeps() { Ok(result) } else { result.without(&axes) }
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
        let totals = matches!(reduction, Reduction::Sum | Reduction::Prod);
        let defined = totals || self.count(axes) > 0;
        ensure!(defined, Shape, "dimensions {axes:?} of {:?} hold no elements", self.shape());
        let mut shape = Shape::from_slice(self.shape());
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let builder = Builder::default();
        let element = builder.input(self.dtype());
        let element = if totals { element.cast(dtype.widened()) } else { element };
        let reduce = Op::Reduce(reduction, builder.finish([element]).into());
        Kernel::new(reduce, &[self], [Spec { dtype, layout: self.layout().dense_like(&shape) }])
            .one()
    }

    /// The sum, as `dtype`.
    pub(crate) fn summed(&self, axes: &[usize], dtype: DType) -> Result<Self> {
        if self.count(axes) == 1 {
            return self.cast(dtype);
        }
        let (shape, own) = (Shape::from_slice(self.shape()), self.dtype());
        let sum = self.reduced(Reduction::Sum, axes, dtype)?;
        Ok(sum.with_rule(&[self], move |step| Ok(parts![step.grad().cast(own)?.expanded(&shape)?])))
    }

    pub(crate) fn averaged(&self, axes: &[usize]) -> Result<Self> {
        self.expect_float()?;
        let (sum, count) = (self.summed(axes, self.dtype().widened())?, self.count(axes));
        Self::map_as([&sum], self.dtype(), |[sum]| sum / count)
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

    fn extreme(&self, reduction: Reduction, axes: &[usize]) -> Result<Self> {
        let extreme = self.reduced(reduction, axes, self.dtype())?;
        let (x, y, axes) = (self.detach(), extreme.clone(), Shape::from_slice(axes));
        Ok(extreme.with_rule(&[self], move |step| {
            let won = Self::map_as([&x, &y], DType::Bool, |[x, y]| x.eq(y) | x.isnan())?;
            let ties = won.summed(&axes, x.dtype().widened())?;
            let share = Self::map_as([&won, step.grad(), &ties], x.dtype(), |[won, grad, ties]| {
                won.select(grad / ties, 0)
            });
            Ok(parts![share?])
        }))
    }
}
