//! Common subexpressions: a kernel that has already run on the same views does not run again,
//! unless its results would have to be kept just for that.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::NEAR;
use crate::{Graph, Node, ValueId};

/// How many earlier readers of the same values a node is compared with. A loop may read one value
/// in thousands of ways, and a twin is nearly always among the latest.
const MAX_COMPARED: usize = 32;

/// A node that has been kept, and that a later one might repeat.
struct Earlier {
    /// Its place among those that are kept.
    index: usize,
    /// Its place in the trace.
    position: usize,
}

pub(super) fn share(graph: &mut Graph, allowance: usize) {
    let mut last_reads = graph.last_reads();
    // What readers now find in place of each value: itself, or the output of an earlier twin.
    let mut renamed: Vec<ValueId> = (0..graph.values.len()).collect();
    let mut by_inputs: BTreeMap<usize, Vec<Earlier>> = BTreeMap::new();
    let mut kept: Vec<Node> = Vec::with_capacity(graph.nodes.len());

    for (position, mut node) in core::mem::take(&mut graph.nodes).into_iter().enumerate() {
        for input in &mut node.inputs {
            input.value = renamed[input.value];
        }
        let is_cheap_to_keep = |earlier: &Earlier| {
            kept[earlier.index].outputs.iter().all(|output| {
                let last_use = last_reads[output.value].unwrap_or(earlier.position);
                last_use + NEAR >= position || output.spec.bytes() <= allowance
            })
        };
        let candidates = by_inputs.entry(hash_of_inputs(&node)).or_default();
        let twin = candidates.iter().rev().take(MAX_COMPARED).find(|earlier| {
            are_twins(&kept[earlier.index], &node, graph) && is_cheap_to_keep(earlier)
        });
        if let Some(twin) = twin {
            for (own, shared) in node.outputs.iter().zip(&kept[twin.index].outputs) {
                renamed[own.value] = shared.value;
                last_reads[shared.value] = last_reads[shared.value].max(last_reads[own.value]);
            }
        } else {
            candidates.push(Earlier { index: kept.len(), position });
            kept.push(node);
        }
    }

    graph.nodes = kept;
    for view in graph.escaping_mut() {
        view.value = renamed[view.value];
    }
}

/// Twins have the same. It takes in offsets, so that the slices of one value are told apart.
fn hash_of_inputs(node: &Node) -> usize {
    const PRIME: usize = 1_000_003;
    let mut hash = 0usize;
    for input in &node.inputs {
        hash = hash.wrapping_mul(PRIME).wrapping_add(input.value);
        hash = hash.wrapping_mul(PRIME).wrapping_add(input.spec.layout.offset);
    }
    hash
}

fn are_twins(earlier: &Node, later: &Node, graph: &Graph) -> bool {
    let earlier_outputs = earlier.outputs.iter().map(|output| &output.spec);
    let later_outputs = later.outputs.iter().map(|output| &output.spec);
    earlier.op().is_some()
        && earlier.inputs == later.inputs
        && earlier.op() == later.op()
        && earlier.recomputed == later.recomputed
        && earlier_outputs.eq(later_outputs)
        && graph.device_of(earlier) == graph.device_of(later)
}
