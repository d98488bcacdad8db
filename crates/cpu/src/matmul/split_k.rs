//! Split-K: partial sums of a product whose output is too small to share out by rows and columns.

use core::marker::PhantomData;
use core::slice;

use rushlight_kernel::Result;

use super::{
    BLOCK_ROWS, CallBuffers, Microkernels, Operand, Part, ProductEpilogue, ScratchMatrix, Sum,
};
use crate::pool;
use crate::scratch::Scratch;
use crate::simd::MAX_LANES;

/// About the elements that one task adds up: 128 KiB of f32, whose totals are then still in the L2
/// cache for the epilogue.
const TASK_ELEMENTS: usize = 1 << 15;

pub(crate) struct SplitK<T> {
    memory: Scratch,
    splits: usize,
    /// The product's batches, rows and columns.
    shape: [usize; 3],
    sum: PhantomData<T>,
}

impl<T: Sum> SplitK<T> {
    /// `None` if there is only one split.
    #[inline]
    pub fn new(splits: usize, shape: [usize; 3]) -> Result<Option<Self>> {
        if splits <= 1 {
            return Ok(None);
        }
        let memory = Scratch::new::<T>(splits * shape.iter().product::<usize>())?;
        Ok(Some(Self { memory, splits, shape, sum: PhantomData }))
    }

    /// One split's sums, from the first row and column of `part`.
    pub fn sums(&self, split: usize, part: &Part) -> ScratchMatrix<T> {
        let [batches, rows, cols] = self.shape;
        let row = (split * batches + part.batch) * rows + part.rows.start;
        let start = self.memory.pointer::<T>().wrapping_add(row * cols + part.cols.start);
        ScratchMatrix { start, pitch: cols }
    }

    /// Copies in one split's sums for `part`, from rows that are `pitch` apart.
    ///
    /// # Safety
    /// The sums are readable, and nothing else uses that part of the split.
    pub unsafe fn write(
        &self,
        kernels: &Microkernels<T>,
        split: usize,
        part: &Part,
        sums: *mut T,
        pitch: usize,
    ) {
        let from =
            ScratchMatrix { start: sums, pitch }.as_matrix([part.rows.len(), part.cols.len()]);
        let to = self.sums(split, part);
        // SAFETY: the caller makes the same promise.
        unsafe { kernels.copy(&from, to.start, to.pitch as isize) }
    }

    /// Adds the splits in order, and gives the totals to the epilogue.
    ///
    /// # Safety
    /// All sums are written, and the buffers are those that `epilogue` was planned for.
    pub unsafe fn reduce<O: Operand>(
        self,
        kernels: &Microkernels<O, T>,
        epilogue: &ProductEpilogue,
        buffers: CallBuffers,
    ) -> Result<()> {
        let [batches, rows, cols] = self.shape;
        // An output that must be transposed is written in whole vectors of rows.
        let task_rows = (TASK_ELEMENTS / (self.splits * cols)).next_multiple_of(MAX_LANES);
        let task_rows = task_rows.clamp(MAX_LANES, BLOCK_ROWS);
        let per_batch = rows.div_ceil(task_rows);
        pool::try_run(batches * per_batch, |task| {
            let first = task % per_batch * task_rows;
            let rows = first..rows.min(first + task_rows);
            let part = Part { batch: task / per_batch, block: 0, rows, cols: 0..cols };
            let sums_of = |split: usize| {
                let start = self.sums(split, &part).start;
                // SAFETY: these rows of every split are written, and are this task's. It borrows
                // each once.
                unsafe { slice::from_raw_parts_mut(start, part.rows.len() * cols) }
            };
            let totals = sums_of(0);
            for split in 1..self.splits {
                for (total, &sum) in totals.iter_mut().zip(&*sums_of(split)) {
                    *total = total.plus(sum);
                }
            }
            // SAFETY: the caller vouches for the buffers, and the part is this task's.
            unsafe { epilogue.start(buffers).apply(kernels, &part, totals.as_mut_ptr(), cols) }
        })
    }
}
