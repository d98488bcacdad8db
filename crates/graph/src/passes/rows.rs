//! Joins a map to the row kernel after it, as its prologue, or to the one before, as its epilogue.
//! So a residual, a dropout or a cast beside a norm or a softmax costs no pass of its own.
//!
//! Such an *end* is lifted out as a map node, in which a stand-in is the formula's first operand or
//! result. It then merges as any two maps do, and is put back.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::iter::once;

use rushlight_kernel::row::Per;
use rushlight_kernel::{Map, Named, Op, Row, Spec};

use super::compose::{MAX_INSTRUCTIONS, compose, has_few_operands, reshaped_map};
use super::dead::trim;
use super::fuse::{FusionRule, Pair, fuse};
use super::liveness::headroom;
use crate::node::Edge;
use crate::{Graph, Node, ValueId, View, Work};

/// The value of a stand-in, which is in no graph.
const STAND_IN: ValueId = ValueId::MAX;

/// This follows the fusion of maps, and takes only those that are left. One that can join a product
/// or a reduce is better off there.
pub(super) fn fuse_ends(graph: &mut Graph, allowance: usize) {
    if graph.nodes.iter().any(|node| node.row().is_some()) {
        let rule = RowFusion { headroom: headroom(graph, allowance) };
        fuse(graph, allowance, &rule, Graph::accepts);
    }
}

struct RowFusion {
    headroom: Vec<usize>,
}

impl FusionRule for RowFusion {
    fn may_merge(&self, producer: &Node, consumer: &Node) -> bool {
        let is_prologue = producer.is_map() && consumer.row().is_some();
        let gives_whole_rows = producer.row().is_some_and(|row| row.output(0) == Per::Element);
        is_prologue || (gives_whole_rows && consumer.is_map())
    }

    fn merge(&self, pair: &Pair) -> Option<Node> {
        let mut merged =
            if pair.producer.is_map() { with_prologue(pair)? } else { with_epilogue(pair)? };
        merged.recomputed = pair.producer.recomputed;
        // A map could have overwritten its input, but a row kernel holds all its operands at once.
        let fits_in_memory = merged.output_bytes() <= self.headroom[pair.position];
        if fits_in_memory && has_few_operands(&merged) { Some(merged) } else { None }
    }
}

/// The consumer, a row kernel, made to do the work of the producer first.
fn with_prologue(pair: &Pair) -> Option<Node> {
    let Pair { producer: map, consumer: kernel, .. } = *pair;
    let row = kernel.row()?;
    let [prologue_inputs, operands, epilogue_inputs] = row.split_inputs(&kernel.inputs);
    let [main_outputs, results, prologue_outputs] = row.split_outputs(&kernel.outputs);
    let edge = Edge::between(&map.outputs, prologue_inputs)?;
    // Only the prologue could take the map's results from registers.
    if operands.iter().chain(epilogue_inputs).any(|input| map.writes(input.value)) {
        return None;
    }

    let stand_in = stand_in(row, kernel);
    let old_prologue = Node::of_map(
        end_or_identity(row.prologue.as_deref(), &stand_in),
        prologue_inputs.to_vec(),
        once(&stand_in).chain(prologue_outputs).cloned().collect(),
    );
    let map = reshaped_map(map, &edge.written.spec.layout, &edge.read.spec.layout)?;
    let mut prologue = compose(&map, &old_prologue)?;
    trim(&mut prologue, |value| value == STAND_IN || pair.is_still_needed(value));
    pass_on_stand_in(&mut prologue)?;

    let row = Row { prologue: Some(as_end(&prologue)?), ..row.clone() };
    Some(Node {
        work: Work::Kernel(Op::Named(Named::Row(row))),
        inputs: [&prologue.inputs, operands, epilogue_inputs].concat(),
        outputs: [main_outputs, results, &prologue.outputs].concat(),
        ..*kernel
    })
}

/// Makes the stand-in the first result of a prologue's program, which is the one that goes to the
/// formula, and takes it out of the outputs that are stored.
fn pass_on_stand_in(prologue: &mut Node) -> Option<()> {
    let results = 0..prologue.outputs.len();
    let passed = prologue.outputs.iter().position(|output| output.value == STAND_IN)?;
    prologue.outputs.remove(passed);
    let stored = results.filter(|&result| result != passed);
    let map = prologue.map_mut()?;
    map.program = map.program.with_outputs(once(passed).chain(stored));
    Some(())
}

/// The producer, a row kernel, made to go on and do the work of the consumer.
fn with_epilogue(pair: &Pair) -> Option<Node> {
    let Pair { producer: kernel, consumer: map, .. } = *pair;
    let row = kernel.row()?;
    let [prologue_inputs, operands, epilogue_inputs] = row.split_inputs(&kernel.inputs);
    let [main_outputs, results, prologue_outputs] = row.split_outputs(&kernel.outputs);
    let edge = Edge::between(main_outputs, &map.inputs)?;
    // An epilogue sees only the formula's first result.
    if results.iter().chain(prologue_outputs).any(|output| map.reads(output.value)) {
        return None;
    }

    let stand_in = stand_in(row, kernel);
    let old_epilogue = Node::of_map(
        end_or_identity(row.epilogue.as_deref(), &stand_in),
        once(&stand_in).chain(epilogue_inputs).cloned().collect(),
        main_outputs.to_vec(),
    );
    let map = reshaped_map(map, &edge.read.spec.layout, &edge.written.spec.layout)?;
    let mut epilogue = compose(&old_epilogue, &map)?;
    trim(&mut epilogue, |value| pair.is_still_needed(value));
    let (first_input, other_inputs) = epilogue.inputs.split_first()?;
    if first_input.value != STAND_IN {
        return None;
    }

    let row = Row { epilogue: Some(as_end(&epilogue)?), ..row.clone() };
    Some(Node {
        work: Work::Kernel(Op::Named(Named::Row(row))),
        inputs: [prologue_inputs, operands, other_inputs].concat(),
        outputs: [&epilogue.outputs, results, prologue_outputs].concat(),
        ..*kernel
    })
}

/// What passes between the formula and an end, which is never stored or rounded.
fn stand_in(row: &Row, kernel: &Node) -> View {
    let first = &kernel.inputs[0].spec;
    let dtype = row.dtype(core::slice::from_ref(first));
    View { value: STAND_IN, spec: Spec::contiguous(dtype, &first.layout.shape) }
}

fn end_or_identity(end: Option<&Map>, stand_in: &View) -> Map {
    end.cloned().unwrap_or_else(|| Map::identity(stand_in.spec.dtype))
}

/// The program of the map `node`, if it suits a row kernel.
fn as_end(node: &Node) -> Option<Box<Map>> {
    // A transpose is only fast in tall tiles, and a row kernel has few rows in hand.
    let lies_along_rows = |view: &View| {
        let layout = &view.spec.layout;
        layout.shape.last() == Some(&1) || matches!(layout.strides.last(), Some(0 | 1))
    };
    let map = node.map()?;
    // The kernel takes its shape from its first input, so there must be one.
    let suits = !node.inputs.is_empty()
        && map.program.instructions.len() <= MAX_INSTRUCTIONS
        && node.inputs.iter().chain(&node.outputs).all(lies_along_rows);
    if suits { Some(Box::new(map.clone())) } else { None }
}
