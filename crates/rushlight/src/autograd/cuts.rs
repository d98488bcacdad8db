//! Where the graph was cut by storing a computed tensor in a variable.
//!
//! A variable keeps values and no history, or a running total of losses would keep every step's
//! graph. Mostly that is what is meant. But if the next backward pass comes through the variable,
//! the gradients of whatever its value was computed from are incomplete, and asking for one of
//! those is an error.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use super::{Edge, Node, Role, is_grad_enabled, nodes_behind};
use crate::context::{self, Site};
use crate::{Error, ErrorKind, Tensor};

/// This thread's cuts since its last backward pass, by the address of a leaf that leads to each.
pub(crate) type Cuts = BTreeMap<usize, Cut>;

pub(crate) struct Cut {
    /// Keeps the address from being used again.
    leaf: Weak<Node>,
    /// The leaf to use while the variable takes no gradient of its own.
    marker: Option<Edge>,
    /// The leaves that gradients would have gone on to.
    leaves: Vec<Edge>,
    site: Option<Site>,
}

/// Notes that the variable with this `leaf` now holds the values of `value`.
pub(crate) fn note(leaf: &Edge, value: &Tensor) {
    let leaves = match value.edge() {
        Some(edge) if is_grad_enabled() => leaves_cut_off(leaf, edge),
        _ => Vec::new(),
    };
    let address = leaf.id().0;
    if leaves.is_empty() {
        context::with(|context| context.cuts.remove(&address));
        return;
    }
    let (marker, site) = (Node::leaf(value, Role::Buffer), context::site());
    let cut = |leaf: &Edge, marker| {
        (
            leaf.id().0,
            Cut { leaf: Arc::downgrade(&leaf.node), marker, leaves: leaves.clone(), site },
        )
    };
    let both = [cut(&marker, None), cut(leaf, Some(marker.clone()))];
    context::with(|context| {
        context.cuts.retain(|_, cut| cut.leaf.strong_count() > 0);
        context.cuts.extend(both);
    });
}

fn leaves_cut_off(own: &Edge, value: &Edge) -> Vec<Edge> {
    // Copying one variable into another, as into a target network, is never meant to tie them.
    if value.node.role.is_variable() {
        return Vec::new();
    }
    let nodes = nodes_behind([value], |_| false);
    // A backward pass has already been through this history, and there can be no second.
    if nodes.iter().any(|node| node.is_spent()) {
        return Vec::new();
    }
    // A step by hand, such as `w - lr · gradient`, makes a new starting point. But a gradient
    // that was itself recorded is there to be differentiated.
    let second_order = nodes.iter().any(|node| node.site.is_some_and(|site| site.backward));
    let mut leaves = BTreeMap::new();
    for node in nodes.into_iter().filter(|node| node.role != Role::Op) {
        let leaf = Edge { node: node.clone(), output: 0 };
        context::with(|context| {
            // Only parameters are carried along, so that a running total's list does not grow.
            let earlier = context.cuts.get(&leaf.id().0).into_iter().flat_map(|cut| &cut.leaves);
            let parameters = earlier.filter(|leaf| leaf.node.role == Role::Parameter);
            leaves.extend(parameters.map(|leaf| (leaf.id(), leaf.clone())));
        });
        if node.role != Role::Buffer && (second_order || !own.leads_to(node)) {
            leaves.insert(leaf.id(), leaf);
        }
    }
    leaves.into_values().collect()
}

/// What tells a backward pass that it has come to a cut in the variable with this `leaf`, though
/// that is a buffer or is frozen.
pub(crate) fn marker(leaf: &Edge) -> Option<Edge> {
    context::with(|context| context.cuts.get(&leaf.id().0)?.marker.clone())
}

/// The leaves whose gradients a walk through `nodes` cannot complete, each with the reason.
pub(super) fn unreachable_from(nodes: &[&Arc<Node>]) -> BTreeMap<(usize, usize), (Edge, Error)> {
    let mut unreachable = BTreeMap::new();
    context::with(|context| {
        if context.cuts.is_empty() {
            return;
        }
        for cut in nodes.iter().filter_map(|node| context.cuts.get(&(Arc::as_ptr(node) as usize))) {
            let message = "a gradient would have to flow back through this variable, which keeps \
                           only values; to compute with other weights use `nn::functional_call`, \
                           and to stop gradients here, `detach` the tensor first";
            let error = Error::at(cut.site, ErrorKind::Gradient, message.into());
            unreachable
                .extend(cut.leaves.iter().map(|leaf| (leaf.id(), (leaf.clone(), error.clone()))));
        }
    });
    unreachable
}

/// Ends a step: what variables hold now is where the next one starts.
pub(super) fn forget() {
    drop(context::with(|context| core::mem::take(&mut context.cuts)));
}
