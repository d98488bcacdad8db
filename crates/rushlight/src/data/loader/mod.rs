//! Batches, epoch after epoch. A batch depends only on a seed and on its position, random
//! augmentation included, so neither workers nor a resume can change it.

mod batches;
mod place;
mod position;
mod settings;
mod stream;
#[cfg(feature = "std")]
mod workers;

use alloc::sync::Arc;
use core::fmt;

pub use batches::Batches;
use position::Position;
use settings::{Settings, loader_methods};
pub use stream::{StreamBatches, StreamLoader};

use super::sampler::Shuffle;
use super::{Batch, Dataset, Sampler};
use crate::nn::{Module, Visitor};
use crate::{Result, Tensor};

/// Cuts a [`Dataset`] into batches. Each loop over it, or over a reference to it, is one epoch.
///
/// It is a [`Module`] whose state is its position. A checkpoint that is saved inside a loop, or
/// after leaving one, resumes at the next example, whatever the batch size then is.
///
/// A loop that is left early completes no epoch, and the next is whole, in a new order. A loop
/// inside another is whole too, and leaves the outer one where it was.
///
/// A loader with no seed takes one for each epoch from the current generator, if its data set
/// draws anything at random.
#[must_use]
pub struct DataLoader<T = (Tensor, Tensor)> {
    source: BatchSource<T>,
    settings: Settings,
    position: Result<Position>,
}

/// Where batches come from.
#[cfg_attr(not(feature = "std"), allow(dead_code))]
struct BatchSource<T> {
    dataset: Arc<dyn Dataset<Item = T>>,
    sampler: Option<Arc<dyn Sampler>>,
    workers: usize,
    prefetch: usize,
}

impl<T> Clone for BatchSource<T> {
    fn clone(&self) -> Self {
        Self { dataset: self.dataset.clone(), sampler: self.sampler.clone(), ..*self }
    }
}

impl<T: Batch> BatchSource<T> {
    /// The number of examples in an epoch.
    fn len(&self) -> usize {
        let len = self.dataset.len();
        self.sampler.as_ref().map_or(len, |sampler| sampler.count(len))
    }
}

impl<T: Batch> DataLoader<T> {
    /// Batches of `batch_size` in the data set's own order. The last may be smaller.
    #[track_caller]
    pub fn new(dataset: impl Dataset<Item = T>, batch_size: usize) -> Self {
        Self {
            source: BatchSource {
                dataset: Arc::new(dataset),
                sampler: None,
                workers: 0,
                prefetch: 2,
            },
            settings: Settings::new("DataLoader", batch_size),
            position: Position::new(),
        }
    }

    /// Takes a new order each epoch. `seed` also settles whatever the data set draws at random, so
    /// two loaders of one seed and length keep in step, as images and their masks must.
    pub fn shuffle(mut self, seed: u64) -> Self {
        self.source.sampler.get_or_insert_with(|| Arc::new(Shuffle));
        self.settings.seed = Some(seed);
        self
    }

    /// As [`shuffle`](Self::shuffle), but `sampler` chooses each epoch's examples.
    pub fn sampler(mut self, sampler: impl Sampler, seed: u64) -> Self {
        self.source.sampler = Some(Arc::new(sampler));
        self.shuffle(seed)
    }

    loader_methods!();

    /// Makes batches on this many other threads, ahead of need. They still come in order.
    #[cfg(feature = "std")]
    pub fn num_workers(mut self, workers: usize) -> Self {
        self.source.workers = workers;
        self
    }

    /// How many batches each worker keeps ready: 2 by default.
    #[cfg(feature = "std")]
    pub fn prefetch_factor(mut self, batches: usize) -> Self {
        self.source.prefetch = batches;
        self
    }

    /// The number of batches in an epoch.
    pub fn len(&self) -> usize {
        self.settings.batches(self.source.len())
    }

    /// Whether an epoch has no batches.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The batches of an epoch; or, after a load or [`set_position`](Self::set_position), of the
    /// rest of one.
    pub fn iter(&self) -> Batches<T> {
        Batches::new(self)
    }
}

impl<T: Batch> IntoIterator for &DataLoader<T> {
    type Item = Result<T>;
    type IntoIter = Batches<T>;

    fn into_iter(self) -> Batches<T> {
        self.iter()
    }
}

impl<T: Batch> IntoIterator for DataLoader<T> {
    type Item = Result<T>;
    type IntoIter = Batches<T>;

    fn into_iter(self) -> Batches<T> {
        self.iter()
    }
}

impl<T> Module for DataLoader<T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child("position", &self.position.as_ref().ok().map(|position| &position.variable));
    }
}

impl<T: Batch> fmt::Debug for DataLoader<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DataLoader({} batches of {})", self.len(), self.settings.batch_size)
    }
}
