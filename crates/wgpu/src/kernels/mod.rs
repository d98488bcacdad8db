//! Chooses the shaders for each op. Most files here drive the `.wgsl` file of the same name.

mod attention;
mod epilogue;
mod factor;
mod index;
mod lines;
mod map;
mod matmul;
mod quantized;
mod rows;
mod sort;
mod windows;

use rushlight_kernel::{Call, Named, Op, Result};

use crate::abilities::Abilities;
use crate::plan::Plan;

pub fn accepts(call: &Call, abilities: Abilities) -> bool {
    // Bundling the operands of a grown kernel would cost more than fusing saved.
    let fits = call.inputs.len() + call.outputs.len() <= abilities.bindings;
    match call.op {
        Op::Named(Named::Attention(options)) => {
            attention::suits(options, options.inputs(call.inputs))
        }
        Op::Named(Named::AttentionBackward(options)) => {
            attention::suits(options, options.backward_inputs(call.inputs).1)
        }
        Op::Named(Named::Projections(_)) => false,
        Op::Named(Named::Recurrence(_) | Named::SparseMatmul | Named::SampledMatmul) => false,
        Op::Named(Named::IntegerMatmul(..) | Named::IntegerConv(..)) => false,
        Op::Named(Named::Row(row)) if row.maps().next().is_some() => fits,
        Op::Named(_) => true,
        // A batch is cut into dispatches that fit.
        Op::Map(map) if call.outputs.len() > map.program.outputs.len() => true,
        _ => fits,
    }
}

pub fn plan(call: &Call, abilities: Abilities) -> Result<Plan> {
    let (mut result, inputs, outputs) = Plan::new(call, abilities)?;
    let plan = &mut result;
    let inputs = &inputs[..];
    let outputs = &outputs[..];
    let input = || &inputs[0];
    let output = &outputs[0];
    match *call.op {
        Op::Map(ref map) => map::batch(plan, map, inputs, outputs),
        Op::Reduce(reduction, ref map) => lines::reduce_map(plan, reduction, map, inputs, outputs),
        Op::Scan { reduction, dim } => lines::scan(plan, reduction, dim, input(), output),
        Op::Matmul(ref epilogue) => matmul::matmul(plan, epilogue, inputs, outputs),
        Op::Gather { dim } => index::gather(plan, dim, inputs, output),
        Op::Scatter { dim, reduction } => index::scatter(plan, dim, reduction, inputs, output),
        Op::WriteSlice(ref write) => index::write_slice(plan, write, inputs, output),
        Op::Sort { dim, descending } => sort::sort(plan, dim, descending, input(), outputs),
        Op::Fold { dim, step, dilation } => {
            index::fold(plan, dim, [step, dilation], input(), output)
        }
        Op::Named(ref named) => match *named {
            Named::Conv(conv, ref map) => windows::conv(plan, conv, map, inputs, outputs),
            Named::ConvBackwardInput(conv, ref map) => {
                windows::conv_backward_input(plan, conv, map, inputs, outputs)
            }
            Named::ConvBackwardWeight(conv) => {
                windows::conv_backward_weight(plan, conv, inputs, output)
            }
            Named::MaxPool(window) => windows::max_pool(plan, window, input(), outputs),
            Named::MaxPoolBackward(window) => {
                windows::max_pool_backward(plan, window, inputs, output)
            }
            Named::Attention(options) => attention::forward(plan, options, inputs, outputs),
            Named::AttentionBackward(options) => {
                attention::backward(plan, options, inputs, outputs)
            }
            Named::Row(ref row) => rows::row(plan, row, inputs, outputs),
            Named::Recurrence(_)
            | Named::Projections(_)
            | Named::SparseMatmul
            | Named::SampledMatmul
            | Named::IntegerMatmul(..)
            | Named::IntegerConv(..) => unreachable!("never accepted"),
            Named::Dequantize(format) => quantized::dequantize(plan, format, input(), output),
            Named::QuantizedMatmul(format, ref map) => {
                quantized::matmul(plan, (format, map), inputs, outputs)
            }
            Named::IndexedQuantizedMatmul(format) => {
                quantized::indexed(plan, format, inputs, output)
            }
        },
    }?;
    Ok(result)
}
