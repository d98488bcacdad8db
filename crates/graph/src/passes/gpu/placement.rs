//! Puts values where their readers want them, so that no kernel is needed just to move them.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::op::Background;
use rushlight_kernel::row::Formula;
use rushlight_kernel::{Layout, Named, Op, Spec};

use crate::passes::compose::Reshaping;
use crate::{Graph, Node, View, Work};

/// The gradients that attention's backward gives first.
const QUERY_KEY_AND_VALUE: usize = 3;

pub(in crate::passes) fn place(graph: &mut Graph) {
    overwrite_logits(graph);
    put_channels_last(graph);
    write_pieces_in_place(graph);
}

/// Lets cross-entropy's gradient take the place of the logits, often the largest value of all.
fn overwrite_logits(graph: &mut Graph) {
    for node in &mut graph.nodes {
        let device = graph.values[node.outputs[0].value].device;
        if let Work::Kernel(Op::Named(Named::Row(row))) = &mut node.work {
            row.overwrites = device.0.extensions().row_in_place
                && matches!(row.formula, Formula::CrossEntropyBackward { .. })
                && row.maps().next().is_none();
        }
    }
}

/// Changes the layout of each value that only passes between maps and the weight of convolutions,
/// such as a weight's copy in half precision, or its gradient.
fn put_channels_last(graph: &mut Graph) {
    let changes = weights_free_to_change(graph);
    let channels_last = |layout: &Layout| Layout::dense(&layout.shape, [0, 2, 3, 1].into_iter());
    for node in &mut graph.nodes {
        for view in node.inputs.iter_mut().chain(&mut node.outputs) {
            if changes[view.value] {
                view.spec.layout = channels_last(&view.spec.layout);
            }
        }
    }
    for (value, changes) in graph.values.iter_mut().zip(changes) {
        if changes {
            value.spec.layout = channels_last(&value.spec.layout);
        }
    }
}

/// For each value, whether it is a convolution's weight whose layout nothing else depends on.
fn weights_free_to_change(graph: &Graph) -> Vec<bool> {
    let mut is_weight = vec![false; graph.values.len()];
    let mut is_free: Vec<bool> = (0..graph.values.len()).map(|id| graph.is_computed(id)).collect();
    for view in graph.escaping() {
        is_free[view.value] = false;
    }
    for node in &graph.nodes {
        // The weight's place among the inputs and then the outputs.
        let weight = match node.op() {
            Some(Op::Named(Named::Conv(..) | Named::ConvBackwardInput(..))) => Some(1),
            Some(Op::Named(Named::ConvBackwardWeight(_))) => Some(node.inputs.len()),
            _ => None,
        };
        for (operand, view) in node.inputs.iter().chain(&node.outputs).enumerate() {
            let takes_any_layout = weight == Some(operand) || node.is_map();
            let sees_it_whole = view.spec == graph.values[view.value].spec;
            if !takes_any_layout || !sees_it_whole {
                is_free[view.value] = false;
            }
            if weight == Some(operand) && graph.extensions(node).channels_last_weights {
                is_weight[view.value] = true;
            }
        }
    }
    is_weight.into_iter().zip(is_free).map(|(is_weight, is_free)| is_weight && is_free).collect()
}

/// Where a write-slice only interleaves the gradients of attention, as it does when one projection
/// made the queries, keys and values, has attention write them there.
fn write_pieces_in_place(graph: &mut Graph) {
    let uses = graph.use_counts();
    let mut writers = vec![None; graph.values.len()];
    let mut kept: Vec<Node> = Vec::with_capacity(graph.nodes.len());
    for node in core::mem::take(&mut graph.nodes) {
        let writer = node.inputs.first().and_then(|piece| writers[piece.value]);
        if let Some(position) = writer
            && node.inputs.iter().all(|piece| uses[piece.value] == 1)
            && let Some(merged) = writing_into(&kept[position], &node)
            && graph.accepts(&merged)
        {
            kept[position] = merged;
            continue;
        }
        if matches!(node.op(), Some(Op::Named(Named::AttentionBackward(_))))
            && graph.extensions(&node).interleaved_gradients
        {
            for output in &node.outputs {
                writers[output.value] = Some(kept.len());
            }
        }
        kept.push(node);
    }
    graph.nodes = kept;
}

/// `producer`, with its outputs in the regions where `write_slice` would have put them.
fn writing_into(producer: &Node, write_slice: &Node) -> Option<Node> {
    let Op::WriteSlice(write) = write_slice.op()? else { return None };
    let whole = &write_slice.outputs[0];
    let is_plain = write.background != Background::Input && write.shift.is_none();
    if !is_plain || !cover_evenly(&write.regions, whole.spec.layout.numel()) {
        return None;
    }
    let mut merged = producer.clone();
    for (piece, region) in write_slice.inputs.iter().zip(&write.regions) {
        let gradients = &mut merged.outputs[..QUERY_KEY_AND_VALUE];
        let output = gradients.iter_mut().find(|output| output.value == piece.value)?;
        let layout = Reshaping::between(&piece.spec.layout, &output.spec.layout)?.apply(region)?;
        let spec = Spec { dtype: output.spec.dtype, layout };
        *output = View { value: whole.value, spec };
    }
    Some(merged)
}

/// Whether the regions are evenly spaced copies of one, that cover `count` elements once each.
fn cover_evenly(regions: &[Layout], count: usize) -> bool {
    let mut offsets: Vec<usize> = regions.iter().map(|region| region.offset).collect();
    offsets.sort_unstable();
    let [0, step, ..] = offsets[..] else { return false };
    let mut stacked = Layout { offset: 0, ..regions[0].clone() };
    let is_copy = |region: &Layout| Layout { offset: 0, ..region.clone() }.matches(&stacked);
    let is_even = offsets.iter().enumerate().all(|(number, &offset)| offset == number * step);
    if !is_even || !regions.iter().all(is_copy) {
        return false;
    }
    stacked.shape.push(regions.len());
    stacked.strides.push(step as isize);
    stacked.is_dense() && stacked.numel() == count
}
