//! Copies part of a matrix, of any dtype and strides, into the form that the microkernel reads.

use core::ops::Range;

use rushlight_kernel::{Buffer, DType, Spec, Stored};

use super::{Kernels, Right, Sum};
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
    pub fn with_rows(self, (offset, stride, count): (isize, isize, usize)) -> Self {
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

    #[inline(always)]
    pub fn at<T>(&self, row: usize, col: usize) -> *const T {
        let by = row as isize * self.strides[0] + col as isize * self.strides[1];
        (self.start as *const T).wrapping_offset(by)
    }
}

/// The type of [`Kernels::copy`].
pub(super) type Pack<T> = unsafe fn(&Matrix, *mut T, isize);

impl<T: Sum> Kernels<T> {
    /// The length of a row of `cols` elements, in whole vectors.
    #[inline]
    pub fn padded(&self, cols: usize) -> usize {
        (cols + self.lanes - 1) & !(self.lanes - 1)
    }

    /// Widens `source` into rows that are `pitch` apart. Nothing is written between them.
    ///
    /// # Safety
    /// `source` is in bounds, its dtype widens to `T`, and `to` has room.
    #[inline]
    pub unsafe fn copy(&self, source: &Matrix, to: *mut T, pitch: isize) {
        // SAFETY: the caller makes the same promise.
        unsafe { (self.pack)(source, to, pitch) }
    }

    /// The elements that [`Self::panels`] needs.
    #[inline]
    pub fn room(&self, rows: usize, cols: usize) -> usize {
        rows * self.padded(cols).next_multiple_of(self.width.min(self.padded(cols)).max(1))
    }

    /// Lays out panels of this many rows and columns at `room`, for [`Self::fill`] to fill.
    ///
    /// # Safety
    /// `room` has [`Self::room`] elements.
    pub unsafe fn panels(&self, [rows, cols]: [usize; 2], room: *mut T) -> Right<T> {
        let pitch = self.width.min(self.padded(cols));
        if self.padded(cols) > cols {
            // The spare lanes reach no result, but stale bits in them could be slow subnormals.
            let last = (cols - 1) / pitch * pitch * rows;
            // SAFETY: the last panel is part of the room.
            unsafe { room.add(last).write_bytes(0, rows * pitch) };
        }
        self.packed([rows, cols], room)
    }

    /// The panels that [`Self::panels`] laid out.
    #[inline]
    pub fn packed(&self, [rows, cols]: [usize; 2], room: *mut T) -> Right<T> {
        let pitch = self.width.min(self.padded(cols));
        Right { start: room, row_step: pitch as isize, panel_step: (rows * pitch) as isize }
    }

    /// Copies the rows of `source` to every `step`th row of `panels`, from row `first`.
    ///
    /// # Safety
    /// As [`Self::copy`], where [`Self::panels`] made room for those rows and columns.
    pub unsafe fn fill(&self, panels: &Right<T>, source: &Matrix, first: usize, step: isize) {
        let ([rows, cols], pitch) = (source.shape, panels.row_step);
        // A few rows at a time go across all panels, so that the source is read in order.
        let band = if source.is_row_major() && cols > self.width { 8 } else { rows.max(1) };
        for row in (0..rows).step_by(band) {
            let mut to = panels
                .start
                .cast_mut()
                .wrapping_offset((first as isize + row as isize * step) * pitch);
            for col in (0..cols).step_by(self.width) {
                let part = source.part(row..rows.min(row + band), col..cols.min(col + self.width));
                // SAFETY: the part is in bounds, and its panel has room for it.
                unsafe { self.copy(&part, to, pitch * step) };
                to = to.wrapping_offset(panels.panel_step);
            }
        }
    }

    /// Packs all of `source`.
    ///
    /// # Safety
    /// As [`Self::panels`] and [`Self::fill`].
    pub unsafe fn pack(&self, source: &Matrix, room: *mut T) -> Right<T> {
        // SAFETY: the caller makes the same promises.
        unsafe {
            let panels = self.panels(source.shape, room);
            self.fill(&panels, source, 0, 1);
            panels
        }
    }

    /// `source` as it lies, if the microkernel can read it so.
    #[inline]
    pub fn in_place(&self, source: &Matrix) -> Option<Right<T>> {
        let whole = self.padded(source.shape[1]) == source.shape[1];
        (source.dtype == T::DTYPE && source.is_row_major() && whole).then_some(Right {
            start: source.start as *const T,
            row_step: source.strides[0],
            panel_step: self.width as isize,
        })
    }
}

pub(super) unsafe fn floats<V: Vector>(source: &Matrix, to: *mut f32, pitch: isize) {
    // SAFETY: the caller makes the promises of `Kernels::copy`.
    unsafe { with_float!(source.dtype, F => widen::<V, F>(source, to, pitch)) }
}

unsafe fn widen<V: Vector, F: Float>(source: &Matrix, to: *mut f32, pitch: isize) {
    let (mut source, [mut rows, mut cols]) = (*source, source.shape);
    if source.is_row_major() && source.strides[0] == cols as isize && pitch == cols as isize {
        (rows, cols, source.strides[1]) = (1, rows * cols, 1);
    }
    // SAFETY: each load and store stops at the edge of the matrix.
    vectorized!(V, unsafe {
        if source.strides[1] == 1 {
            let whole = cols - cols % V::LANES;
            for row in 0..rows {
                let (from, to) = (source.at::<F>(row, 0), to.offset(row as isize * pitch));
                for col in (0..whole).step_by(V::LANES) {
                    F::load::<V>(from.add(col)).store(to.add(col));
                }
                if whole < cols {
                    let rest = F::load_first::<V>(from.add(whole), cols - whole);
                    rest.store_first(to.add(whole), cols - whole);
                }
            }
        } else if source.strides[0] == 1 && rows > 2 && cols > 2 {
            for col in (0..cols).step_by(V::LANES) {
                for row in (0..rows).step_by(V::LANES) {
                    let (from, to) =
                        (source.at::<F>(row, col), to.offset(row as isize * pitch).add(col));
                    let steps = (source.strides[1], pitch);
                    match [rows - row, cols - col] {
                        rest if rest[0].min(rest[1]) < V::LANES => {
                            turn::<V, F>(from, to, steps, rest)
                        }
                        _ => turn::<V, F>(from, to, steps, [V::LANES; 2]),
                    }
                }
            }
        } else {
            each(&source, to, pitch, F::widen);
        }
    })
}

/// Transposes a square of vectors, or as much of one as gives `rows` and `cols`.
#[inline(always)]
unsafe fn turn<V: Vector, F: Float>(
    from: *const F,
    to: *mut f32,
    (from_step, to_step): (isize, isize),
    [rows, cols]: [usize; 2],
) {
    let mut square = [V::zero(); MAX_LANES];
    for (col, vector) in square[..V::LANES].iter_mut().enumerate() {
        // SAFETY: the caller's columns each have `rows` elements. Spare vectors repeat the last.
        *vector =
            unsafe { F::load_up_to(from.offset(col.min(cols - 1) as isize * from_step), rows) };
    }
    V::transpose(&mut square);
    for (row, &vector) in square[..V::LANES].iter().enumerate() {
        if row < rows {
            // SAFETY: the caller has room for `rows` rows of `cols`.
            unsafe { f32::store_up_to(vector, to.offset(row as isize * to_step), cols) };
        }
    }
}

/// Copies one element at a time.
#[inline(always)]
unsafe fn each<S: Copy, T>(source: &Matrix, to: *mut T, pitch: isize, widen: impl Fn(S) -> T) {
    for row in 0..source.shape[0] {
        for col in 0..source.shape[1] {
            // SAFETY: the caller makes the promises of `Kernels::copy`.
            unsafe { to.offset(row as isize * pitch).add(col).write(widen(*source.at(row, col))) };
        }
    }
}

/// The sums that are packed without vectors.
pub(super) trait Wide: Sized {
    /// # Safety
    /// As [`Kernels::copy`].
    unsafe fn pack(source: &Matrix, to: *mut Self, pitch: isize);
}

impl Wide for f64 {
    unsafe fn pack(source: &Matrix, to: *mut f64, pitch: isize) {
        // SAFETY: the caller makes the same promise.
        unsafe { each(source, to, pitch, |value: f64| value) }
    }
}

impl Wide for i64 {
    unsafe fn pack(source: &Matrix, to: *mut i64, pitch: isize) {
        // SAFETY: the caller makes the same promise.
        unsafe {
            match Stored::of(source.dtype) {
                Stored::U8 => each(source, to, pitch, |value: u8| value.into()),
                Stored::I32 => each(source, to, pitch, |value: i32| value.into()),
                Stored::I64 => each(source, to, pitch, |value: i64| value),
                Stored::Bool | Stored::F16 | Stored::BF16 | Stored::F32 | Stored::F64 => {
                    unreachable!("only these are computed in i64")
                }
            }
        }
    }
}
