//! The caching allocator. Freed blocks wait in lists by size, so a steady training step asks the
//! system for nothing and touches no fresh pages. Without `std`, memory is too scarce to cache.

mod slabs;

use alloc::alloc::{Layout, alloc, dealloc};
use core::ops::Range;

use rushlight_kernel::{Error, MemoryUse, Result};
use rushlight_system::Lock;
use slabs::Slabs;

/// Every block starts on a cache line.
pub const ALIGNMENT: usize = 64;

/// Under `--cfg exact_allocations` each block comes from the system at just the size asked for,
/// and goes straight back, so that a sanitiser knows where it ends and when.
const EXACT: bool = cfg!(exact_allocations);
pub(crate) const CACHING: bool = cfg!(feature = "std") && !EXACT;
/// Each doubling of size has `2^STEP_BITS` classes, so at most a ninth of a block is wasted.
const STEP_BITS: u32 = 3;
const CLASSES: usize = if CACHING { (usize::BITS as usize) << STEP_BITS } else { 0 };
/// The allocator holds at most twice the peak of use, plus this.
const SLACK: usize = 64 << 20;
const HUGE_PAGE: usize = 2 << 20;
const HAS_HUGE_PAGES: bool = cfg!(all(feature = "std", target_os = "linux"));

static HEAP: Lock<Heap> = Lock::new(Heap::new());

/// The address of `bytes` uninitialised bytes.
pub fn allocate(bytes: usize) -> Result<usize> {
    HEAP.lock().allocate(bytes)
}

/// Takes back a block.
///
/// # Safety
/// `address` came from `allocate(bytes)`, and is not used again.
pub unsafe fn release(address: usize, bytes: usize) {
    // SAFETY: the caller makes the same promise.
    unsafe { HEAP.lock().release(address, bytes) }
}

/// What the allocator holds, in whole blocks.
pub fn usage() -> MemoryUse {
    let heap = HEAP.lock();
    let mut usage = MemoryUse::default();
    (usage.in_use, usage.cached, usage.peak) = (heap.in_use, heap.cached, heap.peak);
    usage
}

/// Returns all free blocks to the system.
pub fn empty_cache() {
    let mut heap = HEAP.lock();
    heap.trim(0);
    heap.slabs.close();
}

struct Heap {
    lists: [FreeList; CLASSES],
    slabs: Slabs,
    /// Counts releases, to tell which list has gone unused the longest.
    clock: u64,
    in_use: usize,
    cached: usize,
    peak: usize,
}

/// Free blocks of one size. Each holds the address of the next, and the last holds 0.
#[derive(Clone, Copy)]
struct FreeList {
    first: usize,
    size: usize,
    last_used: u64,
}

impl FreeList {
    fn pop(&mut self) -> Option<usize> {
        let block = Some(self.first).filter(|&block| block != 0)?;
        // SAFETY: a listed block belongs to the list, and `push` wrote the link.
        self.first = unsafe { *(block as *const usize) };
        Some(block)
    }

    /// # Safety
    /// The block is free, aligned, and at least one cache line long.
    unsafe fn push(&mut self, block: usize) {
        // SAFETY: the caller vouches for it.
        unsafe { *(block as *mut usize) = self.first };
        self.first = block;
    }
}

impl Heap {
    const fn new() -> Self {
        let lists = [FreeList { first: 0, size: 0, last_used: 0 }; CLASSES];
        Self { lists, slabs: Slabs::new(), clock: 0, in_use: 0, cached: 0, peak: 0 }
    }

    fn allocate(&mut self, bytes: usize) -> Result<usize> {
        if bytes > isize::MAX as usize {
            return Err(Error::OutOfMemory { bytes });
        }
        let (class, size) = size_class(bytes);
        let listed = self.lists.get_mut(class).and_then(FreeList::pop);
        let block = match listed.or_else(|| self.join_smaller(class, size)) {
            Some(block) => {
                self.cached -= size;
                block
            }
            None => self.grow(size).ok_or(Error::OutOfMemory { bytes })?,
        };
        self.in_use += size;
        self.peak = self.peak.max(self.in_use);
        Ok(block)
    }

    /// A block made of free ones of smaller sizes. A tensor that grows, such as a KV cache, never
    /// comes back for those, and a fresh huge page can take milliseconds.
    #[cold]
    fn join_smaller(&mut self, class: usize, size: usize) -> Option<usize> {
        if !CACHING || !slabs::SIZES.contains(&size) {
            return None;
        }
        if let Some(block) = self.slabs.fill_hole(size) {
            return Some(block);
        }
        // Those down to half the size.
        for list in self.lists.iter_mut().take(class).skip(class - (1 << STEP_BITS)) {
            let mut blocks = core::mem::replace(list, FreeList { first: 0, ..*list });
            while let Some(block) = blocks.pop() {
                if !self.slabs.make_hole(block..block + list.size) {
                    // SAFETY: the block was on this list.
                    unsafe { list.push(block) };
                }
            }
        }
        self.slabs.fill_hole(size)
    }

    #[cold]
    fn grow(&mut self, size: usize) -> Option<usize> {
        let in_use = self.in_use.saturating_add(size);
        let limit = self.peak.max(in_use).saturating_mul(2).saturating_add(SLACK);
        self.trim(limit - in_use);
        let block = self.slabs.allocate(size, self.in_use);
        block.or_else(|| system_allocate(size)).or_else(|| {
            self.trim(0);
            system_allocate(size)
        })
    }

    unsafe fn release(&mut self, block: usize, bytes: usize) {
        let (class, size) = size_class(bytes);
        self.in_use -= size;
        let Some(list) = self.lists.get_mut(class) else {
            // SAFETY: `allocate` got the block from the system with this size.
            return unsafe { system_release(block, size) };
        };
        // SAFETY: the block is ours again, and came from `allocate`.
        unsafe { list.push(block) };
        self.clock += 1;
        list.size = size;
        list.last_used = self.clock;
        self.cached += size;
    }

    /// Frees blocks, the stalest sizes first, until at most `keep` bytes are cached.
    fn trim(&mut self, keep: usize) {
        if self.cached > keep {
            self.cached -= self.slabs.release_holes();
        }
        while self.cached > keep {
            let filled = self.lists.iter_mut().filter(|list| list.first != 0);
            let Some(list) = filled.min_by_key(|list| list.last_used) else { return };
            while self.cached > keep
                && let Some(block) = list.pop()
            {
                self.cached -= list.size;
                // SAFETY: the block came from a slab or the system with this size, and has left
                // its list.
                unsafe {
                    if !self.slabs.release(block, list.size) {
                        system_release(block, list.size);
                    }
                }
            }
        }
    }
}

/// The number of the list that serves `bytes`, and the size of its blocks.
fn size_class(bytes: usize) -> (usize, usize) {
    if EXACT {
        return (0, bytes.max(1));
    }
    let lines = bytes.div_ceil(ALIGNMENT).max(1);
    let shift = if CACHING { lines.ilog2().saturating_sub(STEP_BITS) } else { 0 };
    let steps = ((lines - 1) >> shift) + 1;
    (((shift as usize) << STEP_BITS) + steps, (steps << shift) * ALIGNMENT)
}

fn system_layout(size: usize) -> Option<Layout> {
    let huge = HAS_HUGE_PAGES && size >= HUGE_PAGE;
    Layout::from_size_align(size, if huge { HUGE_PAGE } else { ALIGNMENT }).ok()
}

/// A block of `size` bytes, not 0, straight from the system.
pub(crate) fn system_allocate(size: usize) -> Option<usize> {
    let layout = system_layout(size)?;
    // SAFETY: the size is not zero.
    let block = Some(unsafe { alloc(layout) }).filter(|block| !block.is_null())? as usize;
    if layout.align() == HUGE_PAGE {
        // SAFETY: the range is ours. The advice spares strided kernels most TLB misses.
        unsafe { advise(block..block + size - size % HUGE_PAGE, Advice::HugePages) };
    }
    Some(block)
}

enum Advice {
    Discard,
    HugePages,
    NoNewHugePages,
}

/// Tells the system how some whole pages are used. If it does not listen, only speed or memory is
/// lost.
///
/// # Safety
/// The pages are the caller's. If they are discarded, nothing needs what they hold.
unsafe fn advise(_pages: Range<usize>, _advice: Advice) {
    #[cfg(all(feature = "std", target_os = "linux", not(miri)))]
    {
        let advice = match _advice {
            Advice::Discard => libc::MADV_DONTNEED,
            Advice::HugePages => libc::MADV_HUGEPAGE,
            Advice::NoNewHugePages => libc::MADV_NOHUGEPAGE,
        };
        // SAFETY: the caller makes the same promise.
        unsafe { libc::madvise(_pages.start as *mut libc::c_void, _pages.len(), advice) };
    }
}

/// # Safety
/// `block` came from `system_allocate(size)`, and is not used again.
pub(crate) unsafe fn system_release(block: usize, size: usize) {
    if let Some(layout) = system_layout(size) {
        // SAFETY: the block was allocated with this layout.
        unsafe { dealloc(block as *mut u8, layout) }
    }
}

/// Asks for the cache lines of `bytes` bytes, which need not exist.
#[inline(always)]
pub(crate) fn prefetch(start: *const u8, bytes: usize) {
    for _line in (0..bytes).step_by(64).map(|at| start.wrapping_add(at)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults.
        unsafe {
            core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(_line.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        unsafe {
            core::arch::asm!("prfm pldl1keep, [{}]", in(reg) _line, options(nostack, readonly));
        }
    }
}

#[cfg(all(test, feature = "std", not(exact_allocations)))]
mod tests {
    use super::*;

    fn allocate_and_release(heap: &mut Heap, bytes: usize) -> usize {
        let block = heap.allocate(bytes).unwrap();
        // SAFETY: the block was just allocated with this size.
        unsafe { heap.release(block, bytes) };
        block
    }

    #[test]
    fn each_class_has_one_size_and_wastes_little() {
        let mut previous = size_class(0);
        for bytes in (1..1 << 22).step_by(61) {
            let (class, size) = size_class(bytes);
            assert!(size >= bytes && size - bytes < ALIGNMENT.max(bytes / 8 + 1), "{bytes}");
            assert_eq!(class == previous.0, size == previous.1, "{bytes}");
            previous = (class, size);
        }
        assert!(size_class(isize::MAX as usize).0 < CLASSES);
    }

    #[test]
    fn a_freed_block_is_used_again() {
        let mut heap = Heap::new();
        let block = allocate_and_release(&mut heap, 1000);
        assert_eq!(block % ALIGNMENT, 0);
        assert_eq!(allocate_and_release(&mut heap, 1010), block);
        assert_eq!((heap.in_use, heap.cached, heap.peak), (0, 1024, 1024));
        heap.trim(0);
        assert_eq!(heap.cached, 0);
    }

    #[test]
    fn changing_shapes_do_not_grow_the_cache_without_bound() {
        let mut heap = Heap::new();
        for megabytes in 1..=64 {
            allocate_and_release(&mut heap, megabytes << 20);
            assert!(heap.cached <= 2 * heap.peak + SLACK);
        }
        heap.trim(0);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn tensors_that_grow_reuse_the_memory_that_they_leave() {
        const TENSORS: usize = 12;
        let mut heap = Heap::new();
        let mut held = alloc::vec![(heap.allocate(16 << 20).unwrap(), 16 << 20)];
        let mut bytes = 0;
        for step in 0..200 {
            bytes = 100_000 + 3072 * step;
            let old = held.split_off(1);
            held.extend((0..TENSORS).map(|_| (heap.allocate(bytes).unwrap(), bytes)));
            let mut blocks = [&held[..], &old].concat();
            blocks.sort_unstable();
            assert!(blocks.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
            // SAFETY: each block was allocated with its size, and is released once.
            old.into_iter().for_each(|(block, bytes)| unsafe { heap.release(block, bytes) });
        }
        // Keeping the blocks of every size would take some twenty times the tensors' memory.
        assert!(heap.cached <= 4 * TENSORS * bytes, "{} bytes are cached", heap.cached);
        // SAFETY: as above.
        held.into_iter().for_each(|(block, bytes)| unsafe { heap.release(block, bytes) });
        heap.trim(0);
        assert_eq!((heap.in_use, heap.cached), (0, 0));
    }

    #[test]
    fn running_out_of_memory_is_an_error_and_empties_the_cache() {
        let mut heap = Heap::new();
        allocate_and_release(&mut heap, 100);
        for bytes in [isize::MAX as usize / 2, isize::MAX as usize, usize::MAX] {
            assert_eq!(heap.allocate(bytes), Err(Error::OutOfMemory { bytes }));
        }
        assert_eq!((heap.in_use, heap.cached), (0, 0));
    }
}
