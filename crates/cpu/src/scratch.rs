//! Working memory for a kernel. Each thread keeps a few blocks, so in a steady state taking one
//! needs no lock and no allocation, and finds it in that core's cache.

use rushlight_kernel::{Error, Result};

use crate::memory;

/// Uninitialised memory, aligned to a cache line, that is kept for reuse once dropped. A thread
/// may hold several, and may lend their contents to the tasks that it runs.
pub struct Scratch {
    block: Block,
}

/// The address and size of a block, or zeros.
type Block = (usize, usize);

/// Larger blocks go back to the allocator, where tensors can use them too.
const LARGEST_KEPT: usize = if memory::CACHING { 2 << 20 } else { 0 };

impl Scratch {
    /// Room for `len` values of `T`.
    #[inline]
    pub fn new<T>(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>()).max(1);
        let block = if bytes > LARGEST_KEPT {
            (memory::allocate(bytes)?, bytes)
        } else {
            take(bytes).ok_or(Error::OutOfMemory { bytes })?
        };
        Ok(Self { block })
    }

    /// Room for several arrays of `T`, each starting on a cache line, and where they start.
    #[inline]
    pub fn parts<T, const N: usize>(lens: [usize; N]) -> Result<(Self, [*mut T; N])> {
        let mut end = 0usize;
        let starts = lens.map(|len| {
            let line = memory::ALIGNMENT / size_of::<T>();
            let start = end.checked_next_multiple_of(line).unwrap_or(usize::MAX);
            end = start.saturating_add(len);
            start
        });
        let scratch = Self::new::<T>(end)?;
        let starts = starts.map(|start| scratch.pointer::<T>().wrapping_add(start));
        Ok((scratch, starts))
    }

    /// The start of the memory.
    #[inline]
    pub fn pointer<T>(&self) -> *mut T {
        self.block.0 as *mut T
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        let (address, bytes) = self.block;
        if bytes > LARGEST_KEPT {
            // SAFETY: `new` got a block of this size from the allocator.
            unsafe { memory::release(address, bytes) }
        } else {
            free(shelf::put(self.block));
        }
    }
}

/// The block that this thread last put back, which suits scratch that is taken and dropped in
/// nested order; or a larger one in its place.
#[inline]
fn take(bytes: usize) -> Option<Block> {
    let block = shelf::take();
    if block.1 >= bytes {
        return Some(block);
    }
    free(block);
    let size = bytes.next_power_of_two().max(4096);
    let block = memory::system_allocate(size).or_else(|| {
        memory::empty_cache();
        memory::system_allocate(size)
    });
    Some((block?, size))
}

#[inline]
fn free((address, size): Block) {
    if size != 0 {
        // SAFETY: `take` got the block from the system, and no `Scratch` or shelf holds it.
        unsafe { memory::system_release(address, size) }
    }
}

#[cfg(feature = "std")]
mod shelf {
    use core::cell::RefCell;

    use smallvec::SmallVec;

    use super::{Block, free};

    struct Shelf(RefCell<SmallVec<[Block; 8]>>);

    impl Drop for Shelf {
        fn drop(&mut self) {
            self.0.get_mut().drain(..).for_each(free);
        }
    }

    std::thread_local!(static SHELF: Shelf = Shelf(RefCell::default()));

    #[inline]
    pub fn take() -> Block {
        SHELF.try_with(|shelf| shelf.0.borrow_mut().pop()).ok().flatten().unwrap_or_default()
    }

    /// Gives the block back if the thread is ending.
    #[inline]
    pub fn put(block: Block) -> Block {
        SHELF.try_with(|shelf| shelf.0.borrow_mut().push(block)).map_or(block, |()| (0, 0))
    }
}

#[cfg(not(feature = "std"))]
mod shelf {
    use super::Block;

    pub fn take() -> Block {
        (0, 0)
    }

    pub fn put(block: Block) -> Block {
        block
    }
}
