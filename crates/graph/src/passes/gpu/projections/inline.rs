//! Joining two maps where the second reads the first through any views, as a rotation reads each
//! feature and its partner. The first's work is done again for each view.

use alloc::vec;

use rushlight_kernel::{Layout, Spec};

use crate::node::Edge;
use crate::passes::compose::{compose, reshaped_map};
use crate::passes::dead::trim;
use crate::{Node, ValueId, View};

/// The value of a stand-in for what one map passes to the other, which is in no graph.
const PASSED: ValueId = ValueId::MAX;

/// The map `consumer`, which computes for itself each element that it read from the map `producer`.
pub fn inlined(producer: &Node, consumer: &Node) -> Option<Node> {
    if let Some(merged) = in_own_shape(producer, consumer) {
        return Some(merged);
    }
    // One dimension of the consumer may run through several of the producer.
    let edge = Edge::between(&producer.outputs, &consumer.inputs)?;
    let reshaped = reshaped_map(consumer, &edge.read.spec.layout, &edge.written.spec.layout)?;
    in_own_shape(producer, &reshaped)
}

fn in_own_shape(producer: &Node, consumer: &Node) -> Option<Node> {
    let mut merged = consumer.clone();
    while let Some(edge) = Edge::between(&producer.outputs, &merged.inputs) {
        let read = edge.read.clone();
        let seen = seen_through(producer, edge.written, &read.spec)?;
        for input in merged.inputs.iter_mut().filter(|input| **input == read) {
            input.value = PASSED;
        }
        merged = compose(&seen, &merged)?;
        trim(&mut merged, |value| value != PASSED);
    }
    Some(merged)
}

/// The part of `map` that gives the elements of its `output` that are `read`, in their shape.
fn seen_through(map: &Node, output: &View, read: &Spec) -> Option<Node> {
    // Each copy of an element would take its own pass over a row of the weight.
    if read.layout.is_broadcast() || read.layout.numel() > output.spec.layout.numel() {
        return None;
    }
    let mut seen = map.clone();
    trim(&mut seen, |value| value == output.value);
    let as_read = |layout: &Layout| layout.seen_as(&output.spec.layout, &read.layout);
    for counter in &mut seen.map_mut()?.counters {
        *counter = as_read(counter)?;
    }
    for input in &mut seen.inputs {
        input.spec.layout = as_read(&input.spec.layout)?;
    }
    seen.outputs = vec![View { value: PASSED, spec: read.clone() }];
    Some(seen)
}
