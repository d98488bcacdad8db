//! Split-K: partial sums of a product whose output is too small to share out by rows and columns.

use core::marker::PhantomData;

use rushlight_kernel::Result;

use super::{BLOCK_ROWS, CallBuffers, Matrix, Microkernels, Operand, Part, ProductEpilogue, Sum};
use crate::pool;
use crate::scratch::Scratch;

/// About the elements that one task adds up.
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
        let memory =
            (splits > 1).then(|| Scratch::new::<T>(splits * shape.iter().product::<usize>()));
        Ok(memory.transpose()?.map(|memory| Self { memory, splits, shape, sum: PhantomData }))
    }

    /// Where one split's sums for `part` start. Their rows are as long as the product's.
    pub fn at(&self, split: usize, part: &Part) -> *mut T {
        let [batches, rows, cols] = self.shape;
        let row = (split * batches + part.batch) * rows + part.rows.start;
        self.memory.pointer::<T>().wrapping_add(row * cols + part.cols.start)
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
        let (shape, strides) = ([part.rows.len(), part.cols.len()], [pitch as isize, 1]);
        let sums = Matrix { start: sums as usize, dtype: T::DTYPE, shape, strides };
        // SAFETY: the caller makes the same promise.
        unsafe { kernels.copy(&sums, self.at(split, part), self.shape[2] as isize) }
    }

    /// Adds the splits in order, and finishes the totals.
    ///
    /// # Safety
    /// All sums are written, and the operands are those that `finish` was planned for.
    pub unsafe fn reduce<O: Operand>(
        self,
        kernels: &Microkernels<O, T>,
        finish: &ProductEpilogue,
        operands: CallBuffers,
    ) -> Result<()> {
        let [batches, rows, cols] = self.shape;
        let band =
            (TASK_ELEMENTS / (self.splits * cols)).next_multiple_of(16).clamp(16, BLOCK_ROWS);
        let bands = rows.div_ceil(band);
        pool::try_run(batches * bands, |task| {
            let first = task % bands * band;
            let part = Part {
                batch: task / bands,
                block: 0,
                rows: first..rows.min(first + band),
                cols: 0..cols,
            };
            let (total, len) = (self.at(0, &part), part.rows.len() * cols);
            // SAFETY: these rows of every split are this task's.
            unsafe {
                for other in (1..self.splits).map(|split| self.at(split, &part)) {
                    (0..len).for_each(|i| *total.add(i) = (*total.add(i)).plus(*other.add(i)));
                }
                finish.start(operands).apply(kernels, &part, total, cols)
            }
        })
    }
}
