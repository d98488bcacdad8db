//! The loops around the microkernel. A task's panels stay in its core's L2 cache while its rows
//! pass through them, and the epilogue takes each block of sums from L1.
//!
//! Integer sums are exact, so the work can be cut in any way.

use alloc::sync::Arc;
use core::ops::Range;

use rushlight_kernel::{Buffer, Launch, Result};

use super::pack::Weight;
use super::tile::{MAX_ROWS, STEP};
use super::windows::Windows;
use crate::map::Epilogue;
use crate::matmul::PackedMemory;
use crate::pool;
use crate::scratch::Scratch;

/// The most rows that are multiplied, and finished, at once. Their sums take half of L1.
const BLOCK_ROWS: usize = 11 * MAX_ROWS;
/// The most bytes in the panels of a task that packs them, or goes through them more than once.
const CACHED: usize = 256 << 10;
/// The multiply-adds that are worth a task of their own: some four microseconds.
const TASK_WORK: usize = 1 << 20;
/// The multiply-adds that take as long as one unit of an epilogue's cost.
const EPILOGUE_WORK: usize = 8;
/// Fetching a weight takes about as long as multiplying this many rows by it.
const FETCH_ROWS: usize = 8;
/// With several tasks each, a thread that is held up can leave some of its work to the others.
const TASKS_PER_THREAD: usize = 4;

pub(super) struct Product {
    windows: Windows,
    weight: Weight,
    epilogue: Epilogue,
    is_frozen: bool,
    /// The threads that the work on one group is worth.
    threads: usize,
    /// The tasks that all the work is worth.
    worthwhile: usize,
}

impl Product {
    pub fn new(windows: Windows, weight: Weight, epilogue: Epilogue, is_frozen: bool) -> Self {
        let each = weight.steps() * STEP + EPILOGUE_WORK * epilogue.cost();
        let sums = (windows.count() + FETCH_ROWS).saturating_mul(weight.groups * weight.columns);
        let worthwhile = sums.saturating_mul(each) / TASK_WORK;
        let threads = worthwhile.clamp(1, pool::threads()).div_ceil(weight.groups);
        Self { windows, weight, epilogue, is_frozen, threads, worthwhile }
    }

    /// The number of tasks down the rows of a group, and across its panels. The longer side is cut
    /// first, since every task reads all of the other.
    fn grid(&self, is_packed: bool) -> [usize; 2] {
        let rows = self.windows.count();
        let columns = self.weight.columns;
        let is_streamed = is_packed && rows <= BLOCK_ROWS;
        let panels = columns.div_ceil(self.weight.kernels.width);
        // Rows that are read where they lie cost a task nothing, so tasks can be small.
        if is_streamed && self.windows.unfolded_bytes() == 0 && panels >= 2 * self.threads {
            let rounds = (self.worthwhile / self.threads).clamp(1, TASKS_PER_THREAD);
            return [1, self.threads * rounds.min(panels / self.threads)];
        }
        let least = if is_streamed { 1 } else { self.weight.bytes(columns).div_ceil(CACHED) };
        let across = if rows < columns { least.next_multiple_of(self.threads) } else { least };
        let across = across.min(panels);
        if across.is_multiple_of(self.threads) && rows < columns {
            return [1, across];
        }
        let rounds = (rows / (self.threads * BLOCK_ROWS)).clamp(1, TASKS_PER_THREAD);
        [(rounds * self.threads).min(rows.div_ceil(MAX_ROWS)), across]
    }

    /// The columns of one of so many `shares` of the panels.
    fn columns(&self, shares: usize, share: usize) -> Range<usize> {
        let columns = self.weight.columns;
        let width = self.weight.kernels.width;
        let panels = pool::split(columns.div_ceil(width), shares, share);
        panels.start * width..columns.min(panels.end * width)
    }

    /// A frozen weight, packed. Every run would pack it anyway, so it is kept from the first.
    fn prepacked(&self, buffer: &Buffer) -> Option<Arc<PackedMemory>> {
        let weight = &self.weight;
        buffer.derived_at_once(&weight.key(), || {
            let memory = PackedMemory::allocate(weight.position(weight.groups, 0))?;
            let [_, shares] = self.grid(false);
            pool::run(weight.groups * shares, |task| {
                let group = task / shares;
                let columns = self.columns(shares, task % shares);
                let to = memory.start::<u8>().wrapping_add(weight.position(group, columns.start));
                // SAFETY: the buffer is the weight's, and each task has its panels to itself.
                unsafe { weight.pack(buffer.handle(), group, columns, to) };
            });
            Some(memory)
        })
    }

    /// # Safety
    /// The buffers are the call's, and no other thread has this part of the product.
    unsafe fn multiply(
        &self,
        Part { group, rows, columns }: Part,
        prepacked: Option<&PackedMemory>,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
    ) -> Result<()> {
        let weight = &self.weight;
        let height = rows.len().div_ceil(rows.len().div_ceil(BLOCK_ROWS));
        let (_scratch, [sums, unfolded, packed]) = Scratch::parts::<u8, 3>([
            height * weight.kernels.width * size_of::<i32>(),
            height * self.windows.unfolded_bytes(),
            if prepacked.is_some() { 0 } else { weight.bytes(columns.len()) },
        ])?;
        let sums = sums.cast::<i32>();
        let panels = if let Some(memory) = prepacked {
            memory.start::<u8>().wrapping_add(weight.position(group, columns.start))
        } else {
            // SAFETY: the scratch has room for these columns.
            unsafe { weight.pack(inputs[1].handle(), group, columns.clone(), packed) };
            packed
        };

        let mut tiles = self.epilogue.start(inputs, outputs)?;
        for first in rows.clone().step_by(height) {
            let block = first..rows.end.min(first + height);
            // SAFETY: the windows are the input's, and the scratch has room for `height` of them.
            let left =
                unsafe { self.windows.rows(inputs[0].handle(), group, block.clone(), unfolded) };
            for part in weight.panels(columns.clone()) {
                let start = panels.wrapping_add(weight.bytes(part.start - columns.start));
                let panel = weight.panel(start, part.len());
                let pitch = panel.vectors * weight.kernels.lanes;
                let before = group * weight.columns;
                // SAFETY: the panel has been packed, and this part of the outputs is the task's.
                unsafe {
                    weight.kernels.multiply(left, panel, sums);
                    tiles.apply(sums, pitch, block.clone(), before + part.start..before + part.end)
                }?;
            }
        }
        Ok(())
    }
}

/// What one task computes. Its columns start at a whole panel.
struct Part {
    group: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Launch for Product {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let prepacked = if self.is_frozen { self.prepacked(inputs[1]) } else { None };
        let [down, across] = self.grid(prepacked.is_some());
        pool::try_run_if(self.worthwhile > 1, self.weight.groups * down * across, |task| {
            let part = Part {
                group: task / (down * across),
                rows: pool::split(self.windows.count(), down, task / across % down),
                columns: self.columns(across, task % across),
            };
            // SAFETY: the caller vouches for the buffers, and the pool runs each task once.
            unsafe { self.multiply(part, prepacked.as_deref(), inputs, outputs) }
        })
    }
}
