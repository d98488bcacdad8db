//! Blocks that are smaller than a huge page, laid side by side so that they can share one.
//!
//! A model is mostly such blocks, and decoding reads all of them for each token. From small pages,
//! a virtual machine on Zen 4 reads memory at half the speed.
//!
//! The memory of a block goes back to the system when it is released, and the addresses of a slab when
//! its last block is. A block may instead become a *hole*, which keeps its memory and joins its
//! neighbours, so that it can serve another size.

use alloc::vec::Vec;
use core::ops::Range;

use super::{Advice, CACHING, HAS_HUGE_PAGES, HUGE_PAGE, advise, system_allocate, system_release};

/// Smaller blocks come to little, and could give back few whole pages.
pub(super) const SIZES: Range<usize> = 64 << 10..HUGE_PAGE;
/// A program that uses less would notice the unused part of the last huge page.
const LEAST_IN_USE: usize = 4 * HUGE_PAGE;
const LARGEST_SLAB: usize = 32 * HUGE_PAGE;
/// A multiple of the size of a small page on any processor.
const PAGE: usize = 64 << 10;

pub(super) struct Slabs {
    /// Only the last is still being filled.
    slabs: Vec<Slab>,
    /// In rising order, each within one slab.
    holes: Vec<Range<usize>>,
}

struct Slab {
    addresses: Range<usize>,
    /// Where its unused part starts.
    next: usize,
    /// The bytes of the blocks and holes that have not been released.
    held: usize,
}

impl Slabs {
    pub const fn new() -> Self {
        Self { slabs: Vec::new(), holes: Vec::new() }
    }

    /// A block, if one of this size belongs in a slab when so many bytes are `in_use`.
    pub fn allocate(&mut self, size: usize, in_use: usize) -> Option<usize> {
        if !HAS_HUGE_PAGES || !CACHING || !SIZES.contains(&size) || in_use < LEAST_IN_USE {
            return None;
        }
        if self.slabs.last().is_none_or(|slab| slab.addresses.end - slab.next < size) {
            self.slabs.try_reserve(1).ok()?;
            let len = in_use.min(LARGEST_SLAB).next_multiple_of(HUGE_PAGE);
            let start = system_allocate(len)?;
            self.slabs.push(Slab { addresses: start..start + len, next: start, held: 0 });
        }
        let slab = self.slabs.last_mut()?;
        let block = slab.next;
        slab.next += size;
        slab.held += size;
        Some(block)
    }

    /// Takes back a block, and says whether it was one of these.
    ///
    /// # Safety
    /// If it was, it has this size, and is not used again.
    pub unsafe fn release(&mut self, block: usize, size: usize) -> bool {
        let Some(number) = self.slabs.iter().position(|slab| slab.addresses.contains(&block))
        else {
            return false;
        };
        self.slabs[number].held -= size;
        if self.slabs[number].held == 0 {
            let addresses = self.slabs.remove(number).addresses;
            // SAFETY: the slab came from the system with this size, and nothing uses any of it.
            unsafe { system_release(addresses.start, addresses.len()) };
        } else {
            // SAFETY: the caller has finished with the block.
            unsafe { self.slabs[number].discard(block..block + size) };
        }
        true
    }

    /// Makes a hole of a free block, and says whether it did: that must be one of these.
    pub fn make_hole(&mut self, block: Range<usize>) -> bool {
        let mut slabs = self.slabs.iter().map(|slab| slab.addresses.clone());
        let Some(slab) = slabs.find(|slab| slab.contains(&block.start)) else { return false };
        if self.holes.try_reserve(1).is_err() {
            return false;
        }
        let place = self.holes.partition_point(|hole| hole.start < block.start);
        self.holes.insert(place, block);
        for first in [place, place.wrapping_sub(1)] {
            if let Some([before, after, ..]) = self.holes.get_mut(first..)
                && before.end == after.start
                && slab.contains(&before.start)
                && slab.contains(&after.start)
            {
                before.end = after.end;
                self.holes.remove(first + 1);
            }
        }
        true
    }

    /// A block from the smallest hole that has room for it.
    pub fn fill_hole(&mut self, size: usize) -> Option<usize> {
        let fitting = self.holes.iter().enumerate().filter(|(_, hole)| hole.len() >= size);
        let (place, _) = fitting.min_by_key(|(_, hole)| hole.len())?;
        let block = self.holes[place].start;
        self.holes[place].start += size;
        if self.holes[place].is_empty() {
            self.holes.remove(place);
        }
        Some(block)
    }

    /// Releases every hole, and gives the sum of their sizes.
    pub fn release_holes(&mut self) -> usize {
        let mut bytes = 0;
        for hole in core::mem::take(&mut self.holes) {
            bytes += hole.len();
            // SAFETY: nothing uses a hole, and it has left the list.
            unsafe { self.release(hole.start, hole.len()) };
        }
        bytes
    }

    /// Gives all room that is left back to the system.
    pub fn close(&mut self) {
        for slab in &mut self.slabs {
            // SAFETY: this part has never been handed out, and now never will be.
            unsafe { slab.discard(slab.next..slab.addresses.end) };
            slab.next = slab.addresses.end;
        }
    }
}

impl Slab {
    /// Lets the system take the whole pages within a part of it.
    ///
    /// # Safety
    /// Nothing needs what that part holds.
    unsafe fn discard(&self, part: Range<usize>) {
        let pages = part.start.next_multiple_of(PAGE)..part.end - part.end % PAGE;
        if !pages.is_empty() {
            // SAFETY: the slab is ours, and the caller vouches for the part.
            unsafe {
                // Or the system would fill the hole again, to make a huge page.
                advise(self.addresses.clone(), Advice::NoNewHugePages);
                advise(pages, Advice::Discard);
            }
        }
    }
}

#[cfg(all(test, feature = "std", target_os = "linux", not(exact_allocations)))]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_its_contents_while_its_neighbours_go() {
        const SIZE: usize = 300_032;
        let mut slabs = Slabs::new();
        let blocks: Vec<_> = (0..40).map(|_| slabs.allocate(SIZE, LEAST_IN_USE).unwrap()).collect();
        assert_eq!((blocks[1] - blocks[0], slabs.slabs.len()), (SIZE, 2));
        // SAFETY: each block has this size, and is not used once it has been released.
        unsafe {
            for (number, &block) in (1..).zip(&blocks) {
                (block as *mut u8).write_bytes(number, SIZE);
            }
            assert!(blocks.iter().step_by(2).all(|&block| slabs.release(block, SIZE)));
            slabs.close();
            for (number, &block) in (1..).zip(&blocks).skip(1).step_by(2) {
                assert!(*(block as *const [u8; SIZE]) == [number; SIZE]);
                assert!(slabs.release(block, SIZE));
            }
        }
        assert!(slabs.slabs.is_empty());
    }
}
