//! Variables are written after the last check on values, so that a step which fails one has not
//! yet changed any weights.

use alloc::vec;
use alloc::vec::Vec;

use crate::Graph;

/// Holds back each node that gives a variable its last value, and all that reads it, unless a
/// check needs it. Moving the checks forward instead would bring all their inputs with them.
pub(super) fn delay_writes(graph: &mut Graph) {
    let checked = graph.ancestry(graph.checks.iter().map(|check| check.value));
    let serves_a_check = |node: &crate::Node| node.outputs.iter().any(|view| checked[view.value]);
    let Some(last_check) = graph.nodes.iter().rposition(serves_a_check) else { return };

    let mut late = vec![false; graph.values.len()];
    for (_, written) in &graph.writes {
        late[written.value] = !checked[written.value];
    }
    let rest = graph.nodes.split_off(last_check + 1);
    let mut held_back = Vec::new();
    for node in core::mem::take(&mut graph.nodes) {
        let is_late = node.inputs.iter().chain(&node.outputs).any(|view| late[view.value]);
        let waits = is_late && !serves_a_check(&node);
        for output in &node.outputs {
            late[output.value] = waits;
        }
        if waits { held_back.push(node) } else { graph.nodes.push(node) }
    }
    graph.nodes.extend(held_back.into_iter().chain(rest));
}
