//! Dead code: nodes, and results of programs, that nothing needs.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::Op;

use crate::{Graph, Node, ValueId};

pub(super) fn remove(graph: &mut Graph) {
    let mut live = vec![false; graph.values.len()];
    for view in graph.escaping() {
        live[view.value] = true;
    }
    graph.nodes.reverse();
    graph.nodes.retain_mut(|node| {
        let needed = node.outputs.iter().any(|output| live[output.value]);
        if needed {
            trim(node, |value| live[value]);
            for input in &node.inputs {
                live[input.value] = true;
            }
        }
        needed
    });
    graph.nodes.reverse();
}

/// Drops a program's dead outputs, and then the inputs that it no longer reads.
pub(super) fn trim(node: &mut Node, is_live: impl Fn(ValueId) -> bool) {
    drop_outputs(node, is_live);
    drop_unread_inputs(node);
}

fn drop_outputs(node: &mut Node, is_live: impl Fn(ValueId) -> bool) {
    if node.map().is_none() || node.outputs.iter().all(|output| is_live(output.value)) {
        return;
    }
    let kept: Vec<usize> =
        (0..node.outputs.len()).filter(|&output| is_live(node.outputs[output].value)).collect();
    node.outputs.retain(|output| is_live(output.value));
    let program = &mut node.map_mut().expect("a program").program;
    *program = program.with_outputs(kept);
}

fn drop_unread_inputs(node: &mut Node) {
    let Some(map) = node.map() else { return };
    // An epilogue's first input is the product, and a reduce takes its shape from its first.
    let keeps_first = !matches!(node.op(), Some(Op::Map(_)));
    let is_needed = |&input: &usize| map.program.reads(input) || (input == 0 && keeps_first);
    if (0..map.program.inputs).all(|input| is_needed(&input)) {
        return;
    }
    let kept: Vec<usize> = (0..map.program.inputs).filter(is_needed).collect();
    // The program's first input stands for both factors of a product, which puts the rest one later.
    node.inputs = if node.factors() > 0 {
        let later = kept[1..].iter().map(|&input| &node.inputs[input + 1]);
        node.inputs[..2].iter().chain(later).cloned().collect()
    } else {
        kept.iter().map(|&input| node.inputs[input].clone()).collect()
    };
    node.map_mut().expect("a program").program.keep_inputs(&kept);
}
