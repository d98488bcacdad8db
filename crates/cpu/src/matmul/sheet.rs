//! Small products between matrices in scratch, which attention and Winograd's method are made of.

use super::{Ahead, BAND, Kernels, Left, Right, Rows, Sum, Target};

/// Rows in scratch, each of which can be used up to a whole number of vectors.
#[derive(Clone, Copy)]
pub(crate) struct Sheet<T> {
    pub start: *mut T,
    pub pitch: usize,
}

/// A left side's first element, and the distances down and across it.
pub(crate) type Strided<T> = (*mut T, [usize; 2]);

impl<T: Sum> Sheet<T> {
    #[inline]
    pub fn row(self, row: usize) -> *mut T {
        self.start.wrapping_add(row * self.pitch)
    }

    /// The rows from `row` on.
    pub fn from(self, row: usize) -> Self {
        Self { start: self.row(row), ..self }
    }

    pub fn pointers(self, room: &mut Rows<T>, count: usize) -> &[*mut T] {
        room.add(self.start, self.pitch as isize, count)
    }

    /// As a left side.
    pub fn matrix(self) -> Strided<T> {
        (self.start, [self.pitch, 1])
    }

    /// Transposed, as a left side.
    pub fn transposed(self) -> Strided<T> {
        (self.start, [1, self.pitch])
    }

    /// As a right side.
    pub fn panels(self, kernels: &Kernels<T>) -> Right<T> {
        Right {
            start: self.start,
            row_step: self.pitch as isize,
            panel_step: kernels.width as isize,
        }
    }
}

impl<T: Sum> Kernels<T> {
    /// `to = left · right`, or `+=`, for a product of this many rows, columns and depth.
    ///
    /// # Safety
    /// All three are that large.
    pub unsafe fn product(
        &self,
        (left, [down, across]): Strided<T>,
        right: &Right<T>,
        to: Sheet<T>,
        [rows, cols, depth]: [usize; 3],
        add: bool,
        ahead: &mut Ahead,
    ) {
        for first in (0..rows).step_by(BAND) {
            let ([from, sums], count) = (&mut [Rows::new(), Rows::new()], BAND.min(rows - first));
            let from = from.add(left.wrapping_add(first * down), down as isize, count);
            let sums = to.from(first).pointers(sums, count);
            let target = Target { continues: add, ..Target::plain(sums, cols) };
            // SAFETY: these rows are part of what the caller vouches for.
            unsafe {
                self.multiply(&Left::plain(from, depth, across as isize), right, &target, ahead)
            }
        }
    }
}
