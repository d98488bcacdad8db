//! Means, products, counts, and whether all or any elements are true.

use rushlight_kernel::Reduction;

use crate::autograd::parts;
use crate::context::op;
use crate::{DType, Dims, Result, Tensor};

impl Tensor {
    /// The mean over `dims`.
    #[track_caller]
    pub fn mean(&self, dims: impl Dims) -> Result<Self> {
        op("mean", || self.reducing(&dims, |axes| self.averaged(axes)))
    }

    /// The product over `dims`. Integers and bools give i64.
    #[track_caller]
    pub fn prod(&self, dims: impl Dims) -> Result<Self> {
        let dtype = self.total_dtype();
        op("prod", || {
            self.reducing(&dims, |axes| {
                let mut product = self.cast(dtype.widened())?;
                for &axis in axes {
                    product = product.multiplied(axis)?;
                }
                product.cast(dtype)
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

    pub(crate) fn averaged(&self, axes: &[usize]) -> Result<Self> {
        self.expect_float()?;
        let sum = self.summed(axes, self.dtype().widened())?;
        let count = self.count(axes);
        Self::map_as([&sum], self.dtype(), |[sum]| sum / count)
    }

    /// The product. Its gradient multiplies what lies on either side, since dividing fails at 0.
    fn multiplied(&self, axis: usize) -> Result<Self> {
        let product = self.reduced(Reduction::Prod, &[axis], self.dtype())?;
        let x = self.clone();
        Ok(product.with_rule(&[self], move |step| {
            let before = x.products_before(axis)?;
            let after = x.reversed(axis).products_before(axis)?.reversed(axis);
            let inputs = [step.grad(), &before, &after];
            Ok(parts![Self::map_as(inputs, x.dtype(), |[grad, a, b]| grad * (a * b))?])
        }))
    }

    fn quantified(&self, reduction: Reduction, dims: &dyn Dims) -> Result<Self> {
        let dtype = if self.dtype() == DType::U8 { DType::U8 } else { DType::Bool };
        let truths = self.cast(DType::Bool)?;
        // Unlike the other reductions, these take an empty list at its word.
        let axes = self.axes(dims)?;
        let result = match self.count(&axes) {
            0 => truths.summed(&axes, DType::I64)?.full_like(reduction == Reduction::Min),
            _ => truths.reduced(reduction, &axes, DType::Bool)?,
        };
        result.without(if dims.keeps() { &[] } else { &axes })?.cast(dtype)
    }
}
