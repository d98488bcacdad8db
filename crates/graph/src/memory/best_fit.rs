//! A best-fit allocator of offsets. It hands out no memory: the planner runs it ahead of time.

use alloc::collections::BTreeSet;

#[derive(Default)]
pub(super) struct BestFit {
    /// The start and length of each gap below `top`. No two touch.
    gaps: BTreeSet<(usize, usize)>,
    /// The same, as length and start.
    gaps_by_length: BTreeSet<(usize, usize)>,
    /// Where the last live block ends.
    top: usize,
    /// The furthest that `top` has been. It saturates, so that allocating the arena fails.
    pub size: usize,
}

impl BestFit {
    /// Takes the start of the smallest gap that is large enough, or else goes on top.
    pub fn allocate(&mut self, bytes: usize) -> usize {
        if let Some(&(length, start)) = self.gaps_by_length.range((bytes, 0)..).next() {
            self.remove_gap(start, length);
            self.add_gap(start + bytes, length - bytes);
            return start;
        }
        let start = self.top;
        self.top = start.saturating_add(bytes);
        self.size = self.size.max(self.top);
        start
    }

    /// Makes a block a gap, joined to any on either side of it.
    pub fn release(&mut self, mut start: usize, bytes: usize) {
        let mut end = start.saturating_add(bytes);
        if let Some(&(before, length)) = self.gaps.range(..(start, 0)).next_back()
            && before + length == start
        {
            self.remove_gap(before, length);
            start = before;
        }
        if let Some(&(after, length)) = self.gaps.range((end, 0)..).next()
            && after == end
        {
            self.remove_gap(after, length);
            end += length;
        }
        if end == self.top {
            self.top = start;
        } else {
            self.add_gap(start, end - start);
        }
    }

    fn add_gap(&mut self, start: usize, length: usize) {
        if length > 0 {
            self.gaps.insert((start, length));
            self.gaps_by_length.insert((length, start));
        }
    }

    fn remove_gap(&mut self, start: usize, length: usize) {
        self.gaps.remove(&(start, length));
        self.gaps_by_length.remove(&(length, start));
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn live_blocks_never_overlap_and_freed_ones_join_up() {
        let mut allocator = BestFit::default();
        let mut live = Vec::<(usize, usize)>::new();
        for step in 0..2000 {
            let random = rushlight_kernel::program::threefry(7, step).unsigned_abs() as usize;
            if live.len() > random % 16 {
                let (start, bytes) = live.swap_remove(random / 16 % live.len());
                allocator.release(start, bytes);
            } else {
                let bytes = random / 16 % 100 + 1;
                let start = allocator.allocate(bytes);
                assert!(
                    live.iter().all(|&(other, len)| start + bytes <= other || other + len <= start)
                );
                assert!(start + bytes <= allocator.size);
                live.push((start, bytes));
            }
        }
        for (start, bytes) in live {
            allocator.release(start, bytes);
        }
        assert!(
            allocator.top == 0 && allocator.gaps.is_empty() && allocator.gaps_by_length.is_empty()
        );
    }
}
