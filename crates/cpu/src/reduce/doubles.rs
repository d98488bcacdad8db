//! Sums and products along rows in vectors of f64, which compilers do not find for themselves.

use rushlight_kernel::program::Binary;
use rushlight_kernel::{DType, Reduction};

use super::totals::{Fold, Folded, Join, Product, Sum, Tile, row_of, totals};
use crate::simd::{Doubles, Elementary, MAX_LANES, Register, Vector, vectorized};
use crate::wide::Wide;

/// The fold for values of `dtype`, if it is one of these.
#[allow(dead_code, reason = "some targets have no level with such vectors")]
pub(super) fn fold<R: Register>(reduction: Reduction, dtype: DType) -> Option<Fold> {
    match (reduction, dtype) {
        (Reduction::Sum, DType::F64) => Some(rows::<R, f64, Sum>),
        (Reduction::Prod, DType::F64) => Some(rows::<R, f64, Product>),
        (Reduction::Prod, DType::F32) => Some(rows::<R, f32, Product>),
        _ => None,
    }
}

unsafe fn rows<R: Register, T: Folded<Total = f64>, J: Join>(tile: &Tile) {
    if !tile.across || tile.cols < 2 * R::Vector::LANES {
        // SAFETY: the caller makes the same promise.
        return unsafe { totals::<R::Vector, T, J>(tile) };
    }
    // SAFETY: the caller vouches for the tile.
    vectorized!(R::Vector, unsafe {
        for row in 0..tile.rows {
            let joined = join_row::<R, T, J>(row_of(tile.values, row, tile.cols));
            let total = tile.totals.cast::<f64>().add(row);
            *total = (*total).combine(J::OP, joined);
        }
    })
}

#[inline(always)]
fn join_row<R: Register, T: Folded<Total = f64>, J: Join>(row: &[T]) -> f64 {
    let lanes = R::Vector::LANES;
    // Two chains of two registers hide the latency.
    let mut chains = [Doubles::<R>::of(J::IDENTITY.into()); 2];
    let mut pairs = row.chunks_exact(2 * lanes);
    for pair in &mut pairs {
        chains[0] = join::<R, J>(chains[0], widened(&pair[..lanes]));
        chains[1] = join::<R, J>(chains[1], widened(&pair[lanes..]));
    }
    let mut totals = join::<R, J>(chains[0], chains[1]).to_doubles();
    for level in 1..=lanes.ilog2() {
        let half = lanes >> level;
        for lane in 0..half {
            totals[lane] = totals[lane].combine(J::OP, totals[lane + half]);
        }
    }
    let identity = f64::from(J::IDENTITY);
    let rest = pairs.remainder().iter().fold(identity, |all, &x| all.combine(J::OP, x.into()));
    totals[0].combine(J::OP, rest)
}

#[inline(always)]
fn widened<R: Register, T: Folded<Total = f64>>(values: &[T]) -> Doubles<R> {
    let mut lanes = [0.0; MAX_LANES];
    for (lane, &value) in lanes.iter_mut().zip(values) {
        *lane = value.into();
    }
    Doubles::from_doubles(lanes)
}

#[inline(always)]
fn join<R: Register, J: Join>(a: Doubles<R>, b: Doubles<R>) -> Doubles<R> {
    if J::OP == Binary::Mul { a * b } else { a + b }
}
