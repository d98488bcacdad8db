//! Blocks from memory that the caller gave: the lowest gap that fits, or else the top. Where a
//! block goes never depends on where the region ends, so the highest top is the least size that
//! serves.

use core::mem::MaybeUninit;
use core::ptr;

pub(crate) struct Region {
    start: usize,
    size: usize,
    /// All from here on is free.
    top: usize,
    high_water: usize,
    /// The lowest gap under the top, or 0.
    first: usize,
}

/// What a gap holds at its start. No two gaps touch, and none touches the top.
#[derive(Clone, Copy)]
struct Gap {
    size: usize,
    /// The next above it, or 0.
    next: usize,
}

impl Region {
    /// Every size that is taken must be a multiple of `alignment`.
    pub fn new(memory: &'static mut [MaybeUninit<u8>], alignment: usize) -> Self {
        assert!(alignment.is_power_of_two() && alignment >= size_of::<Gap>());
        let start = memory.as_mut_ptr() as usize;
        let top = start.next_multiple_of(alignment);
        Self { start, size: memory.len(), top, high_water: 0, first: 0 }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn high_water(&self) -> usize {
        self.high_water
    }

    /// The address of a block; or, failing that, the size that the region would have needed.
    pub fn take(&mut self, size: usize) -> Result<usize, usize> {
        let mut below = 0;
        let mut at = self.first;
        while at != 0 {
            let gap = *self.gap(at);
            if gap.size >= size {
                let rest = Gap { size: gap.size - size, ..gap };
                let next = if rest.size == 0 { gap.next } else { self.put(at + size, rest) };
                *self.link(below) = next;
                return Ok(at);
            }
            (below, at) = (at, gap.next);
        }
        let needed = (self.top - self.start).saturating_add(size);
        if needed > self.size {
            return Err(needed);
        }
        self.high_water = self.high_water.max(needed);
        self.top += size;
        Ok(self.top - size)
    }

    /// # Safety
    /// `start` came from `take(size)`, and is not used again.
    pub unsafe fn give_back(&mut self, mut start: usize, size: usize) {
        let mut below = 0;
        let mut at = self.first;
        let mut end = start + size;
        while at != 0 && at <= end {
            let gap = *self.gap(at);
            if at + gap.size == start {
                start = at;
            } else if at == end {
                end += gap.size;
            } else {
                below = at;
            }
            at = gap.next;
        }
        if end == self.top {
            self.top = start;
        } else {
            at = self.put(start, Gap { size: end - start, next: at });
        }
        *self.link(below) = at;
    }

    /// What points at the gap after `below`, or at the first.
    fn link(&mut self, below: usize) -> &mut usize {
        if below == 0 { &mut self.first } else { &mut self.gap(below).next }
    }

    fn gap(&mut self, at: usize) -> &mut Gap {
        // SAFETY: callers pass an address from the list, where `put` wrote a gap.
        unsafe { &mut *(at as *mut Gap) }
    }

    fn put(&mut self, at: usize, gap: Gap) -> usize {
        // SAFETY: callers pass the start of free memory, which is aligned and large enough.
        unsafe { ptr::write(at as *mut Gap, gap) };
        at
    }
}
