//! The row kernel, which the norms, softmax and cross-entropy all are: how an op runs it, and how
//! its stages run as plain maps and reduces where a backend declines it.

use alloc::vec::Vec;

use rushlight_kernel::row::{Formula, Per, Work};
use rushlight_kernel::{Map, Named, Op, Reduction, Shape, Spec};
use smallvec::smallvec;

use super::{BackwardKernel, FusedOp, FusedOperand};
use crate::dispatch::map_kernel;
use crate::dispatch::{Kernel, Specs};
use crate::tensor::Tensors;
use crate::{DType, Result, Tensor};

/// The first result of `forward`. `backward` reads the given slots, and its results are the
/// gradients of the inputs, in their order.
pub(crate) fn run(
    forward: Formula,
    inputs: &[&Tensor],
    (backward, reads): (Formula, &[FusedOperand]),
) -> Result<Tensor> {
    let op = |formula: Formula| Op::Named(Named::Row(formula.into()));
    let gradient =
        |(number, x): (usize, &&Tensor)| (number, Spec::contiguous(x.dtype(), x.shape()));
    let gives = inputs[..backward.results().len()].iter().enumerate().map(gradient).collect();
    let fused = FusedOp {
        define,
        forward: Kernel::new(op(forward), inputs, outputs(forward, inputs[0])),
        backward: smallvec![BackwardKernel { op: op(backward), reads: reads.into(), gives }],
    };
    fused.run(move |inputs| {
        let outputs = outputs(forward, &inputs[0]);
        Ok(define(&Named::Row(forward.into()), inputs, &outputs)?.swap_remove(0))
    })
}

/// A forward's result for each element is of the dtype of `x`, and one for each row is widened.
fn outputs(forward: Formula, x: &Tensor) -> Specs {
    let spec = |&per: &Per| match per {
        Per::Element => Spec::contiguous(x.dtype(), x.shape()),
        _ => Spec::contiguous(x.dtype().widened(), &x.shape()[..x.rank() - 1]),
    };
    forward.results().iter().map(spec).collect()
}

/// All outputs of a row kernel, laid out as `outputs`. Those of a forward have gradients.
pub(super) fn define(op: &Named, inputs: &[Tensor], outputs: &[Spec]) -> Result<Tensors> {
    let Named::Row(row) = op else { unreachable!("{} is no row kernel", op.name()) };
    let stages = row.stages(&inputs.iter().map(|input| input.spec().clone()).collect::<Vec<_>>());
    let shape = inputs[0].shape();
    let rank = inputs[0].rank();

    let mut values = Vec::with_capacity(stages.values.len());
    for (number, input) in inputs.iter().enumerate() {
        // Widened once, a half's gradients are added before they are rounded.
        let dtype = input.dtype();
        let input = input.cast(if dtype.is_floating_point() { dtype.widened() } else { dtype })?;
        values.push(match row.input(number) {
            Per::Element => input,
            Per::Column if input.rank() == 1 => input,
            per => input.reshaped(&per.aligned(input.layout(), rank).shape)?,
        });
    }
    for stage in &stages.stages {
        let reads: Vec<_> = stage.reads.iter().map(|&value| &values[value]).collect();
        let results = run_stage(&stage.work, &reads, shape)?;
        values.extend(results);
    }

    let mut results = Tensors::new();
    for (number, (&value, spec)) in stages.results.iter().zip(outputs).enumerate() {
        let mut result = values[value].clone();
        if row.output(number) == Per::Column {
            let rows: Shape = (spec.layout.rank() - 1..rank - 1).collect();
            result = result.summed(&rows, stages.dtype())?;
        }
        result = result.reshaped(&spec.layout.shape)?;
        if result.dtype() != spec.dtype || !result.layout().matches(&spec.layout) {
            result = result.copied(spec.dtype, spec.layout.clone())?;
        }
        results.push(result);
    }
    Ok(results)
}

/// A value for each row keeps a last dimension of 1.
fn run_stage(work: &Work, reads: &[&Tensor], shape: &[usize]) -> Result<Tensors> {
    let x = reads[0];
    let last = shape.len() - 1;
    let sum = |terms: &Tensor| terms.summed(&[last], terms.dtype());
    // What is subtracted for the sake of precision cancels, so it needs no gradient. An empty row
    // has nothing to subtract.
    let origin = |find: &dyn Fn(Tensor) -> Result<Tensor>| {
        if shape[last] == 0 { sum(x) } else { find(x.detach()) }
    };
    Ok(match work {
        Work::Map(map) => apply(map, reads, shape)?,
        Work::Sum(map) if map.is_identity() => smallvec![sum(x)?],
        Work::Sum(map) => apply(map, reads, shape)?.iter().map(sum).collect::<Result<_>>()?,
        Work::First => smallvec![origin(&|x| Ok(x.sliced(last, 0, 1, 1)))?],
        Work::Pick => smallvec![x.gathered(last, reads[1])?],
        Work::Exponentials => {
            let greatest = origin(&|x| x.reduced(Reduction::Max, &[last], x.dtype()))?;
            let powers =
                Tensor::map_as([x, &greatest], x.dtype(), |[x, greatest]| (x - greatest).exp())?;
            let total = sum(&powers)?;
            smallvec![greatest, powers, total]
        }
    })
}

/// The widened results of a map. One with counters is over the whole `shape`, and has no gradient.
fn apply(map: &Map, inputs: &[&Tensor], shape: &[usize]) -> Result<Tensors> {
    let program = map.program.clone();
    let dtypes: Vec<DType> = (0..program.outputs.len()).map(|i| program.output_dtype(i)).collect();
    if map.counters.is_empty() {
        return Tensor::apply(program, inputs, &dtypes);
    }
    Kernel { op: Op::Map(map.clone()), ..map_kernel(program, inputs, shape, &dtypes) }.run()
}
