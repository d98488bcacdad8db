//! Copies part of a matrix, of any dtype and strides, into the form that the microkernel reads.

use core::ops::Range;

use rushlight_kernel::{Buffer, DType, Spec, Stored};

use super::{Microkernels, Operand, Right, RowRun, Sum};
use crate::simd::{Float, MAX_LANES, Vector, vectorized, with_float};

/// A matrix in memory.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    /// The address of the first element.
    pub start: usize,
    pub dtype: DType,
    pub shape: [usize; 2],
    pub strides: [isize; 2],
}

impl Matrix {
    /// Two dimensions of an operand, as if its buffer were at address 0.
    #[inline]
    pub fn new(Spec { dtype, layout }: &Spec, dims: [usize; 2]) -> Self {
        let shape = dims.map(|dim| layout.shape[dim]);
        let strides = dims.map(|dim| if layout.shape[dim] > 1 { layout.strides[dim] } else { 1 });
        Self { start: layout.offset * dtype.size(), dtype: *dtype, shape, strides }
    }

    /// The same, in a buffer.
    #[inline]
    pub fn within(self, buffer: &Buffer) -> Self {
        Self { start: self.start.wrapping_add(buffer.handle()), ..self }
    }

    /// With the rows replaced by one of an [`Axis`](super::Axis)'s runs.
    #[inline]
    pub fn with_rows(self, RowRun { offset, stride, count }: RowRun) -> Self {
        Self {
            shape: [count, self.shape[1]],
            strides: [stride, self.strides[1]],
            ..self.moved(offset)
        }
    }

    /// The same shape, this many elements further on.
    #[inline]
    pub fn moved(self, by: isize) -> Self {
        Self { start: self.start.wrapping_add_signed(by * self.dtype.size() as isize), ..self }
    }

    #[inline]
    pub fn part(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        let by = rows.start as isize * self.strides[0] + cols.start as isize * self.strides[1];
        Self { shape: [rows.len(), cols.len()], ..self.moved(by) }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        let ([rows, cols], [down, across]) = (self.shape, self.strides);
        Self { shape: [cols, rows], strides: [across, down], ..self }
    }

    /// Whether each row's elements are adjacent.
    #[inline]
    pub fn is_row_major(&self) -> bool {
        self.strides[1] == 1 || self.shape[1] <= 1
    }

    /// Whether copying it by rows, to rows that are `pitch` apart, beats one element at a time. A
    /// partial vector costs about as much as three elements.
    #[inline]
    pub(super) fn has_long_rows(&self, pitch: isize) -> bool {
        self.shape[1] > 2 || self.is_one_run(pitch)
    }

    /// Whether each row follows on from the last, both here and in a copy with this `pitch`.
    #[inline(always)]
    fn is_one_run(&self, pitch: isize) -> bool {
        let cols = self.shape[1] as isize;
        self.strides[0] == cols * self.strides[1] && pitch == cols
    }

    /// Whether transposing it in registers beats copying it one element at a time. A square costs
    /// about as much as two of its rows copied so, however little of it is used.
    #[inline]
    pub(super) fn is_worth_transposing(&self) -> bool {
        self.shape[0] > 2 && self.shape[1] > 2
    }

    /// The rows as terms of `O`s: first those that fill their operands, and then any odd one out.
    /// With each comes the number of its first row of operands.
    #[inline]
    pub fn operand_rows<O: Operand>(self) -> impl Iterator<Item = (usize, Terms)> {
        let ([rows, cols], stride) = (self.shape, self.strides[0]);
        let full = rows / O::TERMS;
        let first =
            self.with_rows(RowRun { offset: 0, stride: stride * O::TERMS as isize, count: full });
        let odd = Terms::from(self.part(full * O::TERMS..rows, 0..cols));
        let parts = [(0, Terms { first, second: Some(stride) }), (full, odd)];
        parts.into_iter().take(O::TERMS).filter(|(_, terms)| terms.first.shape[0] > 0)
    }

    #[inline(always)]
    pub fn at<T>(&self, row: usize, col: usize) -> *const T {
        let by = row as isize * self.strides[0] + col as isize * self.strides[1];
        (self.start as *const T).wrapping_offset(by)
    }
}

/// Where the terms of a matrix of operands lie.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// The first term of each.
    pub first: Matrix,
    /// How many elements further on the second is, for operands that have one. `None` is zeros.
    pub second: Option<isize>,
}

impl From<Matrix> for Terms {
    #[inline]
    fn from(first: Matrix) -> Self {
        Self { first, second: None }
    }
}

/// The type of [`Microkernels::copy_terms`].
pub(super) type Pack<O> = unsafe fn(&Terms, *mut O, isize);

/// The rows of a row-major source that go across all panels at once: few enough streams for the
/// processor to prefetch.
const FILLED_ROWS: usize = 8;

impl<O: Operand, T: Sum> Microkernels<O, T> {
    /// The length of a row of `cols` elements, in whole vectors.
    #[inline]
    pub fn padded(&self, cols: usize) -> usize {
        (cols + self.lanes - 1) & !(self.lanes - 1)
    }

    /// Converts `source` into rows of operands that are `pitch` apart, and writes nothing between.
    ///
    /// # Safety
    /// `source` is in bounds, its dtype converts to the operands', and `to` has room.
    #[inline]
    pub unsafe fn copy_terms(&self, source: &Terms, to: *mut O, pitch: isize) {
        // SAFETY: the caller makes the same promise.
        unsafe { (self.pack)(source, to, pitch) }
    }

    /// Copies a matrix whose sums run down its columns, as a right side's do.
    ///
    /// # Safety
    /// As [`Self::copy_terms`].
    #[inline]
    pub unsafe fn copy(&self, source: &Matrix, to: *mut O, pitch: isize) {
        for (row, terms) in source.operand_rows::<O>() {
            // SAFETY: these are some of the caller's rows.
            unsafe { self.copy_terms(&terms, to.offset(row as isize * pitch), pitch) }
        }
    }

    /// Copies a matrix whose sums run along its rows, as a left side's do.
    ///
    /// # Safety
    /// As [`Self::copy_terms`].
    #[inline]
    pub unsafe fn copy_left(&self, source: &Matrix, to: *mut O, pitch: isize) {
        for (col, terms) in source.transposed().operand_rows::<O>() {
            let terms = Terms { first: terms.first.transposed(), ..terms };
            // SAFETY: these are some of the caller's columns.
            unsafe { self.copy_terms(&terms, to.add(col), pitch) }
        }
    }

    /// The operands that [`Self::panels`] needs.
    #[inline]
    pub fn packed_len(&self, rows: usize, cols: usize) -> usize {
        rows * self.padded(cols).next_multiple_of(self.width.min(self.padded(cols)).max(1))
    }

    /// Lays out panels of this many rows of operands and columns, for [`Self::fill`] to fill.
    ///
    /// # Safety
    /// `buffer` has [`Self::packed_len`] elements.
    pub unsafe fn panels(&self, [rows, cols]: [usize; 2], buffer: *mut O) -> Right<O> {
        let pitch = self.width.min(self.padded(cols));
        if self.padded(cols) > cols {
            // The spare lanes reach no result, but stale bits in them could be slow subnormals.
            let last = (cols - 1) / pitch * pitch * rows;
            // SAFETY: the last panel is part of the buffer.
            unsafe { buffer.add(last).write_bytes(0, rows * pitch) };
        }
        self.packed([rows, cols], buffer)
    }

    /// The panels that [`Self::panels`] laid out.
    #[inline]
    pub fn packed(&self, [rows, cols]: [usize; 2], buffer: *mut O) -> Right<O> {
        let pitch = self.width.min(self.padded(cols));
        Right { start: buffer, row_step: pitch as isize, panel_step: (rows * pitch) as isize }
    }

    /// Copies `source`, as [`Self::copy`] does, to every `step`th row of `panels` from row `first`.
    ///
    /// # Safety
    /// As [`Self::copy_terms`], where [`Self::panels`] made room for those rows and columns.
    #[inline]
    pub unsafe fn fill(&self, panels: &Right<O>, source: &Matrix, first: usize, step: isize) {
        for (row, terms) in source.operand_rows::<O>() {
            let first = first.wrapping_add_signed(row as isize * step);
            // SAFETY: these are some of the caller's rows.
            unsafe { self.fill_terms(panels, &terms, first, step) }
        }
    }

    /// # Safety
    /// As [`Self::fill`].
    pub unsafe fn fill_terms(&self, panels: &Right<O>, source: &Terms, first: usize, step: isize) {
        let ([rows, cols], pitch) = (source.first.shape, panels.row_step);
        let is_streamed = source.first.is_row_major() && cols > self.width;
        let at_once = if is_streamed { FILLED_ROWS } else { rows.max(1) };
        for row in (0..rows).step_by(at_once) {
            let offset = (first as isize + row as isize * step) * pitch;
            let mut to = panels.start.cast_mut().wrapping_offset(offset);
            for col in (0..cols).step_by(self.width) {
                let first = source
                    .first
                    .part(row..rows.min(row + at_once), col..cols.min(col + self.width));
                // SAFETY: the part is in bounds, and its panel has room for it.
                unsafe { self.copy_terms(&Terms { first, ..*source }, to, pitch * step) };
                to = to.wrapping_offset(panels.panel_step);
            }
        }
    }

    /// Packs all of `source`.
    ///
    /// # Safety
    /// As [`Self::panels`] and [`Self::fill`].
    pub unsafe fn pack(&self, source: &Matrix, buffer: *mut O) -> Right<O> {
        // SAFETY: the caller makes the same promises.
        unsafe {
            let panels = self.panels([O::steps(source.shape[0]), source.shape[1]], buffer);
            self.fill(&panels, source, 0, 1);
            panels
        }
    }

    /// `source` as it lies, if the microkernel can read it so.
    #[inline]
    pub fn in_place(&self, source: &Matrix) -> Option<Right<O>> {
        let whole = self.padded(source.shape[1]) == source.shape[1];
        let is_operands = source.dtype == O::TERM && O::TERMS == 1;
        (is_operands && source.is_row_major() && whole).then_some(Right {
            start: source.start as *const O,
            row_step: source.strides[0],
            panel_step: self.width as isize,
        })
    }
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

pub(super) unsafe fn floats<V: Vector>(source: &Terms, to: *mut f32, pitch: isize) {
    // SAFETY: the caller makes the promises of `Microkernels::copy`.
    unsafe { with_float!(source.first.dtype, F => widen::<V, F>(&source.first, to, pitch)) }
}

unsafe fn widen<V: Vector, F: Float>(source: &Matrix, to: *mut f32, pitch: isize) {
    let mut source = *source;
    if source.is_row_major() {
        source.strides[1] = 1;
    }
    // SAFETY: the caller makes the promises of `Microkernels::copy`.
    vectorized!(V, unsafe {
        if source.strides[1] == 1 && source.has_long_rows(pitch) {
            by_rows::<V, F>(&source, Widen, to, pitch);
        } else if source.strides[0] == 1 && source.is_worth_transposing() {
            by_squares::<V, F>(&source, Widen, to, pitch);
        } else {
            one_by_one(&source, to, pitch, |at: *const F| (*at).widen());
        }
    })
}

/// Copies operands that `load` can read along each row.
///
/// # Safety
/// As [`Microkernels::copy_terms`].
#[inline(always)]
pub(super) unsafe fn by_rows<V: Vector, F>(
    source: &Matrix,
    load: impl Load<F>,
    to: *mut f32,
    pitch: isize,
) {
    let [mut rows, mut cols] = source.shape;
    let stride = source.strides[1] as usize;
    if source.is_one_run(pitch) {
        (rows, cols) = (1, rows * cols);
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
/// As [`Microkernels::copy_terms`].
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
            // SAFETY: the caller has room for `rows` rows of `cols`.
            unsafe { f32::store_up_to(vector, to.offset(row as isize * to_step), cols) };
        }
    }
}

/// Copies one operand at a time. `read` is given the address of its first term.
///
/// # Safety
/// As [`Microkernels::copy_terms`].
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
        // SAFETY: the caller has room for each element of the source.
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

/// Packs without vectors.
pub(super) unsafe fn each<F: Copy + Into<T>, T>(source: &Terms, to: *mut T, pitch: isize) {
    // SAFETY: the caller makes the promises of `Microkernels::copy`.
    unsafe { one_by_one(&source.first, to, pitch, |at: *const F| (*at).into()) }
}

pub(super) unsafe fn integers(source: &Terms, to: *mut i64, pitch: isize) {
    let pack = match Stored::of(source.first.dtype) {
        Stored::U8 => each::<u8, i64>,
        Stored::I32 => each::<i32, i64>,
        Stored::I64 => each::<i64, i64>,
        Stored::Bool | Stored::F16 | Stored::BF16 | Stored::F32 | Stored::F64 => {
            unreachable!("only these are computed in i64")
        }
    };
    // SAFETY: the caller makes the promises of `Microkernels::copy`.
    unsafe { pack(source, to, pitch) }
}
