//! A kernel can write over an input only if it is the last to read it. So one that could waits for
//! the other readers: a layer's gradient for its input then takes the place of its activations.

use alloc::vec;

use super::NEAR;
use crate::{Graph, Node, ValueId};

pub(super) fn wait_to_overwrite(graph: &mut Graph) {
    let mut is_state = vec![false; graph.values.len()];
    for (_, last) in &graph.writes {
        is_state[last.value] = true;
    }
    let mut reads_left = graph.use_counts();
    for position in 0..graph.nodes.len() {
        if let Some(value) = worth_overwriting(graph, &graph.nodes[position])
            && let Some(wait) =
                wait_for(&graph.nodes[position..], value, reads_left[value], &is_state)
        {
            graph.nodes[position..=position + wait].rotate_left(1);
        }
        for input in &graph.nodes[position].inputs {
            reads_left[input.value] -= 1;
        }
    }
}

/// The input whose place `node` could take, if it outweighs the others, which waiting keeps alive.
fn worth_overwriting(graph: &Graph, node: &Node) -> Option<ValueId> {
    let all_bytes: usize = node.inputs.iter().map(|input| graph.computed_bytes(input.value)).sum();
    let output = &node.outputs[0].spec;
    let allowed = node.op()?.overwritable(0, node.inputs.len());
    let input = node.inputs[allowed].iter().find(|input| {
        input.spec.dtype == output.dtype
            && input.spec.layout.matches(&output.layout)
            && 2 * graph.computed_bytes(input.value) > all_bytes
    })?;
    Some(input.value)
}

/// How many nodes the first of `nodes` must let pass to make the last of the `reads` of `value`,
/// if it needs to wait and can.
fn wait_for(nodes: &[Node], value: ValueId, reads: usize, is_state: &[bool]) -> Option<usize> {
    let (waiting, later) = nodes.split_first()?;
    let mut other_reads = reads - waiting.reads_of(value);
    if other_reads == 0 {
        return None;
    }
    for (index, node) in later.iter().enumerate().take(NEAR) {
        let needs_its_result = waiting.outputs.iter().any(|output| node.reads(output.value));
        // A variable that is read after its write would need a copy.
        let writes_state = node.outputs.iter().any(|output| is_state[output.value]);
        if needs_its_result || writes_state {
            return None;
        }
        other_reads -= node.reads_of(value);
        if other_reads == 0 {
            return Some(index + 1);
        }
    }
    None
}
