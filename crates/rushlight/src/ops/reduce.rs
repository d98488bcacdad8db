//! Sums, products, means and extremes over any dimensions.

use rushlight_graph::array::ArrayOp;
use rushlight_kernel::program::Builder;
use rushlight_kernel::{Op, Reduction, Shape, Spec};

use super::cast::safe_dtype;
use crate::autograd::parts;
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::{bail, ensure};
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

    /// The greatest of all the elements: [`amax(..)`](Self::amax).
    #[track_caller]
    pub fn max(&self) -> Result<Self> {
        op("max", || self.amax(..))
    }

    /// The least of all the elements: [`amin(..)`](Self::amin).
    #[track_caller]
    pub fn min(&self) -> Result<Self> {
        op("min", || self.amin(..))
    }

    /// The greatest along one dimension and its position, as `torch.max(x, dim)`. Of several
    /// that tie, the first gets the whole gradient.
    #[track_caller]
    pub fn max_dim(&self, dim: impl Dims) -> Result<(Self, Self)> {
        op("max_dim", || self.winner(Reduction::ArgMax, &dim))
    }

    /// As [`max_dim`](Self::max_dim), for the least.
    #[track_caller]
    pub fn min_dim(&self, dim: impl Dims) -> Result<(Self, Self)> {
        op("min_dim", || self.winner(Reduction::ArgMin, &dim))
    }

    /// The product over `dims`. Integers and bools give i64.
    #[track_caller]
    pub fn prod(&self, dims: impl Dims) -> Result<Self> {
        let dtype = self.total_dtype();
        op("prod", || {
            self.reducing(&dims, |axes| {
                let wide = self.cast(dtype.widened())?;
                axes.iter().try_fold(wide, |x, &axis| x.multiplied(axis))?.cast(dtype)
            })
        })
    }

    /// Whether no element is zero, over `dims`. As in PyTorch, u8 gives u8.
    #[track_caller]
    pub fn all(&self, dims: impl Dims) -> Result<Self> {
        op("all", || self.quantified(Reduction::Min, &dims))
    }

    /// Whether some element is not zero, over `dims`. As in PyTorch, u8 gives u8.
    #[track_caller]
    pub fn any(&self, dims: impl Dims) -> Result<Self> {
        op("any", || self.quantified(Reduction::Max, &dims))
    }

    /// How many elements are not zero, over `dims`.
    #[track_caller]
    pub fn count_nonzero(&self, dims: impl Dims) -> Result<Self> {
        op("count_nonzero", || self.cast(DType::Bool)?.sum(dims))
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
        let axes =
            self.axes(if dims.list().is_some_and(|list| list.is_empty()) { &.. } else { dims })?;
        let result = reduce(&axes)?;
        if dims.keeps() { Ok(result) } else { result.without(&axes) }
    }

    /// The dtype of sums and products of these elements.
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
            .one_as(|| ArrayOp::Reduce { reduction, axes: axes.into() })
    }

    /// The sum, as `dtype`.
    pub(crate) fn summed(&self, axes: &[usize], dtype: DType) -> Result<Self> {
        if self.count(axes) == 1 && !arrays::sizes_vary() {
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

    /// The product. Its gradient multiplies what lies on either side, since dividing fails at 0.
    fn multiplied(&self, axis: usize) -> Result<Self> {
        let (product, x) = (self.reduced(Reduction::Prod, &[axis], self.dtype())?, self.clone());
        Ok(product.with_rule(&[self], move |step| {
            let (before, after) =
                (x.products_before(axis)?, x.reversed(axis).products_before(axis)?.reversed(axis));
            let inputs = [step.grad(), &before, &after];
            Ok(parts![Self::map_as(inputs, x.dtype(), |[grad, a, b]| grad * (a * b))?])
        }))
    }

    fn quantified(&self, reduction: Reduction, dims: &dyn Dims) -> Result<Self> {
        let dtype = if self.dtype() == DType::U8 { DType::U8 } else { DType::Bool };
        // Unlike the other reductions, these take an empty list at its word.
        let (truths, axes) = (self.cast(DType::Bool)?, self.axes(dims)?);
        let result = match self.count(&axes) {
            0 => truths.summed(&axes, DType::I64)?.full_like(reduction == Reduction::Min),
            _ => truths.reduced(reduction, &axes, DType::Bool)?,
        };
        result.without(if dims.keeps() { &[] } else { &axes })?.cast(dtype)
    }

    fn winner(&self, reduction: Reduction, dim: &dyn Dims) -> Result<(Self, Self)> {
        let Some(&[only]) = dim.list().as_deref() else {
            bail!(Argument, "expected one dimension; `amax` and `amin` take several");
        };
        let axes = self.axes(dim)?;
        let positions = self.reduced(reduction, &axes, DType::I64)?;
        let dropped = if dim.keeps() { &[] } else { &axes[..] };
        let values = self.at_least_1d()?.gathered(self.axis(only)?, &positions.at_least_1d()?)?;
        let positions = positions.without(dropped)?;
        Ok((values.reshaped(positions.shape())?, positions))
    }

    pub(crate) fn extreme(&self, reduction: Reduction, axes: &[usize]) -> Result<Self> {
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
