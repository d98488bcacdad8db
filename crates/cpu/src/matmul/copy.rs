//! The loops that [packing](super::pack) is made of. Each copies a matrix of any dtype and strides
//! into rows of operands: along rows, by transposing squares in registers, or one at a time.

use rushlight_kernel::Stored;

use super::{Matrix, Terms};
use crate::simd::{Float, MAX_LANES, Vector, vectorized, with_float};

/// A partial vector costs about as much as three elements copied one at a time, and a square as much
/// as two of its rows, however little of either is used. So shorter sides than this use neither.
const SHORTEST_VECTOR: usize = 3;

/// Copies to rows of operands that are this many apart.
///
/// # Safety
/// The source is in bounds, its dtype converts to the operands', and the copy has its rows and
/// columns.
pub(super) type CopyFn<O> = unsafe fn(&Terms, *mut O, isize);

/// Whether [`by_rows`] beats [`one_by_one`], for a copy whose rows are `pitch` apart.
#[inline]
pub(super) fn has_long_rows(source: &Matrix, pitch: isize) -> bool {
    source.shape[1] >= SHORTEST_VECTOR || is_one_run(source, pitch)
}

/// Whether [`by_squares`] beats [`one_by_one`].
#[inline]
pub(super) fn is_worth_transposing(source: &Matrix) -> bool {
    source.shape[0].min(source.shape[1]) >= SHORTEST_VECTOR
}

/// Whether each row follows on from the last, both in the source and in the copy.
#[inline(always)]
fn is_one_run(source: &Matrix, pitch: isize) -> bool {
    let cols = source.shape[1] as isize;
    source.strides[0] == cols * source.strides[1] && pitch == cols
}

/// A way to read a vector of operands, each as large as an f32, from terms of type `F`.
pub(super) trait Load<F>: Copy {
    /// # Safety
    /// `from` is the first term of `count` operands, or of a whole vector of them if that is fewer.
    unsafe fn load<V: Vector>(self, from: *const F, count: usize) -> V;
}

#[derive(Clone, Copy)]
struct Widen;

impl<F: Float> Load<F> for Widen {
    #[inline(always)]
    unsafe fn load<V: Vector>(self, from: *const F, count: usize) -> V {
        // SAFETY: the caller makes the same promise.
        unsafe { F::load_up_to(from, count) }
    }
}

/// The [`CopyFn`] from any float to f32.
pub(super) unsafe fn floats<V: Vector>(source: &Terms, to: *mut f32, pitch: isize) {
    // SAFETY: the caller makes the promises of `CopyFn`.
    unsafe { with_float!(source.first.dtype, F => widen::<V, F>(&source.first, to, pitch)) }
}

unsafe fn widen<V: Vector, F: Float>(source: &Matrix, to: *mut f32, pitch: isize) {
    let mut source = *source;
    if source.is_row_major() {
        source.strides[1] = 1;
    }
    // SAFETY: the caller makes the promises of `CopyFn`.
    vectorized!(V, unsafe {
        if source.strides[1] == 1 && has_long_rows(&source, pitch) {
            by_rows::<V, F>(&source, Widen, to, pitch);
        } else if source.strides[0] == 1 && is_worth_transposing(&source) {
            by_squares::<V, F>(&source, Widen, to, pitch);
        } else {
            one_by_one(&source, to, pitch, |at: *const F| (*at).widen());
        }
    })
}

/// Copies operands that `load` can read along each row.
///
/// # Safety
/// As [`CopyFn`].
#[inline(always)]
pub(super) unsafe fn by_rows<V: Vector, F>(
    source: &Matrix,
    load: impl Load<F>,
    to: *mut f32,
    pitch: isize,
) {
    let [mut rows, mut cols] = source.shape;
    let stride = source.strides[1] as usize;
    if is_one_run(source, pitch) {
        cols *= rows;
        rows = 1;
    }
    let whole = cols - cols % V::LANES;
    for row in 0..rows {
        let from = source.at::<F>(row, 0);
        // SAFETY: each load and store stops at the end of the row.
        unsafe {
            let to = to.offset(row as isize * pitch);
            for col in (0..whole).step_by(V::LANES) {
                load.load::<V>(from.add(col * stride), V::LANES).store(to.add(col));
            }
            if whole < cols {
                let rest = load.load::<V>(from.add(whole * stride), cols - whole);
                rest.store_first(to.add(whole), cols - whole);
            }
        }
    }
}

/// Copies operands that `load` can read down each column, by transposing them in registers.
///
/// # Safety
/// As [`CopyFn`].
#[inline(always)]
pub(super) unsafe fn by_squares<V: Vector, F>(
    source: &Matrix,
    load: impl Load<F>,
    to: *mut f32,
    pitch: isize,
) {
    let [rows, cols] = source.shape;
    let steps = [source.strides[1], pitch];
    for col in (0..cols).step_by(V::LANES) {
        for row in (0..rows).step_by(V::LANES) {
            let from = source.at::<F>(row, col);
            let rest = [rows - row, cols - col];
            // SAFETY: the square stops at the edges of the matrix.
            unsafe {
                let to = to.offset(row as isize * pitch).add(col);
                // Constant sides leave a whole square with no branches.
                if rest[0].min(rest[1]) < V::LANES {
                    transpose::<V, F>(load, from, to, steps, rest);
                } else {
                    transpose::<V, F>(load, from, to, steps, [V::LANES; 2]);
                }
            }
        }
    }
}

/// Transposes a square of vectors, or as much of one as gives `rows` and `cols`.
///
/// # Safety
/// Both the source and the copy have that much.
#[inline(always)]
unsafe fn transpose<V: Vector, F>(
    load: impl Load<F>,
    from: *const F,
    to: *mut f32,
    [from_step, to_step]: [isize; 2],
    [rows, cols]: [usize; 2],
) {
    let mut square = [V::zero(); MAX_LANES];
    for (col, vector) in square[..V::LANES].iter_mut().enumerate() {
        // SAFETY: the caller's columns each have `rows` elements. Spare vectors repeat the last.
        *vector = unsafe { load.load(from.offset(col.min(cols - 1) as isize * from_step), rows) };
    }
    V::transpose(&mut square);
    for (row, &vector) in square[..V::LANES].iter().enumerate() {
        if row < rows {
            // SAFETY: the copy has `rows` rows of `cols`.
            unsafe { f32::store_up_to(vector, to.offset(row as isize * to_step), cols) };
        }
    }
}

/// Copies one operand at a time. `read` is given the address of its first term.
///
/// # Safety
/// As [`CopyFn`].
#[inline(always)]
pub(super) unsafe fn one_by_one<F, O>(
    source: &Matrix,
    to: *mut O,
    pitch: isize,
    read: impl Fn(*const F) -> O,
) {
    /// A column-major source of f64 is then read a cache line at a time.
    const ROWS_AT_ONCE: usize = 8;
    let [rows, cols] = source.shape;
    let copy = |row: usize, col: usize| {
        // SAFETY: the copy has each element of the source.
        unsafe { to.offset(row as isize * pitch).add(col).write(read(source.at(row, col))) }
    };
    let grouped = rows - rows % ROWS_AT_ONCE;
    for first in (0..grouped).step_by(ROWS_AT_ONCE) {
        for col in 0..cols {
            (0..ROWS_AT_ONCE).for_each(|row| copy(first + row, col));
        }
    }
    for row in grouped..rows {
        (0..cols).for_each(|col| copy(row, col));
    }
}

/// A [`CopyFn`] that uses no vectors.
pub(super) unsafe fn each<F: Copy + Into<T>, T>(source: &Terms, to: *mut T, pitch: isize) {
    // SAFETY: the caller makes the promises of `CopyFn`.
    unsafe { one_by_one(&source.first, to, pitch, |at: *const F| (*at).into()) }
}

/// The [`CopyFn`] from any integer to i64.
pub(super) unsafe fn integers(source: &Terms, to: *mut i64, pitch: isize) {
    let copy = match Stored::of(source.first.dtype) {
        Stored::U8 => each::<u8, i64>,
        Stored::I32 => each::<i32, i64>,
        Stored::I64 => each::<i64, i64>,
        Stored::Bool | Stored::F16 | Stored::BF16 | Stored::F32 | Stored::F64 => {
            unreachable!("only these are computed in i64")
        }
    };
    // SAFETY: the caller makes the promises of `CopyFn`.
    unsafe { copy(source, to, pitch) }
}
