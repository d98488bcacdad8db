//! Each named op in plain ops, from nothing but the op and its operands. This is what runs where a
//! backend declines the op, where `vmap` cannot batch it, and where a plan is lowered.

use rushlight_kernel::{Map, Named, Op, Spec};
use smallvec::SmallVec;

use super::{attention, conv, indexed_linear, pool_max, recurrence, row, sparse};
use crate::dispatch::Kernel;
use crate::tensor::Tensors;
use crate::{Result, Tensor, autocast, inspect, quantized};

impl Kernel<'_> {
    /// Runs any kernel, by its definition if it is a named op that is not taken.
    pub fn run_or_define(self) -> Result<Tensors> {
        match &self.op {
            Op::Named(named) if !self.is_accepted() => {
                inspect::note_fallback();
                let seen = self.inputs.iter().zip(&self.views);
                let inputs: Tensors =
                    seen.map(|(input, view)| input.seen_by(view.clone())).collect();
                define(named, &inputs, &self.outputs)
            }
            _ => self.run(),
        }
    }
}

/// What `op` gives for these `inputs`, laid out as `outputs`.
pub(crate) fn define(op: &Named, inputs: &[Tensor], outputs: &[Spec]) -> Result<Tensors> {
    let results = autocast(None, || match op {
        Named::Conv(..) | Named::ConvBackwardInput(..) | Named::ConvBackwardWeight(_) => {
            conv::define(op, inputs, outputs)
        }
        Named::MaxPool(_) | Named::MaxPoolBackward(_) => pool_max::define(op, inputs, outputs),
        Named::Recurrence(steps) => recurrence::define(steps, inputs),
        Named::Dequantize(_) | Named::QuantizedMatmul(..) => quantized::define(op, inputs, outputs),
        Named::IndexedQuantizedMatmul(format) => indexed_linear::define(*format, inputs),
        Named::Attention(_) | Named::AttentionBackward(_) => attention::define(op, inputs, outputs),
        Named::SparseMatmul | Named::SampledMatmul => sparse::define(op, inputs, outputs),
        Named::Row(_) => row::define(op, inputs, outputs),
    })?;
    let laid_out = |(result, spec): (Tensor, &Spec)| {
        if result.dtype() == spec.dtype && result.layout().matches(&spec.layout) {
            return Ok(result.viewed(spec.layout.clone()));
        }
        result.copied(spec.dtype, spec.layout.clone())
    };
    results.into_iter().zip(outputs).map(laid_out).collect()
}

/// The `outputs` of an op whose `epilogue` is given this `product` and then the `others`.
pub(super) fn finish(
    epilogue: &Map,
    product: &Tensor,
    others: &[Tensor],
    outputs: &[Spec],
) -> Result<Tensors> {
    let inputs: SmallVec<[&Tensor; 4]> = [product].into_iter().chain(others).collect();
    Kernel::new(Op::Map(epilogue.clone()), &inputs, outputs.iter().cloned()).run()
}
