//! Transformed tiles: a matrix for each point, with a row for each tile and a column for each channel.

use core::ops::Range;

use rushlight_kernel::{Buffer, Spec};

use super::transform::{Grids, Transform};
use crate::conv::image::ImageWindows;
use crate::conv::slide::Slide;
use crate::matmul::{Microkernels, Prefetcher, ScratchMatrix};
use crate::simd::MAX_LANES;

const CACHE_LINE_FLOATS: usize = 16;

/// The shape of a square of points.
#[derive(Clone, Copy)]
pub(super) struct PointsShape {
    /// The points across the square.
    pub side: usize,
    pub rows: usize,
    /// The floats from one row to the next.
    pub pitch: usize,
}

impl PointsShape {
    /// The floats from one point's matrix to the next. It is an odd number of cache lines, so that
    /// the matrices do not all start in one set of the cache.
    fn point_step(self) -> usize {
        (self.rows * self.pitch).next_multiple_of(2 * CACHE_LINE_FLOATS) + CACHE_LINE_FLOATS
    }

    /// The floats that the points take.
    pub fn floats(self) -> usize {
        self.side * self.side * self.point_step()
    }

    pub fn at(self, start: *mut f32) -> Points {
        let first = ScratchMatrix { start, pitch: self.pitch };
        Points { first, point_step: self.point_step(), side: self.side }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Points {
    first: ScratchMatrix<f32>,
    point_step: usize,
    side: usize,
}

impl Points {
    pub fn matrix(self, point: usize) -> ScratchMatrix<f32> {
        let start = self.first.start.wrapping_add(point * self.point_step);
        ScratchMatrix { start, ..self.first }
    }

    /// A grid for each row from `row`.
    pub fn grids(self, row: usize) -> Grids {
        Grids {
            start: self.first.row(row),
            next: self.first.pitch,
            down: self.side * self.point_step,
            across: self.point_step,
        }
    }
}

/// An image under square tiles, and the transform that takes those to points.
pub(super) struct TiledImage {
    pub tiles: ImageWindows,
    transform: Transform,
}

/// Along both dimensions, a tile covers `side` pixels, and the next one starts `step` further on.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub side: usize,
    pub step: usize,
    pub origin: [isize; 2],
}

impl TiledImage {
    /// There are enough tiles to give this many `windows` down and across.
    pub fn new(image: &Spec, tiling: Tiling, windows: [usize; 2], transform: Transform) -> Self {
        let Tiling { side, step, origin } = tiling;
        let slides = origin.map(|origin| Slide { size: side, stride: step, dilation: 1, origin });
        let counts = windows.map(|count| count.div_ceil(step));
        Self { tiles: ImageWindows::new(image, slides, counts), transform }
    }

    /// The floats that [`Self::transform`] needs to pack the pixels of so many tiles. A transform
    /// reads whole vectors, and so up to one past the last pixel.
    pub fn packed_len(&self, tiles: usize, channels: usize) -> usize {
        self.tiles.packed_len(tiles, channels) + MAX_LANES
    }

    pub fn prefetch(
        &self,
        buffer: &Buffer,
        tiles: Range<usize>,
        channels: Range<usize>,
        prefetcher: &mut Prefetcher,
    ) {
        self.tiles.packed(tiles, channels).prefetch(buffer, prefetcher);
    }

    /// Transforms some channels of some tiles, by way of a packed copy in `pixels`.
    ///
    /// # Safety
    /// `buffer` holds the image, which has that part. `pixels` has [`Self::packed_len`] floats, and
    /// `points` a row of whole vectors for each tile.
    pub unsafe fn transform(
        &self,
        kernels: &Microkernels<f32>,
        buffer: &Buffer,
        tiles: Range<usize>,
        channels: Range<usize>,
        pixels: *mut f32,
        points: Points,
    ) {
        let packed = self.tiles.packed(tiles, channels.clone());
        // SAFETY: the caller makes the same promise.
        unsafe { packed.pack(kernels, buffer, pixels) };
        let mut row = 0;
        for run in packed.runs() {
            let grids = Grids {
                start: pixels.wrapping_add(packed.run_offset(&run)),
                next: packed.window_step(),
                down: packed.plane_step,
                across: packed.pixel_step,
            };
            // SAFETY: the grids are those just packed, and the points have a row for each.
            unsafe { (self.transform)(&grids, &points.grids(row), run.len, channels.len()) };
            row += run.len;
        }
    }
}
