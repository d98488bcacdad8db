//! The loops around the microkernel. Each [task](super::partition) goes through its depth a block
//! at a time. It packs that block of the right side, which then stays in the core's L2 cache while
//! the left side passes by in blocks of rows. After the last block of depth comes the epilogue.

use alloc::sync::Arc;
use core::ops::Range;

use rushlight_kernel::Result;

use super::epilogue::BoundEpilogue;
use super::partition::{Partition, ProductTask};
use super::{
    BLOCK_ROWS, CallBuffers, Matrix, Microkernels, Operand, Part, Prefetcher, Prepacked,
    Prepacking, ProductEpilogue, ProductSize, Right, RowPointers, ScratchMatrix, SplitK, Sum,
    Target,
};
use crate::pool;
use crate::scratch::Scratch;

/// The two sides of a product: a matmul's matrices, or a convolution's windows and weight.
///
/// # Safety
/// Each `part` lies within the product, and each buffer is as large as its [`ProductSize`] asked.
pub(crate) trait Factors<O, T = O>: Sync {
    /// Lists the memory of the left side of `part`, which comes next.
    fn prefetch_left(&self, part: &Part, prefetcher: &mut Prefetcher);

    /// The memory of the right side of `part`, if it is worth prefetching.
    fn right_memory(&self, part: &Part) -> Option<Matrix>;

    /// The right side of `part`, which may be packed into `buffer`.
    unsafe fn right(&self, part: &Part, buffer: *mut O) -> Right<O>;

    /// Computes `part`, of at most [`BLOCK_ROWS`] rows.
    unsafe fn multiply(&self, part: &Part, block: &mut BlockState<O>, target: &Target<T>);
}

/// What all the rows of a task share, in one block of depth.
pub(crate) struct BlockState<O> {
    pub right: Right<O>,
    /// Where the left side can be packed.
    pub left_buffer: *mut O,
    /// What that buffer holds, for factors that use it again. It starts empty.
    pub left_contents: Range<usize>,
    pub prefetcher: Prefetcher,
}

/// A product of operands of type `O` into sums of type `T`, ready to run on any [`Factors`].
pub(crate) struct BlockedProduct<O: 'static, T: 'static = O> {
    pub kernels: &'static Microkernels<O, T>,
    /// Set if the right side is a frozen weight, which [`Factors::right`] always packs.
    pub prepacking: Option<Prepacking>,
    partition: Partition,
    epilogue: ProductEpilogue,
}

impl<O: Operand, T: Sum> BlockedProduct<O, T> {
    pub fn new(
        kernels: &'static Microkernels<O, T>,
        size: ProductSize,
        epilogue: ProductEpilogue,
    ) -> Self {
        let partition = Partition::new(size, kernels, &epilogue);
        Self { kernels, prepacking: None, partition, epilogue }
    }

    /// Computes the product.
    ///
    /// # Safety
    /// `factors` and `buffers` are those that it was planned for.
    pub unsafe fn run(&self, factors: &dyn Factors<O, T>, buffers: CallBuffers) -> Result<()> {
        let Partition { size, splits, worthwhile_tasks, prefetches, .. } = self.partition;
        // SAFETY: the caller makes the same promise.
        let prepacked = unsafe { self.prepacked(factors, buffers) };
        let split_k = SplitK::new(splits, [size.batches, size.rows, size.cols])?;
        let run = ProductRun {
            product: self,
            factors,
            buffers,
            prepacked: prepacked.as_deref(),
            split_k: split_k.as_ref(),
        };

        let tasks = self.partition.task_count();
        // The small products of a large batch go to the threads several at a time.
        let groups = if prefetches { tasks } else { tasks.min(worthwhile_tasks) };
        pool::try_run_if(worthwhile_tasks > 1, groups, |group| {
            for number in pool::split(tasks, groups, group) {
                // SAFETY: the caller vouches for the buffers, and each task is run once.
                unsafe { run.task(&self.partition.task(number)) }?;
            }
            Ok(())
        })?;
        match split_k {
            // SAFETY: as above; and every task has written its partial sums.
            Some(split_k) => unsafe { split_k.reduce(self.kernels, &self.epilogue, buffers) },
            None => Ok(()),
        }
    }

    /// A frozen right side, with a piece for each block of depth in each product of the batch.
    ///
    /// # Safety
    /// As [`Self::run`].
    #[inline]
    unsafe fn prepacked(
        &self,
        factors: &dyn Factors<O, T>,
        buffers: CallBuffers,
    ) -> Option<Arc<Prepacked<O>>> {
        let prepacking = self.prepacking.as_ref()?;
        let ProductSize { batches, rows, cols, blocks, packed_depth, .. } = self.partition.size;
        let piece_len = self.kernels.packed_len(packed_depth, cols);
        prepacking.get(buffers.inputs, [batches * blocks, piece_len], |piece, buffer| {
            let part =
                Part { batch: piece / blocks, block: piece % blocks, rows: 0..rows, cols: 0..cols };
            // SAFETY: the part is within the product, and the buffer holds all its columns.
            unsafe { self.pack_in_parallel(factors, &part, buffer) }
        })
    }

    /// As [`Factors::right`], for factors that pack, and a part that has all the columns. Most of
    /// the time goes to faults on new pages, which threads can take side by side.
    unsafe fn pack_in_parallel(
        &self,
        factors: &dyn Factors<O, T>,
        part: &Part,
        buffer: *mut O,
    ) -> Right<O> {
        let width = self.kernels.width;
        // The last takes any spare columns too, since alone they would make a narrower panel.
        let panels = (part.cols.end / width).max(1);
        let panel = |number: usize| {
            let end = if number + 1 == panels { part.cols.end } else { (number + 1) * width };
            Part { cols: number * width..end, ..part.clone() }
        };
        // SAFETY: the caller makes the same promise.
        let first = unsafe { factors.right(&panel(0), buffer) };
        let start = first.start as usize;
        let panel_len = first.panel_step as usize;
        if panels > 1 {
            pool::run(panels - 1, |task| {
                let number = task + 1;
                let to = (start as *mut O).wrapping_add(number * panel_len);
                // SAFETY: as above; and each panel has its own part of the buffer.
                unsafe { factors.right(&panel(number), to) };
            });
        }
        first
    }
}

/// Where a task accumulates its sums.
#[derive(Clone, Copy)]
enum Accumulator<T> {
    /// In an output, whose cache misses then overlap the arithmetic.
    Output,
    /// In scratch that each block of rows uses in turn, which serves for one block of depth.
    RowBlock(ScratchMatrix<T>),
    /// In scratch that holds all the task's rows, from one block of depth to the next.
    AllRows(ScratchMatrix<T>),
    /// In one of split-K's partial sums. Their epilogue comes after all the tasks.
    Partial(ScratchMatrix<T>),
}

/// What the tasks of one run share.
struct ProductRun<'a, O: 'static, T: 'static> {
    product: &'a BlockedProduct<O, T>,
    factors: &'a dyn Factors<O, T>,
    buffers: CallBuffers<'a>,
    prepacked: Option<&'a Prepacked<O>>,
    split_k: Option<&'a SplitK<T>>,
}

impl<O: Operand, T: Sum> ProductRun<'_, O, T> {
    /// # Safety
    /// As [`BlockedProduct::run`], and nothing else uses the task's part of the sums.
    unsafe fn task(&self, task: &ProductTask) -> Result<()> {
        let BlockedProduct { kernels, partition, epilogue, .. } = self.product;
        let cols = task.cols.len();
        let right_len = kernels.packed_len(partition.size.packed_depth, cols);
        let in_scratch = self.split_k.is_none() && !epilogue.has_accumulator(task.blocks.len());
        let most_rows = if task.blocks.len() > 1 { usize::MAX } else { BLOCK_ROWS };
        let sums_len = if in_scratch { task.rows.len().min(most_rows) * cols } else { 0 };
        const { assert!(size_of::<O>() == size_of::<T>()) };
        let (_scratch, [right_buffer, left_buffer, sums]) =
            Scratch::parts::<O, 3>([right_len, partition.size.left_buffer_len, sums_len])?;

        let sums = ScratchMatrix { start: sums.cast(), pitch: cols };
        let accumulator = match self.split_k {
            Some(split_k) => Accumulator::Partial(split_k.sums(task.split, &task.part(0))),
            None if !in_scratch => Accumulator::Output,
            None if task.blocks.len() > 1 => Accumulator::AllRows(sums),
            None => Accumulator::RowBlock(sums),
        };
        let mut epilogue = epilogue.start(self.buffers);

        for block in task.blocks.clone() {
            let mut part = task.part(block);
            let right = match self.prepacked {
                Some(prepacked) => self.prepacked_panels(prepacked, &part),
                // SAFETY: the part is within the product, and the buffer is as the factors asked.
                None => unsafe { self.factors.right(&part, right_buffer) },
            };
            let prefetcher = Prefetcher::new();
            let mut state = BlockState { right, left_buffer, left_contents: 0..0, prefetcher };
            for row in task.rows.clone().step_by(BLOCK_ROWS) {
                part.rows = row..task.rows.end.min(row + BLOCK_ROWS);
                // SAFETY: the part is the task's, and the accumulator has its rows.
                unsafe { self.row_block(task, &part, accumulator, &mut state, &mut epilogue) }?;
            }
        }
        Ok(())
    }

    /// Adds a block of depth to a block of rows. If it is the last, the epilogue follows.
    ///
    /// # Safety
    /// As [`Self::task`], which made the other arguments.
    #[inline(always)]
    unsafe fn row_block(
        &self,
        task: &ProductTask,
        part: &Part,
        accumulator: Accumulator<T>,
        state: &mut BlockState<O>,
        epilogue: &mut BoundEpilogue,
    ) -> Result<()> {
        let prefetches = self.product.partition.prefetches;
        let is_last = part.block + 1 == task.blocks.end;
        let has_epilogue = is_last && !matches!(accumulator, Accumulator::Partial(_));
        let scratch = match accumulator {
            Accumulator::Output => None,
            Accumulator::RowBlock(sums) => Some(sums),
            Accumulator::AllRows(sums) | Accumulator::Partial(sums) => {
                Some(sums.skip_rows(part.rows.start - task.rows.start))
            }
        };

        let mut rows = RowPointers::new();
        let mut addend = RowPointers::new();
        let mut target = match scratch {
            Some(sums) => Target::plain(sums.pointers(&mut rows, part.rows.len()), part.cols.len()),
            None if is_last => epilogue.fused_target(part, &mut rows, &mut addend),
            None => epilogue.accumulator_target(part, &mut rows),
        };
        target.accumulates = part.block > task.blocks.start;
        target.cold = prefetches && !matches!(accumulator, Accumulator::RowBlock(_));
        if prefetches {
            state.prefetcher.clear();
            self.prefetch_after(task, part, &mut state.prefetcher);
            if has_epilogue {
                epilogue.prefetch(part, scratch.is_none(), &mut state.prefetcher);
            }
        }

        // SAFETY: the part is within the product, and the target is this task's alone.
        unsafe { self.factors.multiply(part, state, &target) };
        if !has_epilogue {
            return Ok(());
        }
        match scratch {
            // SAFETY: as above; and the sums are complete.
            Some(sums) => unsafe {
                epilogue.apply(self.product.kernels, part, sums.start, sums.pitch)
            },
            // SAFETY: as above.
            None => unsafe { epilogue.apply_in_place(part, target.rows[0]) },
        }
    }

    /// Lists what is needed after a block of rows, the least urgent first.
    fn prefetch_after(&self, task: &ProductTask, part: &Part, prefetcher: &mut Prefetcher) {
        let next_block = self.product.partition.part_after(task, part.block);

        // Each block of rows fetches its share of the right side's next block.
        if let Some(next_block) = &next_block
            && let Some(memory) = self.right_memory(next_block)
        {
            let share = (part.rows.start - task.rows.start) / BLOCK_ROWS;
            prefetcher.push_share(memory, [share, task.rows.len().div_ceil(BLOCK_ROWS)]);
        }

        let next_rows = if part.rows.end < task.rows.end {
            Some(Part { rows: part.rows.end..task.rows.end, ..part.clone() })
        } else {
            next_block
        };
        if let Some(mut next) = next_rows {
            next.rows.end = next.rows.end.min(next.rows.start + BLOCK_ROWS);
            self.factors.prefetch_left(&next, prefetcher);
        }

        // Few rows leave no time to fetch a whole block ahead, so each panel fetches the next.
        let later_cols = task.cols.start + self.product.kernels.width..task.cols.end;
        let is_cold = part.block == task.blocks.start || task.rows.len() <= BLOCK_ROWS;
        if self.prepacked.is_some()
            && is_cold
            && part.rows.start == task.rows.start
            && !later_cols.is_empty()
            && let Some(memory) = self.right_memory(&Part { cols: later_cols, ..part.clone() })
        {
            prefetcher.push(memory);
        }
    }

    /// The memory that the right side of `part` comes from, if it is worth prefetching.
    fn right_memory(&self, part: &Part) -> Option<Matrix> {
        let Some(prepacked) = self.prepacked else { return self.factors.right_memory(part) };
        let Right { start, panel_step, .. } = self.prepacked_panels(prepacked, part);
        let panels = part.cols.len().div_ceil(self.product.kernels.width);
        // A row for each panel. An operand is as large as a sum.
        Some(Matrix {
            start: start as usize,
            dtype: T::DTYPE,
            shape: [panels, panel_step as usize],
            strides: [panel_step, 1],
        })
    }

    /// The panels of `part`, whose columns start at a whole panel.
    fn prepacked_panels(&self, prepacked: &Prepacked<O>, part: &Part) -> Right<O> {
        let block = prepacked.pieces[part.batch * self.product.partition.size.blocks + part.block];
        block.skip_panels(part.cols.start / self.product.kernels.width)
    }
}
