//! `target -= left · right` in place, which is the step that every factorisation repeats.

use alloc::vec::Vec;
use core::slice;

use super::matrix::{Block, View};
use super::vector::{dot, subtract_scaled};
use super::{COLUMN_GROUP, Real, Solver};
use crate::matmul::{BLOCK_ROWS, Left, Prefetcher, RowPointers, TILE_ROWS, Target};
use crate::routine::{Outcome, Workspace, for_each, vectorized};
use crate::scratch::Scratch;

/// The most depth of a packed block of the right side.
const DEPTH: usize = 384;
/// A packed block takes this many bytes for each byte across a tile: 384 KiB with AVX-512, whose
/// processors have the largest L2 caches.
const PACKED_PER_TILE_BYTE: usize = 1536;
const LEAST_PACKED_BYTES: usize = 192 << 10;
/// A target of more elements has probably left the L2 cache.
const COLD: usize = 1 << 16;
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
        let (rows, columns, depth) = (target.rows, target.columns, left.columns);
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
        let (rows, columns, depth) = (target.rows, target.columns, left.columns);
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

    fn by_tiles(&self, Product { mut target, left, right }: Product<T>) -> Outcome {
        let (kernels, rows, columns) = (self.kernels, target.rows, target.columns);
        let depth = left.columns.div_ceil(left.columns.div_ceil(DEPTH));
        let packed =
            (PACKED_PER_TILE_BYTE * kernels.width).max(LEAST_PACKED_BYTES / size_of::<T>());
        let blocks = columns.div_ceil(packed / depth);
        let width = columns.div_ceil(blocks).next_multiple_of(kernels.width);
        let left_len = if left.is_row_major() { 0 } else { BLOCK_ROWS * depth };
        let (_scratch, [right_room, left_room]) =
            Scratch::parts::<T, 2>([kernels.packed_len(depth, width), left_len])?;
        let cold = rows * columns > COLD;
        let mut ahead = Prefetcher::new();

        for first_column in (0..columns).step_by(width) {
            let across = first_column..columns.min(first_column + width);
            for start in (0..left.columns).step_by(depth) {
                let deep = start..left.columns.min(start + depth);
                let block = right.part(deep.clone(), across.clone());
                let len = kernels.packed_len(block.rows, block.columns);
                let panels = kernels.packed([block.rows, block.columns], right_room);
                // SAFETY: the room was sized for the largest block. Packing writes every panel but
                // the end of the last, so that one is cleared first.
                let values = unsafe {
                    if len > block.rows * block.columns {
                        let last = len.min(block.rows * kernels.width);
                        right_room.add(len - last).write_bytes(0, last);
                    }
                    kernels.fill(&panels, &block.raw(), 0, 1);
                    slice::from_raw_parts_mut(right_room, len)
                };
                // The microkernel only adds.
                vectorized(
                    #[inline(always)]
                    || values.iter_mut().for_each(|value| *value = -*value),
                );

                for row in (0..rows).step_by(BLOCK_ROWS) {
                    let down = row..rows.min(row + BLOCK_ROWS);
                    let band = left.part(down.clone(), deep.clone()).raw();
                    ahead.clear();
                    if cold {
                        let next = down.end..rows.min(down.end + BLOCK_ROWS);
                        ahead.push(left.part(next, deep.clone()).raw());
                    }
                    let (to, pitch) = target.part(down.clone(), across.clone()).raw();
                    let [left_rows, target_rows] = &mut [RowPointers::new(), RowPointers::new()];
                    let target_rows = target_rows.add(to, pitch, down.len());
                    let sums = Target {
                        accumulates: true,
                        cold,
                        ..Target::plain(target_rows, across.len())
                    };
                    // SAFETY: all three are parts of the operands, and the left room holds a band.
                    unsafe {
                        let (first, apart) = if left.is_row_major() {
                            (band.at(0, 0), band.strides[0])
                        } else {
                            kernels.copy(&band, left_room, deep.len() as isize);
                            (left_room.cast_const(), deep.len() as isize)
                        };
                        let band =
                            Left::plain(left_rows.add(first, apart, down.len()), deep.len(), 1);
                        kernels.multiply(&band, &panels, &sums, &mut ahead);
                    }
                }
            }
        }
        Ok(())
    }

    fn by_vectors(
        &self,
        Product { mut target, left, right }: Product<T>,
        by_rows: bool,
    ) -> Outcome {
        let (rows, depth) = (left.rows, left.columns);
        let mut workspace = Workspace::new::<T>(depth + rows)?;
        for column in 0..target.columns {
            let mut output = workspace.output();
            let vector = right.part(0..depth, column..column + 1).transposed();
            let mut vector = Block::small_copy(&mut output, vector);
            let (vector, change) = (vector.row(0), output.take::<T>(rows));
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
