//! Quantised weights. A few rows multiply the blocks where they lie, as projections. For more, the
//! arithmetic costs more than decoding does, so the weight is decoded into scratch for the tensor
//! cores.

use rushlight_kernel::{DType, Layout, Map, Quant, Result};

use super::kernel::kernel;
use super::{Kernel, Planner, View, declined};

/// The values that a thread unpacks at once, in `kernels/blocks.cu`.
pub const GROUP: usize = 16;
/// The bytes of the widest load.
const WIDEST_LOAD: usize = 16;

/// Declares what `kernels/blocks.cu` needs.
pub fn declare_formats(kernel: &mut Kernel) {
    let names: Vec<_> = Quant::ALL.iter().map(|format| format!("{format:?}")).collect();
    kernel.source.generated += &format!("enum Format {{ {} }};\n", names.join(", "));
}

/// The widest load, in bytes, that is aligned in every one of the `blocks`.
pub fn alignment(format: Quant, blocks: &View) -> usize {
    1 << (format.block_bytes() | blocks.layout.offset | WIDEST_LOAD).trailing_zeros()
}

impl Planner<'_> {
    pub(super) fn dequantize(&mut self, format: Quant, blocks: &View, y: &View) -> Result<()> {
        let count = y.layout.numel();
        // A weight has more values than bytes, and only those were counted for the whole call.
        self.wide |= count >= 1 << 30;
        let mut kernel = kernel!(self, "blocks" + ["dequantize"]);
        declare_formats(&mut kernel);
        kernel.constant("FORMAT", format!("{format:?}")).constant("LENGTH", format.block_len());
        kernel.constant("BYTES", format.block_bytes());
        kernel.constant("ALIGNMENT", alignment(format, blocks));
        kernel.args.pointer("blocks", blocks).pointer("y", y).count("count", count);
        self.launch(kernel, count / GROUP)
    }

    pub(super) fn quantized_matmul(
        &mut self,
        format: Quant,
        epilogue: &Map,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        if self.is_matvec(Some(format), inputs) {
            return self.matvec(Some(format), epilogue, inputs, outputs);
        }
        let x = &inputs[0];
        let blocks = &inputs[1];
        if x.dtype == DType::F64 {
            return Err(declined("quantized_matmul", "in f64"));
        }
        let shape = [outputs[0].shape()[1], x.shape()[1]];
        let weight = self.scratch(x.dtype, Layout::contiguous(&shape));
        self.dequantize(format, blocks, &weight)?;
        let inputs = [&[x.clone(), weight.transposed()], &inputs[2..]].concat();
        self.matmul(epilogue, &inputs, outputs)
    }
}
