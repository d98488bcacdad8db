//! Work on stored tensors that is done once, at loading, and not again for each shape or call.

use std::collections::HashSet;

use rushlight::{Device, Result};

use super::recognise::int;
use super::{Frame, Graph, Manner, Run, SlotSource};
use crate::bytes::Bytes;

/// Operators whose result has no more elements than their first input. Folding others could make a
/// small file take any time or memory to load.
const FOLDED: &[&str] = &[
    "Cast",
    "DequantizeLinear",
    "Flatten",
    "Reshape",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
    "com.microsoft.DequantizeLinear",
];

/// For the same reason, all results together have at most this many elements for each stored one.
const FOLDS_PER_ELEMENT: usize = 8;

fn elements(source: &SlotSource) -> usize {
    let SlotSource::Constant(value) = source else { return 0 };
    value.shape().map_or(0, |shape| shape.iter().product())
}

/// Replaces such operators on constants by their results.
pub(super) fn fold(graph: &mut Graph) {
    let stored = graph.sources.iter().map(elements).fold(0, usize::saturating_add);
    let mut allowance = stored.saturating_mul(FOLDS_PER_ELEMENT);
    let run = Run { manner: Manner::Plain, training: false };
    for at in 0..graph.nodes.len() {
        let node = &graph.nodes[at];
        let [Some(output)] = node.outputs[..] else { continue };
        let is_constant = |slot: usize| matches!(graph.sources[slot], SlotSource::Constant(_));
        if !FOLDED.contains(&node.operator.name) || !node.reads().all(is_constant) {
            continue;
        }
        let size = node.reads().next().map_or(0, |slot| elements(&graph.sources[slot]));
        let Some(left) = allowance.checked_sub(size) else { continue };
        allowance = left;
        // A node that fails stays, and says why when it runs.
        let results = Frame { graph, values: Vec::new() }.compute(at, run);
        if let Some(result) = results.ok().and_then(|results| results.into_iter().next()) {
            graph.sources[output] = SlotSource::Constant(result);
            graph.nodes[at].outputs.clear();
        }
    }
}

/// Puts the stored weights of integer products into the form that those take, in place. If the
/// model is for the CPU, its matrices are packed too, which its first request would wait for.
pub(super) fn prepare_weights(graph: &mut Graph, device: Device) -> Result<()> {
    let mut prepared = HashSet::new();
    for node in &graph.nodes {
        if let Some(slot) = node.operator.weight.and_then(|input| *node.inputs.get(input)?)
            && prepared.insert(slot)
            && let SlotSource::Constant(value) = &mut graph.sources[slot]
            && let Some(bytes) = Bytes::of(value)?
        {
            let bytes = bytes.with_sign(true)?;
            let matrix = &bytes.tensor;
            if device.is_cpu() && matrix.rank() == 2 && matrix.numel() > 0 {
                let transposes = int(node, "transB").is_some_and(|flag| flag != 0);
                if transposes { matrix.t()? } else { matrix.clone() }.prepack_integers()?;
            }
            *value = bytes.into();
        }
    }
    Ok(())
}
