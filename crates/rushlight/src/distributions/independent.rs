//! Taking several members of a batch as one distribution over their draws together.

use rushlight_kernel::Shape;

use super::{Distribution, KlDivergence};
use crate::context::op;
use crate::error::ensure;
use crate::{IntoShape, Result, Tensor};

/// A distribution whose last batch dimensions count as part of the event, so that densities and
/// entropies are summed over them. Over a [`Normal`](super::Normal), it is a diagonal Gaussian.
#[derive(Clone, Debug)]
pub struct Independent<D> {
    base: D,
    dims: usize,
    event_shape: Shape,
}

impl<D: Distribution> Independent<D> {
    /// `base`, with its last `dims` batch dimensions moved to the event.
    #[track_caller]
    pub fn new(base: D, dims: usize) -> Result<Self> {
        op("Independent::new", || {
            let batch = base.batch_shape();
            ensure!(dims <= batch.len(), Shape, "a batch of {batch:?} has no {dims} dimensions");
            let moved = &batch[batch.len() - dims..];
            let event_shape = moved.iter().chain(base.event_shape()).copied().collect();
            Ok(Self { base, dims, event_shape })
        })
    }

    fn summed(&self, each: Tensor) -> Result<Tensor> {
        (0..self.dims).try_fold(each, |each, _| each.sum(-1))
    }
}

impl<D: Distribution> Distribution for Independent<D> {
    fn batch_shape(&self) -> &[usize] {
        let batch = self.base.batch_shape();
        &batch[..batch.len() - self.dims]
    }

    fn event_shape(&self) -> &[usize] {
        &self.event_shape
    }

    fn sample(&self, shape: impl IntoShape) -> Result<Tensor> {
        self.base.sample(shape)
    }

    fn rsample(&self, shape: impl IntoShape) -> Result<Tensor> {
        self.base.rsample(shape)
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("log_prob", || self.summed(self.base.log_prob(value)?))
    }

    fn entropy(&self) -> Result<Tensor> {
        op("entropy", || self.summed(self.base.entropy()?))
    }

    fn mean(&self) -> Result<Tensor> {
        self.base.mean()
    }

    fn variance(&self) -> Result<Tensor> {
        self.base.variance()
    }
}

impl<P: Distribution + KlDivergence<Q>, Q> KlDivergence<Independent<Q>> for Independent<P> {
    fn kl(&self, q: &Independent<Q>) -> Result<Tensor> {
        let own = &self.event_shape;
        let other = &q.event_shape;
        ensure!(own == other, Shape, "cannot compare events of {own:?} and {other:?}");
        self.summed(self.base.kl(&q.base)?)
    }
}
