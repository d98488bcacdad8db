//! Winograd's methods for 3×3 convolutions: F(2×2) finds a tile of 4 pixels from 16 multiplications,
//! not 36, and F(4×4) one of 16 from 36, not 144. For the 2×2 [phases](phase) of a 4×4 convolution
//! of stride 2, or of its transpose, F(4×4) takes 25 and not 64.
//!
//! Tiles of the image and the weight are each [transformed](transform) into that many points. Each
//! point is then an ordinary product over channels, and a last transform turns the sums into
//! pixels. The error is that of a direct sum whose every pixel were as large as the tile's
//! greatest, and about twice that for F(4×4). Points are always f32, since rounding them to bf16
//! would multiply its error as well.

mod forward;
mod phase;
mod rules;
mod transform;
mod weight;

pub(super) use forward::Winograd;
pub(super) use phase::Phase;
use rushlight_kernel::{Buffer, Spec};
pub(super) use transform::Transforms;
use transform::{Grids, Transform};
pub(super) use weight::WinogradGradient;

use super::image::{Image, Slide};
use crate::Level;
use crate::matmul::{Microkernels, ScratchMatrix};

/// The input channels, and the output channels, that are transformed at once: a panel of them.
const CHANNELS: usize = 64;
/// With fewer channels vectors are part empty, and with fewer tiles the microkernel's rows are.
const FEWEST_CHANNELS: usize = 16;
const FEWEST_TILES: usize = 16;
/// Each phase passes over the whole image, so more than four would wait for memory.
const MOST_STRIDE: usize = 2;

// The time that each point of a transform takes for one channel, or for one pair of channels of the
// weight, in multiply-adds of the microkernel. They are counts of loads, stores and additions.
const IMAGE_COST: usize = 8;
const OUTPUT_COST: usize = 6;
const WEIGHT_COST: usize = 8;

impl Transforms {
    /// The quickest method for this many images and windows on each, unless the direct sum is
    /// quicker, with this many `terms` in each multiply-add.
    pub(super) fn best(
        level: Level,
        slides: &[Slide; 2],
        [inputs, outputs]: [usize; 2],
        images: usize,
        windows: &[usize],
        terms: usize,
    ) -> Option<&'static Self> {
        let stride = slides[0].stride;
        if inputs.min(outputs) < FEWEST_CHANNELS || stride > MOST_STRIDE {
            return None;
        }
        let tiles = |tile: usize| images * windows[0].div_ceil(tile) * windows[1].div_ceil(tile);
        let fits = |method: &&Self| {
            let wanted = [method.taps * stride, stride, 1];
            slides.iter().all(|slide| [slide.size, slide.stride, slide.dilation] == wanted)
                && tiles(method.tile) >= FEWEST_TILES
        };
        let pairs = (inputs * outputs) as u64;
        let image = IMAGE_COST * inputs * outputs.div_ceil(CHANNELS);
        let output = OUTPUT_COST * outputs * inputs.div_ceil(CHANNELS);
        let time = |method: &&Self| {
            let all_tiles = tiles(method.tile) as u64 * (pairs + (image + output) as u64);
            (stride * stride * method.points()) as u64 * (all_tiles + WEIGHT_COST as u64 * pairs)
        };
        let direct = (tiles(1) * slides[0].size * slides[1].size) as u64 * pairs / terms as u64;
        let best = Self::all(level).iter().filter(fits).min_by_key(time)?;
        (time(&best) < direct).then_some(best)
    }
}

/// The image under windows of `size` by `size`, one for each `tile` of a convolution's `windows`.
fn tiled(spec: &Spec, [tile, size]: [usize; 2], origin: [isize; 2], windows: &[usize]) -> Image {
    let slides = origin.map(|origin| Slide { size, stride: tile, dilation: 1, origin });
    Image::new(spec, slides, &[windows[0].div_ceil(tile), windows[1].div_ceil(tile)])
}

/// A sheet for each point.
#[derive(Clone, Copy)]
struct Points {
    first: ScratchMatrix<f32>,
    /// The elements from one point's sheet to the next.
    apart: usize,
    /// The points across a grid.
    side: usize,
}

impl Points {
    /// The elements for a square of points, each of which has this many rows.
    fn len(side: usize, rows: usize, pitch: usize) -> usize {
        side * side * Self::apart(rows, pitch)
    }

    /// Sheets start a cache line out of step, so that they do not all fall into one set.
    fn apart(rows: usize, pitch: usize) -> usize {
        const LINE: usize = 16;
        (rows * pitch).next_multiple_of(2 * LINE) + LINE
    }

    fn new(start: *mut f32, side: usize, rows: usize, pitch: usize) -> Self {
        Self { first: ScratchMatrix { start, pitch }, apart: Self::apart(rows, pitch), side }
    }

    fn point(self, point: usize) -> ScratchMatrix<f32> {
        ScratchMatrix { start: self.first.start.wrapping_add(point * self.apart), ..self.first }
    }

    /// A grid for each row from `row`.
    fn grids(self, row: usize) -> Grids {
        Grids {
            start: self.first.row(row),
            next: self.first.pitch,
            down: self.side * self.apart,
            across: self.apart,
        }
    }
}

/// Transforms some channels of some tiles of an image, into a row of each point for each tile.
///
/// # Safety
/// `buffer` holds the image, which has that part. `staging` has [`Image::room`] and a vector more.
unsafe fn transform_tiles(
    kernels: &Microkernels<f32>,
    (image, buffer): (&Image, &Buffer),
    [tiles, channels]: [core::ops::Range<usize>; 2],
    transform: Transform,
    (staging, points): (*mut f32, Points),
) {
    let (staged, mut row) = (image.staged(tiles, channels.len()), 0);
    // SAFETY: the caller makes these promises, and the grids are those just staged.
    unsafe {
        staged.fill(kernels, buffer, channels.start, staging);
        for stretch in staged.stretches() {
            let from = Grids {
                start: staging.add(stretch.offset),
                next: staged.step() as usize,
                down: staged.plane,
                across: channels.len(),
            };
            transform(&from, &points.grids(row), [stretch.len, channels.len()]);
            row += stretch.len;
        }
    }
}
