//! One step on one block. There are hundreds of vector kernels, so each is a bare loop over whole
//! vectors, and one driver deals with broadcast arguments and with the ends of rows.

use core::cell::Cell;
use core::ops::Range;
use core::ptr;

use rushlight_kernel::program::MAX_ARGS;

use super::View;
use super::code::Operation;
use crate::simd::{HAS_VECTORS, MAX_LANES, Vector, vectorized};

/// The bytes in a vector of the largest elements.
pub(super) const WIDEST: usize = if HAS_VECTORS { MAX_LANES * size_of::<u64>() } else { 8 };
/// The rows that are staged at a time. Side by side, they make whole vectors.
const STAGED_ROWS: usize = MAX_LANES;
/// The bytes in which one operand is staged: its rows, and a vector of padding.
const STAGE: usize = (STAGED_ROWS + 1) * WIDEST;
/// The bytes that [`Sweep::stages`] must have. A single lane never needs them.
pub(super) const STAGES: usize = if HAS_VECTORS { (MAX_ARGS + 1) * STAGE } else { 0 };

/// The work for a kernel.
pub(super) struct Sweep {
    pub operation: Operation,
    pub rows: usize,
    pub cols: usize,
    /// The result, then the arguments.
    pub views: [View; MAX_ARGS + 1],
    /// The size of each one's elements, and 0 after the last.
    pub sizes: [u8; MAX_ARGS + 2],
    pub stages: *mut u8,
    pub divided_by_zero: Cell<bool>,
}

/// # Safety
/// The views must reach the sweep's rows and columns, in the dtypes that the loop is for.
pub(super) type Loop = unsafe fn(&mut Sweep);

#[derive(Clone, Copy)]
pub(super) enum Kernel {
    /// Takes any strides and sizes.
    Plain(Loop),
    /// Must be run by [`in_lanes`].
    Lanes(Loop),
    /// Computes one element, given the addresses of the result and of two arguments or fewer.
    Single(unsafe fn(*mut u8, [*const u8; 2])),
}

/// Runs a loop over whole vectors on any number of columns, which are adjacent or broadcast.
///
/// # Safety
/// As for a [`Loop`].
pub(super) unsafe fn in_lanes<V: Vector>(kernel: Loop, sweep: &mut Sweep) {
    // SAFETY: the loop is given parts of the caller's views, or stages that were just filled.
    vectorized!(V, unsafe {
        // A result that is one number has a register with room for a whole vector.
        if let View { col: 0, row: 0, .. } = sweep.views[0] {
            sweep.cols = V::LANES;
        }
        let mut ready = sweep.cols.is_multiple_of(V::LANES);
        let mut arg = 1;
        while V::LANES > 1 && sweep.sizes[arg] != 0 {
            match sweep.views[arg] {
                view @ View { col: 0, row: 0, .. } => {
                    let to = sweep.stages.add(arg * STAGE);
                    let size = sweep.sizes[arg].into();
                    stage::<V>(view.start, 0, V::LANES, size, to);
                    sweep.views[arg].start = to;
                }
                view => ready &= view.col != 0,
            }
            arg += 1;
        }
        if V::LANES == 1 || ready { kernel(sweep) } else { in_stages::<V>(kernel, sweep, arg) }
    })
}

/// Goes a few rows at a time, so that what is staged for them fits.
unsafe fn in_stages<V: Vector>(kernel: Loop, sweep: &mut Sweep, operands: usize) {
    // SAFETY: as in `in_lanes`.
    vectorized!(V, unsafe {
        let Sweep { views, rows, cols, .. } = *sweep;
        for first in (0..rows).step_by(STAGED_ROWS) {
            let rows = first..rows.min(first + STAGED_ROWS);
            if cols >= V::LANES {
                long_rows::<V>(kernel, sweep, &views[..operands], rows, cols);
            } else {
                short_rows::<V>(kernel, sweep, &views[..operands], rows, cols);
            }
        }
    })
}

/// Arguments with one value to a row are spread over a vector each. A row that ends within a vector
/// gets one more, which overlaps the one before it.
#[inline(always)]
unsafe fn long_rows<V: Vector>(
    kernel: Loop,
    sweep: &mut Sweep,
    views: &[View],
    rows: Range<usize>,
    cols: usize,
) {
    let stage_of = |sweep: &Sweep, operand: usize, col| View {
        start: sweep.stages.wrapping_add(operand * STAGE),
        row: V::LANES as isize * isize::from(sweep.sizes[operand]),
        col,
    };
    for (i, &view) in views.iter().enumerate() {
        sweep.views[i] = View { start: view.at(rows.start, 0), ..view };
        if view.col == 0 && view.row != 0 {
            let to = stage_of(sweep, i, 0);
            for (place, row) in rows.clone().enumerate() {
                // SAFETY: the caller vouches for the view, and a stage has a vector for each row.
                unsafe {
                    stage::<V>(view.at(row, 0), 0, V::LANES, sweep.sizes[i].into(), to.at(place, 0))
                };
            }
            sweep.views[i] = to;
        }
    }
    let last = cols - V::LANES;
    let result = sweep.views[0];
    let ends = stage_of(sweep, 0, result.col);
    let is_ragged = !cols.is_multiple_of(V::LANES);
    sweep.rows = rows.len();
    if is_ragged {
        // The ends come first and wait in a stage, since the result may replace an argument.
        let shift =
            |view: &mut View, by: isize| view.start = view.start.wrapping_offset(by * view.col);
        sweep.views[1..views.len()].iter_mut().for_each(|view| shift(view, last as isize));
        sweep.views[0] = ends;
        sweep.cols = V::LANES;
        // SAFETY: these are the last columns of the caller's views.
        unsafe { kernel(sweep) };
        sweep.views[1..views.len()].iter_mut().for_each(|view| shift(view, -(last as isize)));
        sweep.views[0] = result;
    }
    sweep.cols = cols / V::LANES * V::LANES;
    // SAFETY: these are the first columns of the caller's views.
    unsafe { kernel(sweep) };
    if is_ragged {
        for row in 0..rows.len() {
            // SAFETY: the stage holds a vector for each row, and this is the row's last.
            unsafe { copy_vector::<V>(ends.at(row, 0), result.at(row, last), sweep.sizes[0]) };
        }
    }
}

/// Copies a vector's worth of elements of `size` bytes. A constant length needs no call of `memcpy`.
#[inline(always)]
unsafe fn copy_vector<V: Vector>(from: *const u8, to: *mut u8, size: u8) {
    // SAFETY: the caller vouches for that many elements of both.
    unsafe {
        match size {
            1 => ptr::copy_nonoverlapping(from, to, V::LANES),
            2 => ptr::copy_nonoverlapping(from, to, 2 * V::LANES),
            4 => ptr::copy_nonoverlapping(from, to, 4 * V::LANES),
            _ => ptr::copy_nonoverlapping(from, to, 8 * V::LANES),
        }
    }
}

/// Rows of less than a vector are packed side by side, so that they fill the lanes too.
#[inline(always)]
unsafe fn short_rows<V: Vector>(
    kernel: Loop,
    sweep: &mut Sweep,
    views: &[View],
    rows: Range<usize>,
    cols: usize,
) {
    let is_packed = |view: View| rows.len() == STAGED_ROWS && view.is_flat(cols);
    for (i, &view) in views.iter().enumerate() {
        if (view.row, view.col) == (0, 0) || is_packed(view) {
            sweep.views[i] = View { start: view.at(rows.start, 0), ..view };
            continue;
        }
        let size = usize::from(sweep.sizes[i]);
        let start = sweep.stages.wrapping_add(i * STAGE);
        let to = View { start, row: (cols * size) as isize, col: size as isize };
        // If all rows are alike, the stage still holds them.
        if i > 0 && (view.row != 0 || rows.start == 0) {
            // SAFETY: the caller vouches for the view. A stage holds the rows and one vector more.
            unsafe {
                for (place, row) in rows.clone().enumerate() {
                    stage::<V>(view.at(row, 0), view.col, cols, size, to.at(place, 0));
                }
                // Spare lanes repeat one of these rows, since a result may have replaced the others.
                stage::<V>(view.at(rows.start, 0), 0, V::LANES, size, to.at(rows.len(), 0));
            }
        }
        sweep.views[i] = to;
    }
    sweep.rows = 1;
    sweep.cols = (rows.len() * cols).next_multiple_of(V::LANES);
    // SAFETY: each view is a stage, or packed as one is.
    unsafe { kernel(sweep) };
    if is_packed(views[0]) {
        return;
    }
    let bytes = cols * usize::from(sweep.sizes[0]);
    for (place, row) in rows.enumerate() {
        let from = sweep.stages.wrapping_add(place * bytes);
        let to = views[0].at(row, 0);
        // SAFETY: the kernel filled the stage, and the caller vouches for the result's view.
        unsafe {
            match (sweep.sizes[0], cols) {
                (4, 1) => *to.cast::<u32>() = *from.cast(),
                (4, _) => V::load(from.cast()).store_first(to.cast(), cols),
                _ => ptr::copy_nonoverlapping(from, to, bytes),
            }
        }
    }
}

/// Copies `count` elements of `size` bytes, which are adjacent or else all one. It may write a
/// whole vector of them.
#[inline(always)]
unsafe fn stage<V: Vector>(from: *const u8, stride: isize, count: usize, size: usize, to: *mut u8) {
    #[inline(always)]
    unsafe fn spread<T: Copy>(from: *const u8, to: *mut u8, lanes: usize) {
        // SAFETY: the caller vouches for one element, and for room for a vector.
        unsafe {
            let value = *from.cast::<T>();
            for lane in 0..lanes {
                *to.cast::<T>().add(lane) = value;
            }
        }
    }
    // SAFETY: the caller vouches for `count` elements, and for room for a vector.
    unsafe {
        match (size, stride) {
            (4, 0) => V::splat(*from.cast()).store(to.cast()),
            (4, _) => V::load_first(from.cast(), count).store(to.cast()),
            (1, 0) => spread::<u8>(from, to, V::LANES),
            (2, 0) => spread::<u16>(from, to, V::LANES),
            (8, 0) => spread::<u64>(from, to, V::LANES),
            (_, 0) => unreachable!("no dtype has {size} bytes"),
            _ => ptr::copy_nonoverlapping(from, to, count * size),
        }
    }
}

/// Runs `$body` at every `$lanes` columns, with each name bound to the address in one view.
macro_rules! walk {
    ($sweep:ident, $lanes:expr, |$($name:ident),*| $body:block) => {{
        let ([$(mut $name),*, ..], vectors) = ($sweep.views, $sweep.cols / $lanes);
        for _ in 0..$sweep.rows {
            {
                $(let mut $name = $name;)*
                for _ in 0..vectors {
                    {
                        $(let $name = $name.start;)*
                        $body
                    }
                    $($name.start = $name.start.wrapping_offset($lanes as isize * $name.col);)*
                }
            }
            $($name.start = $name.start.wrapping_offset($name.row);)*
        }
    }};
}
pub(super) use walk;

/// The kernel for an expression on vectors `V`. Arguments and result are stored as f32, or as the
/// [`Float`](crate::simd::Float) types given first.
macro_rules! vectors {
    (|$($arg:ident),*| $body:expr) => { vectors!(f32 => f32, |$($arg),*| $body) };
    ($from:ty => $to:ty, |$($arg:ident),*| $body:expr) => {
        // SAFETY: a loop's caller vouches for the views, and `walk` stays within them.
        Kernel::Lanes(|sweep| vectorized!(V, unsafe {
            walk!(sweep, V::LANES, |to, $($arg),*| {
                $(let $arg: V = <$from>::load($arg.cast());)*
                <$to>::store::<V>($body, to.cast());
            })
        }))
    };
}
pub(super) use vectors;

/// The kernel for an expression on plain numbers, which the compiler vectorises for `V`.
macro_rules! numbers {
    (|$($arg:ident: $type:ty),*| -> $result:ty $body:block) => {
        // SAFETY: as in `vectors`.
        Kernel::Lanes(|sweep| vectorized!(V, unsafe {
            walk!(sweep, V::LANES, |to, $($arg),*| {
                // Results wait here until all is read, since they may replace an argument.
                let mut results = [<$result>::default(); MAX_LANES];
                for lane in 0..V::LANES {
                    $(let $arg = *$arg.cast::<$type>().add(lane);)*
                    results[lane] = $body;
                }
                to.cast::<$result>().copy_from_nonoverlapping(results.as_ptr(), V::LANES);
            })
        }))
    };
}
pub(super) use numbers;

/// Runs an expression on plain numbers over a sweep, one element at a time.
macro_rules! each {
    ($sweep:ident, |$($arg:ident: $type:ty),*| -> $result:ty $body:block) => {
        // SAFETY: as in `vectors`.
        unsafe {
            walk!($sweep, 1usize, |to, $($arg),*| {
                $(let $arg = *$arg.cast::<$type>();)*
                *to.cast::<$result>() = $body;
            })
        }
    };
}
pub(super) use each;
