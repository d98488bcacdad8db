//! Fusion: which nodes to merge, and where the merged node goes. Maps join each other, the
//! reduce after them, and the epilogue of a matrix product or convolution.

use alloc::vec::Vec;

use super::merge::merge;
use crate::compile::graph::{Graph, Node};

/// The nodes placed so far, in an order that can run. A merge leaves a gap.
struct Schedule {
    nodes: Vec<Option<Node>>,
    /// For each value, the position of the node that writes it.
    writers: Vec<Option<usize>>,
    uses: Vec<usize>,
}

pub(super) fn fuse(graph: &mut Graph) {
    let writers = alloc::vec![None; graph.values.len()];
    let mut schedule = Schedule { nodes: Vec::new(), writers, uses: graph.use_counts() };
    for node in core::mem::take(&mut graph.nodes) {
        let mut position = schedule.nodes.len();
        schedule.nodes.push(None);
        schedule.put(position, node);
        while let Some(moved) = schedule.absorb_a_producer(position, graph) {
            position = moved;
        }
    }
    graph.nodes = schedule.nodes.into_iter().flatten().collect();
}

impl Schedule {
    fn put(&mut self, position: usize, node: Node) {
        node.outputs.iter().for_each(|output| self.writers[output.value] = Some(position));
        self.nodes[position] = Some(node);
    }

    fn producers(&self, node: &Node) -> impl Iterator<Item = usize> {
        node.inputs.iter().filter_map(|input| self.writers[input.value])
    }

    /// Merges the node at `end` with one that it reads, and returns the result's position.
    fn absorb_a_producer(&mut self, end: usize, graph: &Graph) -> Option<usize> {
        let consumer = self.nodes[end].as_ref().filter(|node| node.map().is_some())?;
        let mut candidates: Vec<usize> = self.producers(consumer).collect();
        candidates.sort_unstable();
        candidates.dedup();
        // The latest first: its result is the likeliest to be in cache, and the least must move.
        let (start, before, merged) = candidates.into_iter().rev().find_map(|start| {
            let producer = self.nodes[start].as_ref()?;
            let merged =
                merge(producer, consumer, &self.uses).filter(|node| graph.accepts(node))?;
            Some((start, self.ancestors_between(start, end)?, merged))
        })?;

        for replaced in [start, end] {
            let node = self.nodes[replaced].take().expect("a merged node");
            node.inputs.iter().for_each(|input| self.uses[input.value] -= 1);
        }
        merged.inputs.iter().for_each(|input| self.uses[input.value] += 1);
        if before.is_empty() {
            self.put(start, merged);
            return Some(start);
        }
        // What the consumer needs goes first, then the merged node, then all else between them.
        let mut order: Vec<Node> = before.iter().filter_map(|&at| self.nodes[at].take()).collect();
        order.push(merged);
        order.extend(self.nodes[start..end].iter_mut().filter_map(Option::take));
        order.into_iter().zip(start..).for_each(|(node, position)| self.put(position, node));
        Some(start + before.len())
    }

    /// The nodes after `start` that the node at `end` depends on, in order; or `None` if one of
    /// them depends on `start`, so that merging the two would make a cycle.
    fn ancestors_between(&self, start: usize, end: usize) -> Option<Vec<usize>> {
        let mut found = alloc::collections::BTreeSet::new();
        let mut stack = alloc::vec![end];
        while let Some(position) = stack.pop() {
            for producer in self.producers(self.nodes[position].as_ref()?) {
                if producer == start && position != end {
                    return None;
                } else if producer > start && found.insert(producer) {
                    stack.push(producer);
                }
            }
        }
        Some(found.into_iter().collect())
    }
}
