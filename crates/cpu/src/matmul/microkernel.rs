//! The microkernel under matmul, convolution and attention: a tile of sums, held in registers. At
//! each step it adds the outer product of a column of the left side and a row of the right.
//!
//! The left side is read one operand at a time, through a pointer for each row, so it can stay
//! where it is: in a matrix of any strides, or in the windows of an image. The right side is read
//! in whole vectors, from a packed copy or from a row-major matrix.

use super::register::{MultiplyAdd, Register, SumOf};
use super::{Prefetcher, Target, prefetch};

/// The most rows in a tile. Six rows of four vectors leave just enough of 32 registers for the
/// operands, as six of two do of 16; and six rows fit in one set of a cache, whatever the stride.
pub(crate) const TILE_ROWS: usize = 6;

/// Lower tiles are spared the code for prefetching, since only a product of so few rows has them.
const LEAST_PREFETCHING_ROWS: usize = TILE_ROWS / 2;

/// The left side of a product. Along each row it is read in runs of `len` elements, `step` apart,
/// from each of the offsets in `runs`.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a, T> {
    pub rows: &'a [*mut T],
    pub runs: &'a [isize],
    pub len: usize,
    pub step: isize,
}

impl<'a, T> Left<'a, T> {
    /// Rows that are one run each.
    #[inline]
    pub fn plain(rows: &'a [*mut T], len: usize, step: isize) -> Self {
        Self { rows, runs: &[0], len, step }
    }
}

/// The right side of a product, in panels that are one tile wide. A panel has a row for each of the
/// microkernel's steps, which can be read up to a whole number of vectors.
#[derive(Clone, Copy)]
pub(crate) struct Right<T> {
    pub start: *const T,
    pub row_step: isize,
    pub panel_step: isize,
}

impl<T> Right<T> {
    /// The same panels, as operands of another type of the same size.
    #[inline]
    pub fn cast<O>(self) -> Right<O> {
        Right { start: self.start.cast(), row_step: self.row_step, panel_step: self.panel_step }
    }

    #[inline]
    pub fn skip_rows(self, count: usize) -> Self {
        Self { start: self.start.wrapping_offset(count as isize * self.row_step), ..self }
    }

    #[inline]
    pub fn skip_panels(self, count: usize) -> Self {
        Self { start: self.start.wrapping_offset(count as isize * self.panel_step), ..self }
    }
}

/// The type of [`microkernel`].
pub(super) type Microkernel<O, T> =
    unsafe fn(&Left<O>, &Right<O>, &Target<T>, usize, usize, &mut Prefetcher);

/// Computes the tile of `target` that starts at `row` and `col`, from the first panel of `right`.
///
/// # Safety
/// `left` and `target` have `ROWS` rows from `row`. The target has columns in each of `VECTORS`
/// vectors from `col`. All that the arguments describe is in bounds.
pub(super) unsafe fn microkernel<I: MultiplyAdd, const ROWS: usize, const VECTORS: usize>(
    left: &Left<I::Operand>,
    right: &Right<I::Operand>,
    target: &Target<SumOf<I>>,
    row: usize,
    col: usize,
    prefetcher: &mut Prefetcher,
) {
    I::with_instruction(
        #[inline(always)]
        move || {
            let mut tile = Tile::<I, ROWS, VECTORS> {
                sums: [[I::Register::filled(Default::default()); VECTORS]; ROWS],
                // SAFETY: the left side has these rows.
                left_rows: unsafe { *left.rows.as_ptr().add(row).cast() },
                left_offset: 0,
                left_step: left.step,
                right_row: right.start,
                right_step: right.row_step,
            };
            let len = left.len;
            for &run in left.runs {
                tile.left_offset = run;
                // SAFETY: both sides have an operand for each step of each run.
                unsafe { tile.steps(len, prefetcher) };
            }
            // SAFETY: the target has this tile.
            unsafe { target.write_tile(row, col, tile.sums) }
        },
    )
}

/// What the microkernel keeps in registers.
struct Tile<I: MultiplyAdd, const ROWS: usize, const VECTORS: usize> {
    sums: [[I::Register; VECTORS]; ROWS],
    left_rows: [*const I::Operand; ROWS],
    left_offset: isize,
    left_step: isize,
    right_row: *const I::Operand,
    right_step: isize,
}

impl<I: MultiplyAdd, const ROWS: usize, const VECTORS: usize> Tile<I, ROWS, VECTORS> {
    /// Takes `count` steps, and prefetches a cache line at each for as long as any are listed.
    ///
    /// # Safety
    /// Both sides have operands for that many steps.
    #[inline(always)]
    unsafe fn steps(&mut self, mut count: usize, prefetcher: &mut Prefetcher) {
        while ROWS >= LEAST_PREFETCHING_ROWS
            && count > 0
            && let Some(lines) = prefetcher.take(count)
        {
            for line in 0..lines.count {
                prefetch(lines.address(line));
                // SAFETY: these are some of the caller's steps.
                unsafe { self.step() };
            }
            count -= lines.count;
        }
        for _ in 0..count {
            // SAFETY: these are the rest.
            unsafe { self.step() };
        }
    }

    /// Adds one outer product, and moves both sides on.
    ///
    /// # Safety
    /// Both sides have operands for one more step.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn step(&mut self) {
        let mut right = [I::Register::filled(Default::default()); VECTORS];
        for j in 0..VECTORS {
            // SAFETY: the right side has this row.
            right[j] = unsafe { I::operands(self.right_row.add(j * I::Register::WIDTH)) };
        }
        for i in 0..ROWS {
            // SAFETY: the left side has this column.
            let left = unsafe { I::broadcast(self.left_rows[i].wrapping_offset(self.left_offset)) };
            for j in 0..VECTORS {
                self.sums[i][j] = I::multiply_add(self.sums[i][j], left, right[j]);
            }
        }
        self.left_offset += self.left_step;
        self.right_row = self.right_row.wrapping_offset(self.right_step);
    }
}
