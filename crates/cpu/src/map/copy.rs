//! The steps that meet arbitrary strides: copies, which transpose in registers where they can, and
//! counters.

use core::ptr;

use super::View;
use super::sweep::{Loop, Sweep};
use crate::simd::{Float, MAX_LANES, Vector, vectorized};

/// Rows shorter than this are copied a column at a time, unless vectors can take them.
pub(super) const SHORT_ROW: usize = 8;
/// From this length on `memcpy` is the faster, since it aligns its stores.
const LONG_ROW: usize = 256;

/// The kernel that copies elements of `size` bytes.
pub(super) fn kernel<V: Vector>(size: usize) -> Loop {
    match size {
        1 => copy::<u8>,
        2 => copy::<u16>,
        4 if V::LANES == 1 => copy::<u32>,
        4 => copy_words::<V>,
        8 => copy::<u64>,
        _ => unreachable!("no dtype has {size} bytes"),
    }
}

unsafe fn copy<T: Copy>(sweep: &mut Sweep) {
    let Sweep { views: [to, from, ..], rows, cols, .. } = *sweep;
    let size = size_of::<T>() as isize;
    if cols < SHORT_ROW && rows > cols {
        for col in 0..cols {
            // SAFETY: the caller vouches for the views. Where they overlap they are the same.
            (0..rows).for_each(|row| unsafe {
                *to.at(row, col).cast::<T>() = *from.at(row, col).cast()
            });
        }
        return;
    }
    for row in 0..rows {
        let source = from.at(row, 0).cast::<T>();
        let target = to.at(row, 0).cast::<T>();
        // SAFETY: the caller vouches for the views. Where they overlap they are the same.
        unsafe {
            if from.col == size && to.col == size {
                ptr::copy(source, target, cols);
            } else if from.col == -size && to.col == size {
                (0..cols).for_each(|col| *target.add(col) = *source.sub(col));
            } else if from.col == 0 && to.col == size {
                let value = *source;
                (0..cols).for_each(|col| *target.add(col) = value);
            } else {
                (0..cols).for_each(|col| *to.at(row, col).cast::<T>() = *from.at(row, col).cast());
            }
        }
    }
}

/// Vectors move any four bytes unchanged, so this serves i32 too.
unsafe fn copy_words<V: Vector>(sweep: &mut Sweep) {
    let Sweep { views: [to, from, ..], rows, cols, .. } = *sweep;
    let swapped = |view: View| View { row: view.col, col: view.row, ..view };
    // SAFETY: the caller vouches for the views, and each arm has the strides that it needs.
    unsafe {
        match (from.col, to.col) {
            (4, 4) if cols >= LONG_ROW => copy::<u32>(sweep),
            (0 | 4, 4) => copy_rows::<V>(from, to, rows, cols),
            (_, 4) if from.row == 4 && rows > 2 => transpose::<V>(from, to, rows, cols),
            (4, _) if to.row == 4 && rows > 2 => {
                transpose::<V>(swapped(from), swapped(to), cols, rows)
            }
            _ => copy::<u32>(sweep),
        }
    }
}

/// Columns are adjacent, or broadcast in `from`.
unsafe fn copy_rows<V: Vector>(from: View, to: View, rows: usize, cols: usize) {
    vectorized!(V, {
        for row in 0..rows {
            let source = from.at(row, 0).cast::<f32>();
            let target = to.at(row, 0).cast::<f32>();
            for col in (0..cols).step_by(V::LANES) {
                // SAFETY: no more than the rest of the row is touched.
                unsafe {
                    let value = match from.col {
                        0 => V::splat(*source),
                        _ => f32::load_up_to(source.add(col), cols - col),
                    };
                    f32::store_up_to(value, target.add(col), cols - col);
                }
            }
        }
    })
}

/// Rows are adjacent in `from`, and columns in `to`.
unsafe fn transpose<V: Vector>(from: View, to: View, rows: usize, cols: usize) {
    #[inline(always)]
    unsafe fn square<V: Vector>(from: View, to: View, rows: usize, cols: usize) {
        let mut lines = [V::zero(); MAX_LANES];
        // SAFETY: only the caller's rows and columns are touched.
        unsafe {
            for (col, line) in lines[..V::LANES].iter_mut().enumerate() {
                if col < cols {
                    *line = f32::load_up_to(from.at(0, col).cast(), rows);
                }
            }
            V::transpose(&mut lines);
            for (row, &line) in lines[..V::LANES].iter().enumerate() {
                if row < rows {
                    f32::store_up_to(line, to.at(row, 0).cast(), cols);
                }
            }
        }
    }
    vectorized!(V, {
        for col in (0..cols).step_by(V::LANES) {
            for row in (0..rows).step_by(V::LANES) {
                let corner = |view: View| View { start: view.at(row, col), ..view };
                // SAFETY: the square is cut off at the caller's last row and column.
                unsafe {
                    if (rows - row).min(cols - col) >= V::LANES {
                        square::<V>(corner(from), corner(to), V::LANES, V::LANES);
                    } else {
                        square::<V>(corner(from), corner(to), rows - row, cols - col);
                    }
                }
            }
        }
    })
}

/// Writes out the addresses of a view whose elements are one byte and whose buffer is at 0.
pub(super) unsafe fn count<V: Vector>(sweep: &mut Sweep) {
    vectorized!(V, {
        let Sweep { views: [to, from, ..], rows, cols, .. } = *sweep;
        for row in 0..rows {
            let first = from.at(row, 0) as usize as i64;
            let target = to.at(row, 0).cast::<i64>();
            for col in 0..cols {
                // SAFETY: the caller vouches for the result's view, whose columns are adjacent.
                unsafe { *target.add(col) = first + col as i64 * from.col as i64 };
            }
        }
    })
}
