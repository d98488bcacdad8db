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
                    let (to, size) = (sweep.stages.add(arg * STAGE), sweep.sizes[arg].into());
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

/// Goes a few rows at a time. Arguments with one value to a row are spread over a vector each.
/// The ends of the rows are packed side by side, so that short rows fill the lanes too.
unsafe fn in_stages<V: Vector>(kernel: Loop, sweep: &mut Sweep, operands: usize) {
    // SAFETY: as in `in_lanes`.
    vectorized!(V, unsafe {
        let (views, rows, cols, mut first) = (sweep.views, sweep.rows, sweep.cols, 0);
        while first < rows {
            let rows = first..rows.min(first + STAGED_ROWS);
            if cols >= V::LANES {
                whole_vectors::<V>(kernel, sweep, &views[..operands], rows.clone(), cols);
            }
            if !cols.is_multiple_of(V::LANES) {
                ends::<V>(kernel, sweep, &views[..operands], rows.clone(), cols);
            }
            first = rows.end;
        }
    })
}

#[inline(always)]
unsafe fn whole_vectors<V: Vector>(
    kernel: Loop,
    sweep: &mut Sweep,
    views: &[View],
    rows: Range<usize>,
    cols: usize,
) {
    // SAFETY: the caller vouches for the views, and a stage has room for a vector for each row.
    unsafe {
        for (i, &view) in views.iter().enumerate() {
            sweep.views[i] = View { start: view.at(rows.start, 0), ..view };
            if view.col == 0 && view.row != 0 {
                let size = usize::from(sweep.sizes[i]);
                let to = View {
                    start: sweep.stages.add(i * STAGE),
                    row: (V::LANES * size) as isize,
                    col: 0,
                };
                for row in rows.clone() {
                    stage::<V>(view.at(row, 0), 0, V::LANES, size, to.at(row - rows.start, 0));
                }
                sweep.views[i] = to;
            }
        }
        (sweep.rows, sweep.cols) = (rows.len(), cols / V::LANES * V::LANES);
        kernel(sweep);
    }
}

#[inline(always)]
unsafe fn ends<V: Vector>(
    kernel: Loop,
    sweep: &mut Sweep,
    views: &[View],
    rows: Range<usize>,
    cols: usize,
) {
    let (count, start) = (cols % V::LANES, cols / V::LANES * V::LANES);
    let is_packed = |view: View| rows.len() == STAGED_ROWS && view.is_flat(count);
    // SAFETY: the caller vouches for the views. A stage has room for the ends and one vector more.
    unsafe {
        for (i, &view) in views.iter().enumerate() {
            let (to, size) = (sweep.stages.add(i * STAGE), usize::from(sweep.sizes[i]));
            if (view.row, view.col) == (0, 0) || is_packed(view) {
                sweep.views[i] = View { start: view.at(rows.start, start), ..view };
                continue;
            }
            // If all rows are alike, the stage still holds them.
            if i > 0 && (view.row != 0 || rows.start == 0) {
                for (place, row) in rows.clone().enumerate() {
                    stage::<V>(
                        view.at(row, start),
                        view.col,
                        count,
                        size,
                        to.add(place * count * size),
                    );
                }
                // Spare lanes repeat an end, since a result may have replaced the earlier columns.
                let spare = to.add(rows.len() * count * size);
                stage::<V>(view.at(rows.start, start), 0, V::LANES, size, spare);
            }
            sweep.views[i] = View { start: to, row: 0, col: size as isize };
        }
        (sweep.rows, sweep.cols) = (1, (rows.len() * count).next_multiple_of(V::LANES));
        kernel(sweep);
        let bytes = count * usize::from(sweep.sizes[0]);
        for (place, row) in rows.clone().enumerate().filter(|_| !is_packed(views[0])) {
            let (from, to) = (sweep.stages.add(place * bytes), views[0].at(row, start));
            match (sweep.sizes[0], count) {
                (4, 1) => *to.cast::<u32>() = *from.cast(),
                (4, _) => V::load(from.cast()).store_first(to.cast(), count),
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
