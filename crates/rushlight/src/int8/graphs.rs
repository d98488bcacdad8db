//! Getting a graph that holds its weights, running one, and tracing a new one from it.

use alloc::vec::Vec;

use rushlight_graph::{Graph, Node, ValueSource};
use rushlight_kernel::{Named, Op};

use crate::compile::aot::folded;
use crate::compile::{Capture, graph_of, interpret};
use crate::error::ensure;
use crate::trace::{self, Origin};
use crate::{Device, Result, Tensor};

/// The graph of a function with its variables as constants, and all that depends only on those
/// computed already. Its only inputs are the function's arguments.
pub(super) fn frozen(capture: &Capture) -> Result<Graph> {
    ensure!(
        !capture.predicts_in_training(),
        Compile,
        "the model is in training mode; call `eval` on it first"
    );
    let graph = &capture.graph;
    ensure!(
        graph.writes.is_empty(),
        Compile,
        "the function must not write a variable or draw random numbers"
    );
    ensure!(
        graph.values.iter().all(|value| Device(value.device.0).is_cpu()),
        Device,
        "the model and its inputs must be on the CPU"
    );
    let mut graph = folded(capture, |_| true)?;
    // The arguments come first.
    let is_argument = |origin: &&Origin| matches!(origin, Origin::Argument(_));
    graph.inputs.truncate(capture.origins.iter().take_while(is_argument).count());
    graph.prune();
    Ok(graph)
}

/// The graph of `function`, for inputs like the `examples`.
pub(super) fn traced(
    examples: &[Tensor],
    function: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
) -> Result<Graph> {
    let stand_in = |x: &Tensor| trace::argument(trace::canonical(x.spec()), x.device());
    let mut graph = graph_of(|| Ok(function(examples.iter().map(stand_in).collect())?.into()))?;
    graph.prune();
    Ok(graph)
}

pub(super) fn results_of(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let packed = inputs.iter().map(|input| input.packed().map(Some));
    Ok(interpret(graph, packed.collect::<Result<_>>()?)?.results)
}

pub(super) fn is_constant(graph: &Graph, value: usize) -> bool {
    matches!(graph.values[value].source, ValueSource::Constant(_))
}

pub(super) fn is_integer_product(node: &Node) -> bool {
    matches!(node.op(), Some(Op::Named(Named::IntegerMatmul(..) | Named::IntegerConv(..))))
}
