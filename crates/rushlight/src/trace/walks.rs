//! What the backward passes in a trace did with leaves, and with nodes older than the trace.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use super::with_trace;
use crate::autograd::{Edge, Moment, Node, Role};

/// Nodes by address. Holding them keeps the addresses from being used again.
type Nodes = BTreeMap<usize, Arc<Node>>;

pub(crate) struct Walks {
    pub start: Moment,
    pub reached: Nodes,
    /// Those whose gradients the function looked for.
    pub sources: Nodes,
    /// Whether it looked for any gradient at all.
    pub has_looked: bool,
}

impl Default for Walks {
    fn default() -> Self {
        Self {
            start: Moment::now(),
            reached: Nodes::new(),
            sources: Nodes::new(),
            has_looked: false,
        }
    }
}

impl Walks {
    fn concerns(&self, node: &Node) -> bool {
        node.role != Role::Op || self.start.follows(node)
    }
}

/// Notes that a backward pass reached `nodes`, if a function is being traced.
pub(crate) fn note_walk(nodes: &[&Arc<Node>]) {
    with_trace(|trace| {
        for &node in nodes {
            if trace.walks.concerns(node) {
                trace.walks.reached.insert(node.address(), node.clone());
            }
        }
    });
}

/// Notes that a gradient was read on its way, if a function is being traced.
pub(crate) fn note_look() {
    with_trace(|trace| trace.walks.has_looked = true);
}

/// Notes that the gradient at `edge` was looked for, if a function is being traced.
pub(crate) fn note_source(edge: &Edge) {
    with_trace(|trace| {
        trace.walks.has_looked = true;
        if trace.walks.concerns(&edge.node) {
            trace.walks.sources.insert(edge.node.address(), edge.node.clone());
        }
    });
}
