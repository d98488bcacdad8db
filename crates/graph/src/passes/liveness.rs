//! How much memory is alive at each node, by which the passes judge what a move may cost.
//!
//! Sums saturate, since a saved plan can state any size. Such a plan then fails to allocate.

use alloc::vec;
use alloc::vec::Vec;

use crate::Graph;

/// One move may add one part in this many to the peak. Tens of such moves seldom overlap.
const ALLOWANCES_IN_PEAK: usize = 256;
/// Moves of a few scalars, such as an optimiser's bias corrections, are always allowed.
const MIN_ALLOWANCE: usize = 256;

/// The bytes of computed values that are alive around one node.
pub(super) struct LiveBytes {
    pub before: usize,
    /// With the node's outputs, and before any of its inputs is freed.
    pub during: usize,
}

pub(super) fn live_bytes(graph: &Graph) -> Vec<LiveBytes> {
    let last_reads = graph.last_reads();
    let mut freed_after = vec![0usize; graph.nodes.len() + 1];
    let mut by_node = Vec::with_capacity(graph.nodes.len());
    let mut live = 0usize;
    for (position, node) in graph.nodes.iter().enumerate() {
        let before = live;
        for output in &node.outputs {
            let bytes = graph.computed_bytes(output.value);
            let last_use = last_reads[output.value].unwrap_or(position);
            freed_after[last_use] = freed_after[last_use].saturating_add(bytes);
            live = live.saturating_add(bytes);
        }
        by_node.push(LiveBytes { before, during: live });
        live = live.saturating_sub(freed_after[position]);
    }
    by_node
}

fn peak(live: &[LiveBytes]) -> usize {
    live.iter().map(|live| live.during).max().unwrap_or(0)
}

/// The bytes that one move may add to the peak.
pub(super) fn allowance(graph: &Graph) -> usize {
    (peak(&live_bytes(graph)) / ALLOWANCES_IN_PEAK).max(MIN_ALLOWANCE)
}

/// For each position, how many bytes a node there can write, and raise the peak by no more than
/// the allowance.
pub(super) fn headroom(graph: &Graph, allowance: usize) -> Vec<usize> {
    let live = live_bytes(graph);
    let limit = peak(&live).saturating_add(allowance);
    live.iter().map(|live| limit - live.before).collect()
}
