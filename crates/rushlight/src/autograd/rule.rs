//! How an op states its gradient: as a *rule*, a closure from the gradients of its outputs to those
//! of its inputs. What the closure captures is what the op saves for the backward pass.

use alloc::sync::Arc;
use core::slice;

use rushlight_graph::array::Span;
use smallvec::SmallVec;

use super::{Edge, Node, Role, is_grad_enabled};
use crate::{Result, Tensor};

pub(super) type Rule = Arc<dyn Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync>;

/// What a rule is told when the backward pass reaches its node.
pub(crate) struct BackwardStep<'a> {
    pub(super) node: &'a Arc<Node>,
    /// The gradient of each output; at least one is present.
    pub grads: &'a [Option<Tensor>],
    pub(super) wanted: &'a [bool],
    /// Only ever given to a subgraph's rule, to ask for the gradients of these outputs instead.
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
        let is_tracked = is_grad_enabled() && saved.dtype().is_floating_point();
        saved.clone().with_edge(is_tracked.then(|| Edge { node: self.node.clone(), output }))
    }
}

/// A rule's answer: for each input of the op, what to add to its gradient.
pub(crate) type GradientParts = SmallVec<[Option<GradientPart>; 3]>;

/// What one use of a tensor adds to its gradient.
pub(crate) enum GradientPart {
    /// It may keep the shape that the tensor was broadcast to, and have any float dtype. It is
    /// summed and cast to fit.
    Whole(Tensor),
    /// The gradient of a slice. A span is a start, a length and a step along some dimensions.
    Slice(Span, Tensor),
    /// The gradient of a gather along `dim`.
    Lookup { dim: usize, index: Tensor, grad: Tensor },
}

/// The [`GradientParts`] for some whole tensors, or options of them.
macro_rules! parts {
    ($($part:expr),* $(,)?) => {
        [$(Option::<$crate::Tensor>::from($part).map($crate::autograd::GradientPart::Whole)),*]
            .into_iter()
            .collect::<$crate::autograd::GradientParts>()
    };
}
pub(crate) use parts;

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
        add_node(inputs, outputs, Arc::new(rule));
    }
}

// Apart from `record`, so that it is compiled once and not for each rule.
fn add_node(inputs: &[&Tensor], outputs: &mut [Tensor], rule: Rule) {
    let edges = inputs.iter().map(|input| input.edge().cloned()).collect();
    Node::new(Role::Op, edges, outputs, Some(rule)).attach(outputs);
}

impl Tensor {
    /// [`record`], for an op with one output.
    pub(crate) fn with_rule(
        mut self,
        inputs: &[&Tensor],
        rule: impl Fn(&BackwardStep) -> Result<GradientParts> + Send + Sync + 'static,
    ) -> Self {
        record(inputs, slice::from_mut(&mut self), rule);
        self
    }

    /// Marks this as `input` in another form: broadcast, cast or copied.
    pub(crate) fn standing_for(self, input: &Tensor) -> Self {
        self.with_rule(&[input], |step| Ok(parts![step.grad().clone()]))
    }
}
