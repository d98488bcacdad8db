//! Dead code: nodes, and results of programs, that nothing needs.

use alloc::vec::Vec;

use rushlight_kernel::Op;

use crate::compile::graph::{Graph, Node};

pub(super) fn remove(graph: &mut Graph) {
    let mut live = alloc::vec![false; graph.values.len()];
    graph.escaping().for_each(|view| live[view.value] = true);
    graph.nodes.reverse();
    graph.nodes.retain_mut(|node| {
        let needed = node.outputs.iter().any(|output| live[output.value]);
        if needed {
            trim(node, |value| live[value]);
            node.inputs.iter().for_each(|input| live[input.value] = true);
        }
        needed
    });
    graph.nodes.reverse();
}

/// Drops a program's dead outputs, and then the inputs that it no longer reads.
pub(super) fn trim(node: &mut Node, is_live: impl Fn(usize) -> bool) {
    let Some(map) = node.map() else { return };
    let outputs = 0..node.outputs.len();
    let mut program = map.program.with_outputs(outputs.filter(|&o| is_live(node.outputs[o].value)));
    node.outputs.retain(|output| is_live(output.value));

    // An epilogue's first input is the product, and a reduce takes its shape from its first.
    let keeps_first = !matches!(node.op, Op::Map(_));
    let needed = |&input: &usize| program.reads(input) || (input == 0 && keeps_first);
    let kept: Vec<usize> = (0..program.inputs).filter(needed).collect();
    program.keep_inputs(&kept);
    let shift = node.factors() / 2;
    let mut position = 0..;
    node.inputs.retain(|_| {
        position.next().is_some_and(|i: usize| kept.contains(&i.saturating_sub(shift)))
    });
    node.map_mut().expect("a program").program = program;
}
