//! Gathers the products of a few rows into [`Projections`](Named::Projections): first the
//! neighbours that multiply the same rows, then the norm before them, and the maps and the writes
//! into a cache after them.

mod group;
mod inline;

use group::{Group, Member};
use rushlight_kernel::projections::MAX_ROWS;
use rushlight_kernel::row::{Formula, Norm};
use rushlight_kernel::{Named, Op, Row};

use crate::passes::fuse::{FusionRule, Pair, fuse};
use crate::{Graph, Node};

pub(super) fn fuse_projections(graph: &mut Graph, allowance: usize) {
    if graph.nodes.iter().any(has_few_rows) {
        join_neighbours(graph);
        fuse(graph, allowance, &ProjectionFusion, Graph::accepts);
    }
}

/// Whether it is a product of floats that may be in a group, or is a group already.
fn has_few_rows(node: &Node) -> bool {
    let Some(Op::Matmul(_) | Op::Named(Named::QuantizedMatmul(..) | Named::Projections(_))) =
        node.op()
    else {
        return false;
    };
    let x = &node.inputs[0].spec;
    matches!(x.layout.shape[..], [1..=MAX_ROWS, (1..)])
        && x.dtype.is_floating_point()
        && !node.is_empty()
}

fn join_neighbours(graph: &mut Graph) {
    let mut uses = graph.use_counts();
    for node in core::mem::take(&mut graph.nodes) {
        if let Some(last) = graph.nodes.last()
            && let Some(joined) = joined(last, &node, &uses)
            && graph.accepts(&joined)
        {
            for input in last.inputs.iter().chain(&node.inputs) {
                uses[input.value] -= 1;
            }
            for input in &joined.inputs {
                uses[input.value] += 1;
            }
            graph.nodes.pop();
            graph.nodes.push(joined);
        } else {
            graph.nodes.push(node);
        }
    }
}

/// One node for two that multiply the same rows.
fn joined(first: &Node, second: &Node, uses: &[usize]) -> Option<Node> {
    if !has_few_rows(first) || !has_few_rows(second) || first.inputs[0] != second.inputs[0] {
        return None;
    }
    let mut group = Group::of(first)?;
    let member = group.multiply(second)?;
    group.add(member, second, uses)?;
    group.into_node(first)
}

/// The norm before a group, and the maps and writes after it.
struct ProjectionFusion;

impl FusionRule for ProjectionFusion {
    fn may_merge(&self, producer: &Node, consumer: &Node) -> bool {
        let follows = matches!(consumer.op(), Some(Op::Map(_) | Op::WriteSlice(_)));
        let kinds_fit = (has_few_rows(producer) && follows)
            || (plain_norm(producer).is_some() && has_few_rows(consumer));
        kinds_fit && producer.recomputed == consumer.recomputed && !consumer.is_empty()
    }

    fn merge(&self, pair: &Pair) -> Option<Node> {
        let Pair { producer, consumer, uses, .. } = *pair;
        if let Some(norm) = plain_norm(producer) {
            let mut group = Group::of(consumer)?;
            group.normalise(norm, producer, uses)?;
            return group.into_node(consumer);
        }
        let mut group = Group::of(producer)?;
        group.add(Member::of(consumer)?, consumer, uses)?;
        group.into_node(producer)
    }
}

/// The options of a norm that has no prologue or epilogue.
fn plain_norm(node: &Node) -> Option<Norm> {
    let row = node.row()?;
    let Formula::Norm(norm) = row.formula else { return None };
    if *row == Row::from(row.formula) { Some(norm) } else { None }
}
