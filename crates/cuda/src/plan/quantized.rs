//! Quantised weights. A few rows multiply the blocks where they lie. For more, the arithmetic
//! costs more than decoding does, so the weight is decoded into scratch for the tensor cores.

use rushlight_kernel::{DType, Layout, Map, Quant, Result};

use super::kernel::kernel;
use super::view::is_packed;
use super::{Kernel, Planner, View, declined};

/// The values that a thread decodes at once, in `kernels/blocks.cu`.
const OCTET: usize = 8;
/// The most rows that multiply the blocks directly, unless each has its own weight.
const FEW: usize = 8;

fn set_format(kernel: &mut Kernel, format: Quant) {
    let names: Vec<_> = Quant::ALL.iter().map(|format| format!("{format:?}")).collect();
    kernel.source.generated += &format!("enum Format {{ {} }};\n", names.join(", "));
    kernel.constant("FORMAT", format!("{format:?}"));
    kernel.constant("LENGTH", format.block_len()).constant("BYTES", format.block_bytes());
}

impl Planner<'_> {
    pub(super) fn dequantize(&mut self, format: Quant, blocks: &View, y: &View) -> Result<()> {
        let count = y.layout.numel();
        // A weight has more values than bytes, and only those were counted for the whole call.
        self.wide |= count >= 1 << 30;
        let mut kernel = kernel!(self, "blocks" + ["dequantize"]);
        set_format(&mut kernel, format);
        kernel.alias("Y", y.dtype);
        kernel.args.pointer("blocks", blocks).pointer("y", y).count("count", count);
        self.launch(kernel, count / OCTET)
    }

    pub(super) fn quantized_matmul(
        &mut self,
        format: Quant,
        epilogue: &Map,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let (x, blocks, shape) = (&inputs[0], &inputs[1], outputs[0].shape());
        if shape[0] > FEW {
            let weight = self.scratch(x.dtype, Layout::contiguous(&[shape[1], x.shape()[1]]));
            self.dequantize(format, blocks, &weight)?;
            let inputs = [&[x.clone(), weight.transposed()], &inputs[2..]].concat();
            return self.matmul(epilogue, &inputs, outputs);
        }
        if epilogue.is_identity() {
            return self.on_blocks(format, [x, blocks], None, &outputs[0]);
        }
        let y = self.scratch(DType::F32, Layout::contiguous(shape));
        self.on_blocks(format, [x, blocks], None, &y)?;
        self.map(epilogue, &[&[y], &inputs[2..]].concat(), outputs)
    }

    pub(super) fn on_blocks(
        &mut self,
        format: Quant,
        [x, blocks]: [&View; 2],
        index: Option<&View>,
        y: &View,
    ) -> Result<()> {
        let (m, n, k) = (y.shape()[0], y.shape()[1], x.shape()[1]);
        if x.dtype == DType::F64 {
            return Err(declined("quantized_matmul", "in f64"));
        }
        self.wide |= m * n * 32 >= 1 << 30;
        let x = self.readable(x, is_packed(&x.layout, 1, OCTET), Layout::contiguous(&[m, k]))?;
        let mut kernel = kernel!(self, "blocks" + ["quantized_matmul"]);
        set_format(&mut kernel, format);
        kernel.alias("Y", y.dtype).constant("INDEXED", index.is_some());
        // Without an index, the field is there but is never read.
        let unused = View { dtype: DType::I64, ..y.clone() };
        kernel.args.array("x", &x, 2).pointer("blocks", blocks).array("y", y, 2);
        kernel.args.array("index", index.unwrap_or(&unused), 1);
        kernel.args.scalar("choices", blocks.shape()[0], DType::I64);
        kernel.args.count("m", m).count("n", n).count("k", k);
        self.launch(kernel, m * n * 32)
    }
}
