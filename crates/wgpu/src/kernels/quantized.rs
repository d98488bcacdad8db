//! Quantised weights. Products are those of [`super::matmul`], and decode each weight as they read
//! it, so no decoded copy is ever stored.

use rushlight_kernel::{Map, Quant, Result};

use super::matmul::{FINISH, Product};
use crate::plan::{Operand, Plan};
use crate::shader::{Access, File, Shader};

/// Defines `decoded(block, i)`, which counts blocks in row-major order.
fn define_decoded<'a>(shader: &'a mut Shader, format: Quant, blocks: &Operand) -> &'a mut Shader {
    let last = blocks.layout.rank() - 1;
    shader
        .include(File::Quantized)
        .read("blocks", &blocks.view(&[&(0..last).collect::<Vec<_>>(), &[last]]))
        .constant("LENGTH", format!("{}u", format.block_len()))
        .params([("row_blocks", blocks.shape()[last - 1])])
        .define(format!("fn decoded(block: u32, i: u32) -> f32 {{ return {format}(block, i); }}"))
}

pub fn dequantize(
    plan: &mut Plan,
    format: Quant,
    blocks: &Operand,
    output: &Operand,
) -> Result<()> {
    define_decoded(&mut Shader::new(File::Quantized, "dequantize", output.dtype), format, blocks)
        .write("output", &output.view(&[&[0, 1]]))
        .for_each(plan, output.layout.numel())
}

const RIGHT: &str = "fn right(batch: u32, k: u32, column: u32) -> T";

pub fn matmul(
    plan: &mut Plan,
    (format, epilogue): (Quant, &Map),
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let axes: &[&[usize]] = &[&[], &[0], &[1]];
    let (left, n) = (inputs[0].view(axes), inputs[1].shape()[0]);
    let operands = |shader: &mut Shader| {
        define_decoded(shader.read("left", &left), format, &inputs[1])
            .define(format!("{RIGHT} {{ return weight(column, k); }}"));
        Ok(())
    };
    let sink = |shader: &mut Shader| {
        shader
            .apply(epilogue, (&inputs[2..], outputs), axes, Access::Shared)?
            .define(format!("{FINISH} {{ apply(batch, row, column, value); }}"));
        Ok(())
    };
    let (m, k, along_k) = (left.size(1), left.size(2), [left.nearer(2, 1), true]);
    Product { dtype: left.dtype, batches: 1, m, k, n, along_k }.run(plan, &operands, &sink)
}

/// Each row of the input is a batch of its own.
pub fn indexed(plan: &mut Plan, format: Quant, inputs: &[Operand], output: &Operand) -> Result<()> {
    let axes: &[&[usize]] = &[&[0], &[], &[1]];
    let (left, blocks) = (inputs[0].view(axes), &inputs[1]);
    let (batches, k, n) = (left.size(0), left.size(2), blocks.shape()[1]);
    let operands = |shader: &mut Shader| {
        define_decoded(shader.read("left", &left), format, blocks)
            .read("indices", &inputs[2].whole())
            .params([("choices", blocks.shape()[0]), ("weight_rows", n)])
            .define(format!("{RIGHT} {{ return chosen_weight(batch, column, k); }}"));
        Ok(())
    };
    let sink = |shader: &mut Shader| {
        shader
            .write("output", &output.view(axes))
            .define(format!("{FINISH} {{ set_output(batch, row, column, value); }}"));
        Ok(())
    };
    Product { dtype: left.dtype, batches, m: 1, k, n, along_k: [true; 2] }
        .run(plan, &operands, &sink)
}
