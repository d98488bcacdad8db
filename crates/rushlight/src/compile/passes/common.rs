//! Common subexpressions: a kernel that has already run on the same views does not run again.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::compile::graph::{Graph, Node, ValueId, View};

pub(super) fn share(graph: &mut Graph) {
    let mut renamed: Vec<ValueId> = (0..graph.values.len()).collect();
    let mut readers: BTreeMap<Vec<View>, Vec<usize>> = BTreeMap::new();
    let mut kept: Vec<Node> = Vec::new();
    for mut node in core::mem::take(&mut graph.nodes) {
        node.inputs.iter_mut().for_each(|input| input.value = renamed[input.value]);
        let earlier = readers.entry(node.inputs.clone()).or_default();
        let same = |other: &&Node| {
            let specs = other.outputs.iter().map(|output| &output.spec);
            other.op == node.op
                && other.recomputed == node.recomputed
                && specs.eq(node.outputs.iter().map(|output| &output.spec))
                && graph.device_of(other) == graph.device_of(&node)
        };
        if let Some(twin) = earlier.iter().map(|&position| &kept[position]).find(same) {
            for (own, shared) in node.outputs.iter().zip(&twin.outputs) {
                renamed[own.value] = shared.value;
            }
        } else {
            earlier.push(kept.len());
            kept.push(node);
        }
    }
    graph.nodes = kept;
    graph.escaping_mut().for_each(|view| view.value = renamed[view.value]);
}
