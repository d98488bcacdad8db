//! Whether two traces found the same graph. They may number their values differently.

use alloc::collections::BTreeSet;

use rushlight_kernel::Result;

use crate::constants::same_contents;
use crate::{Graph, Node, Value, ValueId, ValueSource, View, Work};

impl Graph {
    /// Whether `other` does the same. `same_input` says whether an input of this graph and one of
    /// the other stand for the same thing.
    pub fn agrees_with(
        &self,
        other: &Self,
        same_input: &dyn Fn(usize, usize) -> bool,
    ) -> Result<bool> {
        if !have_one_structure(self, other) {
            return Ok(false);
        }
        // What is left is whether they read the same values. The same output of the same node
        // counts as the same, and any other pair is compared once.
        let mut known_to_agree: BTreeSet<(ValueId, ValueId)> =
            outputs(self).zip(outputs(other)).collect();
        for (ours, theirs) in used_values(self).zip(used_values(other)) {
            let is_new = known_to_agree.insert((ours, theirs));
            if is_new && !sources_agree(&self.values[ours], &other.values[theirs], same_input)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether two graphs do the same work on the same dtypes and layouts, whichever values those see.
fn have_one_structure(left: &Graph, right: &Graph) -> bool {
    left.nodes.len() == right.nodes.len()
        && left.results.len() == right.results.len()
        && left.writes.len() == right.writes.len()
        && left.nodes.iter().zip(&right.nodes).all(|(left, right)| nodes_are_alike(left, right))
        && reads(left).zip(reads(right)).all(|(left, right)| left.spec == right.spec)
}

fn outputs(graph: &Graph) -> impl Iterator<Item = ValueId> {
    graph.nodes.iter().flat_map(|node| &node.outputs).map(|view| view.value)
}

fn reads(graph: &Graph) -> impl Iterator<Item = &View> {
    graph.nodes.iter().flat_map(|node| &node.inputs).chain(graph.escaping())
}

/// The value of each read, and then each variable that is overwritten.
fn used_values(graph: &Graph) -> impl Iterator<Item = ValueId> {
    let variables = graph.writes.iter().map(|(variable, _)| *variable);
    reads(graph).map(|view| view.value).chain(variables)
}

/// Whether they do the same work, on as many inputs, to the same outputs.
fn nodes_are_alike(left: &Node, right: &Node) -> bool {
    let same_work = match (&left.work, &right.work) {
        (Work::Kernel(a), Work::Kernel(b)) => a == b,
        (Work::Host(a), Work::Host(b)) => (a.name, a.fingerprint) == (b.name, b.fingerprint),
        _ => false,
    };
    let outputs = left.outputs.iter().map(|view| &view.spec);
    same_work
        && left.inputs.len() == right.inputs.len()
        && outputs.eq(right.outputs.iter().map(|view| &view.spec))
}

/// For values that are not the same output of the same node.
fn sources_agree(
    left: &Value,
    right: &Value,
    same_input: &dyn Fn(usize, usize) -> bool,
) -> Result<bool> {
    if left.device != right.device {
        return Ok(false);
    }
    match (&left.source, &right.source) {
        (&ValueSource::Input(a), &ValueSource::Input(b)) => Ok(same_input(a, b)),
        // Constants that cannot be read are taken to be unchanged.
        (ValueSource::Constant(a), ValueSource::Constant(b)) => {
            Ok(same_contents(left.device, a, b)?.unwrap_or(true))
        }
        _ => Ok(false),
    }
}
