//! Packing: copies a block of a matrix into the form that the microkernel reads. A right side
//! becomes panels, each one tile wide and with its rows adjacent, so that it is read as one stream.

use super::{Matrix, Microkernels, Operand, Right, Sum, Terms};

/// The rows of a row-major source that go across all panels at once: few enough streams for the
/// processor to prefetch.
const ROWS_PER_PASS: usize = 8;

impl<O: Operand, T: Sum> Microkernels<O, T> {
    /// Packs all of `source` as a right side.
    ///
    /// # Safety
    /// As [`Self::panels`] and [`Self::fill`].
    pub unsafe fn pack(&self, source: &Matrix, buffer: *mut O) -> Right<O> {
        let [depth, cols] = source.shape;
        // SAFETY: the caller makes the same promise.
        let panels = unsafe { self.panels([O::steps(depth), cols], buffer) };
        // SAFETY: the panels were laid out for the source.
        unsafe { self.fill(&panels, source, 0, 1) };
        panels
    }

    /// `source` as a right side where it lies, if the microkernel can read it so.
    #[inline]
    pub fn in_place(&self, source: &Matrix) -> Option<Right<O>> {
        let is_whole_vectors = self.padded(source.shape[1]) == source.shape[1];
        (O::can_read_in_place(source) && is_whole_vectors).then_some(Right {
            start: source.start as *const O,
            row_step: source.strides[0],
            panel_step: self.width as isize,
        })
    }

    /// The length of a row of `cols` elements, in whole vectors.
    #[inline]
    pub fn padded(&self, cols: usize) -> usize {
        (cols + self.lanes - 1) & !(self.lanes - 1)
    }

    /// The length of a panel's rows. A narrow matrix has one narrow panel.
    #[inline]
    fn panel_pitch(&self, cols: usize) -> usize {
        self.width.min(self.padded(cols))
    }

    /// The operands in the panels of this many rows of operands and columns.
    #[inline]
    pub fn packed_len(&self, rows: usize, cols: usize) -> usize {
        rows * self.padded(cols).next_multiple_of(self.panel_pitch(cols).max(1))
    }

    /// Lays out panels of this many rows of operands and columns, for [`Self::fill`] to fill.
    ///
    /// # Safety
    /// `buffer` has [`Self::packed_len`] elements.
    pub unsafe fn panels(&self, [rows, cols]: [usize; 2], buffer: *mut O) -> Right<O> {
        if self.padded(cols) > cols {
            // The spare lanes reach no result, but stale bits in them could be slow subnormals.
            let pitch = self.panel_pitch(cols);
            let last_panel = (cols - 1) / pitch;
            // SAFETY: the last panel is part of the buffer.
            unsafe { buffer.add(last_panel * rows * pitch).write_bytes(0, rows * pitch) };
        }
        self.packed([rows, cols], buffer)
    }

    /// The panels that [`Self::panels`] laid out.
    #[inline]
    pub fn packed(&self, [rows, cols]: [usize; 2], buffer: *mut O) -> Right<O> {
        let pitch = self.panel_pitch(cols);
        Right { start: buffer, row_step: pitch as isize, panel_step: (rows * pitch) as isize }
    }

    /// Copies `source`, as [`Self::copy`] does, to every `step`th row of `panels` from row `first`.
    ///
    /// # Safety
    /// As [`Self::copy_terms`], where [`Self::panels`] laid out those rows and columns.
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
        let [rows, cols] = source.first.shape;
        let rows_cross_panels = source.first.is_row_major() && cols > self.width;
        let rows_per_pass = if rows_cross_panels { ROWS_PER_PASS } else { rows.max(1) };
        for row in (0..rows).step_by(rows_per_pass) {
            let pass = row..rows.min(row + rows_per_pass);
            let mut panel = panels.skip_rows(first.wrapping_add_signed(row as isize * step));
            for col in (0..cols).step_by(self.width) {
                let part = source.first.part(pass.clone(), col..cols.min(col + self.width));
                let terms = Terms { first: part, ..*source };
                // SAFETY: the part is in bounds, and its panel has these rows.
                unsafe { self.copy_terms(&terms, panel.start.cast_mut(), panel.row_step * step) };
                panel = panel.skip_panels(1);
            }
        }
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

    /// Converts `source` into rows of operands that are `pitch` apart, and writes nothing between.
    ///
    /// # Safety
    /// `source` is in bounds, its dtype converts to the operands', and `to` has its rows and columns.
    #[inline]
    pub unsafe fn copy_terms(&self, source: &Terms, to: *mut O, pitch: isize) {
        // SAFETY: the caller makes the same promise.
        unsafe { (self.copy_operands)(source, to, pitch) }
    }
}
