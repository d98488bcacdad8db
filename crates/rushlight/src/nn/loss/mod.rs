//! Losses. Each is computed in the widened type and rounded once, after it has been reduced.

mod binary;
mod classes;
mod ctc;
mod ranking;
mod regression;

pub use binary::*;
pub use classes::*;
pub use ctc::*;
pub use ranking::*;
pub use regression::*;
use rushlight_kernel::Shape;

use crate::error::ensure;
use crate::ops::{Value, result_type};
use crate::tensor::shape::broadcast;
use crate::warning::warn;
use crate::{DType, Expr, Result, Tensor, context};

/// How the losses of the elements become a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Their sum, divided by the size of the first dimension.
    BatchMean,
    /// Each is kept.
    None,
}

impl Reduction {
    /// Reduces widened `losses`, and rounds the result to `dtype`.
    fn of(self, losses: &Tensor, dtype: DType) -> Result<Tensor> {
        let count = match self {
            Self::None => return losses.cast(dtype),
            Self::Sum => return total(losses)?.cast(dtype),
            Self::Mean => losses.numel(),
            Self::BatchMean => losses.shape().first().copied().unwrap_or(1),
        };
        Tensor::map_as([&total(losses)?], dtype, |[total]| total / count)
    }

    /// A whole loss that is `f` of each element.
    fn over<const N: usize>(
        self,
        inputs: [&Tensor; N],
        f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
    ) -> Result<Tensor> {
        let dtype = loss_dtype(&inputs)?;
        self.of(&widened_map(inputs, dtype, f)?, dtype)
    }
}

fn total(x: &Tensor) -> Result<Tensor> {
    x.summed(&(0..x.rank()).collect::<Shape>(), x.dtype().widened())?.reshaped(&[])
}

/// `f` of `inputs`, all as the widened `dtype`.
fn widened_map<const N: usize>(
    inputs: [&Tensor; N],
    dtype: DType,
    f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
) -> Result<Tensor> {
    let wide = dtype.widened();
    Tensor::map_as(inputs, wide, |inputs| f(inputs.map(|x| x.cast(wide))))
}

/// The dtype of a loss on `inputs`. As in PyTorch, under autocast it is never a half type.
fn loss_dtype(inputs: &[&Tensor]) -> Result<DType> {
    let values = inputs.iter().map(|&input| Value::Tensor(input));
    let dtype = result_type(&values.collect::<smallvec::SmallVec<[_; 4]>>());
    ensure!(dtype.is_floating_point(), DType, "expected floats, not {dtype}");
    Ok(if context::modes().autocast.is_some() { dtype.widened() } else { dtype })
}

/// Allows a target that broadcasts against its input, but says so: `[n, 1]` against `[n]`
/// compares every prediction with every target, and the model learns only their mean.
fn check_target(input: &Tensor, target: &Tensor) -> Result<()> {
    let x = input.shape();
    let y = target.shape();
    let all = broadcast(x, y)?;
    let count: usize = all.iter().product();
    if input.numel() != count || target.numel() != count {
        let message = format_args!(
            "the input is {x:?} but the target is {y:?}, so they are broadcast to {all:?}; if that \
             is not meant, `reshape` one to match, and if it is, `expand` it"
        );
        warn("broadcast", message);
    }
    Ok(())
}

fn expect_same_shape(input: &Tensor, target: &Tensor) -> Result<()> {
    let x = input.shape();
    let y = target.shape();
    ensure!(x == y, Shape, "the input is {x:?}, so the target must be too, but it is {y:?}");
    Ok(())
}

/// `ln σ(x)`. Each branch is smooth, so that derivatives of every order are right at 0.
fn log_sigmoid(x: Expr<'_>) -> Expr<'_> {
    let negative = x.lt(0);
    negative.select(x, 0) - negative.select(x, -x).exp().log1p()
}
