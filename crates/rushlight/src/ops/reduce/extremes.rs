//! The greatest and the least, and where they are.

use rushlight_kernel::{Reduction, Shape};

use crate::autograd::parts;
use crate::context::op;
use crate::error::bail;
use crate::{DType, Dims, Result, Tensor};

impl Tensor {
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

    /// The value at the position that `reduction` finds, and that position.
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
        let x = self.detach();
        let y = extreme.clone();
        let axes = Shape::from_slice(axes);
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
