//! Where a product goes, and the part of its epilogue that is done in registers.

use super::register::Register;
use super::{ScratchMatrix, Sum};
use crate::simd::vectorized;

/// The rows of a result, which become `relu(factor · product + rows + addend)`. All but the product
/// are optional.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a, T> {
    pub rows: &'a [*mut T],
    pub cols: usize,
    pub factor: Option<T>,
    /// Whether the product is added to what the rows hold.
    pub accumulates: bool,
    /// These may be `rows` again, or one bias for all.
    pub addend: Option<&'a [*mut T]>,
    pub relu: bool,
    /// Whether the rows may be far from the cache.
    pub cold: bool,
}

impl<'a, T> Target<'a, T> {
    /// The product as it is.
    #[inline]
    pub fn plain(rows: &'a [*mut T], cols: usize) -> Self {
        Self {
            rows,
            cols,
            factor: None,
            accumulates: false,
            addend: None,
            relu: false,
            cold: false,
        }
    }

    #[inline(always)]
    fn addends(&self) -> impl Iterator<Item = &'a [*mut T]> {
        self.accumulates.then_some(self.rows).into_iter().chain(self.addend)
    }
}

impl<T: Sum> Target<'_, T> {
    /// Writes a tile of sums, whose first element is at `row` and `col`.
    ///
    /// # Safety
    /// The target has those rows, and at least one column of each vector.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    pub(super) unsafe fn write_tile<
        R: Register<Sum = T>,
        const ROWS: usize,
        const VECTORS: usize,
    >(
        &self,
        row: usize,
        col: usize,
        mut sums: [[R; VECTORS]; ROWS],
    ) {
        let last_lanes = self.cols - col - (VECTORS - 1) * R::WIDTH;
        let lanes = |j: usize| if j + 1 == VECTORS { last_lanes } else { R::WIDTH };
        if let Some(factor) = self.factor {
            for i in 0..ROWS {
                for j in 0..VECTORS {
                    sums[i][j] = sums[i][j].times(R::filled(factor));
                }
            }
        }
        for addend in self.addends() {
            for i in 0..ROWS {
                // SAFETY: an addend has the target's rows and columns.
                let from = unsafe { addend.get_unchecked(row + i).add(col) };
                for j in 0..VECTORS {
                    // SAFETY: the loads stop at the last column.
                    let terms = unsafe { R::get(from.add(j * R::WIDTH), lanes(j)) };
                    sums[i][j] = sums[i][j].plus(terms);
                }
            }
        }
        if self.relu {
            for i in 0..ROWS {
                for j in 0..VECTORS {
                    sums[i][j] = sums[i][j].relu();
                }
            }
        }
        for i in 0..ROWS {
            // SAFETY: the target has this row and column.
            let to = unsafe { self.rows.get_unchecked(row + i).add(col) };
            for j in 0..VECTORS {
                // SAFETY: the stores stop at the last column.
                unsafe { sums[i][j].put(to.add(j * R::WIDTH), lanes(j)) };
            }
        }
    }

    /// Writes sums that are not in a register, to every `col_step`th column from `first_col`, as far
    /// as the target reaches.
    ///
    /// # Safety
    /// The target has that row.
    #[inline(never)]
    pub(super) unsafe fn write_spaced<const N: usize>(
        &self,
        row: usize,
        first_col: usize,
        col_step: usize,
        sums: &[T; N],
    ) {
        for (number, mut sum) in sums.iter().copied().enumerate() {
            let col = first_col + number * col_step;
            if col >= self.cols {
                break;
            }
            if let Some(factor) = self.factor {
                sum = sum.times(factor);
            }
            for addend in self.addends() {
                // SAFETY: an addend has the target's rows and columns.
                sum = sum.plus(unsafe { *addend[row].add(col) });
            }
            if self.relu && sum < T::default() {
                sum = T::default();
            }
            // SAFETY: the target has this column.
            unsafe { *self.rows[row].add(col) = sum };
        }
    }
}

/// Writes a whole target from sums that are in memory.
///
/// # Safety
/// `sums` has the target's rows and columns.
pub(super) unsafe fn write_sums<R: Register>(sums: ScratchMatrix<R::Sum>, target: &Target<R::Sum>) {
    // The compiler can see that the stores do not change a copy.
    let target = *target;
    vectorized!(R::Vector, {
        for row in 0..target.rows.len() {
            for col in (0..target.cols).step_by(R::WIDTH) {
                // SAFETY: the load stops at the last column.
                let vector = unsafe { R::get(sums.row(row).add(col), target.cols - col) };
                // SAFETY: the target has this element.
                unsafe { target.write_tile(row, col, [[vector]]) };
            }
        }
    })
}
