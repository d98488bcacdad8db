//! Joining and leaving a job.

use alloc::sync::{Arc, Weak};
use core::fmt;
use core::time::Duration;

use rushlight_system::Lock;

use super::launcher::Launcher;
use super::link::Link;
use super::place;
use crate::context::op;
use crate::error::ensure;
use crate::{Error, Result, trace};

/// All the processes of a job, which are called its ranks. Clones are the same world, and this
/// process leaves it when the last is dropped.
///
/// Every rank must call the same collectives in the same order, on tensors of one shape and dtype.
/// That is checked: if one does not, or ends early, all get an error that says so.
#[derive(Clone)]
pub struct World(#[allow(dead_code, reason = "held for its drop")] Arc<Membership>);

struct Membership;

impl Drop for Membership {
    fn drop(&mut self) {
        Link::get().inspect(|link| link.close());
    }
}

impl World {
    /// Joins the other processes that `mpirun`, `mpiexec` or `srun` started; or, without a
    /// launcher, makes a world of one. While a world is alive, this returns the same one.
    /// Under a launcher whose processes cannot be joined, such as `torchrun`, it is an error.
    ///
    /// Ranks that share cores divide them; [`set_num_threads`](crate::set_num_threads) afterwards
    /// overrides that.
    #[doc(alias = "init_process_group")]
    #[track_caller]
    pub fn init() -> Result<Self> {
        static CURRENT: Lock<Weak<Membership>> = Lock::new(Weak::new());
        let mut current = CURRENT.lock();
        if let Some(membership) = current.upgrade() {
            return Ok(Self(membership));
        }
        op("World::init", || Launcher::find().map_or(Ok(()), Link::open))?;
        let membership = Arc::new(Membership);
        *current = Arc::downgrade(&membership);
        Ok(Self(membership))
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        place().0
    }

    /// The number of ranks.
    #[doc(alias = "world_size")]
    pub fn size(&self) -> usize {
        place().1
    }

    /// This process's number among those on its machine, which is how it picks its GPU.
    pub fn local_rank(&self) -> usize {
        Link::get().map_or(0, |link| link.local_rank)
    }

    /// Sets how long a collective waits for the slowest rank before it fails: at first, 10 minutes.
    pub fn set_timeout(&self, timeout: Duration) {
        Link::get().inspect(|link| link.set_timeout(timeout));
    }

    /// Waits until every rank has come to a barrier.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        op("barrier", || self.agree("a barrier"))
    }

    /// Waits for every rank, and fails unless each gives the same `point`.
    pub(crate) fn agree(&self, point: &str) -> Result<()> {
        let tracing = trace::is_tracing();
        ensure!(
            !tracing,
            Compile,
            "a replay would not wait; do this outside the compiled function"
        );
        Link::get().map_or(Ok(()), |link| link.agree(point).map_err(Error::from_backend))
    }

    pub(crate) fn expect_rank(&self, rank: usize) -> Result<()> {
        ensure!(rank < self.size(), Argument, "there is no rank {rank} among {}", self.size());
        Ok(())
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World(rank {} of {})", self.rank(), self.size())
    }
}
