//! Offsets in the arena. Every life is known beforehand, so large blocks can be placed first, which
//! wastes less than an allocator that takes them as they come.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use crate::ALIGNMENT;

/// Memory that some steps need.
pub struct Block {
    /// Its size.
    pub bytes: usize,
    /// The positions of the first and the last of those steps.
    pub life: RangeInclusive<usize>,
}

/// An offset for each block, such that no two overlap while both live; and the size of the whole.
pub fn arrange(blocks: &[Block]) -> (Vec<usize>, usize) {
    let by_start: Vec<usize> = (0..blocks.len()).collect();
    let mut by_size = by_start.clone();
    let mut by_pressure = by_start.clone();
    by_size.sort_by_key(|&block| Reverse(blocks[block].bytes));
    let pressures = pressures(blocks);
    by_pressure.sort_by_key(|&block| Reverse((pressures[block], blocks[block].bytes)));
    // No order is always the best.
    let tries = [by_size, by_pressure, by_start].map(|order| first_fit(blocks, &order));
    tries.into_iter().min_by_key(|(_, size)| *size).expect("three tries")
}

/// For each block, the most that is alive at any time in its life.
fn pressures(blocks: &[Block]) -> Vec<usize> {
    let steps = blocks.iter().map(|block| block.life.end() + 1).max().unwrap_or(0);
    let mut alive = vec![0; steps];
    for block in blocks {
        for bytes in alive[block.life.clone()].iter_mut() {
            *bytes += block.bytes;
        }
    }
    let peak = |block: &Block| alive[block.life.clone()].iter().copied().max().unwrap_or(0);
    blocks.iter().map(peak).collect()
}

/// Gives each block in `order` the lowest offset that is free throughout its life.
fn first_fit(blocks: &[Block], order: &[usize]) -> (Vec<usize>, usize) {
    let mut offsets = vec![0; blocks.len()];
    // In the order of their offsets.
    let mut placed: Vec<(Range<usize>, &Block)> = Vec::new();
    for &number in order {
        let block = &blocks[number];
        let bytes = block.bytes.next_multiple_of(ALIGNMENT);
        let mut start = 0;
        for (taken, other) in &placed {
            if start + bytes <= taken.start {
                break;
            }
            if other.life.start() <= block.life.end() && block.life.start() <= other.life.end() {
                start = start.max(taken.end);
            }
        }
        offsets[number] = start;
        let position = placed.partition_point(|(taken, _)| taken.start <= start);
        placed.insert(position, (start..start + bytes, block));
    }
    (offsets, placed.iter().map(|(taken, _)| taken.end).max().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use rushlight_kernel::program::threefry;

    use super::*;

    #[test]
    fn a_chain_takes_no_more_than_its_widest_step() {
        let sizes = [496, 8000, 8000, 8000, 64];
        let link = |(step, bytes)| Block { bytes, life: step..=step + 1 };
        assert_eq!(arrange(&Vec::from_iter(sizes.into_iter().enumerate().map(link))).1, 16_000);
    }

    #[test]
    fn blocks_that_live_together_never_overlap() {
        let block = |number| {
            let random = threefry(3, number).unsigned_abs() as usize;
            let start = random % 50;
            Block { bytes: random / 50 % 300, life: start..=start + random / 15_000 % 9 }
        };
        let blocks = Vec::from_iter((0..120).map(block));
        let (offsets, size) = arrange(&blocks);
        for (i, (a, &at)) in blocks.iter().zip(&offsets).enumerate() {
            assert!(at % ALIGNMENT == 0 && at + a.bytes <= size);
            for (b, &other) in blocks.iter().zip(&offsets).take(i) {
                let meet = a.life.clone().any(|step| b.life.contains(&step));
                assert!(!meet || at + a.bytes <= other || other + b.bytes <= at);
            }
        }
    }
}
