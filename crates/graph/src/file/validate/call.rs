//! What all calls must meet, and the words in which each op's own conditions are written.

use alloc::vec::Vec;

use rushlight_kernel::named::MAX_INTEGER_TERMS;
use rushlight_kernel::program::{Builder, Opcode};
use rushlight_kernel::{Call, DType, Layout, Map, Op, Program, Spec};

use super::{Checked, Invalid, MAX_INSTRUCTIONS, kernels, layout, named, require, write_slice};

/// Checks all that [`Call`] and its op ask of a caller who gives each output a buffer of its own.
pub(super) fn check(call: &Call) -> Checked {
    call.inputs.iter().try_for_each(|input| layout::bounded(&input.layout))?;
    call.outputs.iter().try_for_each(|output| layout::dense(&output.layout))?;
    require!(!call.outputs.is_empty(), "it has no output");
    match call.op {
        Op::Map(map) => kernels::map(map, call),
        Op::Reduce(reduction, map) => kernels::reduce(*reduction, map, call),
        Op::Scan { reduction, dim } => kernels::scan(*reduction, *dim, call),
        Op::Matmul(epilogue) => kernels::matmul(epilogue, call),
        Op::Gather { dim } => kernels::gather(*dim, call),
        Op::Scatter { dim, reduction } => kernels::scatter(*dim, *reduction, call),
        Op::WriteSlice(write) => write_slice::check(write, call),
        Op::Sort { dim, .. } => kernels::sort(*dim, call),
        Op::Fold { dim, step, dilation } => kernels::fold(*dim, *step, *dilation, call),
        Op::Named(op) => named::check(op, call),
    }
}

/// The inputs and the outputs, if there are just so many.
pub(super) fn operands<'a, const INPUTS: usize, const OUTPUTS: usize>(
    call: &Call<'a>,
) -> Checked<(&'a [Spec; INPUTS], &'a [Spec; OUTPUTS])> {
    match (call.inputs.try_into(), call.outputs.try_into()) {
        (Ok(inputs), Ok(outputs)) => Ok((inputs, outputs)),
        _ => Err(miscounted(call, INPUTS, OUTPUTS)),
    }
}

pub(super) fn expect_counts(call: &Call, inputs: usize, outputs: usize) -> Checked {
    if (call.inputs.len(), call.outputs.len()) == (inputs, outputs) {
        Ok(())
    } else {
        Err(miscounted(call, inputs, outputs))
    }
}

fn miscounted(call: &Call, inputs: usize, outputs: usize) -> Invalid {
    Invalid::new(format_args!(
        "expected {inputs} input(s) and {outputs} output(s), not {} and {}",
        call.inputs.len(),
        call.outputs.len()
    ))
}

/// The shape of the operand that messages call `role`, if it has this rank.
pub(super) fn sizes<const RANK: usize>(role: &str, spec: &Spec) -> Checked<[usize; RANK]> {
    let shape = &spec.layout.shape[..];
    let wrong = |_| Invalid::new(format_args!("{role} must have {RANK} sizes, not {shape:?}"));
    shape.try_into().map_err(wrong)
}

pub(super) fn size_along(spec: &Spec, dim: usize) -> Checked<usize> {
    let shape = &spec.layout.shape;
    require!(dim < shape.len(), "{shape:?} has no dimension {dim}");
    Ok(shape[dim])
}

pub(super) fn expect(role: &str, spec: &Spec, dtype: DType, shape: &[usize]) -> Checked {
    require!(spec.dtype == dtype, "{role} must be {dtype}, not {}", spec.dtype);
    expect_shape(role, &spec.layout, shape)
}

pub(super) fn expect_shape(role: &str, layout: &Layout, shape: &[usize]) -> Checked {
    require!(layout.shape[..] == *shape, "{role} must be {shape:?}, not {:?}", layout.shape);
    Ok(())
}

/// As [`expect`], in row-major order.
pub(super) fn expect_contiguous(role: &str, spec: &Spec, dtype: DType, shape: &[usize]) -> Checked {
    expect(role, spec, dtype, shape)?;
    require!(spec.layout.is_contiguous(), "{role} must be contiguous");
    Ok(())
}

/// The dtype, if it is a float.
pub(super) fn float(role: &str, spec: &Spec) -> Checked<DType> {
    require!(spec.dtype.is_floating_point(), "{role} must hold floats, not {}", spec.dtype);
    Ok(spec.dtype)
}

/// Checks a program against the dtypes that its inputs are stored as, and its number of counters.
/// Within itself it is well typed, as all that a builder makes are.
pub(super) fn program(program: &Program, inputs: &[DType], counters: usize) -> Checked {
    let len = program.instructions.len();
    require!(len <= MAX_INSTRUCTIONS, "{len} instructions pass the limit of {MAX_INSTRUCTIONS}");
    require!(!program.outputs.is_empty(), "its program has no result");
    let taken = program.inputs;
    let given = inputs.len();
    require!(taken == given, "its program takes {taken} input(s), but is given {given}");
    for instruction in &program.instructions {
        match instruction.opcode {
            Opcode::Input(input) => require!(
                inputs.get(input).map(|dtype| dtype.widened()) == Some(instruction.dtype),
                "its program reads input {input} as {}, but is given {inputs:?}",
                instruction.dtype
            ),
            Opcode::Counter(counter) => {
                require!(counter < counters, "its program reads counter {counter} of {counters}");
            }
            _ => {}
        }
    }
    Ok(())
}

/// Checks a map over `shape`. Its program takes a `product` of that dtype, if any, then `inputs`.
pub(super) fn map_over(
    map: &Map,
    shape: &[usize],
    product: Option<DType>,
    inputs: &[Spec],
) -> Checked {
    inputs.iter().try_for_each(|input| expect_shape("each input", &input.layout, shape))?;
    for counter in &map.counters {
        layout::bounded(counter)?;
        expect_shape("each counter", counter, shape)?;
    }
    let dtypes = product.into_iter().chain(inputs.iter().map(|input| input.dtype));
    program(&map.program, &dtypes.collect::<Vec<_>>(), map.counters.len())
}

/// The two operands that a call with an epilogue multiplies.
pub(super) fn factors<'a>(call: &Call<'a>) -> Checked<&'a [Spec; 2]> {
    call.inputs.first_chunk().ok_or_else(|| miscounted(call, 2, 1))
}

/// Checks the rest of a call whose [`factors`] have a product of this `shape`.
///
/// A backend may decline an epilogue that does more than add a bias, and is asked only about those
/// that fusion makes. So a graph that comes from outside may hold no other.
pub(super) fn epilogue(map: &Map, call: &Call, shape: &[usize]) -> Checked {
    let dtype = call.inputs[0].dtype;
    let bias = &call.inputs[2..];
    expect_counts(call, 2 + bias.len().min(1), 1)?;
    expect("the output", &call.outputs[0], dtype, shape)?;
    bias.iter().try_for_each(|bias| expect_shape("the bias", &bias.layout, shape))?;
    let dtypes: Vec<_> = call.inputs.iter().map(|input| input.dtype).collect();
    require!(*map == plain_epilogue(&dtypes), "its epilogue does more than add a bias");
    Ok(())
}

/// Checks that an integer product's sums of so many `terms` fit an i32, and are stored as they are.
pub(super) fn integer_sums(map: &Map, terms: usize) -> Checked {
    require!(terms <= MAX_INTEGER_TERMS, "{terms} terms pass the limit of {MAX_INTEGER_TERMS}");
    require!(*map == Map::identity(DType::I32), "it can have no epilogue");
    Ok(())
}

/// The epilogue of a traced product of the first two `inputs`: it adds the third, if there is one.
pub(crate) fn plain_epilogue(inputs: &[DType]) -> Map {
    let builder = Builder::default();
    let mut sum = builder.input(inputs.first().copied().unwrap_or(DType::F32));
    if let Some(&bias) = inputs.get(2) {
        sum = sum + builder.input(bias);
    }
    builder.finish([sum]).into()
}
