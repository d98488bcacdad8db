//! Batches, epoch after epoch. A batch depends only on the seed and on its position, random
//! augmentation included, so neither workers nor a resume can change it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::borrow::Borrow;
use core::fmt;
use core::panic::Location;

use rushlight_kernel::program::threefry;

use super::dataset::permutation;
#[cfg(feature = "std")]
use super::workers::Workers;
use super::{Batch, Dataset};
use crate::context::{self, Site, op};
use crate::error::ensure;
use crate::nn::{Module, Visitor};
use crate::{Device, Generator, Result, Tensor, Variable};

/// Cuts a [`Dataset`] into batches. Each loop over it, or over a reference to it, is one epoch.
///
/// It is a [`Module`] whose state is its position. So a checkpoint that is saved inside the loop
/// resumes at the next batch. A loop that is left early ends its epoch, as in PyTorch.
#[must_use]
pub struct DataLoader<T = (Tensor, Tensor)> {
    dataset: Arc<dyn Dataset<Item = T>>,
    settings: Settings,
    /// Two i64s: the epoch, and the batches of it that are done.
    position: Result<Variable>,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "std"), allow(dead_code))]
struct Settings {
    batch_size: usize,
    seed: Option<u64>,
    drop_last: bool,
    device: Option<Device>,
    rank: usize,
    ranks: usize,
    workers: usize,
    prefetch: usize,
    site: Site,
}

impl<T: Batch> DataLoader<T> {
    /// Batches of `batch_size` in the data set's own order. The last may be smaller.
    #[track_caller]
    pub fn new(dataset: impl Dataset<Item = T>, batch_size: usize) -> Self {
        let settings = Settings {
            batch_size,
            seed: None,
            drop_last: false,
            device: None,
            rank: 0,
            ranks: 1,
            workers: 0,
            prefetch: 2,
            site: Site { op: "DataLoader", location: Location::caller(), backward: false },
        };
        let position = Variable::buffer(Device::cpu().scope(|| Tensor::new([0i64, 0])));
        Self { dataset: Arc::new(dataset), settings, position }
    }

    /// Takes a new order each epoch. `seed` also settles whatever the data set draws at random.
    pub fn shuffle(mut self, seed: u64) -> Self {
        self.settings.seed = Some(seed);
        self
    }

    /// Leaves out a last batch that is smaller than the rest.
    pub fn drop_last(mut self, drop_last: bool) -> Self {
        self.settings.drop_last = drop_last;
        self
    }

    /// Moves each batch to `device`.
    pub fn on(mut self, device: impl Borrow<Device>) -> Self {
        self.settings.device = Some(*device.borrow());
        self
    }

    /// Takes only the part of each batch that falls to process `rank` among `ranks`, which must all
    /// use one seed. Parts differ in size by at most one, and may be empty. So the ranks together
    /// see what one process would, and a saved position holds for any number of them.
    #[doc(alias = "DistributedSampler")]
    pub fn shard(mut self, rank: usize, ranks: usize) -> Self {
        (self.settings.rank, self.settings.ranks) = (rank, ranks);
        self
    }

    /// Makes batches on this many other threads, ahead of need. They still come in order.
    #[cfg(feature = "std")]
    pub fn num_workers(mut self, workers: usize) -> Self {
        self.settings.workers = workers;
        self
    }

    /// How many batches each worker keeps ready: 2 by default.
    #[cfg(feature = "std")]
    pub fn prefetch_factor(mut self, batches: usize) -> Self {
        self.settings.prefetch = batches;
        self
    }

    /// The number of batches in an epoch.
    pub fn len(&self) -> usize {
        let (examples, size) = (self.dataset.len(), self.settings.batch_size.max(1));
        if self.settings.drop_last { examples / size } else { examples.div_ceil(size) }
    }

    /// Whether an epoch has no batches.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many epochs are done, and how many batches of the next.
    #[track_caller]
    pub fn position(&self) -> Result<(usize, usize)> {
        op("position", || read(&self.position.clone()?))
    }

    /// Has the next loop start at this batch of this epoch.
    #[doc(alias = "set_epoch")]
    #[track_caller]
    pub fn set_position(&self, epoch: usize, batch: usize) -> Result<()> {
        op("set_position", || write(&self.position.clone()?, epoch, batch))
    }

    /// The batches from the present position to the end of its epoch.
    pub fn iter(&self) -> Batches<T> {
        Batches(Some(context::at(Some(self.settings.site), || self.begin())))
    }

    fn begin(&self) -> Result<Progress<T>> {
        let Settings { batch_size, seed, rank, ranks, .. } = self.settings;
        ensure!(batch_size > 0, Argument, "the batch size must be positive");
        ensure!(rank < ranks, Argument, "there is no rank {rank} among {ranks}");
        let (position, count, len) = (self.position.clone()?, self.len(), self.dataset.len());
        let (number, next) = read(&position)?;
        ensure!(next < count.max(1), Argument, "cannot start at batch {next} of {count}");

        let key = threefry(seed.unwrap_or(0) as i64, number as i64);
        let order = if seed.is_some() { permutation(len, key) } else { (0..len).collect() };
        let (dataset, settings) = (self.dataset.clone(), self.settings);
        let epoch = Arc::new(Epoch { dataset, settings, key, order });
        Ok(Progress {
            #[cfg(feature = "std")]
            workers: {
                let epoch = epoch.clone();
                let make = move |batch| epoch.make(batch);
                Workers::start(settings.workers, settings.prefetch, next..count, make)?
            },
            epoch,
            position,
            number,
            next,
            count,
        })
    }
}

fn read(position: &Variable) -> Result<(usize, usize)> {
    let position = position.stored().to_vec::<i64>()?;
    Ok((position[0] as usize, position[1] as usize))
}

fn write(position: &Variable, epoch: usize, batch: usize) -> Result<()> {
    position.set(&position.device().scope(|| Tensor::new([epoch as i64, batch as i64])))
}

/// All that is needed to make any batch of one epoch.
struct Epoch<T> {
    dataset: Arc<dyn Dataset<Item = T>>,
    settings: Settings,
    key: i64,
    order: Vec<usize>,
}

impl<T: Batch> Epoch<T> {
    fn make(&self, batch: usize) -> Result<T> {
        let Settings { batch_size, rank, ranks, .. } = self.settings;
        let rest = &self.order[batch * batch_size..];
        // The shuffle used the counters that are not negative.
        let generator =
            Generator::new(threefry(self.key, !((batch * ranks + rank) as i64)) as u64)?;
        let boundary = |rank: usize| (rank * batch_size.min(rest.len())).div_ceil(ranks);
        let fetch = || match &rest[boundary(rank)..boundary(rank + 1)] {
            // Only an example can show the shapes.
            [] => self.dataset.get_batch(&rest[..1])?.map_tensors(&mut |x| x.narrow(0, 0, 0)),
            own => self.dataset.get_batch(own),
        };
        Device::cpu().scope(|| generator.scope(fetch))
    }
}

struct Progress<T> {
    epoch: Arc<Epoch<T>>,
    #[cfg(feature = "std")]
    workers: Workers<Result<T>>,
    position: Variable,
    number: usize,
    next: usize,
    count: usize,
}

impl<T: Batch> Progress<T> {
    fn take(&mut self) -> Result<T> {
        #[cfg(feature = "std")]
        let made = self.workers.next().unwrap_or_else(|| self.epoch.make(self.next));
        #[cfg(not(feature = "std"))]
        let made = self.epoch.make(self.next);
        self.next += 1;
        context::at(Some(self.epoch.settings.site), || {
            write(&self.position, self.number + self.next / self.count, self.next % self.count)?;
            match self.epoch.settings.device {
                Some(device) => made?.map_tensors(&mut |tensor| tensor.to(device)),
                None => made,
            }
        })
    }
}

impl<T> Drop for Progress<T> {
    fn drop(&mut self) {
        // Unless the epoch has ended, or the position has been set since.
        if read(&self.position).is_ok_and(|now| now == (self.number, self.next)) {
            _ = write(&self.position, self.number + 1, 0);
        }
    }
}

/// The batches of one epoch of a [`DataLoader`].
#[must_use]
pub struct Batches<T>(Option<Result<Progress<T>>>);

impl<T: Batch> Iterator for Batches<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        match &mut self.0 {
            Some(Ok(progress)) if progress.next < progress.count => Some(progress.take()),
            _ => self.0.take()?.err().map(Err),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.0.as_ref().map_or(0, |it| it.as_ref().map_or(1, |p| p.count - p.next));
        (left, Some(left))
    }
}

impl<T: Batch> ExactSizeIterator for Batches<T> {}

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
        visitor.child("position", &self.position.as_ref().ok());
    }
}

impl<T: Batch> fmt::Debug for DataLoader<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DataLoader({} batches of {})", self.len(), self.settings.batch_size)
    }
}

impl<T: Batch> fmt::Debug for Batches<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").field("remaining", &self.len()).finish()
    }
}
