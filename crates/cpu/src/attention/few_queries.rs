//! The forward pass for a few rows, as in decoding, whose speed is that at which keys and values are
//! read from memory. They are read once, where they lie.
//!
//! A model may have fewer key heads than the machine has cores, so each block of keys is a task
//! (FlashDecoding). Their partial softmaxes are joined in order, whichever thread made them.

use core::ops::Range;
use core::slice;

use rushlight_kernel::attention::Inputs;
use rushlight_kernel::{Buffer, Call, Launch, Result, Spec};

use super::product::Update;
use super::softmax::{OnlineSoftmax, ScoreBlock};
use super::streamed::StreamedProduct;
use super::workspace::Workspace;
use super::{AttentionProblem, BLOCK_KEYS, Head, HeadInputs, HeadLayout, Heads, overlap};
use crate::scratch::Scratch;
use crate::{Level, pool};

/// With more rows, packing the keys for the microkernel pays.
const MOST_ROWS: usize = 8;
/// The elements that are worth a second thread: some 2 µs of reading.
const LEAST_SHARED_ELEMENTS: usize = 1 << 13;

/// Whether a call has few rows, and a cache or more keys than one block, with adjacent columns.
pub(super) fn suits(problem: &AttentionProblem, inputs: Inputs<&Spec>) -> bool {
    problem.rows <= MOST_ROWS
        && (problem.options.start || problem.keys > BLOCK_KEYS)
        && [inputs.k, inputs.v].iter().all(|spec| spec.layout.strides[3] == 1)
}

pub(super) struct FewQueries {
    problem: AttentionProblem,
    out: HeadLayout,
    logsumexp: HeadLayout,
    with_keys: StreamedProduct,
    with_values: StreamedProduct,
}

/// For each row of each block of keys, its softmax and its unnormalised output.
struct PartialRows<'a> {
    softmaxes: &'a mut [OnlineSoftmax],
    outputs: &'a mut [f32],
}

/// The memory of all the [`PartialRows`] of a run: by head, then by block, and then by row.
struct PartialResults {
    softmaxes: Scratch,
    outputs: Scratch,
    width: usize,
}

impl PartialResults {
    fn new(rows: usize, width: usize) -> Result<Self> {
        let softmaxes = Scratch::new::<OnlineSoftmax>(rows)?;
        let outputs = Scratch::new::<f32>(rows.saturating_mul(width))?;
        Ok(Self { softmaxes, outputs, width })
    }

    /// Makes some rows those that have seen no key.
    ///
    /// # Safety
    /// There are those rows, and nothing else is using them.
    unsafe fn clear(&self, rows: Range<usize>) {
        for row in rows.clone() {
            // SAFETY: the caller makes the same promise.
            unsafe {
                self.softmaxes.pointer::<OnlineSoftmax>().add(row).write(OnlineSoftmax::EMPTY)
            };
        }
        let outputs = self.outputs.pointer::<f32>().wrapping_add(rows.start * self.width);
        // SAFETY: as above.
        unsafe { outputs.write_bytes(0, rows.len() * self.width) };
    }

    /// # Safety
    /// As [`Self::clear`], which has been called for those rows.
    unsafe fn rows(&self, rows: Range<usize>) -> PartialRows<'_> {
        let softmaxes = self.softmaxes.pointer::<OnlineSoftmax>().wrapping_add(rows.start);
        let outputs = self.outputs.pointer::<f32>().wrapping_add(rows.start * self.width);
        PartialRows {
            // SAFETY: the caller makes the same promise.
            softmaxes: unsafe { slice::from_raw_parts_mut(softmaxes, rows.len()) },
            // SAFETY: as above.
            outputs: unsafe { slice::from_raw_parts_mut(outputs, rows.len() * self.width) },
        }
    }
}

impl FewQueries {
    pub fn new(level: Level, problem: AttentionProblem, call: &Call) -> Self {
        let dtype = call.inputs[0].dtype;
        Self {
            out: HeadLayout::new(&call.outputs[0], problem.key_heads),
            logsumexp: HeadLayout::new(&call.outputs[1], problem.key_heads),
            with_keys: StreamedProduct::with_keys(level, dtype),
            with_values: StreamedProduct::with_values(level, dtype),
            problem,
        }
    }

    /// The keys that any sequence sees.
    fn visible(&self, inputs: &Inputs<Heads>) -> Range<usize> {
        let problem = &self.problem;
        let of_head = |head| problem.head(inputs, head).mask.visible(&(0..problem.rows));
        let ranges = (0..problem.heads).step_by(problem.key_heads).map(of_head);
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    /// Attends to one block of a head's keys alone.
    fn attend(&self, head: &HeadInputs, block: &Range<usize>, partial: PartialRows) -> Result<()> {
        let AttentionProblem { kernels, row_kernels, key_width, value_width, .. } = self.problem;
        let rows = &(0..self.problem.rows);
        let mut workspace = Workspace::default();
        let widths = [key_width, value_width, block.len()];
        let [mut q, mut out, mut scores] =
            workspace.carve(|carver| widths.map(|width| carver.tile([rows.len(), width])))?;
        let Some((keys, update)) = head.mask.start_scores(rows, block, &mut scores) else {
            return Ok(());
        };
        if update == Update::Replace {
            scores.clear();
        }
        let mut scores = scores.part(rows.clone(), keys.len());
        q.load(kernels, head.q, rows);
        (row_kernels.scale)(&mut q, self.problem.options.scale as f32);

        self.with_keys.add(&mut scores, &mut q, head.k, &keys);
        let block = ScoreBlock { head, rows, keys: &keys };
        (row_kernels.softmax)(&block, &mut scores, partial.softmaxes, &mut out);
        self.with_values.add(&mut out, &mut scores, head.v, &keys);
        for (row, output) in partial.outputs.chunks_exact_mut(value_width).enumerate() {
            output.copy_from_slice(out.row(row));
        }
        Ok(())
    }

    /// Joins what the blocks of one head left, and writes its outputs.
    ///
    /// # Safety
    /// Nothing else is using `out` and `logsumexp`.
    unsafe fn join(
        &self,
        partial: PartialRows,
        sinks: Option<Head>,
        out: Head,
        logsumexp: Head,
    ) -> Result<()> {
        let AttentionProblem { row_kernels, rows, value_width, .. } = self.problem;
        let mut workspace = Workspace::default();
        let mut joined = workspace.carve(|carver| carver.tile([rows, value_width]))?;
        let mut wholes = [OnlineSoftmax::EMPTY; MOST_ROWS];
        for (row, whole) in wholes[..rows].iter_mut().enumerate() {
            if let Some(sinks) = sinks {
                *whole = OnlineSoftmax::of(sinks.statistic(row));
            }
            let parts = (row..partial.softmaxes.len()).step_by(rows);
            for part in parts.clone() {
                *whole = whole.joined(partial.softmaxes[part]);
            }
            for part in parts {
                let factor = partial.softmaxes[part].rescaling(*whole);
                let output = &partial.outputs[part * value_width..][..value_width];
                for (total, term) in joined.row_mut(row).iter_mut().zip(output) {
                    *total += factor * term;
                }
            }
            // SAFETY: the head is the caller's.
            unsafe { logsumexp.fill(row, whole.logsumexp()) };
        }
        // SAFETY: as above.
        unsafe { row_kernels.store(&joined, |row| wholes[row].normaliser(), out, &(0..rows)) };
        Ok(())
    }
}

impl Launch for FewQueries {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let problem = &self.problem;
        let AttentionProblem { heads, rows, key_width, value_width, .. } = *problem;
        // SAFETY: the caller's buffers fit the specs, and no input is an output.
        let inputs = unsafe { problem.within(problem.options.inputs(inputs)) };
        // SAFETY: as above.
        let out = unsafe { self.out.within(outputs[0]) };
        // SAFETY: as above.
        let logsumexp = unsafe { self.logsumexp.within(outputs[1]) };
        let visible = self.visible(&inputs);
        let first_block = visible.start / BLOCK_KEYS;
        let blocks = visible.end.div_ceil(BLOCK_KEYS).saturating_sub(first_block);
        let partial_rows = (heads * rows).saturating_mul(blocks);
        let results = PartialResults::new(partial_rows, value_width)?;

        let read = (heads * (key_width + value_width)).saturating_mul(visible.len());
        pool::try_run_if(read >= LEAST_SHARED_ELEMENTS, heads * blocks, |task| {
            let own = task * rows..(task + 1) * rows;
            // SAFETY: each task has rows of its own.
            let partial = unsafe {
                results.clear(own.clone());
                results.rows(own)
            };
            let start = (first_block + task % blocks) * BLOCK_KEYS;
            let block = overlap(&(start..start + BLOCK_KEYS), &visible);
            self.attend(&problem.head(&inputs, task / blocks), &block, partial)
        })?;

        let per_head = blocks * rows;
        pool::try_run_if(partial_rows * value_width >= LEAST_SHARED_ELEMENTS, heads, |head| {
            let sinks = inputs.sinks.map(|sinks| sinks.head(head));
            // SAFETY: the tasks above have written every row, and each of these has its own head.
            let partial = unsafe { results.rows(head * per_head..(head + 1) * per_head) };
            // SAFETY: as above.
            unsafe { self.join(partial, sinks, out.head(head), logsumexp.head(head)) }
        })
    }
}
