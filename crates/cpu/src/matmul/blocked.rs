//! The loops around the microkernel. A product is cut into tasks by rows and columns, and into
//! blocks by depth, so that one block of the right side stays in a core's L2 cache while the left
//! side's rows pass through it.
//!
//! Only cuts in depth change the order of a sum, and they are chosen from the shapes alone.

use core::ops::Range;

use rushlight_kernel::Result;

use super::finish::{Finish, Operands};
use super::{Kernels, Right, Rows, Sum, TILE_ROWS, Target};
use crate::pool;
use crate::scratch::Scratch;

/// The most rows that are multiplied, and finished, at once.
pub(crate) const BAND: usize = 8 * TILE_ROWS;
/// The multiply-adds that are worth a task of their own.
const TASK_WORK: usize = 1 << 18;
/// Fetching an element of either side takes about as long as this many multiply-adds.
const FETCH: usize = 8;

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
/// Each `part` lies within the product, and each room is as large as [`Size::room`] asked.
pub(crate) trait Factors<T>: Sync {
    /// The right side of `part`, which may be packed into `room`.
    unsafe fn right(&self, part: &Part, room: *mut T) -> Right<T>;

    /// Computes `part`, of at most [`BAND`] rows.
    unsafe fn multiply(&self, part: &Part, block: &mut Block<T>, target: &Target<T>);
}

/// What the bands of one block share.
pub(crate) struct Block<T> {
    pub right: Right<T>,
    /// Room to pack the left side.
    pub room: *mut T,
    /// What that room holds, for factors that use it again. It starts empty.
    pub held: Range<usize>,
}

/// The dimensions of a product.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub batches: usize,
    pub rows: usize,
    pub cols: usize,
    /// The number of blocks of depth, at least 1.
    pub blocks: usize,
    /// The depth of the deepest block.
    pub depth: usize,
    /// The elements of room needed by a band of the left side, and by each column of the right.
    pub room: [usize; 2],
}

/// A product, cut up.
pub(crate) struct Blocked<T: 'static> {
    pub kernels: &'static Kernels<T>,
    size: Size,
    /// The most rows and columns in a task.
    task: [usize; 2],
    /// The number of tasks down and across.
    grid: [usize; 2],
    /// The number of partial sums that the blocks are shared between.
    splits: usize,
    /// Whether it is worth more than one task.
    pub large: bool,
    finish: Finish,
}

impl<T: Sum> Blocked<T> {
    pub fn new(kernels: &'static Kernels<T>, size: Size, finish: Finish) -> Self {
        let task = [size.rows, size.cols];
        let large = size.work(&finish) >= 2 * TASK_WORK;
        let mut product = Self { kernels, size, task, grid: [1, 1], splits: 1, large, finish };
        if large {
            product.cut();
        }
        product
    }

    /// Chooses the tasks that should finish soonest.
    fn cut(&mut self) {
        let (Size { batches, rows, cols, blocks, depth, .. }, width) =
            (self.size, self.kernels.width);
        let worthwhile = self.size.work(&self.finish) / TASK_WORK;
        // An output too small to give 64 threads a few tiles each is split in depth too.
        let pieces = batches * rows.div_ceil(BAND) * cols.div_ceil(width);
        self.splits = (64 / pieces).min(blocks / 2).min(worthwhile / 4).max(1);
        self.splits = 1 << self.splits.ilog2();

        let cached = 1536 * width;
        let widest = (cached / depth.max(1) / width).max(1) * width;
        let sums_wait = blocks > 1 && self.splits == 1 && !self.finish.has_home();
        let threads = pool::threads().min(worthwhile);
        let (copies, panels) = (batches * self.splits, cols.div_ceil(width));
        let mut best = usize::MAX;
        for across in (cols.div_ceil(widest)..=panels).take(2 * threads) {
            let task_cols = cols.min(panels.div_ceil(across) * width);
            let tallest = if sums_wait { (cached / task_cols).max(BAND) } else { rows };
            for rounds in [1, 2, 4, 8] {
                let down = (threads * rounds).div_ceil(copies * across).max(rows.div_ceil(tallest));
                let task = [rows.min(rows.div_ceil(down).next_multiple_of(TILE_ROWS)), task_cols];
                let grid = [rows.div_ceil(task[0]), cols.div_ceil(task[1])];
                let tasks = copies * grid[0] * grid[1];
                // Threads drift apart, so on average part of a task is spent waiting.
                let turns = 8 * tasks.div_ceil(threads) + usize::from(threads > 1);
                let time = turns.saturating_mul((task[0] + FETCH) * (task[1] + FETCH));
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
    pub unsafe fn run(&self, factors: &dyn Factors<T>, operands: Operands) -> Result<()> {
        let Size { batches, rows, cols, .. } = self.size;
        let tasks = batches * self.grid[0] * self.grid[1];
        if self.splits == 1 {
            // SAFETY: the caller vouches for the operands, and tasks write disjoint parts.
            let task = |task| unsafe { self.sum(factors, operands, self.part(task), 0, None) };
            return pool::try_run_if(self.large, tasks, task);
        }
        let len = batches * rows * cols;
        let partials = Scratch::new::<T>(self.splits * len)?;
        let partial = |split: usize, part: &Part| {
            let start = (part.batch * rows + part.rows.start) * cols + part.cols.start;
            partials.pointer::<T>().wrapping_add(split * len + start)
        };
        pool::try_run(self.splits * tasks, |task| {
            let (split, part) = (task / tasks, self.part(task % tasks));
            let sums = partial(split, &part);
            // SAFETY: as above; and each task has its own part of the partial sums.
            unsafe { self.sum(factors, operands, part, split, Some(sums)) }
        })?;
        let band = (TASK_WORK / FETCH / (self.splits * cols)).clamp(1, BAND);
        let bands = rows.div_ceil(band);
        pool::try_run(batches * bands, |task| {
            let first = task % bands * band;
            let rows = first..rows.min(first + band);
            let part = Part { batch: task / bands, block: 0, rows, cols: 0..cols };
            let total = partial(0, &part);
            // SAFETY: all partial sums are written, and these rows of them are this task's.
            unsafe {
                for other in (1..self.splits).map(|split| partial(split, &part)) {
                    (0..part.rows.len() * cols)
                        .for_each(|i| *total.add(i) = (*total.add(i)).plus(*other.add(i)));
                }
                self.finish.start(operands).apply(self.kernels, &part, total, cols)
            }
        })
    }

    #[inline]
    fn part(&self, task: usize) -> Part {
        let [down, across] = self.grid;
        let (batch, row, col) = match down * across {
            1 => (task, 0, 0),
            both => {
                (task / both, task / across % down * self.task[0], task % across * self.task[1])
            }
        };
        let rows = row..self.size.rows.min(row + self.task[0]);
        Part { batch, block: 0, rows, cols: col..self.size.cols.min(col + self.task[1]) }
    }

    /// Sums one split's blocks for one task, into `partial` if given, or else to the outputs.
    unsafe fn sum(
        &self,
        factors: &dyn Factors<T>,
        operands: Operands,
        task: Part,
        split: usize,
        partial: Option<*mut T>,
    ) -> Result<()> {
        let blocks = pool::split(self.size.blocks, self.splits, split);
        let (rows, cols) = (task.rows.len(), task.cols.len());
        let home = partial.is_none() && self.finish.has_home();
        // Without a home, sums wait in scratch: one band of them, or all if more blocks follow.
        let keeps_all = blocks.len() > 1 || partial.is_some();
        let held = if home || partial.is_some() {
            0
        } else if keeps_all {
            rows
        } else {
            rows.min(BAND)
        };
        let rooms = [self.kernels.room(self.size.room[1], cols), self.size.room[0]];
        let rooms = rooms.map(|room| room.next_multiple_of(16));
        let scratch = Scratch::new::<T>(rooms[0] + rooms[1] + held * cols)?;
        let right_room = scratch.pointer::<T>();
        let left_room = right_room.wrapping_add(rooms[0]);
        let (sums, pitch) = match partial {
            Some(sums) => (sums, self.size.cols),
            None => (left_room.wrapping_add(rooms[1]), cols),
        };
        let mut finishing = self.finish.start(operands);

        for number in blocks.clone() {
            let (first, last) = (number == blocks.start, number + 1 == blocks.end);
            let mut part = Part { block: number, ..task.clone() };
            // SAFETY: the part is within the product, and the rooms are as the factors asked.
            let right = unsafe { factors.right(&part, right_room) };
            let mut block = Block { right, room: left_room, held: 0..0 };
            for row in task.rows.clone().step_by(BAND) {
                part.rows = row..task.rows.end.min(row + BAND);
                let sums =
                    sums.wrapping_add(if keeps_all { (row - task.rows.start) * pitch } else { 0 });
                let [to, addend] = &mut [Rows::new(), Rows::new()];
                let mut target = match home {
                    true => finishing.target(&part, to, addend),
                    false => Target::plain(to.add(sums, pitch as isize, part.rows.len()), cols),
                };
                target.addend = if first { target.addend } else { Some(target.rows) };
                (target.relu, target.cold) =
                    (target.relu && last, self.large && (home || keeps_all));
                // SAFETY: as above; and the target is this task's alone.
                unsafe {
                    factors.multiply(&part, &mut block, &target);
                    if last && home {
                        finishing.apply_at_home(&part, target.rows[0])?;
                    } else if last && partial.is_none() {
                        finishing.apply(self.kernels, &part, sums, pitch)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Size {
    /// Roughly the multiply-adds that would take as long.
    fn work(&self, finish: &Finish) -> usize {
        let area = (self.rows + FETCH).saturating_mul(self.cols + FETCH);
        area.saturating_mul(self.batches).saturating_mul(self.blocks * self.depth + finish.cost())
    }
}
