//! The walk over a line of windows, a tile at a time. It loads a pixel once for all the taps that
//! meet it in that tile, and skips padding.

use core::ops::Range;

use super::lookahead::Lookahead;
use crate::conv::slide::Slide;
use crate::simd::{MAX_LANES, Vector};

/// The windows that are summed at once. It divides the widths that images of 224 pixels pass
/// through, and leaves space for the operands in sixteen registers.
pub(super) const TILE: usize = 7;

/// Some windows that follow one another, and the pixels under them. Distances are in floats.
#[derive(Clone)]
pub(super) struct WindowLine {
    /// The rows of the window that lie in the image.
    pub tap_rows: Range<usize>,
    /// The first pixel of the line under the first of those, and the distance to that of the next.
    pub first_pixel: *const f32,
    pub tap_row_step: isize,
    /// The pixels in such a line, and the distance between them, which is not 0.
    pub width: usize,
    pub pixel_step: usize,
    /// How the windows slide, counting from the first window and the first pixel.
    pub across: Slide,
    pub windows: usize,
    pub channels: usize,
    /// The pixels that the next line of windows adds to these.
    pub next_pixels: Lookahead,
    /// Where the sums will go, or the next line of their gradients.
    pub results: Lookahead,
}

/// `TAPS` adjacent taps, and one vector of each pixel that they meet in a tile.
pub(super) struct TapRun<const TAPS: usize, const STRIDE: usize> {
    pub first_tap: usize,
    line: *const f32,
    /// The offsets in that line of the first pixel, of each from the last, and of the line's end.
    /// An offset before the line wraps round, and so is past its end too.
    offset: usize,
    step: usize,
    end: usize,
    lanes: usize,
}

impl WindowLine {
    #[inline(always)]
    pub fn prefetch_tile<const STRIDE: usize>(&self, first: usize, channel: usize) {
        self.next_pixels.prefetch_tile::<STRIDE>(first, channel);
        self.results.prefetch_tile::<1>(first, channel);
    }

    /// Calls `visit` with each run of taps in the tile from window `first`, for a vector of channels.
    #[inline(always)]
    pub fn for_each_run<V: Vector, const TAPS: usize, const STRIDE: usize>(
        &self,
        first: usize,
        channel: usize,
        mut visit: impl FnMut(TapRun<TAPS, STRIDE>),
    ) {
        let runs = if TAPS == 1 { self.across.size } else { 1 };
        let step = if TAPS == 1 { self.across.stride * self.pixel_step } else { self.pixel_step };
        let end = self.width * self.pixel_step;
        let lanes = (self.channels - channel).min(V::LANES);
        let mut line = self.first_pixel.wrapping_add(channel);
        for tap_row in self.tap_rows.clone() {
            for run in 0..runs {
                let first_tap = (tap_row * runs + run) * TAPS;
                let offset = (self.across.at(first, run) as usize).wrapping_mul(self.pixel_step);
                visit(TapRun { first_tap, line, offset, step, end, lanes });
            }
            line = line.wrapping_offset(self.tap_row_step);
        }
    }
}

impl<const TAPS: usize, const STRIDE: usize> TapRun<TAPS, STRIDE> {
    /// Calls `meet` with each pixel in the image, once for each window and tap that fall on it.
    ///
    /// # Safety
    /// The run's line is in bounds.
    #[inline(always)]
    pub unsafe fn for_each_term<V: Vector>(&self, mut meet: impl FnMut(V, usize, usize)) {
        let pixels = (TILE - 1) * STRIDE + TAPS;
        let mut offset = self.offset;
        // The compiler leaves a loop this long rolled up, and so keeps the sums in memory.
        macro_rules! unrolled {
            ($($pixel:literal)*) => {
                const { assert!((TILE - 1) * STRIDE + TAPS <= [$($pixel),*].len()) };
                $(if $pixel < pixels {
                    // SAFETY: the caller vouches for the line.
                    unsafe { self.meet_pixel($pixel, offset, &mut meet) };
                    offset = offset.wrapping_add(self.step);
                })*
            };
        }
        unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
        let _ = offset;
    }

    /// # Safety
    /// The run's line is in bounds.
    #[inline(always)]
    unsafe fn meet_pixel<V: Vector>(
        &self,
        pixel: usize,
        offset: usize,
        meet: &mut impl FnMut(V, usize, usize),
    ) {
        if offset >= self.end {
            return rarely();
        }
        // SAFETY: the pixel is in the line, and the load stops at its last channel.
        let values = unsafe { load(self.line.add(offset), self.lanes) };
        for window in 0..TILE {
            let tap = pixel.wrapping_sub(window * STRIDE);
            if tap < TAPS {
                meet(values, window, tap);
            }
        }
    }
}

/// Keeps a branch out of the straight line. A taken jump for each pixel would take as long as its sums.
#[cold]
#[inline]
fn rarely() {}

/// # Safety
/// `from` has this many `lanes`, which are at most a vector's.
#[inline(always)]
pub(super) unsafe fn load<V: Vector>(from: *const f32, lanes: usize) -> V {
    // The widest vectors have masks, which cost nothing.
    if V::LANES < MAX_LANES {
        if lanes == V::LANES {
            // SAFETY: the caller has a whole vector.
            return unsafe { V::load(from) };
        }
        rarely();
    }
    // SAFETY: the caller makes the same promise.
    unsafe { V::load_first(from, lanes) }
}
