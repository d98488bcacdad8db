//! Checks on values go first, so that a step which fails one has not yet changed any weights.

use alloc::vec::Vec;

use crate::compile::graph::Graph;

/// Moves the checks, and all that they need, ahead of the other nodes.
pub(super) fn hoist(graph: &mut Graph) {
    let mut needed = alloc::vec![false; graph.values.len()];
    graph.checks.iter().for_each(|check| needed[check.value] = true);
    let (mut early, mut late) = (Vec::new(), Vec::new());
    for node in graph.nodes.drain(..).rev() {
        if node.outputs.iter().any(|output| needed[output.value]) {
            node.inputs.iter().for_each(|input| needed[input.value] = true);
            early.push(node);
        } else {
            late.push(node);
        }
    }
    graph.nodes = late.into_iter().chain(early).rev().collect();
}
