//! Matrices in memory, of any dtype and strides. These only do arithmetic on addresses.

use core::ops::Range;

use rushlight_kernel::{Buffer, DType, Spec};

use super::{Axis, Operand, RowRun};

/// A matrix in memory.
#[derive(Clone, Copy, PartialEq)]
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

    /// The same columns, in other rows.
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
        Self { shape: [rows.len(), cols.len()], ..self.moved(self.offset(rows.start, cols.start)) }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        let [rows, cols] = self.shape;
        let [down, across] = self.strides;
        Self { shape: [cols, rows], strides: [across, down], ..self }
    }

    /// Whether each row's elements are adjacent.
    #[inline]
    pub fn is_row_major(&self) -> bool {
        self.strides[1] == 1 || self.shape[1] <= 1
    }

    #[inline(always)]
    pub fn at<T>(&self, row: usize, col: usize) -> *const T {
        (self.start as *const T).wrapping_offset(self.offset(row, col))
    }

    #[inline(always)]
    fn offset(&self, row: usize, col: usize) -> isize {
        row as isize * self.strides[0] + col as isize * self.strides[1]
    }

    /// The rows as terms of `O`s: first those that fill their operands, and then any odd one out.
    /// With each comes the number of its first row of operands.
    #[inline]
    pub fn operand_rows<O: Operand>(self) -> impl Iterator<Item = (usize, Terms)> {
        let [rows, cols] = self.shape;
        let stride = self.strides[0];
        let count = rows / O::TERMS;
        let first = self.with_rows(RowRun { offset: 0, stride: stride * O::TERMS as isize, count });
        let full = Terms { first, second: Some(stride) };
        let odd = Terms::from(self.part(count * O::TERMS..rows, 0..cols));
        // Operands of one term leave no odd row, and saying so spares them the test.
        let parts = [(0, full), (count, odd)].into_iter().take(O::TERMS);
        parts.filter(|(_, terms)| terms.first.shape[0] > 0)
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

/// The matrices in the last two dimensions of an operand.
pub(super) struct MatrixBatch {
    pub batch: Axis,
    /// The first matrix, in a buffer at address 0.
    pub matrix: Matrix,
}

impl MatrixBatch {
    pub fn new(spec: &Spec) -> Self {
        let batch_dims = spec.layout.rank() - 2;
        Self {
            batch: Axis::of(&spec.layout, 0..batch_dims),
            matrix: Matrix::new(spec, [batch_dims, batch_dims + 1]),
        }
    }

    pub fn transposed(self) -> Self {
        Self { matrix: self.matrix.transposed(), ..self }
    }

    /// Whether all are the same matrix.
    pub fn is_broadcast(&self) -> bool {
        self.batch.stride() == Some(0)
    }

    #[inline]
    pub fn get(&self, buffer: &Buffer, number: usize) -> Matrix {
        self.matrix.within(buffer).moved(self.batch.offset(number))
    }
}
