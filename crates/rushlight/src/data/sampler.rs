//! Which examples make up an epoch, and in what order.

use alloc::vec::Vec;
use core::cmp::Reverse;

use super::draws::{Draws, permutation};
use crate::Result;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::host;

/// Chooses each epoch's examples for [`DataLoader::sampler`](super::DataLoader::sampler).
pub trait Sampler: Send + Sync + 'static {
    /// How many examples an epoch takes from a data set of `len`.
    fn count(&self, len: usize) -> usize {
        len
    }

    /// Their positions, which the loader cuts into batches. Each epoch has its own `seed`, and the
    /// same arguments must give the same order.
    fn order(&self, len: usize, batch_size: usize, seed: u64) -> Result<Vec<usize>>;
}

/// Every example once.
pub(super) struct Shuffle;

impl Sampler for Shuffle {
    fn order(&self, len: usize, _batch_size: usize, seed: u64) -> Result<Vec<usize>> {
        permutation(len, seed as i64)
    }
}

/// Draws examples in proportion to their weights.
///
/// ```
/// # use rushlight::{data::WeightedRandomSampler, prelude::*};
/// let iris = data::iris()?;
/// let sampler = WeightedRandomSampler::balanced(&iris.all()?.1.to_vec::<i64>()?)?;
/// assert_eq!(DataLoader::new(iris, 50).sampler(sampler, 0).len(), 3);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct WeightedRandomSampler {
    /// The greatest is 1, so that their sum is finite.
    weights: Vec<f64>,
    num_samples: usize,
    replacement: bool,
}

impl WeightedRandomSampler {
    /// `num_samples` examples an epoch. There is a weight for each example of the data set.
    #[track_caller]
    pub fn new(weights: impl IntoIterator<Item: Into<f64>>, num_samples: usize) -> Result<Self> {
        let mut weights: Vec<f64> = weights.into_iter().map(Into::into).collect();
        op("WeightedRandomSampler::new", || {
            let is_valid = |weight: &f64| weight.is_finite() && *weight >= 0.0;
            if let Some(index) = weights.iter().position(|weight| !is_valid(weight)) {
                let weight = weights[index];
                bail!(Argument, "weights must be finite and not negative, but {index} is {weight}");
            }
            let greatest = weights.iter().copied().fold(0.0, f64::max);
            ensure!(greatest > 0.0, Argument, "some weight must be positive");
            ensure!(num_samples > 0, Argument, "the number of samples must be positive");
            for weight in weights.iter_mut() {
                *weight /= greatest;
            }
            Ok(Self { weights, num_samples, replacement: true })
        })
    }

    /// As many examples an epoch as there are `labels`, with every class as likely as any other.
    #[track_caller]
    pub fn balanced<L: Ord>(labels: &[L]) -> Result<Self> {
        let mut counts = alloc::collections::BTreeMap::<&L, f64>::new();
        for label in labels {
            *counts.entry(label).or_default() += 1.0;
        }
        Self::new(labels.iter().map(|label| 1.0 / counts[label]), labels.len())
    }

    /// Whether an epoch may have an example more than once, as it may by default.
    pub fn replacement(self, replacement: bool) -> Self {
        Self { replacement, ..self }
    }

    fn with_replacement(&self, mut draws: Draws) -> Result<Vec<usize>> {
        let mut total = 0.0;
        let mut totals = host::with_capacity(self.weights.len())?;
        for weight in &self.weights {
            total += weight;
            totals.push(total);
        }
        let draw = |_| {
            // Above 0 and at most the total, so it never falls on a weight of 0.
            let point = draws.fraction() * total;
            totals.partition_point(|&so_far| so_far < point)
        };
        host::collect((0..self.num_samples).map(draw))
    }

    /// Each example arrives after an exponential wait at its own rate, and the first ones win.
    fn without_replacement(&self, mut draws: Draws) -> Result<Vec<usize>> {
        let mut arrivals = host::with_capacity(self.weights.len())?;
        for (index, &weight) in self.weights.iter().enumerate() {
            if weight > 0.0 {
                let log_wait = libm::log(-libm::log(draws.fraction())) - libm::log(weight);
                arrivals.push((log_wait, index));
            }
        }
        let wanted = self.num_samples;
        let possible = arrivals.len();
        ensure!(
            wanted <= possible,
            Argument,
            "cannot draw {wanted} examples without replacement from {possible} that have a weight"
        );
        arrivals.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        host::collect(arrivals[..wanted].iter().map(|&(_, index)| index))
    }
}

impl Sampler for WeightedRandomSampler {
    fn count(&self, _len: usize) -> usize {
        self.num_samples
    }

    fn order(&self, len: usize, _batch_size: usize, seed: u64) -> Result<Vec<usize>> {
        let count = self.weights.len();
        ensure!(
            count == len,
            Argument,
            "there are {count} weights for {len} examples; give one for each example, not each class"
        );
        let draws = Draws::with_key(seed as i64);
        if self.replacement {
            self.with_replacement(draws)
        } else {
            self.without_replacement(draws)
        }
    }
}

/// Every example once, in batches of similar lengths, so that they need little padding.
///
/// It shuffles the examples, sorts each pool of 50 batches by length, and shuffles the batches.
#[doc(alias = "BucketBatchSampler")]
#[derive(Clone, Debug)]
#[must_use]
pub struct LengthGroupedSampler {
    lengths: Vec<usize>,
    pool_batches: usize,
}

impl LengthGroupedSampler {
    /// There is a length for each example of the data set.
    pub fn new(lengths: impl IntoIterator<Item = usize>) -> Self {
        Self { lengths: lengths.into_iter().collect(), pool_batches: 50 }
    }

    /// How many batches are sorted together. More need less padding, and vary less between epochs.
    pub fn pool_batches(self, pool_batches: usize) -> Self {
        Self { pool_batches, ..self }
    }
}

impl Sampler for LengthGroupedSampler {
    fn order(&self, len: usize, batch_size: usize, seed: u64) -> Result<Vec<usize>> {
        let count = self.lengths.len();
        ensure!(count == len, Argument, "there are {count} lengths for {len} examples");
        let pool = self.pool_batches.saturating_mul(batch_size);
        ensure!(pool > 0, Argument, "a pool must hold a batch, and a batch an example");
        let mut draws = Draws::with_key(seed as i64);
        let mut shuffled = permutation(len, draws.bits())?;
        // The short batch is left unsorted, or `drop_last` would always drop the same lengths.
        let (whole, rest) = shuffled.split_at_mut(len - len % batch_size);
        for pool in whole.chunks_mut(pool) {
            pool.sort_by_key(|&index| Reverse(self.lengths[index]));
        }
        let batches = permutation(len / batch_size, draws.bits())?.into_iter();
        let sorted = batches.flat_map(|batch| &whole[batch * batch_size..][..batch_size]);
        let mut order = host::with_capacity(len)?;
        order.extend(sorted.chain(&*rest).copied());
        Ok(order)
    }
}
