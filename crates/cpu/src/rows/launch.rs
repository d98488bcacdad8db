//! Shares the rows among tasks, and takes each task's rows through the prologue, the formula's
//! loops and the epilogue while they are in the cache.

use alloc::boxed::Box;
use core::ops::Range;
use core::slice;

use rushlight_kernel::row::{Formula, Per};
use rushlight_kernel::{Buffer, Call, Launch, Result, Row, Spec};
use smallvec::SmallVec;

use super::ends::End;
use super::streams::Streams;
use super::{CACHED, Kernel, Operands, Place, stride};
use crate::map::{GRAIN, addresses, task_count};
use crate::scratch::Scratch;
use crate::{Level, memory, pool};

/// What a row costs beyond its elements, in elements.
const ROW_OVERHEAD: usize = 32;

/// Sums over rows are taken in parts. A part has at most this many rows, to bound its rounding
/// error; and beyond that need, at least this many, so that joining the parts costs little.
const MOST_IN_PART: usize = 128;
const LEAST_IN_PART: usize = 32;

pub(super) struct Rows {
    formula: Formula,
    kernel: Kernel,
    batches: usize,
    /// The rows in each batch.
    rows: usize,
    cols: usize,
    /// The formula's operands and results. `None` stands for tiles of scratch.
    inputs: SmallVec<[Option<Location>; 5]>,
    outputs: SmallVec<[Option<Location>; 3]>,
    prologue: Option<Box<End>>,
    epilogue: Option<Box<End>>,
    streams: Streams,
}

/// A [`Place`] within one of the call's buffers, which count through the inputs and the outputs.
#[derive(Clone, Copy)]
struct Location {
    buffer: usize,
    offset: usize,
    stride: isize,
    per: Per,
}

impl Location {
    fn new(buffer: usize, spec: &Spec, per: Per) -> Self {
        let stride = stride(spec, per).expect("an operand that suits the loops, or was staged");
        Self { buffer, offset: spec.layout.offset * spec.dtype.size(), stride, per }
    }

    fn place(self, buffers: &[usize], batch: usize) -> Place {
        let place = Place { start: buffers[self.buffer] + self.offset, stride: self.stride };
        if self.per == Per::Column {
            return Place { start: place.at::<u8>(batch) as usize, stride: 0 };
        }
        place
    }
}

impl Rows {
    pub fn new(level: Level, row: &Row, call: &Call, kernel: Kernel) -> Self {
        let input = |i: usize| Some(Location::new(i, &call.inputs[i], row.input(i)));
        let output =
            |i: usize| Some(Location::new(call.inputs.len() + i, &call.outputs[i], row.output(i)));
        let prologue = End::prologue(level, row, call);
        let epilogue = End::epilogue(level, row, call);
        let mut inputs = SmallVec::new();
        inputs.push(if prologue.is_some() { None } else { input(0) });
        inputs.extend((row.leading_inputs()..).take(row.formula.operands().len() - 1).map(input));
        let mut outputs = SmallVec::new();
        outputs.push(if epilogue.is_some() { None } else { output(0) });
        outputs.extend((1..row.formula.results().len()).map(output));

        let whole = &call.inputs[0].layout;
        let cols = whole.shape[whole.rank() - 1];
        let weight = (0..call.inputs.len()).find(|&i| row.input(i) == Per::Column);
        let batches = weight.map_or(1, |i| call.inputs[i].layout.numel() / cols);
        let rows = whole.numel() / cols / batches;
        let formula = row.formula;
        let streams = Streams::new(call);
        Self { formula, kernel, batches, rows, cols, inputs, outputs, prologue, epilogue, streams }
    }

    /// The formula's time for one element, where 1 is a load, a store or an addition.
    fn cost(&self) -> usize {
        if matches!(self.formula, Formula::Norm(_)) { 6 } else { 12 }
    }

    fn work(&self, rows: usize, cost: usize) -> usize {
        rows.saturating_mul((self.cols + ROW_OVERHEAD) * cost)
    }

    /// How many tasks to share some pieces among.
    fn tasks(&self, pieces: usize) -> usize {
        let ends: usize = self.prologue.iter().chain(&self.epilogue).map(|end| end.cost()).sum();
        task_count(self.work(self.batches * self.rows, self.cost() + ends), pieces)
    }

    fn operands(&self, buffers: &[usize], batch: usize) -> Operands {
        let formula = self.formula;
        let cols = self.cols;
        let mut call = Operands {
            formula,
            cols,
            inputs: Default::default(),
            outputs: Default::default(),
            ahead: self.streams.within(buffers, cols),
        };
        let inputs = call.inputs.iter_mut().zip(&self.inputs);
        for (place, location) in inputs.chain(call.outputs.iter_mut().zip(&self.outputs)) {
            if let Some(location) = location {
                *place = location.place(buffers, batch);
            }
        }
        call
    }

    /// Computes some rows of one batch.
    ///
    /// # Safety
    /// The buffers are the call's, `call` lies in them, and the caller has these rows to itself.
    unsafe fn compute(
        &self,
        buffers: &[usize],
        mut call: Operands,
        rows: Range<usize>,
    ) -> Result<()> {
        if self.prologue.is_none() && self.epilogue.is_none() {
            // SAFETY: the caller makes the same promise.
            return unsafe { (self.kernel)(&call, rows) };
        }
        let cols = self.cols;
        let height = (CACHED / self.cols).max(1);
        let (_scratch, [before, after]) = Scratch::parts::<f32, 2>([height * cols; 2])?;
        let mut prologue = self.prologue.as_ref().map(|end| end.start(buffers)).transpose()?;
        let mut epilogue = self.epilogue.as_ref().map(|end| end.start(buffers)).transpose()?;
        for first in rows.clone().step_by(height) {
            let rows = first..rows.end.min(first + height);
            let tile = |scratch: *mut f32| Place {
                start: scratch.wrapping_sub(first * cols) as usize,
                stride: (cols * size_of::<f32>()) as isize,
            };
            if prologue.is_some() {
                call.inputs[0] = tile(before);
            }
            if epilogue.is_some() {
                call.outputs[0] = tile(after);
            }
            // SAFETY: the rows are the caller's, and each tile is contiguous and holds them.
            unsafe {
                if let Some(tiles) = &mut prologue {
                    tiles.apply(before, cols, rows.clone(), 0..cols)?;
                }
                (self.kernel)(&call, rows.clone())?;
                if let Some(tiles) = &mut epilogue {
                    tiles.apply(after, cols, rows, 0..cols)?;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// The buffers are the call's.
    unsafe fn run_apart(&self, buffers: &[usize]) -> Result<()> {
        let count = self.batches * self.rows;
        let tasks = self.tasks(count);
        pool::try_run(tasks, |task| {
            let mut share = pool::split(count, tasks, task);
            while !share.is_empty() {
                let batch = share.start / self.rows;
                let end = share.end.min((batch + 1) * self.rows);
                // SAFETY: no other task has these rows.
                unsafe { self.compute(buffers, self.operands(buffers, batch), share.start..end) }?;
                share.start = end;
            }
            Ok(())
        })
    }

    /// For a formula whose results after the first are sums over rows. Each part of a batch has
    /// sums of its own, and the parts depend on the shape alone.
    ///
    /// # Safety
    /// The buffers are the call's.
    unsafe fn run_summing(&self, buffers: &[usize]) -> Result<()> {
        let worthwhile = self.work(self.rows, self.cost()) / GRAIN;
        let threads = pool::partial_sums(1, worthwhile.min(self.rows / LEAST_IN_PART));
        let parts = threads * self.rows.div_ceil(threads * MOST_IN_PART);
        let pitch = self.cols.next_multiple_of(memory::ALIGNMENT / size_of::<f32>());
        let count = self.batches * parts;
        let width = (self.outputs.len() - 1) * pitch;
        let scratch = Scratch::new::<f32>(count * width)?;
        let sums = |part: usize| scratch.pointer::<f32>().wrapping_add(part * width);

        let tasks = self.tasks(count);
        pool::try_run(tasks, |task| {
            for part in pool::split(count, tasks, task) {
                let batch = part / parts;
                let rows = pool::split(self.rows, parts, part % parts);
                let rows = batch * self.rows + rows.start..batch * self.rows + rows.end;
                let mut call = self.operands(buffers, batch);
                for (which, place) in call.outputs[1..self.outputs.len()].iter_mut().enumerate() {
                    place.start = sums(part).wrapping_add(which * pitch) as usize;
                }
                // SAFETY: the part's rows and sums are this task's, and the sums are zeroed first.
                unsafe {
                    sums(part).write_bytes(0, width);
                    self.compute(buffers, call, rows)?;
                }
            }
            Ok(())
        })?;

        for batch in 0..self.batches {
            // SAFETY: all parts are done, and these are the batch's.
            let sums = unsafe { slice::from_raw_parts_mut(sums(batch * parts), parts * width) };
            add_pairwise(sums, width);
            let call = self.operands(buffers, batch);
            for (&place, sum) in call.outputs[1..self.outputs.len()].iter().zip(sums.chunks(pitch))
            {
                // SAFETY: the place is that of a result with a number for each column.
                unsafe { call.row_mut(place, 0) }.copy_from_slice(&sum[..self.cols]);
            }
        }
        Ok(())
    }
}

/// Leaves the sum of all runs of `width` numbers in the first.
fn add_pairwise(mut runs: &mut [f32], width: usize) {
    while runs.len() > width {
        let kept = (runs.len() / width).div_ceil(2);
        let (first, second) = runs.split_at_mut(kept * width);
        for (to, from) in first.chunks_mut(width).zip(second.rchunks(width)) {
            to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
        }
        runs = first;
    }
}

impl Launch for Rows {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let buffers: SmallVec<[usize; 12]> = addresses(inputs).chain(addresses(outputs)).collect();
        let sums_rows = self.formula.results().contains(&Per::Column);
        // SAFETY: these are the buffers of the call that was prepared.
        unsafe { if sums_rows { self.run_summing(&buffers) } else { self.run_apart(&buffers) } }
    }
}
