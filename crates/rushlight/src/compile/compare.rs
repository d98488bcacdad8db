//! Whether two traces found the same graph. They may number their values differently.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;

use rushlight_kernel::{Buffer, Collective, DType, Named, Op, Spec};

use super::graph::{Graph, Node, Source, Value, ValueId, View};
use crate::tensor::Data;
use crate::{Device, Result, Tensor};

pub(super) fn graphs_agree(left: &Graph, right: &Graph) -> Result<bool> {
    let sizes = |graph: &Graph| [graph.nodes.len(), graph.results.len(), graph.writes.len()];
    if sizes(left) != sizes(right) {
        return Ok(false);
    }
    if !left.nodes.iter().zip(&right.nodes).all(|(a, b)| nodes_are_alike(a, b)) {
        return Ok(false);
    }
    let mut twins: BTreeSet<(ValueId, ValueId)> =
        written(left).zip(written(right)).map(|(a, b)| (a.value, b.value)).collect();
    let overwritten = left.writes.iter().zip(&right.writes).map(|(a, b)| (a.0, b.0));
    let mut pairs = BTreeSet::from_iter(overwritten);
    for (a, b) in read(left).zip(read(right)) {
        if a.spec != b.spec {
            return Ok(false);
        }
        pairs.insert((a.value, b.value));
    }
    for (a, b) in pairs {
        if twins.insert((a, b)) && !sources_agree(&left.values[a], &right.values[b])? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn written(graph: &Graph) -> impl Iterator<Item = &View> {
    graph.nodes.iter().flat_map(|node| &node.outputs)
}

fn read(graph: &Graph) -> impl Iterator<Item = &View> {
    graph.nodes.iter().flat_map(|node| &node.inputs).chain(graph.escaping())
}

/// Whether they do the same, to however many inputs they both have.
fn nodes_are_alike(left: &Node, right: &Node) -> bool {
    let outputs = left.outputs.iter().map(|view| &view.spec);
    ops_agree(&left.op, &right.op)
        && left.inputs.len() == right.inputs.len()
        && outputs.eq(right.outputs.iter().map(|view| &view.spec))
}

/// Tickets only pair the halves of an exchange, and are new in each trace.
fn ops_agree(left: &Op, right: &Op) -> bool {
    let without_ticket = |collective: &Collective| match *collective {
        Collective::Start { exchange, note, .. } => Some((exchange, note)),
        Collective::Finish { .. } => None,
    };
    match (left, right) {
        (Op::Named(Named::Collective(left)), Op::Named(Named::Collective(right))) => {
            without_ticket(left) == without_ticket(right)
        }
        _ => left == right,
    }
}

/// For values that are not the same output of the same node.
fn sources_agree(left: &Value, right: &Value) -> Result<bool> {
    if left.device != right.device {
        return Ok(false);
    }
    match (&left.source, &right.source) {
        (Source::Argument(a), Source::Argument(b)) => Ok(a == b),
        (Source::Variable(a), Source::Variable(b)) => Ok(a == b),
        (Source::Constant(a), Source::Constant(b)) => buffers_agree(left.device, a, b),
        _ => Ok(false),
    }
}

fn buffers_agree(device: Device, left: &Arc<Buffer>, right: &Arc<Buffer>) -> Result<bool> {
    // A browser cannot wait for its GPU, so there only the sizes can be compared.
    if Arc::ptr_eq(left, right) || (cfg!(target_family = "wasm") && !device.is_cpu()) {
        return Ok(left.bytes() == right.bytes());
    }
    let bytes = |buffer: &Arc<Buffer>| {
        let spec = Spec::contiguous(DType::U8, &[buffer.bytes()]);
        Tensor::of(spec, device, Data::Buffer(buffer.clone())).to_bytes()
    };
    Ok(bytes(left)? == bytes(right)?)
}
