//! What tracing produces and the passes rewrite: kernels in the order that they run, over values
//! that are each written once.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_kernel::{Buffer, Call, Op, Spec};

use crate::Device;
use crate::context::Site;

/// A position in [`Graph::values`].
pub(crate) type ValueId = usize;

#[derive(Default)]
pub(crate) struct Graph {
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    /// What the function returns.
    pub results: Vec<View>,
    /// Each variable that is written, by number, with its last value.
    pub writes: Vec<(usize, View)>,
}

/// The contents of one buffer.
pub(crate) struct Value {
    pub source: Source,
    pub spec: Spec,
    pub device: Device,
}

#[derive(Clone)]
pub(crate) enum Source {
    Argument(usize),
    /// What the variable with this number holds when the function is called.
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
}

impl Graph {
    pub fn add_value(&mut self, source: Source, spec: Spec, device: Device) -> View {
        self.values.push(Value { source, spec: spec.clone(), device });
        View { value: self.values.len() - 1, spec }
    }

    pub fn device_of(&self, node: &Node) -> Device {
        self.values[node.outputs[0].value].device
    }

    /// The views that outlive a call.
    pub fn escaping(&self) -> impl Iterator<Item = &View> {
        self.results.iter().chain(self.writes.iter().map(|write| &write.1))
    }
}

impl Node {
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
