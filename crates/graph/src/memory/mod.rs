//! The memory plan: a block for each value. A kernel overwrites an input that dies with it, a
//! variable is updated where it lies, and blocks whose lives do not overlap share an arena.

mod arena;
mod copies;

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use rushlight_kernel::Buffer;

use crate::{Device, Graph, Node, Source, ValueId, View, Work};

/// An arena stays whole for the length of a call, beside the results. If that comes to more than
/// one part in this many over what is alive at once, large blocks are allocated one by one.
const TOLERATED_WASTE: usize = 20;
/// From this size, allocating a block takes no time beside filling it.
const LARGE: usize = 1 << 15;
/// Below this size, it takes longer.
const SMALL: usize = 1 << 10;

/// Where the values of a graph lie.
pub struct Memory {
    /// The buffers of a running plan.
    pub blocks: Vec<Block>,
    /// For each value that is used, its block.
    block_of: Vec<Option<usize>>,
    /// The size of the arena on each device that has one.
    pub arenas: Vec<(Device, usize)>,
    /// The most that a call takes at once, besides its inputs and results.
    pub scratch_bytes: usize,
}

/// A buffer, which holds one value or several in turn.
pub struct Block {
    /// Where it comes from.
    pub place: Place,
    /// Its device.
    pub device: Device,
    /// Its size.
    pub bytes: usize,
    /// The positions of the first and the last node that use it. A result outlives all nodes.
    pub life: RangeInclusive<usize>,
    /// Whether a host op sees it, and so may hold on to it.
    is_lent: bool,
}

/// Where a block comes from.
pub enum Place {
    /// The buffer of this input.
    Input(usize),
    /// The buffer of a constant.
    Constant(Arc<Buffer>),
    /// New on each call, since the caller keeps it.
    Result,
    /// Made by a host op.
    Host,
    /// Allocated for just its life.
    Temporary,
    /// This far into its device's arena.
    Arena(usize),
}

/// What the target needs of addresses.
#[derive(Clone, Copy)]
pub enum Addresses {
    /// Nothing, so the plan may allocate as it goes.
    Any,
    /// That they are all known before it starts. Blocks have this alignment.
    Fixed(usize),
}

impl Memory {
    /// Plans the memory of `graph`, first adding whatever copies its results and writes need.
    pub fn plan(graph: &mut Graph, addresses: Addresses) -> Self {
        copies::add(graph);
        let block_of = vec![None; graph.values.len()];
        let mut memory = Self { blocks: vec![], block_of, arenas: vec![], scratch_bytes: 0 };
        let last_reads = graph.last_reads();
        memory.add_given(graph, &last_reads);
        memory.add_computed(graph, &last_reads);
        memory.place(graph, addresses);
        memory
    }

    /// The block that holds what `view` sees.
    pub fn block(&self, view: &View) -> usize {
        self.block_of[view.value].expect("a value that is used")
    }

    /// The pairs of an input and an output of `node` that are one buffer.
    pub fn in_place(&self, node: &Node) -> Vec<(usize, usize)> {
        let shared = |(output, view): (usize, &View)| {
            let mut candidates = node.op()?.overwritable(output, node.inputs.len());
            Some((candidates.find(|&i| self.block(&node.inputs[i]) == self.block(view))?, output))
        };
        node.outputs.iter().enumerate().filter_map(shared).collect()
    }

    fn add(&mut self, graph: &Graph, value: ValueId, place: Place, life: RangeInclusive<usize>) {
        let (device, bytes) = (graph.values[value].device, graph.values[value].spec.bytes());
        self.block_of[value] = Some(self.blocks.len());
        self.blocks.push(Block { place, device, bytes, life, is_lent: false });
    }

    /// Gives blocks to the inputs and constants that are used, and to the variables' last values.
    fn add_given(&mut self, graph: &Graph, last_reads: &[Option<usize>]) {
        let mut last_uses = last_reads.to_vec();
        for (first, _) in &graph.writes {
            last_uses[*first] = Some(graph.nodes.len());
        }
        for (id, (value, last_use)) in graph.values.iter().zip(last_uses).enumerate() {
            let Some(last_use) = last_use else { continue };
            match &value.source {
                Source::Input(number) => self.add(graph, id, Place::Input(*number), 0..=last_use),
                Source::Constant(buffer) => {
                    self.add(graph, id, Place::Constant(buffer.clone()), 0..=last_use);
                }
                Source::Computed => {}
            }
        }
        for (first, last) in &graph.writes {
            self.block_of[last.value] = self.block_of[*first];
        }
    }

    fn add_computed(&mut self, graph: &Graph, last_reads: &[Option<usize>]) {
        for (position, node) in graph.nodes.iter().enumerate() {
            let is_host = matches!(node.work, Work::Host(_));
            if is_host {
                for input in &node.inputs {
                    let block = self.block(input);
                    self.blocks[block].is_lent = true;
                }
            }
            for (output, view) in node.outputs.iter().enumerate() {
                if self.block_of[view.value].is_some() {
                    continue;
                }
                let last = last_reads[view.value].unwrap_or(position);
                if is_host {
                    self.add(graph, view.value, Place::Host, position..=last);
                } else if last == graph.nodes.len() {
                    self.add(graph, view.value, Place::Result, position..=last);
                } else if let Some(block) = self.dying_input(node, position, output) {
                    self.block_of[view.value] = Some(block);
                    self.blocks[block].life = *self.blocks[block].life.start()..=last;
                } else {
                    self.add(graph, view.value, Place::Temporary, position..=last);
                }
            }
        }
    }

    /// The block of an input that dies with `node`, and that this `output` may overwrite.
    fn dying_input(&self, node: &Node, position: usize, output: usize) -> Option<usize> {
        let candidates = node.op()?.overwritable(output, node.inputs.len());
        node.inputs[candidates].iter().find_map(|input| {
            let number = self.block(input);
            let block = &self.blocks[number];
            let is_taken = |other: &View| self.block_of[other.value] == Some(number);
            let is_free = matches!(block.place, Place::Temporary)
                && !block.is_lent
                && *block.life.end() == position
                && !node.outputs.iter().any(is_taken);
            (is_free && copies::can_overwrite(node, input.value, output)).then_some(number)
        })
    }

    /// Moves temporary blocks into arenas.
    fn place(&mut self, graph: &Graph, addresses: Addresses) {
        let below = |limit| arena::lay_out(&self.blocks, graph.nodes.len(), addresses, limit);
        let all = below(usize::MAX);
        let results = self.bytes_of(|place| matches!(place, Place::Result));
        let needed = results.saturating_add(all.arena_bytes());
        let is_tight = needed <= all.live_peak.saturating_add(all.live_peak / TOLERATED_WASTE);
        let chosen = match addresses {
            // The arena is still there between the halves, when all the saved values are alive.
            Addresses::Any if graph.is_half => {
                let inputs = self.bytes_of(|place| matches!(place, Place::Input(_)));
                let tolerated = (inputs.max(results) / TOLERATED_WASTE).max(LARGE);
                let mut tries = [usize::MAX, LARGE].into_iter().map(below);
                tries.find(|tried| tried.arena_bytes() <= tolerated).unwrap_or_else(|| below(SMALL))
            }
            Addresses::Any if !is_tight => below(LARGE),
            _ => all,
        };
        self.scratch_bytes = chosen.loose_peak.saturating_add(chosen.arena_bytes());
        for (block, offset) in chosen.offsets {
            self.blocks[block].place = Place::Arena(offset);
        }
        self.arenas = chosen.sizes;
    }

    fn bytes_of(&self, counts: fn(&Place) -> bool) -> usize {
        let blocks = self.blocks.iter().filter(|block| counts(&block.place));
        blocks.map(|block| block.bytes).fold(0, usize::saturating_add)
    }
}
