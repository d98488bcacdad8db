//! Prefetching. A tile reads a vector from each of many pixels in turn, and a processor does not
//! take that for a stream. On Zen 4, asking for the next line as it goes makes a 3×3 convolution of
//! images that come from memory twice as fast.

use super::line::TILE;
use crate::matmul::prefetch;

/// Pixels that will soon be needed, in step with a line of windows. Distances are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Lookahead {
    /// The pixel that goes with the first window, in the first of the lines.
    pub start: usize,
    pub lines: usize,
    pub line_step: isize,
    pub pixel_step: isize,
    pub channel_step: usize,
}

impl Lookahead {
    pub const NOTHING: Self =
        Self { start: 0, lines: 0, line_step: 0, pixel_step: 0, channel_step: 0 };

    /// Requests a vector of channels for the tile from window `first`, if each window has `STRIDE`
    /// pixels.
    #[inline(always)]
    pub fn prefetch_tile<const STRIDE: usize>(&self, first: usize, channel: usize) {
        let offset = (first * STRIDE) as isize * self.pixel_step;
        let mut line =
            self.start.wrapping_add(channel * self.channel_step).wrapping_add_signed(offset);
        for _ in 0..self.lines {
            let mut pixel = line;
            for _ in 0..TILE * STRIDE {
                prefetch(pixel);
                pixel = pixel.wrapping_add_signed(self.pixel_step);
            }
            line = line.wrapping_add_signed(self.line_step);
        }
    }
}
