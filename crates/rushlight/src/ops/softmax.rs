//! Softmax and its logarithm.

use rushlight_kernel::{Named, Op, Reduction, Spec};
use smallvec::smallvec;

use super::{Backward, Fused, Slot};
use crate::context::op;
use crate::dispatch::Kernel;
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
    let (dim, last) = (x.axis(dim)?, x.axis(-1)?);
    if x.numel() == 0 {
        return Ok(x.clone());
    }
    let turned = x.transposed(dim, last);
    let rows = turned.reshape((-1, x.shape().get(dim).copied().unwrap_or(1)))?;
    let spec = Spec::contiguous(x.dtype(), rows.shape());
    let inputs = [&rows];
    let fused = Fused {
        forward: Kernel::new(Op::Named(Named::Softmax { log }), &inputs, [spec.clone()]),
        backward: smallvec![Backward {
            op: Op::Named(Named::SoftmaxBackward { log }),
            reads: smallvec![Slot::Grad, Slot::Output(0)],
            gives: smallvec![(0, spec)],
        }],
    };
    let result = fused.run(move |inputs| definition(&inputs[0], log))?;
    Ok(result.reshaped(turned.shape())?.transposed(dim, last))
}

fn definition(x: &Tensor, log: bool) -> Result<Tensor> {
    let wide = x.dtype().widened();
    let shifted = x.cast(wide)?.try_sub(x.reduced(Reduction::Max, &[1], wide)?)?;
    let exp = shifted.exp();
    let total = exp.summed(&[1], wide)?;
    if log { shifted.try_sub(total.log()) } else { exp.try_div(total) }?.cast(x.dtype())
}
