//! A variable that no exported function writes is a constant on the chip, as are all of a quantised
//! model's. So whatever is computed from such variables alone, such as a batch norm's scales or a
//! weight's transpose, is done here.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_graph::{Graph, Node, ValueSource, View};
use rushlight_kernel::Buffer;

use crate::compile::capture::{Capture, VariableUse};
use crate::compile::interpret::interpret;
use crate::error::bail;
use crate::{Result, Variable};

/// The graph of `capture`, in which the variables that `is_constant` picks have their present
/// values, and all that depends only on those is computed already.
pub(crate) fn folded(capture: &Capture, is_constant: impl Fn(&Variable) -> bool) -> Result<Graph> {
    let mut graph = capture.graph.clone();
    for used in &capture.variables {
        let buffer = contents(capture, used)?;
        if is_constant(&used.variable) {
            graph.values[graph.inputs[used.input]].source = ValueSource::Constant(buffer);
        }
    }
    fold_constants(&mut graph)?;
    Ok(graph)
}

/// The buffer that a variable now holds.
pub(super) fn contents(capture: &Capture, used: &VariableUse) -> Result<Arc<Buffer>> {
    let variable = &used.variable;
    let value = variable.stored();
    match value.storage().buffer() {
        Some(buffer) if capture.fits(used, &value) => Ok(buffer.clone()),
        _ => bail!(Compile, "{variable:?} has been moved or loaded since it was traced"),
    }
}

/// Runs each kernel that reads only constants, and keeps what the others need of its outputs.
fn fold_constants(graph: &mut Graph) -> Result<()> {
    let is_constant =
        |value: &rushlight_graph::Value| matches!(value.source, ValueSource::Constant(_));
    let mut known: Vec<bool> = graph.values.iter().map(is_constant).collect();
    let mut early = Graph { values: graph.values.clone(), ..Graph::default() };
    let mut late: Vec<Node> = Vec::new();
    for node in core::mem::take(&mut graph.nodes) {
        if node.op().is_some() && node.inputs.iter().all(|input| known[input.value]) {
            for output in &node.outputs {
                known[output.value] = true;
            }
            early.nodes.push(node);
        } else {
            late.push(node);
        }
    }
    graph.nodes = late;
    graph.checks.retain(|check| !known[check.value]);

    let uses = graph.use_counts();
    let outputs = early.nodes.iter().flat_map(|node| &node.outputs);
    let needed: Vec<View> = outputs.filter(|output| uses[output.value] > 0).cloned().collect();
    early.results.clone_from(&needed);
    let inputs = graph.inputs.iter().map(|_| None).collect();
    for (view, result) in needed.iter().zip(interpret(&early, inputs)?.results) {
        let buffer = result.storage().buffer().ok_or_else(crate::trace::escaped)?;
        graph.values[view.value].source = ValueSource::Constant(buffer.clone());
    }
    Ok(())
}
