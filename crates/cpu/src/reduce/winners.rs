//! The folds that find where the greatest or the least value lies.

use core::slice;

use rushlight_kernel::Reduction;
use rushlight_kernel::program::Binary;

use super::totals::{Folded, Join, Tile, row_of};
use crate::simd::{MAX_LANES, Vector, vectorized};
use crate::wide::Wide;

/// Along a row, it finds the extreme and then the first place that holds it, since positions rise.
pub(super) unsafe fn winners<V: Vector, T: Folded, J: Join>(tile: &Tile) {
    let &Tile { values, partners: positions, rows, cols, across, best, .. } = tile;
    let totals = tile.totals.cast::<T::Total>();
    // SAFETY: the caller vouches for the tile.
    vectorized!(V, unsafe {
        let reduction = if J::OP == Binary::Max { Reduction::ArgMax } else { Reduction::ArgMin };
        for row in 0..rows {
            let values = row_of::<T>(values, row, cols);
            let positions = row_of::<i64>(positions, row, cols);
            if across {
                let extreme = T::across::<V, J>(values);
                if !(*totals.add(row)).beats(extreme, reduction) {
                    let position = positions[first_equal(values, extreme)];
                    challenge(
                        &mut *totals.add(row),
                        &mut *best.add(row),
                        extreme,
                        position,
                        reduction,
                    );
                }
                continue;
            }
            let totals = slice::from_raw_parts_mut(totals, cols);
            let best = slice::from_raw_parts_mut(best, cols);
            for col in 0..cols {
                challenge(
                    &mut totals[col],
                    &mut best[col],
                    values[col].into(),
                    positions[col],
                    reduction,
                );
            }
        }
    })
}

/// Puts a value and its position in place of the best so far, if it wins or else ties and is earlier.
#[inline(always)]
fn challenge<W: Wide>(
    total: &mut W,
    best: &mut i64,
    value: W,
    position: i64,
    reduction: Reduction,
) {
    let wins =
        value.beats(*total, reduction) | (!total.beats(value, reduction) & (position < *best));
    *total = if wins { value } else { *total };
    *best = if wins { position } else { *best };
}

/// The first place that holds `extreme`, which is NaN if any of the values is.
#[inline(always)]
fn first_equal<T: Folded>(values: &[T], extreme: T::Total) -> usize {
    let matches = |&value: &T| {
        let value: T::Total = value.into();
        (value == extreme) | value.is_nan()
    };
    let mut passed = 0;
    for block in values.as_chunks::<MAX_LANES>().0 {
        if block.iter().fold(false, |any, value| any | matches(value)) {
            break;
        }
        passed += MAX_LANES;
    }
    // Without a branch, since the place is anyone's guess.
    let block = &values[passed..values.len().min(passed + MAX_LANES)];
    let bits = block
        .iter()
        .zip(0..)
        .fold(0u32, |bits, (value, at)| bits | u32::from(matches(value)) << at);
    passed + bits.trailing_zeros() as usize
}
