//! Ops that a backend may run as one kernel, such as convolution, attention and softmax. Each also
//! has a definition in plain ops, which is used when the backend declines, and for gradients of
//! gradients.

use alloc::boxed::Box;
use alloc::vec;

use rushlight_kernel::{Op, Spec};
use smallvec::SmallVec;

use super::definitions::Define;
use crate::autograd::{self, BackwardStep, GradientPart, GradientParts};
use crate::dispatch::Kernel;
use crate::{Result, Tensor, autocast, inspect};

/// A named op and its backward. Its first output is the result; any others are for the backward.
pub(crate) struct FusedOp<'a> {
    pub forward: Kernel<'a>,
    /// The kernels that between them give the inputs' gradients. An input of an epilogue is a
    /// bias, and needs none.
    pub backward: SmallVec<[BackwardKernel; 2]>,
    /// A function that does the work of any of those kernels in plain ops.
    pub define: Define,
}

pub(crate) struct BackwardKernel {
    pub op: Op,
    pub reads: SmallVec<[FusedOperand; 7]>,
    /// For each output, which input's gradient it is, and its spec.
    pub gives: SmallVec<[(usize, Spec); 3]>,
}

/// An operand of a backward kernel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FusedOperand {
    /// The gradient of the result.
    Grad,
    /// An input of the forward.
    Input(usize),
    /// An output of the forward.
    Output(usize),
}

/// The result of a fused op in plain ops, from its inputs.
type Definition = dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync;

impl FusedOp<'_> {
    /// The result, by the kernels or else by `definition` on the same inputs.
    pub fn run(
        self,
        definition: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        if !self.is_accepted() {
            return fall_back(&definition, &owned(self.forward.inputs));
        }
        if !autograd::wanted(self.forward.inputs) {
            return self.forward.one();
        }
        self.run_with_rule(Box::new(definition))
    }

    /// Whether the backend takes the forward, and each gradient that is needed has a kernel.
    fn is_accepted(&self) -> bool {
        let Kernel { inputs, views, outputs, .. } = &self.forward;
        let is_empty = views.iter().chain(outputs).any(|spec| spec.layout.numel() == 0);
        if is_empty || !self.forward.is_accepted() {
            return false;
        }
        let given = self.backward.iter().flat_map(|kernel| &kernel.gives);
        let has_kernel = |input| given.clone().any(|&(number, _)| number == input);
        (0..self.first_bias()).all(|input| !autograd::wanted(&[inputs[input]]) || has_kernel(input))
    }

    /// The inputs from this one on are the epilogue's.
    fn first_bias(&self) -> usize {
        if self.forward.op.epilogue().is_some() { 2 } else { self.forward.inputs.len() }
    }

    fn run_with_rule(self, definition: Box<Definition>) -> Result<Tensor> {
        let first_bias = self.first_bias();
        let Self { forward, backward, define } = self;
        let inputs = forward.inputs;
        let outputs = forward.run()?;
        let result = outputs[0].clone();

        let reads = backward.iter().flat_map(|kernel| &kernel.reads);
        let mut saved_outputs = SmallVec::new();
        for (number, output) in outputs.into_iter().enumerate() {
            let is_read = reads.clone().any(|&read| read == FusedOperand::Output(number));
            saved_outputs.push(is_read.then_some(output));
        }
        let saved_inputs = owned(inputs);
        let rule =
            FusedRule { backward, define, definition, saved_inputs, saved_outputs, first_bias };
        Ok(result.with_rule(inputs, move |step| rule.run(step)))
    }
}

fn owned(tensors: &[&Tensor]) -> SmallVec<[Tensor; 4]> {
    tensors.iter().map(|&tensor| tensor.clone()).collect()
}

fn fall_back(definition: &Definition, inputs: &[Tensor]) -> Result<Tensor> {
    // A profile counts these.
    inspect::note_fallback();
    // Mixed precision has already cast the inputs, and must not cast the definition's steps.
    autocast(None, || definition(inputs))
}

struct FusedRule {
    backward: SmallVec<[BackwardKernel; 2]>,
    define: Define,
    definition: Box<Definition>,
    saved_inputs: SmallVec<[Tensor; 4]>,
    saved_outputs: SmallVec<[Option<Tensor>; 3]>,
    first_bias: usize,
}

impl FusedRule {
    fn run(&self, step: &BackwardStep) -> Result<GradientParts> {
        if autograd::is_grad_enabled() {
            // The backward kernels have no gradients of their own. So this runs the definition on
            // the saved inputs, and walks back through the ops that it records.
            let forward = |inputs: &[Tensor]| Ok(vec![fall_back(&*self.definition, inputs)?]);
            return autograd::through(step, &self.saved_inputs, forward);
        }
        let mut parts = GradientParts::new();
        parts.resize_with(self.first_bias, || None);
        parts.resize_with(self.saved_inputs.len(), || {
            Some(GradientPart::Whole(step.grad().clone()))
        });

        for BackwardKernel { op, reads, gives } in &self.backward {
            if !gives.iter().any(|&(input, _)| step.wants(input)) {
                continue;
            }
            let operands: SmallVec<[_; 7]> =
                reads.iter().map(|&read| self.operand(step, read)).collect();
            let outputs = gives.iter().map(|(_, spec)| spec.clone());
            // If the backend declines it, `define` runs in its place.
            let grads = Kernel::new(op.clone(), &operands, outputs).run_or(self.define)?;
            for (&(input, _), grad) in gives.iter().zip(grads) {
                parts[input] = Some(GradientPart::Whole(grad));
            }
        }
        Ok(parts)
    }

    fn operand<'a>(&'a self, step: &'a BackwardStep, operand: FusedOperand) -> &'a Tensor {
        match operand {
            FusedOperand::Grad => step.grad(),
            FusedOperand::Input(input) => &self.saved_inputs[input],
            FusedOperand::Output(output) => {
                self.saved_outputs[output].as_ref().expect("a saved output")
            }
        }
    }
}
