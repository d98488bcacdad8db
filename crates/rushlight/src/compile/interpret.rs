//! Running a traced graph node by node, through dispatch, as if its function had been called. So it
//! works on whatever dispatch does: values, the stand-ins of another trace, or examples of a `vmap`.
//!
//! Lowering is here too, since the definition of a named op is traced from tensor ops.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_graph::{Graph, Node, ValueSource, View, Work};
use smallvec::SmallVec;

use crate::context::{self, Ambient, Site};
use crate::dispatch::{HostCall, Kernel, VmapLevels};
use crate::tensor::{Data, Tensors};
use crate::trace::{self, Trace};
use crate::{Device, Result, Tensor, ops};

/// What a graph gave. None of it has a gradient rule.
pub(crate) struct Interpreted {
    pub results: Vec<Tensor>,
    /// The last value for each of the graph's writes.
    pub writes: Vec<Tensor>,
}

/// Runs `graph`. There is a tensor for each input that it uses, laid out as that input's value is.
pub(crate) fn interpret(graph: &Graph, mut inputs: Vec<Option<Tensor>>) -> Result<Interpreted> {
    let given = |value: &rushlight_graph::Value| match &value.source {
        ValueSource::Input(number) => inputs[*number].take(),
        ValueSource::Constant(buffer) => Some(Tensor::of(
            value.spec.clone(),
            Device(value.device.0),
            Data::Buffer(buffer.clone()),
        )),
        ValueSource::Computed => None,
    };
    let mut values: Vec<Option<Tensor>> = graph.values.iter().map(given).collect();
    let seen = |values: &[Option<Tensor>], view: &View| {
        values[view.value]
            .as_ref()
            .expect("a value that is still needed")
            .seen_by(view.spec.clone())
    };
    let mut uses = graph.use_counts();
    for node in &graph.nodes {
        let operands: Tensors = node.inputs.iter().map(|view| seen(&values, view)).collect();
        let run =
            || context::at(node.site.or(context::site()), || run_node(graph, node, &operands));
        let results = if node.recomputed { trace::recomputing(run) } else { run() }?;
        for (output, result) in node.outputs.iter().zip(results) {
            if uses[output.value] > 0 {
                values[output.value] = Some(result);
            }
        }
        for input in &node.inputs {
            uses[input.value] -= 1;
            if uses[input.value] == 0 {
                values[input.value] = None;
            }
        }
    }
    for check in &graph.checks {
        trace::keep_check(&seen(&values, check));
    }
    Ok(Interpreted {
        results: graph.results.iter().map(|view| seen(&values, view)).collect(),
        writes: graph.writes.iter().map(|(_, view)| seen(&values, view)).collect(),
    })
}

pub(crate) fn run_node(graph: &Graph, node: &Node, operands: &[Tensor]) -> Result<Tensors> {
    let device = Device(graph.device_of(node).0);
    let outputs = node.outputs.iter().map(|view| view.spec.clone());
    match &node.work {
        Work::Kernel(op) => {
            let operands: SmallVec<[&Tensor; 4]> = operands.iter().collect();
            Kernel::on(device, op.clone(), &operands, outputs).run_or(ops::define)
        }
        Work::Host(op) => {
            HostCall { op: op.clone(), device, outputs: outputs.collect() }.run(operands)
        }
        Work::Array(_) => unreachable!("a trace of whole arrays is only ever written out"),
    }
}

/// Replaces the named ops that the target does not `take`, and returns where they were called.
pub(super) fn lower(
    graph: &mut Graph,
    takes: &dyn Fn(&Graph, &Node) -> bool,
) -> Result<Vec<Option<Site>>> {
    let mut declined = vec![];
    graph.lower(takes, &mut |graph, node| {
        declined.push(node.site);
        context::at(node.site, || VmapLevels::scoped(vec![], || definition(graph, node)))
    })?;
    Ok(declined)
}

fn definition(graph: &Graph, node: &Node) -> Result<Graph> {
    let op = node.op().expect("only kernels are declined");
    let device = Device(graph.device_of(node).0);
    graph_of(|| {
        let stand_in = |view: &View| trace::argument(view.spec.clone(), device);
        let inputs: Tensors = node.inputs.iter().map(stand_in).collect();
        let inputs: SmallVec<[&Tensor; 4]> = inputs.iter().collect();
        let outputs = node.outputs.iter().map(|view| view.spec.clone());
        Kernel::on(device, op.clone(), &inputs, outputs).run_by(ops::define)
    })
}

/// Traces `body`, whose stand-ins are the graph's inputs.
pub(crate) fn graph_of(body: impl FnOnce() -> Result<Tensors>) -> Result<Graph> {
    let (mut trace, results) = Trace::default().capture(body)?;
    for result in &results {
        result.check()?;
        let view = trace.view(result).ok_or_else(trace::escaped)?;
        trace.graph.results.push(view);
    }
    Ok(trace.graph)
}
