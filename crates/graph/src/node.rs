//! One piece of a graph's work, and the questions that passes ask of it.

use alloc::vec::Vec;

use rushlight_kernel::{Call, Map, Named, Op, Row, Spec};
use smallvec::SmallVec;

use crate::array::ArrayOp;
use crate::{HostOp, Site, ValueId, View};

/// One piece of work.
#[derive(Clone)]
pub struct Node {
    /// What to do.
    pub work: Work,
    /// What it reads.
    pub inputs: Vec<View>,
    /// Each is dense, though after fusion perhaps in another shape than its value's. Only an
    /// [extension](rushlight_kernel::Extensions) has several outputs fill one value.
    pub outputs: Vec<View>,
    /// The op in the user's program that it is part of.
    pub site: Option<Site>,
    /// Whether this repeats earlier work on purpose, so that its results need not be kept.
    pub recomputed: bool,
}

/// What a node does.
#[derive(Clone)]
pub enum Work {
    /// A call of the backend.
    Kernel(Op),
    /// A call of a function.
    Host(HostOp),
    /// Only in a trace for a format without strides, which cannot be run.
    Array(ArrayOp),
}

/// One value that passes between two nodes, as each of them sees it.
pub(crate) struct Edge<'a> {
    pub written: &'a View,
    pub read: &'a View,
}

impl<'a> Edge<'a> {
    /// The first of `inputs` that is one of `outputs`.
    pub fn between(outputs: &'a [View], inputs: &'a [View]) -> Option<Self> {
        inputs.iter().find_map(|read| {
            let written = outputs.iter().find(|output| output.value == read.value)?;
            Some(Self { written, read })
        })
    }
}

impl Node {
    /// A map that comes from no op of the user's.
    pub(crate) fn of_map(map: Map, inputs: Vec<View>, outputs: Vec<View>) -> Self {
        Self { work: Work::Kernel(Op::Map(map)), inputs, outputs, site: None, recomputed: false }
    }

    /// The name of its work, for profiles and listings.
    pub fn name(&self) -> &'static str {
        match &self.work {
            Work::Kernel(op) => op.name(),
            Work::Host(host) => host.name,
            Work::Array(_) => "array",
        }
    }

    /// Its kernel, if it is one.
    pub fn op(&self) -> Option<&Op> {
        match &self.work {
            Work::Kernel(op) => Some(op),
            _ => None,
        }
    }

    pub(crate) fn is_host_op(&self) -> bool {
        matches!(self.work, Work::Host(_))
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.op(), Some(Op::Map(_)))
    }

    pub(crate) fn is_reduce(&self) -> bool {
        matches!(self.op(), Some(Op::Reduce(..)))
    }

    /// Whether it multiplies its first two inputs, and has an epilogue.
    pub(crate) fn is_product(&self) -> bool {
        self.op().and_then(Op::epilogue).is_some()
    }

    /// Whether it is a kernel with nothing to compute.
    pub fn is_empty(&self) -> bool {
        self.op().is_some() && self.outputs.iter().all(|output| output.spec.layout.numel() == 0)
    }

    /// Its row kernel, if it is one.
    pub(crate) fn row(&self) -> Option<&Row> {
        match self.op()? {
            Op::Named(Named::Row(row)) => Some(row),
            _ => None,
        }
    }

    /// The scalar program of a map or a reduce, or the epilogue of a product.
    pub fn map(&self) -> Option<&Map> {
        match self.op()? {
            Op::Map(map) | Op::Reduce(_, map) => Some(map),
            other => other.epilogue(),
        }
    }

    pub(crate) fn map_mut(&mut self) -> Option<&mut Map> {
        match &mut self.work {
            Work::Kernel(Op::Map(map) | Op::Reduce(_, map)) => Some(map),
            Work::Kernel(other) => other.epilogue_mut(),
            _ => None,
        }
    }

    /// The two inputs that a product multiplies. Any other node has none.
    pub(crate) fn factors(&self) -> &[View] {
        if self.is_product() { &self.inputs[..2] } else { &[] }
    }

    /// The inputs after the factors, which its program reads element by element.
    pub(crate) fn elementwise_inputs(&self) -> &[View] {
        &self.inputs[self.factors().len()..]
    }

    /// How many of its inputs are views of `value`.
    pub(crate) fn reads_of(&self, value: ValueId) -> usize {
        self.inputs.iter().filter(|input| input.value == value).count()
    }

    pub(crate) fn reads(&self, value: ValueId) -> bool {
        self.inputs.iter().any(|input| input.value == value)
    }

    pub(crate) fn writes(&self, value: ValueId) -> bool {
        self.outputs.iter().any(|output| output.value == value)
    }

    pub(crate) fn output_bytes(&self) -> usize {
        self.outputs.iter().map(|output| output.spec.bytes()).sum()
    }

    /// Lends `f` this node as a backend sees it, if it is a kernel. `in_place` pairs each input
    /// with the output that overwrites it.
    pub fn with_call<T>(
        &self,
        in_place: &[(usize, usize)],
        f: impl FnOnce(&Call) -> T,
    ) -> Option<T> {
        let op = self.op()?;
        let inputs = specs(&self.inputs);
        let outputs = specs(&self.outputs);
        Some(f(&Call { op, inputs: &inputs, outputs: &outputs, in_place, constants: &[] }))
    }
}

fn specs(views: &[View]) -> SmallVec<[Spec; 6]> {
    views.iter().map(|view| view.spec.clone()).collect()
}
