//! The caching allocator. It takes large segments from the driver, hands out the best-fitting
//! piece of one, and joins neighbours as they come back.
//!
//! All work on a device goes in order down one stream. So a block can be handed out again at once:
//! whatever uses it next will run after whatever used it last.

use std::collections::{BTreeMap, BTreeSet};

use rushlight_kernel::{Error, MemoryUse, Result};

use crate::plan::ALIGNMENT;

const MIB: usize = 1 << 20;

/// Where segments come from.
pub trait Segments {
    /// A new segment's address, or `None` if there is no room.
    fn obtain(&self, bytes: usize) -> Result<Option<usize>>;
    /// Gives back segments, once the work already launched has finished.
    fn surrender(&self, addresses: &[usize]);
}

#[derive(Clone, Copy)]
struct Block {
    bytes: usize,
    free: bool,
    /// Small blocks have segments of their own, so that a lasting one never pins a large segment.
    small: bool,
    /// The address of its segment.
    segment: usize,
}

#[derive(Default)]
pub struct Allocator {
    /// Whether every block is a segment, and goes straight back.
    pub exact: bool,
    blocks: BTreeMap<usize, Block>,
    /// Whether small, the size and the address of each free block.
    free: BTreeSet<(bool, usize, usize)>,
    figures: MemoryUse,
}

impl Allocator {
    pub fn new(exact: bool) -> Self {
        Self { exact, ..Self::default() }
    }

    pub fn figures(&self) -> MemoryUse {
        self.figures
    }

    /// The address of at least `asked` bytes; or 0, if that is how many.
    pub fn allocate(&mut self, asked: usize, source: &impl Segments) -> Result<usize> {
        if asked == 0 {
            return Ok(0);
        }
        let refusal = Error::OutOfMemory { bytes: asked };
        if asked > isize::MAX as usize {
            return Err(refusal);
        }
        let bytes = if self.exact { asked } else { asked.next_multiple_of(ALIGNMENT) };
        let small = bytes <= MIB;
        let fitting = self.free.range((small, bytes, 0)..=(small, usize::MAX, usize::MAX)).next();
        let address = match fitting {
            Some(&(_, _, address)) => address,
            None => self.grow(bytes, small, source)?.ok_or(refusal)?,
        };

        let mut block = self.remove(address);
        if block.bytes - bytes >= if small { ALIGNMENT } else { MIB } {
            self.insert(address + bytes, Block { bytes: block.bytes - bytes, ..block });
            block.bytes = bytes;
        }
        self.insert(address, Block { free: false, ..block });
        self.figures.peak = self.figures.peak.max(self.figures.in_use);
        Ok(address)
    }

    /// Adds a free segment that can hold `bytes`.
    fn grow(&mut self, bytes: usize, small: bool, source: &impl Segments) -> Result<Option<usize>> {
        let least = if self.exact { bytes } else { bytes.next_multiple_of(2 * MIB) };
        let mut bytes = if self.exact || small || least > 10 * MIB { least } else { 20 * MIB };
        let mut segment = source.obtain(bytes)?;
        if segment.is_none() {
            self.trim(source);
            bytes = least;
            segment = source.obtain(least)?;
        }
        Ok(segment
            .inspect(|&segment| self.insert(segment, Block { bytes, free: true, small, segment })))
    }

    pub fn release(&mut self, mut address: usize, source: &impl Segments) {
        if address == 0 {
            return;
        }
        let mut block = self.remove(address);
        let neighbours =
            [self.blocks.range(..address).next_back(), self.blocks.range(address..).next()];
        let joinable = |(&at, other): (&usize, &Block)| {
            (other.free && other.segment == block.segment).then_some(at)
        };
        for neighbour in
            neighbours.map(|neighbour| neighbour.and_then(joinable)).into_iter().flatten()
        {
            block.bytes += self.remove(neighbour).bytes;
            address = address.min(neighbour);
        }
        self.insert(address, Block { free: true, ..block });
        if self.exact {
            self.trim(source);
        }
    }

    /// Gives back every segment that is wholly free.
    pub fn trim(&mut self, source: &impl Segments) {
        let is_whole = |&address: &usize| {
            let next = self.blocks.range(address + 1..).next();
            self.blocks[&address].segment == address
                && next.is_none_or(|(_, b)| b.segment != address)
        };
        let whole: Vec<_> =
            self.free.iter().map(|&(_, _, address)| address).filter(is_whole).collect();
        for &address in whole.iter() {
            _ = self.remove(address);
        }
        source.surrender(&whole);
    }

    fn insert(&mut self, address: usize, block: Block) {
        self.blocks.insert(address, block);
        if block.free {
            self.free.insert((block.small, block.bytes, address));
            self.figures.cached += block.bytes;
        } else {
            self.figures.in_use += block.bytes;
        }
    }

    fn remove(&mut self, address: usize) -> Block {
        let block = self.blocks.remove(&address).expect("an address that we handed out");
        if block.free {
            self.free.remove(&(block.small, block.bytes, address));
            self.figures.cached -= block.bytes;
        } else {
            self.figures.in_use -= block.bytes;
        }
        block
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use rushlight_kernel::program::threefry;

    use super::*;

    /// Hands out adjacent segments, which must never be joined, up to 256 MiB.
    #[derive(Default)]
    struct Memory {
        segments: RefCell<BTreeMap<usize, usize>>,
        requests: Cell<usize>,
    }

    impl Segments for Memory {
        fn obtain(&self, bytes: usize) -> Result<Option<usize>> {
            self.requests.set(self.requests.get() + 1);
            let mut segments = self.segments.borrow_mut();
            let end = segments.last_key_value().map_or(MIB, |(start, size)| start + size);
            let fits = segments.values().sum::<usize>() + bytes <= 256 * MIB;
            Ok(fits.then(|| segments.insert(end, bytes).map_or(end, |_| unreachable!())))
        }

        fn surrender(&self, addresses: &[usize]) {
            for at in addresses.iter() {
                _ = self.segments.borrow_mut().remove(at).unwrap();
            }
        }
    }

    /// The same random allocations and releases each time, with every block checked.
    fn step(allocator: &mut Allocator, memory: &Memory) {
        let mut live = BTreeMap::new();
        for turn in 0..500 {
            let bits = threefry(1, turn) as usize;
            let bytes = 1 + (bits >> 16) % (1 << (bits % 24));
            let start = allocator.allocate(bytes, memory).unwrap();
            let segments = memory.segments.borrow().clone();
            let (segment, size) = segments.range(..=start).next_back().unwrap();
            assert!(start.is_multiple_of(ALIGNMENT) && start + bytes <= segment + size);
            assert!(live.iter().all(|(&other, &end)| end <= start || start + bytes <= other));
            live.insert(start, start + bytes);
            if live.len() > 40 {
                let chosen = *live.keys().nth((bits >> 8) % 40).unwrap();
                live.remove(&chosen);
                allocator.release(chosen, memory);
            }
        }
        for address in live.into_keys() {
            allocator.release(address, memory);
        }
    }

    #[test]
    fn a_steady_step_asks_the_driver_for_nothing() {
        let mut allocator = Allocator::default();
        let memory = Memory::default();
        for _ in 0..3 {
            step(&mut allocator, &memory);
        }
        let requests = memory.requests.get();
        step(&mut allocator, &memory);
        assert_eq!(memory.requests.get(), requests);

        let held: usize = memory.segments.borrow().values().sum();
        assert_eq!((allocator.figures().in_use, allocator.figures().cached), (0, held));
        allocator.trim(&memory);
        assert!(memory.segments.borrow().is_empty() && allocator.figures().cached == 0);
    }

    #[test]
    fn the_cache_makes_way_and_a_refusal_leaves_it_usable() {
        let mut allocator = Allocator::default();
        let memory = Memory::default();
        let first = allocator.allocate(150 * MIB, &memory).unwrap();
        for bytes in [200 * MIB, usize::MAX] {
            assert_eq!(allocator.allocate(bytes, &memory), Err(Error::OutOfMemory { bytes }));
        }
        allocator.release(first, &memory);
        allocator.allocate(200 * MIB, &memory).unwrap();
        let figures = allocator.figures();
        assert_eq!((figures.in_use, figures.cached, figures.peak), (200 * MIB, 0, 200 * MIB));
    }
}
