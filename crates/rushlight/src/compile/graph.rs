//! What tracing produces and the passes rewrite: kernels in the order that they run, over values
//! that are each written once.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_kernel::{Buffer, Call, Map, Op, Spec};

use crate::Device;
use crate::context::Site;

/// A position in [`Graph::values`].
pub(crate) type ValueId = usize;

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    /// What the function returns.
    pub results: Vec<View>,
    /// For each variable that is written, its value at the call and its last value.
    pub writes: Vec<(ValueId, View)>,
    /// The outputs of kernels that are run only because they may fail.
    pub checks: Vec<View>,
}

/// The contents of one buffer.
#[derive(Clone)]
pub(crate) struct Value {
    pub source: Source,
    pub spec: Spec,
    pub device: Device,
}

#[derive(Clone)]
pub(crate) enum Source {
    Argument(usize),
    /// What the variable with this identity holds when the function is called.
    Variable(usize),
    Constant(Arc<Buffer>),
    /// An output of a node.
    Computed,
}

/// A value as one reader sees it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct View {
    pub value: ValueId,
    pub spec: Spec,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    pub inputs: Vec<View>,
    /// Each is dense, though after fusion perhaps in another shape than its value's.
    pub outputs: Vec<View>,
    pub site: Option<Site>,
    /// Whether this repeats earlier work on purpose, so that its results need not be kept.
    pub recomputed: bool,
}

impl Graph {
    pub fn add_value(&mut self, source: Source, spec: Spec, device: Device) -> View {
        self.values.push(Value { source, spec: spec.clone(), device });
        View { value: self.values.len() - 1, spec }
    }

    pub fn device_of(&self, node: &Node) -> Device {
        self.values[node.outputs[0].value].device
    }

    /// Whether the backend takes on a node that a pass has made.
    pub fn accepts(&self, node: &Node) -> bool {
        node.with_call(&[], |call| self.device_of(node).0.accepts(call))
    }

    /// For each value, how many views of it are read or escape.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = alloc::vec![0; self.values.len()];
        let views = self.nodes.iter().flat_map(|node| &node.inputs).chain(self.escaping());
        views.for_each(|view| counts[view.value] += 1);
        counts
    }

    /// The views that are needed though no node reads them.
    pub fn escaping(&self) -> impl Iterator<Item = &View> {
        self.results.iter().chain(self.writes.iter().map(|write| &write.1)).chain(&self.checks)
    }

    pub fn escaping_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let writes = self.writes.iter_mut().map(|write| &mut write.1);
        self.results.iter_mut().chain(writes).chain(&mut self.checks)
    }
}

impl Node {
    /// The scalar program that this node runs on each element, if it has one.
    pub fn map(&self) -> Option<&Map> {
        match &self.op {
            Op::Map(map) | Op::Reduce(_, map) => Some(map),
            other => other.epilogue(),
        }
    }

    pub fn map_mut(&mut self) -> Option<&mut Map> {
        match &mut self.op {
            Op::Map(map) | Op::Reduce(_, map) => Some(map),
            other => other.epilogue_mut(),
        }
    }

    /// How many leading inputs are multiplied together, to be the program's first input.
    pub fn factors(&self) -> usize {
        if self.op.epilogue().is_some() { 2 } else { 0 }
    }

    /// Whether there is nothing to compute.
    pub fn is_empty(&self) -> bool {
        self.outputs.iter().all(|output| output.spec.layout.numel() == 0)
    }

    /// Lends `f` this node as a backend sees it.
    pub fn with_call<T>(&self, in_place: &[(usize, usize)], f: impl FnOnce(&Call) -> T) -> T {
        let specs = |views: &[View]| views.iter().map(|view| view.spec.clone()).collect::<Vec<_>>();
        f(&Call {
            op: &self.op,
            inputs: &specs(&self.inputs),
            outputs: &specs(&self.outputs),
            in_place,
        })
    }
}
