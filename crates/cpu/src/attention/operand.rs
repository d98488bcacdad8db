//! Attention's operands as a matrix for each head, of any dtype and strides.

use core::ops::Range;

use rushlight_kernel::{Buffer, DType, Spec};

use super::BLOCK_KEYS;
use crate::matmul::{Axis, Matrix, Prefetcher, RowRun};

/// The layout of an operand `[batch, heads, positions]`, perhaps with columns.
pub(super) struct HeadLayout {
    heads: Axis,
    head_count: usize,
    rows: Axis,
    row_count: usize,
    /// The first row, in a buffer at address 0.
    row: Matrix,
}

impl HeadLayout {
    pub fn new(spec: &Spec, key_heads: usize) -> Self {
        let shape = &spec.layout.shape;
        let strides = &spec.layout.strides;
        let group = shape[1] / key_heads;
        let heads = [(shape[0], strides[0]), (key_heads, strides[1] * group as isize)];
        let rows = [(shape[2], strides[2]), (group, strides[1])];
        let columns = shape.get(3).copied().unwrap_or(1);
        Self {
            heads: Axis::new(heads.into_iter()),
            head_count: shape[0] * key_heads,
            rows: Axis::new(rows.into_iter()),
            row_count: shape[2] * group,
            row: Matrix::new(spec, [2, shape.len() - 1]).part(0..1, 0..columns),
        }
    }

    /// # Safety
    /// The buffer fits the spec that this was made from, and no part of it is written while it is
    /// being read.
    pub unsafe fn within<'a>(&'a self, buffer: &'a Buffer) -> Heads<'a> {
        // SAFETY: the caller makes the same promise, and a handle is an address.
        unsafe { self.at(buffer.handle()) }
    }

    /// # Safety
    /// As [`Self::within`], of the memory at `address`, for as long as the result is used.
    pub unsafe fn at(&self, address: usize) -> Heads<'_> {
        let row = Matrix { start: self.row.start.wrapping_add(address), ..self.row };
        Heads { layout: self, row }
    }
}

/// All the heads of an operand, in memory.
#[derive(Clone, Copy)]
pub(super) struct Heads<'a> {
    layout: &'a HeadLayout,
    row: Matrix,
}

impl<'a> Heads<'a> {
    pub fn head(self, number: usize) -> Head<'a> {
        assert!(number < self.layout.head_count);
        Head { layout: self.layout, row: self.row.moved(self.layout.heads.offset(number)) }
    }
}

/// One head of an operand. Each matrix that it gives is in bounds.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    layout: &'a HeadLayout,
    row: Matrix,
}

impl Head<'_> {
    pub fn width(&self) -> usize {
        self.row.shape[1]
    }

    pub fn columns(self, columns: &Range<usize>) -> Self {
        assert!(columns.start <= columns.end && columns.end <= self.width());
        Self { row: self.row.part(0..1, columns.clone()), ..self }
    }

    #[inline]
    pub fn row(&self, row: usize) -> Matrix {
        assert!(row < self.layout.row_count);
        self.row.moved(self.layout.rows.offset(row))
    }

    /// Rows that are evenly spaced, as those of keys and values are.
    pub fn matrix(&self, rows: &Range<usize>) -> Matrix {
        assert!(rows.end <= self.layout.row_count);
        let stride = self.layout.rows.stride().expect("evenly spaced rows");
        self.row.with_rows(RowRun {
            offset: self.layout.rows.offset(rows.start),
            stride,
            count: rows.len(),
        })
    }

    /// Any rows, as a matrix for each evenly spaced run of them.
    pub fn runs(&self, rows: &Range<usize>) -> impl Iterator<Item = Matrix> {
        assert!(rows.end <= self.layout.row_count);
        self.layout.rows.runs(rows.clone()).map(|run| self.row.with_rows(run))
    }

    /// Lists up to a block of rows for prefetching.
    pub fn prefetch(&self, rows: &Range<usize>, prefetcher: &mut Prefetcher) {
        if self.layout.rows.stride().is_some() {
            prefetcher.push(self.matrix(&(rows.start..rows.end.min(rows.start + BLOCK_KEYS))));
        }
    }

    /// The one element of a head of i64.
    pub fn integer(&self) -> i64 {
        assert_eq!(self.row.dtype, DType::I64);
        // SAFETY: the row is in bounds, and of this type.
        unsafe { *self.row(0).at(0, 0) }
    }

    /// The one element in a row of f32.
    #[inline]
    pub fn statistic(&self, row: usize) -> f32 {
        assert_eq!(self.row.dtype, DType::F32);
        // SAFETY: the row is in bounds, and of this type.
        unsafe { *self.row(row).at(0, 0) }
    }

    /// Lends a row of adjacent f32 to `write`.
    ///
    /// # Safety
    /// The operand is an output, the row is initialised, and nothing else is using it.
    #[inline]
    pub unsafe fn update(&self, row: usize, write: impl FnOnce(&mut [f32])) {
        assert!(self.row.dtype == DType::F32 && self.row.is_row_major());
        let start = self.row(row).start as *mut f32;
        // SAFETY: the row is in bounds, and the caller vouches for the rest.
        write(unsafe { core::slice::from_raw_parts_mut(start, self.width()) });
    }

    /// Sets each element in a row of adjacent f32.
    ///
    /// # Safety
    /// The operand is an output, and nothing else is using the row.
    #[inline]
    pub unsafe fn fill(&self, row: usize, value: f32) {
        assert!(self.row.dtype == DType::F32 && self.row.is_row_major());
        let start = self.row(row).start as *mut f32;
        for column in 0..self.width() {
            // SAFETY: the element is in bounds, and the caller vouches for the rest.
            unsafe { start.add(column).write(value) };
        }
    }
}
