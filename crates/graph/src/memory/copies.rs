//! Writing variables where they lie, and the copies that make that safe.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::{Layout, Map, Op, Spec};

use crate::{Graph, Node, Source, ValueId, View, Work};

/// Adds copies until each write's last value can be computed straight into its variable, and
/// nothing that outlives the call, or that a host op sees, lies in a variable that is written.
pub(super) fn add(graph: &mut Graph) {
    let mut is_overwritten = vec![false; graph.values.len()];
    for (first, _) in &graph.writes {
        is_overwritten[*first] = true;
    }
    for mut node in core::mem::take(&mut graph.nodes) {
        if matches!(node.work, Work::Host(_)) {
            for input in node.inputs.iter_mut().filter(|input| is_overwritten[input.value]) {
                input.value = copy(graph, &graph.whole(input.value)).value;
            }
        }
        graph.nodes.push(node);
    }
    // Old values are saved before any of the copies further down can overwrite them.
    let (mut results, mut writes) = (graph.results.clone(), graph.writes.clone());
    for view in results.iter_mut().chain(writes.iter_mut().map(|write| &mut write.1)) {
        if is_overwritten[view.value] {
            *view = copy(graph, view);
        }
    }
    graph.results = results;

    let last_reads = graph.last_reads();
    let mut writers = private_writers(graph);
    for (first, last) in &mut writes {
        // Taking the writer keeps a second variable from claiming the same value.
        let is_direct = writers[last.value].take().is_some_and(|(position, output)| {
            graph.values[last.value].spec.bytes() == last.spec.bytes()
                && last_reads[*first].is_none_or(|last_read| last_read <= position)
                && can_overwrite(&graph.nodes[position], *first, output)
        });
        if !is_direct {
            *last = copy(graph, last);
        }
    }
    graph.writes = writes;
}

/// For each value that a kernel writes and only kernels read, its node and which output it is.
fn private_writers(graph: &Graph) -> Vec<Option<(usize, usize)>> {
    let mut writers = vec![None; graph.values.len()];
    for (position, node) in graph.nodes.iter().enumerate() {
        if node.op().is_some() {
            for (output, view) in node.outputs.iter().enumerate() {
                writers[view.value] = Some((position, output));
            }
        } else {
            for input in &node.inputs {
                writers[input.value] = None;
            }
        }
    }
    for result in &graph.results {
        writers[result.value] = None;
    }
    writers
}

/// Whether `node` may write an output over `value`, as far as its own reads go.
pub(super) fn can_overwrite(node: &Node, value: ValueId, output: usize) -> bool {
    let Some(op) = node.op() else { return false };
    let allowed = op.overwritable(output, node.inputs.len());
    let spec = &node.outputs[output].spec;
    node.inputs.iter().enumerate().filter(|(_, input)| input.value == value).all(|(i, input)| {
        allowed.contains(&i)
            && input.spec.dtype == spec.dtype
            && input.spec.layout.matches(&spec.layout)
    })
}

/// Appends a node that copies `view`, in row-major order.
fn copy(graph: &mut Graph, view: &View) -> View {
    let dtype = view.spec.dtype;
    let spec = Spec { dtype, layout: Layout::contiguous(&view.spec.layout.shape) };
    let output = graph.add_value(Source::Computed, spec, graph.values[view.value].device);
    graph.nodes.push(Node {
        work: Work::Kernel(Op::Map(Map::identity(dtype))),
        inputs: vec![view.clone()],
        outputs: vec![output.clone()],
        site: None,
        recomputed: false,
    });
    output
}
