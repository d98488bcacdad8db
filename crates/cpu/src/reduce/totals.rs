//! Folds one block into its totals.

use rushlight_kernel::program::Binary;
use rushlight_kernel::{Computed, DType, Reduction};

use crate::map::View;
use crate::simd::{Float, Math, Vector, vectorized};
use crate::wide::Wide;

/// A block of values with adjacent columns, and where its totals are.
pub(super) struct Tile {
    pub reduction: Reduction,
    pub values: View,
    /// Each value's i64 position, if the reduction gives one.
    pub positions: View,
    pub rows: usize,
    pub cols: usize,
    /// Whether each row has a total, rather than each column.
    pub across: bool,
    /// f64 for floats, and i64 for the rest.
    pub totals: *mut u64,
    /// The position of each total, if the reduction gives one.
    pub best: *mut i64,
}

/// # Safety
/// The tile's pointers must reach its rows and columns, in the dtype that the fold is for.
pub(super) type Fold = unsafe fn(&Tile);

/// The fold for values of a widened dtype.
pub(super) fn fold<V: Vector>(reduction: Reduction, dtype: DType) -> Fold {
    match (Computed::of(dtype), reduction) {
        (Computed::F32, Reduction::Sum) => vectors::<V, Sum>,
        (Computed::F32, Reduction::Max) => vectors::<V, Max>,
        (Computed::F32, Reduction::Min) => vectors::<V, Min>,
        (Computed::F32, Reduction::ArgMax) => extremes::<V, Max>,
        (Computed::F32, Reduction::ArgMin) => extremes::<V, Min>,
        (Computed::F32, _) => numbers::<f32, f64>,
        (Computed::Bool, _) => numbers::<Truth, i64>,
        (Computed::I64 | Computed::F64, _) => merge(dtype),
    }
}

/// The fold for totals of values of `dtype`.
pub(super) fn merge(dtype: DType) -> Fold {
    if dtype.is_floating_point() { numbers::<f64, f64> } else { numbers::<i64, i64> }
}

/// A bool as stored, where any byte but 0 is true.
#[derive(Clone, Copy)]
struct Truth(u8);

impl From<Truth> for i64 {
    fn from(truth: Truth) -> Self {
        (truth.0 != 0).into()
    }
}

unsafe fn numbers<T: Copy + Into<W>, W: Wide>(tile: &Tile) {
    let &Tile { reduction, values, positions, rows, cols, across, best, .. } = tile;
    let (totals, op) = (tile.totals.cast::<W>(), reduction.combine());
    for row in 0..rows {
        let start = values.at(row, 0).cast::<T>();
        // SAFETY: the caller vouches for the tile.
        unsafe {
            let values = core::slice::from_raw_parts(start, cols).iter().map(|&x| x.into());
            if reduction.gives_position() {
                for (col, value) in values.enumerate() {
                    let at = if across { row } else { col };
                    let (total, best) = (&mut *totals.add(at), &mut *best.add(at));
                    if !total.beats(value, reduction) {
                        let position = *positions.at(row, col).cast::<i64>();
                        if value.beats(*total, reduction) || position < *best {
                            (*total, *best) = (value, position);
                        }
                    }
                }
            } else if across {
                *totals.add(row) = (*totals.add(row)).combine(op, pairwise(values, op));
            } else {
                let totals = core::slice::from_raw_parts_mut(totals, cols).iter_mut().zip(values);
                match op {
                    Binary::Add => {
                        totals.for_each(|(total, x)| *total = total.combine(Binary::Add, x))
                    }
                    _ => totals.for_each(|(total, x)| *total = total.combine(op, x)),
                }
            }
        }
    }
}

/// Combines at least one value, in runs of 32 so that rounding errors build up slowly.
#[inline(always)]
fn pairwise<W: Wide>(mut values: impl Iterator<Item = W>, op: Binary) -> W {
    let join = |a: W, b| a.combine(op, b);
    let runs = core::iter::from_fn(|| values.by_ref().take(32).reduce(join));
    runs.reduce(join).unwrap_or_default()
}

/// A reduction with a vector loop.
trait Join {
    const OP: Binary;
    const IDENTITY: f32;
    fn join<V: Vector>(a: V, b: V) -> V;
}

macro_rules! joins {
    ($($name:ident: $op:ident, $identity:expr, $method:ident;)*) => {$(
        struct $name;
        impl Join for $name {
            const OP: Binary = Binary::$op;
            const IDENTITY: f32 = $identity;
            #[inline(always)]
            fn join<V: Vector>(a: V, b: V) -> V {
                a.$method(b)
            }
        }
    )*};
}
joins! {
    Sum: Add, 0.0, add;
    Max: Max, f32::NEG_INFINITY, maximum;
    Min: Min, f32::INFINITY, minimum;
}

unsafe fn vectors<V: Vector, J: Join>(tile: &Tile) {
    let &Tile { values, rows, cols, across, .. } = tile;
    let (totals, whole) = (tile.totals.cast::<f64>(), cols / V::LANES * V::LANES);
    // SAFETY: the caller vouches for the tile, and partial vectors stop at its last column.
    vectorized!(V, unsafe {
        if across {
            for row in 0..rows {
                let total = join_row::<V, J>(values.at(row, 0).cast(), cols);
                *totals.add(row) = (*totals.add(row)).combine(J::OP, total.into());
            }
            return;
        }
        for vector in 0..whole / V::LANES {
            down::<V, J>(values, rows, totals, vector * V::LANES, V::LANES);
        }
        if whole < cols {
            down::<V, J>(values, rows, totals, whole, cols - whole);
        }
    })
}

/// Finds each row's extreme with vectors, and then the first vector that holds it. Positions rise
/// along a row, so only that one need be looked at closely.
unsafe fn extremes<V: Vector, J: Join>(tile: &Tile) {
    // SAFETY: the caller vouches for the tile, and each part lies within it.
    vectorized!(V, unsafe {
        if !tile.across {
            return numbers::<f32, f64>(tile);
        }
        for row in 0..tile.rows {
            let (start, mut col) = (tile.values.at(row, 0).cast::<f32>(), 0);
            let extreme = V::splat(join_row::<V, J>(start, tile.cols));
            while col + V::LANES < tile.cols {
                let values = V::load(start.add(col));
                if V::any(values.eq(extreme)) || V::any(values.is_nan()) {
                    break;
                }
                col += V::LANES;
            }
            let [values, positions] =
                [tile.values, tile.positions].map(|view| View { start: view.at(row, col), ..view });
            let (totals, best, cols) =
                (tile.totals.add(row), tile.best.add(row), V::LANES.min(tile.cols - col));
            numbers::<f32, f64>(&Tile { values, positions, rows: 1, cols, totals, best, ..*tile });
        }
    })
}

#[inline(always)]
unsafe fn join_row<V: Vector, J: Join>(start: *const f32, cols: usize) -> f32 {
    let (vectors, count) = (cols / V::LANES, cols % V::LANES);
    // SAFETY: the caller vouches for the row.
    unsafe {
        let mut lanes = join_all::<V, J>(
            vectors,
            #[inline(always)]
            |i| V::load(start.add(i * V::LANES)),
        );
        if count > 0 {
            let end = V::load_first(start.add(cols - count), count);
            lanes = J::join(lanes, V::select(V::first(count), end, V::splat(J::IDENTITY)));
        }
        lanes.fold(J::join)
    }
}

/// Folds `count <= V::LANES` columns, from `col` on.
#[inline(always)]
unsafe fn down<V: Vector, J: Join>(
    values: View,
    rows: usize,
    totals: *mut f64,
    col: usize,
    count: usize,
) {
    // SAFETY: the caller vouches for these columns, and for their totals.
    unsafe {
        let lanes = join_all::<V, J>(
            rows,
            #[inline(always)]
            |row| f32::load_up_to(values.at(row, col).cast(), count),
        );
        for (lane, &value) in lanes.to_array()[..count].iter().enumerate() {
            *totals.add(col + lane) = (*totals.add(col + lane)).combine(J::OP, value.into());
        }
    }
}

/// Joins `count` vectors in four chains, which hides the latency and shortens each sum.
#[inline(always)]
fn join_all<V: Vector, J: Join>(count: usize, vector: impl Fn(usize) -> V) -> V {
    let mut chains = [V::splat(J::IDENTITY); 4];
    for four in 0..count / 4 {
        for (i, chain) in chains.iter_mut().enumerate() {
            *chain = J::join(*chain, vector(4 * four + i));
        }
    }
    for i in count / 4 * 4..count {
        chains[0] = J::join(chains[0], vector(i));
    }
    J::join(J::join(chains[0], chains[1]), J::join(chains[2], chains[3]))
}
