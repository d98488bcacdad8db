//! Whether two traces found the same graph. They may number their values differently.

use alloc::collections::BTreeSet;

use rushlight_kernel::Result;

use crate::constants::same_contents;
use crate::{Graph, Node, Source, Value, ValueId, View, Work};

impl Graph {
    /// Whether `other` does the same. `same_input` says whether an input of this graph and one of
    /// the other stand for the same thing.
    pub fn agrees_with(
        &self,
        other: &Self,
        same_input: &dyn Fn(usize, usize) -> bool,
    ) -> Result<bool> {
        let sizes = |graph: &Self| [graph.nodes.len(), graph.results.len(), graph.writes.len()];
        if sizes(self) != sizes(other)
            || !self.nodes.iter().zip(&other.nodes).all(|(a, b)| nodes_are_alike(a, b))
        {
            return Ok(false);
        }
        let mut twins: BTreeSet<(ValueId, ValueId)> =
            written(self).zip(written(other)).map(|(a, b)| (a.value, b.value)).collect();
        if !read(self).zip(read(other)).all(|(a, b)| a.spec == b.spec) {
            return Ok(false);
        }
        let overwritten = self.writes.iter().zip(&other.writes).map(|(a, b)| (a.0, b.0));
        for (a, b) in
            read(self).zip(read(other)).map(|(a, b)| (a.value, b.value)).chain(overwritten)
        {
            if twins.insert((a, b))
                && !sources_agree(&self.values[a], &other.values[b], same_input)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn written(graph: &Graph) -> impl Iterator<Item = &View> {
    graph.nodes.iter().flat_map(|node| &node.outputs)
}

fn read(graph: &Graph) -> impl Iterator<Item = &View> {
    graph.nodes.iter().flat_map(|node| &node.inputs).chain(graph.escaping())
}

/// Whether they do the same, to however many inputs they both have.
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
        (&Source::Input(a), &Source::Input(b)) => Ok(same_input(a, b)),
        (Source::Constant(a), Source::Constant(b)) => {
            Ok(same_contents(left.device, a, b)?.unwrap_or(true))
        }
        _ => Ok(false),
    }
}
