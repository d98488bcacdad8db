//! The memory plan: a block for each value. A kernel overwrites an input that dies with it, a
//! variable is updated where it lies, and blocks whose lives do not overlap share an arena.

mod arena;
mod best_fit;
mod copies;

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use rushlight_kernel::Buffer;

use crate::{Device, Graph, Node, ValueId, ValueSource, View};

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
        copies::add_copies(graph);

        let block_of = vec![None; graph.values.len()];
        let mut memory = Self { blocks: vec![], block_of, arenas: vec![], scratch_bytes: 0 };
        let last_reads = graph.last_reads();
        memory.add_given_values(graph, &last_reads);
        for position in 0..graph.nodes.len() {
            memory.add_outputs(graph, position, &last_reads);
        }

        let arrangement = arena::arrange(&memory.blocks, graph, addresses);
        for &(block, offset) in &arrangement.offsets {
            memory.blocks[block].place = Place::Arena(offset);
        }
        memory.scratch_bytes = arrangement.scratch_bytes();
        memory.arenas = arrangement.sizes;
        memory
    }

    /// The block that holds what `view` sees.
    pub fn block(&self, view: &View) -> usize {
        self.block_of[view.value].expect("a value that is used")
    }

    /// The pairs of an input and an output of `node` that are one buffer.
    pub fn in_place(&self, node: &Node) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        let Some(op) = node.op() else { return pairs };
        for (output, view) in node.outputs.iter().enumerate() {
            let shares_block = |&input: &usize| self.block(&node.inputs[input]) == self.block(view);
            if let Some(input) = op.overwritable(output, node.inputs.len()).find(shares_block) {
                pairs.push((input, output));
            }
        }
        pairs
    }

    /// Gives blocks to the inputs and constants that are used, and to the variables' last values.
    fn add_given_values(&mut self, graph: &Graph, last_reads: &[Option<usize>]) {
        let mut last_uses = last_reads.to_vec();
        for (first, _) in &graph.writes {
            last_uses[*first] = Some(graph.nodes.len());
        }
        for (id, value) in graph.values.iter().enumerate() {
            let Some(last_use) = last_uses[id] else { continue };
            let place = match &value.source {
                ValueSource::Input(number) => Place::Input(*number),
                ValueSource::Constant(buffer) => Place::Constant(buffer.clone()),
                ValueSource::Computed => continue,
            };
            self.add_block(graph, id, place, 0..=last_use);
        }
        for (first, last) in &graph.writes {
            self.block_of[last.value] = self.block_of[*first];
        }
    }

    /// Gives blocks to the outputs of the node at `position`.
    fn add_outputs(&mut self, graph: &Graph, position: usize, last_reads: &[Option<usize>]) {
        let node = &graph.nodes[position];
        if node.is_host_op() {
            for input in &node.inputs {
                let block = self.block(input);
                self.blocks[block].is_lent = true;
            }
        }
        for (output, view) in node.outputs.iter().enumerate() {
            // A variable's last value already has the variable's block.
            if self.block_of[view.value].is_some() {
                continue;
            }
            let last_use = last_reads[view.value].unwrap_or(position);
            let life = position..=last_use;
            if node.is_host_op() {
                self.add_block(graph, view.value, Place::Host, life);
            } else if last_use == graph.nodes.len() {
                self.add_block(graph, view.value, Place::Result, life);
            } else if let Some(number) = self.dying_input(node, position, output) {
                self.block_of[view.value] = Some(number);
                let block = &mut self.blocks[number];
                block.life = *block.life.start()..=last_use;
            } else {
                self.add_block(graph, view.value, Place::Temporary, life);
            }
        }
    }

    /// The block of an input that dies with `node`, and that this `output` may overwrite.
    fn dying_input(&self, node: &Node, position: usize, output: usize) -> Option<usize> {
        let candidates = node.op()?.overwritable(output, node.inputs.len());
        for input in &node.inputs[candidates] {
            let number = self.block(input);
            let block = &self.blocks[number];
            let dies_here = matches!(block.place, Place::Temporary)
                && !block.is_lent
                && *block.life.end() == position;
            let takes_it = |other: &View| self.block_of[other.value] == Some(number);
            if dies_here
                && !node.outputs.iter().any(takes_it)
                && copies::can_overwrite(node, input.value, output)
            {
                return Some(number);
            }
        }
        None
    }

    fn add_block(&mut self, graph: &Graph, id: ValueId, place: Place, life: RangeInclusive<usize>) {
        let value = &graph.values[id];
        let bytes = value.spec.bytes();
        self.block_of[id] = Some(self.blocks.len());
        self.blocks.push(Block { place, device: value.device, bytes, life, is_lent: false });
    }
}
