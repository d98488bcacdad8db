//! Borrowed matrices. They hold all the `unsafe` of splitting one into parts, and follow the rules
//! of `&[T]` and `&mut [T]`.

use core::marker::PhantomData;
use core::ops::Range;
use core::slice;

use super::{LEAF, Real, Solver};
use crate::matmul::{Matrix, Sum};
use crate::pool;
use crate::routine::{Input, Output};

/// Copying an element takes about as long as this many multiply-adds of the microkernel.
const COPY_COST: usize = 16;
/// Rows that are copied at once. When transposing, this many stay in the cache.
const COPIED_ROWS: usize = 4 * LEAF;

/// A matrix to read, of any strides.
#[derive(Clone, Copy)]
pub(super) struct View<'a, T> {
    start: *const T,
    pub rows: usize,
    pub columns: usize,
    strides: [usize; 2],
    borrow: PhantomData<&'a T>,
}

/// A matrix to write, whose rows are slices.
pub(super) struct Block<'a, T> {
    start: *mut T,
    pub rows: usize,
    pub columns: usize,
    pitch: usize,
    borrow: PhantomData<&'a mut T>,
}

// SAFETY: it is a shared borrow.
unsafe impl<T: Sync> Send for View<'_, T> {}
// SAFETY: it is a shared borrow.
unsafe impl<T: Sync> Sync for View<'_, T> {}
// SAFETY: it is a unique borrow.
unsafe impl<T: Send> Send for Block<'_, T> {}

/// An input of matrices.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a, T> {
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
    values: &'a [T],
    strides: [usize; 3],
}

impl<'a, T: Real> Batch<'a, T> {
    pub fn new(input: Input<'a>) -> Self {
        let &[count, rows, columns] = input.shape() else { unreachable!("a batch has rank 3") };
        let strides = [0, 1, 2].map(|dim| input.stride(dim));
        Self { count, rows, columns, values: input.values(), strides }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> View<'a, T> {
        assert!(index < self.count);
        let [apart, down, across] = self.strides;
        View {
            start: self.values.as_ptr().wrapping_add(index * apart),
            rows: self.rows,
            columns: self.columns,
            strides: [down, across],
            borrow: PhantomData,
        }
    }

    /// [`get`](Self::get), with a `side` that the compiler may know.
    #[inline(always)]
    pub fn square(&self, index: usize, side: usize) -> View<'a, T> {
        self.get(index).part(0..side, 0..side)
    }
}

impl<'a, T: Real> View<'a, T> {
    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> T {
        assert!(row < self.rows && column < self.columns);
        // SAFETY: it is one of the borrowed elements.
        unsafe { *self.start.add(row * self.strides[0] + column * self.strides[1]) }
    }

    #[inline(always)]
    pub fn is_row_major(&self) -> bool {
        self.strides[1] == 1 || self.columns <= 1
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [T] {
        assert!(row < self.rows && self.is_row_major());
        // SAFETY: these are borrowed elements.
        unsafe {
            slice::from_raw_parts(self.start.wrapping_add(row * self.strides[0]), self.columns)
        }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        let [down, across] = self.strides;
        Self { rows: self.columns, columns: self.rows, strides: [across, down], ..self }
    }

    #[inline(always)]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let offset = rows.start * self.strides[0] + columns.start * self.strides[1];
        let start = self.start.wrapping_add(offset);
        Self { start, rows: rows.len(), columns: columns.len(), ..self }
    }

    /// As the matmul's kernels take it.
    pub fn raw(&self) -> Matrix {
        Matrix {
            start: self.start as usize,
            dtype: <T as Sum>::DTYPE,
            shape: [self.rows, self.columns],
            strides: self.strides.map(|stride| stride as isize),
        }
    }
}

impl<'a, T: Real> Block<'a, T> {
    /// The next matrix of `output`, as zeros.
    #[inline(always)]
    pub fn zeros(output: &mut Output<'a>, rows: usize, columns: usize) -> Self {
        let start = output.take::<T>(rows * columns).as_mut_ptr();
        Self { start, rows, columns, pitch: columns, borrow: PhantomData }
    }

    /// The next matrix of `output`, as a copy of `source` that a plain loop makes.
    #[inline(always)]
    pub fn small_copy(output: &mut Output<'a>, source: View<T>) -> Self {
        let View { rows, columns, .. } = source;
        // SAFETY: the loops write every element, and no other.
        unsafe {
            let start = output.take_uninit::<T>(rows * columns);
            for row in 0..rows {
                for column in 0..columns {
                    start.add(row * columns + column).write(source.at(row, column));
                }
            }
            Self { start, rows, columns, pitch: columns, borrow: PhantomData }
        }
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_, T> {
        let Self { start, rows, columns, pitch, .. } = *self;
        View { start, rows, columns, strides: [pitch, 1], borrow: PhantomData }
    }

    #[inline(always)]
    pub fn part(&mut self, rows: Range<usize>, columns: Range<usize>) -> Block<'_, T> {
        let View { start, rows, columns, .. } = self.view().part(rows, columns);
        Block { start: start.cast_mut(), rows, columns, pitch: self.pitch, borrow: PhantomData }
    }

    /// All of it, for a shorter time.
    #[inline(always)]
    pub fn lend(&mut self) -> Block<'_, T> {
        self.part(0..self.rows, 0..self.columns)
    }

    #[inline(always)]
    pub fn split_rows(self, at: usize) -> (Self, Self) {
        assert!(at <= self.rows);
        let start = self.start.wrapping_add(at * self.pitch);
        (Self { rows: at, ..self }, Self { start, rows: self.rows - at, ..self })
    }

    #[inline(always)]
    pub fn split_columns(self, at: usize) -> (Self, Self) {
        assert!(at <= self.columns);
        let start = self.start.wrapping_add(at);
        (Self { columns: at, ..self }, Self { start, columns: self.columns - at, ..self })
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.rows);
        // SAFETY: these elements are borrowed uniquely.
        unsafe {
            slice::from_raw_parts_mut(self.start.wrapping_add(row * self.pitch), self.columns)
        }
    }

    /// Two different rows.
    #[inline(always)]
    pub fn two_rows(&mut self, first: usize, second: usize) -> (&mut [T], &mut [T]) {
        assert!(first < self.rows && second < self.rows && first != second);
        // SAFETY: these elements are borrowed uniquely, and rows do not overlap.
        let row = |row: usize| unsafe {
            slice::from_raw_parts_mut(self.start.wrapping_add(row * self.pitch), self.columns)
        };
        (row(first), row(second))
    }

    #[inline(always)]
    pub fn swap_rows(&mut self, first: usize, second: usize) {
        if first != second {
            let (first, second) = self.two_rows(first, second);
            first.iter_mut().zip(second).for_each(|(a, b)| core::mem::swap(a, b));
        }
    }

    /// The first element, and the distance between rows.
    pub fn raw(&mut self) -> (*mut T, isize) {
        (self.start, self.pitch as isize)
    }
}

impl<T: Real> Solver<T> {
    /// The next matrix of `output`, as a copy of `source`.
    pub(super) fn copy<'a>(&self, output: &mut Output<'a>, source: View<T>) -> Block<'a, T> {
        let View { rows, columns, .. } = source;
        if rows * columns <= LEAF {
            return Block::small_copy(output, source);
        }
        // SAFETY: `assign` writes every element, and reads none.
        let start = unsafe { output.take_uninit::<T>(rows * columns) };
        let mut block = Block { start, rows, columns, pitch: columns, borrow: PhantomData };
        self.assign(block.lend(), source);
        block
    }

    /// Copies `source` to a `target` of its shape.
    pub(super) fn assign(&self, mut target: Block<T>, source: View<T>) {
        let View { rows, columns, .. } = source;
        assert!(target.rows == rows && target.columns == columns);
        let (start, pitch) = target.raw();
        let address = start as usize;
        let copy = |rows: Range<usize>, columns: Range<usize>| {
            let offset = rows.start * pitch as usize + columns.start;
            let to = (address as *mut T).wrapping_add(offset);
            // SAFETY: the parts have one shape, and each call below has a part of its own.
            unsafe { self.kernels.copy(&source.part(rows, columns).raw(), to, pitch) }
        };
        let threads = self.threads_for(rows * columns * COPY_COST);
        pool::run(threads, |thread| {
            if rows < COPIED_ROWS * threads {
                return copy(0..rows, pool::split(columns, threads, thread));
            }
            for block in pool::split(rows.div_ceil(COPIED_ROWS), threads, thread) {
                copy(block * COPIED_ROWS..rows.min((block + 1) * COPIED_ROWS), 0..columns);
            }
        });
    }
}
