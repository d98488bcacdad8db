//! The main fusion: maps join each other, the reduce after them, and the epilogue of a product or
//! convolution. In each case an element of the second node needs only the same element of the first.

use alloc::borrow::Cow;

use super::compose::{MAX_INSTRUCTIONS, compose, has_few_operands, reshaped_map};
use super::dead::trim;
use super::fuse::{Accepts, FusionRule, Pair, fuse};
use crate::node::Edge;
use crate::{Graph, Node};

pub(super) fn fuse_maps(graph: &mut Graph, allowance: usize, accepts: Accepts) {
    fuse(graph, allowance, &MapFusion, accepts);
}

struct MapFusion;

impl FusionRule for MapFusion {
    fn may_merge(&self, producer: &Node, consumer: &Node) -> bool {
        let (Some(first), Some(second)) = (producer.map(), consumer.map()) else { return false };
        let kinds_fit = producer.is_map() || (producer.is_product() && consumer.is_map());
        // A product reads each element of a factor many times, so that must be in memory.
        let writes_a_factor = consumer.factors().iter().any(|factor| producer.writes(factor.value));
        let instructions = first.program.instructions.len() + second.program.instructions.len();
        kinds_fit && !writes_a_factor && instructions <= MAX_INSTRUCTIONS
    }

    fn merge(&self, pair: &Pair) -> Option<Node> {
        // A reduce can store nothing but its totals.
        if pair.consumer.is_reduce()
            && pair.producer.outputs.iter().any(|output| pair.is_still_needed(output.value))
        {
            return None;
        }
        let (producer, consumer) = in_one_shape(pair.producer, pair.consumer)?;
        let mut merged = compose(&producer, &consumer)?;
        trim(&mut merged, |value| pair.is_still_needed(value));

        // A reduce takes its shape from its first input.
        if merged.is_reduce() && merged.inputs.is_empty() {
            return None;
        }
        if merged.is_product() {
            // An epilogue stores its results in the order that the product makes them.
            let product = if producer.is_product() { &producer } else { &consumer };
            let order = &product.outputs[0].spec.layout;
            if !merged.outputs.iter().all(|output| output.spec.layout.matches(order)) {
                return None;
            }
        }
        if has_few_operands(&merged) { Some(merged) } else { None }
    }
}

/// The two nodes over the same shape, although the consumer may read a reshape or a transpose of
/// what the producer wrote. Only a map can change its shape.
fn in_one_shape<'n>(
    producer: &'n Node,
    consumer: &'n Node,
) -> Option<(Cow<'n, Node>, Cow<'n, Node>)> {
    let edge = Edge::between(&producer.outputs, &consumer.inputs)?;
    let written = &edge.written.spec.layout;
    let read = &edge.read.spec.layout;
    if consumer.is_map()
        && let Some(consumer) = reshaped_map(consumer, read, written)
    {
        return Some((Cow::Borrowed(producer), consumer));
    }
    if producer.is_map()
        && let Some(producer) = reshaped_map(producer, written, read)
    {
        return Some((producer, Cow::Borrowed(consumer)));
    }
    None
}
