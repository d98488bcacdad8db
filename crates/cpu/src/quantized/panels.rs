//! Many rows times a strip of the weights, which is unpacked once for them all.
//!
//! A panel is two vectors of columns wide. For each group it holds the integers, with a word of
//! neighbouring ones in each column's lane, and then the scales. All its minimums follow.

use core::array::from_fn;
use core::hint::black_box;

use rushlight_kernel::Quant;

use super::Kernels;
use super::blocks::has_mins;
use super::rounded::{Rounding, RowLayout};
use crate::simd::{MAX_LANES, Vector};

/// The columns in a strip, which is a whole number of panels.
pub(super) const STRIP: usize = 2 * MAX_LANES;
/// The rows that are multiplied at once.
pub(super) const TILE_ROWS: usize = 6;

/// A way to sum products of integers in each lane. Vectors carry them as bits.
pub(super) trait Multiplier {
    type Vector: Vector;
    /// One of the integers in a word.
    type Integer: From<i8>;
    const ROUNDING: Rounding;
    /// What is added to each weight, where the instruction wants them unsigned.
    const RAISED: u8 = 0;

    /// Calls `body` with these instructions enabled.
    #[inline(always)]
    fn enter<T>(body: impl FnOnce() -> T) -> T {
        Self::Vector::enter(body)
    }

    fn add_products(sums: Self::Vector, weights: Self::Vector, x: Self::Vector) -> Self::Vector;
    fn to_floats(sums: Self::Vector) -> Self::Vector;
}

/// The words in a packed strip, and in the working memory for packing one, given the bytes in an
/// integer.
pub(super) fn scratch_words(layout: &RowLayout, size: usize) -> [usize; 2] {
    let words = layout.len * size / 4 + 2 * layout.groups();
    [STRIP * words, MAX_LANES * (words + 2 + layout.len / 4)]
}

/// Packs up to a strip of `count` rows of weights, into [`scratch_words`] at `to`.
pub(super) type Pack = unsafe fn(&Kernels, *const u8, count: usize, &RowLayout, to: [*mut f32; 2]);

pub(super) unsafe fn pack<M: Multiplier>(
    kernels: &Kernels,
    blocks: *const u8,
    count: usize,
    layout: &RowLayout,
    [strip, spare]: [*mut f32; 2],
) {
    M::enter(
        #[inline(always)]
        // SAFETY: only the caller's rows are read, and all that is written is within its scratch.
        move || unsafe {
            let format = kernels.format;
            let lanes = M::Vector::LANES;
            let len = layout.len;
            let groups = layout.groups();
            let words = len * size_of::<M::Integer>() / 4;
            let steps = words / groups;
            let step_bits = steps.ilog2();
            let per_row = len / format.block_len();
            let row_bytes = per_row * format.block_bytes();
            // `Bytes` needs five-bit integers to be centred on zero, and the minimums make up.
            let middle = if matches!(format, Quant::Q5_1 | Quant::Q5K) { 16 } else { 0 };
            // A vector may run past the last row's words, into the scales.
            let scales = spare.add(lanes * words);
            let mins = scales.add(lanes * (groups + 1));
            let bytes = mins.add(lanes * (groups + 1)).cast::<i8>();

            for first in (0..count.next_multiple_of(2 * lanes)).step_by(lanes) {
                let panel = strip.add(first / (2 * lanes) * 2 * lanes * (words + 2 * groups));
                let line = |number: usize| panel.add(number * 2 * lanes + first % (2 * lanes));
                let start = first.min(count - 1);
                let rows = lanes.min(count - start);
                let blocks = blocks.add(start * row_bytes);
                let added = M::RAISED.wrapping_sub(middle);
                if size_of::<M::Integer>() == 1 {
                    (kernels.unpack)(blocks, rows * per_row, added, spare.cast());
                } else {
                    (kernels.unpack)(blocks, rows * per_row, added, bytes);
                    for at in 0..rows * len {
                        spare.cast::<M::Integer>().add(at).write(bytes.add(at).read().into());
                    }
                }
                (kernels.factors)(blocks, rows * per_row, [scales, mins]);

                transpose::<M::Vector>(spare, [rows, words], |word| {
                    line(word + (word >> step_bits))
                });
                transpose::<M::Vector>(scales, [rows, groups], |group| {
                    line(group * (steps + 1) + steps)
                });
                if has_mins(format) {
                    for at in 0..rows * groups {
                        *mins.add(at) = *scales.add(at) * f32::from(middle) - *mins.add(at);
                    }
                    transpose::<M::Vector>(mins, [rows, groups], |group| {
                        line(words + groups + group)
                    });
                }
            }
        },
    );
}

/// Stores each column of a matrix of up to a vector of rows as a vector, at its `place`. Lanes past
/// the last row repeat it.
///
/// # Safety
/// A vector can be read from each element, and written to each place.
#[inline(always)]
unsafe fn transpose<V: Vector>(
    matrix: *const f32,
    [rows, columns]: [usize; 2],
    place: impl Fn(usize) -> *mut f32,
) {
    for first in (0..columns).step_by(V::LANES) {
        let mut square = [V::zero(); MAX_LANES];
        for (lane, vector) in square[..V::LANES].iter_mut().enumerate() {
            // SAFETY: this is an element of the matrix.
            *vector = unsafe { V::load(matrix.add(lane.min(rows - 1) * columns + first)) };
        }
        V::transpose(&mut square);
        for (column, vector) in (first..).zip(&square[..V::LANES]) {
            if column < columns {
                // SAFETY: this is one of its columns.
                unsafe { vector.store(place(column)) };
            }
        }
    }
}

/// Writes a tile of rounded rows times `count` columns of a packed strip, as [`STRIP`] a row.
pub(super) type Multiply =
    unsafe fn(Quant, &[*const u8; TILE_ROWS], &RowLayout, *const f32, count: usize, out: *mut f32);

#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
pub(super) unsafe fn multiply<M: Multiplier>(
    format: Quant,
    rows: &[*const u8; TILE_ROWS],
    layout: &RowLayout,
    strip: *const f32,
    count: usize,
    out: *mut f32,
) {
    M::enter(
        #[inline(always)]
        // SAFETY: the rows and the strip are as the layout says, and `out` holds a whole tile.
        move || unsafe {
            let rows = *rows;
            let layout = *layout;
            let lanes = M::Vector::LANES;
            let groups = layout.groups();
            let words = layout.len * size_of::<M::Integer>() / 4;
            let steps = words / groups;
            let word = |row: usize, at: usize| M::Vector::splat(*rows[row].add(at).cast());
            let pair = |at: *const f32| [M::Vector::load(at), M::Vector::load(at.add(lanes))];
            // If the integer sums need all the registers, the totals wait in the output.
            let totals_wait = M::Vector::REGISTERS <= 4 * TILE_ROWS;
            for first in (0..count).step_by(2 * lanes) {
                let mut line = strip.add(first * (words + 2 * groups));
                let place =
                    |out: *mut f32, row: usize, side: usize| out.add(row * STRIP + side * lanes);

                let mut totals = [[M::Vector::zero(); 2]; TILE_ROWS];
                let groups_with_mins = if has_mins(format) { groups } else { 0 };
                for group in 0..groups_with_mins {
                    let mins = pair(line.add((words + groups + group) * 2 * lanes));
                    for row in 0..TILE_ROWS {
                        let sum = word(row, layout.sums + 4 * group);
                        totals[row] = from_fn(|side| mins[side].mul_add(sum, totals[row][side]));
                    }
                }
                if totals_wait {
                    store_tile(&totals, out.add(first));
                }

                let mut at = 0;
                for group in 0..groups {
                    let mut sums = [[M::Vector::zero(); 2]; TILE_ROWS];
                    if M::RAISED != 0 {
                        for row in 0..TILE_ROWS {
                            sums[row] = [word(row, layout.starts + 4 * group); 2];
                        }
                    }
                    let end = at + 4 * steps;
                    loop {
                        let weights = pair(line);
                        for row in 0..TILE_ROWS {
                            let x = word(row, at);
                            for side in 0..2 {
                                sums[row][side] =
                                    M::add_products(sums[row][side], weights[side], x);
                            }
                        }
                        line = line.add(2 * lanes);
                        at += 4;
                        if at == end {
                            break;
                        }
                    }
                    // Or the compiler would keep copies of the totals, and spill those too.
                    let out = if totals_wait { black_box(out.add(first)) } else { out };
                    for row in 0..TILE_ROWS {
                        let scale = word(row, layout.scales + 4 * group);
                        for side in 0..2 {
                            let sum = M::to_floats(sums[row][side])
                                * M::Vector::load(line.add(side * lanes));
                            if totals_wait {
                                let total = place(out, row, side);
                                sum.mul_add(scale, M::Vector::load(total)).store(total);
                            } else {
                                totals[row][side] = sum.mul_add(scale, totals[row][side]);
                            }
                        }
                    }
                    line = line.add(2 * lanes);
                }
                if !totals_wait {
                    store_tile(&totals, out.add(first));
                }
            }
        },
    );
}

/// # Safety
/// There is room at `out` for a panel of each row, and they are a strip apart.
#[inline(always)]
unsafe fn store_tile<V: Vector>(totals: &[[V; 2]; TILE_ROWS], out: *mut f32) {
    for (row, sides) in totals.iter().enumerate() {
        for (side, total) in sides.iter().enumerate() {
            // SAFETY: the caller has this room.
            unsafe { total.store(out.add(row * STRIP + side * V::LANES)) };
        }
    }
}
