//! Writing variables where they lie, and the copies that make that safe. A training step usually
//! needs none: each weight is last read by the kernel that updates it.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::{Map, Spec};

use crate::{Graph, Node, ValueId, ValueSource, View};

/// Adds copies until each write's last value can be computed straight into its variable, and
/// nothing that outlives the call, or that a host op sees, lies in a variable that is written.
pub(super) fn add_copies(graph: &mut Graph) {
    let mut is_overwritten = vec![false; graph.values.len()];
    for (first, _) in &graph.writes {
        is_overwritten[*first] = true;
    }
    copy_for_host_ops(graph, &is_overwritten);
    // Old values are saved before any of the copies into variables can overwrite them.
    save_old_values(graph, &is_overwritten);
    copy_into_variables(graph);
}

/// A host op may hold on to its inputs, so it gets a copy of a variable that will change.
fn copy_for_host_ops(graph: &mut Graph, is_overwritten: &[bool]) {
    for mut node in core::mem::take(&mut graph.nodes) {
        if node.is_host_op() {
            for input in &mut node.inputs {
                if is_overwritten[input.value] {
                    input.value = append_copy(graph, &graph.whole(input.value)).value;
                }
            }
        }
        graph.nodes.push(node);
    }
}

/// Copies the old value of a variable that is returned, or is stored in a variable.
fn save_old_values(graph: &mut Graph, is_overwritten: &[bool]) {
    let mut results = core::mem::take(&mut graph.results);
    let mut writes = core::mem::take(&mut graph.writes);
    for view in results.iter_mut().chain(writes.iter_mut().map(|(_, last)| last)) {
        if is_overwritten[view.value] {
            *view = append_copy(graph, view);
        }
    }
    graph.results = results;
    graph.writes = writes;
}

/// Where the kernel that computes a variable's last value cannot write into the variable, ends the
/// plan with a copy that does.
fn copy_into_variables(graph: &mut Graph) {
    let last_reads = graph.last_reads();
    let mut writers = private_writers(graph);
    let mut writes = core::mem::take(&mut graph.writes);
    for (first, last) in &mut writes {
        // Taking the writer keeps a second variable from claiming the same value.
        let is_direct = writers[last.value].take().is_some_and(|writer| {
            let fills_the_variable = graph.values[last.value].spec.bytes() == last.spec.bytes();
            let is_read_later = last_reads[*first] > Some(writer.position);
            fills_the_variable
                && !is_read_later
                && can_overwrite(&graph.nodes[writer.position], *first, writer.output)
        });
        if !is_direct {
            *last = append_copy(graph, last);
        }
    }
    graph.writes = writes;
}

/// One output of the node at some position.
#[derive(Clone, Copy)]
struct Writer {
    position: usize,
    output: usize,
}

/// The writer of each value that a kernel writes and only kernels read.
fn private_writers(graph: &Graph) -> Vec<Option<Writer>> {
    let mut writers = vec![None; graph.values.len()];
    for (position, node) in graph.nodes.iter().enumerate() {
        if node.op().is_some() {
            for (output, view) in node.outputs.iter().enumerate() {
                writers[view.value] = Some(Writer { position, output });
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

/// Whether `node` may write an output over `value`, as far as its own reads go: it must read each
/// element of the value just before it writes that same place.
pub(super) fn can_overwrite(node: &Node, value: ValueId, output: usize) -> bool {
    let Some(op) = node.op() else { return false };
    let allowed = op.overwritable(output, node.inputs.len());
    let written = &node.outputs[output].spec;
    let mut reads = node.inputs.iter().enumerate().filter(|(_, view)| view.value == value);
    reads.all(|(input, view)| {
        allowed.contains(&input)
            && view.spec.dtype == written.dtype
            && view.spec.layout.matches(&written.layout)
    })
}

/// Appends a node that copies `view`, in row-major order.
fn append_copy(graph: &mut Graph, view: &View) -> View {
    let dtype = view.spec.dtype;
    let spec = Spec::contiguous(dtype, &view.spec.layout.shape);
    let copy = graph.add_value(ValueSource::Computed, spec, graph.values[view.value].device);
    graph.nodes.push(Node::of_map(Map::identity(dtype), vec![view.clone()], vec![copy.clone()]));
    copy
}
