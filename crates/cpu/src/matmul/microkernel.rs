//! The microkernel under matmul, convolution and attention: a tile of sums, held in registers.
//!
//! The left side is read one operand at a time, through a pointer for each row, so it can stay
//! where it is: in a matrix of any strides, or in the windows of an image. The right side is read
//! in whole vectors, from a packed copy or from a row-major matrix.

use super::ScratchMatrix;
use super::dot::{Dots, dots};
use super::pack::{self, Pack};
use super::prefetch::{LINE, Prefetcher, prefetch};
use super::register::{Array, MultiplyAdd, Operand, Register, Sum, SumOf};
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

/// The right side of a product, in panels of [`Microkernels::width`] columns. Rows have one element for
/// each that is read of a left row, and can be read up to a whole number of vectors.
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
}

/// Where a product goes, after any factor and addend, and perhaps a ReLU.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a, T> {
    pub rows: &'a [*mut T],
    pub cols: usize,
    /// This scales the new product alone.
    pub factor: Option<T>,
    /// Whether the rows hold sums that the product continues.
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

    /// Finishes a register's columns from `col`, or as many as there are.
    ///
    /// # Safety
    /// The first element is one of the target's.
    #[inline(always)]
    pub unsafe fn write_vector<R: Register<Sum = T>>(&self, row: usize, col: usize, mut sums: R)
    where
        T: Sum,
    {
        if let Some(factor) = self.factor {
            sums = sums.times(R::filled(factor));
        }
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
            let sum = self.factor.map_or(sum, |factor| sum.times(factor));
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
type Tile<O, T> = unsafe fn(&Left<O>, (*const O, isize), &Target<T>, [usize; 2], &mut Prefetcher);

/// The kernels for operands of type `O` and sums of type `T`, on one set of instructions.
pub(crate) struct Microkernels<O, T = O> {
    /// The columns in a vector.
    pub lanes: usize,
    /// The columns in the widest tile, and so in a panel.
    pub width: usize,
    pub dots: Option<Dots<O, T>>,
    /// Finishes a target from sums in memory.
    pub(super) pass_on: unsafe fn(ScratchMatrix<T>, &Target<T>),
    pub(super) pack: Pack<O>,
    pub(super) copy_sums: Pack<T>,
    /// By vectors, then by rows, each less one.
    tiles: [[Tile<O, T>; TILE_ROWS]; 4],
}

/// The columns in the widest tile of f32.
pub(crate) const fn panel_width<V: Vector>() -> usize {
    V::LANES * V::REGISTERS / 8
}

const fn tiles<I: MultiplyAdd, const N: usize>() -> [Tile<I::Operand, SumOf<I>>; TILE_ROWS] {
    [
        tile::<I, 1, N>,
        tile::<I, 2, N>,
        tile::<I, 3, N>,
        tile::<I, 4, N>,
        tile::<I, 5, N>,
        tile::<I, 6, N>,
    ]
}

impl Microkernels<f32> {
    pub(super) const fn new<V: Vector>() -> Self {
        Self { dots: Some(dots::<V>), ..Self::wide::<V>(pack::floats::<V>, pack::floats::<V>) }
    }
}

impl Microkernels<i64> {
    pub(super) const fn portable() -> Self {
        Self::narrow::<Array<i64, 2>>(pack::integers)
    }
}

impl<T: Sum> Microkernels<T> {
    /// Tiles of one register across, where speed matters less than the size of the code.
    pub(super) const fn narrow<R: Register<Sum = T>>(pack: Pack<T>) -> Self {
        Self {
            lanes: R::WIDTH,
            width: R::WIDTH,
            dots: None,
            pass_on: pass_on::<R>,
            pack,
            copy_sums: pack,
            tiles: [tiles::<R, 1>(); 4],
        }
    }
}

impl<O: Operand, T: Sum> Microkernels<O, T> {
    /// Tiles as wide as the registers allow.
    pub(super) const fn wide<I>(pack: Pack<O>, copy_sums: Pack<T>) -> Self
    where
        I: MultiplyAdd<Operand = O, Register: Register<Sum = T>>,
    {
        let vectors = <I::Register as Register>::Vector::REGISTERS / 8;
        let (one, two) = (tiles::<I, 1>(), tiles::<I, 2>());
        let tiles = match vectors {
            4 => [one, two, tiles::<I, 3>(), tiles::<I, 4>()],
            _ => [one, two, two, two],
        };
        Self {
            lanes: I::Register::WIDTH,
            width: vectors * I::Register::WIDTH,
            dots: None,
            pass_on: pass_on::<I::Register>,
            pack,
            copy_sums,
            tiles,
        }
    }

    /// Whether each vector is a cache line, as with AVX-512.
    #[inline]
    pub fn has_line_vectors(&self) -> bool {
        self.lanes * size_of::<O>() >= LINE
    }

    /// Multiplies, tile by tile. There are few enough rows for `left` to stay in the cache.
    ///
    /// # Safety
    /// `left` has a row for each of `target`'s, and all that the arguments describe is in bounds.
    pub unsafe fn multiply(
        &self,
        left: &Left<O>,
        right: &Right<O>,
        target: &Target<T>,
        ahead: &mut Prefetcher,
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
                if target.cold {
                    for &to in &target.rows[row..row + height] {
                        let start = to.wrapping_add(col) as usize;
                        (start..start + cols * size_of::<T>()).step_by(LINE).for_each(prefetch);
                    }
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
/// As [`Microkernels::multiply`], whose target has `ROWS` rows from `row`, and columns in each of
/// `VECTORS` vectors from `col`.
unsafe fn tile<I: MultiplyAdd, const ROWS: usize, const VECTORS: usize>(
    left: &Left<I::Operand>,
    (mut right, right_step): (*const I::Operand, isize),
    target: &Target<SumOf<I>>,
    [row, col]: [usize; 2],
    ahead: &mut Prefetcher,
) {
    I::with_instruction(
        #[inline(always)]
        move || {
            let mut sums = [[I::Register::filled(Default::default()); VECTORS]; ROWS];
            // SAFETY: the left side has these rows.
            let rows = unsafe { *left.rows.as_ptr().add(row).cast::<[*const I::Operand; ROWS]>() };
            let (len, steps) = (left.len, [left.step, right_step]);
            for &run in left.runs {
                let (mut at, mut remaining) = (run, len);
                while ROWS == TILE_ROWS
                    && remaining > 0
                    && let Some((start, apart, lines)) = ahead.take(remaining)
                {
                    for line in 0..lines as isize {
                        prefetch(start.wrapping_add_signed(line * apart));
                        // SAFETY: both sides have an operand for each step of each run.
                        unsafe { step::<I, _, _>(&mut sums, &rows, (&mut at, &mut right), steps) };
                    }
                    remaining -= lines;
                }
                for _ in 0..remaining {
                    // SAFETY: as above.
                    unsafe { step::<I, _, _>(&mut sums, &rows, (&mut at, &mut right), steps) };
                }
            }
            // SAFETY: the target has this tile.
            unsafe { epilogue(sums, target, [row, col]) }
        },
    )
}

/// Adds the products at one depth, and moves both sides on.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn step<I: MultiplyAdd, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[I::Register; VECTORS]; ROWS],
    rows: &[*const I::Operand; ROWS],
    (at, right): (&mut isize, &mut *const I::Operand),
    steps: [isize; 2],
) {
    let mut factors = sums[0];
    for j in 0..VECTORS {
        // SAFETY: the caller's right side has this row.
        factors[j] = unsafe { I::operands(right.add(j * I::Register::WIDTH)) };
    }
    for i in 0..ROWS {
        // SAFETY: the caller's left side has this column.
        let value = unsafe { I::broadcast(rows[i].wrapping_offset(*at)) };
        for j in 0..VECTORS {
            sums[i][j] = I::multiply_add(sums[i][j], value, factors[j]);
        }
    }
    (*at, *right) = (*at + steps[0], right.wrapping_offset(steps[1]));
}

/// Takes a tile's sums from registers to the target.
///
/// # Safety
/// As [`tile`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn epilogue<R: Register, const ROWS: usize, const VECTORS: usize>(
    mut sums: [[R; VECTORS]; ROWS],
    target: &Target<R::Sum>,
    [row, col]: [usize; 2],
) {
    let last = target.cols - col - (VECTORS - 1) * R::WIDTH;
    let lanes = |j: usize| if j + 1 == VECTORS { last } else { R::WIDTH };
    if let Some(factor) = target.factor {
        for i in 0..ROWS {
            for j in 0..VECTORS {
                sums[i][j] = sums[i][j].times(R::filled(factor));
            }
        }
    }
    for addend in target.addends() {
        for i in 0..ROWS {
            // SAFETY: an addend has the target's rows, and the loads stop at its last column.
            unsafe {
                let from = addend.get_unchecked(row + i).add(col);
                for j in 0..VECTORS {
                    sums[i][j] = sums[i][j].plus(R::get(from.add(j * R::WIDTH), lanes(j)));
                }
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
        // SAFETY: the target has this row, and the stores stop at its last column.
        unsafe {
            let to = target.rows.get_unchecked(row + i).add(col);
            for j in 0..VECTORS {
                sums[i][j].put(to.add(j * R::WIDTH), lanes(j));
            }
        }
    }
}

unsafe fn pass_on<R: Register>(sums: ScratchMatrix<R::Sum>, target: &Target<R::Sum>) {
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
