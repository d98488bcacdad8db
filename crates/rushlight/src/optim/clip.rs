//! Measuring and limiting gradients, between the backward pass and the step.

use alloc::vec::Vec;

use rushlight_kernel::{Exchange, Reduction, Shape};

use crate::context::op;
use crate::distributed::exchange;
use crate::error::ensure;
use crate::{DType, Gradients, Result, Tensor};

impl Gradients {
    /// The `p`-norm of all gradients together, in at least f32. `p` may be infinite.
    #[track_caller]
    pub fn norm(&self, p: f64) -> Result<Tensor> {
        op("norm", || {
            ensure!(p > 0.0, Argument, "the order of the norm must be positive, not {p}");
            let reduction = if p.is_finite() { Reduction::Sum } else { Reduction::Max };
            let total = self.fold(reduction, Tensor::new(0.0), |grad| {
                Tensor::map_as([grad], grad.dtype().widened(), |[g]| match p {
                    2.0 => g * g,
                    1.0 | f64::INFINITY => g.abs(),
                    _ => g.abs().pow(p),
                })
            })?;
            if p.is_finite() { total.pow(1.0 / p) } else { Ok(total) }
        })
    }

    /// Whether every element is finite, as a single bool; see
    /// [`Optimizer::step_if`](super::Optimizer::step_if).
    #[track_caller]
    pub fn is_finite(&self) -> Result<Tensor> {
        let finite =
            |grad: &Tensor| Tensor::map_as([grad], DType::Bool, |[g]| g.abs().lt(f64::INFINITY));
        op("is_finite", || self.fold(Reduction::Min, Tensor::new(true), finite))
    }

    /// Scales all gradients so that their Euclidean norm is at most `max_norm`:
    /// `optimizer.step(loss.backward()?.clip_norm(1.0)?)`.
    #[doc(alias = "clip_grad_norm_")]
    #[track_caller]
    pub fn clip_norm(self, max_norm: f64) -> Result<Self> {
        self.clip_norm_with(max_norm, 2.0)
    }

    /// [`clip_norm`](Self::clip_norm), by the `p`-norm.
    #[track_caller]
    pub fn clip_norm_with(self, max_norm: f64, p: f64) -> Result<Self> {
        op("clip_norm", || {
            ensure!(max_norm >= 0.0, Argument, "the limit must be 0 or more, not {max_norm}");
            let factor = self.norm(p)?.map(|norm| (max_norm / (norm + 1e-6)).minimum(1));
            self.map(|grad| Tensor::map_as([grad, &factor], grad.dtype(), |[g, factor]| g * factor))
        })
    }

    /// Clamps each element to `[-limit, limit]`, as `clip_grad_value_`.
    #[track_caller]
    pub fn clip_value(self, limit: f64) -> Result<Self> {
        op("clip_value", || self.clip_range(-limit..=limit))
    }

    /// Clamps each element to a range, which may be open at one end: `-1.0..=2.0`, `0.0..`.
    #[track_caller]
    pub fn clip_range(self, range: impl core::ops::RangeBounds<f64>) -> Result<Self> {
        use core::ops::Bound::{Excluded, Included, Unbounded};
        let end = |bound: core::ops::Bound<&f64>, open| match bound {
            Included(&end) | Excluded(&end) => end,
            Unbounded => open,
        };
        let (min, max) =
            (end(range.start_bound(), f64::NEG_INFINITY), end(range.end_bound(), f64::INFINITY));
        op("clip_range", || {
            ensure!(min <= max, Argument, "the range from {min} to {max} is empty");
            self.map(|grad| Ok(grad.map(|g| g.maximum(min).minimum(max))))
        })
    }

    /// Reduces `f` of every gradient to one number, or gives `empty` if there is nothing to reduce.
    fn fold(
        &self,
        reduction: Reduction,
        empty: Tensor,
        f: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let reduce = |x: Tensor| {
            x.reduced(reduction, &(0..x.rank()).collect::<Shape>(), x.dtype())?.reshape(())
        };
        let each =
            self.iter().filter(|grad| grad.numel() > 0).map(|grad| reduce(f(&grad.detach())?));
        let each = each.collect::<Result<Vec<_>>>()?;
        if each.is_empty() {
            return Ok(empty);
        }
        let own = reduce(Tensor::stack(&each, 0)?)?;
        if self.is_sharded() { reduce(exchange(Exchange::AllGather, &own)?) } else { Ok(own) }
    }
}
