//! Gradients that a compiled function takes itself. Its backward passes start afresh at its
//! arguments, and where that is not what eager mode would do, it must not go unnoticed.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Flat;
use super::flat::Token;
use crate::Tensor;
use crate::autograd::{Edge, Node, nodes_behind};
use crate::trace::Walks;

pub(crate) struct Links {
    walks: Walks,
    /// What became of each argument.
    arguments: Vec<Link>,
    /// The number of each argument whose gradient is returned, by the leaf that stood in for it.
    returned: BTreeMap<(usize, usize), usize>,
}

struct Link {
    /// Whether a backward pass reached it.
    reached: bool,
    /// Whether its gradient was looked for.
    wanted: bool,
}

impl Links {
    pub fn new(walks: Walks, stand_ins: &[Tensor], results: &Flat) -> Self {
        let link = |stand_in: &Tensor| {
            let address = stand_in.edge().map(|edge| edge.node.address());
            Link {
                reached: address.is_some_and(|node| walks.reached.contains_key(&node)),
                wanted: address.is_some_and(|node| walks.sources.contains_key(&node)),
            }
        };
        let mut sources = BTreeSet::new();
        for token in &results.tokens {
            if let Token::Gradients(outline) = token {
                sources.extend(outline.sources.iter().map(Edge::id));
            }
        }
        let leaves = stand_ins.iter().enumerate().filter_map(|(i, x)| Some((x.edge()?.id(), i)));
        let returned = leaves.filter(|(leaf, _)| sources.contains(leaf)).collect();
        Self { arguments: stand_ins.iter().map(link).collect(), returned, walks }
    }

    /// Whether a gradient that the function takes has a part that flows through where `arguments`
    /// came from, or between two of them. The trace took each to be a leaf of its own.
    pub fn pass_through(&self, arguments: &[Tensor]) -> bool {
        let edges = || arguments.iter().enumerate().filter_map(|(i, x)| Some((i, x.edge()?)));
        let is_reached_otherwise = |(i, edge): (usize, &Edge)| {
            self.arguments[i].wanted && self.walks.reached.contains_key(&edge.node.address())
        };
        // Eager mode would return the gradients of whatever such an argument came from.
        let has_history = |&i: &usize| arguments[i].edge().is_some_and(|edge| !edge.node.is_leaf());
        edges().any(is_reached_otherwise)
            || self.lead_to_a_source(edges())
            || self.returned.values().any(has_history)
    }

    /// Whether an argument that a backward pass reached is, or comes from, something else whose
    /// gradient was looked for.
    fn lead_to_a_source<'a>(&self, edges: impl Iterator<Item = (usize, &'a Edge)> + Clone) -> bool {
        let mut wanted: BTreeMap<usize, usize> = BTreeMap::new();
        for (_, edge) in edges.clone().filter(|&(i, _)| self.arguments[i].wanted) {
            *wanted.entry(edge.node.address()).or_default() += 1;
        }
        let is_source = |node: &Arc<Node>, own: bool| {
            self.walks.sources.contains_key(&node.address())
                || wanted.get(&node.address()).is_some_and(|&count| count > usize::from(own))
        };
        let reached = edges.filter(|&(i, _)| self.arguments[i].reached);
        let earlier = reached.clone().flat_map(|(_, edge)| edge.node.inputs.iter().flatten());
        reached.into_iter().any(|(i, edge)| is_source(&edge.node, self.arguments[i].wanted))
            || nodes_behind(earlier, |_| false).into_iter().any(|node| is_source(node, false))
    }

    /// Whether the function took a backward pass, and looked at none of its gradients.
    pub fn drops_gradients(&self) -> bool {
        !self.walks.reached.is_empty() && !self.walks.has_looked
    }

    /// The `results`, with any gradients of stand-ins made those of the caller's `arguments`.
    pub fn hand_over(&self, mut results: Flat, arguments: &[Tensor]) -> Flat {
        if self.returned.is_empty() {
            return results;
        }
        for token in &mut results.tokens {
            let Token::Gradients(outline) = token else { continue };
            for source in &mut Arc::make_mut(outline).sources {
                if let Some(edge) =
                    self.returned.get(&source.id()).and_then(|&i| arguments[i].edge())
                {
                    *source = edge.clone();
                }
            }
        }
        results
    }
}
