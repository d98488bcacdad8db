//! Values without their vectors. `faer` reduces the matrix to a tridiagonal one, whose eigenvalues
//! are then bisected by Sturm's count, each by itself. So they fill vectors and threads, which the
//! QR iteration cannot, and their rounding errors do not pile up with the size.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::tridiag::tridiag_in_place;
use faer::linalg::svd::bidiag::bidiag_in_place;
use faer::traits::math_utils::min_positive;
use faer::{Mat, MatMut, Par, Spec};
use rayon::prelude::*;
use rushlight_cpu::routine::vectorized;

use super::Real;

/// The values that are found side by side: enough to hide the latency of a division.
const LANES: usize = 64;

/// In rising order, from the lower triangle.
pub(super) fn eigenvalues<T: Real>(
    mut a: MatMut<T>,
    values: &mut [T],
    par: Par,
    stack: &mut MemStack,
) {
    let side = a.nrows();
    tridiag_in_place(a.as_mut(), Mat::zeros(1, side - 1).as_mut(), par, stack, Spec::default());
    let before = |row: usize| if row == 0 { T::narrowed(0.0) } else { a[(row, row - 1)] };
    let rows: Vec<_> = (0..side).map(|row| Row::new(before(row), a[(row, row)])).collect();
    bisect_all(&rows, 0, values, par);
}

/// In falling order. They are the upper half of the eigenvalues of Golub and Kahan's matrix, which
/// has zeros on its diagonal and the elements of the bidiagonal form beside them.
pub(super) fn singular_values<T: Real>(
    mut a: MatMut<T>,
    values: &mut [T],
    par: Par,
    stack: &mut MemStack,
) {
    let side = a.ncols();
    let zero = T::narrowed(0.0);
    let mut left = Mat::zeros(1, side);
    let mut right = Mat::zeros(1, side - 1);
    bidiag_in_place(a.as_mut(), left.as_mut(), right.as_mut(), par, stack, Spec::default());
    let above = |column: usize| if column == 0 { zero } else { a[(column - 1, column)] };
    let elements = (0..side).flat_map(|column| [above(column), a[(column, column)]]);
    let rows: Vec<_> = elements.map(|before| Row::new(before, zero)).collect();
    bisect_all(&rows, side, values, par);
    values.reverse();
    // One that is zero may have been found just below it.
    values.iter_mut().filter(|value| **value < zero).for_each(|value| *value = zero);
}

/// A row of a symmetric tridiagonal matrix.
struct Row<T> {
    before_squared: T,
    diagonal: T,
}

impl<T: Real> Row<T> {
    fn new(before: T, diagonal: T) -> Self {
        Self { before_squared: before * before, diagonal }
    }
}

/// Fills `values` with the eigenvalues that follow the `skipped` least.
fn bisect_all<T: Real>(rows: &[Row<T>], skipped: usize, values: &mut [T], par: Par) {
    let find = |(group, values): (usize, &mut [T])| {
        let found = vectorized(
            #[inline(always)]
            || bisect(rows, skipped + group * LANES),
        );
        values.copy_from_slice(&found[..values.len()]);
    };
    if par == Par::Seq {
        values.chunks_mut(LANES).enumerate().for_each(find);
    } else {
        values.par_chunks_mut(LANES).enumerate().for_each(find);
    }
}

/// Each lane's eigenvalue is the greatest float that has no more than its number of eigenvalues
/// below it. Settling that float a bit at a time needs no bounds, and gives small values all their
/// digits.
#[inline(always)]
fn bisect<T: Real>(rows: &[Row<T>], skipped: usize) -> [T; LANES] {
    let mut places = [0u64; LANES];
    for bit in (64 - 8 * size_of::<T>()..64).rev() {
        let below = count_below(rows, places.map(|place| T::ranked(place | (1 << bit))));
        for (lane, (place, below)) in places.iter_mut().zip(below).enumerate() {
            *place |= u64::from(below as usize <= skipped + lane) << bit;
        }
    }
    places.map(T::ranked)
}

/// The eigenvalues below each shift are as many as the negative pivots of the shifted matrix.
#[inline(always)]
fn count_below<T: Real>(rows: &[Row<T>], shifts: [T; LANES]) -> [u32; LANES] {
    let zero = T::narrowed(0.0);
    let tiny = min_positive::<T>();
    let (mut pivots, mut counts) = ([T::narrowed(1.0); LANES], [0; LANES]);
    for row in rows {
        for ((pivot, count), &shift) in pivots.iter_mut().zip(&mut counts).zip(&shifts) {
            let next = row.diagonal - shift - row.before_squared / *pivot;
            *count += u32::from(next < zero);
            // An infinite quotient does no harm, but `0 / 0` would.
            *pivot = if next == zero { tiny } else { next };
        }
    }
    counts
}
