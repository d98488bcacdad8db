//! Matrix products. [`microkernel`] is the microkernel, [`pack`] prepares its operands, [`blocked`] loops
//! over it and [`epilogue`] applies epilogues; convolution and attention use these too. This file
//! decides how a matmul feeds them.

mod axis;
mod blocked;
mod dot;
mod doubles;
mod epilogue;
mod microkernel;
mod pack;
mod pairs;
mod prefetch;
mod prepacked;
mod register;
mod scratch_matrix;
mod split_k;
mod tiny;

use alloc::boxed::Box;

pub(crate) use axis::{Axis, RowPointers, RowRun};
pub(crate) use blocked::{BLOCK_ROWS, BlockState, BlockedProduct, Factors, Part, ProductSize};
pub(crate) use epilogue::{CallBuffers, ProductEpilogue};
pub(crate) use microkernel::{Left, Microkernels, Right, TILE_ROWS, Target, panel_width};
pub(crate) use pack::{Matrix, Terms};
pub(crate) use pairs::Pair;
pub(crate) use prefetch::{Prefetcher, prefetch};
pub(crate) use prepacked::{PackedMemory, Prepacked, Prepacking};
pub(crate) use register::{Operand, Sum};
use rushlight_kernel::{Buffer, Call, Computed, Launch, Layout, Map, Result, Shape, Spec};
pub(crate) use scratch_matrix::ScratchMatrix;
pub(crate) use split_k::SplitK;

use crate::simd::Level;

/// The microkernel's steps in a block. A tile's rows of the left side then fill under half of an L1
/// cache, and loading and storing its sums takes about a hundredth of its time.
pub(crate) const BLOCK_DEPTH: usize = 512;
/// Blocks start at multiples of this many terms, and so on whole vectors and pairs.
const DEPTH_ALIGNMENT: usize = 16;

/// Up to this many rows, dot products beat packing a column-major right side: its transposition
/// costs about as much as their horizontal sums and extra loads. Pairs halve the microkernel's
/// time and the transposition's, and so pay from half as many rows.
const DOT_ROWS: usize = 16;
/// The terms that a dot product needs for each row, to outweigh its horizontal sum.
const DOT_TERMS_PER_ROW: usize = 8;
/// Dot products pack no right side, so only the left limits a block.
const DOT_DEPTH: usize = 8 * BLOCK_DEPTH;
/// This few columns fill at most a quarter of a vector, so a deep product takes them as the rows
/// of dot products.
const FEW_COLUMNS: usize = 4;
const DEEP: usize = DOT_ROWS * DOT_TERMS_PER_ROW;

/// A right side of more elements, 2 MiB of f32, comes from beyond the L2 cache.
const CACHED_ELEMENTS: usize = 1 << 19;
/// One of this many, 16 KiB, stays in the L1 cache however its rows are spaced.
const L1_ELEMENTS: usize = 1 << 12;
/// A matrix that is used once and comes from memory is read this many whole rows at a time, which
/// are as many streams as processors prefetch, if each is long enough to count as one.
const STREAMS: usize = 16;
const STREAM_COLUMNS: usize = 512;
/// Where it is read in place, each stream runs on from block to block, and fewer are quicker. On two
/// cores of Zen 4, four give 29 GB/s, eight 26 and sixteen 20, as do sixteen adjacent rows.
const LONG_STREAMS: usize = 4;
/// A left side is scattered if it takes more steps than an L1 cache has sets, and each is longer
/// than this many elements. Read in place, it would crowd a few of those sets.
const SCATTERED: usize = 64;

pub(crate) fn prepare(level: Level, epilogue: &Map, call: &Call) -> Box<dyn Launch> {
    let dtype = call.inputs[0].dtype;
    if let Some(kernels) = Pair::kernels(level, dtype) {
        let sides = Sides::new(call);
        if !sides.suit_dots(DOT_ROWS / Pair::TERMS) {
            return Box::new(Matmul::new(level, kernels, sides, epilogue, call));
        }
    }
    match Computed::of(dtype) {
        Computed::F32 => prepare_in::<f32>(level, epilogue, call),
        Computed::F64 => prepare_in::<f64>(level, epilogue, call),
        Computed::I64 => prepare_in::<i64>(level, epilogue, call),
        Computed::Bool => unreachable!("bools are not multiplied"),
    }
}

/// Prepares a product whose operands are widened to the type of its sums.
fn prepare_in<T: Sum>(level: Level, epilogue: &Map, call: &Call) -> Box<dyn Launch> {
    tiny::prepare::<T>(level, epilogue, call).unwrap_or_else(|| {
        Box::new(Matmul::new(level, T::kernels(level), Sides::new(call), epilogue, call))
    })
}

struct Matmul<O: 'static, T: 'static> {
    left: Side,
    right: Side,
    /// Whether the left side is packed, rather than read where it lies.
    packs_left: bool,
    reading: Reading,
    /// The terms in each block but the last.
    depth: usize,
    product: BlockedProduct<O, T>,
}

/// How the right side is read.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Packed,
    /// Where it lies, apart from columns that end within a vector.
    InPlace,
    /// The same, from memory. Each block takes every so many rows, so that the rows of the next
    /// continue its streams.
    Streamed,
    /// Column by column; see [`dot`].
    Dots,
}

/// A batch of matrices.
struct Side {
    input: usize,
    batch: Axis,
    /// The first matrix, in a buffer at address 0.
    matrix: Matrix,
}

impl Side {
    fn new(input: usize, spec: &Spec) -> Self {
        let batch = spec.layout.rank() - 2;
        Self {
            input,
            batch: Axis::of(&spec.layout, 0..batch),
            matrix: Matrix::new(spec, [batch, batch + 1]),
        }
    }

    fn transposed(self) -> Self {
        Self { matrix: self.matrix.transposed(), ..self }
    }

    #[inline]
    fn at(&self, inputs: &[&Buffer], batch: usize) -> Matrix {
        self.matrix.within(inputs[self.input]).moved(self.batch.offset(batch))
    }
}

/// The two sides of a call, as they are multiplied.
struct Sides {
    left: Side,
    right: Side,
    /// Whether they are swapped and transposed, to give the transposed product.
    transposed: bool,
    /// The leading dimensions of the output that count separate products.
    batch_dims: usize,
}

impl Sides {
    #[inline]
    fn new(call: &Call) -> Self {
        let (mut left, right) = (Side::new(0, &call.inputs[0]), Side::new(1, &call.inputs[1]));
        let shape = &call.outputs[0].layout.shape;
        let mut batch_dims = shape.len() - 2;
        let output = Matrix::new(&call.outputs[0], [batch_dims, batch_dims + 1]);
        if should_transpose(&left.matrix, &right.matrix, &output) {
            let (left, right) = (right.transposed(), left.transposed());
            return Self { left, right, transposed: true, batch_dims };
        }
        // Matrices that share a right side are one tall matrix, if their rows are evenly spaced.
        if right.batch.stride() == Some(0)
            && let Some(stride) = Axis::of(&call.inputs[0].layout, 0..batch_dims + 1).stride()
        {
            left.matrix = left.matrix.with_rows(RowRun {
                offset: 0,
                stride,
                count: shape[..=batch_dims].iter().product(),
            });
            batch_dims = 0;
        }
        Self { left, right, transposed: false, batch_dims }
    }

    /// Whether [`dot`] is the best way, if it is for up to `most_rows`.
    fn suit_dots(&self, most_rows: usize) -> bool {
        let Matrix { shape: [depth, cols], strides, .. } = self.right.matrix;
        let rows = self.left.matrix.shape[0];
        let by_columns = strides[0] == 1 && (cols == 1 || strides[1] != 1);
        by_columns && rows <= most_rows && depth >= DOT_TERMS_PER_ROW * rows
    }

    /// How to read the right side, and the most steps to give a block.
    fn reading<O: Operand, T>(
        &self,
        kernels: &Microkernels<O, T>,
        is_frozen: bool,
    ) -> (Reading, usize) {
        if kernels.dots.is_some() && self.suit_dots(DOT_ROWS) {
            return (Reading::Dots, DOT_DEPTH);
        }
        let (left, right) = (&self.left.matrix, &self.right.matrix);
        let (rows, [depth, cols]) = (left.shape[0], right.shape);
        let cached = depth * cols <= CACHED_ELEMENTS;
        let is_streamed = rows <= TILE_ROWS && !cached && cols >= STREAM_COLUMNS;
        let deepest = if is_streamed {
            STREAMS / O::TERMS
        } else if left.is_row_major() {
            BLOCK_DEPTH
        } else {
            // A packed left side is packed again for each block of columns, so those are kept wide.
            BLOCK_DEPTH / 2
        };
        let compact =
            right.strides[0].unsigned_abs() <= kernels.width || depth * cols <= L1_ELEMENTS;
        let packing_pays =
            !compact && rows > if cached && !is_frozen { BLOCK_ROWS } else { TILE_ROWS };
        let readable = right.dtype == O::TERM && O::TERMS == 1 && right.is_row_major();
        let in_place = if is_streamed { Reading::Streamed } else { Reading::InPlace };
        (if readable && !packing_pays { in_place } else { Reading::Packed }, deepest)
    }
}

/// Whether to compute the transposed product. Vectors run along the rows of a product, so those
/// should be long, and adjacent in the output.
fn should_transpose(left: &Matrix, right: &Matrix, output: &Matrix) -> bool {
    let ([rows, depth], cols) = (left.shape, right.shape[1]);
    match cols {
        1 => rows > 1,
        2..=FEW_COLUMNS if rows > DOT_ROWS && depth >= DEEP && left.is_row_major() => true,
        _ => !output.is_row_major() && rows > FEW_COLUMNS,
    }
}

/// Whether each row of a left side is a run of whole `O`s.
fn holds_operands<O: Operand>(left: &Matrix) -> bool {
    let ([rows, depth], [down, across]) = (left.shape, left.strides);
    let rows_align = rows == 1 || down.unsigned_abs().is_multiple_of(O::TERMS);
    let terms_adjoin = O::TERMS == 1 || across == 1;
    left.dtype == O::TERM && terms_adjoin && rows_align && depth.is_multiple_of(O::TERMS)
}

impl<O: Operand, T: Sum> Matmul<O, T> {
    fn new(
        level: Level,
        kernels: &'static Microkernels<O, T>,
        sides: Sides,
        epilogue: &Map,
        call: &Call,
    ) -> Self {
        let (reading, deepest) =
            sides.reading(kernels, Prepacking::is_frozen(call, sides.right.input));
        let Sides { left, right, transposed, batch_dims } = sides;
        let ([rows, whole_depth], cols) = (left.matrix.shape, right.matrix.shape[1]);
        let (mut depth, mut blocks) = (whole_depth, 1);
        if reading == Reading::Streamed {
            depth = whole_depth.min(LONG_STREAMS);
            blocks = whole_depth.div_ceil(depth);
        } else if O::steps(whole_depth) > deepest {
            let fewest_blocks = O::steps(whole_depth).div_ceil(deepest);
            depth = whole_depth.div_ceil(fewest_blocks).next_multiple_of(DEPTH_ALIGNMENT);
            blocks = whole_depth.div_ceil(depth);
        }

        let step = left.matrix.strides[1];
        let scattered =
            step.unsigned_abs() > SCATTERED && depth > SCATTERED && cols > kernels.width;
        let packs_left = !holds_operands::<O>(&left.matrix)
            || if reading == Reading::Dots { step != 1 } else { scattered };
        let packs_right = match reading {
            Reading::Packed => true,
            Reading::InPlace | Reading::Streamed => kernels.in_place(&right.matrix).is_none(),
            Reading::Dots => false,
        };
        let steps = O::steps(depth);
        let left_buffer_len = usize::from(packs_left) * steps * rows.min(BLOCK_ROWS);
        let packed_depth = usize::from(packs_right) * steps;

        let shape = &call.outputs[0].layout.shape;
        let rank = shape.len();
        let batches = shape[..batch_dims].iter().product();
        let swap = |layout: &Layout| {
            layout.permute(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Shape>())
        };
        let finish = ProductEpilogue::new(
            level,
            (epilogue, T::DTYPE),
            call,
            batch_dims,
            transposed.then_some(&swap),
        );
        let size = ProductSize {
            batches,
            rows,
            cols,
            blocks,
            depth: steps,
            left_buffer_len,
            packed_depth,
        };
        let mut product = BlockedProduct::new(kernels, size, finish);
        if reading == Reading::Packed && batches == 1 {
            let Matrix { start, strides, .. } = right.matrix;
            let sizes = [start, whole_depth, cols, depth, kernels.width].map(|size| size as isize);
            product.prepacking =
                Prepacking::new(call, right.input, rows, || [&sizes[..], &strides].concat());
        }
        Self { left, right, packs_left, reading, depth, product }
    }
}

impl<O: Operand, T: Sum> Launch for Matmul<O, T> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the buffers match the specs that the product was planned from.
        unsafe {
            self.product.run(&Running { plan: self, inputs }, CallBuffers { inputs, outputs })
        }
    }
}

struct Running<'a, O: 'static, T: 'static> {
    plan: &'a Matmul<O, T>,
    inputs: &'a [&'a Buffer],
}

impl<O, T> Running<'_, O, T> {
    /// The rows of `matrix` that are the terms of a part's block.
    fn terms(&self, matrix: Matrix, part: &Part) -> Matrix {
        let ([terms, len], stride, depth) = (matrix.shape, matrix.strides[0], self.plan.depth);
        if self.plan.reading != Reading::Streamed {
            return matrix.part(part.block * depth..terms.min((part.block + 1) * depth), 0..len);
        }
        let blocks = terms.div_ceil(depth);
        let count = (terms - part.block).div_ceil(blocks);
        matrix.with_rows(RowRun {
            offset: part.block as isize * stride,
            stride: blocks as isize * stride,
            count,
        })
    }

    fn left_matrix(&self, part: &Part) -> Matrix {
        let all = self.plan.left.at(self.inputs, part.batch);
        let rows = all.part(part.rows.clone(), 0..all.shape[1]);
        self.terms(rows.transposed(), part).transposed()
    }

    fn right_matrix(&self, part: &Part) -> Matrix {
        let all = self.plan.right.at(self.inputs, part.batch);
        self.terms(all.part(0..all.shape[0], part.cols.clone()), part)
    }
}

impl<O: Operand, T: Sum> Factors<O, T> for Running<'_, O, T> {
    fn prefetch_left(&self, part: &Part, ahead: &mut Prefetcher) {
        ahead.push(self.left_matrix(part));
    }

    fn right_memory(&self, part: &Part) -> Option<Matrix> {
        (self.plan.reading == Reading::Packed).then(|| self.right_matrix(part))
    }

    unsafe fn right(&self, part: &Part, buffer: *mut O) -> Right<O> {
        let (kernels, matrix) = (self.plan.product.kernels, self.right_matrix(part));
        match (self.plan.reading, kernels.in_place(&matrix)) {
            (Reading::Dots, _) => Right { start: buffer, row_step: 0, panel_step: 0 },
            (Reading::InPlace | Reading::Streamed, Some(right)) => right,
            // SAFETY: the part is in bounds, and `new` asked for room to pack it.
            _ => unsafe { kernels.pack(&matrix, buffer) },
        }
    }

    unsafe fn multiply(&self, part: &Part, block: &mut BlockState<O>, target: &Target<T>) {
        let (plan, kernels) = (self.plan, self.plan.product.kernels);
        let matrix = self.left_matrix(part);
        let (count, steps) = (matrix.shape[0], O::steps(matrix.shape[1]));
        // Narrow tiles are too quick to fetch a new cache line of this side at every step.
        let by_rows =
            matrix.is_row_major() || plan.reading == Reading::Dots || !kernels.has_line_vectors();
        let (first, [down, step]) = if !plan.packs_left {
            (matrix.at(0, 0), [matrix.strides[0] / O::TERMS as isize, matrix.strides[1]])
        } else if by_rows {
            // SAFETY: the part is in bounds, and `new` asked for room to pack it.
            unsafe { kernels.copy_left(&matrix, block.left_buffer, steps as isize) };
            (block.left_buffer.cast_const(), [steps as isize, 1])
        } else {
            // SAFETY: as above.
            unsafe { kernels.copy(&matrix.transposed(), block.left_buffer, count as isize) };
            (block.left_buffer.cast_const(), [1, count as isize])
        };
        let mut rows = RowPointers::new();
        let left = Left::plain(rows.add(first, down, count), steps, step);
        // SAFETY: both sides are those of the part, and the caller vouches for the target.
        unsafe {
            match (plan.reading, kernels.dots) {
                (Reading::Dots, Some(dots)) => dots(left.rows, &self.right_matrix(part), target),
                _ => kernels.multiply(&left, &block.right, target, &mut block.prefetcher),
            }
        }
    }
}
