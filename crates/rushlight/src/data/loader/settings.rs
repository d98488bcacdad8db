//! What both kinds of loader are told, and the methods that they share.

use core::panic::Location;

use super::place::Part;
use crate::context::Site;
use crate::data::Batch;
use crate::error::ensure;
use crate::{Device, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub batch_size: usize,
    pub seed: Option<u64>,
    pub drop_last: bool,
    pub device: Option<Device>,
    pub rank: usize,
    pub ranks: usize,
    pub site: Site,
}

impl Settings {
    #[track_caller]
    pub fn new(op: &'static str, batch_size: usize) -> Self {
        let site = Site { op, location: Location::caller(), backward: false };
        Self { batch_size, seed: None, drop_last: false, device: None, rank: 0, ranks: 1, site }
    }

    pub fn check(&self) -> Result<()> {
        let Self { batch_size, rank, ranks, .. } = *self;
        ensure!(batch_size > 0, Argument, "the batch size must be positive");
        ensure!(rank < ranks, Argument, "there is no rank {rank} among {ranks}");
        Ok(())
    }

    /// How many batches `examples` make.
    pub fn batches(&self, examples: usize) -> usize {
        let size = self.batch_size.max(1);
        if self.drop_last { examples / size } else { examples.div_ceil(size) }
    }

    pub fn part(&self, batch: usize) -> Part {
        Part { batch, rank: self.rank, ranks: self.ranks }
    }

    pub fn deliver<T: Batch>(&self, batch: T) -> Result<T> {
        match self.device {
            Some(device) => batch.map_tensors(&mut |tensor| tensor.to(device)),
            None => Ok(batch),
        }
    }
}

/// A batch of no examples, with the other sizes of this one.
pub(super) fn emptied<T: Batch>(batch: &T) -> Result<T> {
    batch.map_tensors(&mut |tensor| tensor.narrow(0, 0, 0))
}

/// The methods of a type that has the fields `settings` and `position`.
macro_rules! loader_methods {
    () => {
        /// Leaves out a last batch that is smaller than the rest.
        pub fn drop_last(mut self, drop_last: bool) -> Self {
            self.settings.drop_last = drop_last;
            self
        }

        /// Moves each batch to `device`.
        pub fn on(mut self, device: impl core::borrow::Borrow<$crate::Device>) -> Self {
            self.settings.device = Some(*device.borrow());
            self
        }

        /// Takes only the part of each batch that falls to process `rank` among `ranks`, which
        /// share one order by sharing a seed. Parts differ in size by at most one, and may be
        /// empty. So the ranks together see the examples that one process would, and a saved
        /// position holds for any number of them. Each rank makes its own random draws.
        #[doc(alias = "DistributedSampler")]
        pub fn shard(mut self, rank: usize, ranks: usize) -> Self {
            self.settings.rank = rank;
            self.settings.ranks = ranks;
            self
        }

        /// How many epochs are complete, and how many batches of the next were taken.
        #[track_caller]
        pub fn position(&self) -> $crate::Result<(usize, usize)> {
            $crate::context::op("position", || {
                let place = self.position.clone()?.get()?;
                let size = self.settings.batch_size;
                Ok((place.epoch, place.rows(size) / size.max(1)))
            })
        }

        /// Has the next loop start at this batch of this epoch.
        #[doc(alias = "set_epoch")]
        #[track_caller]
        pub fn set_position(&self, epoch: usize, batch: usize) -> $crate::Result<()> {
            $crate::context::op("set_position", || self.position.clone()?.set(epoch, batch))
        }
    };
}

pub(super) use loader_methods;
