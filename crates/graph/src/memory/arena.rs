//! Offsets in an arena, found by playing the plan through a best-fit allocator.

use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;

use super::{Addresses, Block, Place};
use crate::Device;

pub(super) struct Arrangement {
    /// Each block that is in an arena, and its offset.
    pub offsets: Vec<(usize, usize)>,
    pub sizes: Vec<(Device, usize)>,
    /// The most that temporary blocks and results take at once, which no arrangement could beat.
    pub live_peak: usize,
    /// The most that the temporary blocks outside the arenas take at once.
    pub loose_peak: usize,
}

impl Arrangement {
    /// What all the arenas take.
    pub fn arena_bytes(&self) -> usize {
        self.sizes.iter().map(|arena| arena.1).fold(0, usize::saturating_add)
    }
}

/// Arranges the temporary blocks of less than `limit` bytes, on the devices that allow it.
pub(super) fn lay_out(
    blocks: &[Block],
    nodes: usize,
    addresses: Addresses,
    limit: usize,
) -> Arrangement {
    // For each position, the blocks that it is the last to use: their arena and offset, and size.
    let mut ending = vec![Vec::<(Option<(usize, usize)>, usize)>::new(); nodes + 1];
    let (mut arenas, mut offsets) = (Vec::<(Device, Arena)>::new(), Vec::new());
    let (mut live, mut loose) = (Tally::default(), Tally::default());
    let mut now = 0;
    // Computed blocks are listed in the order that their lives start.
    for (number, block) in blocks.iter().enumerate() {
        if !matches!(block.place, Place::Temporary | Place::Result) {
            continue;
        }
        while now < *block.life.start() {
            for (placed, bytes) in core::mem::take(&mut ending[now]) {
                live.remove(bytes);
                match placed {
                    Some((arena, offset)) => arenas[arena].1.release(offset, bytes),
                    None => loose.remove(bytes),
                }
            }
            now += 1;
        }
        let alignment = match addresses {
            Addresses::Fixed(alignment) => Some(alignment),
            Addresses::Any => block.device.0.alignment(),
        };
        let bytes = block.bytes.max(1).checked_next_multiple_of(alignment.unwrap_or(1));
        let bytes = bytes.unwrap_or(usize::MAX);
        live.add(bytes);
        if matches!(block.place, Place::Result) {
            continue;
        }
        let mut placed = None;
        if alignment.is_some() && block.bytes < limit && !block.is_lent {
            let arena = arenas.iter().position(|arena| arena.0 == block.device);
            let arena = arena.unwrap_or_else(|| {
                arenas.push((block.device, Arena::default()));
                arenas.len() - 1
            });
            let offset = arenas[arena].1.allocate(bytes);
            offsets.push((number, offset));
            placed = Some((arena, offset));
        } else {
            loose.add(bytes);
        }
        ending[*block.life.end()].push((placed, bytes));
    }
    let sizes = arenas.into_iter().map(|(device, arena)| (device, arena.size)).collect();
    Arrangement { offsets, sizes, live_peak: live.peak, loose_peak: loose.peak }
}

#[derive(Default)]
struct Tally {
    now: usize,
    peak: usize,
}

impl Tally {
    fn add(&mut self, bytes: usize) {
        self.now = self.now.saturating_add(bytes);
        self.peak = self.peak.max(self.now);
    }

    fn remove(&mut self, bytes: usize) {
        self.now = self.now.saturating_sub(bytes);
    }
}

#[derive(Default)]
struct Arena {
    /// The start and length of each gap below `top`. No two touch.
    gaps: BTreeSet<(usize, usize)>,
    /// The same, as length and start.
    by_length: BTreeSet<(usize, usize)>,
    /// Where the last live block ends.
    top: usize,
    /// The furthest that `top` has been. It saturates, so that allocating the arena fails.
    size: usize,
}

impl Arena {
    fn allocate(&mut self, bytes: usize) -> usize {
        if let Some(&(length, start)) = self.by_length.range((bytes, 0)..).next() {
            self.close(start, length);
            self.open(start + bytes, length - bytes);
            return start;
        }
        let start = self.top;
        self.top = start.saturating_add(bytes);
        self.size = self.size.max(self.top);
        start
    }

    fn release(&mut self, mut start: usize, bytes: usize) {
        let mut end = start.saturating_add(bytes);
        if let Some(&(before, length)) = self.gaps.range(..(start, 0)).next_back()
            && before + length == start
        {
            self.close(before, length);
            start = before;
        }
        if let Some(&(after, length)) = self.gaps.range((end, 0)..).next()
            && after == end
        {
            self.close(after, length);
            end += length;
        }
        if end == self.top { self.top = start } else { self.open(start, end - start) }
    }

    fn open(&mut self, start: usize, length: usize) {
        if length > 0 {
            self.gaps.insert((start, length));
            self.by_length.insert((length, start));
        }
    }

    fn close(&mut self, start: usize, length: usize) {
        self.gaps.remove(&(start, length));
        self.by_length.remove(&(length, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_blocks_never_overlap_and_freed_ones_join_up() {
        let (mut arena, mut live) = (Arena::default(), Vec::<(usize, usize)>::new());
        for step in 0..2000 {
            let random = rushlight_kernel::program::threefry(7, step).unsigned_abs() as usize;
            if live.len() > random % 16 {
                let (start, bytes) = live.swap_remove(random / 16 % live.len());
                arena.release(start, bytes);
            } else {
                let bytes = random / 16 % 100 + 1;
                let start = arena.allocate(bytes);
                assert!(
                    live.iter().all(|&(other, len)| start + bytes <= other || other + len <= start)
                );
                assert!(start + bytes <= arena.size);
                live.push((start, bytes));
            }
        }
        for (start, bytes) in live {
            arena.release(start, bytes);
        }
        assert!(arena.top == 0 && arena.gaps.is_empty() && arena.by_length.is_empty());
    }
}
