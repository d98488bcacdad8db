//! Batching: small maps that run one program, such as the updates of a model's biases, become one
//! launch. Each waits until its result is needed, and others join it meanwhile.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::{Op, Program};

use crate::{Graph, Node, ValueId, View};

/// A larger map takes longer than its launch, so batching saves little.
const MAX_ELEMENTS: usize = 1 << 14;
/// On a large GPU, filling and draining the device takes a good part of a map up to this size.
const MAX_ELEMENTS_ON_GPU: usize = 1 << 22;
/// By this size, a launch is a small share of a batch's time.
const MAX_MEMBERS: usize = 32;
/// Each node is compared with every batch that waits, so their number is bounded.
const MAX_WAITING: usize = 16;
/// How many allowances the waiting batches may keep alive between them.
const ALLOWANCES_IN_BUDGET: usize = 8;
/// They may always keep this much, which is less than a thread's stack on a desktop.
const MIN_BUDGET: usize = if cfg!(target_os = "none") { 0 } else { 1 << 14 };

pub(super) fn batch(graph: &mut Graph, allowance: usize) {
    let budget = allowance.saturating_mul(ALLOWANCES_IN_BUDGET).max(MIN_BUDGET);
    group_independent_maps(graph, allowance, budget);

    let nodes = core::mem::take(&mut graph.nodes);
    let batch_of = vec![None; graph.values.len()];
    let mut batcher = Batcher { graph, waiting: Vec::new(), batch_of, done: Vec::new() };
    for (position, node) in nodes.into_iter().enumerate() {
        for input in &node.inputs {
            batcher.run_writer_of(input.value);
        }
        if small_program(&node, graph).is_some() {
            batcher.add(node, position);
            batcher.keep_within(budget);
        } else {
            batcher.done.push(node);
        }
    }
    let Batcher { mut done, waiting, .. } = batcher;
    done.extend(waiting.into_iter().map(|batch| batch.node));
    graph.nodes = done;
}

struct Batcher<'g> {
    graph: &'g Graph,
    waiting: Vec<Batch>,
    /// For each value that a batch writes, that batch's `id`.
    batch_of: Vec<Option<usize>>,
    /// The nodes whose order is settled.
    done: Vec<Node>,
}

struct Batch {
    /// The position of its first member.
    id: usize,
    node: Node,
    /// What its inputs take, which they would not if it had run.
    bytes_kept: usize,
}

impl Batcher<'_> {
    /// Ends the wait of the batch that writes `value`, if one does.
    fn run_writer_of(&mut self, value: ValueId) {
        if let Some(id) = self.batch_of[value].take()
            && let Some(index) = self.waiting.iter().position(|batch| batch.id == id)
        {
            self.done.push(self.waiting.remove(index).node);
        }
    }

    /// Puts a small map in a waiting batch, or starts one.
    fn add(&mut self, node: Node, position: usize) {
        let graph = self.graph;
        let bytes_kept = node.inputs.iter().map(|input| graph.computed_bytes(input.value)).sum();
        let joined = self.waiting.iter_mut().position(|batch| batch.take_in(&node, graph));
        let id = joined.map_or(position, |index| self.waiting[index].id);
        for output in &node.outputs {
            self.batch_of[output.value] = Some(id);
        }
        match joined {
            Some(index) => self.waiting[index].bytes_kept += bytes_kept,
            None => self.waiting.push(Batch { id, node, bytes_kept }),
        }
    }

    /// Runs the batches that keep the most alive, until the rest are few and within the `budget`.
    fn keep_within(&mut self, budget: usize) {
        loop {
            let bytes_kept: usize = self.waiting.iter().map(|batch| batch.bytes_kept).sum();
            if self.waiting.len() <= MAX_WAITING && bytes_kept <= budget {
                return;
            }
            // Of equals, this picks the oldest.
            let indices = (0..self.waiting.len()).rev();
            let heaviest = indices.max_by_key(|&index| self.waiting[index].bytes_kept);
            self.done.push(self.waiting.remove(heaviest.expect("a waiting batch")).node);
        }
    }
}

impl Batch {
    /// Adds the operands of `node` if it belongs here, and says whether it did.
    fn take_in(&mut self, node: &Node, graph: &Graph) -> bool {
        let batch = &mut self.node;
        let belongs = batch.outputs.len() < MAX_MEMBERS * node.outputs.len()
            && batch.op() == node.op()
            && graph.device_of(batch) == graph.device_of(node)
            && same_dtypes(&batch.inputs, &node.inputs)
            && same_dtypes(&batch.outputs, &node.outputs);
        if !belongs {
            return false;
        }
        batch.inputs.extend_from_slice(&node.inputs);
        batch.outputs.extend_from_slice(&node.outputs);
        if graph.accepts(batch) {
            return true;
        }
        batch.inputs.truncate(batch.inputs.len() - node.inputs.len());
        batch.outputs.truncate(batch.outputs.len() - node.outputs.len());
        false
    }
}

fn same_dtypes(left: &[View], right: &[View]) -> bool {
    left.iter().zip(right).all(|(left, right)| left.spec.dtype == right.spec.dtype)
}

/// The program of a map that is worth batching.
fn small_program<'n>(node: &'n Node, graph: &Graph) -> Option<&'n Program> {
    let Op::Map(map) = node.op()? else { return None };
    let limit =
        if graph.extensions(node).large_batches { MAX_ELEMENTS_ON_GPU } else { MAX_ELEMENTS };
    let is_small = (1..=limit).contains(&node.outputs[0].spec.layout.numel());
    if is_small && map.counters.is_empty() { Some(&map.program) } else { None }
}

/// Moves each small map that reads no other node, such as a step count or the cast of a weight, up
/// to an earlier one with the same program. Otherwise its reader would end the batch's wait.
fn group_independent_maps(graph: &mut Graph, allowance: usize, budget: usize) {
    /// Where the maps of one program move to.
    struct Destination {
        position: usize,
        /// What the large ones there write, which must stay within the `budget`.
        bytes: usize,
    }

    let mut destinations: BTreeMap<&Program, Destination> = BTreeMap::new();
    let mut positions: Vec<usize> = (0..graph.nodes.len()).collect();
    for (position, node) in graph.nodes.iter().enumerate() {
        let Some(program) = small_program(node, graph) else { continue };
        let output = &node.outputs[0].spec;
        let reads_a_node = node.inputs.iter().any(|input| graph.is_computed(input.value));
        if reads_a_node || output.bytes() > allowance {
            continue;
        }
        let bytes = if output.layout.numel() > MAX_ELEMENTS { output.bytes() } else { 0 };
        let destination = destinations.entry(program).or_insert(Destination { position, bytes: 0 });
        destination.bytes += bytes;
        if destination.bytes > budget {
            *destination = Destination { position, bytes };
        }
        positions[position] = destination.position;
    }

    let mut by_position: Vec<Vec<Node>> = vec![Vec::new(); graph.nodes.len()];
    for (node, position) in graph.nodes.drain(..).zip(positions) {
        by_position[position].push(node);
    }
    graph.nodes.extend(by_position.into_iter().flatten());
}
