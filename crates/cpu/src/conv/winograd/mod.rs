//! Winograd's F(2×2, 3×3): a 2×2 tile of a 3×3 convolution from 16 multiplications, not 36.
//!
//! Tiles of the image and the weight are each [transformed](transform) into 16 points. Each point
//! is then an ordinary product over channels, and a last transform turns the 16 sums into pixels.
//! The transforms only add, subtract and halve, so the error is that of a direct sum whose every
//! pixel were as large as the tile's greatest. Larger tiles would save more, and lose a digit.

mod forward;
mod transform;
mod weight;

pub(super) use forward::Winograd;
use rushlight_kernel::{Buffer, Spec};
use transform::{Grids, Transform};
pub(super) use weight::WinogradGradient;

use super::image::{Image, Slide};
use crate::matmul::{Kernels, Sheet};

const POINTS: usize = 16;
/// The input channels, and the output channels, that are transformed at once. All points of such
/// a block of the weight take a quarter of a megabyte.
const CHANNELS: usize = 64;

/// Whether the saving outweighs the transforms, for this many images and windows on each.
pub(super) fn pays(
    slides: &[Slide; 2],
    channels: [usize; 2],
    images: usize,
    windows: &[usize],
) -> bool {
    let tiles = images * windows[0].div_ceil(2) * windows[1].div_ceil(2);
    slides.iter().all(|slide| [slide.size, slide.stride, slide.dilation] == [3, 1, 1])
        && channels[0].min(channels[1]) >= 16
        && channels[0] * channels[1] >= 24 * 24
        && tiles >= 16
        && 3 * tiles <= images * windows[0] * windows[1]
}

/// The image under windows of `size` by `size`, one for each tile of a convolution's `windows`.
fn tiled(spec: &Spec, size: usize, origin: [isize; 2], windows: &[usize]) -> Image {
    let slides = origin.map(|origin| Slide { size, stride: 2, dilation: 1, origin });
    Image::new(spec, slides, &[windows[0].div_ceil(2), windows[1].div_ceil(2)])
}

/// A sheet for each point.
#[derive(Clone, Copy)]
struct Points {
    first: Sheet<f32>,
    /// The elements from one point's sheet to the next.
    apart: usize,
}

impl Points {
    /// Sheets start a cache line out of step, so that they do not all fall into one set.
    const fn room(rows: usize, pitch: usize) -> usize {
        POINTS * ((rows * pitch).next_multiple_of(16) + 16)
    }

    fn new(start: *mut f32, rows: usize, pitch: usize) -> Self {
        Self { first: Sheet { start, pitch }, apart: Self::room(rows, pitch) / POINTS }
    }

    fn point(self, point: usize) -> Sheet<f32> {
        Sheet { start: self.first.start.wrapping_add(point * self.apart), ..self.first }
    }

    /// A grid for each row from `row`.
    fn grids(self, row: usize) -> Grids {
        Grids {
            start: self.first.row(row),
            next: self.first.pitch,
            down: 4 * self.apart,
            across: self.apart,
        }
    }
}

/// Transforms some channels of some tiles of an image, into a row of each point for each tile.
///
/// # Safety
/// `buffer` holds the image, which has that part. `room` has [`Image::room`] and a vector more.
unsafe fn transform_tiles(
    kernels: &Kernels<f32>,
    (image, buffer): (&Image, &Buffer),
    [tiles, channels]: [core::ops::Range<usize>; 2],
    transform: Transform,
    (room, points): (*mut f32, Points),
) {
    let (staged, mut row) = (image.staged(tiles, channels.len()), 0);
    // SAFETY: the caller makes these promises, and the grids are those just staged.
    unsafe {
        staged.fill(kernels, buffer, channels.start, room);
        for stretch in staged.stretches() {
            let from = Grids {
                start: room.add(stretch.offset),
                next: staged.step() as usize,
                down: staged.plane,
                across: channels.len(),
            };
            transform(&from, &points.grids(row), [stretch.len, channels.len()]);
            row += stretch.len;
        }
    }
}
