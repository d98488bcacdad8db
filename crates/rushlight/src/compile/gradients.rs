//! Where a compiled function meets the graph of gradients outside it. A plan keeps nothing for a
//! later backward pass, and its own passes start afresh at its arguments. Neither may go unnoticed.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::trace::with_trace;
use crate::Tensor;
use crate::autograd::{Edge, Moment, Node, Role, nodes_behind, record_edges};
use crate::error::bail;

/// Nodes by address. Holding them keeps the addresses from being used again.
type Nodes = BTreeMap<usize, Arc<Node>>;

/// What the backward passes in a trace did with leaves, and with nodes older than the trace.
pub(crate) struct Walks {
    start: Moment,
    reached: Nodes,
    /// Those whose gradients the function looked for.
    sources: Nodes,
    /// Whether it looked for any gradient at all.
    has_looked: bool,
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

/// Notes that the gradient at `edge` was looked for, if a function is being traced.
pub(crate) fn note_source(edge: &Edge) {
    with_trace(|trace| {
        trace.walks.has_looked = true;
        if trace.walks.concerns(&edge.node) {
            trace.walks.sources.insert(edge.node.address(), edge.node.clone());
        }
    });
}

pub(crate) struct Links {
    walks: Walks,
    /// For each argument, whether a backward pass reached it.
    reached: Vec<bool>,
    /// For each argument, whether its gradient was looked for.
    wanted: Vec<bool>,
    /// The results that gradients could have flowed back from.
    tracked: Vec<usize>,
    /// Where they would have flowed to, besides the arguments.
    captured: Vec<Edge>,
}

impl Links {
    pub fn new(walks: Walks, stand_ins: &[Tensor], results: &[Tensor]) -> Self {
        let among = |nodes: &Nodes| {
            let is_there = |edge: &Edge| nodes.contains_key(&edge.node.address());
            stand_ins.iter().map(|stand_in| stand_in.edge().is_some_and(is_there)).collect()
        };
        let is_tracked = |&i: &usize| results[i].edge().is_some_and(|edge| !edge.node.is_spent());
        let tracked: Vec<_> = (0..results.len()).filter(is_tracked).collect();
        let captured = walks.start.edges_back(tracked.iter().filter_map(|&i| results[i].edge()));
        Self {
            reached: among(&walks.reached),
            wanted: among(&walks.sources),
            walks,
            tracked,
            captured,
        }
    }

    /// Whether a gradient that the function takes has a part that flows through where `arguments`
    /// came from, or between two of them. The trace took each to be a leaf of its own.
    pub fn pass_through(&self, arguments: &[Tensor]) -> bool {
        let edges = || arguments.iter().enumerate().filter_map(|(i, x)| Some((i, x.edge()?)));
        let is_reached_otherwise = |(i, edge): (usize, &Edge)| {
            self.wanted[i] && self.walks.reached.contains_key(&edge.node.address())
        };
        let leads_to_a_source = |(i, edge): (usize, &Edge)| {
            if !self.reached[i] {
                return false;
            }
            let others = edges().filter(|&(other, _)| other != i && self.wanted[other]);
            let others: BTreeSet<_> = others.map(|(_, edge)| edge.node.address()).collect();
            let mut behind = nodes_behind([edge], |_| false).into_iter().map(Node::address);
            behind.any(|node| self.walks.sources.contains_key(&node) || others.contains(&node))
        };
        edges().any(is_reached_otherwise) || edges().any(leads_to_a_source)
    }

    /// Whether the function took a backward pass, and looked at none of its gradients.
    pub fn drops_gradients(&self) -> bool {
        !self.walks.reached.is_empty() && !self.walks.has_looked
    }

    /// Makes a backward pass that comes to these `results` fail, where it would get zeros.
    pub fn refuse_backward(&self, arguments: &[Tensor], results: &mut [Tensor]) {
        for &result in &self.tracked {
            let edges = arguments.iter().map(|argument| argument.edge().cloned());
            let edges = edges.chain(self.captured.iter().cloned().map(Some)).collect();
            record_edges(edges, &mut results[result..=result], |_| {
                bail!(
                    Compile,
                    "gradients cannot flow back into a compiled function; call `backward` inside it, or `detach` its result"
                )
            });
        }
    }
}
