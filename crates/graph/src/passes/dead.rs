//! Dead code: nodes, results of programs and constants that nothing needs.

use alloc::vec;
use alloc::vec::Vec;

use crate::{Graph, Node, ValueId, ValueSource};

/// Goes from the last node to the first, so that all the readers of a value are seen before its
/// writer.
pub(super) fn remove_nodes(graph: &mut Graph) {
    let mut is_live = vec![false; graph.values.len()];
    for view in graph.escaping() {
        is_live[view.value] = true;
    }
    let mut kept = Vec::with_capacity(graph.nodes.len());
    while let Some(mut node) = graph.nodes.pop() {
        if !node.outputs.iter().any(|output| is_live[output.value]) {
            continue;
        }
        trim(&mut node, |value| is_live[value]);
        for input in &node.inputs {
            is_live[input.value] = true;
        }
        kept.push(node);
    }
    kept.reverse();
    graph.nodes = kept;
}

/// Lets go of the buffer of each unused constant. The value keeps its number, as one that no node
/// computes.
pub(super) fn release_constants(graph: &mut Graph) {
    let uses = graph.use_counts();
    for (value, uses) in graph.values.iter_mut().zip(uses) {
        if uses == 0 && matches!(value.source, ValueSource::Constant(_)) {
            value.source = ValueSource::Computed;
        }
    }
}

/// Drops the dead outputs of a node's program, and then the inputs that it no longer reads.
pub(super) fn trim(node: &mut Node, is_live: impl Fn(ValueId) -> bool) {
    drop_dead_outputs(node, is_live);
    drop_unread_inputs(node);
}

fn drop_dead_outputs(node: &mut Node, is_live: impl Fn(ValueId) -> bool) {
    if node.outputs.iter().all(|output| is_live(output.value)) {
        return;
    }
    let kept: Vec<usize> =
        (0..node.outputs.len()).filter(|&output| is_live(node.outputs[output].value)).collect();
    // A kernel without a program always writes all its outputs.
    let Some(map) = node.map_mut() else { return };
    map.program = map.program.with_outputs(kept);
    node.outputs.retain(|output| is_live(output.value));
}

fn drop_unread_inputs(node: &mut Node) {
    let Some(map) = node.map() else { return };
    // An epilogue's first input is the product, and a reduce takes its shape from its first.
    let must_keep_first = !node.is_map();
    let is_needed = |input: usize| map.program.reads(input) || (input == 0 && must_keep_first);
    if (0..map.program.inputs).all(is_needed) {
        return;
    }
    let kept: Vec<usize> = (0..map.program.inputs).filter(|&input| is_needed(input)).collect();

    // The two factors of a product are together the program's first input.
    let products = usize::from(node.is_product());
    let mut inputs = node.factors().to_vec();
    for &input in &kept[products..] {
        inputs.push(node.elementwise_inputs()[input - products].clone());
    }
    node.inputs = inputs;
    node.map_mut().expect("a program").program.keep_inputs(&kept);
}
