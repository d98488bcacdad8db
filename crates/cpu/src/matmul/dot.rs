//! A few rows times a column-major matrix, as when a linear layer gets one input. Packing the
//! matrix would cost more than multiplying it, so each result is a dot product of the two in place.

use core::array::from_fn;
use core::ops::Range;

use super::{Matrix, Target};
use crate::simd::{Float, Vector, vectorized, with_float};

/// The columns are cut into this many runs, and a tile takes one column from each, so that every
/// run is a stream that the processor prefetches. Taking adjacent columns, which share pages, reads
/// memory at under half the speed on Zen 4.
const STREAMS: usize = 4;
/// The columns of each stream that are fetched at once, and then serve all rows from the cache.
const COLUMNS_PER_GROUP: usize = 4;
/// With this many registers, a tile of five rows fits; with fewer, one of two.
const MANY_REGISTERS: usize = 32;

/// Multiplies f32 rows by a matrix of floats whose columns' elements are adjacent.
///
/// # Safety
/// There is a row for each of the target's, and all that the arguments describe is in bounds.
pub(crate) type Dots<O, T> = unsafe fn(&[*mut O], &Matrix, &Target<T>);

pub(super) unsafe fn dots<V: Vector>(left: &[*mut f32], right: &Matrix, target: &Target<f32>) {
    // SAFETY: the caller makes the promises of `Dots`.
    unsafe { with_float!(right.dtype, F => dots_of::<V, F>(left, right, target)) }
}

/// # Safety
/// As [`Dots`], where the matrix is of `F`.
unsafe fn dots_of<V: Vector, F: Float>(left: &[*mut f32], right: &Matrix, target: &Target<f32>) {
    let stream_len = target.cols.div_ceil(STREAMS);
    for start in (0..stream_len).step_by(COLUMNS_PER_GROUP) {
        let group = start..stream_len.min(start + COLUMNS_PER_GROUP);
        let mut row = 0;
        while row < left.len() {
            // These heights leave no short tile at the end, which would load more for each product.
            let tiles = match left.len() - row {
                1 => tiles::<V, F, 1>,
                3 | 6 | 7 if V::REGISTERS == MANY_REGISTERS => tiles::<V, F, 3>,
                4 | 8 | 12 if V::REGISTERS == MANY_REGISTERS => tiles::<V, F, 4>,
                5.. if V::REGISTERS == MANY_REGISTERS => tiles::<V, F, 5>,
                _ => tiles::<V, F, 2>,
            };
            // SAFETY: no tile is higher than the rows that are left.
            row += unsafe { tiles(left, right, target, row, group.clone()) };
        }
    }
}

/// Computes `ROWS` rows from `row`, for a `group` of columns in each stream, and returns `ROWS`.
///
/// # Safety
/// As [`dots_of`], and there are those rows.
unsafe fn tiles<V: Vector, F: Float, const ROWS: usize>(
    left: &[*mut f32],
    right: &Matrix,
    target: &Target<f32>,
    row: usize,
    group: Range<usize>,
) -> usize {
    let depth = right.shape[0];
    let stream_len = target.cols.div_ceil(STREAMS);
    vectorized!(V, {
        // SAFETY: the caller vouches for these rows.
        let rows = unsafe { *left.as_ptr().add(row).cast::<[*const f32; ROWS]>() };
        for col in group {
            // Columns past the last repeat it, and are not written.
            let columns: [*const F; STREAMS] =
                from_fn(|stream| right.at(0, (col + stream * stream_len).min(target.cols - 1)));
            // SAFETY: the rows and columns each have this depth.
            let totals = unsafe { tile::<V, F, ROWS>(&rows, &columns, depth) };
            for (i, totals) in totals.iter().enumerate() {
                // SAFETY: the target has a row for each of the left side's.
                unsafe { target.write_spaced(row + i, col, stream_len, totals) };
            }
        }
    });
    ROWS
}

/// The dot product of each row with each column.
///
/// # Safety
/// Each has `depth` elements.
#[inline(always)]
unsafe fn tile<V: Vector, F: Float, const ROWS: usize>(
    rows: &[*const f32; ROWS],
    columns: &[*const F; STREAMS],
    depth: usize,
) -> [[f32; STREAMS]; ROWS] {
    let mut sums = [[V::zero(); STREAMS]; ROWS];
    let whole = depth - depth % V::LANES;
    for at in (0..whole).step_by(V::LANES) {
        // SAFETY: this is a whole vector within the depth.
        unsafe { step(&mut sums, rows, columns, at, V::LANES) };
    }
    if whole < depth {
        // SAFETY: this is the rest.
        unsafe { step(&mut sums, rows, columns, whole, depth - whole) };
    }
    let mut totals = [[0.0; STREAMS]; ROWS];
    for i in 0..ROWS {
        for j in 0..STREAMS {
            totals[i][j] = sums[i][j].sum();
        }
    }
    totals
}

/// # Safety
/// The rows and columns have `count` more elements from `at`.
#[inline(always)]
unsafe fn step<V: Vector, F: Float, const ROWS: usize>(
    sums: &mut [[V; STREAMS]; ROWS],
    rows: &[*const f32; ROWS],
    columns: &[*const F; STREAMS],
    at: usize,
    count: usize,
) {
    for j in 0..STREAMS {
        // SAFETY: the caller makes the same promise.
        let column = unsafe { F::load_up_to::<V>(columns[j].add(at), count) };
        for i in 0..ROWS {
            // SAFETY: as above.
            let row = unsafe { f32::load_up_to::<V>(rows[i].add(at), count) };
            sums[i][j] = row.mul_add(column, sums[i][j]);
        }
    }
}
