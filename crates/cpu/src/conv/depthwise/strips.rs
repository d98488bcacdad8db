//! How the windows of a depthwise convolution are cut into strips, each of which one thread takes
//! line by line.

use core::ops::Range;

use super::line::TILE;
use super::source::SourceImages;
use crate::simd::MAX_LANES;

/// The multiply-adds that are worth a task of their own: some four microseconds.
pub(super) const TASK_WORK: usize = 1 << 17;
/// The most channels in a strip. On Zen 4, 64 take a tenth longer than this on large images, and
/// 1,024 take the same time.
const MOST_CHANNELS: usize = 256;
/// A strip that must be packed is cut down to about this many pixels' channels: 128 KiB of f32, a
/// small part of an L2 cache.
const PACKED_FLOATS: usize = 1 << 15;
/// It keeps enough columns and lines for the pixels that it shares with its neighbours, and so
/// packs again, to be the lesser part.
const PACKED_COLUMNS: usize = 8 * TILE;
const FEWEST_PACKED_LINES: usize = 4;

/// Some windows and channels of one image.
pub(super) struct Strip {
    pub image: usize,
    pub lines: Range<usize>,
    pub columns: Range<usize>,
    pub channels: Range<usize>,
}

/// One dimension, cut into ranges.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub len: usize,
    /// The length of each range but the last.
    pub step: usize,
}

impl Cut {
    /// Into the fewest ranges of up to about `most`, which start at multiples of `unit`.
    fn new(len: usize, most: usize, unit: usize) -> Self {
        Self { len, step: len.div_ceil(len.div_ceil(most)).next_multiple_of(unit) }
    }

    pub fn count(self) -> usize {
        self.len.div_ceil(self.step)
    }

    fn range(self, number: usize) -> Range<usize> {
        number * self.step..self.len.min((number + 1) * self.step)
    }
}

pub(super) struct Strips {
    images: usize,
    pub lines: Cut,
    pub columns: Cut,
    pub channels: Cut,
}

impl Strips {
    /// For outputs of this shape, as `[images, channels, height, width]`. There are about as many
    /// as are `wanted`, or more. They are small enough to stay in the cache if any `is_packed`.
    pub fn new(source: &SourceImages, shape: &[usize], is_packed: bool, wanted: usize) -> Self {
        let &[images, channels, height, width] = shape else { unreachable!("a batch of images") };
        let channels = Cut::new(channels, MOST_CHANNELS, MAX_LANES);
        let columns = Cut::new(width, if is_packed { PACKED_COLUMNS } else { width }, TILE);
        let mut most_lines = height.div_ceil(wanted.div_ceil(images));
        if is_packed {
            let [down, across] = source.slides;
            let line_floats = columns.step * across.stride * channels.step;
            let fitting = PACKED_FLOATS / (line_floats * down.stride);
            most_lines = most_lines.min(fitting.max(FEWEST_PACKED_LINES));
        }
        Self { images, lines: Cut::new(height, most_lines, 1), columns, channels }
    }

    /// The number of strips that each range of channels has.
    pub fn places(&self) -> usize {
        self.images * self.lines.count() * self.columns.count()
    }

    /// The strip at one of those places, with range number `channels`.
    pub fn strip(&self, place: usize, channels: usize) -> Strip {
        let lines = place / self.columns.count();
        Strip {
            image: lines / self.lines.count(),
            lines: self.lines.range(lines % self.lines.count()),
            columns: self.columns.range(place % self.columns.count()),
            channels: self.channels.range(channels),
        }
    }
}
