//! Takes a reduction in the kernel that makes its terms, where those are also needed themselves.
//! So a bias's gradient, or the totals of a batch norm's, cost no pass over memory of their own.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::row::{Per, Summed};
use rushlight_kernel::{Extensions, Named, Op, Reduction, Row, Spec};

use crate::node::Edge;
use crate::passes::compose::{MAX_INSTRUCTIONS, compose, has_few_operands, reshaped_map};
use crate::passes::dead::trim;
use crate::passes::fuse::{FusionRule, Pair, fuse};
use crate::passes::liveness::headroom;
use crate::{Graph, Node, View, Work};

pub(super) fn fuse_sums(graph: &mut Graph, allowance: usize) {
    let is_asked_for = |node: &&Node| {
        let extensions = graph.extensions(node);
        extensions.storing_reduce || extensions.row_sums
    };
    let Some(node) = graph.nodes.iter().find(is_asked_for) else { return };
    let device = graph.device_of(node);
    let mut can_join: Vec<bool> = graph.values.iter().map(|value| value.device == device).collect();
    // A map writes a variable where it lies, and a reduce could not.
    for (_, last) in &graph.writes {
        can_join[last.value] = false;
    }
    let headroom = headroom(graph, allowance);
    let rule = SumFusion { extensions: device.0.extensions(), can_join, headroom };
    fuse(graph, allowance, &rule, Graph::accepts);
}

struct SumFusion {
    extensions: Extensions,
    /// For each value, whether the node that writes it may take on a reduction.
    can_join: Vec<bool>,
    headroom: Vec<usize>,
}

impl FusionRule for SumFusion {
    fn may_merge(&self, producer: &Node, consumer: &Node) -> bool {
        let kinds_fit = match (producer.op(), consumer.op()) {
            (Some(Op::Map(_)), Some(Op::Reduce(..))) => self.extensions.storing_reduce,
            (Some(Op::Named(Named::Row(_))), Some(Op::Reduce(Reduction::Sum, map))) => {
                self.extensions.row_sums && map.is_identity()
            }
            _ => false,
        };
        kinds_fit && producer.outputs.iter().all(|output| self.can_join[output.value])
    }

    fn merge(&self, pair: &Pair) -> Option<Node> {
        if let Some(row) = pair.producer.row() {
            return row_with_sum(pair.producer, row, pair.consumer);
        }
        let merged = storing_reduce(pair)?;
        if merged.output_bytes() <= self.headroom[pair.position] { Some(merged) } else { None }
    }
}

/// The reduce that first does the work of the map before it, and stores what others need of that.
fn storing_reduce(pair: &Pair) -> Option<Node> {
    let Pair { producer: map, consumer: reduce, .. } = *pair;
    let edge = Edge::between(&map.outputs, &reduce.inputs)?;
    let terms = &edge.read.spec.layout;
    // Stores are told from totals by their shape.
    if reduce.outputs.last()?.spec.layout.shape == terms.shape {
        return None;
    }
    let map = reshaped_map(map, &edge.written.spec.layout, terms)?;
    // Threads follow one order through memory, so stores in another would be scattered.
    if !map.outputs.iter().all(|output| output.spec.layout.matches(terms)) {
        return None;
    }
    let mut merged = compose(&map, reduce)?;
    trim(&mut merged, |value| pair.is_still_needed(value));
    let fits = !merged.inputs.is_empty()
        && has_few_operands(&merged)
        && merged.map()?.program.instructions.len() <= MAX_INSTRUCTIONS;
    if fits { Some(merged) } else { None }
}

/// The row `kernel` with one more output, if `reduce` sums one of its results over the rows.
fn row_with_sum(kernel: &Node, row: &Row, reduce: &Node) -> Option<Node> {
    // Only a kernel that has such sums already keeps its threads on the same columns throughout.
    if row.summed.is_some() || !row.formula.results().contains(&Per::Column) {
        return None;
    }
    let [terms] = &reduce.inputs[..] else { return None };
    let [sum] = &reduce.outputs[..] else { return None };
    let [main_outputs, results, prologue_outputs] = row.split_outputs(&kernel.outputs);
    let output = main_outputs.iter().position(|output| output.value == terms.value)?;

    let written = &main_outputs[output].spec.layout;
    let read = &terms.spec.layout;
    let reads_all_in_order = written.is_contiguous()
        && read.is_contiguous()
        && read.offset == 0
        && read.numel() == written.numel();
    let &columns = written.shape.last()?;
    let ends_in_columns = |view: &View| view.spec.layout.shape.last() == Some(&columns);
    let sums_rows =
        ends_in_columns(terms) && ends_in_columns(sum) && sum.spec.layout.numel() == columns;
    if !reads_all_in_order || !sums_rows {
        return None;
    }

    let summed = Some(Summed { output, dtype: terms.spec.dtype });
    let sum = vec![View { value: sum.value, spec: Spec::contiguous(sum.spec.dtype, &[columns]) }];
    Some(Node {
        work: Work::Kernel(Op::Named(Named::Row(Row { summed, ..row.clone() }))),
        inputs: kernel.inputs.clone(),
        outputs: [main_outputs, results, &sum, prologue_outputs].concat(),
        ..*kernel
    })
}
