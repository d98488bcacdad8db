//! Putting nodes in an order that can run. The standard asks for one, but graphs that have been
//! edited often lack it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use rushlight::Result;

use crate::error::{bail, ensure};
use crate::proto::Node;

/// The nodes, each after those that it reads and otherwise as they were.
pub(super) fn sorted(nodes: &[Node]) -> Result<Vec<&Node>> {
    let mut makers = HashMap::new();
    for (at, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(makers.insert(&**name, at).is_none(), Format, "two nodes make {name:?}");
        }
    }
    let mut readers = vec![Vec::new(); nodes.len()];
    let mut waits = vec![0; nodes.len()];
    for (at, node) in nodes.iter().enumerate() {
        for &maker in reads(node).into_iter().filter_map(|name| makers.get(name)) {
            readers[maker].push(at);
            waits[at] += 1;
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&at| waits[at] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse(at)) = ready.pop() {
        order.push(&nodes[at]);
        for &reader in &readers[at] {
            waits[reader] -= 1;
            if waits[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }
    match waits.iter().position(|&count| count > 0) {
        Some(at) => {
            bail!(Format, "the graph has a cycle, so {:?} can never be made", nodes[at].output)
        }
        None => Ok(order),
    }
}

/// A node's inputs, and the names that its graphs use but do not define.
fn reads(node: &Node) -> Vec<&str> {
    let mut names: Vec<&str> = node.input.iter().map(String::as_str).collect();
    for graph in node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()) {
        let given = graph.input.iter().map(|input| &input.name);
        let stored = graph.initializer.iter().map(|tensor| &tensor.name);
        let made = graph.node.iter().flat_map(|node| &node.output);
        let own: std::collections::HashSet<&str> =
            given.chain(stored).chain(made).map(String::as_str).collect();
        let used = graph
            .node
            .iter()
            .flat_map(reads)
            .chain(graph.output.iter().map(|output| &*output.name));
        names.extend(used.filter(|name| !own.contains(name)));
    }
    names
}
