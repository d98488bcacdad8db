//! Random choices.

use rushlight_kernel::Spec;
use rushlight_kernel::program::Expr;

use crate::context::op;
use crate::error::ensure;
use crate::fault::Fault;
use crate::random::uniform;
use crate::tensor::shape::{check_size, resized};
use crate::{DType, Device, Keep, Result, Tensor};

impl Tensor {
    /// The i64 values `0..len` in random order.
    #[track_caller]
    pub fn randperm(len: usize) -> Result<Self> {
        op("randperm", || {
            check_size(&[len])?;
            Self::drawn(Spec::contiguous(DType::I64, &[len]), Device::current(), |bits| bits)?
                .argsort(0)
        })
    }

    /// 1 with each of these probabilities, and otherwise 0.
    #[track_caller]
    pub fn bernoulli(&self) -> Result<Self> {
        op("bernoulli", || {
            self.expect_float()?;
            let p = self.detach();
            p.expect_probabilities(Fault::NotProbabilities)?;
            Self::map_as([&p, &p.chances(p.shape())?], p.dtype(), |[p, chance]| chance.lt(p))
        })
    }

    /// `count` different positions from each row of a vector or a matrix, each drawn in proportion
    /// to its weight among those that are left.
    #[track_caller]
    pub fn multinomial(&self, count: usize) -> Result<Self> {
        op("multinomial", || {
            let weights = self.weights(count, count)?;
            // Each position arrives after an exponential wait at its own rate; the first ones win.
            let spec = Spec::contiguous(weights.dtype(), weights.shape());
            let waits =
                Self::drawn(spec, self.device(), |bits| exponential(bits, weights.dtype()))?;
            let haste = Self::map_as([&weights, &waits], weights.dtype(), |[weight, wait]| {
                weight.log() - wait.log()
            })?;
            Ok(haste.topk(count, -1)?.1)
        })
    }

    /// As [`multinomial`](Self::multinomial), but each draw is from all the positions.
    #[track_caller]
    pub fn multinomial_with_replacement(&self, count: usize) -> Result<Self> {
        op("multinomial", || {
            let weights = self.weights(count, 1)?;
            let totals = weights.try_div(weights.amax(Keep(-1))?)?.cumsum(-1)?;
            let shape = resized(self.shape(), self.rank() - 1, count);
            check_size(&shape)?;
            let points = totals.chances(&shape)?.try_mul(totals.narrow(-1, -1, 1)?)?;
            totals.searchsorted_right(&points)
        })
    }

    /// Uniform values in `[0, 1)`, of this tensor's widened dtype.
    fn chances(&self, shape: &[usize]) -> Result<Self> {
        let dtype = self.dtype().widened();
        Self::drawn(Spec::contiguous(dtype, shape), self.device(), |bits| uniform(bits, dtype))
    }

    /// These weights widened, if `count` draws can be made that need `distinct` positions.
    fn weights(&self, count: usize, distinct: usize) -> Result<Self> {
        self.expect_float()?;
        let shape = self.shape();
        ensure!(
            matches!(shape.len(), 1 | 2),
            Shape,
            "expected a vector or a matrix, not {shape:?}"
        );
        let fits = count > 0 && distinct <= shape[shape.len() - 1];
        ensure!(fits, Argument, "cannot draw {count} from each row of {shape:?}");
        let weights = self.detach().cast(self.dtype().widened())?;
        weights.refuse(Fault::BadWeights, |w| !(w.ge(0) & w.lt(f64::INFINITY)))?;
        let message = format_args!("each row needs {distinct} or more weights above 0");
        weights
            .count_nonzero(-1)?
            .refuse_saying(Fault::TooFewWeights, message, |found| found.lt(distinct))?;
        Ok(weights)
    }
}

/// A positive, finite wait with mean 1. Short waits decide the race, so they use all the bits:
/// with only 24, one of a large vocabulary's unlikely words would often draw 0, and win.
fn exponential(bits: Expr<'_>, dtype: DType) -> Expr<'_> {
    let chance = ((bits & i64::MAX) | 1).cast(dtype) * (1.0 / i64::MAX as f64);
    -(-chance.minimum(1.0 - f64::from(f32::EPSILON) / 2.0)).log1p()
}
