//! Which temporary blocks go in an arena, and where.
//!
//! An arena saves allocating its blocks on each call. But it stays whole for the length of a call,
//! beside the results, so it can take more than what is alive at any one time. Where it would take
//! much more, the large blocks stay *loose*: each is allocated for just its life.
//!
//! Sums saturate, since a saved plan can state any size. Such a plan then fails to allocate.

use alloc::vec;
use alloc::vec::Vec;

use super::best_fit::BestFit;
use super::{Addresses, Block, Place};
use crate::{Device, Graph};

/// An arena may waste one part in this many.
const TOLERATED_WASTE: usize = 20;
/// From this size, allocating a block takes no time beside filling it.
const LARGE: usize = 1 << 15;
/// Below this size, it takes longer than filling it.
const SMALL: usize = 1 << 10;
const NO_LIMIT: usize = usize::MAX;

/// One way to place the temporary blocks.
pub(super) struct Arrangement {
    /// The number of each block that is in an arena, and its offset.
    pub offsets: Vec<(usize, usize)>,
    /// The size of each device's arena.
    pub sizes: Vec<(Device, usize)>,
    /// The most that temporary blocks and results take at once, which no arrangement could beat.
    live_peak: usize,
    /// The most that the loose blocks take at once.
    loose_peak: usize,
}

impl Arrangement {
    fn arena_bytes(&self) -> usize {
        self.sizes.iter().map(|&(_, bytes)| bytes).fold(0, usize::saturating_add)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.arena_bytes().saturating_add(self.loose_peak)
    }
}

/// Puts as many of the temporary blocks in arenas as wastes little.
pub(super) fn arrange(blocks: &[Block], graph: &Graph, addresses: Addresses) -> Arrangement {
    let below = |limit| arrange_below(limit, blocks, graph.nodes.len(), addresses);
    let all = below(NO_LIMIT);
    if let Addresses::Fixed(_) = addresses {
        return all;
    }
    let results = bytes_of(blocks, |place| matches!(place, Place::Result));

    if graph.is_half {
        // The arena is still there between the halves, when all the saved values are alive. Those
        // are the forward half's results, and the backward half's inputs.
        let inputs = bytes_of(blocks, |place| matches!(place, Place::Input(_)));
        let tolerated = (inputs.max(results) / TOLERATED_WASTE).max(LARGE);
        if all.arena_bytes() <= tolerated {
            return all;
        }
        let without_large = below(LARGE);
        return if without_large.arena_bytes() <= tolerated { without_large } else { below(SMALL) };
    }

    let tolerated = all.live_peak.saturating_add(all.live_peak / TOLERATED_WASTE);
    if results.saturating_add(all.arena_bytes()) <= tolerated { all } else { below(LARGE) }
}

fn bytes_of(blocks: &[Block], is_counted: fn(&Place) -> bool) -> usize {
    let counted = blocks.iter().filter(|block| is_counted(&block.place));
    counted.map(|block| block.bytes).fold(0, usize::saturating_add)
}

/// Arranges the temporary blocks of less than `limit` bytes, on the devices that allow it, by going
/// through the allocations and releases of a call.
fn arrange_below(
    limit: usize,
    blocks: &[Block],
    nodes: usize,
    addresses: Addresses,
) -> Arrangement {
    let mut rehearsal = Rehearsal::default();
    let mut offsets = Vec::new();
    // For each position, the allocations that it is the last to use.
    let mut ending: Vec<Vec<Allocation>> = vec![Vec::new(); nodes + 1];
    let mut position = 0;

    // Computed blocks are listed in the order that their lives start.
    for (number, block) in blocks.iter().enumerate() {
        if !matches!(block.place, Place::Temporary | Place::Result) {
            continue;
        }
        while position < *block.life.start() {
            for allocation in core::mem::take(&mut ending[position]) {
                rehearsal.release(allocation);
            }
            position += 1;
        }

        // A backend without an alignment has buffers that cannot be cut into parts.
        let alignment = match addresses {
            Addresses::Fixed(alignment) => Some(alignment),
            Addresses::Any => block.device.0.alignment(),
        };
        let aligned = block.bytes.max(1).checked_next_multiple_of(alignment.unwrap_or(1));
        let bytes = aligned.unwrap_or(usize::MAX);
        rehearsal.live.add(bytes);
        if matches!(block.place, Place::Result) {
            continue;
        }
        let allocation = if alignment.is_some() && block.bytes < limit && !block.is_lent {
            let offset = rehearsal.arena(block.device).allocate(bytes);
            offsets.push((number, offset));
            Allocation::InArena { device: block.device, offset, bytes }
        } else {
            rehearsal.loose.add(bytes);
            Allocation::Loose { bytes }
        };
        ending[*block.life.end()].push(allocation);
    }

    Arrangement {
        offsets,
        sizes: rehearsal.arenas.iter().map(|(device, arena)| (*device, arena.size)).collect(),
        live_peak: rehearsal.live.peak,
        loose_peak: rehearsal.loose.peak,
    }
}

#[derive(Clone, Copy)]
enum Allocation {
    InArena { device: Device, offset: usize, bytes: usize },
    Loose { bytes: usize },
}

/// The state of memory part of the way through a call.
#[derive(Default)]
struct Rehearsal {
    arenas: Vec<(Device, BestFit)>,
    live: Usage,
    loose: Usage,
}

impl Rehearsal {
    fn arena(&mut self, device: Device) -> &mut BestFit {
        let known = self.arenas.iter().position(|(other, _)| *other == device);
        let index = known.unwrap_or(self.arenas.len());
        if known.is_none() {
            self.arenas.push((device, BestFit::default()));
        }
        &mut self.arenas[index].1
    }

    fn release(&mut self, allocation: Allocation) {
        match allocation {
            Allocation::InArena { device, offset, bytes } => {
                self.arena(device).release(offset, bytes);
                self.live.remove(bytes);
            }
            Allocation::Loose { bytes } => {
                self.loose.remove(bytes);
                self.live.remove(bytes);
            }
        }
    }
}

/// A count of bytes, and the most that it has been.
#[derive(Default)]
struct Usage {
    now: usize,
    peak: usize,
}

impl Usage {
    fn add(&mut self, bytes: usize) {
        self.now = self.now.saturating_add(bytes);
        self.peak = self.peak.max(self.now);
    }

    fn remove(&mut self, bytes: usize) {
        self.now = self.now.saturating_sub(bytes);
    }
}
