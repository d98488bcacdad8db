//! Batching for `vmap`: from a kernel for one example, the kernel for all of them.
//!
//! Every operand gets the examples as a new first dimension, with a stride of 0 if they share it.
//! The nine kernels take any number of dimensions, so that is nearly all there is to do.

use alloc::vec::Vec;

use rushlight_kernel::op::WriteSlice;
use rushlight_kernel::{Layout, Map, Named, Op, Spec};

/// A kernel, and how it sees its operands.
pub struct Batched {
    /// What to compute.
    pub op: Op,
    /// The inputs.
    pub inputs: Vec<Spec>,
    /// The outputs.
    pub outputs: Vec<Spec>,
}

/// `layout`, repeated `size` times, `stride` apart.
pub fn repeated(layout: &Layout, size: usize, stride: isize) -> Layout {
    let mut all = layout.clone();
    all.shape.insert(0, size);
    all.strides.insert(0, stride);
    all
}

/// How far apart the examples of a dense output lie.
pub fn output_stride(output: &Spec) -> isize {
    output.layout.numel().max(1) as isize
}

/// The kernel that does `op` for `size` examples, if one can. The `inputs` already have the
/// examples as their first dimension; the `outputs` are those of one example.
pub fn batch(op: &Op, size: usize, inputs: Vec<Spec>, outputs: &[Spec]) -> Option<Batched> {
    let for_all_examples = |output: &Spec| Spec {
        dtype: output.dtype,
        layout: repeated(&output.layout, size, output_stride(output)),
    };
    let outputs: Vec<Spec> = outputs.iter().map(for_all_examples).collect();
    if let Some(batched) = as_more_rows(op, &inputs, &outputs) {
        return Some(batched);
    }
    // Each example sees the counters that it would have seen alone.
    let shared = |map: &Map| Map {
        program: map.program.clone(),
        counters: map.counters.iter().map(|counter| repeated(counter, size, 0)).collect(),
    };
    let op = match op {
        Op::Map(map) => Op::Map(shared(map)),
        Op::Reduce(reduction, map) => Op::Reduce(*reduction, shared(map)),
        Op::Matmul(epilogue) => Op::Matmul(shared(epilogue)),
        &Op::Scan { reduction, dim } => Op::Scan { reduction, dim: dim + 1 },
        &Op::Gather { dim } => Op::Gather { dim: dim + 1 },
        &Op::Scatter { dim, reduction } => Op::Scatter { dim: dim + 1, reduction },
        &Op::Sort { dim, descending } => Op::Sort { dim: dim + 1, descending },
        &Op::Fold { dim, step, dilation } => Op::Fold { dim: dim + 1, step, dilation },
        // All the regions of a write move together.
        Op::WriteSlice(write) if write.shift.is_some() => return None,
        Op::WriteSlice(write) => {
            let stride = outputs[0].layout.strides[0];
            let regions = write.regions.iter().map(|region| repeated(region, size, stride));
            Op::WriteSlice(WriteSlice { regions: regions.collect(), ..write.clone() })
        }
        // It takes any leading dimensions, with a weight for each batch. No pass has given it ends.
        Op::Named(Named::Row(row)) if row.maps().next().is_none() => op.clone(),
        Op::Named(_) => return None,
    };
    Some(Batched { op, inputs, outputs })
}

/// An op that treats each position of its first dimension alike can take the examples as more of
/// them, provided that they all have one weight. That makes many small products one large one.
fn as_more_rows(op: &Op, inputs: &[Spec], outputs: &[Spec]) -> Option<Batched> {
    // Which input is the weight, for the ops that can do this.
    let weight = match op {
        // Two dimensions, and the examples.
        Op::Matmul(_) if inputs[0].layout.rank() == 3 => Some(1),
        Op::Named(Named::Conv(..) | Named::ConvBackwardInput(..) | Named::QuantizedMatmul(..)) => {
            Some(1)
        }
        Op::Named(Named::IntegerMatmul(..) | Named::IntegerConv(..)) => Some(1),
        Op::Named(Named::MaxPool(_) | Named::MaxPoolBackward(_)) => None,
        // Each example has its own seed, and the op takes only one.
        Op::Named(Named::Attention(options) | Named::AttentionBackward(options))
            if !options.drops() =>
        {
            None
        }
        _ => return None,
    };
    if op.epilogue().is_some_and(|epilogue| !epilogue.counters.is_empty()) {
        return None;
    }
    let input = |(number, spec): (usize, &Spec)| {
        if weight == Some(number) { without_examples(spec) } else { joined(spec) }
    };
    let inputs: Vec<_> = inputs.iter().enumerate().map(input).collect::<Option<_>>()?;
    let outputs: Vec<_> = outputs.iter().map(joined).collect::<Option<_>>()?;
    // A bias that an example's sequences share does not broadcast over those of all examples.
    let fits = match op {
        Op::Named(Named::Attention(options)) => options.fits(&inputs, &outputs),
        Op::Named(Named::AttentionBackward(options)) => options.fits_backward(&inputs, &outputs),
        _ => true,
    };
    fits.then(|| Batched { op: op.clone(), inputs, outputs })
}

/// The operand that all the examples share, if they do.
fn without_examples(spec: &Spec) -> Option<Spec> {
    let mut spec = spec.clone();
    spec.layout.shape.remove(0);
    if spec.layout.strides.remove(0) == 0 { Some(spec) } else { None }
}

/// The operand with its first two dimensions as one, unless that needs a copy.
fn joined(spec: &Spec) -> Option<Spec> {
    let mut shape = spec.layout.shape.clone();
    let examples = shape.remove(0);
    shape[0] *= examples;
    if shape.contains(&0) {
        return None;
    }
    Some(Spec { dtype: spec.dtype, layout: spec.layout.reshape(&shape)? })
}
