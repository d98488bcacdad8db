//! Prefetching. Packing and epilogues would otherwise stand waiting for memory, and then memory
//! would stand idle during the arithmetic. So the loops list what they will need next, and the
//! microkernel requests one cache line of it at each step.

use core::mem::MaybeUninit;

use super::Matrix;
use crate::pool;

pub(super) const LINE: usize = 64;
/// Whether there is a prefetch instruction on stable Rust.
const ENABLED: bool = cfg!(target_arch = "x86_64");
const MOST_REGIONS: usize = 32;

/// Memory that will soon be needed.
pub(crate) struct Prefetcher {
    regions: [MaybeUninit<Region>; MOST_REGIONS],
    len: usize,
}

/// Several walks through memory, each of which steps from cache line to cache line.
#[derive(Clone, Copy)]
struct Region {
    start: usize,
    /// The number of walks and the bytes between them; then the same for the lines of one.
    walks: (usize, isize),
    lines: (usize, isize),
    /// The lines of the first walk that have been requested.
    done: usize,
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
        let ([rows, cols], [stride, step]) = (matrix.shape, matrix.strides);
        let rows = pool::split(rows, shares, share);
        let full = self.len == MOST_REGIONS;
        if !ENABLED || step != 1 || full || rows.is_empty() || cols == 0 {
            return;
        }
        let (start, size) = (matrix.moved(rows.start as isize * stride).start, matrix.dtype.size());
        let (rows, len) = match (0..=cols as isize).contains(&stride) {
            true => (1, (rows.len() - 1) * stride as usize + cols),
            false => (rows.len(), cols),
        };
        let across = ((start % LINE + len * size).div_ceil(LINE), LINE as isize);
        let down = (rows, stride * size as isize);
        // Starting a walk takes a few steps' time, so narrow rows are walked downwards.
        let (walks, lines) = if across.0 < rows.min(8) { (across, down) } else { (down, across) };
        self.regions[self.len].write(Region { start, walks, lines, done: 0 });
        self.len += 1;
    }

    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// The next lines, up to `most`: the first's address, the bytes between them and their number.
    #[inline(always)]
    pub(super) fn take(&mut self, most: usize) -> Option<(usize, isize, usize)> {
        let region = self.regions.get_mut(self.len.wrapping_sub(1))?;
        // SAFETY: the first `len` regions are written.
        let Region { start, walks, lines, done } = unsafe { region.assume_init_mut() };
        let first = start.wrapping_add_signed(*done as isize * lines.1);
        let count = most.min(lines.0 - *done);
        *done += count;
        if *done == lines.0 {
            (*start, walks.0, *done) = (start.wrapping_add_signed(walks.1), walks.0 - 1, 0);
            self.len -= usize::from(walks.0 == 0);
        }
        Some((first, lines.1, count))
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
