//! Products of a few rows, alone or [gathered](Projections): which ones `kernels/projections.cu`
//! takes, and how their rows and columns are dealt out.

use rushlight_kernel::projections::{MAX_ROWS, Part, Product, Projections};
use rushlight_kernel::{DType, Layout, Map, Quant, Result};

use super::kernel::{THREADS, kernel};
use super::projection_source::{ProjectionSource, Weight};
use super::quantized::{GROUP, declare_formats};
use super::view::is_packed;
use super::{Kernel, Planner, View, declined};

/// The floats that a thread loads at once.
const OCTET: usize = 8;
const WARPS: usize = THREADS / 32;
/// The size of `Rounding` in the kernel.
const ROUNDING_BYTES: usize = 8;
/// Each weight of floats is multiplied by every row in shared memory. That is about eight times
/// as fast as device memory, so with more rows than this it would begin to set the pace.
const MAX_FLOAT_ROWS: usize = 4;
/// The shared memory for rows that still lets four blocks share one of Hopper's multiprocessors.
const USUAL_SHARED_BYTES: usize = 48 << 10;
/// Shared memory is asked for in steps of this size, since each size is a kernel of its own. One
/// step is also left for the kernel's own exchanges.
const SHARED_STEP: usize = 8 << 10;
/// The blocks for each multiprocessor. Each prepares `x` once, so there are no more than can run.
const BLOCKS_EACH: usize = 4;

/// The shared memory that one row of `x` takes, in the forms that weights of these formats read.
fn row_bytes(x: &View, formats: &[Option<Quant>]) -> usize {
    let k = x.shape()[1];
    let mut bytes = 0;
    if formats.iter().any(Option::is_none) {
        bytes += k * x.dtype.size();
    }
    if formats.iter().any(Option::is_some) {
        bytes += k + k / GROUP * ROUNDING_BYTES;
    }
    bytes
}

/// One product and its epilogue, with outputs of this shape.
fn single(format: Option<Quant>, epilogue: Map, shape: &[usize]) -> Projections {
    let products = vec![Product { weight: 0, layout: Layout::contiguous(shape) }];
    let parts = vec![Part { products, map: epilogue, write: None }];
    Projections { norm: None, weights: vec![format], parts }
}

impl Planner<'_> {
    /// Whether a matmul with these inputs, whose weight has this format, is best done here.
    pub(super) fn is_matvec(&self, format: Option<Quant>, inputs: &[View]) -> bool {
        let is_few = matches!(inputs[0].shape(), [1..=MAX_ROWS, (1..)]);
        is_few && self.can_project(&inputs[0], &[format], &inputs[1..2])
    }

    fn can_project(&self, x: &View, formats: &[Option<Quant>], weights: &[View]) -> bool {
        let suits_floats =
            |weight: &View| x.shape()[0] <= MAX_FLOAT_ROWS && is_packed(&weight.layout, 0, OCTET);
        let shared_bytes = row_bytes(x, formats).next_multiple_of(SHARED_STEP) + SHARED_STEP;
        matches!(x.dtype, DType::F32 | DType::F16 | DType::BF16)
            && x.shape()[1].is_multiple_of(OCTET)
            && formats.iter().zip(weights).all(|(format, w)| format.is_some() || suits_floats(w))
            && shared_bytes <= self.target.shared_bytes
    }

    pub(super) fn matvec(
        &mut self,
        format: Option<Quant>,
        epilogue: &Map,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let op = single(format, epilogue.clone(), outputs[0].shape());
        self.projections(&op, inputs, None, outputs)
    }

    /// Each row by the weight that its index picks.
    pub(super) fn indexed_matvec(
        &mut self,
        format: Quant,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let op = single(Some(format), Map::identity(inputs[0].dtype), outputs[0].shape());
        self.projections(&op, &inputs[..2], Some(&inputs[2]), outputs)
    }

    pub(super) fn projections(
        &mut self,
        op: &Projections,
        inputs: &[View],
        index: Option<&View>,
        outputs: &[View],
    ) -> Result<()> {
        let x = &inputs[0];
        let weights = &inputs[op.weight_inputs()];
        if !self.can_project(x, &op.weights, weights) {
            return Err(declined("projection", "of this dtype, size or layout"));
        }
        let m = x.shape()[0];
        let k = x.shape()[1];
        let x = self.readable(x, is_packed(&x.layout, 1, OCTET), Layout::contiguous(&[m, k]))?;
        let row_bytes = row_bytes(&x, &op.weights);
        let rows = if index.is_some() { 1 } else { (USUAL_SHARED_BYTES / row_bytes).clamp(1, m) };
        let groups = m.div_ceil(rows);
        let shared_bytes = (rows * row_bytes).next_multiple_of(SHARED_STEP);

        let mut kernel = kernel!(self, "blocks" + ["projections"]);
        declare_formats(&mut kernel);
        // A loaded kernel has one limit on its shared memory, so that must tell kernels apart.
        kernel.constant("SHARED_BYTES", shared_bytes).shared_bytes = shared_bytes;
        kernel.constant("ROWS", rows).alias("T", x.dtype);
        kernel.constant("FLOATS", op.weights.iter().any(Option::is_none));
        kernel.constant("INTEGERS", op.weights.iter().any(Option::is_some));
        kernel.args.array("x", &x, 2).count("m", m).count("k", k).count("groups", groups);
        set_norm(&mut kernel, op, &inputs[op.norm_inputs()], &x);
        // Without an index, the field is there but is never read.
        let unused = View { dtype: DType::I64, ..x.clone() };
        kernel.constant("INDEXED", index.is_some());
        kernel.args.array("index", index.unwrap_or(&unused), 1);
        kernel.args.scalar("choices", weights[0].shape()[0], DType::I64);

        let weights = op.weights.iter().zip(weights).map(|(&format, view)| Weight { format, view });
        let mut source = ProjectionSource::new(m, weights.collect(), &mut kernel.args);
        for (part, operands) in op.operands() {
            let outputs = &outputs[operands.outputs.clone()];
            if let Some(background) = operands.background
                && !self.in_place.contains(&(background, operands.outputs.start))
            {
                self.copy(&inputs[background], &outputs[0])?;
            }
            let amount = operands.background.map(|background| &inputs[background + 1]);
            source.add(part, &inputs[operands.inputs], amount, outputs)?;
        }
        let points = source.points();
        kernel.functions = source.functions();

        let resident = (self.target.processors * BLOCKS_EACH / groups).max(1);
        // All warps take the same number of turns, or nearly.
        let turns = points.div_ceil(resident * WARPS);
        let blocks = points.div_ceil(turns * WARPS);
        kernel.args.count("points", points).count("warps", blocks * WARPS);
        self.launch(kernel, groups * blocks * THREADS)
    }
}

/// An operand that the norm lacks is never used, and is given as a row of `x`.
fn set_norm(kernel: &mut Kernel, op: &Projections, operands: &[View], x: &View) {
    let is_plain = operands.iter().all(|operand| is_packed(&operand.layout, 0, OCTET));
    kernel.constant("NORM_ACCESS", if is_plain { "Packed" } else { "Strided" });
    kernel.constant("NORM", op.norm.is_some());
    kernel.constant("CENTERED", op.norm.is_some_and(|norm| norm.centered));
    kernel.args.scalar("eps", op.norm.map_or(0.0, |norm| norm.eps), DType::F32);
    for (position, name) in ["gain", "bias"].into_iter().enumerate() {
        let operand = operands.get(position).unwrap_or(x);
        kernel.args.line(name, operand, operand.layout.rank() - 1);
    }
}
