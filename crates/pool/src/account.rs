//! What is behind a pool: where its blocks come from, and a count of those that are out. Each
//! buffer holds its account, so a block always has somewhere to go back to.

use alloc::sync::Arc;
use core::any::Any;
use core::mem::MaybeUninit;

use rushlight_kernel::{Backend, Buffer, Error, Lender};
use rushlight_system::Lock;

use crate::region::Region;

/// Lends blocks, and counts them.
pub struct Account {
    source: PoolMemory,
    /// Blocks are a multiple of this.
    alignment: usize,
    /// Locked before the parent's.
    tally: Lock<Tally>,
}

enum PoolMemory {
    Region(Lock<Region>),
    Heap(&'static dyn Backend),
    Parent(Arc<Account>),
}

/// The blocks of an account and those nested in it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// The bytes that are out.
    pub in_use: usize,
    /// The most that have been.
    pub peak: usize,
    blocks: usize,
    closed: bool,
}

/// Why a block was not lent.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// This account, or one around it, has been closed.
    Closed,
    /// The region has no room.
    TooSmall {
        /// Its size.
        size: usize,
        /// The least size with which it would have had room.
        needed: usize,
    },
    /// The backend has none.
    Heap(Error),
}

impl Account {
    /// Lends from `memory`, at multiples of `alignment`: a power of two, of two words or more.
    pub fn in_region(memory: &'static mut [MaybeUninit<u8>], alignment: usize) -> Arc<Self> {
        Self::new(PoolMemory::Region(Lock::new(Region::new(memory, alignment))), alignment)
    }

    /// Lends what `backend` allocates.
    pub fn on_heap(backend: &'static dyn Backend, alignment: usize) -> Arc<Self> {
        Self::new(PoolMemory::Heap(backend), alignment)
    }

    /// Lends what this account does.
    pub fn nested(self: &Arc<Self>) -> Arc<Self> {
        Self::new(PoolMemory::Parent(self.clone()), self.alignment)
    }

    fn new(source: PoolMemory, alignment: usize) -> Arc<Self> {
        Arc::new(Self { source, alignment, tally: Lock::default() })
    }

    /// The account that lent `buffer`.
    pub fn of(buffer: &Buffer) -> Option<Arc<Self>> {
        let lender: Arc<dyn Any + Send + Sync> = buffer.lender()?.clone();
        lender.downcast().ok()
    }

    /// An uninitialised buffer.
    ///
    /// # Safety
    /// The backend's handles are addresses, which need no more than this account's alignment.
    /// If the account is on a heap, it is this backend's. No byte is read before it is written.
    pub unsafe fn lend(
        self: &Arc<Self>,
        backend: &'static dyn Backend,
        bytes: usize,
    ) -> Result<Buffer, Refusal> {
        let address = self.take(self.block_size(bytes))?;
        // SAFETY: the block is large enough and unshared, and the caller vouches for the rest.
        Ok(unsafe { Buffer::lent(backend, address, bytes, self.clone()) })
    }

    /// The blocks that are out, and their bytes. If there are none, no more are ever lent.
    pub fn close(&self) -> (usize, usize) {
        let mut tally = self.tally.lock();
        tally.closed |= tally.blocks == 0;
        (tally.blocks, tally.in_use)
    }

    /// The count now.
    pub fn tally(&self) -> Tally {
        *self.tally.lock()
    }

    /// The least size of the region that would have served so far.
    pub fn high_water(&self) -> Option<usize> {
        match &self.source {
            PoolMemory::Region(region) => Some(region.lock().high_water()),
            PoolMemory::Heap(_) => None,
            PoolMemory::Parent(parent) => parent.high_water(),
        }
    }

    fn block_size(&self, bytes: usize) -> usize {
        bytes.max(1).checked_next_multiple_of(self.alignment).unwrap_or(usize::MAX)
    }

    fn take(&self, size: usize) -> Result<usize, Refusal> {
        let mut tally = self.tally.lock();
        let address = match &self.source {
            _ if tally.closed => return Err(Refusal::Closed),
            PoolMemory::Region(region) => {
                let mut region = region.lock();
                let taken = region.take(size);
                taken.map_err(|needed| Refusal::TooSmall { size: region.size(), needed })?
            }
            PoolMemory::Heap(backend) => backend.allocate(size).map_err(Refusal::Heap)?,
            PoolMemory::Parent(parent) => parent.take(size)?,
        };
        tally.blocks += 1;
        tally.in_use += size;
        tally.peak = tally.peak.max(tally.in_use);
        Ok(address)
    }
}

impl Lender for Account {
    unsafe fn take_back(&self, address: usize, bytes: usize) {
        // Held throughout, since whoever sees no blocks out may reuse the region at once.
        let mut tally = self.tally.lock();
        let size = self.block_size(bytes);
        // SAFETY: `take` got the block from this source with this size.
        unsafe {
            match &self.source {
                PoolMemory::Region(region) => region.lock().give_back(address, size),
                PoolMemory::Heap(backend) => backend.release(address, size),
                PoolMemory::Parent(parent) => parent.take_back(address, size),
            }
        }
        tally.blocks -= 1;
        tally.in_use -= size;
    }
}
