//! Attention as a named op. Its operands are in the shapes that [`Inputs`] documents.

mod definition;

pub(crate) use definition::Definition;
pub(crate) use definition::define;
use rushlight_kernel::attention::{Attention, Inputs};
use rushlight_kernel::{Layout, Named, Op, Spec};
use smallvec::{SmallVec, smallvec};

use super::{BackwardKernel, FusedOp, FusedOperand};
use crate::dispatch::Kernel;
use crate::{Result, Tensor, autograd};

/// A score that gets no weight.
pub(crate) const HIDDEN: f64 = f64::NEG_INFINITY;

/// The output of attention, with gradients for all but the padding.
pub(crate) fn attend(options: Attention, operands: Inputs<&Tensor>) -> Result<Tensor> {
    let Inputs { q, k, v, bias, sinks, .. } = operands;
    let [batch, heads, queries, _] = q.sizes()?;
    let [.., value_width] = v.sizes::<4>()?;
    // With heads inside positions in memory, splitting and merging them copies nothing.
    let by_position = |shape: &[usize]| Spec {
        dtype: q.dtype(),
        layout: Layout::dense(shape, [0, 2, 1, 3].into_iter()),
    };
    let statistic = |shape: &[usize]| Spec::contiguous(q.dtype().widened(), shape);

    let inputs: SmallVec<[&Tensor; 8]> = operands.list().collect();
    let outputs =
        [by_position(&[batch, heads, queries, value_width]), statistic(&[batch, heads, queries])];
    let forward = Kernel::new(Op::Named(Named::Attention(options)), &inputs, outputs);

    let numbers = options.inputs(&[0, 1, 2, 3, 4, 5, 6, 7]).map(|&number| number);
    let mut gives: SmallVec<[(usize, Spec); 3]> = smallvec![
        (numbers.q, by_position(q.shape())),
        (numbers.k, by_position(k.shape())),
        (numbers.v, by_position(v.shape())),
    ];
    if let Some((number, sinks)) = numbers.sinks.zip(sinks) {
        gives.push((number, statistic(sinks.shape())));
    }
    if let Some((number, bias)) = numbers.bias.zip(bias)
        && autograd::wanted(&[bias])
    {
        gives.push((number, statistic(bias.shape())));
    }
    let saved = [FusedOperand::Grad, FusedOperand::Output(0), FusedOperand::Output(1)];
    let backward = BackwardKernel {
        op: Op::Named(Named::AttentionBackward(options)),
        reads: saved.into_iter().chain(numbers.list().map(FusedOperand::Input)).collect(),
        gives,
    };
    FusedOp { forward, backward: smallvec![backward], define }
        .run(move |inputs| Ok(Definition::new(options, options.inputs(inputs))?.forward()?.output))
}
