//! Common subexpressions: a kernel that has already run on the same views does not run again,
//! unless its results would have to be kept just for that.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::NEAR;
use crate::{Graph, Node, ValueId};

/// How many earlier readers of the same values a node is compared with. A loop may read one value
/// in thousands of ways, and a twin is nearly always among the latest.
const MOST_COMPARED: usize = 32;

pub(super) fn share(graph: &mut Graph, allowance: usize) {
    let mut last_reads = graph.last_reads();
    let mut renamed: Vec<ValueId> = (0..graph.values.len()).collect();
    // By a hash of what they read, the nodes that are kept, each with its position in the trace.
    let mut readers: BTreeMap<usize, Vec<(usize, usize)>> = BTreeMap::new();
    let mut kept: Vec<Node> = Vec::with_capacity(graph.nodes.len());
    for (position, mut node) in core::mem::take(&mut graph.nodes).into_iter().enumerate() {
        for input in &mut node.inputs {
            input.value = renamed[input.value];
        }
        let is_still_here = |twin: &Node, made: usize| {
            twin.outputs.iter().all(|output| {
                let last_use = last_reads[output.value].unwrap_or(made);
                last_use + NEAR >= position || output.spec.bytes() <= allowance
            })
        };
        let earlier = readers.entry(hash_of_inputs(&node)).or_default();
        let twin = earlier.iter().rev().take(MOST_COMPARED).find(|&&(index, made)| {
            are_twins(&kept[index], &node, graph) && is_still_here(&kept[index], made)
        });
        let Some(&(twin, _)) = twin else {
            earlier.push((kept.len(), position));
            kept.push(node);
            continue;
        };
        for (own, shared) in node.outputs.iter().zip(&kept[twin].outputs) {
            renamed[own.value] = shared.value;
            last_reads[shared.value] = last_reads[shared.value].max(last_reads[own.value]);
        }
    }
    graph.nodes = kept;
    for view in graph.escaping_mut() {
        view.value = renamed[view.value];
    }
}

fn hash_of_inputs(node: &Node) -> usize {
    let numbers = node.inputs.iter().flat_map(|input| [input.value, input.spec.layout.offset]);
    numbers.fold(0, |hash, number| hash.wrapping_mul(1_000_003).wrapping_add(number))
}

fn are_twins(earlier: &Node, later: &Node, graph: &Graph) -> bool {
    let outputs = earlier.outputs.iter().map(|output| &output.spec);
    earlier.op().is_some()
        && earlier.inputs == later.inputs
        && earlier.op() == later.op()
        && earlier.recomputed == later.recomputed
        && outputs.eq(later.outputs.iter().map(|output| &output.spec))
        && graph.device_of(earlier) == graph.device_of(later)
}
