//! `target -= left · right` in place, which is the step that every factorisation repeats.

use alloc::vec::Vec;

use super::matrix::{Block, View};
use super::vector::{dot, subtract_scaled};
use super::{COLUMN_GROUP, Real, Solver};
use crate::matmul::{BLOCK_ROWS, Left, Prefetcher, Right, RowPointers, TILE_ROWS, Target};
use crate::routine::{Outcome, Workspace, for_each, vectorized};
use crate::scratch::Scratch;

/// The most depth of a packed block of the right side.
const MOST_BLOCK_DEPTH: usize = 384;
/// A packed block takes this many bytes for each byte across a tile: 384 KiB with AVX-512, whose
/// processors have the largest L2 caches.
const PACKED_PER_TILE_BYTE: usize = 1536;
const LEAST_PACKED_BYTES: usize = 192 << 10;
/// A target of more elements has probably left the L2 cache.
const L2_ELEMENTS: usize = 1 << 16;
/// Up to this many columns, products with each as a vector beat the microkernel.
const FEW_COLUMNS: usize = 2;
/// A multiply-add with a vector takes about as long as this many in the microkernel.
const VECTOR_COST: usize = 8;

struct Product<'a, T> {
    target: Block<'a, T>,
    left: View<'a, T>,
    right: View<'a, T>,
}

impl<T: Real> Product<'_, T> {
    /// Cuts it into a part for each thread, across whichever side is longer.
    fn split(self, threads: usize, parts: &mut Vec<Self>) {
        let Self { target, left, right } = self;
        let Block { rows, columns, .. } = target;
        let depth = left.columns;
        let early = threads / 2;
        let row = (rows * early / threads).next_multiple_of(TILE_ROWS);
        let column = (columns * early / threads + COLUMN_GROUP / 2) / COLUMN_GROUP * COLUMN_GROUP;
        let halves = if columns > rows && 0 < column && column < columns {
            let (first, second) = target.split_columns(column);
            [
                Self { target: first, left, right: right.part(0..depth, 0..column) },
                Self { target: second, left, right: right.part(0..depth, column..columns) },
            ]
        } else if 0 < row && row < rows {
            let (first, second) = target.split_rows(row);
            [
                Self { target: first, left: left.part(0..row, 0..depth), right },
                Self { target: second, left: left.part(row..rows, 0..depth), right },
            ]
        } else {
            return parts.push(Self { target, left, right });
        };
        for (half, threads) in halves.into_iter().zip([early, threads - early]) {
            half.split(threads, parts);
        }
    }
}

impl<T: Real> Solver<T> {
    pub(super) fn subtract_product<'a>(
        &self,
        target: Block<'a, T>,
        left: View<'a, T>,
        right: View<'a, T>,
    ) -> Outcome {
        let Block { rows, columns, .. } = target;
        let depth = left.columns;
        assert!(left.rows == rows && right.rows == depth && right.columns == columns);
        let work = (rows * columns).saturating_mul(depth);
        if work == 0 {
            return Ok(());
        }
        let has_lines = left.is_row_major() || left.transposed().is_row_major();
        let as_vectors = columns <= FEW_COLUMNS && has_lines;
        // A part of one row is row-major, whatever the whole is.
        let by_rows = left.is_row_major();
        let run = |product: Product<'a, T>| {
            if as_vectors { self.by_vectors(product, by_rows) } else { self.by_tiles(product) }
        };
        let product = Product { target, left, right };
        let threads = self.threads_for(if as_vectors { work * VECTOR_COST } else { work });
        if threads == 1 {
            return run(product);
        }
        let mut parts = Vec::with_capacity(threads);
        product.split(threads, &mut parts);
        for_each(parts, &run)
    }

    /// Packs the right side a block at a time, as the matmul does.
    fn by_tiles(&self, Product { mut target, left, right }: Product<T>) -> Outcome {
        let kernels = self.kernels;
        let depth = left.columns;
        let columns = target.columns;
        let block_depth = depth.div_ceil(depth.div_ceil(MOST_BLOCK_DEPTH));
        let cached =
            (PACKED_PER_TILE_BYTE * kernels.width).max(LEAST_PACKED_BYTES / size_of::<T>());
        let column_blocks = columns.div_ceil(cached / block_depth);
        let block_columns = columns.div_ceil(column_blocks).next_multiple_of(kernels.width);
        let right_len = kernels.packed_len(block_depth, block_columns);
        let left_len = if left.is_row_major() { 0 } else { BLOCK_ROWS * block_depth };
        let (_scratch, [right_buffer, left_buffer]) =
            Scratch::parts::<T, 2>([right_len, left_len])?;
        let rows = 0..target.rows;
        let cold = rows.len() * columns > L2_ELEMENTS;

        for column in (0..columns).step_by(block_columns) {
            let across = column..columns.min(column + block_columns);
            for start in (0..depth).step_by(block_depth) {
                let terms = start..depth.min(start + block_depth);
                let block = right.part(terms.clone(), across.clone()).raw();
                // SAFETY: the block is part of an operand, and the buffer holds the largest.
                let panels = unsafe { kernels.pack(&block, right_buffer) };
                let target = target.part(rows.clone(), across.clone());
                let left = left.part(rows.clone(), terms);
                // SAFETY: the panels have the terms of `left` and the columns of `target`.
                unsafe { self.subtract_panels(target, left, &panels, left_buffer, cold) };
            }
        }
        Ok(())
    }

    /// `target -= left · panels`, a block of rows at a time.
    ///
    /// # Safety
    /// The sizes agree. Unless `left` is row-major, `left_buffer` holds a block of its rows.
    unsafe fn subtract_panels(
        &self,
        mut target: Block<T>,
        left: View<T>,
        panels: &Right<T>,
        left_buffer: *mut T,
        cold: bool,
    ) {
        let View { rows, columns: depth, .. } = left;
        let columns = target.columns;
        let mut prefetcher = Prefetcher::new();
        for row in (0..rows).step_by(BLOCK_ROWS) {
            let down = row..rows.min(row + BLOCK_ROWS);
            prefetcher.clear();
            if cold {
                prefetcher
                    .push(left.part(down.end..rows.min(down.end + BLOCK_ROWS), 0..depth).raw());
            }
            let block = left.part(down.clone(), 0..depth).raw();
            let mut left_rows = RowPointers::new();
            let left_rows = if left.is_row_major() {
                left_rows.add(block.at(0, 0), block.strides[0], down.len())
            } else {
                // SAFETY: the block is part of an operand, and the caller vouches for the buffer.
                unsafe { self.kernels.copy(&block, left_buffer, depth as isize) };
                left_rows.add(left_buffer, depth as isize, down.len())
            };
            let (start, pitch) = target.part(down.clone(), 0..columns).raw();
            let mut target_rows = RowPointers::new();
            let plain = Target::plain(target_rows.add(start, pitch, down.len()), columns);
            let sums = Target { factor: Some(-T::ONE), accumulates: true, cold, ..plain };
            let left = Left::plain(left_rows, depth, 1);
            // SAFETY: both have these rows, and the caller vouches for the panels.
            unsafe { self.kernels.multiply(&left, panels, &sums, &mut prefetcher) };
        }
    }

    fn by_vectors(
        &self,
        Product { mut target, left, right }: Product<T>,
        by_rows: bool,
    ) -> Outcome {
        let View { rows, columns: depth, .. } = left;
        let mut workspace = Workspace::new::<T>(depth + rows)?;
        for column in 0..target.columns {
            let mut output = workspace.output();
            let vector = right.part(0..depth, column..column + 1).transposed();
            let mut vector = Block::small_copy(&mut output, vector);
            let vector = vector.row(0);
            let change = output.take::<T>(rows);
            vectorized(
                #[inline(always)]
                || {
                    if by_rows {
                        for (row, change) in change.iter_mut().enumerate() {
                            *change = -dot(left.row(row), vector);
                        }
                    } else {
                        for (line, &factor) in vector.iter().enumerate() {
                            subtract_scaled(change, factor, left.transposed().row(line));
                        }
                    }
                },
            );
            for (row, &change) in change.iter().enumerate() {
                let value = &mut target.row(row)[column];
                *value = *value + change;
            }
        }
        Ok(())
    }
}
