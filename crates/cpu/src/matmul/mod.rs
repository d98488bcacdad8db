//! Matrix products. [`tile`] is the microkernel, [`pack`] prepares its operands, [`blocked`] loops
//! over it and [`finish`] applies epilogues; convolution and attention use these too. This file
//! decides how a matmul feeds them.

mod ahead;
mod axis;
mod blocked;
mod dot;
mod finish;
mod pack;
mod partials;
mod prepacked;
mod register;
mod sheet;
mod tile;
mod tiny;

use alloc::boxed::Box;
use core::ops::Range;

pub(crate) use ahead::{Ahead, prefetch};
pub(crate) use axis::{Axis, Rows};
pub(crate) use blocked::{BAND, Block, Blocked, Factors, Part, Size};
pub(crate) use finish::{Finish, Operands};
pub(crate) use pack::Matrix;
pub(crate) use partials::Partials;
pub(crate) use prepacked::{Prepacked, Prepacking};
pub(crate) use register::Sum;
use rushlight_kernel::{Buffer, Call, Computed, Launch, Layout, Map, Result, Shape, Spec};
pub(crate) use sheet::Sheet;
pub(crate) use tile::{Kernels, Left, Right, TILE_ROWS, Target, panel_width};

use crate::simd::Level;

/// The depth of a block.
pub(crate) const DEPTH: usize = 512;

pub(crate) fn prepare(level: Level, epilogue: &Map, call: &Call) -> Box<dyn Launch> {
    match Computed::of(call.inputs[0].dtype) {
        Computed::F32 => Matmul::<f32>::prepare(level, epilogue, call),
        Computed::F64 => Matmul::<f64>::prepare(level, epilogue, call),
        Computed::I64 => Matmul::<i64>::prepare(level, epilogue, call),
        Computed::Bool => unreachable!("bools are not multiplied"),
    }
}

struct Matmul<T: 'static> {
    left: Side,
    right: Side,
    /// Whether the left side is packed, rather than read where it lies.
    packs_left: bool,
    reading: Reading,
    /// The depth of each block but the last.
    depth: usize,
    product: Blocked<T>,
}

/// How the right side is read.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Packed,
    /// Where it lies, apart from columns that end within a vector.
    InPlace,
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

/// Whether to compute the transposed product, from the sides swapped and transposed. Vectors run
/// along the rows of a product, so those should be long, and adjacent in the output.
fn should_transpose(left: &Matrix, right: &Matrix, output: &Matrix) -> bool {
    let ([rows, depth], cols) = (left.shape, right.shape[1]);
    match cols {
        1 => rows > 1,
        2..=4 if rows > 16 && depth >= 128 && left.is_row_major() => true,
        _ => !output.is_row_major() && rows > 4,
    }
}

impl<T: Sum> Matmul<T> {
    fn prepare(level: Level, epilogue: &Map, call: &Call) -> Box<dyn Launch> {
        if let Some(launch) = tiny::prepare::<T>(level, epilogue, call) {
            return launch;
        }
        let kernels = T::kernels(level);
        let (left, right) = (Side::new(0, &call.inputs[0]), Side::new(1, &call.inputs[1]));
        let rank = call.outputs[0].layout.rank();
        let output = Matrix::new(&call.outputs[0], [rank - 2, rank - 1]);
        let transpose = should_transpose(&left.matrix, &right.matrix, &output);
        let (mut left, right) =
            if transpose { (right.transposed(), left.transposed()) } else { (left, right) };
        // Matrices that share a right side are one tall matrix, if their rows are evenly spaced.
        let (shape, mut batch_dims) = (&call.outputs[0].layout.shape, rank - 2);
        if !transpose
            && right.batch.stride() == Some(0)
            && let Some(stride) = Axis::of(&call.inputs[0].layout, 0..rank - 1).stride()
        {
            left.matrix = left.matrix.with_rows((0, stride, shape[..rank - 1].iter().product()));
            batch_dims = 0;
        }

        let ([rows, whole_depth], cols) = (left.matrix.shape, right.matrix.shape[1]);
        let (reading, deepest) = Self::choose_reading(kernels, &left.matrix, &right.matrix);
        let blocks = if whole_depth <= deepest { 1 } else { whole_depth.div_ceil(deepest) };
        let depth = if blocks == 1 {
            whole_depth
        } else {
            whole_depth.div_ceil(blocks).next_multiple_of(16)
        };
        let blocks = if blocks == 1 { 1 } else { whole_depth.div_ceil(depth) };

        // Steps of many cache lines would crowd a few sets of the cache.
        let step = left.matrix.strides[1];
        let scattered = step.unsigned_abs() > 64 && depth > 64 && cols > kernels.width;
        let packs_left = left.matrix.dtype != T::DTYPE
            || if reading == Reading::Dots { step != 1 } else { scattered };
        let packs_right = match reading {
            Reading::Packed => true,
            Reading::InPlace => kernels.in_place(&right.matrix).is_none(),
            Reading::Dots => false,
        };
        let room =
            [usize::from(packs_left) * depth * rows.min(BAND), usize::from(packs_right) * depth];

        let batches = shape[..batch_dims].iter().product();
        let swap = |layout: &Layout| {
            layout.permute(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Shape>())
        };
        let finish =
            Finish::new(level, (epilogue, T::DTYPE), call, batch_dims, transpose.then_some(&swap));
        let mut product =
            Blocked::new(kernels, Size { batches, rows, cols, blocks, depth, room }, finish);
        if reading == Reading::Packed && batches == 1 {
            let Matrix { start, strides, .. } = right.matrix;
            let sizes = [start, whole_depth, cols, depth, kernels.width].map(|size| size as isize);
            product.prepacking =
                Prepacking::new(call, right.input, rows, || [&sizes[..], &strides].concat());
        }
        Box::new(Self { left, right, packs_left, reading, depth, product })
    }

    /// How to read the right side, and the most depth to give a block.
    fn choose_reading(kernels: &Kernels<T>, left: &Matrix, right: &Matrix) -> (Reading, usize) {
        let (rows, [depth, cols]) = (left.shape[0], right.shape);
        let by_columns = right.strides[0] == 1 && (cols == 1 || right.strides[1] != 1);
        if by_columns && kernels.dots.is_some() && rows <= 16 && depth >= 8 * rows {
            return (Reading::Dots, 8 * DEPTH);
        }
        let cached = depth * cols <= 1 << 19;
        // A matrix that is used once and comes from memory is best read a few whole rows at a time.
        let deepest = match rows <= TILE_ROWS && !cached && cols >= 512 {
            true => 16,
            // A packed left side is packed again for each block of columns, so those are kept wide.
            false if !left.is_row_major() => DEPTH / 2,
            false => DEPTH,
        };
        let compact = right.strides[0].unsigned_abs() <= kernels.width || depth * cols <= 4096;
        let pays = !compact && rows > if cached { BAND } else { TILE_ROWS };
        let readable = right.dtype == T::DTYPE && right.is_row_major();
        (if readable && !pays { Reading::InPlace } else { Reading::Packed }, deepest)
    }
}

impl<T: Sum> Launch for Matmul<T> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the buffers match the specs that the product was planned from.
        unsafe { self.product.run(&Running { plan: self, inputs }, Operands { inputs, outputs }) }
    }
}

struct Running<'a, T: 'static> {
    plan: &'a Matmul<T>,
    inputs: &'a [&'a Buffer],
}

impl<T> Running<'_, T> {
    fn depth(&self, part: &Part) -> Range<usize> {
        let start = part.block * self.plan.depth;
        start..self.plan.left.matrix.shape[1].min(start + self.plan.depth)
    }

    fn left_matrix(&self, part: &Part) -> Matrix {
        self.plan.left.at(self.inputs, part.batch).part(part.rows.clone(), self.depth(part))
    }

    fn right_matrix(&self, part: &Part) -> Matrix {
        self.plan.right.at(self.inputs, part.batch).part(self.depth(part), part.cols.clone())
    }
}

impl<T: Sum> Factors<T> for Running<'_, T> {
    fn expect_left(&self, part: &Part, ahead: &mut Ahead) {
        ahead.push(self.left_matrix(part));
    }

    fn right_memory(&self, part: &Part) -> Option<Matrix> {
        (self.plan.reading == Reading::Packed).then(|| self.right_matrix(part))
    }

    unsafe fn right(&self, part: &Part, room: *mut T) -> Right<T> {
        let (kernels, matrix) = (self.plan.product.kernels, self.right_matrix(part));
        match (self.plan.reading, kernels.in_place(&matrix)) {
            (Reading::Dots, _) => Right { start: room, row_step: 0, panel_step: 0 },
            (Reading::InPlace, Some(right)) => right,
            // SAFETY: the part is in bounds, and `prepare` asked for room to pack it.
            _ => unsafe { kernels.pack(&matrix, room) },
        }
    }

    unsafe fn multiply(&self, part: &Part, block: &mut Block<T>, target: &Target<T>) {
        let (plan, kernels, room) = (self.plan, self.plan.product.kernels, block.room);
        let matrix = self.left_matrix(part);
        let ([count, len], mut rows) = (matrix.shape, Rows::new());
        // SAFETY: the part is in bounds, and `prepare` asked for room to pack it.
        unsafe {
            let (first, [down, step]) = if !plan.packs_left {
                (matrix.at(0, 0), matrix.strides)
            } else if matrix.is_row_major() || plan.reading == Reading::Dots || kernels.width < 64 {
                // Narrow tiles are too quick to fetch a new cache line of this side at every step.
                kernels.copy(&matrix, room, len as isize);
                (room.cast_const(), [len as isize, 1])
            } else {
                kernels.copy(&matrix.transposed(), room, count as isize);
                (room.cast_const(), [1, count as isize])
            };
            let rows = rows.add(first, down, count);

            match (plan.reading, kernels.dots) {
                (Reading::Dots, Some(dots)) => dots(rows, &self.right_matrix(part), target),
                _ => kernels.multiply(
                    &Left::plain(rows, len, step),
                    &block.right,
                    target,
                    &mut block.ahead,
                ),
            }
        }
    }
}
