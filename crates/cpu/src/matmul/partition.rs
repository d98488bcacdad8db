//! Cuts a product into tasks: by rows and columns and, if those give too few, by depth (split-K).
//!
//! Only cuts in depth change the order of a sum, so they are chosen from the shapes alone. The
//! others also follow the number of threads.

use core::ops::Range;

use super::strategy::PACKED_STREAMS;
use super::{BLOCK_ROWS, Microkernels, ProductEpilogue, TILE_ROWS};
use crate::pool;

/// The multiply-adds that are worth a task of their own: some 5 µs on a core of Zen 4.
pub(crate) const TASK_WORK: usize = 1 << 18;
/// A product of less work than this is over before a prefetch could arrive.
const LEAST_PREFETCHED_WORK: usize = TASK_WORK / 4;
/// A task's block of the right side must stay in the L2 cache, beside the next one and the rows
/// that pass through. This is three eighths of the 512 KiB that processors with AVX2 mostly have.
const RIGHT_BLOCK_BYTES: usize = 192 << 10;
/// Those with AVX-512 have at least twice the cache.
const WIDE_RIGHT_BLOCK_BYTES: usize = 2 * RIGHT_BLOCK_BYTES;

/// An output with fewer pieces, of one block of rows by one panel, is split in depth too. This
/// stands in for the number of threads, on which a sum's order must not depend.
const ENOUGH_PIECES: usize = 64;
/// So is a product whose right side is streamed from memory, this many ways at least.
const STREAMED_SPLITS: usize = 4;
/// Each split must write its partial sums, and the reduction read them. To repay that, it gets at
/// least this many blocks, and this many tasks' worth of work.
const LEAST_BLOCKS_PER_SPLIT: usize = 2;
const LEAST_TASKS_PER_SPLIT: usize = 4;

// The rest are estimates, for a model of a task's time that need only rank the ways to cut.

/// Fetching an element of either side takes about as long as this many multiply-adds.
const FETCH_COST: usize = 8;
/// With more blocks than this, the sides come from beyond the cache, and cost more.
const MOST_CACHED_BLOCKS: usize = 2;
const UNCACHED_FETCH_COST: usize = 4 * FETCH_COST;
/// Threads drift apart, so at the end one waits for the other: for this fraction of a task.
const IDLE_FRACTION: usize = 8;
/// The numbers of tasks for each thread that are tried.
const TASKS_PER_THREAD: [usize; 4] = [1, 2, 4, 8];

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

impl ProductSize {
    /// Roughly the multiply-adds that would take as long.
    fn work(&self, epilogue: &ProductEpilogue) -> usize {
        let area = (self.rows + FETCH_COST).saturating_mul(self.cols + FETCH_COST);
        let per_element = self.blocks * self.depth + epilogue.cost();
        area.saturating_mul(self.batches).saturating_mul(per_element)
    }

    /// Whether the right side is read from memory a few rows at a time. Tasks that take whole rows
    /// of it then have the longest streams.
    fn is_streamed(&self) -> bool {
        self.rows <= TILE_ROWS && self.depth <= PACKED_STREAMS && self.blocks > PACKED_STREAMS
    }

    /// The number of partial sums: a power of two, which shares out evenly on most processors.
    fn splits(&self, panel_width: usize, worthwhile_tasks: usize) -> usize {
        let mut pieces = self.rows.div_ceil(BLOCK_ROWS) * self.cols.div_ceil(panel_width);
        if self.is_streamed() {
            pieces = pieces.min(ENOUGH_PIECES / STREAMED_SPLITS);
        }
        let wanted = ENOUGH_PIECES / (self.batches * pieces);
        let affordable =
            (self.blocks / LEAST_BLOCKS_PER_SPLIT).min(worthwhile_tasks / LEAST_TASKS_PER_SPLIT);
        1 << wanted.min(affordable).max(1).ilog2()
    }
}

/// Some rows and columns of one product of a batch, over one block of depth.
#[derive(Clone)]
pub(crate) struct Part {
    pub batch: usize,
    /// The number of the block of depth.
    pub block: usize,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

/// What one thread takes at a time.
pub(super) struct ProductTask {
    pub number: usize,
    /// Which of the partial sums it works on.
    pub split: usize,
    pub batch: usize,
    pub blocks: Range<usize>,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

impl ProductTask {
    /// All its rows and columns, over one block of depth.
    #[inline]
    pub fn part(&self, block: usize) -> Part {
        Part { batch: self.batch, block, rows: self.rows.clone(), cols: self.cols.clone() }
    }
}

/// A product, cut into tasks.
pub(super) struct Partition {
    pub size: ProductSize,
    /// The number of partial sums that the blocks of depth are shared between.
    pub splits: usize,
    grid: TaskGrid,
    /// The number of tasks that there is work for.
    pub worthwhile_tasks: usize,
    /// Whether each product of the batch lasts long enough to gain from prefetching.
    pub prefetches: bool,
}

/// The tasks of one output.
#[derive(Clone, Copy)]
struct TaskGrid {
    /// The most rows and columns in a task.
    rows: usize,
    cols: usize,
    /// The number of tasks each way.
    down: usize,
    across: usize,
}

impl Partition {
    #[inline]
    pub fn new<O, T>(
        size: ProductSize,
        kernels: &Microkernels<O, T>,
        epilogue: &ProductEpilogue,
    ) -> Self {
        let work = size.work(epilogue);
        let worthwhile_tasks = (work / TASK_WORK).max(1);
        let grid = TaskGrid { rows: size.rows, cols: size.cols, down: 1, across: 1 };
        let mut partition = Self { size, splits: 1, grid, worthwhile_tasks, prefetches: false };
        if worthwhile_tasks > 1 {
            let bytes =
                if kernels.has_line_vectors() { WIDE_RIGHT_BLOCK_BYTES } else { RIGHT_BLOCK_BYTES };
            partition.prefetches = work / size.batches >= LEAST_PREFETCHED_WORK;
            partition.splits = size.splits(kernels.width, worthwhile_tasks);
            partition.choose_grid(kernels.width, bytes / size_of::<O>(), epilogue);
        }
        partition
    }

    /// Tries grids whose blocks have no more than `cached` elements, and keeps the quickest.
    fn choose_grid(&mut self, panel_width: usize, cached: usize, epilogue: &ProductEpilogue) {
        let ProductSize { batches, rows, cols, blocks, depth, .. } = self.size;
        let threads = pool::threads().min(self.worthwhile_tasks);
        let outputs = batches * self.splits;
        let panels = cols.div_ceil(panel_width);
        let most_panels = (cached / depth.max(1) / panel_width).max(1);
        // Sums that wait in scratch for the next block must stay in the cache too.
        let sums_wait = blocks > 1 && self.splits == 1 && !epilogue.has_accumulator(blocks);
        let tries = if self.size.is_streamed() { threads.div_ceil(outputs) } else { 2 * threads };

        let mut best_time = usize::MAX;
        for across in (panels.div_ceil(most_panels)..=panels).take(tries) {
            let task_cols = cols.min(panels.div_ceil(across) * panel_width);
            let most_rows = if sums_wait { (cached / task_cols).max(BLOCK_ROWS) } else { rows };
            for per_thread in TASKS_PER_THREAD {
                let down = (threads * per_thread).div_ceil(outputs * across);
                let down = down.max(rows.div_ceil(most_rows));
                let task_rows = rows.min(rows.div_ceil(down).next_multiple_of(TILE_ROWS));
                let grid = TaskGrid {
                    rows: task_rows,
                    cols: task_cols,
                    down: rows.div_ceil(task_rows),
                    across: cols.div_ceil(task_cols),
                };
                let time = self.estimated_time(grid, threads);
                if time < best_time {
                    best_time = time;
                    self.grid = grid;
                }
            }
        }
    }

    /// In arbitrary units.
    fn estimated_time(&self, grid: TaskGrid, threads: usize) -> usize {
        let is_cached = self.size.blocks <= MOST_CACHED_BLOCKS;
        let fetch = if is_cached { FETCH_COST } else { UNCACHED_FETCH_COST };
        let task_time = (grid.rows + fetch) * (grid.cols + fetch);
        let tasks = self.splits * self.size.batches * grid.down * grid.across;
        let idle = usize::from(threads > 1);
        task_time.saturating_mul(IDLE_FRACTION * tasks.div_ceil(threads) + idle)
    }

    #[inline]
    pub fn task_count(&self) -> usize {
        self.splits * self.size.batches * self.grid.down * self.grid.across
    }

    /// Tasks are numbered by split, then by batch, then down, and then across.
    #[inline]
    pub fn task(&self, number: usize) -> ProductTask {
        let ProductSize { batches, rows, cols, blocks, .. } = self.size;
        let grid = self.grid;
        // Small products would notice the divisions.
        if self.splits * grid.down * grid.across == 1 {
            let batch = number;
            return ProductTask {
                number,
                split: 0,
                batch,
                blocks: 0..blocks,
                rows: 0..rows,
                cols: 0..cols,
            };
        }
        let col = number % grid.across * grid.cols;
        let row = number / grid.across % grid.down * grid.rows;
        let output = number / (grid.down * grid.across);
        let split = output / batches;
        ProductTask {
            number,
            split,
            batch: output % batches,
            blocks: pool::split(blocks, self.splits, split),
            rows: row..rows.min(row + grid.rows),
            cols: col..cols.min(col + grid.cols),
        }
    }

    /// What a thread will probably do after one block of a task: its next block, or else the first
    /// of the next task.
    pub fn part_after(&self, task: &ProductTask, block: usize) -> Option<Part> {
        if block + 1 < task.blocks.end {
            return Some(task.part(block + 1));
        }
        if task.number + 1 == self.task_count() {
            return None;
        }
        let next = self.task(task.number + 1);
        Some(next.part(next.blocks.start))
    }
}
