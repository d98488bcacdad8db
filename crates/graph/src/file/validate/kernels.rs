//! The conditions that [`Op`](rushlight_kernel::Op) states for the nine kernels, but for
//! write-slice, which has a file of its own.

use rushlight_kernel::{Call, DType, Map, Reduction, Shape, Spec};

use super::call::{
    epilogue, expect, expect_counts, expect_shape, factors, map_over, operands, size_along,
};
use super::{Checked, MAX_DISTANCE, require};

/// One group of operands: only a pass makes a batch of them.
pub(super) fn map(map: &Map, call: &Call) -> Checked {
    let shape = &call.outputs[0].layout.shape;
    expect_counts(call, map.program.inputs, map.program.outputs.len())?;
    call.outputs
        .iter()
        .try_for_each(|output| expect_shape("each output", &output.layout, shape))?;
    map_over(map, shape, None, call.inputs)
}

pub(super) fn reduce(reduction: Reduction, map: &Map, call: &Call) -> Checked {
    expect_counts(call, map.program.inputs.max(1), map.program.outputs.len())?;
    let whole = &call.inputs[0].layout.shape;
    let kept = &call.outputs[0].layout.shape;
    map_over(map, whole, None, call.inputs)?;
    let sizes = || whole.iter().zip(kept);
    require!(
        whole.len() == kept.len() && sizes().all(|(&whole, &kept)| kept == whole || kept == 1),
        "{whole:?} cannot be reduced to {kept:?}"
    );
    let has_no_terms = sizes().any(|(&whole, &kept)| whole == 0 && kept == 1);
    require!(!has_no_terms || is_arithmetic(reduction), "{reduction:?} of no elements");
    for (number, output) in call.outputs.iter().enumerate() {
        expect_shape("each output", &output.layout, kept)?;
        totals(reduction, map.program.output_dtype(number), output)?;
    }
    Ok(())
}

pub(super) fn scan(reduction: Reduction, dim: usize, call: &Call) -> Checked {
    let ([input], [output]) = operands(call)?;
    size_along(input, dim)?;
    expect_shape("the output", &output.layout, &input.layout.shape)?;
    totals(reduction, input.dtype, output)
}

fn is_arithmetic(reduction: Reduction) -> bool {
    matches!(reduction, Reduction::Sum | Reduction::Prod)
}

/// Checks that `output` can hold what `reduction` makes of `terms`.
fn totals(reduction: Reduction, terms: DType, output: &Spec) -> Checked {
    require!(!(is_arithmetic(reduction) && terms == DType::Bool), "{reduction:?} of bools");
    let fits = if reduction.gives_position() {
        output.dtype == DType::I64
    } else {
        output.dtype.widened() == terms.widened()
    };
    require!(fits, "{reduction:?} of {terms} does not give {}", output.dtype);
    Ok(())
}

pub(super) fn matmul(map: &Map, call: &Call) -> Checked {
    let [left, right] = factors(call)?;
    let a = &left.layout.shape;
    let b = &right.layout.shape;
    require!(left.dtype != DType::Bool, "bools cannot be multiplied");
    require!(a.len() >= 2 && a.len() == b.len(), "cannot multiply {a:?} by {b:?}");
    let batch = &a[..a.len() - 2];
    let last = a.len() - 1;
    expect("the right factor", right, left.dtype, &[batch, &[a[last], b[last]]].concat())?;
    epilogue(map, call, &resized(a, last, b[last]))
}

pub(super) fn gather(dim: usize, call: &Call) -> Checked {
    let ([source, index], [output]) = operands(call)?;
    let shape = resized(&source.layout.shape, dim, indexed(source, dim, index)?);
    expect("the index", index, DType::I64, &shape)?;
    expect("the output", output, source.dtype, &shape)
}

pub(super) fn scatter(dim: usize, reduction: Option<Reduction>, call: &Call) -> Checked {
    let ([base, index, source], [output]) = operands(call)?;
    let shape = resized(&base.layout.shape, dim, indexed(base, dim, index)?);
    expect("the index", index, DType::I64, &shape)?;
    expect("the source", source, base.dtype, &shape)?;
    expect("the output", output, base.dtype, &base.layout.shape)?;
    let Some(reduction) = reduction else { return Ok(()) };
    require!(!reduction.gives_position(), "a scatter cannot combine by {reduction:?}");
    totals(reduction, source.dtype, output)
}

/// The size of `index` along `dim`, which `table` must have too.
fn indexed(table: &Spec, dim: usize, index: &Spec) -> Checked<usize> {
    size_along(table, dim)?;
    size_along(index, dim)
}

pub(super) fn sort(dim: usize, call: &Call) -> Checked {
    let ([input], [values, indices]) = operands(call)?;
    size_along(input, dim)?;
    expect("the values", values, input.dtype, &input.layout.shape)?;
    expect("the indices", indices, DType::I64, &input.layout.shape)
}

pub(super) fn fold(dim: usize, step: usize, dilation: usize, call: &Call) -> Checked {
    let ([input], [output]) = operands(call)?;
    let len = size_along(output, dim)?;
    let count = size_along(input, dim)?;
    let size = size_along(input, output.layout.rank())?;
    let mut windows = resized(&output.layout.shape, dim, count);
    windows.push(size);
    expect("the input", input, output.dtype, &windows)?;
    totals(Reduction::Sum, input.dtype, output)?;
    require!(
        [step, dilation].iter().all(|distance| (1..=MAX_DISTANCE).contains(distance)),
        "the step {step} and the dilation {dilation} must be from 1 to {MAX_DISTANCE}"
    );
    let travel = |count: usize, distance: usize| count.saturating_sub(1) as u64 * distance as u64;
    require!(
        count == 0 || size == 0 || travel(count, step) + travel(size, dilation) < len as u64,
        "{count} windows of {size} do not fit in a size of {len}"
    );
    Ok(())
}

fn resized(shape: &[usize], dim: usize, size: usize) -> Shape {
    let mut shape = Shape::from_slice(shape);
    shape[dim] = size;
    shape
}
