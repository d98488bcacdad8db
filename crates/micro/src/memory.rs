//! Blocks straight from the global allocator. Memory is too scarce to cache.

use alloc::alloc::{Layout, alloc, dealloc};

use rushlight_kernel::{Error, MemoryUse, Result};
use rushlight_system::Lock;

/// Enough for any element, and for what a region keeps in a free block.
pub const ALIGNMENT: usize = 2 * size_of::<usize>();

/// The bytes in use, and their peak.
static USE: Lock<[usize; 2]> = Lock::new([0; 2]);

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), ALIGNMENT).ok()
}

pub(crate) fn allocate(bytes: usize) -> Result<usize> {
    // SAFETY: the size is not zero.
    let block = layout(bytes).map(|layout| unsafe { alloc(layout) });
    let block = block.filter(|block| !block.is_null()).ok_or(Error::OutOfMemory { bytes })?;
    let [in_use, peak] = &mut *USE.lock();
    *in_use += bytes;
    *peak = (*peak).max(*in_use);
    Ok(block as usize)
}

/// # Safety
/// `address` came from `allocate(bytes)`, and is not used again.
pub(crate) unsafe fn release(address: usize, bytes: usize) {
    USE.lock()[0] -= bytes;
    if let Some(layout) = layout(bytes) {
        // SAFETY: the block was allocated with this layout.
        unsafe { dealloc(address as *mut u8, layout) }
    }
}

pub(crate) fn usage() -> MemoryUse {
    let mut usage = MemoryUse::default();
    [usage.in_use, usage.peak] = *USE.lock();
    usage
}
