//! What tracing produces and the passes rewrite: nodes in the order that they run, over values
//! that are each written once.
//!
//! There are no nodes for reshapes, transposes or slices. A node reads a value through a [`View`],
//! whose layout already says all that.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::{Buffer, Extensions, Spec};

use crate::{Device, Node};

/// A position in [`Graph::values`]. No stage renumbers values; some just fall out of use.
pub type ValueId = usize;

/// A function from inputs to results, which may also give some inputs new values.
#[derive(Clone, Default)]
pub struct Graph {
    /// Every buffer that is read or written.
    pub values: Vec<Value>,
    /// The values that a call provides: its arguments, then the variables that it uses.
    pub inputs: Vec<ValueId>,
    /// The work, each node after those that it reads.
    pub nodes: Vec<Node>,
    /// What the function returns.
    pub results: Vec<View>,
    /// For each variable that is written, its input and its last value, which is packed.
    pub writes: Vec<(ValueId, View)>,
    /// The outputs of kernels that are run only because they may fail.
    pub checks: Vec<View>,
    /// Whether it is the forward or the backward half of a function. The values that the first
    /// saves for the second are most of the memory that they take.
    pub is_half: bool,
}

/// The contents of one buffer.
#[derive(Clone)]
pub struct Value {
    /// Where they come from.
    pub source: ValueSource,
    /// The array that fills it.
    pub spec: Spec,
    /// Where it is.
    pub device: Device,
}

/// Where a value comes from.
#[derive(Clone)]
pub enum ValueSource {
    /// This position in [`Graph::inputs`].
    Input(usize),
    /// It is the same in every call.
    Constant(Arc<Buffer>),
    /// An output of a node.
    Computed,
}

/// A value as one reader sees it.
#[derive(Clone, PartialEq)]
pub struct View {
    /// The value.
    pub value: ValueId,
    /// The elements of its buffer that are seen.
    pub spec: Spec,
}

impl Graph {
    /// Adds a value, and returns a view of all of it.
    pub fn add_value(&mut self, source: ValueSource, spec: Spec, device: Device) -> View {
        self.values.push(Value { source, spec: spec.clone(), device });
        View { value: self.values.len() - 1, spec }
    }

    /// Adds the next input.
    pub fn add_input(&mut self, spec: Spec, device: Device) -> View {
        let view = self.add_value(ValueSource::Input(self.inputs.len()), spec, device);
        self.inputs.push(view.value);
        view
    }

    /// A view of all of a value.
    pub fn whole(&self, value: ValueId) -> View {
        View { value, spec: self.values[value].spec.clone() }
    }

    /// Whether a node writes `value`, so that it is neither an input nor a constant.
    pub(crate) fn is_computed(&self, value: ValueId) -> bool {
        matches!(self.values[value].source, ValueSource::Computed)
    }

    /// The memory that a value takes on top of the inputs and constants.
    pub(crate) fn computed_bytes(&self, value: ValueId) -> usize {
        if self.is_computed(value) { self.values[value].spec.bytes() } else { 0 }
    }

    /// Where `node` runs.
    pub fn device_of(&self, node: &Node) -> Device {
        self.values[node.outputs[0].value].device
    }

    /// Whether the backend takes on a named op, or a kernel that a pass has made.
    pub fn accepts(&self, node: &Node) -> bool {
        let backend = self.device_of(node).0;
        node.with_call(&[], |call| backend.accepts(call)).unwrap_or(false)
    }

    /// The unusual calls that the backend of `node` asks the passes to make.
    pub(crate) fn extensions(&self, node: &Node) -> Extensions {
        self.device_of(node).0.extensions()
    }

    /// Whether any node calls the host.
    pub fn has_host_ops(&self) -> bool {
        self.nodes.iter().any(Node::is_host_op)
    }

    /// The views that *escape*: they are needed though no node may read them.
    pub fn escaping(&self) -> impl Iterator<Item = &View> {
        let written = self.writes.iter().map(|(_, last)| last);
        self.results.iter().chain(written).chain(&self.checks)
    }

    /// As [`escaping`](Self::escaping).
    pub fn escaping_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let written = self.writes.iter_mut().map(|(_, last)| last);
        self.results.iter_mut().chain(written).chain(&mut self.checks)
    }

    /// For each value, how many views of it are read or escape.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let read = self.nodes.iter().flat_map(|node| &node.inputs);
        for view in read.chain(self.escaping()) {
            counts[view.value] += 1;
        }
        counts
    }

    /// For each value, the position of its last reader; past the end if it is a result.
    pub fn last_reads(&self) -> Vec<Option<usize>> {
        let mut last = vec![None; self.values.len()];
        for (position, node) in self.nodes.iter().enumerate() {
            for input in &node.inputs {
                last[input.value] = Some(position);
            }
        }
        for result in &self.results {
            last[result.value] = Some(self.nodes.len());
        }
        last
    }

    /// For each value, whether it is one of `roots` or goes into computing one.
    pub fn ancestry(&self, roots: impl IntoIterator<Item = ValueId>) -> Vec<bool> {
        let mut needed = vec![false; self.values.len()];
        for root in roots {
            needed[root] = true;
        }
        for node in self.nodes.iter().rev() {
            if node.outputs.iter().any(|output| needed[output.value]) {
                for input in &node.inputs {
                    needed[input.value] = true;
                }
            }
        }
        needed
    }
}
