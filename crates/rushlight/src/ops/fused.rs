//! Ops that a backend may run as one kernel. Each also has a definition in plain ops, which is
//! used when the backend declines, and for gradients of gradients.

use alloc::sync::Arc;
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
    /// The definition of those kernels.
    pub define: Define,
}

pub(crate) struct BackwardKernel {
    pub op: Op,
    pub reads: SmallVec<[FusedOperand; 7]>,
    /// For each output, which input's gradient it is, and its spec.
    pub gives: SmallVec<[(usize, Spec); 3]>,
}

/// An operand of a backward kernel.
#[derive(Clone, Copy)]
pub(crate) enum FusedOperand {
    /// The gradient of the result.
    Grad,
    Input(usize),
    Output(usize),
}

type Definition = Arc<dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync>;

impl FusedOp<'_> {
    /// The result, by the kernels or else by `definition` on the same inputs.
    pub fn run(
        self,
        definition: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        self.run_shared(Arc::new(move |inputs| autocast(None, || definition(inputs))))
    }

    fn run_shared(self, definition: Definition) -> Result<Tensor> {
        let inputs = self.forward.inputs;
        let saved: SmallVec<[Tensor; 4]> = inputs.iter().map(|&input| input.clone()).collect();
        if !self.is_accepted() {
            inspect::note_fallback();
            return definition(&saved);
        }
        let biases = if self.forward.op.epilogue().is_some() { 2 } else { inputs.len() };
        let outputs = self.forward.run()?;
        let result = outputs[0].clone();
        let read = |output| {
            let mut slots = self.backward.iter().flat_map(|kernel| &kernel.reads);
            slots.any(|slot| matches!(slot, FusedOperand::Output(read) if *read == output))
        };
        let outputs = outputs.into_iter().enumerate().map(|(i, y)| read(i).then_some(y)).collect();
        let rule = Rule {
            kernels: self.backward,
            define: self.define,
            definition,
            inputs: saved,
            outputs,
            biases,
        };
        Ok(result.with_rule(inputs, move |step| rule.run(step)))
    }

    /// Whether the backend takes the forward, and there is a kernel for each gradient that is needed.
    fn is_accepted(&self) -> bool {
        let Kernel { op, inputs, views, outputs, .. } = &self.forward;
        let empty = views.iter().chain(outputs).any(|spec| spec.layout.numel() == 0);
        if empty || !self.forward.is_accepted() {
            return false;
        }
        (0..inputs.len()).filter(|&input| autograd::wanted(&[inputs[input]])).all(|input| {
            let gives = |kernel: &BackwardKernel| kernel.gives.iter().any(|given| given.0 == input);
            (input >= 2 && op.epilogue().is_some()) || self.backward.iter().any(gives)
        })
    }
}

struct Rule {
    kernels: SmallVec<[BackwardKernel; 2]>,
    define: Define,
    definition: Definition,
    inputs: SmallVec<[Tensor; 4]>,
    outputs: SmallVec<[Option<Tensor>; 3]>,
    /// The first input that is a bias.
    biases: usize,
}

impl Rule {
    fn run(&self, step: &BackwardStep) -> Result<GradientParts> {
        // The backward kernels have no gradients of their own.
        if autograd::is_grad_enabled() {
            inspect::note_fallback();
            return autograd::through(step, &self.inputs, |x| Ok(vec![(self.definition)(x)?]));
        }
        let bias = |input| (input >= self.biases).then(|| GradientPart::Whole(step.grad().clone()));
        let mut parts: GradientParts = (0..self.inputs.len()).map(bias).collect();
        let operand = |slot: &FusedOperand| match *slot {
            FusedOperand::Grad => step.grad(),
            FusedOperand::Input(input) => &self.inputs[input],
            FusedOperand::Output(output) => self.outputs[output].as_ref().expect("a saved output"),
        };
        for kernel in &self.kernels {
            if !kernel.gives.iter().any(|given| step.wants(given.0)) {
                continue;
            }
            let operands: SmallVec<[_; 7]> = kernel.reads.iter().map(operand).collect();
            let outputs = kernel.gives.iter().map(|given| given.1.clone());
            let grads = Kernel::new(kernel.op.clone(), &operands, outputs).run_or(self.define)?;
            for (given, grad) in kernel.gives.iter().zip(grads) {
                parts[given.0] = Some(GradientPart::Whole(grad));
            }
        }
        Ok(parts)
    }
}
