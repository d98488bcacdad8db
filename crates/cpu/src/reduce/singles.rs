//! The folds of f32, which within a block are joined in that precision.

use core::slice;

use super::totals::{Join, Sum, Tile};
use crate::map::View;
use crate::simd::{Float, MAX_LANES, Vector, vectorized};
use crate::wide::Wide;

/// The sums that are kept at once, which hides the latency of each and shortens it.
const CHAINS: usize = 4;

/// The [`Fold`](super::totals::Fold) that joins a tile's values, which are stored as `T`.
pub(super) unsafe fn totals<V: Vector, T: Float, J: Join>(tile: &Tile) {
    // SAFETY: the caller vouches for the tile.
    vectorized!(V, unsafe { fold::<V, J>(tile, Stored::<T>::of(tile.values)) })
}

/// The [`Fold`](super::totals::Fold) that sums the products of a tile's values and their partners.
pub(super) unsafe fn dot<V: Vector>(tile: &Tile) {
    let products = Products(Stored::of(tile.values), Stored::of(tile.partners));
    // SAFETY: the caller vouches for the tile.
    vectorized!(V, unsafe { fold::<V, Sum>(tile, products) })
}

#[inline(always)]
pub(super) fn join_slice<V: Vector, J: Join>(values: &[f32]) -> f32 {
    let row = Stored { start: values.as_ptr(), pitch: 0 };
    // SAFETY: the one row is the slice.
    unsafe { join_row::<V, J>(row, 0, values.len()) }.fold(J::join)
}

/// Rows of f32 with adjacent columns.
trait Terms: Copy {
    /// Up to a vector of them, followed by zeros.
    ///
    /// # Safety
    /// The row has `count` columns from `col` on.
    unsafe fn load<V: Vector>(self, row: usize, col: usize, count: usize) -> V;
}

#[derive(Clone, Copy)]
struct Stored<T> {
    start: *const T,
    /// The bytes from row to row.
    pitch: isize,
}

impl<T> Stored<T> {
    #[inline(always)]
    fn of(view: View) -> Self {
        Self { start: view.start.cast_const().cast(), pitch: view.row }
    }
}

impl<T: Float> Terms for Stored<T> {
    #[inline(always)]
    unsafe fn load<V: Vector>(self, row: usize, col: usize, count: usize) -> V {
        // SAFETY: the caller vouches for the columns.
        unsafe { T::load_up_to(self.start.byte_offset(row as isize * self.pitch).add(col), count) }
    }
}

#[derive(Clone, Copy)]
struct Products(Stored<f32>, Stored<f32>);

impl Terms for Products {
    #[inline(always)]
    unsafe fn load<V: Vector>(self, row: usize, col: usize, count: usize) -> V {
        // SAFETY: the caller vouches for the columns.
        unsafe { self.0.load::<V>(row, col, count) * self.1.load::<V>(row, col, count) }
    }
}

/// # Safety
/// The terms have the tile's rows and columns, and the caller has its totals to itself.
#[inline(always)]
unsafe fn fold<V: Vector, J: Join>(tile: &Tile, terms: impl Terms) {
    let &Tile { rows, cols, across, .. } = tile;
    let count = if across { rows } else { cols };
    // SAFETY: the caller vouches for the totals and the terms.
    unsafe {
        let totals = slice::from_raw_parts_mut(tile.totals.cast::<f64>(), count);
        if !across {
            let (whole, rest) = totals.split_at_mut(cols / V::LANES * V::LANES);
            for (vector, totals) in whole.chunks_exact_mut(V::LANES).enumerate() {
                fold_columns::<V, J>(terms, rows, vector * V::LANES, totals);
            }
            if !rest.is_empty() {
                fold_columns::<V, J>(terms, rows, whole.len(), rest);
            }
        } else if cols < CHAINS * V::LANES {
            fold_short_rows::<V, J>(terms, cols, totals);
        } else {
            for (row, total) in totals.iter_mut().enumerate() {
                let joined = join_row::<V, J>(terms, row, cols).fold(J::join);
                *total = total.combine(J::OP, joined.into());
            }
        }
    }
}

/// Folds a vector's worth of columns or fewer, from `col` on.
#[inline(always)]
unsafe fn fold_columns<V: Vector, J: Join>(
    terms: impl Terms,
    rows: usize,
    col: usize,
    totals: &mut [f64],
) {
    let count = totals.len();
    let lanes = join_all::<V, J>(
        rows,
        // SAFETY: the caller vouches for these columns.
        #[inline(always)]
        |row| unsafe { terms.load(row, col, count) },
    );
    join_into::<V, J>(totals, lanes);
}

/// Joining a vector's lanes takes longer than reading a short row, so rows share that work.
#[inline(always)]
unsafe fn fold_short_rows<V: Vector, J: Join>(terms: impl Terms, cols: usize, totals: &mut [f64]) {
    for (group, totals) in totals.chunks_mut(V::LANES).enumerate() {
        let mut rows = [V::zero(); MAX_LANES];
        for (row, lanes) in rows[..totals.len()].iter_mut().enumerate() {
            // SAFETY: the caller vouches for a row for each total.
            *lanes = unsafe { join_row::<V, J>(terms, group * V::LANES + row, cols) };
        }
        join_into::<V, J>(totals, V::fold_each(&mut rows, J::join));
    }
}

/// Joins the first lanes into a total each.
#[inline(always)]
fn join_into<V: Vector, J: Join>(totals: &mut [f64], lanes: V) {
    for (total, &value) in totals.iter_mut().zip(&lanes.to_array()) {
        *total = total.combine(J::OP, value.into());
    }
}

/// Joins the vectors of one row.
#[inline(always)]
unsafe fn join_row<V: Vector, J: Join>(terms: impl Terms, row: usize, cols: usize) -> V {
    let vectors = cols / V::LANES;
    let rest = cols % V::LANES;
    let mut lanes = join_all::<V, J>(
        vectors,
        // SAFETY: the caller vouches for the row, which has this many whole vectors.
        #[inline(always)]
        |i| unsafe { terms.load(row, i * V::LANES, V::LANES) },
    );
    if rest > 0 {
        // SAFETY: these are the row's last columns.
        let end = unsafe { terms.load(row, cols - rest, rest) };
        lanes = J::join(lanes, V::select(V::first(rest), end, V::splat(J::IDENTITY)));
    }
    lanes
}

#[inline(always)]
fn join_all<V: Vector, J: Join>(count: usize, vector: impl Fn(usize) -> V) -> V {
    let mut joined = V::splat(J::IDENTITY);
    if count >= CHAINS {
        let mut chains = [joined; CHAINS];
        for round in 0..count / CHAINS {
            for (i, chain) in chains.iter_mut().enumerate() {
                *chain = J::join(*chain, vector(CHAINS * round + i));
            }
        }
        let [a, b, c, d] = chains;
        joined = J::join(J::join(a, b), J::join(c, d));
    }
    for i in count / CHAINS * CHAINS..count {
        joined = J::join(joined, vector(i));
    }
    joined
}
