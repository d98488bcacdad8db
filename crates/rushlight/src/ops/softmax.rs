//! Softmax and its logarithm.

use rushlight_kernel::row::Formula;

use super::{FusedOperand, row};
use crate::context::op;
use crate::{Result, Tensor};

impl Tensor {
    /// `exp(x) / sum(exp(x))` along `dim`, without overflow.
    #[track_caller]
    pub fn softmax(&self, dim: isize) -> Result<Self> {
        op("softmax", || softmax(&self.in_safe_dtype()?, dim, false))
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    #[track_caller]
    pub fn log_softmax(&self, dim: isize) -> Result<Self> {
        op("log_softmax", || softmax(&self.in_safe_dtype()?, dim, true))
    }
}

fn softmax(x: &Tensor, dim: isize, log: bool) -> Result<Tensor> {
    x.expect_float()?;
    let dim = x.axis(dim)?;
    let last = x.axis(-1)?;
    if x.numel() == 0 {
        return Ok(x.clone());
    }
    if x.rank() == 0 {
        return softmax(&x.reshaped(&[1])?, 0, log)?.reshaped(&[]);
    }
    let backward =
        (Formula::SoftmaxBackward { log }, &[FusedOperand::Grad, FusedOperand::Output(0)][..]);
    let result = row::run(Formula::Softmax { log }, &[&x.transposed(dim, last)], backward)?;
    Ok(result.transposed(dim, last))
}
