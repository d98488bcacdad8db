//! The graph: a node for each op, with an edge to the node behind each of its inputs. Edges
//! point at nodes rather than tensors, so values stay alive only if a rule saves them.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rushlight_kernel::Spec;
use rushlight_system::Lock;
use smallvec::SmallVec;

use super::{GradientPart, is_grad_enabled};
use crate::context::{self, Site};
use crate::{Result, Tensor};

/// A rule's answer: for each input of the op, what to add to its gradient.
///
/// A part may keep the shape that its input was broadcast to, and have any float dtype. It is
/// summed and cast to fit.
pub(crate) type GradientParts = SmallVec<[Option<GradientPart>; 3]>;

/// The [`GradientParts`] for some tensors, or options of them.
macro_rules! parts {
    ($($part:expr),* $(,)?) => {
        [$(Option::<$crate::Tensor>::from($part).map($crate::autograd::GradientPart::Whole)),*]
            .into_iter()
            .collect::<$crate::autograd::GradientParts>()
    };
}
pub(crate) use parts;

pub(super) type Rule = Arc<dyn Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync>;

pub(crate) struct Node {
    pub site: Option<Site>,
    pub role: Role,
    /// For a variable, whether any module has listed it, or any optimiser taken it.
    pub is_listed: AtomicBool,
    /// Whether it stands for a [`Subgraph`](super::Subgraph), in which one output may be computed
    /// from another.
    pub(super) is_subgraph: bool,
    made: Moment,
    /// Empty for a leaf.
    pub inputs: Edges,
    /// Locked because a variable keeps its leaf when it changes dtype.
    pub outputs: Lock<SmallVec<[Spec; 1]>>,
    /// Gone once a walk has used it, which frees the tensors that it saved.
    pub(super) rule: Lock<Option<Rule>>,
}

/// What a node stands for. All but an op are leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Op,
    /// A tensor marked `with_grad`.
    Input,
    Parameter,
    Buffer,
}

impl Role {
    pub fn is_variable(self) -> bool {
        matches!(self, Self::Parameter | Self::Buffer)
    }
}

/// A point in time, which tells the nodes made before it from those made since, on any thread.
#[derive(Clone, Copy)]
pub(crate) struct Moment(usize);

static CLOCK: AtomicUsize = AtomicUsize::new(0);

impl Moment {
    pub fn now() -> Self {
        Self(CLOCK.fetch_add(1, Ordering::Relaxed).wrapping_add(1))
    }

    fn latest() -> Self {
        Self(CLOCK.load(Ordering::Relaxed))
    }

    /// Whether `node` was made before this moment. On a 32-bit chip, the clock may have wrapped.
    pub fn follows(self, node: &Node) -> bool {
        (self.0.wrapping_sub(node.made.0) as isize) > 0
    }

    /// The edges by which the graph behind `roots` leads to variables, and to older nodes.
    pub fn edges_back<'a>(self, roots: impl Iterator<Item = &'a Edge> + Clone) -> Vec<Edge> {
        let is_outside = |node: &Arc<Node>| self.follows(node) || node.role.is_variable();
        let inside = nodes_behind(roots.clone(), is_outside).into_iter().filter(|n| !is_outside(n));
        let edges = roots.chain(inside.flat_map(|node| node.inputs.iter().flatten()));
        let mut seen = BTreeSet::new();
        edges.filter(|edge| is_outside(&edge.node) && seen.insert(edge.id())).cloned().collect()
    }
}

/// For each input of an op, the way to its gradient.
pub(crate) type Edges = SmallVec<[Option<Edge>; 3]>;

/// One output of a node.
#[derive(Clone)]
pub(crate) struct Edge {
    pub node: Arc<Node>,
    pub output: usize,
}

impl Edge {
    pub fn leads_to(&self, node: &Arc<Node>) -> bool {
        Arc::ptr_eq(&self.node, node)
    }

    /// Its identity, for as long as it lives.
    pub fn id(&self) -> (usize, usize) {
        (self.node.address(), self.output)
    }
}

impl Node {
    /// What tells it from every other node that is still held.
    pub fn address(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self) as usize
    }

    /// A starting point for gradients shaped like `value`.
    pub fn leaf(value: &Tensor, role: Role) -> Edge {
        let node = Self {
            site: context::site(),
            role,
            is_listed: AtomicBool::new(false),
            is_subgraph: false,
            made: Moment::latest(),
            inputs: SmallVec::new(),
            outputs: Lock::new([value.spec().clone()].into()),
            rule: Lock::new(None),
        };
        Edge { node: Arc::new(node), output: 0 }
    }

    pub fn is_leaf(&self) -> bool {
        self.inputs.is_empty()
    }

    /// Whether a walk has been through here, and freed the way back.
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
/// which `stops` holds.
pub(crate) fn nodes_behind<'a>(
    roots: impl IntoIterator<Item = &'a Edge>,
    stops: impl Fn(&Arc<Node>) -> bool,
) -> Vec<&'a Arc<Node>> {
    let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
    let mut stack: Vec<_> = roots.into_iter().map(|edge| (&edge.node, false)).collect();
    while let Some((node, expanded)) = stack.pop() {
        if expanded {
            order.push(node);
        } else if seen.insert(Arc::as_ptr(node)) {
            stack.push((node, true));
            let behind = node.inputs.iter().rev().flatten().filter(|_| !stops(node));
            stack.extend(behind.map(|edge| (&edge.node, false)));
        }
    }
    order
}

/// What a rule is told when the walk reaches its node.
pub(crate) struct BackwardStep<'a> {
    pub(super) node: &'a Arc<Node>,
    /// The gradient of each output; at least one is present.
    pub grads: &'a [Option<Tensor>],
    pub(super) wanted: &'a [bool],
    /// Only ever given to a subgraph's rule, which then answers for its outputs and not its inputs:
    /// with the whole gradient of each that is marked here, by way of the others too.
    pub asked: Option<&'a [bool]>,
}

impl BackwardStep<'_> {
    /// The gradient of the output, for an op with only one that has any.
    pub fn grad(&self) -> &Tensor {
        self.grads.iter().flatten().next().expect("a step has a gradient")
    }

    /// Whether the gradient of input number `input` leads anywhere.
    pub fn wants(&self, input: usize) -> bool {
        self.wanted[input]
    }

    /// Where each input's gradient goes.
    pub fn edges(&self) -> &[Option<Edge>] {
        &self.node.inputs
    }

    /// Whether the rule is dropped after this, so that it may give away what it saved.
    pub fn is_last(&self) -> bool {
        self.node.is_spent()
    }

    /// The result of `compute`, if the gradient of that input is wanted.
    pub fn when(
        &self,
        input: usize,
        compute: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Option<Tensor>> {
        self.wants(input).then(compute).transpose()
    }

    /// Output number `output`, from a copy `saved` before the rule was attached. A rule that held
    /// the output itself would own its own node, and never be freed.
    pub fn output(&self, output: usize, saved: &Tensor) -> Tensor {
        let tracked = is_grad_enabled() && saved.dtype().is_floating_point();
        saved.clone().with_edge(tracked.then(|| Edge { node: self.node.clone(), output }))
    }
}

/// Whether an op on `inputs` needs a rule.
pub(crate) fn wanted(inputs: &[&Tensor]) -> bool {
    inputs.iter().any(|input| input.requires_grad()) && is_grad_enabled()
}

/// Makes `rule` the way back from the float `outputs` to `inputs`, if any is [`wanted`].
pub(crate) fn record(
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
    rule: impl Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync + 'static,
) {
    if wanted(inputs) {
        attach(edges_of(inputs), outputs, Arc::new(rule), false);
    }
}

/// [`record`], for an op that has inputs which are known only by their edges.
pub(crate) fn record_edges(
    inputs: Edges,
    outputs: &mut [Tensor],
    rule: impl Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync + 'static,
) {
    if inputs.iter().any(Option::is_some) && is_grad_enabled() {
        attach(inputs, outputs, Arc::new(rule), false);
    }
}

/// [`record_edges`], for a subgraph. Its rule also answers for [`BackwardStep::asked`].
pub(crate) fn record_subgraph(
    inputs: Edges,
    outputs: &mut [Tensor],
    rule: impl Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync + 'static,
) {
    if inputs.iter().any(Option::is_some) && is_grad_enabled() {
        attach(inputs, outputs, Arc::new(rule), true);
    }
}

fn edges_of(inputs: &[&Tensor]) -> Edges {
    inputs.iter().map(|input| input.edge().cloned()).collect()
}

fn attach(inputs: Edges, outputs: &mut [Tensor], rule: Rule, is_subgraph: bool) {
    let node = Arc::new(Node {
        site: context::site(),
        role: Role::Op,
        is_listed: AtomicBool::new(false),
        is_subgraph,
        made: Moment::latest(),
        inputs,
        outputs: Lock::new(outputs.iter().map(|output| output.spec().clone()).collect()),
        rule: Lock::new(Some(rule)),
    });
    for (output, tensor) in outputs.iter_mut().enumerate() {
        if tensor.dtype().is_floating_point() {
            tensor.set_edge(Some(Edge { node: node.clone(), output }));
        }
    }
}

impl Tensor {
    /// [`record`], for an op with one output.
    pub(crate) fn with_rule(
        mut self,
        inputs: &[&Tensor],
        rule: impl Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync + 'static,
    ) -> Self {
        record(inputs, core::slice::from_mut(&mut self), rule);
        self
    }

    /// Marks this as `input` in another form: broadcast, cast or copied.
    pub(crate) fn standing_for(self, input: &Tensor) -> Self {
        self.with_rule(&[input], |step| Ok(parts![step.grad().clone()]))
    }
}
