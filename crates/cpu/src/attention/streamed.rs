//! The two products of a few rows, which read keys and values once, as a stream, where they lie.

use core::array::from_fn;
use core::ops::Range;

use rushlight_kernel::DType;

use super::Head;
use super::tile::Tile;
use crate::memory::prefetch;
use crate::simd::{Float, Vector, vectorized, with_float, with_vector};
use crate::{Level, pool};

/// The rows, and the vectors of values, whose sums are in registers at once.
const ROWS_AT_ONCE: usize = 4;
const VECTORS_AT_ONCE: usize = 4;
/// How many keys ahead to prefetch: a few KiB.
const PREFETCH_DISTANCE: usize = 16;

type Loop = fn(to: &mut Tile, left: &Tile, Head, keys: &Range<usize>);

/// Adds to a tile the product of another with some keys of a head. It has a loop for each number
/// of rows at once, from 1.
pub(super) struct StreamedProduct([Loop; ROWS_AT_ONCE]);

impl StreamedProduct {
    /// `scores += q · kᵀ`.
    pub fn with_keys(level: Level, dtype: DType) -> Self {
        with_vector!(level, V => with_float!(dtype, F => Self([
            add_scores::<V, F, 1>,
            add_scores::<V, F, 2>,
            add_scores::<V, F, 3>,
            add_scores::<V, F, 4>,
        ])))
    }

    /// `out += weights · v`.
    pub fn with_values(level: Level, dtype: DType) -> Self {
        with_vector!(level, V => with_float!(dtype, F => Self([
            add_values::<V, F, 1>,
            add_values::<V, F, 2>,
            add_values::<V, F, 3>,
            add_values::<V, F, 4>,
        ])))
    }

    /// Takes a few rows at a time. All but the first find the keys in the cache.
    pub fn add(&self, to: &mut Tile, left: &mut Tile, head: Head, keys: &Range<usize>) {
        let passes = to.rows().div_ceil(ROWS_AT_ONCE);
        for pass in 0..passes {
            let rows = pool::split(to.rows(), passes, pass);
            let add = self.0[rows.len() - 1];
            add(&mut to.whole_rows(rows.clone()), &left.whole_rows(rows), head, keys);
        }
    }
}

/// Some keys or values of a head, where they lie.
struct StreamedRows<F> {
    start: *const F,
    stride: isize,
    len: usize,
    width: usize,
}

impl<F: Float> StreamedRows<F> {
    #[inline(always)]
    fn new(head: Head, keys: &Range<usize>) -> Self {
        let matrix = head.matrix(keys);
        assert!(matrix.is_row_major() && matrix.dtype.size() == size_of::<F>());
        let [len, width] = matrix.shape;
        Self { start: matrix.at(0, 0), stride: matrix.strides[0], len, width }
    }

    #[inline(always)]
    fn row(&self, row: usize) -> *const F {
        self.start.wrapping_offset(row as isize * self.stride)
    }

    #[inline(always)]
    fn prefetch_after(&self, row: usize) {
        prefetch(self.row(row + PREFETCH_DISTANCE).cast(), self.width * size_of::<F>());
    }
}

/// Adds each query's dot product with each key to its score.
fn add_scores<V: Vector, F: Float, const ROWS: usize>(
    scores: &mut Tile,
    q: &Tile,
    k: Head,
    keys: &Range<usize>,
) {
    let k = StreamedRows::<F>::new(k, keys);
    assert!(k.width == q.columns() && k.len == scores.columns());
    vectorized!(V, {
        let q: [_; ROWS] = from_fn(|row| q.row(row).as_ptr());
        let whole = k.width - k.width % V::LANES;
        for key in 0..k.len {
            k.prefetch_after(key);
            let mut sums = [V::zero(); ROWS];
            for at in (0..whole).step_by(V::LANES) {
                // SAFETY: the key is one of the head's, and it and each query have this width.
                unsafe { add_features(&mut sums, q, k.row(key), at, V::LANES) };
            }
            if whole < k.width {
                // SAFETY: as above.
                unsafe { add_features(&mut sums, q, k.row(key), whole, k.width - whole) };
            }
            for (row, sum) in sums.into_iter().enumerate() {
                scores.row_mut(row)[key] += sum.sum();
            }
        }
    })
}

/// Adds to each query's sums its products with a key, in up to a vector of features from `at`.
///
/// # Safety
/// The queries and the key have `count` features from there.
#[inline(always)]
unsafe fn add_features<V: Vector, F: Float, const ROWS: usize>(
    sums: &mut [V; ROWS],
    queries: [*const f32; ROWS],
    key: *const F,
    at: usize,
    count: usize,
) {
    // SAFETY: the caller makes the same promise.
    let features = unsafe { F::load_up_to::<V>(key.add(at), count) };
    for (sum, query) in sums.iter_mut().zip(queries) {
        // SAFETY: as above.
        *sum = unsafe { f32::load_up_to::<V>(query.add(at), count) }.mul_add(features, *sum);
    }
}

/// Adds to each row of `out` the values, times its weights.
fn add_values<V: Vector, F: Float, const ROWS: usize>(
    out: &mut Tile,
    weights: &Tile,
    v: Head,
    keys: &Range<usize>,
) {
    let v = StreamedRows::<F>::new(v, keys);
    assert!(v.width == out.columns() && v.len == weights.columns());
    vectorized!(V, {
        let weights: [_; ROWS] = from_fn(|row| weights.row(row));
        let wide = VECTORS_AT_ONCE * V::LANES;
        let whole = v.width - v.width % wide;
        for at in (0..whole).step_by(wide) {
            add_value_columns::<V, F, ROWS, VECTORS_AT_ONCE>(out, weights, &v, at, wide);
        }
        for at in (whole..v.width).step_by(V::LANES) {
            add_value_columns::<V, F, ROWS, 1>(out, weights, &v, at, V::LANES.min(v.width - at));
        }
    })
}

/// As [`add_values`], for `count` columns from `first`, which reach into the last of the `VECTORS`.
#[inline(always)]
fn add_value_columns<V: Vector, F: Float, const ROWS: usize, const VECTORS: usize>(
    out: &mut Tile,
    weights: [&[f32]; ROWS],
    v: &StreamedRows<F>,
    first: usize,
    count: usize,
) {
    assert!(first + count <= v.width && count.div_ceil(V::LANES) == VECTORS);
    let mut sums = [[V::zero(); VECTORS]; ROWS];
    for key in 0..v.len {
        if first == 0 {
            v.prefetch_after(key);
        }
        for vector in 0..VECTORS {
            let at = vector * V::LANES;
            // SAFETY: the key is one of the head's, and has these columns.
            let values = unsafe { F::load_up_to::<V>(v.row(key).add(first + at), count - at) };
            for (sums, weights) in sums.iter_mut().zip(weights) {
                sums[vector] = V::splat(weights[key]).mul_add(values, sums[vector]);
            }
        }
    }
    for (row, sums) in sums.into_iter().enumerate() {
        let totals = &mut out.padded_row::<V>(row)[first..];
        for (totals, sum) in totals.chunks_exact_mut(V::LANES).zip(sums) {
            (V::read(totals) + sum).write(totals);
        }
    }
}
