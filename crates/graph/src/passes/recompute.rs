//! Rematerialisation: a large activation or norm is not kept for the backward pass, if what it was
//! made from is kept anyway. It is made again just before it is needed, which costs one pass over
//! memory and leaves it in the cache.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::{Named, Op};

use super::NEAR;
use super::liveness::live_bytes;
use crate::{Graph, Node, ValueId};

/// A plan with a lower peak of memory is not worth any time.
const MIN_PEAK: usize = 64 << 20;
/// Smaller values stay in a cache until they are needed, and add little to a process's memory.
const MIN_BYTES: usize = 1 << 20;
/// An input under this size, such as a norm's weight, may be kept longer for the purpose.
const SMALL_INPUT: usize = MIN_BYTES / 16;

pub(super) fn recompute(graph: &mut Graph) {
    let live = live_bytes(graph);
    let Some(peak) = (0..live.len()).max_by_key(|&position| live[position].during) else { return };
    if live[peak].during < MIN_PEAK {
        return;
    }
    let writers = choose_values(graph, peak);
    let traced = core::mem::take(&mut graph.nodes);
    graph.nodes.extend_from_slice(&traced[..=peak]);

    // After the peak, the first reader of a chosen value has it made again, and all read that.
    let mut remade: Vec<Option<ValueId>> = vec![None; writers.len()];
    for node in &traced[peak + 1..] {
        let mut node = node.clone();
        for input in &mut node.inputs {
            let Some(writer) = writers[input.value] else { continue };
            let again = remade[input.value].get_or_insert_with(|| repeat(graph, &traced[writer]));
            input.value = *again;
        }
        graph.nodes.push(node);
    }
}

/// For each value that should be made again after the `peak`, the position of its writer.
fn choose_values(graph: &Graph, peak: usize) -> Vec<Option<usize>> {
    let last_reads = graph.last_reads();
    let next_reads = next_reads(graph, peak);
    let mut writers = vec![None; graph.values.len()];
    for (position, node) in graph.nodes[..peak].iter().enumerate() {
        let value = node.outputs[0].value;
        let Some(next_read) = next_reads[value] else { continue };
        let is_still_there = |input: ValueId| {
            let is_kept_anyway = graph.is_computed(input)
                && last_reads[input] >= Some(next_read)
                && writers[input].is_none();
            is_kept_anyway || graph.values[input].spec.bytes() < SMALL_INPUT
        };
        if is_cheap(graph, node)
            && graph.computed_bytes(value) >= MIN_BYTES
            && next_read > peak + NEAR
            && node.inputs.iter().all(|input| is_still_there(input.value))
        {
            writers[value] = Some(position);
        }
    }
    writers
}

/// For each value, its first reader from the `peak` on. One that escapes must be kept, and has none.
fn next_reads(graph: &Graph, peak: usize) -> Vec<Option<usize>> {
    let mut next_reads = vec![None; graph.values.len()];
    for position in (peak..graph.nodes.len()).rev() {
        for input in &graph.nodes[position].inputs {
            next_reads[input.value] = Some(position);
        }
    }
    for view in graph.escaping() {
        next_reads[view.value] = None;
    }
    next_reads
}

/// Whether a node is one pass over memory on the CPU. On a GPU the products are so much quicker
/// that another pass would show.
fn is_cheap(graph: &Graph, node: &Node) -> bool {
    let is_one_pass = match node.op() {
        // Those with counters draw random numbers, which takes several passes' time.
        Some(Op::Map(map)) => map.counters.is_empty() && node.outputs.len() == 1,
        Some(Op::Named(Named::Row(_))) => true,
        _ => false,
    };
    is_one_pass && graph.device_of(node).0.name() == "cpu"
}

/// Adds a copy of `node` with outputs of its own, and returns the first of them.
fn repeat(graph: &mut Graph, node: &Node) -> ValueId {
    let mut copy = Node { recomputed: true, ..node.clone() };
    for output in &mut copy.outputs {
        graph.values.push(graph.values[output.value].clone());
        output.value = graph.values.len() - 1;
    }
    let first = copy.outputs[0].value;
    graph.nodes.push(copy);
    first
}
