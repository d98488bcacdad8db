//! Packs the part of an image that some windows cover: as operands, and padded with zeros.
//!
//! The copy has a plane for each row of the window, holding the pixels that slide under that row.
//! Where neighbouring windows share nothing along the width, it has a plane for each tap instead.
//! So each tap lies at the same offset from the start of every window.

use core::ops::Range;

use rushlight_kernel::{Buffer, Spec};

use super::slide::{Slide, inside};
use crate::matmul::{Matrix, Microkernels, Operand, Prefetcher, RowRun, Terms};

/// The most channels that are packed channels first. To transpose so few, as those of a colour
/// image, would leave at least three quarters of each AVX-512 vector empty.
const FEW_CHANNELS: usize = 4;

/// A batch of images, and the windows over them. Windows are numbered by image, line and column.
pub(super) struct ImageWindows {
    /// The first line of the first image, as pixels by channels.
    first_line: Matrix,
    images: usize,
    height: usize,
    image_stride: isize,
    line_stride: isize,
    slides: [Slide; 2],
    /// The number of windows down and across an image.
    pub down: usize,
    pub across: usize,
    /// The taps of one window that lie side by side in a plane.
    pub adjacent_taps: usize,
    /// The pixels from one window to the next in a plane.
    pub window_pixels: usize,
    pub packing: Packing,
}

/// What lies side by side in a plane.
#[derive(Clone, Copy)]
pub(super) enum Packing {
    /// The channels of a pixel, with this many in each operand.
    ChannelsLast { terms: usize },
    /// The pixels of a channel.
    ChannelsFirst,
    /// The channels of a pixel, with two images in each operand. Each of the first `pairs` images
    /// has its partner `distance` images on, and any other is paired with zeros.
    PairedImages { pairs: usize, distance: usize },
}

/// Windows that follow one another on a line.
pub(super) struct WindowRun {
    pub image: usize,
    /// The first window's place among those of its image.
    pub line: usize,
    pub column: usize,
    pub len: usize,
    /// The pixels before the first in a plane.
    first_pixel: usize,
}

impl ImageWindows {
    pub fn new(spec: &Spec, slides: [Slide; 2], [down, across]: [usize; 2]) -> Self {
        let layout = &spec.layout;
        let Slide { size, stride, dilation, .. } = slides[1];
        let leaves_no_gaps = dilation == 1 && stride <= size;
        Self {
            first_line: Matrix::new(spec, [3, 1]),
            images: layout.shape[0],
            height: layout.shape[2],
            image_stride: layout.strides[0],
            line_stride: layout.strides[2],
            slides,
            down,
            across,
            adjacent_taps: if leaves_no_gaps { size } else { 1 },
            window_pixels: if leaves_no_gaps { stride } else { 1 },
            packing: Packing::ChannelsLast { terms: 1 },
        }
    }

    /// Whether it has a few channels, each with its pixels adjacent, and is best packed so too.
    pub fn suits_channels_first(&self) -> bool {
        let Matrix { shape: [_, channels], strides: [pixel_stride, _], .. } = self.first_line;
        channels <= FEW_CHANNELS && pixel_stride == 1 && self.adjacent_taps > 1
    }

    /// For sums over pixels in pairs. Two images have the same padding at each place, where two
    /// pixels of one image may not, so a pair takes a pixel from each half of the batch.
    pub fn pair_images(&mut self) {
        let half = self.images.div_ceil(2);
        self.packing = Packing::PairedImages { pairs: self.images - half, distance: half };
        self.images = half;
    }

    /// The number of windows.
    pub fn count(&self) -> usize {
        self.images * self.down * self.across
    }

    #[inline]
    pub fn taps(&self) -> usize {
        self.slides[0].size * self.slides[1].size
    }

    #[inline]
    pub fn planes(&self) -> usize {
        self.taps() / self.adjacent_taps
    }

    /// The pixels in a plane for this many windows on this many lines.
    #[inline]
    fn plane_pixels(&self, windows: usize, lines: usize) -> usize {
        windows * self.window_pixels + lines * (self.adjacent_taps - self.window_pixels)
    }

    /// The operands that hold this many channels of one pixel.
    #[inline]
    fn operands(&self, channels: usize) -> usize {
        match self.packing {
            Packing::ChannelsLast { terms } => channels.div_ceil(terms),
            Packing::ChannelsFirst | Packing::PairedImages { .. } => channels,
        }
    }

    /// The operands that packing any `windows` consecutive windows may need.
    pub fn packed_len(&self, windows: usize, channels: usize) -> usize {
        let most_lines = windows.div_ceil(self.across) + 1;
        self.planes() * self.plane_pixels(windows, most_lines) * self.operands(channels)
    }

    /// Cuts `windows` at the ends of lines.
    #[inline]
    pub fn runs(&self, windows: Range<usize>) -> impl Iterator<Item = WindowRun> {
        let lines_before = windows.start / self.across;
        let mut image = lines_before / self.down;
        let mut line = lines_before % self.down;
        let mut column = windows.start % self.across;
        let mut remaining = windows.len();
        let mut first_pixel = 0;
        core::iter::from_fn(move || {
            if remaining == 0 {
                return None;
            }
            let len = remaining.min(self.across - column);
            let run = WindowRun { image, line, column, len, first_pixel };
            remaining -= len;
            first_pixel += self.plane_pixels(len, 1);
            column = 0;
            line += 1;
            if line == self.down {
                line = 0;
                image += 1;
            }
            Some(run)
        })
    }

    /// How some channels of some windows are laid out once they are packed.
    #[inline]
    pub fn packed(&self, windows: Range<usize>, channels: Range<usize>) -> PackedWindows<'_> {
        let lines = (windows.end - 1) / self.across + 1 - windows.start / self.across;
        let pixels = self.plane_pixels(windows.len(), lines);
        let operands = self.operands(channels.len());
        let is_channels_first = matches!(self.packing, Packing::ChannelsFirst);
        PackedWindows {
            source: self,
            windows,
            channels,
            pixel_step: if is_channels_first { 1 } else { operands },
            channel_step: if is_channels_first { pixels } else { 1 },
            plane_step: pixels * operands,
        }
    }
}

/// The layout of one packed copy. Its offsets count operands.
pub(super) struct PackedWindows<'a> {
    source: &'a ImageWindows,
    windows: Range<usize>,
    channels: Range<usize>,
    pub pixel_step: usize,
    pub channel_step: usize,
    pub plane_step: usize,
}

impl PackedWindows<'_> {
    #[inline]
    pub fn runs(&self) -> impl Iterator<Item = WindowRun> {
        self.source.runs(self.windows.clone())
    }

    /// Where the first window of a run starts.
    #[inline]
    pub fn run_offset(&self, run: &WindowRun) -> usize {
        run.first_pixel * self.pixel_step
    }

    /// The offset from one window of a run to the next.
    #[inline]
    pub fn window_step(&self) -> usize {
        self.source.window_pixels * self.pixel_step
    }

    /// The offset from the start of a window to the first channel of a tap.
    #[inline]
    pub fn tap_offset(&self, tap: usize) -> usize {
        let adjacent = self.source.adjacent_taps;
        tap / adjacent * self.plane_step + tap % adjacent * self.pixel_step
    }

    /// The packed channels of `count` pixels of an image that are `step` apart, from line `y` and
    /// column `x` on.
    #[inline]
    fn pixels(
        &self,
        buffer: &Buffer,
        image: usize,
        [y, x]: [isize; 2],
        step: usize,
        count: usize,
    ) -> Matrix {
        let ImageWindows { first_line, image_stride, line_stride, .. } = *self.source;
        let pixel_stride = first_line.strides[0];
        let offset = image as isize * image_stride + y * line_stride + x * pixel_stride;
        let first = first_line.within(buffer).part(0..1, self.channels.clone());
        first.with_rows(RowRun { offset, stride: step as isize * pixel_stride, count })
    }

    /// Lists the lines that [`Self::pack`] will read, but for those that the windows above did.
    pub fn prefetch(&self, buffer: &Buffer, prefetcher: &mut Prefetcher) {
        let [down, across] = self.source.slides;
        let width = self.source.first_line.shape[0];
        for run in self.runs() {
            let x = across.at(run.column, 0).max(0);
            let count = width.min(run.len * across.stride + across.size);
            let seen = if run.line == 0 { 0 } else { down.size.saturating_sub(down.stride) };
            for tap in seen..down.size {
                let y = down.at(run.line, tap);
                prefetcher.push(self.pixels(buffer, run.image, [y, x], 1, count));
            }
        }
    }

    /// Makes the copy.
    ///
    /// # Safety
    /// `buffer` holds the image, which has these windows and channels, and `packed` has
    /// [`ImageWindows::packed_len`] operands.
    pub unsafe fn pack<O: Operand>(
        &self,
        kernels: &Microkernels<O, f32>,
        buffer: &Buffer,
        packed: *mut O,
    ) {
        let source = self.source;
        let [down, across] = source.slides;
        let width = source.first_line.shape[0];
        let step = if source.adjacent_taps > 1 { 1 } else { across.stride };
        let planes_in_row = across.size / source.adjacent_taps;
        for run in self.runs() {
            let count = source.plane_pixels(run.len, 1);
            let first_plane = packed.wrapping_add(self.run_offset(&run));
            for (place, tap) in (0..across.size).step_by(source.adjacent_taps).enumerate() {
                let x = across.at(run.column, tap);
                let columns = inside(x, step, count, width);
                let x = x + (columns.start * step) as isize;
                for tap_row in 0..down.size {
                    let y = down.at(run.line, tap_row);
                    let is_inside = (0..source.height as isize).contains(&y);
                    let kept = if is_inside { columns.clone() } else { 0..0 };
                    let pixels = self.pixels(buffer, run.image, [y, x], step, kept.len());
                    let plane = tap_row * planes_in_row + place;
                    let to = first_plane.wrapping_add(plane * self.plane_step);
                    // SAFETY: only pixels inside the image are read, and the plane has `count`
                    // pixels for this run.
                    unsafe {
                        self.zero(to, 0..kept.start);
                        self.copy(
                            kernels,
                            run.image,
                            &pixels,
                            to.add(kept.start * self.pixel_step),
                        );
                        self.zero(to, kept.end..count);
                    }
                }
            }
        }
    }

    /// Copies some `pixels` of an image into a plane.
    ///
    /// # Safety
    /// They are in bounds, and the plane has as many from `to` on.
    #[inline]
    unsafe fn copy<O: Operand>(
        &self,
        kernels: &Microkernels<O, f32>,
        image: usize,
        pixels: &Matrix,
        to: *mut O,
    ) {
        let pixel_step = self.pixel_step as isize;
        match self.source.packing {
            // SAFETY: the caller makes the same promise.
            Packing::ChannelsLast { .. } => unsafe { kernels.copy_left(pixels, to, pixel_step) },
            Packing::ChannelsFirst => {
                let channels = Terms::from(pixels.transposed());
                // SAFETY: the caller makes the same promise.
                unsafe { kernels.copy_terms(&channels, to, self.channel_step as isize) }
            }
            Packing::PairedImages { pairs, distance } => {
                let second =
                    (image < pairs).then_some(distance as isize * self.source.image_stride);
                // SAFETY: the caller makes the same promise, and the partner has the same pixels.
                unsafe { kernels.copy_terms(&Terms { first: *pixels, second }, to, pixel_step) }
            }
        }
    }

    /// Writes padding.
    ///
    /// # Safety
    /// A plane has these `pixels`, counting from `start`.
    #[inline]
    unsafe fn zero<O>(&self, start: *mut O, pixels: Range<usize>) {
        if pixels.is_empty() {
            return;
        }
        let is_channels_first = matches!(self.source.packing, Packing::ChannelsFirst);
        let rows = if is_channels_first { self.channels.len() } else { 1 };
        for row in 0..rows {
            let offset = row * self.channel_step + pixels.start * self.pixel_step;
            // SAFETY: these are the caller's pixels, and zero bits are an operand.
            unsafe { start.add(offset).write_bytes(0, pixels.len() * self.pixel_step) };
        }
    }
}
