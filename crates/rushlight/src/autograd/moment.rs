//! Telling the nodes that a function made from those that it captured, by when they were made.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering};

use super::{Edge, Node, nodes_behind};

/// A point in time, which tells the nodes made before it from those made since, on any thread.
#[derive(Clone, Copy)]
pub(crate) struct Moment(usize);

static CLOCK: AtomicUsize = AtomicUsize::new(0);

impl Moment {
    pub fn now() -> Self {
        Self(CLOCK.fetch_add(1, Ordering::Relaxed).wrapping_add(1))
    }

    /// The time to give a new node. It leaves the clock alone, so threads do not contend for it.
    pub(super) fn latest() -> Self {
        Self(CLOCK.load(Ordering::Relaxed))
    }

    /// Whether `node` was made before this moment. On a 32-bit chip, the clock may have wrapped.
    pub fn follows(self, node: &Node) -> bool {
        (self.0.wrapping_sub(node.made.0) as isize) > 0
    }

    /// The edges by which the graph behind `roots` leads to variables, and to older nodes.
    pub fn edges_back<'a>(self, roots: impl Iterator<Item = &'a Edge> + Clone) -> Vec<Edge> {
        let is_outside = |node: &Arc<Node>| self.follows(node) || node.role.is_variable();
        let mut inside = nodes_behind(roots.clone(), is_outside);
        inside.retain(|node| !is_outside(node));

        let mut seen = BTreeSet::new();
        let mut edges = Vec::new();
        for edge in roots.chain(inside.into_iter().flat_map(|node| node.inputs.iter().flatten())) {
            if is_outside(&edge.node) && seen.insert(edge.id()) {
                edges.push(edge.clone());
            }
        }
        edges
    }

    /// For each of `edges`, whether a backward pass has freed any of the graph behind it that was
    /// made since this moment.
    pub fn freed_behind(self, edges: &[&Edge]) -> Vec<bool> {
        let unspent = edges.iter().copied().filter(|edge| !edge.node.is_spent());
        let mut freed = BTreeSet::new();
        for node in nodes_behind(unspent, |node| self.follows(node) || node.is_spent()) {
            let mut behind = node.inputs.iter().flatten();
            let leads_to_freed = behind.any(|edge| freed.contains(&edge.node.address()));
            if !self.follows(node) && (node.is_spent() || leads_to_freed) {
                freed.insert(node.address());
            }
        }
        let is_freed = |edge: &&Edge| edge.node.is_spent() || freed.contains(&edge.node.address());
        edges.iter().map(is_freed).collect()
    }
}
