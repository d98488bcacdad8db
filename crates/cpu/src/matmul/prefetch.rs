//! Software prefetching. Packing and epilogues would otherwise stand waiting for memory, and then
//! memory would stand idle during the arithmetic. So the loops list what they will need next, and
//! the microkernel requests one cache line of it at each step.

use core::mem::MaybeUninit;

use super::Matrix;
use crate::pool;

pub(super) const LINE_BYTES: usize = 64;
/// Whether there is a prefetch instruction on stable Rust.
const ENABLED: bool = cfg!(target_arch = "x86_64");
/// Any more are not prefetched, which costs only time.
const MOST_REGIONS: usize = 32;
/// Starting a walk takes a few of the microkernel's steps, so rows of fewer lines than this are
/// walked downwards.
const SHORTEST_WALK: usize = 8;

/// A stack of memory that will soon be needed.
pub(crate) struct Prefetcher {
    regions: [MaybeUninit<Region>; MOST_REGIONS],
    len: usize,
}

/// Evenly spaced cache lines.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    start: usize,
    /// In bytes.
    stride: isize,
    pub count: usize,
}

impl Lines {
    #[inline(always)]
    pub fn address(&self, line: usize) -> usize {
        self.start.wrapping_add_signed(line as isize * self.stride)
    }
}

/// Several walks over evenly spaced lines, one after another.
#[derive(Clone, Copy)]
struct Region {
    /// The current walk.
    walk: Lines,
    /// How many of its lines have been taken.
    taken: usize,
    /// The walks that are left, this one included, and the bytes between their starts.
    walks: usize,
    walk_stride: isize,
}

impl Region {
    /// The lines of a row-major matrix.
    fn new(matrix: Matrix) -> Self {
        let Matrix { start, shape: [mut rows, mut cols], strides: [stride, _], .. } = matrix;
        let size = matrix.dtype.size();
        // Rows that touch or overlap are one long row.
        if (0..=cols as isize).contains(&stride) {
            cols += (rows - 1) * stride as usize;
            rows = 1;
        }
        let lines = (start % LINE_BYTES + cols * size).div_ceil(LINE_BYTES);
        let across = Lines { start, stride: LINE_BYTES as isize, count: lines };
        let down = Lines { start, stride: stride * size as isize, count: rows };
        let [walk, starts] =
            if lines < rows.min(SHORTEST_WALK) { [down, across] } else { [across, down] };
        Self { walk, taken: 0, walks: starts.count, walk_stride: starts.stride }
    }
}

impl Prefetcher {
    #[inline]
    pub fn new() -> Self {
        Self { regions: [MaybeUninit::uninit(); MOST_REGIONS], len: 0 }
    }

    /// Adds a matrix, unless its elements are scattered. The last added is the first requested.
    pub fn push(&mut self, matrix: Matrix) {
        self.push_share(matrix, [0, 1]);
    }

    /// Adds one of several shares of a matrix.
    pub fn push_share(&mut self, matrix: Matrix, [share, shares]: [usize; 2]) {
        let matrix = if matrix.strides[1] == 1 { matrix } else { matrix.transposed() };
        let rows = pool::split(matrix.shape[0], shares, share);
        let cols = 0..matrix.shape[1];
        let is_empty = rows.is_empty() || cols.is_empty();
        if ENABLED && matrix.strides[1] == 1 && !is_empty && self.len < MOST_REGIONS {
            self.regions[self.len].write(Region::new(matrix.part(rows, cols)));
            self.len += 1;
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// The next lines to request, up to `most` of them.
    #[inline(always)]
    pub(super) fn take(&mut self, most: usize) -> Option<Lines> {
        // With no regions the index wraps, and is out of bounds.
        let region = self.regions.get_mut(self.len.wrapping_sub(1))?;
        // SAFETY: the first `len` regions are written.
        let region = unsafe { region.assume_init_mut() };
        let lines = Lines {
            start: region.walk.address(region.taken),
            stride: region.walk.stride,
            count: most.min(region.walk.count - region.taken),
        };
        region.taken += lines.count;
        if region.taken == region.walk.count {
            region.walk.start = region.walk.start.wrapping_add_signed(region.walk_stride);
            region.taken = 0;
            region.walks -= 1;
            self.len -= usize::from(region.walks == 0);
        }
        Some(lines)
    }
}

/// Starts to bring a line into the L2 cache.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it accepts any address.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address as *const i8);
    }
    let _ = address;
}
