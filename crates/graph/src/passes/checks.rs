//! Variables are written after the last check on values, so that a step which fails one has not
//! yet changed any weights.

use alloc::vec;
use alloc::vec::Vec;

use crate::{Graph, Node};

/// Holds back each node that gives a variable its last value, and all that reads it, unless a
/// check needs it. Moving the checks forward instead would bring all their inputs with them.
pub(super) fn delay_writes(graph: &mut Graph) {
    let is_checked = graph.ancestry(graph.checks.iter().map(|check| check.value));
    let serves_a_check = |node: &Node| node.outputs.iter().any(|view| is_checked[view.value]);
    let Some(last_check) = graph.nodes.iter().rposition(serves_a_check) else { return };

    let mut is_delayed = vec![false; graph.values.len()];
    for (_, last) in &graph.writes {
        is_delayed[last.value] = !is_checked[last.value];
    }
    let after_checks = graph.nodes.split_off(last_check + 1);
    let mut held_back = Vec::new();
    for node in core::mem::take(&mut graph.nodes) {
        let mut operands = node.inputs.iter().chain(&node.outputs);
        let waits = operands.any(|view| is_delayed[view.value]) && !serves_a_check(&node);
        for output in &node.outputs {
            is_delayed[output.value] = waits;
        }
        if waits {
            held_back.push(node);
        } else {
            graph.nodes.push(node);
        }
    }
    graph.nodes.extend(held_back);
    graph.nodes.extend(after_checks);
}
