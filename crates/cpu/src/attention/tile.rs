//! Tiles: the matrices of f32 in which a task holds its queries, scores and sums.

use core::ops::Range;

use super::Head;
use super::product::LeftFactor;
use crate::matmul::{Microkernels, ScratchMatrix};
use crate::simd::{MAX_LANES, Vector};

/// Rows of at least this many columns are an odd number of cache lines apart. At 8 lines apart, a
/// column would fall into just 8 of an L1 cache's 64 sets.
const LONG_ROW: usize = 8 * MAX_LANES;

/// The distance between a tile's rows.
#[inline]
pub(super) fn pitch(columns: usize) -> usize {
    let mut lines = columns.div_ceil(MAX_LANES);
    if columns >= LONG_ROW {
        lines |= 1;
    }
    lines * MAX_LANES
}

/// A row-major matrix, whose rows are padded to whole vectors.
pub(super) struct Tile<'a> {
    /// Has `rows * pitch` elements.
    values: &'a mut [f32],
    rows: usize,
    columns: usize,
    pitch: usize,
}

impl<'a> Tile<'a> {
    /// A tile whose rows are [`pitch`] apart.
    #[inline]
    pub fn new(values: &'a mut [f32], [rows, columns]: [usize; 2]) -> Self {
        let pitch = pitch(columns);
        Self { values: &mut values[..rows * pitch], rows, columns, pitch }
    }

    /// A tile of one row. `values` must hold its padding too.
    pub fn of_row(values: &'a mut [f32], columns: usize) -> Self {
        let pitch = columns.next_multiple_of(MAX_LANES);
        Self { values: &mut values[..pitch], rows: 1, columns, pitch }
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The first `columns` of some rows.
    #[inline]
    pub fn part(&mut self, rows: Range<usize>, columns: usize) -> Tile<'_> {
        assert!(columns <= self.columns);
        let values = &mut self.values[rows.start * self.pitch..rows.end * self.pitch];
        Tile { values, rows: rows.len(), columns, pitch: self.pitch }
    }

    #[inline]
    pub fn whole_rows(&mut self, rows: Range<usize>) -> Tile<'_> {
        self.part(rows, self.columns)
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.pitch..][..self.columns]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.pitch..][..self.columns]
    }

    /// A row, up to the end of its last vector.
    #[inline(always)]
    pub fn padded_row<V: Vector>(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.pitch..][..self.columns.next_multiple_of(V::LANES)]
    }

    /// All its elements, with the padding.
    pub fn values_mut(&mut self) -> &mut [f32] {
        self.values
    }

    pub fn clear(&mut self) {
        self.values.fill(0.0);
    }

    /// Becomes some rows of a head, widened.
    pub fn load(&mut self, kernels: &Microkernels<f32>, from: Head, rows: &Range<usize>) {
        assert!(rows.len() == self.rows && from.width() == self.columns);
        let mut to = self.as_scratch();
        for run in from.runs(rows) {
            // SAFETY: a head's matrices are in bounds, and this has a row for each of theirs.
            unsafe { kernels.copy(&run, to.start, to.pitch as isize) };
            to = to.skip_rows(run.shape[0]);
        }
    }

    pub fn as_scratch(&mut self) -> ScratchMatrix<f32> {
        ScratchMatrix { start: self.values.as_mut_ptr(), pitch: self.pitch }
    }

    pub fn as_left(&self) -> LeftFactor<'_> {
        LeftFactor::new(self.values, [self.rows, self.columns], self.pitch)
    }
}
