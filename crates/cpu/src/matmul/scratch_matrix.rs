//! Small products between matrices in scratch, which attention and Winograd's method are made of.

use super::{BLOCK_ROWS, Left, Microkernels, Operand, Prefetcher, Right, RowPointers, Sum, Target};

/// Rows in scratch, each of which can be used up to a whole number of vectors.
#[derive(Clone, Copy)]
pub(crate) struct ScratchMatrix<T> {
    pub start: *mut T,
    pub pitch: usize,
}

/// A left side's first element, and the distances down and across it.
pub(crate) type Strided<T> = (*mut T, [usize; 2]);

impl<T: Sum> ScratchMatrix<T> {
    #[inline]
    pub fn row(self, row: usize) -> *mut T {
        self.start.wrapping_add(row * self.pitch)
    }

    /// The rows from `row` on.
    pub fn skip_rows(self, row: usize) -> Self {
        Self { start: self.row(row), ..self }
    }

    pub fn pointers(self, room: &mut RowPointers<T>, count: usize) -> &[*mut T] {
        room.add(self.start, self.pitch as isize, count)
    }

    /// As a left side.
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
        [rows, cols, depth]: [usize; 3],
        add: bool,
        ahead: &mut Prefetcher,
    ) {
        let epilogue = Target { accumulates: add, ..Target::plain(&[], cols) };
        // SAFETY: the caller makes the same promise.
        unsafe { self.product_with(left, right, to, [rows, depth], &epilogue, ahead) }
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
        [rows, depth]: [usize; 2],
        epilogue: &Target<T>,
        ahead: &mut Prefetcher,
    ) {
        for first in (0..rows).step_by(BLOCK_ROWS) {
            let count = BLOCK_ROWS.min(rows - first);
            let (mut from, mut sums) = (RowPointers::new(), RowPointers::new());
            let from = from.add(left.wrapping_add(first * down), down as isize, count);
            let target =
                Target { rows: to.skip_rows(first).pointers(&mut sums, count), ..*epilogue };
            // SAFETY: these rows are part of what the caller vouches for.
            unsafe {
                self.multiply(&Left::plain(from, depth, across as isize), right, &target, ahead)
            }
        }
    }
}
