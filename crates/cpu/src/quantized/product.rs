//! Shares a product among threads: by columns, so that each weight is read once, and by rows too if
//! there are many.

use alloc::boxed::Box;
use core::array::from_fn;
use core::ops::Range;

use rushlight_kernel::{Buffer, Call, Error, Launch, Layout, Result, host};

use super::Kernels;
use super::blocks::group_len;
use super::panels::{STRIP, TILE_ROWS, scratch_words};
use super::rounded::{Rounding, RowLayout};
use crate::map::Epilogue;
use crate::matmul::Matrix;
use crate::memory::prefetch;
use crate::scratch::Scratch;
use crate::{Level, pool};

/// Up to this many rows for each weight, packing costs more than it saves.
const FEW: usize = 6;
/// The most bytes of weights in a task of dots. A stream from memory is slow to start: with an
/// eighth of this, a token took a tenth longer on Zen 4.
const TASK: usize = 512 << 10;
/// With this many rows, packing a strip is under a tenth of multiplying it.
const ROWS_PER_PACKING: usize = 128;
/// The rows of a strip that are finished together.
const BLOCK_ROWS: usize = 8 * TILE_ROWS;
/// The multiply-adds that are worth a second thread.
const SHARED: usize = 1 << 16;
/// The values of the input whose rounding is worth a task: a few microseconds.
const ROUNDED_PER_TASK: usize = 1 << 14;

pub(super) struct Product {
    kernels: Kernels,
    x: Layout,
    /// Where the blocks start, and the bytes in one row of them.
    offset: usize,
    row_bytes: usize,
    columns: usize,
    /// Whether it takes dots, rather than panels.
    few: bool,
    rounding: Rounding,
    layout: RowLayout,
    /// The columns in a task.
    width: usize,
    /// The first output, if tiles go to the same rows of it and its columns are adjacent.
    output: Option<Matrix>,
    finish: Finish,
}

enum Finish {
    Epilogue(Box<Epilogue>),
    /// Each row has the weight that `index` picks out of `choices`.
    Indexed {
        index: Layout,
        choices: usize,
    },
}

/// What one task multiplies.
struct Task {
    /// Among the rounded rows.
    rows: Range<usize>,
    /// The number of the weight, and of the part of its columns.
    choice: usize,
    part: usize,
}

/// Takes a block of results, the distance between its rows, and which rows and columns they are.
type Sink<'a> = dyn FnMut(*const f32, usize, Range<usize>, Range<usize>) -> Result<()> + 'a;

impl Product {
    pub fn new(level: Level, kernels: Kernels, call: &Call) -> Self {
        let x = call.inputs[0].layout.clone();
        let blocks = &call.inputs[1].layout;
        let format = kernels.format;
        let columns = call.outputs[0].layout.shape[1];
        let (finish, choices) = match call.op.epilogue() {
            Some(_) => (Finish::Epilogue(Box::new(Epilogue::new(level, call, &[0, 1]))), 1),
            None => {
                let index = call.inputs[2].layout.clone();
                let choices = blocks.shape[0];
                (Finish::Indexed { index, choices }, choices)
            }
        };
        let few = x.shape[0] <= FEW * choices;
        let rounding = if few { kernels.for_dots } else { kernels.for_panels };
        let row_bytes = x.shape[1] / format.block_len() * format.block_bytes();
        let tasks = (columns * row_bytes).div_ceil(TASK).next_multiple_of(pool::threads());
        let output = Matrix::new(&call.outputs[0], [0, 1]);
        let is_direct = call.op.epilogue().is_some() && output.is_row_major();
        Self {
            kernels,
            output: is_direct.then_some(output),
            offset: blocks.offset,
            row_bytes,
            columns,
            few,
            rounding,
            layout: rounding.layout(x.shape[1], group_len(format)),
            width: if few { columns.div_ceil(tasks).next_multiple_of(16) } else { STRIP },
            finish,
            x,
        }
    }

    /// Rounds each row of the input, in the order that `source` gives.
    fn round(&self, x: &Buffer, source: impl Fn(usize) -> usize + Sync) -> Result<Scratch> {
        let rows = self.x.shape[0];
        let layout = &self.layout;
        let rounded = Scratch::new::<u8>(rows * layout.bytes)?;
        let tasks = (self.x.numel() / ROUNDED_PER_TASK).clamp(1, rows);
        pool::run(tasks, |task| {
            for row in pool::split(rows, tasks, task) {
                // SAFETY: the row is one of the input's, and has its own part of the scratch.
                unsafe {
                    let from = (x.handle() as *const f32).add(self.x.address(&[source(row), 0]));
                    (self.rounding.round)(
                        from,
                        layout,
                        rounded.pointer::<u8>().add(row * layout.bytes),
                    );
                }
            }
        });
        Ok(rounded)
    }

    /// # Safety
    /// The task's rows have been `rounded`, and its weight is among the `blocks`.
    unsafe fn multiply(
        &self,
        Task { rows, choice, part }: Task,
        rounded: &Scratch,
        blocks: &Buffer,
        output: Option<Matrix>,
        sink: &mut Sink,
    ) -> Result<()> {
        let columns = part * self.width..self.columns.min((part + 1) * self.width);
        let skipped = (choice * self.columns + columns.start) * self.row_bytes;
        let blocks = (blocks.handle() + self.offset + skipped) as *const u8;
        // SAFETY: the caller's rows and weight exist.
        unsafe {
            if self.few {
                self.by_dots(rounded.pointer(), rows, blocks, columns, sink)
            } else {
                self.by_panels(rounded.pointer(), rows, blocks, columns, output, sink)
            }
        }
    }

    unsafe fn by_dots(
        &self,
        rounded: *const u8,
        rows: Range<usize>,
        blocks: *const u8,
        columns: Range<usize>,
        sink: &mut Sink,
    ) -> Result<()> {
        let layout = &self.layout;
        let width = columns.len();
        let out = Scratch::new::<f32>(rows.len() * width)?;
        // SAFETY: the rows and columns are the caller's, and have room in the scratch.
        unsafe {
            let rounded = rounded.add(rows.start * layout.bytes);
            (self.kernels.dots)(rounded, rows.len(), layout, blocks, width, out.pointer());
        }
        sink(out.pointer(), width, rows, columns)
    }

    unsafe fn by_panels(
        &self,
        rounded: *const u8,
        rows: Range<usize>,
        blocks: *const u8,
        columns: Range<usize>,
        output: Option<Matrix>,
        sink: &mut Sink,
    ) -> Result<()> {
        let Self { kernels, layout, .. } = self;
        let width = columns.len();
        let [packed, spare] = scratch_words(layout, self.rounding.size);
        let (_scratch, [strip, spare, out]) =
            Scratch::parts::<f32, 3>([packed, spare, BLOCK_ROWS * STRIP])?;
        // SAFETY: the columns are the caller's, and the scratch was laid out for them.
        unsafe {
            (kernels.pack)(kernels, blocks, width, layout, [strip, spare]);
            // Each tile fetches a part of the next strip, which this thread is likely to get.
            let mut next = blocks.wrapping_add(STRIP * self.row_bytes);
            let fetched = (STRIP * self.row_bytes).div_ceil(rows.len().div_ceil(TILE_ROWS));
            for first in rows.clone().step_by(BLOCK_ROWS) {
                let block = first..rows.end.min(first + BLOCK_ROWS);
                for top in block.clone().step_by(TILE_ROWS) {
                    // A short tile repeats its last row.
                    let tile =
                        from_fn(|i| rounded.add((top + i).min(block.end - 1) * layout.bytes));
                    let out = out.add((top - first) * STRIP);
                    // The output's cache misses then overlap the arithmetic.
                    if let Some(output) = output {
                        for row in top..block.end.min(top + TILE_ROWS) {
                            let part = output.part(row..row + 1, columns.clone());
                            prefetch(part.start as *const u8, width * output.dtype.size());
                        }
                    }
                    prefetch(next, fetched);
                    next = next.wrapping_add(fetched);
                    (kernels.multiply)(kernels.format, &tile, layout, strip, width, out);
                }
                sink(out, STRIP, block, columns.clone())?;
            }
        }
        Ok(())
    }
}

/// Into how many runs to cut the rows, each of which packs all the `strips` for itself. A thread with
/// rows of its own finds them in its cache, where the kernel before left them.
fn cuts_of_rows(rows: usize, strips: usize) -> usize {
    let threads = pool::threads();
    let for_locality = threads.min(rows / ROWS_PER_PACKING);
    let to_keep_all_busy = threads.div_ceil(strips).min(rows / BLOCK_ROWS);
    for_locality.max(to_keep_all_busy).max(1)
}

impl Product {
    fn parts(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    fn is_worth_sharing(&self) -> bool {
        self.x.numel().saturating_mul(self.columns) >= SHARED
    }

    /// # Safety
    /// The buffers are the call's.
    unsafe fn run_with_epilogue(
        &self,
        epilogue: &Epilogue,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
    ) -> Result<()> {
        let rows = self.x.shape[0];
        let parts = self.parts();
        let rounded = self.round(inputs[0], |row| row)?;
        let cuts = cuts_of_rows(rows, parts);
        let output = self.output.map(|output| output.within(outputs[0]));
        pool::try_run_if(self.is_worth_sharing(), cuts * parts, |number| {
            let rows = pool::split(rows, cuts, number / parts);
            let task = Task { rows, choice: 0, part: number % parts };
            let mut tiles = epilogue.start(inputs, outputs)?;
            // SAFETY: the buffers match the specs, and each task has its own results.
            unsafe {
                let sink: &mut Sink =
                    &mut |block, stride, rows, columns| tiles.apply(block, stride, rows, columns);
                self.multiply(task, &rounded, inputs[1], output, sink)
            }
        })
    }

    /// Sorts the rows by the weight that each picks, so that each weight is read once.
    ///
    /// # Safety
    /// The buffers are the call's.
    unsafe fn run_indexed(
        &self,
        index: &Layout,
        choices: usize,
        inputs: &[&Buffer],
        output: &Buffer,
    ) -> Result<()> {
        let rows = self.x.shape[0];
        let parts = self.parts();
        let mut order = host::with_capacity(rows)?;
        for row in 0..rows {
            // SAFETY: the index has an element for each row.
            let choice = unsafe { *(inputs[2].handle() as *const i64).add(index.address(&[row])) };
            order.push((Error::check_index(choice, choices)?, row));
        }
        order.sort_unstable();
        let mut starts = host::with_capacity(rows.min(choices) + 1)?;
        starts.extend((0..rows).filter(|&i| i == 0 || order[i - 1].0 != order[i].0));
        starts.push(rows);

        let rounded = self.round(inputs[0], |row| order[row].1)?;
        pool::try_run_if(self.is_worth_sharing(), (starts.len() - 1) * parts, |number| {
            let rows = starts[number / parts]..starts[number / parts + 1];
            let task = Task { choice: order[rows.start].0, rows, part: number % parts };
            let scatter: &mut Sink = &mut |block, stride, rows, columns| {
                for (i, row) in rows.enumerate() {
                    let place = order[row].1 * self.columns + columns.start;
                    // SAFETY: the block has this row, and each task has its own results.
                    unsafe {
                        let to = (output.handle() as *mut f32).add(place);
                        to.copy_from_nonoverlapping(block.add(i * stride), columns.len());
                    }
                }
                Ok(())
            };
            // SAFETY: all rows have been rounded, and each choice has been checked.
            unsafe { self.multiply(task, &rounded, inputs[1], None, scatter) }
        })
    }
}

impl Launch for Product {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the caller vouches for the buffers.
        unsafe {
            match &self.finish {
                Finish::Epilogue(epilogue) => self.run_with_epilogue(epilogue, inputs, outputs),
                Finish::Indexed { index, choices } => {
                    self.run_indexed(index, *choices, inputs, outputs[0])
                }
            }
        }
    }
}
