//! Folds one block into its totals.

use core::slice;

use rushlight_kernel::program::Binary;
use rushlight_kernel::{Computed, DType, Reduction};

use super::winners::winners;
use super::{doubles, singles};
use crate::Level;
use crate::map::View;
use crate::simd::{MAX_LANES, Math, Vector, vectorized, with_doubles, with_vector};
use crate::wide::Wide;

/// A block of values with adjacent columns, and where its totals are.
pub(super) struct Tile {
    pub values: View,
    /// Each value's i64 position, if the reduction gives one; or in a dot product, its other factor.
    pub partners: View,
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
pub(super) fn fold(level: Level, reduction: Reduction, dtype: DType) -> Fold {
    let doubled: Option<Fold> = with_doubles!(level, R => doubles::fold::<R>(reduction, dtype));
    doubled.unwrap_or_else(|| with_vector!(level, V => fold_for::<V>(reduction, dtype)))
}

fn fold_for<V: Vector>(reduction: Reduction, dtype: DType) -> Fold {
    match Computed::of(dtype) {
        Computed::Bool => fold_of::<V, Truth>(reduction),
        Computed::I64 => fold_of::<V, i64>(reduction),
        Computed::F32 => match reduction {
            Reduction::Sum => singles::totals::<V, f32, Sum>,
            Reduction::Max => singles::totals::<V, f32, Max>,
            Reduction::Min => singles::totals::<V, f32, Min>,
            // A product is kept in f64, since it might leave the range of f32 and come back.
            Reduction::Prod => totals::<V, f32, Product>,
            Reduction::ArgMax => winners::<V, f32, Max>,
            Reduction::ArgMin => winners::<V, f32, Min>,
        },
        Computed::F64 => fold_of::<V, f64>(reduction),
    }
}

fn fold_of<V: Vector, T: Folded>(reduction: Reduction) -> Fold {
    match reduction {
        Reduction::Sum => totals::<V, T, Sum>,
        Reduction::Prod => totals::<V, T, Product>,
        Reduction::Max => totals::<V, T, Max>,
        Reduction::Min => totals::<V, T, Min>,
        Reduction::ArgMax => winners::<V, T, Max>,
        Reduction::ArgMin => winners::<V, T, Min>,
    }
}

/// A way to join two values.
pub(super) trait Join {
    const OP: Binary;
    const IDENTITY: f32;
    fn join<V: Vector>(a: V, b: V) -> V;
}

macro_rules! joins {
    ($($name:ident: $op:ident, $identity:expr, $method:ident;)*) => {$(
        pub(super) struct $name;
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
    Product: Mul, 1.0, mul;
    Max: Max, f32::NEG_INFINITY, maximum;
    Min: Min, f32::INFINITY, minimum;
}

/// The values of a widened dtype. By default they are joined in plain loops, which the compiler
/// vectorises.
pub(super) trait Folded: Copy + Into<Self::Total> {
    type Total: Wide;

    /// Joins at least one value.
    #[inline(always)]
    fn across<V: Vector, J: Join>(row: &[Self]) -> Self::Total {
        across_lanes::<Self, J>(row)
    }
}

impl Folded for i64 {
    type Total = i64;

    /// Order makes no difference to integers, so the compiler may choose its own chains.
    #[inline(always)]
    fn across<V: Vector, J: Join>(row: &[i64]) -> i64 {
        row[1..].iter().fold(row[0], |total, &x| total.combine(J::OP, x))
    }
}

impl Folded for f64 {
    type Total = f64;
}

/// A bool as stored, where any byte but 0 is true.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Truth(u8);

impl From<Truth> for i64 {
    #[inline(always)]
    fn from(truth: Truth) -> Self {
        (truth.0 != 0).into()
    }
}

impl Folded for Truth {
    type Total = i64;

    #[inline(always)]
    fn across<V: Vector, J: Join>(row: &[Self]) -> i64 {
        let bytes = row.iter().map(|truth| truth.0);
        match J::OP {
            Binary::Max => Self(bytes.fold(0, u8::max)).into(),
            Binary::Min => Self(bytes.fold(1, u8::min)).into(),
            _ => unreachable!("bools have no sum or product"),
        }
    }
}

impl Folded for f32 {
    type Total = f64;

    #[inline(always)]
    fn across<V: Vector, J: Join>(row: &[f32]) -> f64 {
        if J::OP == Binary::Mul {
            return across_lanes::<f32, J>(row);
        }
        singles::join_slice::<V, J>(row).into()
    }
}

/// # Safety
/// The view has this row, with `cols` of `T`.
#[inline(always)]
pub(super) unsafe fn row_of<'a, T>(view: View, row: usize, cols: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    unsafe { slice::from_raw_parts(view.at(row, 0).cast(), cols) }
}

pub(super) unsafe fn totals<V: Vector, T: Folded, J: Join>(tile: &Tile) {
    let &Tile { values, rows, cols, across, .. } = tile;
    let totals = tile.totals.cast::<T::Total>();
    // SAFETY: the caller vouches for the tile.
    vectorized!(V, unsafe {
        if !across {
            return down_rows::<T, J>(values, rows, slice::from_raw_parts_mut(totals, cols));
        }
        for row in 0..rows {
            let total = T::across::<V, J>(row_of(values, row, cols));
            *totals.add(row) = (*totals.add(row)).combine(J::OP, total);
        }
    })
}

/// Many chains hide the latency, and keep each sum short.
#[inline(always)]
fn across_lanes<T: Folded, J: Join>(row: &[T]) -> T::Total {
    const CHAINS: usize = 2 * MAX_LANES;
    let (blocks, rest) = row.as_chunks::<CHAINS>();
    let join_rest = |total: T::Total, rest: &[T]| {
        rest.iter().fold(total, |total, &x| total.combine(J::OP, x.into()))
    };
    let mut chains = [row[0].into(); CHAINS];
    let Some((first, blocks)) = blocks.split_first() else {
        return join_rest(chains[0], &rest[1..]);
    };
    for lane in 0..CHAINS {
        chains[lane] = first[lane].into();
    }
    for block in blocks {
        for lane in 0..CHAINS {
            chains[lane] = chains[lane].combine(J::OP, block[lane].into());
        }
    }
    for level in 1..=CHAINS.ilog2() {
        let half = CHAINS >> level;
        for lane in 0..half {
            chains[lane] = chains[lane].combine(J::OP, chains[lane + half]);
        }
    }
    join_rest(chains[0], rest)
}

#[inline(always)]
unsafe fn down_rows<T: Folded, J: Join>(values: View, rows: usize, totals: &mut [T::Total]) {
    /// The rows that are joined in registers between a load and a store of the totals.
    const AT_ONCE: usize = 4;
    let cols = totals.len();
    // SAFETY: the caller vouches for the rows.
    let row = |number| unsafe { row_of::<T>(values, number, cols) };
    let grouped = rows / AT_ONCE * AT_ONCE;
    for first in (0..grouped).step_by(AT_ONCE) {
        let group = [row(first), row(first + 1), row(first + 2), row(first + 3)];
        for (col, total) in totals.iter_mut().enumerate() {
            *total = group.iter().fold(*total, |total, row| total.combine(J::OP, row[col].into()));
        }
    }
    for number in grouped..rows {
        for (total, &value) in totals.iter_mut().zip(row(number)) {
            *total = total.combine(J::OP, value.into());
        }
    }
}
