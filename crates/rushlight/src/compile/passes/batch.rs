//! Batching: small maps that run one program, such as the updates of a model's biases, become one
//! launch. Each waits until its result is needed, and others join it meanwhile.

use alloc::vec::Vec;

use rushlight_kernel::Op;

use crate::compile::graph::{Graph, Node, Source, View};

/// A larger map takes longer than its launch.
const MAX_ELEMENTS: usize = 1 << 14;
const MAX_MEMBERS: usize = 32;

pub(super) fn batch(graph: &mut Graph) {
    let nodes = core::mem::take(&mut graph.nodes);
    let (mut done, mut waiting) = (Vec::new(), Vec::<Node>::new());
    for node in gather_independent(nodes, graph) {
        let feeds = |batch: &mut Node| {
            batch.outputs.iter().any(|o| node.inputs.iter().any(|i| i.value == o.value))
        };
        done.extend(waiting.extract_if(.., feeds));
        if !is_small(&node) {
            done.push(node);
        } else if !waiting.iter_mut().any(|batch| join(batch, &node, graph)) {
            waiting.push(node);
        }
    }
    done.append(&mut waiting);
    graph.nodes = done;
}

fn is_small(node: &Node) -> bool {
    matches!(&node.op, Op::Map(map) if map.counters.is_empty())
        && (1..=MAX_ELEMENTS).contains(&node.outputs[0].spec.layout.numel())
}

/// Moves each small map that reads no other node, such as a step count, up to its first twin.
fn gather_independent(nodes: Vec<Node>, graph: &Graph) -> Vec<Node> {
    let computed = |view: &View| matches!(graph.values[view.value].source, Source::Computed);
    let (mut runs, mut firsts) = (Vec::<Vec<Node>>::new(), Vec::<usize>::new());
    for node in nodes {
        if is_small(&node) && !node.inputs.iter().any(computed) {
            if let Some(&first) = firsts.iter().find(|&&first| runs[first][0].op == node.op) {
                runs[first].push(node);
                continue;
            }
            firsts.push(runs.len());
        }
        runs.push(alloc::vec![node]);
    }
    runs.into_iter().flatten().collect()
}

/// Adds `node` to `batch`, if it belongs there.
fn join(batch: &mut Node, node: &Node, graph: &Graph) -> bool {
    let alike = |a: &[View], b: &[View]| a.iter().zip(b).all(|(a, b)| a.spec.dtype == b.spec.dtype);
    if batch.op != node.op
        || batch.outputs.len() >= MAX_MEMBERS * node.outputs.len()
        || graph.device_of(batch) != graph.device_of(node)
        || !(alike(&batch.inputs, &node.inputs) && alike(&batch.outputs, &node.outputs))
    {
        return false;
    }
    let mut grown = batch.clone();
    grown.inputs.extend_from_slice(&node.inputs);
    grown.outputs.extend_from_slice(&node.outputs);
    graph.accepts(&grown).then(|| *batch = grown).is_some()
}
