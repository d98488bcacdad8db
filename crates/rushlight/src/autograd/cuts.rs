//! Where the graph was cut by storing a computed tensor in a variable.
//!
//! A variable keeps values and no history, or a running total of losses would keep every step's
//! graph. Mostly that is what is meant. But if a backward pass comes through the variable, the
//! gradients of whatever its value was computed from are incomplete, and asking for one of those
//! is an error. The first pass that frees a graph with either of them in it ends the cut.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use super::engine::{Found, Targets};
use super::{Edge, EdgeId, Moment, Node, Role, Walk, is_grad_enabled, nodes_behind};
use crate::context::{self, Ambient, Site, ambient};
use crate::tensor::Data;
use crate::{Device, Error, ErrorKind, Result, Tensor};

/// How many earlier cuts a new one takes over from. Each layer of a KV cache depends on those of
/// all the layers below, and the nearest already has what the others have.
const MOST_INHERITED: usize = 4;

ambient! {
    /// This thread's cuts, by the address of a leaf that leads to each.
    Cuts: BTreeMap<usize, Cut> = BTreeMap::new();
}

type Leaves = BTreeMap<EdgeId, Edge>;

#[derive(Clone)]
struct Cut {
    /// Keeps the address from being used again.
    leaf: Weak<Node>,
    /// The leaf to use while the variable takes no gradient of its own.
    marker: Option<Edge>,
    /// The leaves that gradients would have gone on to.
    leaves: Arc<Leaves>,
    made: Moment,
    site: Option<Site>,
}

fn cut_at(node: &Arc<Node>) -> Option<Cut> {
    Cuts::with(|cuts| cuts.get(&node.address()).cloned())
}

/// Notes that the variable with this `leaf` now holds the values of `value`.
pub(crate) fn note(leaf: &Edge, value: &Tensor) {
    let previous = cut_at(&leaf.node);
    let mut leaves = match value.edge() {
        Some(edge) if is_grad_enabled() => leaves_cut_off(leaf, edge, previous.as_ref()),
        _ => Leaves::new(),
    };
    // A graph may still hold a parameter's old value, and has no marker to tell it by.
    let kept = if leaf.node.role == Role::Parameter { previous } else { None };
    if leaves.is_empty() {
        if kept.is_none() {
            Cuts::with(|cuts| cuts.remove(&leaf.node.address()));
        }
        return;
    }
    if let Some(cut) = &kept {
        inherit(&mut leaves, cut);
    }

    let marker = Node::leaf(value, Role::Buffer);
    let at_marker = Cut {
        leaf: Arc::downgrade(&marker.node),
        marker: None,
        leaves: Arc::new(leaves),
        made: Moment::now(),
        site: context::site(),
    };
    let at_variable =
        Cut { leaf: Arc::downgrade(&leaf.node), marker: Some(marker.clone()), ..at_marker.clone() };
    Cuts::with(|cuts| {
        cuts.retain(|_, cut| cut.leaf.strong_count() > 0);
        cuts.extend([(marker.node.address(), at_marker), (leaf.node.address(), at_variable)]);
    });
}

/// Only parameters are carried along, so that a running total's list does not grow.
fn inherit(leaves: &mut Leaves, cut: &Cut) {
    let parameters = cut.leaves.iter().filter(|(_, leaf)| leaf.node.role == Role::Parameter);
    leaves.extend(parameters.map(|(id, leaf)| (*id, leaf.clone())));
}

/// The leaves behind `value`, which is being stored in the variable whose leaf is `own`.
fn leaves_cut_off(own: &Edge, value: &Edge, previous: Option<&Cut>) -> Leaves {
    let mut leaves = Leaves::new();
    // Copying one variable into another, as into a target network, is never meant to tie them.
    if value.node.role.is_variable() {
        return leaves;
    }
    // The last cut stands for what is older, so that a state set at each step costs only that step.
    let is_known = |node: &Arc<Node>| {
        node.role == Role::Op
            && !value.leads_to(node)
            && previous.is_some_and(|cut| cut.made.follows(node))
    };
    let nodes = nodes_behind([value], is_known);
    // A backward pass has already been through this history, and there can be no second.
    if nodes.iter().any(|node| node.is_spent()) {
        return leaves;
    }
    if let Some(cut) = previous
        && nodes.iter().copied().any(is_known)
    {
        inherit(&mut leaves, cut);
    }
    let variables = nodes.iter().rev().filter(|node| node.role.is_variable());
    for cut in variables.filter_map(|node| cut_at(node)).take(MOST_INHERITED) {
        inherit(&mut leaves, &cut);
    }
    // A step by hand, such as `w - lr · gradient`, makes a new starting point. But a gradient
    // that was itself recorded is there to be differentiated.
    let second_order = nodes.iter().any(|node| node.site.is_some_and(|site| site.backward));
    for node in nodes {
        let takes_gradient = matches!(node.role, Role::Input | Role::Parameter);
        if takes_gradient && (second_order || !own.leads_to(node)) {
            let leaf = Edge { node: node.clone(), output: 0 };
            leaves.insert(leaf.id(), leaf);
        }
    }
    leaves
}

/// What tells a backward pass that it has come to a cut in the variable with this `leaf`, though
/// that is a buffer or is frozen.
pub(crate) fn marker(leaf: &Edge) -> Option<Edge> {
    Cuts::with(|cuts| cuts.get(&leaf.node.address())?.marker.clone())
}

impl Walk<'_> {
    /// Runs `visit`, a walk through `nodes`. Each target that a cut hides from it is `found` as a
    /// tensor that carries the reason, in place of whatever part of its gradient the walk gives.
    pub(super) fn minding_cuts(
        &self,
        nodes: Vec<&Arc<Node>>,
        targets: &Targets,
        found: Found,
        visit: impl FnOnce(Found) -> Result<()>,
    ) -> Result<()> {
        let cuts = CutsMet::by(nodes);
        for (leaf, error) in cuts.unreachable.values() {
            if targets.contains(&leaf.node, 0) {
                found(leaf.clone(), leaf.failed(error.clone()))?;
            }
        }
        visit(&mut |edge, grad| {
            if cuts.unreachable.contains_key(&edge.id()) { Ok(()) } else { found(edge, grad) }
        })?;
        // This ends a step: what those variables hold now is where the next one starts.
        if !self.keeps_rules() {
            for address in cuts.met {
                Cuts::with(|cuts| cuts.remove(&address));
            }
        }
        Ok(())
    }
}

impl Edge {
    /// A tensor shaped like this output, which carries `error` in place of values.
    pub fn failed(&self, error: Error) -> Tensor {
        let spec = self.node.outputs.lock()[self.output].clone();
        Tensor::of(spec, Device::cpu(), Data::Failed(error))
    }
}

/// What a walk has to do with this thread's cuts.
#[derive(Default)]
struct CutsMet {
    /// The leaves whose gradients it cannot complete, each with the reason.
    unreachable: BTreeMap<EdgeId, (Edge, Error)>,
    /// The cuts that it comes to, from either side.
    met: Vec<usize>,
}

impl CutsMet {
    /// For a walk through `nodes`.
    fn by(nodes: Vec<&Arc<Node>>) -> Self {
        Cuts::with(|cuts| {
            let mut found = Self::default();
            if cuts.is_empty() {
                return found;
            }
            let leaves = nodes.into_iter().filter(|node| node.role != Role::Op);
            let reached: BTreeSet<_> = leaves.map(|node| node.address()).collect();
            for (address, cut) in cuts.iter() {
                if reached.contains(address) {
                    found.add_unreachable(cut);
                }
                let mut others = cut.marker.iter().chain(cut.leaves.values());
                if reached.contains(address)
                    || others.any(|leaf| reached.contains(&leaf.node.address()))
                {
                    found.met.push(*address);
                }
            }
            found
        })
    }

    fn add_unreachable(&mut self, cut: &Cut) {
        let message = "a gradient would have to flow back through this variable, which keeps only \
                       values; to compute with other weights use `nn::functional_call`, and to \
                       stop gradients here, `detach` the tensor first";
        let error = Error::at(cut.site, ErrorKind::Gradient, message.into());
        for (id, leaf) in cut.leaves.iter() {
            self.unreachable.insert(*id, (leaf.clone(), error.clone()));
        }
    }
}
