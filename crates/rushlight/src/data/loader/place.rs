//! Where a loader has got to, and how a checkpoint stores that.

use rushlight_kernel::program::threefry;

use crate::error::bail;
use crate::{Device, Generator, Result, Tensor};

/// The version of the stored form that new runs use.
const VERSION: i64 = 2;

/// A point between two batches. With the data set, it settles every batch that follows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Place {
    /// The version that the run began with. It keeps that version's random draws.
    pub version: i64,
    /// How many epochs are complete.
    pub epoch: usize,
    /// Which order is in use. It outruns `epoch`, since a loop that is left early uses one up.
    pub pass: i64,
    /// How many batches of this pass are done.
    pub batches: usize,
    /// Known once a batch has been taken.
    pub progress: Option<Progress>,
}

/// What it takes to finish a pass, even if the loader's settings have changed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Progress {
    /// How many examples are done.
    pub rows: usize,
    /// The batch size that the order was laid out for.
    pub batch_size: usize,
    pub seed: i64,
    /// Whether the seed was only borrowed from the current generator, which has yet to move on.
    pub borrowed: bool,
    /// A hash of which examples are done, to tell whether the order is still the same.
    pub digest: i64,
}

impl Place {
    pub fn first() -> Self {
        Self { version: VERSION, ..Self::default() }
    }

    /// The start of the same epoch, in another order.
    pub fn restarted(self, pass: i64) -> Self {
        Self { pass, batches: 0, progress: None, ..self }
    }

    pub fn next_pass(self) -> Self {
        self.restarted(self.pass.wrapping_add(1))
    }

    pub fn next_epoch(self) -> Self {
        Self { epoch: self.epoch + 1, ..self.next_pass() }
    }

    /// How many examples of this pass are done.
    pub fn rows(self, batch_size: usize) -> usize {
        self.progress.map_or(self.batches.saturating_mul(batch_size), |progress| progress.rows)
    }

    /// The key of this pass's order.
    pub fn key(self, seed: i64) -> i64 {
        threefry(seed, self.pass)
    }

    /// What a data set of `len` examples draws from, while it makes one rank's part of a batch.
    pub fn generator(self, seed: i64, len: usize, part: Part) -> Result<Generator> {
        let Part { batch, rank, ranks } = part;
        // The order uses the counters that are not negative.
        let seed = if self.version == 1 {
            threefry(self.key(seed), !((batch * ranks + rank) as i64))
        } else {
            // The length keeps a training and a validation set apart, though they share a seed.
            [!(len as i64), batch as i64, rank as i64].into_iter().fold(self.key(seed), threefry)
        };
        Generator::new(seed as u64)
    }

    pub fn to_tensor(self, device: Device) -> Result<Tensor> {
        let Progress { rows, batch_size, seed, borrowed, digest } =
            self.progress.unwrap_or_default();
        let fields = [
            self.version,
            self.epoch as i64,
            self.pass,
            self.batches as i64,
            rows as i64,
            batch_size as i64,
            seed,
            borrowed.into(),
            digest,
        ];
        device.scope(|| Tensor::from_slice(&fields, fields.len()))
    }

    pub fn from_tensor(stored: &Tensor) -> Result<Self> {
        match stored.to_vec::<i64>()?[..] {
            // Version 1 had no field for its number.
            [epoch @ 0..=i64::MAX, batches @ 0..=i64::MAX] => Ok(Self {
                version: 1,
                epoch: epoch as usize,
                pass: epoch,
                batches: batches as usize,
                progress: None,
            }),
            [
                version @ 1..=VERSION,
                epoch @ 0..=i64::MAX,
                pass,
                batches @ 0..=i64::MAX,
                rows @ 0..=i64::MAX,
                batch_size @ 0..=i64::MAX,
                seed,
                borrowed,
                digest,
            ] => {
                let progress = Progress {
                    rows: rows as usize,
                    batch_size: batch_size as usize,
                    seed,
                    borrowed: borrowed != 0,
                    digest,
                };
                let progress = (batch_size > 0).then_some(progress);
                Ok(Self {
                    version,
                    epoch: epoch as usize,
                    pass,
                    batches: batches as usize,
                    progress,
                })
            }
            _ => bail!(Format, "this is not a loader's position of version 1 to {VERSION}"),
        }
    }
}

/// One rank's part of one batch.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub batch: usize,
    pub rank: usize,
    pub ranks: usize,
}

impl Part {
    /// Which of the batch's `len` examples it has.
    pub fn range(self, len: usize) -> core::ops::Range<usize> {
        let boundary = |rank: usize| (rank * len).div_ceil(self.ranks);
        boundary(self.rank)..boundary(self.rank + 1)
    }
}
