//! The backward of a map. Its program is derived at once, so that only what it reads is kept alive.

use rushlight_kernel::Program;
use smallvec::SmallVec;

use super::List;
use crate::autograd::{BackwardStep, GradientPart, GradientParts};
use crate::{DType, Result, Tensor};

pub(super) struct MapRule {
    /// From the map's inputs, outputs and their gradients, to a result for each of `tracked`.
    program: Program,
    tracked: SmallVec<[TrackedInput; 3]>,
    /// The number of the map's inputs.
    inputs: usize,
    /// The dtype of each output, and so of its gradient.
    stored: SmallVec<[DType; 8]>,
    /// The inputs and then the outputs, where the program reads them.
    saved: List<Option<Tensor>>,
}

/// An input of the map that has a gradient.
struct TrackedInput {
    number: usize,
    dtype: DType,
    numel: usize,
}

impl TrackedInput {
    /// If so, its gradient is about to be summed. Alone and unrounded, that can fuse into the sum.
    fn was_broadcast(&self, step: &BackwardStep) -> bool {
        self.numel != step.grad().numel()
    }
}

impl MapRule {
    pub fn new(forward: &Program, inputs: &[&Tensor], stored: &[DType]) -> Self {
        let numbers: List<_> = (0..inputs.len()).filter(|&i| inputs[i].requires_grad()).collect();
        let describe = |&number: &usize| {
            let input = inputs[number];
            TrackedInput { number, dtype: input.dtype(), numel: input.numel() }
        };
        Self {
            program: forward.gradient(&numbers, stored),
            tracked: numbers.iter().map(describe).collect(),
            inputs: inputs.len(),
            stored: stored.into(),
            saved: List::new(),
        }
    }

    pub fn save(&mut self, inputs: &[&Tensor], outputs: &[Tensor]) {
        for (operand, tensor) in inputs.iter().copied().chain(outputs).enumerate() {
            self.saved.push(self.program.reads(operand).then(|| tensor.clone()));
        }
    }

    pub fn run(&self, step: &BackwardStep) -> Result<GradientParts> {
        let mut parts: GradientParts = (0..self.inputs).map(|_| None).collect();
        let mut together = List::new();
        for (result, input) in self.tracked.iter().enumerate() {
            if !step.wants(input.number) {
                continue;
            }
            if let Some(operand) = self.program.passes_on(result) {
                // As in a sum, whose gradient needs no kernel.
                parts[input.number] = Some(GradientPart::Whole(self.operand(step, operand)?));
            } else if input.was_broadcast(step) {
                self.compute(step, &[result], &mut parts)?;
            } else {
                together.push(result);
            }
        }
        if !together.is_empty() {
            self.compute(step, &together, &mut parts)?;
        }
        Ok(parts)
    }

    /// Fills in the parts for some of the program's `results`, in one map.
    fn compute(
        &self,
        step: &BackwardStep,
        results: &[usize],
        parts: &mut GradientParts,
    ) -> Result<()> {
        // The program is cut down to those results, and to the operands that it then reads. The
        // first gradient is kept even if unread, since it has the full shape.
        let mut program = self.program.with_outputs(results.iter().copied());
        let is_kept = |&operand: &usize| operand == self.saved.len() || program.reads(operand);
        let kept: List<_> = (0..program.inputs).filter(is_kept).collect();
        program.keep_inputs(&kept);

        let operands = kept.iter().map(|&operand| self.operand(step, operand));
        let operands = operands.collect::<Result<List<_>>>()?;
        let mut dtypes = List::new();
        for input in results.iter().map(|&result| &self.tracked[result]) {
            dtypes.push(if input.was_broadcast(step) {
                input.dtype.widened()
            } else {
                input.dtype
            });
        }
        let grads = Tensor::apply(program, &operands.iter().collect::<List<_>>(), &dtypes)?;
        for (&result, grad) in results.iter().zip(grads) {
            parts[self.tracked[result].number] = Some(GradientPart::Whole(grad));
        }
        Ok(())
    }

    /// The tensor for one of the program's inputs.
    fn operand(&self, step: &BackwardStep, operand: usize) -> Result<Tensor> {
        match self.saved.get(operand) {
            Some(Some(input)) if operand < self.inputs => Ok(input.clone()),
            Some(Some(output)) => Ok(step.output(operand - self.inputs, output)),
            _ => self.gradient_or_zeros(step, operand - self.saved.len()),
        }
    }

    fn gradient_or_zeros(&self, step: &BackwardStep, output: usize) -> Result<Tensor> {
        if let Some(grad) = &step.grads[output] {
            return Ok(grad.clone());
        }
        let other = step.grad();
        Tensor::filled(other.shape(), 0.into(), self.stored[output], other.device())
    }
}
