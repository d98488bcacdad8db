//! Products that use the blocks directly. Each gives `None` if it does not apply or the backend
//! declines, and the ordinary product then decodes the weight.

use rushlight_kernel::{Named, Op, Spec};
use smallvec::SmallVec;

use super::decode::{decode, in_plain_ops};
use crate::dispatch::Kernel;
use crate::tensor::Tensors;
use crate::{Result, Tensor, autograd, inspect};

impl Kernel<'_> {
    /// The result of this matmul, if its right operand is a quantised weight, transposed.
    pub fn on_blocks(&self) -> Result<Option<Tensor>> {
        let right = self.inputs[1];
        let (Op::Matmul(epilogue), true, 2) = (&self.op, right.is_quantized(), right.rank()) else {
            return Ok(None);
        };
        let Some(weight) = right.viewed(right.layout().permute(&[1, 0])).quantized() else {
            return Ok(None);
        };
        let (mut inputs, mut views) = (SmallVec::<[_; 3]>::from(self.inputs), self.views.clone());
        (inputs[1], views[1]) = (&weight.blocks, weight.blocks.spec().clone());
        let op = Op::Named(Named::QuantizedMatmul(weight.format, epilogue.clone()));
        Kernel { views, ..Kernel::new(op, &inputs, self.outputs.clone()) }.if_accepted()
    }

    /// The one result of a named op, unless it is empty or declined.
    pub(super) fn if_accepted(self) -> Result<Option<Tensor>> {
        if self.views.iter().any(|view| view.layout.numel() == 0) || !self.is_accepted() {
            inspect::note_fallback();
            return Ok(None);
        }
        self.one().map(Some)
    }
}

impl Tensor {
    /// Each of these rows by the one of `weights` that its `choice` picks. It has no gradient.
    pub(crate) fn indexed_on_blocks(&self, choice: &Self, weights: &Self) -> Result<Option<Self>> {
        let Some(stack) = weights.quantized() else { return Ok(None) };
        if autograd::wanted(&[self, weights]) {
            return Ok(None);
        }
        let rows = self.autocast()?;
        rows.expect_same_dtype(&weights.autocast()?)?;
        let output = Spec::contiguous(rows.dtype(), &[rows.shape()[0], weights.shape()[1]]);
        let op = Op::Named(Named::IndexedQuantizedMatmul(stack.format));
        Kernel::new(op, &[&rows, &stack.blocks, choice], [output]).if_accepted()
    }
}

/// Decoding, and the product by blocks, as [`define`](crate::ops::define) needs them.
pub(crate) fn define(op: &Named, inputs: &[Tensor], outputs: &[Spec]) -> Result<Tensors> {
    match op {
        &Named::Dequantize(format) => {
            Ok(Tensors::from_elem(in_plain_ops(format, &inputs[0], outputs[0].dtype)?, 1))
        }
        Named::QuantizedMatmul(format, epilogue) => {
            let x = &inputs[0];
            let blocks = &inputs[1];
            let weight = decode(*format, &blocks.flatten(0, 1)?, x.dtype())?;
            let weight = weight.reshaped(&[blocks.shape()[0], x.shape()[1]])?.transposed(0, 1);
            let operands: SmallVec<[_; 4]> = [x, &weight].into_iter().chain(&inputs[2..]).collect();
            Kernel::new(Op::Matmul(epilogue.clone()), &operands, outputs.iter().cloned()).run()
        }
        _ => unreachable!("{} does not take blocks", op.name()),
    }
}
