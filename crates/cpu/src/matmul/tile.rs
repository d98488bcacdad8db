//! The microkernel under matmul, convolution and attention: a tile of sums, held in registers.
//!
//! The left side is read one element at a time, through a pointer for each row, so it can stay
//! where it is: in a matrix of any strides, or in the windows of an image. The right side is read
//! in whole vectors, from a packed copy or from a row-major matrix.

use super::Sheet;
use super::ahead::{Ahead, LINE, prefetch};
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
}

impl<'a, T> Left<'a, T> {
    /// Rows that are one run each.
    #[inline]
    pub fn plain(rows: &'a [*mut T], len: usize, step: isize) -> Self {
        Self { rows, runs: &[0], len, step }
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

/// Where a product goes, after adding any addend and perhaps taking a ReLU.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a, T> {
    pub rows: &'a [*mut T],
    pub cols: usize,
    /// Whether the rows hold sums that the product continues.
    pub continues: bool,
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
        Self { rows, cols, continues: false, addend: None, relu: false, cold: false }
    }

    #[inline(always)]
    fn addends(&self) -> impl Iterator<Item = &'a [*mut T]> {
        self.continues.then_some(self.rows).into_iter().chain(self.addend)
    }

    /// Finishes a register's columns from `col`, or as many as there are.
    ///
    /// # Safety
    /// The first element is one of the target's.
    #[inline(always)]
    pub unsafe fn write_vector<R: Register<Sum = T>>(&self, row: usize, col: usize, mut sums: R) {
        // SAFETY: accesses stop at the target's last column.
        unsafe {
            for addend in self.addends() {
                sums = sums.plus(R::get(addend[row].add(col), self.cols - col));
            }
            if self.relu { sums.relu() } else { sums }
                .put(self.rows[row].add(col), self.cols - col);
        }
    }

    /// As [`Self::write_vector`], for sums that are not in a register, and whose columns are `apart`.
    #[inline(never)]
    pub unsafe fn write_few<const N: usize>(
        &self,
        row: usize,
        [first, apart]: [usize; 2],
        sums: &[T; N],
    ) where
        T: Sum,
    {
        for (number, &sum) in sums.iter().enumerate() {
            let col = first + number * apart;
            if col >= self.cols {
                break;
            }
            // SAFETY: the caller vouches for the row, and the columns stop at the target's last.
            unsafe {
                let sum = self.addends().fold(sum, |sum, addend| sum.plus(*addend[row].add(col)));
                let zero = T::default();
                *self.rows[row].add(col) = if self.relu && sum < zero { zero } else { sum };
            }
        }
    }
}

/// Computes the tile at a row and a column, from the panel at a pointer with its row step.
type Tile<T> = unsafe fn(&Left<T>, (*const T, isize), &Target<T>, [usize; 2], &mut Ahead);

/// The kernels for one type of sum on one set of instructions.
pub(crate) struct Kernels<T> {
    /// The columns in a vector.
    pub lanes: usize,
    /// The columns in the widest tile, and so in a panel.
    pub width: usize,
    pub dots: Option<Dots<T>>,
    /// Finishes a target from sums in memory.
    pub(super) pass_on: unsafe fn(Sheet<T>, &Target<T>),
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
        Self {
            lanes: V::LANES,
            width,
            dots: Some(dots::<V>),
            pass_on: pass_on::<V>,
            pack: pack::floats::<V>,
            tiles,
        }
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
            pass_on: pass_on::<R>,
            pack: T::pack,
            tiles: [tiles::<R, 1>(); 4],
        }
    }

    /// Multiplies, tile by tile. There are few enough rows for `left` to stay in the cache.
    ///
    /// # Safety
    /// `left` has a row for each of `target`'s, and all that the arguments describe is in bounds.
    pub unsafe fn multiply(
        &self,
        left: &Left<T>,
        right: &Right<T>,
        target: &Target<T>,
        ahead: &mut Ahead,
    ) {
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
                for &to in target.rows[row..row + height].iter().filter(|_| target.cold) {
                    let start = to.wrapping_add(col) as usize;
                    (start..start + cols * size_of::<T>()).step_by(LINE).for_each(prefetch);
                }
                // SAFETY: the tile is part of what the caller vouches for.
                unsafe {
                    tiles[height - 1](left, (panel, right.row_step), target, [row, col], ahead)
                };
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
    ahead: &mut Ahead,
) {
    // SAFETY: every access is to an element that the arguments describe.
    vectorized!(R::Vector, unsafe {
        let zero = R::filled(Default::default());
        let mut sums = [[zero; VECTORS]; ROWS];
        let rows = *left.rows.as_ptr().add(row).cast::<[*const R::Sum; ROWS]>();
        let (len, steps) = (left.len, [left.step, right_step]);
        for &run in left.runs {
            let (mut at, mut remaining) = (run, len);
            while ROWS == TILE_ROWS
                && remaining > 0
                && let Some((start, apart, lines)) = ahead.take(remaining)
            {
                for line in 0..lines as isize {
                    prefetch(start.wrapping_add_signed(line * apart));
                    step(&mut sums, &rows, (&mut at, &mut right), steps);
                }
                remaining -= lines;
            }
            for _ in 0..remaining {
                step(&mut sums, &rows, (&mut at, &mut right), steps);
            }
        }

        let last = target.cols - col - (VECTORS - 1) * R::WIDTH;
        let lanes = |j: usize| if j + 1 == VECTORS { last } else { R::WIDTH };
        for addend in target.addends() {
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

/// Adds the products at one depth, and moves both sides on.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn step<R: Register, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[R; VECTORS]; ROWS],
    rows: &[*const R::Sum; ROWS],
    (at, right): (&mut isize, &mut *const R::Sum),
    steps: [isize; 2],
) {
    let mut factors = sums[0];
    for j in 0..VECTORS {
        // SAFETY: the caller's right side has this row.
        factors[j] = unsafe { R::get(right.add(j * R::WIDTH), R::WIDTH) };
    }
    for i in 0..ROWS {
        // SAFETY: the caller's left side has this column.
        let value = R::filled(unsafe { *rows[i].wrapping_offset(*at) });
        for j in 0..VECTORS {
            sums[i][j] = sums[i][j].plus_product(value, factors[j]);
        }
    }
    (*at, *right) = (*at + steps[0], right.wrapping_offset(steps[1]));
}

unsafe fn pass_on<R: Register>(sums: Sheet<R::Sum>, target: &Target<R::Sum>) {
    let target = *target;
    // SAFETY: the caller's sums have the target's rows and columns.
    vectorized!(R::Vector, unsafe {
        for row in 0..target.rows.len() {
            for col in (0..target.cols).step_by(R::WIDTH) {
                target.write_vector(row, col, R::get(sums.row(row).add(col), target.cols - col));
            }
        }
    })
}
