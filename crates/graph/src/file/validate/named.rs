//! The conditions that [`Named`] states.

use alloc::vec::Vec;

use rushlight_kernel::named::Recurrence;
use rushlight_kernel::{Call, DType, Map, Named, Quant, Spec};

use super::call::{
    epilogue, expect, expect_contiguous, expect_counts, factors, float, integer_sums, operands,
    program, sizes,
};
use super::{Checked, require, rows, windows};

pub(super) fn check(op: &Named, call: &Call) -> Checked {
    let mut specs = call.inputs.iter().chain(call.outputs);
    require!(specs.all(|spec| spec.layout.numel() > 0), "a named op cannot have an empty operand");
    match op {
        Named::Conv(conv, map) => windows::conv(conv, map, call),
        Named::ConvBackwardInput(conv, map) => windows::conv_backward_input(conv, map, call),
        Named::ConvBackwardWeight(conv) => windows::conv_backward_weight(conv, call),
        Named::MaxPool(window) => windows::max_pool(window, call),
        Named::MaxPoolBackward(window) => windows::max_pool_backward(window, call),
        Named::Attention(options) => attention(options.fits(call.inputs, call.outputs)),
        Named::AttentionBackward(options) => {
            attention(options.fits_backward(call.inputs, call.outputs))
        }
        Named::Row(row) => rows::check(row, call),
        Named::Projections(_) => Err(super::Invalid::new("only fusion makes projections")),
        Named::Recurrence(options) => recurrence(options, call),
        Named::SparseMatmul => sparse_matmul(call),
        Named::SampledMatmul => sampled_matmul(call),
        Named::Dequantize(format) => dequantize(*format, call),
        Named::QuantizedMatmul(format, map) => quantized_matmul(*format, map, call),
        Named::IndexedQuantizedMatmul(format) => indexed_quantized_matmul(*format, call),
        Named::IntegerMatmul(_, map) => integer_matmul(map, call),
        Named::IntegerConv(conv, _, map) => windows::integer_conv(conv, map, call),
    }
}

fn attention(fits: bool) -> Checked {
    require!(fits, "its options are out of range, or its operands do not suit them or each other");
    Ok(())
}

fn recurrence(options: &Recurrence, call: &Call) -> Checked {
    let [weight, fed] = factors(call)?;
    let later = &call.inputs[2..];
    require!(
        (1..later.len()).contains(&options.carried),
        "it needs a carried state and a sequence, but {} of {} inputs are carried",
        options.carried,
        later.len()
    );
    let (carried, sequences) = later.split_at(options.carried);
    let dtype = float("the weight", weight)?;
    let [depth, breadth] = sizes("the weight", weight)?;
    let [steps, batch, width] = sizes("a sequence", &sequences[0])?;
    require!(
        depth.is_multiple_of(width) && breadth.is_multiple_of(width),
        "the weight [{depth}, {breadth}] does not split into parts of {width}"
    );
    let state = [batch, width];
    let sequence = [steps, batch, width];
    expect("what is first fed", fed, dtype, &[batch, depth])?;
    carried.iter().try_for_each(|spec| expect("a carried state", spec, dtype.widened(), &state))?;
    sequences.iter().try_for_each(|spec| expect("a sequence", spec, spec.dtype, &sequence))?;

    // A broadcast weight may claim any number of terms, so they are counted before they are listed.
    let parts = depth / width;
    let terms = breadth / width;
    let taken = options.program.inputs;
    let given = options.program.outputs.len();
    require!(
        taken == terms + later.len() && given >= parts + carried.len(),
        "a program from {taken} inputs to {given} results does not suit its operands"
    );
    let mut dtypes: Vec<_> = alloc::vec![dtype; terms];
    dtypes.extend(later.iter().map(|spec| spec.dtype));
    program(&options.program, &dtypes, 0)?;

    expect_counts(call, call.inputs.len(), 1 + given - parts)?;
    expect_contiguous("what is fed back", &call.outputs[0], dtype, &[steps, batch, depth])?;
    for (number, output) in call.outputs[1..].iter().enumerate() {
        let shape: &[usize] = if number < carried.len() { &state } else { &sequence };
        expect_contiguous("a later output", output, dtype.widened(), shape)?;
    }
    Ok(())
}

fn sparse_matmul(call: &Call) -> Checked {
    let ([rows, columns, values, dense], [output]) = operands(call)?;
    let dtype = float("the dense matrix", dense)?;
    expect("the values", values, dtype, &[entries(rows, columns)?])?;
    let [_, width] = sizes("the dense matrix", dense)?;
    let [height, _] = sizes("the output", output)?;
    expect_contiguous("the output", output, dtype, &[height, width])
}

fn sampled_matmul(call: &Call) -> Checked {
    let ([rows, columns, left, right], [output]) = operands(call)?;
    let dtype = float("the left factor", left)?;
    let [_, width] = sizes("the left factor", left)?;
    let [height, _] = sizes("the right factor", right)?;
    expect("the right factor", right, dtype, &[height, width])?;
    expect_contiguous("the output", output, dtype, &[entries(rows, columns)?])
}

/// The number of a sparse matrix's entries.
fn entries(rows: &Spec, columns: &Spec) -> Checked<usize> {
    let [count] = sizes("the entries' rows", rows)?;
    expect("the entries' rows", rows, DType::I64, &[count])?;
    expect("the entries' columns", columns, DType::I64, &[count])?;
    Ok(count)
}

fn dequantize(format: Quant, call: &Call) -> Checked {
    let ([blocks], [values]) = operands(call)?;
    let [count, _] = sizes("the blocks", blocks)?;
    expect_contiguous("the blocks", blocks, DType::U8, &[count, format.block_bytes()])?;
    expect_contiguous(
        "the output",
        values,
        float("the output", values)?,
        &[count, format.block_len()],
    )
}

fn quantized_matmul(format: Quant, map: &Map, call: &Call) -> Checked {
    let [x, blocks] = factors(call)?;
    let [columns, _, _] = sizes("the blocks", blocks)?;
    let rows = rows_by_blocks(format, x, blocks, &[columns])?;
    epilogue(map, call, &[rows, columns])
}

fn indexed_quantized_matmul(format: Quant, call: &Call) -> Checked {
    let ([x, blocks, index], [output]) = operands(call)?;
    let [choices, columns, _, _] = sizes("the blocks", blocks)?;
    let rows = rows_by_blocks(format, x, blocks, &[choices, columns])?;
    expect("the index", index, DType::I64, &[rows])?;
    expect_contiguous("the output", output, x.dtype, &[rows, columns])
}

fn integer_matmul(map: &Map, call: &Call) -> Checked {
    let ([x, weight], [output]) = operands(call)?;
    let [rows, depth] = sizes("the input", x)?;
    let [_, columns] = sizes("the weight", weight)?;
    expect("the input", x, DType::U8, &[rows, depth])?;
    expect("the weight", weight, DType::U8, &[depth, columns])?;
    expect("the output", output, DType::I32, &[rows, columns])?;
    integer_sums(map, depth)
}

/// The rows of `x`, if each is as long as a row of the `blocks`, which have these `leading` sizes.
fn rows_by_blocks(format: Quant, x: &Spec, blocks: &Spec, leading: &[usize]) -> Checked<usize> {
    float("the input", x)?;
    let [rows, depth] = sizes("the input", x)?;
    require!(depth.is_multiple_of(format.block_len()), "{depth} values fill no {format} blocks");
    let shape = [leading, &[depth / format.block_len(), format.block_bytes()]].concat();
    expect_contiguous("the blocks", blocks, DType::U8, &shape)?;
    Ok(rows)
}
