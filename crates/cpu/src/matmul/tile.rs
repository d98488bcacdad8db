//! The microkernel under matmul, convolution and attention: a tile of sums, held in registers.
//!
//! The left side is read one element at a time, through a pointer for each row, so it can stay
//! where it is: in a matrix of any strides, or in the windows of an image. The right side is read
//! in whole vectors, from a packed copy or from a row-major matrix.

use super::dot::{Dots, dots};
use super::pack::{self, Pack};
use super::register::{Register, Sum};
use crate::simd::{Vector, vectorized};

/// The most rows in a tile. Six rows of four vectors leave just enough of 32 registers for the
/// operands, as six of two do of 16; and six rows fit in one set of a cache, whatever the stride.
pub(crate) const TILE_ROWS: usize = 6;

/// The left side of a product. Along each row it is read in runs of `len` elements, `step` apart,
/// from each of the offsets in `runs`.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a, T> {
    pub rows: &'a [*mut T],
    pub runs: &'a [isize],
    pub len: usize,
    pub step: isize,
    /// Whether each row is one unbroken run that may be far from the cache.
    pub cold: bool,
}

impl<'a, T> Left<'a, T> {
    /// Rows that are one run each, and in the cache.
    #[inline]
    pub fn plain(rows: &'a [*mut T], len: usize, step: isize) -> Self {
        Self { rows, runs: &[0], len, step, cold: false }
    }
}

/// The right side of a product, in panels of [`Kernels::width`] columns. Rows have one element for
/// each that is read of a left row, and can be read up to a whole number of vectors.
#[derive(Clone, Copy)]
pub(crate) struct Right<T> {
    pub start: *const T,
    pub row_step: isize,
    pub panel_step: isize,
}

/// Where a product goes: `rows[i][j] = product[i][j] + addend[i][j]`, perhaps through a ReLU.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a, T> {
    pub rows: &'a [*mut T],
    pub cols: usize,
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
        Self { rows, cols, addend: None, relu: false, cold: false }
    }

    /// The product, added to what is there.
    #[inline]
    pub fn adding(rows: &'a [*mut T], cols: usize) -> Self {
        Self { addend: Some(rows), ..Self::plain(rows, cols) }
    }

    /// Finishes one row.
    ///
    /// # Safety
    /// The row is one of the target's, and `sums` has as many columns.
    pub unsafe fn write_row(&self, row: usize, sums: *const T)
    where
        T: Sum,
    {
        let (to, addend) = ([self.rows[row]], self.addend.map(|addend| [addend[row]]));
        // Local copies let the compiler see that the stores leave the pointers alone.
        let target = Target { rows: &to, addend: addend.as_ref().map(|it| &it[..]), ..*self };
        // SAFETY: the caller vouches for the row.
        (0..self.cols).for_each(|col| unsafe { target.write(0, col, *sums.add(col)) });
    }

    /// Finishes a register's columns from `col`, or as many as there are.
    ///
    /// # Safety
    /// The first element is one of the target's.
    #[inline(always)]
    pub unsafe fn write_vector<R: Register<Sum = T>>(&self, row: usize, col: usize, mut sums: R) {
        // SAFETY: accesses stop at the target's last column.
        unsafe {
            if let Some(addend) = self.addend {
                sums = sums.plus(R::get(addend[row].add(col), self.cols - col));
            }
            if self.relu { sums.relu() } else { sums }
                .put(self.rows[row].add(col), self.cols - col);
        }
    }

    /// Finishes one element.
    ///
    /// # Safety
    /// The element is one of the target's.
    #[inline(always)]
    pub unsafe fn write(&self, row: usize, col: usize, sum: T)
    where
        T: Sum,
    {
        // SAFETY: the caller vouches for the element.
        unsafe {
            let sum = self.addend.map_or(sum, |addend| sum.plus(*addend[row].add(col)));
            *self.rows[row].add(col) =
                if self.relu && sum < T::default() { T::default() } else { sum };
        }
    }
}

/// Computes the tile at a row and a column, from the panel at a pointer with its row step.
type Tile<T> = unsafe fn(&Left<T>, (*const T, isize), &Target<T>, [usize; 2]);

/// The kernels for one type of sum on one set of instructions.
pub(crate) struct Kernels<T> {
    /// The columns in a vector.
    pub lanes: usize,
    /// The columns in the widest tile, and so in a panel.
    pub width: usize,
    pub dots: Option<Dots<T>>,
    pub(super) pack: Pack<T>,
    /// By vectors, then by rows, each less one.
    tiles: [[Tile<T>; TILE_ROWS]; 4],
}

/// The columns in the widest tile of f32.
pub(crate) const fn panel_width<V: Vector>() -> usize {
    V::LANES * V::REGISTERS / 8
}

const fn tiles<R: Register, const N: usize>() -> [Tile<R::Sum>; TILE_ROWS] {
    [
        tile::<R, 1, N>,
        tile::<R, 2, N>,
        tile::<R, 3, N>,
        tile::<R, 4, N>,
        tile::<R, 5, N>,
        tile::<R, 6, N>,
    ]
}

impl Kernels<f32> {
    pub(super) const fn new<V: Vector>() -> Self {
        let (one, two) = (tiles::<V, 1>(), tiles::<V, 2>());
        let tiles = match V::REGISTERS {
            32 => [one, two, tiles::<V, 3>(), tiles::<V, 4>()],
            _ => [one, two, two, two],
        };
        let width = panel_width::<V>();
        Self { lanes: V::LANES, width, dots: Some(dots::<V>), pack: pack::floats::<V>, tiles }
    }
}

impl<T: Sum> Kernels<T> {
    /// Tiles of one register across, for the types whose speed matters less.
    pub(super) const fn plain<R: Register<Sum = T>>() -> Self
    where
        T: pack::Wide,
    {
        Self {
            lanes: R::WIDTH,
            width: R::WIDTH,
            dots: None,
            pack: T::pack,
            tiles: [tiles::<R, 1>(); 4],
        }
    }

    /// Multiplies, tile by tile. There are few enough rows for `left` to stay in the cache.
    ///
    /// # Safety
    /// `left` has a row for each of `target`'s, and all that the arguments describe is in bounds.
    pub unsafe fn multiply(&self, left: &Left<T>, right: &Right<T>, target: &Target<T>) {
        let rows = target.rows.len();
        let (mut col, mut panel) = (0, right.start);
        while col < target.cols {
            let cols = self.width.min(target.cols - col);
            let tiles = &self.tiles[(cols - 1) >> self.lanes.trailing_zeros()];
            let mut row = 0;
            while row < rows {
                // A tile of one or two rows would wait on its own sums, so the last two share.
                let height = match rows - row {
                    rest @ 7..=9 => rest / 2,
                    rest => rest.min(TILE_ROWS),
                };
                let next = left.rows.iter().skip(row + height).take(TILE_ROWS);
                if col == 0 && left.cold {
                    next.for_each(|&from| prefetch(from, left.len));
                }
                if target.cold {
                    target.rows[row..row + height]
                        .iter()
                        .for_each(|to| prefetch(to.wrapping_add(col), cols));
                }
                // SAFETY: the tile is part of what the caller vouches for.
                unsafe { tiles[height - 1](left, (panel, right.row_step), target, [row, col]) };
                row += height;
            }
            (col, panel) = (col + cols, panel.wrapping_offset(right.panel_step));
        }
    }
}

/// # Safety
/// As [`Kernels::multiply`], whose target has `ROWS` rows from `row`, and columns in each of
/// `VECTORS` vectors from `col`.
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn tile<R: Register, const ROWS: usize, const VECTORS: usize>(
    left: &Left<R::Sum>,
    (mut right, right_step): (*const R::Sum, isize),
    target: &Target<R::Sum>,
    [row, col]: [usize; 2],
) {
    // SAFETY: every access is to an element that the arguments describe.
    vectorized!(R::Vector, unsafe {
        let zero = R::filled(Default::default());
        let mut sums = [[zero; VECTORS]; ROWS];
        let rows = *left.rows.as_ptr().add(row).cast::<[*const R::Sum; ROWS]>();
        for &run in left.runs {
            let mut at = run;
            for _ in 0..left.len {
                let mut factors = [zero; VECTORS];
                for j in 0..VECTORS {
                    factors[j] = R::get(right.add(j * R::WIDTH), R::WIDTH);
                }
                for i in 0..ROWS {
                    let value = R::filled(*rows[i].wrapping_offset(at));
                    for j in 0..VECTORS {
                        sums[i][j] = sums[i][j].plus_product(value, factors[j]);
                    }
                }
                (at, right) = (at + left.step, right.wrapping_offset(right_step));
            }
        }

        let last = target.cols - col - (VECTORS - 1) * R::WIDTH;
        let lanes = |j: usize| if j + 1 == VECTORS { last } else { R::WIDTH };
        if let Some(addend) = target.addend {
            for i in 0..ROWS {
                let from = addend.get_unchecked(row + i).add(col);
                for j in 0..VECTORS {
                    sums[i][j] = sums[i][j].plus(R::get(from.add(j * R::WIDTH), lanes(j)));
                }
            }
        }
        if target.relu {
            for i in 0..ROWS {
                for j in 0..VECTORS {
                    sums[i][j] = sums[i][j].relu();
                }
            }
        }
        for i in 0..ROWS {
            let to = target.rows.get_unchecked(row + i).add(col);
            for j in 0..VECTORS {
                sums[i][j].put(to.add(j * R::WIDTH), lanes(j));
            }
        }
    })
}

/// Starts to bring `len` elements into the cache.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..(len * size_of::<T>()).div_ceil(64) {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 has the instruction, and it accepts any address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.cast::<i8>().wrapping_add(64 * line)) }
    }
    let _ = (start, len);
}
