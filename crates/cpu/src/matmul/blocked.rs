//! The loops around the microkernel. A product is cut into tasks by rows and columns, and into
//! blocks by depth, so that one block of the right side stays in a core's L2 cache while the left
//! side's rows pass through it.
//!
//! Only cuts in depth change the order of a sum, and they are chosen from the shapes alone.

use core::ops::Range;

use rushlight_kernel::Result;

use super::epilogue::{CallBuffers, ProductEpilogue};
use super::{
    Matrix, Microkernels, Operand, Prefetcher, Prepacked, Prepacking, Right, RowPointers, STREAMS,
    SplitK, Sum, TILE_ROWS, Target,
};
use crate::pool;
use crate::scratch::Scratch;

/// The most rows that are multiplied, and finished, at once.
pub(crate) const BLOCK_ROWS: usize = 8 * TILE_ROWS;
/// The multiply-adds that are worth a task of their own.
const TASK_WORK: usize = 1 << 18;
/// The bytes in a block of the right side. Processors with AVX-512 have the largest L2 caches, and
/// get twice as many.
const CACHED_BYTES: usize = 192 << 10;
/// An output with fewer pieces, of one band by one panel, is split in depth too.
const ENOUGH_PIECES: usize = 64;
/// So is a product whose right side is streamed from memory, this many ways at least.
const STREAMED_SPLITS: usize = 4;
/// Fetching an element of either side takes about as long as this many multiply-adds.
const FETCH: usize = 8;

/// A product of less work than this is over before a prefetch could arrive.
const PREFETCHED_WORK: usize = TASK_WORK / 4;

/// A piece of a product.
#[derive(Clone)]
pub(crate) struct Part {
    pub batch: usize,
    /// The number of the block of depth.
    pub block: usize,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

/// The two sides of a product.
///
/// # Safety
/// Each `part` lies within the product, and each room is as large as [`ProductSize::room`] asked.
pub(crate) trait Factors<O, T = O>: Sync {
    /// Lists the memory of the left side of `part`, which comes next.
    fn prefetch_left(&self, part: &Part, ahead: &mut Prefetcher);

    /// The memory of the right side of `part`, if it is worth prefetching.
    fn right_memory(&self, part: &Part) -> Option<Matrix>;

    /// The right side of `part`, which may be packed into `room`.
    unsafe fn right(&self, part: &Part, room: *mut O) -> Right<O>;

    /// Computes `part`, of at most [`BLOCK_ROWS`] rows.
    unsafe fn multiply(&self, part: &Part, block: &mut BlockState<O>, target: &Target<T>);
}

/// The factors, and their right side if that was packed beforehand.
type Sides<'a, O, T> = (&'a dyn Factors<O, T>, Option<&'a Prepacked<O>>);

/// What the bands of one block share.
pub(crate) struct BlockState<O> {
    pub right: Right<O>,
    /// Room to pack the left side.
    pub left_buffer: *mut O,
    /// What that room holds, for factors that use it again. It starts empty.
    pub left_contents: Range<usize>,
    pub prefetcher: Prefetcher,
}

/// The dimensions of a product.
#[derive(Clone, Copy)]
pub(crate) struct ProductSize {
    pub batches: usize,
    pub rows: usize,
    pub cols: usize,
    /// The number of blocks of depth, at least 1.
    pub blocks: usize,
    /// The microkernel's steps in the deepest block.
    pub depth: usize,
    /// The operands that packing the left side of one part takes, or 0 if it is read in place.
    pub left_buffer_len: usize,
    /// The rows of operands in a packed block of the right side, or 0 if it is read in place.
    pub packed_depth: usize,
}

/// A product, cut up.
pub(crate) struct BlockedProduct<O: 'static, T: 'static = O> {
    pub kernels: &'static Microkernels<O, T>,
    size: ProductSize,
    /// The most rows and columns in a task.
    task: [usize; 2],
    /// The number of tasks down and across.
    grid: [usize; 2],
    /// The number of partial sums that the blocks are shared between.
    splits: usize,
    /// The number of tasks that it is worth, and whether that is more than one.
    worthwhile: usize,
    pub large: bool,
    prefetches: bool,
    /// Set if the right side is a frozen weight, which [`Factors::right`] always packs.
    pub prepacking: Option<Prepacking>,
    finish: ProductEpilogue,
}

impl<O: Operand, T: Sum> BlockedProduct<O, T> {
    pub fn new(
        kernels: &'static Microkernels<O, T>,
        size: ProductSize,
        finish: ProductEpilogue,
    ) -> Self {
        let task = [size.rows, size.cols];
        let work = size.work(&finish);
        let worthwhile = (work / TASK_WORK).max(1);
        let large = worthwhile > 1;
        let prefetches = large && work / size.batches >= PREFETCHED_WORK;
        let mut product = Self {
            kernels,
            size,
            task,
            grid: [1, 1],
            splits: 1,
            worthwhile,
            large,
            prefetches,
            prepacking: None,
            finish,
        };
        if large {
            product.cut();
        }
        product
    }

    /// Chooses the tasks that should finish soonest.
    fn cut(&mut self) {
        let (ProductSize { batches, rows, cols, blocks, depth, .. }, width) =
            (self.size, self.kernels.width);
        let worthwhile = self.worthwhile;

        let mut pieces = batches * rows.div_ceil(BLOCK_ROWS) * cols.div_ceil(width);
        // Tasks that take whole rows of such a right side read it in the longest streams.
        let is_streamed = rows <= TILE_ROWS && depth <= STREAMS && blocks > STREAMS;
        if is_streamed {
            pieces = pieces.min(batches * ENOUGH_PIECES / STREAMED_SPLITS);
        }
        self.splits = (ENOUGH_PIECES / pieces).min(blocks / 2).min(worthwhile / 4).max(1);
        self.splits = 1 << self.splits.ilog2();

        let bytes = if self.kernels.has_line_vectors() { 2 * CACHED_BYTES } else { CACHED_BYTES };
        let cached = bytes / size_of::<O>();
        let widest = (cached / depth.max(1) / width).max(1) * width;
        let sums_wait = blocks > 1 && self.splits == 1 && !self.finish.has_accumulator(blocks);
        let threads = pool::threads().min(worthwhile);
        let (copies, panels) = (batches * self.splits, cols.div_ceil(width));
        // The sides of a deep product come from beyond the cache.
        let fetch = if blocks > 2 { 4 * FETCH } else { FETCH };
        let mut best = usize::MAX;
        let choices = if is_streamed { threads.div_ceil(copies) } else { 2 * threads };
        for across in (cols.div_ceil(widest)..=panels).take(choices) {
            let task_cols = cols.min(panels.div_ceil(across) * width);
            let tallest = if sums_wait { (cached / task_cols).max(BLOCK_ROWS) } else { rows };
            for rounds in [1, 2, 4, 8] {
                let down = (threads * rounds).div_ceil(copies * across).max(rows.div_ceil(tallest));
                let task = [rows.min(rows.div_ceil(down).next_multiple_of(TILE_ROWS)), task_cols];
                let grid = [rows.div_ceil(task[0]), cols.div_ceil(task[1])];
                let tasks = copies * grid[0] * grid[1];
                // Threads drift apart, so on average part of a task is spent waiting.
                let turns = 8 * tasks.div_ceil(threads) + usize::from(threads > 1);
                let time = turns.saturating_mul((task[0] + fetch) * (task[1] + fetch));
                if time < best {
                    (best, self.task, self.grid) = (time, task, grid);
                }
            }
        }
    }

    /// Computes the product.
    ///
    /// # Safety
    /// `factors` and `operands` are those that it was planned for.
    pub unsafe fn run(&self, factors: &dyn Factors<O, T>, operands: CallBuffers) -> Result<()> {
        let ProductSize { batches, rows, cols, blocks, packed_depth, .. } = self.size;
        let prepacked = self.prepacking.as_ref().and_then(|prepacking| {
            let size = [batches * blocks, self.kernels.packed_len(packed_depth, cols)];
            prepacking.get(operands.inputs, size, |piece, room| {
                let part = Part {
                    batch: piece / blocks,
                    block: piece % blocks,
                    rows: 0..rows,
                    cols: 0..cols,
                };
                // SAFETY: the part is within the product, and has room for all its columns.
                unsafe { factors.right(&part, room) }
            })
        });
        let prepacked = prepacked.as_deref();
        let tasks = batches * self.grid[0] * self.grid[1];
        let partials = SplitK::new(self.splits, [batches, rows, cols])?;
        let all_tasks = self.splits * tasks;
        // The small products of a large batch go to the threads several at a time.
        let groups = if self.prefetches { all_tasks } else { all_tasks.min(self.worthwhile) };
        pool::try_run_if(self.large, groups, |group| {
            pool::split(all_tasks, groups, group).try_for_each(|task| {
                let partial =
                    partials.as_ref().map(|partials| partials.at(task / tasks, &self.task(task).0));
                // SAFETY: the caller vouches for the operands, and tasks write disjoint parts.
                unsafe { self.sum((factors, prepacked), operands, task, partial) }
            })
        })?;
        // SAFETY: as above; and every task has written its partial sum.
        partials.map_or(Ok(()), |sums| unsafe { sums.reduce(self.kernels, &self.finish, operands) })
    }

    /// The first block of a task, and all of its blocks.
    #[inline]
    fn task(&self, number: usize) -> (Part, Range<usize>) {
        let (ProductSize { batches, rows, cols, blocks, .. }, [down, across]) =
            (self.size, self.grid);
        if self.splits * down * across == 1 {
            return (Part { batch: number, block: 0, rows: 0..rows, cols: 0..cols }, 0..blocks);
        }
        let (row, col) = (number / across % down * self.task[0], number % across * self.task[1]);
        let (rows, cols) = (row..rows.min(row + self.task[0]), col..cols.min(col + self.task[1]));
        let copy = number / (down * across);
        let blocks = pool::split(blocks, self.splits, copy / batches);
        (Part { batch: copy % batches, block: blocks.start, rows, cols }, blocks)
    }

    /// Lists what is needed after a band of a task: the next band, and a share of the next block,
    /// which may belong to the task that this thread will probably take next.
    fn look_ahead(
        &self,
        (factors, prepacked): Sides<O, T>,
        number: usize,
        band: &Part,
        ahead: &mut Prefetcher,
    ) {
        let (task, blocks) = self.task(number);
        let tasks = self.splits * self.size.batches * self.grid[0] * self.grid[1];
        let next_block = if band.block + 1 < blocks.end {
            Some(Part { block: band.block + 1, ..task.clone() })
        } else {
            (number + 1 < tasks).then(|| self.task(number + 1).0)
        };
        let right_memory = |next: &Part| match prepacked {
            Some(prepacked) => {
                let right = self.prepacked_part(prepacked, next);
                let shape =
                    [next.cols.len().div_ceil(self.kernels.width), right.panel_step as usize];
                let (start, strides) = (right.start as usize, [right.panel_step, 1]);
                // An operand is as large as a sum.
                Some(Matrix { start, dtype: T::DTYPE, shape, strides })
            }
            None => factors.right_memory(next),
        };
        if let Some(memory) = next_block.as_ref().and_then(right_memory) {
            let share = (band.rows.start - task.rows.start) / BLOCK_ROWS;
            ahead.push_share(memory, [share, task.rows.len().div_ceil(BLOCK_ROWS)]);
        }
        let rest = Part { rows: band.rows.end..task.rows.end, ..band.clone() };
        if let Some(next) = if rest.rows.is_empty() { next_block } else { Some(rest) } {
            let rows = next.rows.start..next.rows.end.min(next.rows.start + BLOCK_ROWS);
            factors.prefetch_left(&Part { rows, ..next }, ahead);
        }
        // Few rows leave no time to fetch a whole block ahead, so each panel fetches the next.
        let later_panels = task.cols.start + self.kernels.width..task.cols.end;
        let is_cold = band.block == blocks.start || task.rows.len() <= BLOCK_ROWS;
        if prepacked.is_some()
            && is_cold
            && band.rows.start == task.rows.start
            && !later_panels.is_empty()
            && let Some(memory) = right_memory(&Part { cols: later_panels, ..band.clone() })
        {
            ahead.push(memory);
        }
    }

    /// The panels of `part`. A task's columns start at a whole panel.
    fn prepacked_part(&self, prepacked: &Prepacked<O>, part: &Part) -> Right<O> {
        let block = prepacked.pieces[part.batch * self.size.blocks + part.block];
        let panel = (part.cols.start / self.kernels.width) as isize;
        Right { start: block.start.wrapping_offset(panel * block.panel_step), ..block }
    }

    /// Sums a task's blocks, into `partial` if given, or else to the outputs.
    unsafe fn sum(
        &self,
        (factors, prepacked): Sides<O, T>,
        operands: CallBuffers,
        task_number: usize,
        partial: Option<*mut T>,
    ) -> Result<()> {
        let (task, blocks) = self.task(task_number);
        let (rows, cols) = (task.rows.len(), task.cols.len());
        let in_output = partial.is_none() && self.finish.has_accumulator(blocks.len());
        // Otherwise sums wait in scratch: one band of them, or all if more blocks follow.
        let keeps_all = blocks.len() > 1 || partial.is_some();
        let held = if in_output || partial.is_some() {
            0
        } else if keeps_all {
            rows
        } else {
            rows.min(BLOCK_ROWS)
        };
        let rooms = [
            self.kernels.packed_len(self.size.packed_depth, cols),
            self.size.left_buffer_len,
            held * cols,
        ];
        const { assert!(size_of::<O>() == size_of::<T>()) };
        let (_scratch, [right_room, left_room, waiting]) = Scratch::parts::<O, 3>(rooms)?;
        let (sums, pitch) = match partial {
            Some(sums) => (sums, self.size.cols),
            None => (waiting.cast(), cols),
        };
        let mut finishing = self.finish.start(operands);

        for number in blocks.clone() {
            let (first, last) = (number == blocks.start, number + 1 == blocks.end);
            let mut part = Part { block: number, ..task.clone() };
            let right = match prepacked {
                Some(prepacked) => self.prepacked_part(prepacked, &part),
                // SAFETY: the part is within the product, and the rooms are as the factors asked.
                None => unsafe { factors.right(&part, right_room) },
            };
            let mut block = BlockState {
                right,
                left_buffer: left_room,
                left_contents: 0..0,
                prefetcher: Prefetcher::new(),
            };
            for row in task.rows.clone().step_by(BLOCK_ROWS) {
                part.rows = row..task.rows.end.min(row + BLOCK_ROWS);
                let sums =
                    sums.wrapping_add(if keeps_all { (row - task.rows.start) * pitch } else { 0 });
                let [to, addend] = &mut [RowPointers::new(), RowPointers::new()];
                let mut target = if in_output {
                    finishing.target(&part, to, addend)
                } else {
                    Target::plain(to.add(sums, pitch as isize, part.rows.len()), cols)
                };
                target.accumulates = !first;
                target.cold = self.prefetches && (in_output || keeps_all);
                if !last {
                    target.addend = None;
                    target.relu = false;
                }
                if self.prefetches {
                    block.prefetcher.clear();
                    self.look_ahead(
                        (factors, prepacked),
                        task_number,
                        &part,
                        &mut block.prefetcher,
                    );
                    if last && partial.is_none() {
                        finishing.prefetch(&part, in_output, &mut block.prefetcher);
                    }
                }
                // SAFETY: as above; and the target is this task's alone.
                unsafe {
                    factors.multiply(&part, &mut block, &target);
                    if last && in_output {
                        finishing.apply_in_place(&part, target.rows[0])?;
                    } else if last && partial.is_none() {
                        finishing.apply(self.kernels, &part, sums, pitch)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl ProductSize {
    /// Roughly the multiply-adds that would take as long.
    fn work(&self, finish: &ProductEpilogue) -> usize {
        let area = (self.rows + FETCH).saturating_mul(self.cols + FETCH);
        area.saturating_mul(self.batches).saturating_mul(self.blocks * self.depth + finish.cost())
    }
}
