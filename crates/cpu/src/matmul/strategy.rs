//! The choices for one matmul: which way round to compute it, what to pack, and how deep its blocks
//! are. They follow from shapes and strides alone.

use rushlight_kernel::Call;

use super::matrix::MatrixBatch;
use super::{Axis, BLOCK_DEPTH, BLOCK_ROWS, Matrix, Microkernels, Operand, RowRun, TILE_ROWS};

/// Blocks start at multiples of this many terms, and so on whole vectors and pairs.
const DEPTH_ALIGNMENT: usize = 16;

/// Up to this many rows, dot products beat packing a column-major right side: its transposition
/// costs about as much as their horizontal sums and extra loads.
const MOST_DOT_ROWS: usize = 16;
/// The terms that a dot product needs for each row, to outweigh its horizontal sum.
const DOT_TERMS_PER_ROW: usize = 8;
/// Dot products pack no right side, so only the left limits a block: at 16 KiB for each row of f32.
const DOT_DEPTH: usize = 8 * BLOCK_DEPTH;
/// This few columns fill at most a quarter of the widest vector.
const FEW_COLUMNS: usize = 4;

/// A right side of more elements, 2 MiB of f32, comes from beyond the L2 cache.
const L2_ELEMENTS: usize = 1 << 19;
/// One of this many, 16 KiB, stays in the L1 cache however its rows are spaced.
const L1_ELEMENTS: usize = 1 << 12;
/// A frozen weight of this many, 256 KiB, has probably left the cache by its next use. In place it
/// is read in pieces one panel wide, and packed as one stream. On two cores of Zen 4, five rows by
/// 42 MB of such weights take under half the time if those are packed.
const LEAST_COLD_ELEMENTS: usize = 1 << 16;
/// A row of this many f32 is half a page, and long enough for processors to prefetch as a stream.
const LEAST_STREAMED_COLUMNS: usize = 512;
/// The rows that are packed at once from a right side that is used once and comes from memory.
/// They are as many streams as processors follow.
pub(super) const PACKED_STREAMS: usize = 16;
/// Where it is read in place, each stream runs on from block to block, and fewer are quicker. On two
/// cores of Zen 4, four give 29 GB/s, eight 26 and sixteen 20, as do sixteen adjacent rows.
const IN_PLACE_STREAMS: usize = 4;
/// The sets in an L1 cache. A left side that takes more steps than this, each of more elements
/// than this, would crowd a few of those sets if it were read in place.
const L1_SETS: usize = 64;

/// The two sides of a call, as they are multiplied.
pub(super) struct Sides {
    pub left: MatrixBatch,
    pub right: MatrixBatch,
    /// Whether they are swapped and transposed, to give the transposed product.
    pub transposed: bool,
    /// The leading dimensions of the output that count separate products.
    pub batch_dims: usize,
}

impl Sides {
    #[inline]
    pub fn new(call: &Call) -> Self {
        let mut left = MatrixBatch::new(&call.inputs[0]);
        let right = MatrixBatch::new(&call.inputs[1]);
        let shape = &call.outputs[0].layout.shape;
        let batch_dims = shape.len() - 2;
        let output = Matrix::new(&call.outputs[0], [batch_dims, batch_dims + 1]);
        if should_transpose(&left.matrix, &right.matrix, &output) {
            return Self {
                left: right.transposed(),
                right: left.transposed(),
                transposed: true,
                batch_dims,
            };
        }
        // Matrices that share a right side are one tall matrix, if their rows are evenly spaced.
        if right.is_broadcast()
            && let Some(stride) = Axis::of(&call.inputs[0].layout, 0..batch_dims + 1).stride()
        {
            let count = shape[..=batch_dims].iter().product();
            left.matrix = left.matrix.with_rows(RowRun { offset: 0, stride, count });
            return Self { left, right, transposed: false, batch_dims: 0 };
        }
        Self { left, right, transposed: false, batch_dims }
    }

    /// Which of the call's inputs the left side is.
    #[inline]
    pub fn left_input(&self) -> usize {
        usize::from(self.transposed)
    }

    #[inline]
    pub fn right_input(&self) -> usize {
        1 - self.left_input()
    }

    /// Whether [dot products](super::dot) beat the microkernel on operands of type `O`. Pairs halve
    /// the microkernel's time and the transposition's, and so pay from half as many rows.
    pub fn suit_dots<O: Operand>(&self) -> bool {
        let Matrix { shape: [depth, cols], strides: [down, across], .. } = self.right.matrix;
        let rows = self.left.matrix.shape[0];
        let is_column_major = down == 1 && (cols == 1 || across != 1);
        is_column_major && rows <= MOST_DOT_ROWS / O::TERMS && depth >= DOT_TERMS_PER_ROW * rows
    }

    /// Whether the right side comes from memory, in long rows, to be used by just one row of tiles.
    fn right_is_streamed(&self) -> bool {
        let [depth, cols] = self.right.matrix.shape;
        let rows = self.left.matrix.shape[0];
        rows <= TILE_ROWS && depth * cols > L2_ELEMENTS && cols >= LEAST_STREAMED_COLUMNS
    }
}

/// Whether to compute the transposed product. Vectors run along the rows of a product, so those
/// should be long, and adjacent in the output.
fn should_transpose(left: &Matrix, right: &Matrix, output: &Matrix) -> bool {
    let [rows, depth] = left.shape;
    let cols = right.shape[1];
    if cols == 1 {
        return rows > 1;
    }
    let becomes_dots = cols <= FEW_COLUMNS
        && rows > MOST_DOT_ROWS
        && depth >= MOST_DOT_ROWS * DOT_TERMS_PER_ROW
        && left.is_row_major();
    becomes_dots || (!output.is_row_major() && rows > FEW_COLUMNS)
}

/// How the right side is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RightAccess {
    Packed,
    /// Where it lies, unless its columns end within a vector.
    InPlace,
    /// The same, from memory. Each block takes every so many rows, so that the rows of the next
    /// continue its streams.
    Streamed,
    /// Column by column; see [`dot`](super::dot).
    Dots,
}

/// How the left side is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LeftAccess {
    InPlace,
    PackedRowMajor,
    /// The operands of each of the microkernel's steps are adjacent.
    PackedColumnMajor,
}

pub(super) struct Strategy {
    pub left: LeftAccess,
    pub right: RightAccess,
    /// The terms in each block of depth but the last.
    pub block_depth: usize,
    pub blocks: usize,
}

impl Strategy {
    /// A right side that `is_frozen` can be packed once, for all runs. That is only a hint, so it
    /// never changes the order of a sum.
    #[inline]
    pub fn new<O: Operand, T>(
        sides: &Sides,
        kernels: &Microkernels<O, T>,
        is_frozen: bool,
    ) -> Self {
        let right = right_access(sides, kernels, is_frozen);
        let block_depth = block_depth::<O>(sides, right);
        let depth = sides.left.matrix.shape[1];
        // A product of no depth still has one block, which writes its zeros.
        let blocks = if depth == block_depth { 1 } else { depth.div_ceil(block_depth) };
        Self { left: left_access(sides, kernels, right, block_depth), right, block_depth, blocks }
    }
}

fn right_access<O: Operand, T>(
    sides: &Sides,
    kernels: &Microkernels<O, T>,
    is_frozen: bool,
) -> RightAccess {
    if kernels.dots.is_some() && sides.suit_dots::<O>() {
        return RightAccess::Dots;
    }
    let right = &sides.right.matrix;
    let elements = right.shape[0] * right.shape[1];
    let is_like_a_panel =
        right.strides[0].unsigned_abs() <= kernels.width || elements <= L1_ELEMENTS;
    // Packing must be repaid by the rows that use it, unless it is done once or hides a wait.
    let most_rows_in_place =
        if is_frozen && elements >= LEAST_COLD_ELEMENTS && !sides.right_is_streamed() {
            0
        } else if is_frozen || elements > L2_ELEMENTS {
            TILE_ROWS
        } else {
            BLOCK_ROWS
        };
    let packing_pays = !is_like_a_panel && sides.left.matrix.shape[0] > most_rows_in_place;
    if packing_pays || !O::can_read_in_place(right) {
        RightAccess::Packed
    } else if sides.right_is_streamed() {
        RightAccess::Streamed
    } else {
        RightAccess::InPlace
    }
}

/// Cuts the depth into nearly equal blocks.
fn block_depth<O: Operand>(sides: &Sides, right: RightAccess) -> usize {
    let depth = sides.left.matrix.shape[1];
    let most_steps = match right {
        RightAccess::Streamed => return depth.min(IN_PLACE_STREAMS),
        RightAccess::Dots => DOT_DEPTH,
        _ if sides.right_is_streamed() => PACKED_STREAMS / O::TERMS,
        _ if sides.left.matrix.is_row_major() => BLOCK_DEPTH,
        // A packed left side is packed again for each block of columns, so those are kept wide.
        _ => BLOCK_DEPTH / 2,
    };
    if O::steps(depth) <= most_steps {
        return depth;
    }
    let blocks = O::steps(depth).div_ceil(most_steps);
    depth.div_ceil(blocks).next_multiple_of(DEPTH_ALIGNMENT)
}

fn left_access<O: Operand, T>(
    sides: &Sides,
    kernels: &Microkernels<O, T>,
    right: RightAccess,
    block_depth: usize,
) -> LeftAccess {
    let left = &sides.left.matrix;
    let step = left.strides[1];
    let packing_pays = if right == RightAccess::Dots {
        step != 1
    } else {
        let crowds_sets = step.unsigned_abs() > L1_SETS && block_depth > L1_SETS;
        let is_reused = sides.right.matrix.shape[1] > kernels.width;
        crowds_sets && is_reused
    };
    if !packing_pays && rows_are_operands::<O>(left) {
        return LeftAccess::InPlace;
    }
    // Narrow tiles are too quick to fetch a new cache line of this side at every step.
    if left.is_row_major() || right == RightAccess::Dots || !kernels.has_line_vectors() {
        LeftAccess::PackedRowMajor
    } else {
        LeftAccess::PackedColumnMajor
    }
}

/// Whether each row of a left side is a run of whole `O`s.
fn rows_are_operands<O: Operand>(left: &Matrix) -> bool {
    let [rows, depth] = left.shape;
    let [down, across] = left.strides;
    let rows_align = rows == 1 || down.unsigned_abs().is_multiple_of(O::TERMS);
    let terms_adjoin = O::TERMS == 1 || across == 1;
    left.dtype == O::TERM && terms_adjoin && rows_align && depth.is_multiple_of(O::TERMS)
}
