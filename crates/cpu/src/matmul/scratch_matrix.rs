//! Small products between matrices in scratch, which attention, recurrences and Winograd's method
//! are made of. They are in the cache already, so they need no blocking.

use super::{
    BLOCK_ROWS, Left, Matrix, Microkernels, Operand, Prefetcher, Right, RowPointers, Sum, Target,
};

/// A row-major matrix in scratch. As a right side, its rows are read up to a whole number of
/// vectors.
#[derive(Clone, Copy)]
pub(crate) struct ScratchMatrix<T> {
    pub start: *mut T,
    /// The elements from one row to the next.
    pub pitch: usize,
}

/// A left side's first element, and the distances down and across it.
pub(crate) type Strided<T> = (*mut T, [usize; 2]);

impl<T: Sum> ScratchMatrix<T> {
    #[inline]
    pub fn row(self, row: usize) -> *mut T {
        self.start.wrapping_add(row * self.pitch)
    }

    pub fn skip_rows(self, count: usize) -> Self {
        Self { start: self.row(count), ..self }
    }

    pub fn skip_cols(self, count: usize) -> Self {
        Self { start: self.start.wrapping_add(count), ..self }
    }

    /// A pointer to each of the first `count` rows.
    pub fn pointers(self, pointers: &mut RowPointers<T>, count: usize) -> &[*mut T] {
        pointers.add(self.start, self.pitch as isize, count)
    }

    /// This many rows and columns of it.
    pub fn as_matrix(self, shape: [usize; 2]) -> Matrix {
        let strides = [self.pitch as isize, 1];
        Matrix { start: self.start as usize, dtype: T::DTYPE, shape, strides }
    }

    pub fn as_left(self) -> Strided<T> {
        (self.start, [self.pitch, 1])
    }

    /// Transposed, as a left side.
    pub fn transposed(self) -> Strided<T> {
        (self.start, [1, self.pitch])
    }

    /// As a right side.
    pub fn panels(self, kernels: &Microkernels<T>) -> Right<T> {
        Right {
            start: self.start,
            row_step: self.pitch as isize,
            panel_step: kernels.width as isize,
        }
    }
}

impl<O: Operand, T: Sum> Microkernels<O, T> {
    /// `to = left · right`, or `+=`, for a product of this many rows, columns and steps.
    ///
    /// # Safety
    /// All three are that large.
    #[inline]
    pub unsafe fn product(
        &self,
        left: Strided<O>,
        right: &Right<O>,
        to: ScratchMatrix<T>,
        [rows, cols, steps]: [usize; 3],
        accumulates: bool,
        prefetcher: &mut Prefetcher,
    ) {
        let epilogue = Target { accumulates, ..Target::plain(&[], cols) };
        // SAFETY: the caller makes the same promise.
        unsafe { self.product_with(left, right, to, [rows, steps], &epilogue, prefetcher) }
    }

    /// As [`Self::product`], with the columns and the epilogue of a target that has no addend.
    ///
    /// # Safety
    /// As [`Self::product`].
    pub unsafe fn product_with(
        &self,
        (left, [down, across]): Strided<O>,
        right: &Right<O>,
        to: ScratchMatrix<T>,
        [rows, steps]: [usize; 2],
        epilogue: &Target<T>,
        prefetcher: &mut Prefetcher,
    ) {
        for first in (0..rows).step_by(BLOCK_ROWS) {
            let count = BLOCK_ROWS.min(rows - first);
            let mut left_rows = RowPointers::new();
            let left_rows = left_rows.add(left.wrapping_add(first * down), down as isize, count);
            let left = Left::plain(left_rows, steps, across as isize);
            let mut sum_rows = RowPointers::new();
            let rows = to.skip_rows(first).pointers(&mut sum_rows, count);
            // SAFETY: these rows are part of what the caller vouches for.
            unsafe { self.multiply(&left, right, &Target { rows, ..*epilogue }, prefetcher) }
        }
    }
}
