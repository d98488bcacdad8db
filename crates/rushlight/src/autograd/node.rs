//! The graph: a node for each op, with an edge to the node behind each of its inputs. Edges
//! point at nodes rather than tensors, so values stay alive only if a rule saves them.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::slice;
use core::sync::atomic::AtomicBool;

use rushlight_kernel::Spec;
// A mutex that also works without `std`.
use rushlight_system::Lock;
use smallvec::SmallVec;

use super::Moment;
use super::rule::Rule;
use crate::Tensor;
use crate::context::{self, Site};

/// One op that was run, or a leaf where gradients end.
pub(crate) struct Node {
    pub role: Role,
    /// Empty for a leaf.
    pub inputs: Edges,
    /// Locked because a variable keeps its leaf when it changes dtype.
    pub outputs: Lock<SmallVec<[Spec; 1]>>,
    /// Gone once a backward pass has used it, which frees the tensors that it saved.
    pub(super) rule: Lock<Option<Rule>>,
    /// The user's call, for the errors of its backward pass.
    pub site: Option<Site>,
    /// When it was made, by which a function's own nodes are told from those that it captured.
    pub(super) made: Moment,
    /// Whether it stands for a whole compiled or mapped function.
    pub(super) is_subgraph: bool,
    /// For a variable, whether any module has listed it, or any optimiser taken it.
    pub is_listed: AtomicBool,
}

/// What a node stands for. All but an op are leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Op,
    /// A tensor marked `with_grad`.
    Input,
    /// A variable that is trained.
    Parameter,
    /// A variable that is not.
    Buffer,
}

impl Role {
    pub fn is_variable(self) -> bool {
        matches!(self, Self::Parameter | Self::Buffer)
    }
}

/// One output of a node.
#[derive(Clone)]
pub(crate) struct Edge {
    pub node: Arc<Node>,
    pub output: usize,
}

/// For each input of an op, the way to its gradient.
pub(crate) type Edges = SmallVec<[Option<Edge>; 3]>;

/// The node's address and the output's number, which name an edge for as long as it lives.
pub(crate) type EdgeId = (usize, usize);

impl Edge {
    pub fn id(&self) -> EdgeId {
        (self.node.address(), self.output)
    }

    pub fn leads_to(&self, node: &Arc<Node>) -> bool {
        Arc::ptr_eq(&self.node, node)
    }
}

impl Node {
    pub(super) fn new(role: Role, inputs: Edges, outputs: &[Tensor], rule: Option<Rule>) -> Self {
        Self {
            role,
            inputs,
            outputs: Lock::new(outputs.iter().map(|output| output.spec().clone()).collect()),
            rule: Lock::new(rule),
            site: context::site(),
            made: Moment::latest(),
            is_subgraph: false,
            is_listed: AtomicBool::new(false),
        }
    }

    /// A starting point for gradients shaped like `value`.
    pub fn leaf(value: &Tensor, role: Role) -> Edge {
        let node = Self::new(role, Edges::new(), slice::from_ref(value), None);
        Edge { node: Arc::new(node), output: 0 }
    }

    /// Points each of its `outputs` that is a float at this node.
    pub(super) fn attach(self, outputs: &mut [Tensor]) {
        let node = Arc::new(self);
        for (output, tensor) in outputs.iter_mut().enumerate() {
            if tensor.dtype().is_floating_point() {
                tensor.set_edge(Some(Edge { node: node.clone(), output }));
            }
        }
    }

    /// What tells it from every other node that is still held.
    pub fn address(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self) as usize
    }

    pub fn is_leaf(&self) -> bool {
        self.inputs.is_empty()
    }

    /// Whether a backward pass has been through here, and freed the way back.
    pub fn is_spent(&self) -> bool {
        !self.is_leaf() && self.rule.lock().is_none()
    }

    /// Lets go of everything behind this node, leaving the nodes that may now be dead in `rest`.
    fn dismantle(&mut self, rest: &mut Vec<Arc<Node>>) {
        // The rule's saved inputs point at these same nodes, so it must not be their last owner.
        rest.extend(self.inputs.drain(..).flatten().map(|edge| edge.node));
        self.rule = Lock::new(None);
    }
}

// The default would recurse, and overflow the stack on a long chain.
impl Drop for Node {
    fn drop(&mut self) {
        let mut rest = Vec::new();
        self.dismantle(&mut rest);
        while let Some(node) = rest.pop() {
            if let Some(mut node) = Arc::into_inner(node) {
                node.dismantle(&mut rest);
            }
        }
    }
}

/// The nodes that `roots` lead back to, each after those behind it, going no further than any for
/// which `stops` holds. It is a depth-first search, with a stack in place of recursion.
pub(crate) fn nodes_behind<'a>(
    roots: impl IntoIterator<Item = &'a Edge>,
    stops: impl Fn(&Arc<Node>) -> bool,
) -> Vec<&'a Arc<Node>> {
    enum Task<'a> {
        Enter(&'a Arc<Node>),
        Leave(&'a Arc<Node>),
    }

    let mut order = Vec::new();
    let mut seen = BTreeSet::new();
    let mut stack: Vec<Task> = roots.into_iter().map(|edge| Task::Enter(&edge.node)).collect();
    while let Some(task) = stack.pop() {
        match task {
            Task::Enter(node) if seen.insert(node.address()) => {
                stack.push(Task::Leave(node));
                if !stops(node) {
                    let behind = node.inputs.iter().rev().flatten();
                    stack.extend(behind.map(|edge| Task::Enter(&edge.node)));
                }
            }
            Task::Enter(_) => {}
            Task::Leave(node) => order.push(node),
        }
    }
    order
}
