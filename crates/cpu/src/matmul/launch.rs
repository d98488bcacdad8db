//! A matmul as a [blocked product](super::blocked): where each part of its two sides lies, and how
//! that reaches the microkernel.

use rushlight_kernel::{Buffer, Call, Launch, Layout, Map, Result, Shape};

use super::strategy::{LeftAccess, RightAccess, Sides, Strategy};
use super::{
    BLOCK_ROWS, BlockState, BlockedProduct, CallBuffers, Factors, Left, Matrix, Microkernels,
    Operand, Part, Prefetcher, Prepacking, ProductEpilogue, ProductSize, Right, RowPointers,
    RowRun, Sum, Target,
};
use crate::simd::Level;

pub(super) struct Matmul<O: 'static, T: 'static> {
    sides: Sides,
    strategy: Strategy,
    product: BlockedProduct<O, T>,
}

impl<O: Operand, T: Sum> Matmul<O, T> {
    pub fn new(
        level: Level,
        kernels: &'static Microkernels<O, T>,
        sides: Sides,
        epilogue: &Map,
        call: &Call,
    ) -> Self {
        let batches = call.outputs[0].layout.shape[..sides.batch_dims].iter().product();
        let is_frozen = batches == 1 && Prepacking::is_frozen(call, sides.right_input());
        let strategy = Strategy::new(&sides, kernels, is_frozen);
        let size = product_size(batches, &sides, &strategy, kernels);
        let view: &dyn Fn(&Layout) -> Layout = &swap_last_two;
        let view = sides.transposed.then_some(view);
        let epilogue =
            ProductEpilogue::new(level, (epilogue, T::DTYPE), call, sides.batch_dims, view);
        let mut product = BlockedProduct::new(kernels, size, epilogue);
        if is_frozen && strategy.right == RightAccess::Packed {
            let key = || {
                let Matrix { start, shape: [depth, cols], strides, .. } = sides.right.matrix;
                let sizes = [start, depth, cols, strategy.block_depth, kernels.width];
                sizes.into_iter().map(|size| size as isize).chain(strides).collect()
            };
            product.prepacking = Prepacking::new(call, sides.right_input(), size.rows, key);
        }
        Self { sides, strategy, product }
    }
}

fn product_size<O: Operand, T: Sum>(
    batches: usize,
    sides: &Sides,
    strategy: &Strategy,
    kernels: &Microkernels<O, T>,
) -> ProductSize {
    let rows = sides.left.matrix.shape[0];
    let steps = O::steps(strategy.block_depth);
    let packs_left = strategy.left != LeftAccess::InPlace;
    let packs_right = match strategy.right {
        RightAccess::Packed => true,
        RightAccess::InPlace | RightAccess::Streamed => {
            kernels.in_place(&sides.right.matrix).is_none()
        }
        RightAccess::Dots => false,
    };
    ProductSize {
        batches,
        rows,
        cols: sides.right.matrix.shape[1],
        blocks: strategy.blocks,
        depth: steps,
        left_buffer_len: if packs_left { steps * rows.min(BLOCK_ROWS) } else { 0 },
        packed_depth: if packs_right { steps } else { 0 },
    }
}

fn swap_last_two(layout: &Layout) -> Layout {
    let rank = layout.rank();
    let mut order: Shape = (0..rank).collect();
    order.swap(rank - 2, rank - 1);
    layout.permute(&order)
}

impl<O: Operand, T: Sum> Launch for Matmul<O, T> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let factors = MatmulFactors {
            plan: self,
            left: inputs[self.sides.left_input()],
            right: inputs[self.sides.right_input()],
        };
        // SAFETY: the buffers match the specs that the product was planned from.
        unsafe { self.product.run(&factors, CallBuffers { inputs, outputs }) }
    }
}

/// A matmul, with the buffers of one run.
struct MatmulFactors<'a, O: 'static, T: 'static> {
    plan: &'a Matmul<O, T>,
    left: &'a Buffer,
    right: &'a Buffer,
}

impl<O: Operand, T: Sum> MatmulFactors<'_, O, T> {
    fn left_matrix(&self, part: &Part) -> Matrix {
        let whole = self.plan.sides.left.get(self.left, part.batch);
        let rows = whole.part(part.rows.clone(), 0..whole.shape[1]);
        self.depth_block(rows.transposed(), part.block).transposed()
    }

    fn right_matrix(&self, part: &Part) -> Matrix {
        let whole = self.plan.sides.right.get(self.right, part.batch);
        self.depth_block(whole.part(0..whole.shape[0], part.cols.clone()), part.block)
    }

    /// The rows of `matrix` that are the terms of one block of depth.
    fn depth_block(&self, matrix: Matrix, block: usize) -> Matrix {
        let Strategy { right, block_depth, blocks, .. } = self.plan.strategy;
        let [depth, cols] = matrix.shape;
        if right != RightAccess::Streamed {
            return matrix.part(block * block_depth..depth.min((block + 1) * block_depth), 0..cols);
        }
        matrix.with_rows(RowRun {
            offset: block as isize * matrix.strides[0],
            stride: blocks as isize * matrix.strides[0],
            count: (depth - block).div_ceil(blocks),
        })
    }

    /// The left side of `part`, which may be packed into `buffer`.
    ///
    /// # Safety
    /// As [`Factors`].
    #[inline]
    unsafe fn left<'r>(
        &self,
        part: &Part,
        buffer: *mut O,
        pointers: &'r mut RowPointers<O>,
    ) -> Left<'r, O> {
        let kernels = self.plan.product.kernels;
        let matrix = self.left_matrix(part);
        let rows = matrix.shape[0];
        let steps = O::steps(matrix.shape[1]);
        match self.plan.strategy.left {
            LeftAccess::InPlace => {
                let down = matrix.strides[0] / O::TERMS as isize;
                Left::plain(pointers.add(matrix.at(0, 0), down, rows), steps, matrix.strides[1])
            }
            LeftAccess::PackedRowMajor => {
                // SAFETY: the part is in bounds, and the buffer is as long as `product_size` asked.
                unsafe { kernels.copy_left(&matrix, buffer, steps as isize) };
                Left::plain(pointers.add(buffer, steps as isize, rows), steps, 1)
            }
            LeftAccess::PackedColumnMajor => {
                // SAFETY: as above.
                unsafe { kernels.copy(&matrix.transposed(), buffer, rows as isize) };
                Left::plain(pointers.add(buffer, 1, rows), steps, rows as isize)
            }
        }
    }
}

impl<O: Operand, T: Sum> Factors<O, T> for MatmulFactors<'_, O, T> {
    fn prefetch_left(&self, part: &Part, prefetcher: &mut Prefetcher) {
        prefetcher.push(self.left_matrix(part));
    }

    fn right_memory(&self, part: &Part) -> Option<Matrix> {
        (self.plan.strategy.right == RightAccess::Packed).then(|| self.right_matrix(part))
    }

    unsafe fn right(&self, part: &Part, buffer: *mut O) -> Right<O> {
        let kernels = self.plan.product.kernels;
        let matrix = self.right_matrix(part);
        match (self.plan.strategy.right, kernels.in_place(&matrix)) {
            // Dot products read the matrix itself, and no panels.
            (RightAccess::Dots, _) => Right { start: buffer, row_step: 0, panel_step: 0 },
            (RightAccess::InPlace | RightAccess::Streamed, Some(panels)) => panels,
            // SAFETY: the part is in bounds, and the buffer is as long as `product_size` asked.
            _ => unsafe { kernels.pack(&matrix, buffer) },
        }
    }

    unsafe fn multiply(&self, part: &Part, block: &mut BlockState<O>, target: &Target<T>) {
        let kernels = self.plan.product.kernels;
        let mut pointers = RowPointers::new();
        // SAFETY: the caller makes the same promise.
        let left = unsafe { self.left(part, block.left_buffer, &mut pointers) };
        if self.plan.strategy.right == RightAccess::Dots
            && let Some(dots) = kernels.dots
        {
            // SAFETY: both sides are those of the part, and the caller vouches for the target.
            unsafe { dots(left.rows, &self.right_matrix(part), target) }
        } else {
            // SAFETY: as above.
            unsafe { kernels.multiply(&left, &block.right, target, &mut block.prefetcher) }
        }
    }
}
