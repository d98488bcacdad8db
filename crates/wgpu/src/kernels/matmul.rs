//! Matrix products: tiled where both sides are wide enough to fill tiles, and else a reduction.

use rushlight_kernel::{Computed, DType, Map, Reduction, Result};

use super::lines::{Hook, Items, Lines, define_term, reading};
use crate::plan::{Operand, Plan};
use crate::shader::{Access, File, Shader, THREADS};

/// The groups that keep a large GPU busy. With fewer tiles than this, sums are cut into parts.
const BUSY: usize = 128;
/// The shortest and longest part of a sum. A long one would gather rounding errors.
const SPANS: [usize; 2] = [256, 4096];

/// The sizes of `batches` products of `[m, k]` and `[k, n]`.
#[derive(Clone, Copy)]
pub struct Product {
    pub dtype: DType,
    pub batches: usize,
    pub m: usize,
    pub k: usize,
    pub n: usize,
    /// Whether neighbours in memory lie along `k`, in the left operand and in the right.
    pub along_k: [bool; 2],
}

impl Product {
    /// `operands` defines `left(batch, row, k)` and `right(batch, k, column)`, and `sink` defines
    /// `finish(batch, row, column, value)`.
    pub fn run(self, plan: &mut Plan, operands: Hook, sink: Hook) -> Result<()> {
        if self.m.min(self.n) >= 8 && self.dtype.is_floating_point() {
            return self.tiled(plan, operands, sink);
        }
        let source = |shader: &mut Shader| {
            shader.params([("left_rows", self.m), ("right_columns", self.n)]);
            let (batch, row) =
                ("line / p.right_columns / p.left_rows", "line / p.right_columns % p.left_rows");
            let term = format!(
                "mul_T(left({batch}, {row}, at), right({batch}, at, line % p.right_columns))"
            );
            define_term(shader, &term);
            operands(shader)
        };
        let along = self.along_k[usize::from(self.n >= self.m)];
        self.sum(plan, (self.k, along), &source, sink)
    }

    /// Sums a line of terms into each output.
    fn sum(self, plan: &mut Plan, terms: (usize, bool), source: Hook, sink: Hook) -> Result<()> {
        let emit = |shader: &mut Shader| {
            sink(shader.params([("m", self.m), ("n", self.n)]).define(
                "fn emit(line: u32, at: u32, item: Item) { \
                 finish(line / p.n / p.m, line / p.n % p.m, line % p.n, item.value); }",
            ))
        };
        let (dtype, count, (length, along)) =
            (self.dtype.widened(), self.batches * self.m * self.n, terms);
        Lines { reduction: Reduction::Sum, dtype, count, length, along }.reduce(plan, source, &emit)
    }

    fn tiled(self, plan: &mut Plan, operands: Hook, sink: Hook) -> Result<()> {
        let Self { batches, m, k, n, .. } = self;
        let tiles = |side: usize| batches * m.div_ceil(side) * n.div_ceil(side);
        // Both slabs must fit the 16 KiB that every adapter has.
        let (quads, depth) = match Computed::of(self.dtype) {
            Computed::F64 => (1, 8),
            _ if m.min(n) > 64 && tiles(128) >= BUSY => (2, 8),
            Computed::Bool | Computed::I64 | Computed::F32 => (1, 16),
        };
        let side = 64 * quads;
        let span = k.div_ceil(BUSY.div_ceil(tiles(side))).clamp(SPANS[0], SPANS[1]);
        let span = span.next_multiple_of(depth);
        let parts = k.div_ceil(span).max(1);

        let mut shader = Shader::new(File::Matmul, "tiled", self.dtype);
        shader
            .constant("QUADS", format!("{quads}u"))
            .constant("DEPTH", format!("{depth}u"))
            .params([("m", m), ("k", k), ("n", n), ("span", span), ("parts", parts)])
            .params([("down", m.div_ceil(side)), ("across", n.div_ceil(side))])
            .params([
                ("left_along_k", self.along_k[0].into()),
                ("right_along_k", self.along_k[1].into()),
            ]);
        operands(&mut shader)?;
        let head = "fn finish_part(part: u32, batch: u32, row: u32, column: u32, value: T)";
        if parts == 1 {
            sink(shader.define(format!("{head} {{ finish(batch, row, column, value); }}")))?;
            return shader.for_groups(plan, tiles(side), THREADS);
        }
        let partial = plan.scratch(self.dtype.widened(), &[parts, batches, m, n])?;
        shader
            .write("partial", &partial.whole())
            .define(format!("{head} {{ set_partial(part, batch, row, column, value); }}"))
            .for_groups(plan, tiles(side) * parts, THREADS)?;
        let terms = Items::values(partial.view(&[&[1, 2, 3], &[0]]));
        self.sum(plan, (parts, false), &reading(&terms), sink)
    }
}

/// The start of the definition that a product's sink makes.
pub const FINISH: &str = "fn finish(batch: u32, row: u32, column: u32, value: T)";

pub fn matmul(
    plan: &mut Plan,
    epilogue: &Map,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let rank = outputs[0].layout.rank();
    let axes: &[&[usize]] = &[&(0..rank - 2).collect::<Vec<_>>(), &[rank - 2], &[rank - 1]];
    let (left, right) = (inputs[0].view(axes), inputs[1].view(axes));
    let (batches, m, k, n) = (left.size(0), left.size(1), left.size(2), right.size(2));
    let along_k = [left.nearer(2, 1), right.nearer(1, 2)];
    let operands = |shader: &mut Shader| {
        shader.read("left", &left).read("right", &right);
        Ok(())
    };
    let sink = |shader: &mut Shader| {
        shader
            .apply(epilogue, (&inputs[2..], outputs), axes, Access::Shared)?
            .define(format!("{FINISH} {{ apply(batch, row, column, value); }}"));
        Ok(())
    };
    Product { dtype: left.dtype, batches, m, k, n, along_k }.run(plan, &operands, &sink)
}
