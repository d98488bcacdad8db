//! A table of microkernels, with one for each size of tile, and the macrokernel that covers a block
//! with them.

use super::copy::{self, CopyFn};
use super::dot::{Dots, dots};
use super::microkernel::{Microkernel, microkernel};
use super::prefetch::LINE_BYTES;
use super::register::{Array, MultiplyAdd, Operand, Register, Sum, SumOf};
use super::target::write_sums;
use super::{Left, Prefetcher, Right, ScratchMatrix, TILE_ROWS, Target, prefetch};
use crate::simd::Vector;

/// The most vectors across a tile, which is with 32 registers.
const MOST_VECTORS: usize = 4;
/// Each vector across a tile takes a register for each row, one for the right side, and a share of
/// those for the left.
const REGISTERS_PER_VECTOR: usize = TILE_ROWS + 2;

/// The kernels for operands of type `O` and sums of type `T`, on one set of instructions.
pub(crate) struct Microkernels<O, T = O> {
    /// The columns in a vector.
    pub lanes: usize,
    /// The columns in the widest tile, and so in a panel.
    pub width: usize,
    pub dots: Option<Dots<O, T>>,
    pub(super) write_sums: unsafe fn(ScratchMatrix<T>, &Target<T>),
    pub(super) copy_operands: CopyFn<O>,
    pub(super) copy_sums: CopyFn<T>,
    /// By vectors, then by rows, each less one.
    tiles: [[Microkernel<O, T>; TILE_ROWS]; MOST_VECTORS],
}

const fn every_height<I: MultiplyAdd, const VECTORS: usize>()
-> [Microkernel<I::Operand, SumOf<I>>; TILE_ROWS] {
    [
        microkernel::<I, 1, VECTORS>,
        microkernel::<I, 2, VECTORS>,
        microkernel::<I, 3, VECTORS>,
        microkernel::<I, 4, VECTORS>,
        microkernel::<I, 5, VECTORS>,
        microkernel::<I, 6, VECTORS>,
    ]
}

impl Microkernels<f32> {
    pub(super) const fn new<V: Vector>() -> Self {
        Self { dots: Some(dots::<V>), ..Self::wide::<V>(copy::floats::<V>, copy::floats::<V>) }
    }
}

impl Microkernels<i64> {
    pub(super) const fn portable() -> Self {
        Self::narrow::<Array<i64, 2>>(copy::integers)
    }
}

impl<T: Sum> Microkernels<T> {
    /// Tiles of one register across, where speed matters less than the size of the code.
    pub(super) const fn narrow<R: Register<Sum = T>>(copy: CopyFn<T>) -> Self {
        Self {
            lanes: R::WIDTH,
            width: R::WIDTH,
            dots: None,
            write_sums: write_sums::<R>,
            copy_operands: copy,
            copy_sums: copy,
            tiles: [every_height::<R, 1>(); MOST_VECTORS],
        }
    }
}

impl<O, T> Microkernels<O, T> {
    /// Whether each vector is a cache line, as with AVX-512.
    #[inline]
    pub fn has_line_vectors(&self) -> bool {
        self.lanes * size_of::<O>() >= LINE_BYTES
    }
}

impl<O: Operand, T: Sum> Microkernels<O, T> {
    /// Tiles as wide as the registers allow.
    pub(super) const fn wide<I>(copy_operands: CopyFn<O>, copy_sums: CopyFn<T>) -> Self
    where
        I: MultiplyAdd<Operand = O, Register: Register<Sum = T>>,
    {
        let vectors = <I::Register as Register>::Vector::REGISTERS / REGISTERS_PER_VECTOR;
        let one = every_height::<I, 1>();
        let two = every_height::<I, 2>();
        let tiles = match vectors {
            MOST_VECTORS => [one, two, every_height::<I, 3>(), every_height::<I, 4>()],
            _ => [one, two, two, two],
        };
        Self {
            lanes: I::Register::WIDTH,
            width: vectors * I::Register::WIDTH,
            dots: None,
            write_sums: write_sums::<I::Register>,
            copy_operands,
            copy_sums,
            tiles,
        }
    }

    /// The macrokernel: multiplies tile by tile, down each panel in turn. There are few enough rows
    /// for `left` to stay in the cache.
    ///
    /// # Safety
    /// `left` has a row for each of `target`'s, and all that the arguments describe is in bounds.
    pub unsafe fn multiply(
        &self,
        left: &Left<O>,
        right: &Right<O>,
        target: &Target<T>,
        prefetcher: &mut Prefetcher,
    ) {
        let rows = target.rows.len();
        let mut panel = *right;
        let mut col = 0;
        while col < target.cols {
            let cols = self.width.min(target.cols - col);
            let by_height = &self.tiles[(cols - 1) >> self.lanes.trailing_zeros()];
            let mut row = 0;
            while row < rows {
                let height = next_tile_height(rows - row);
                if target.cold {
                    prefetch_tile(&target.rows[row..row + height], col, cols);
                }
                // SAFETY: the tile is part of what the caller vouches for.
                unsafe { by_height[height - 1](left, &panel, target, row, col, prefetcher) };
                row += height;
            }
            col += cols;
            panel = panel.skip_panels(1);
        }
    }
}

/// A short tile has too few sums to hide the latency of a multiply-add. So if the last would be no
/// more than half as high as the others, the last two share the `remaining` rows.
#[inline]
fn next_tile_height(remaining: usize) -> usize {
    if remaining <= TILE_ROWS {
        remaining
    } else if remaining <= TILE_ROWS + TILE_ROWS / 2 {
        remaining / 2
    } else {
        TILE_ROWS
    }
}

/// The lines then have all of the tile's steps in which to arrive.
#[inline]
fn prefetch_tile<T>(rows: &[*mut T], col: usize, cols: usize) {
    for &row in rows {
        let start = row.wrapping_add(col) as usize;
        for line in (start..start + cols * size_of::<T>()).step_by(LINE_BYTES) {
            prefetch(line);
        }
    }
}
