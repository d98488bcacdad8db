//! Stages the part of an image that some windows cover: as operands, channels last, padded with zeros.
//!
//! The copy has a plane for each row of the window, holding the input that slides under that row.
//! Where neighbouring windows share nothing along the width, it has a plane for each tap instead.

use core::ops::Range;

use rushlight_kernel::named::Conv;
use rushlight_kernel::{Buffer, Spec};

use crate::matmul::{Matrix, Microkernels, Operand, Prefetcher, RowRun, Terms};

/// Along one dimension, tap `k` of window `i` is at `origin + i * stride + k * dilation`.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub origin: isize,
}

impl Slide {
    pub fn pair(Conv { window, .. }: &Conv) -> [Self; 2] {
        [0, 1].map(|dim| Self {
            size: window.size[dim],
            stride: window.stride[dim],
            dilation: window.dilation[dim],
            origin: -(window.padding[dim] as isize),
        })
    }

    fn at(&self, window: usize, tap: usize) -> isize {
        self.origin + (window * self.stride + tap * self.dilation) as isize
    }
}

/// A batch of images, and the windows over them. Windows are numbered by image, line and column.
pub(super) struct Image {
    /// The first line, as pixels by channels.
    line: Matrix,
    height: usize,
    /// The distances between images, and between lines.
    strides: [isize; 2],
    slides: [Slide; 2],
    images: usize,
    /// The number of windows down and across.
    pub windows: [usize; 2],
    /// The taps of one window that lie side by side in a plane.
    pub adjacent: usize,
    /// The pixels from one window to the next in a plane.
    pub advance: usize,
    /// The channels in each staged operand.
    channel_terms: usize,
    /// Set if each operand holds a pixel from two images instead.
    pub partners: Option<Partners>,
}

/// Pairs each image in the first half of a batch with one in the second.
#[derive(Clone, Copy)]
pub(super) struct Partners {
    /// The images that have a partner. Any other is paired with zeros.
    pub count: usize,
    /// The images from each to its partner.
    pub distance: usize,
}

impl Image {
    pub fn new(spec: &Spec, slides: [Slide; 2], windows: &[usize]) -> Self {
        let (layout, across) = (&spec.layout, slides[1]);
        let overlap = across.dilation == 1 && across.stride <= across.size;
        let (adjacent, advance) = if overlap { (across.size, across.stride) } else { (1, 1) };
        Self {
            line: Matrix::new(spec, [3, 1]),
            height: layout.shape[2],
            strides: [layout.strides[0], layout.strides[2]],
            slides,
            images: layout.shape[0],
            windows: [windows[0], windows[1]],
            adjacent,
            advance,
            channel_terms: 1,
            partners: None,
        }
    }

    /// For sums over channels, of which each `O` holds neighbours.
    pub fn summed_over_channels<O: Operand>(self) -> Self {
        Self { channel_terms: O::TERMS, ..self }
    }

    /// For sums over pixels. Two images have the same padding at each place, where two pixels of
    /// one image may not, so a pair takes a pixel from each.
    pub fn summed_over_pixels<O: Operand>(self) -> Self {
        let images = O::steps(self.images);
        let partners = Partners { count: self.images - images, distance: images };
        Self { images, partners: (O::TERMS > 1).then_some(partners), ..self }
    }

    /// The number of windows.
    pub fn count(&self) -> usize {
        self.images * self.windows[0] * self.windows[1]
    }

    pub fn taps(&self) -> usize {
        self.slides[0].size * self.slides[1].size
    }

    pub fn planes(&self) -> usize {
        self.taps() / self.adjacent
    }

    /// The pixels in a plane for this many windows on this many lines.
    fn pixels(&self, windows: usize, lines: usize) -> usize {
        windows * self.advance + lines * (self.adjacent - self.advance)
    }

    /// The operands that staging any `windows` consecutive windows may need.
    pub fn room(&self, windows: usize, channels: usize) -> usize {
        let pixels = self.pixels(windows, windows.div_ceil(self.windows[1]) + 1);
        self.planes() * pixels * channels.div_ceil(self.channel_terms)
    }

    /// Cuts `windows` at the ends of lines. The offsets are those for one channel.
    pub fn stretches(&self, windows: Range<usize>) -> impl Iterator<Item = Stretch> {
        let (width, mut left) = (self.windows[1], windows.len());
        let (mut line, mut column, mut offset) = (windows.start / width, windows.start % width, 0);
        core::iter::from_fn(move || {
            let stretch = Stretch { offset, len: left.min(width - column), line, column };
            offset += self.pixels(stretch.len, 1);
            (line, column, left) = (line + 1, 0, left - stretch.len);
            (stretch.len > 0).then_some(stretch)
        })
    }

    /// How `windows` are laid out when they are staged with this many channels.
    pub fn staged(&self, windows: Range<usize>, channels: usize) -> Staged<'_> {
        let lines = (windows.end - 1) / self.windows[1] + 1 - windows.start / self.windows[1];
        let pitch = channels.div_ceil(self.channel_terms);
        let plane = self.pixels(windows.len(), lines) * pitch;
        Staged { image: self, windows, channels, pitch, plane }
    }
}

/// The layout of one staged copy. Its offsets count operands.
pub(super) struct Staged<'a> {
    image: &'a Image,
    windows: Range<usize>,
    channels: usize,
    /// The size of a pixel, and of a plane.
    pub pitch: usize,
    pub plane: usize,
}

/// Windows that lie on one line.
pub(super) struct Stretch {
    /// Where the first starts in a plane.
    pub offset: usize,
    pub len: usize,
    /// The line, counting on through the images, and the first window's place in it.
    pub line: usize,
    pub column: usize,
}

impl Staged<'_> {
    /// The offset from one window of a stretch to the next.
    pub fn step(&self) -> isize {
        (self.image.advance * self.pitch) as isize
    }

    /// The offset from the start of a window to the first channel of each tap.
    pub fn tap(&self, tap: usize) -> usize {
        tap / self.image.adjacent * self.plane + tap % self.image.adjacent * self.pitch
    }

    pub fn stretches(&self) -> impl Iterator<Item = Stretch> {
        self.image
            .stretches(self.windows.clone())
            .map(|stretch| Stretch { offset: stretch.offset * self.pitch, ..stretch })
    }

    /// Lists the lines that [`Self::fill`] will read, but for those that the windows above did.
    pub fn expect(&self, buffer: &Buffer, first: usize, ahead: &mut Prefetcher) {
        let (image, [down, across]) = (self.image, self.image.slides);
        let pixels = image.line.within(buffer).part(0..1, first..first + self.channels);
        for stretch in self.stretches() {
            let (number, line) = (stretch.line / image.windows[0], stretch.line % image.windows[0]);
            let x = across.at(stretch.column, 0);
            let count = (stretch.len * across.stride + across.size).min(image.line.shape[0]);
            let fresh = if line == 0 { 0 } else { down.size.saturating_sub(down.stride) };
            for y in (fresh..down.size).map(|tap| down.at(line, tap)) {
                let offset = number as isize * image.strides[0]
                    + y * image.strides[1]
                    + x.max(0) * pixels.strides[0];
                ahead.push(pixels.with_rows(RowRun { offset, stride: pixels.strides[0], count }));
            }
        }
    }

    /// Makes the copy, of the channels from `first`.
    ///
    /// # Safety
    /// `buffer` holds the image, which has those channels, and `staging` has [`Image::room`].
    pub unsafe fn fill<O: Operand>(
        &self,
        kernels: &Microkernels<O, f32>,
        buffer: &Buffer,
        first: usize,
        staging: *mut O,
    ) {
        let Self { image, channels, pitch, .. } = *self;
        let [down, across] = image.slides;
        let width = image.line.shape[0];
        let pixels = image.line.within(buffer).part(0..width, first..first + channels);
        let step = if image.adjacent > 1 { 1 } else { across.stride };
        for stretch in self.stretches() {
            let (number, line) = (stretch.line / image.windows[0], stretch.line % image.windows[0]);
            let (count, mut to) =
                (image.pixels(stretch.len, 1), staging.wrapping_add(stretch.offset));
            for tap_row in 0..down.size {
                let y = down.at(line, tap_row);
                for tap in (0..across.size).step_by(image.adjacent) {
                    let x = across.at(stretch.column, tap);
                    let before = |edge: usize| {
                        ((edge as isize - x).max(0) as usize).div_ceil(step).min(count)
                    };
                    let inside = if (0..image.height as isize).contains(&y) {
                        before(0)..before(width)
                    } else {
                        0..0
                    };
                    let offset = number as isize * image.strides[0]
                        + y * image.strides[1]
                        + (x + (inside.start * step) as isize) * pixels.strides[0];
                    let source = pixels.with_rows(RowRun {
                        offset,
                        stride: step as isize * pixels.strides[0],
                        count: inside.len(),
                    });
                    // SAFETY: only pixels inside the image are read, and `count` are written.
                    unsafe {
                        zero(to, inside.start * pitch);
                        self.copy(kernels, number, &source, to.add(inside.start * pitch));
                        zero(to.add(inside.end * pitch), (count - inside.end) * pitch);
                    }
                    to = to.wrapping_add(self.plane);
                }
            }
        }
    }

    /// Copies some `pixels` of image `number`.
    ///
    /// # Safety
    /// They are in bounds, and `to` has room for them.
    #[inline]
    unsafe fn copy<O: Operand>(
        &self,
        kernels: &Microkernels<O, f32>,
        number: usize,
        pixels: &Matrix,
        to: *mut O,
    ) {
        let pitch = self.pitch as isize;
        if let Some(Partners { count, distance }) = self.image.partners {
            let second = (number < count).then_some(distance as isize * self.image.strides[0]);
            // SAFETY: the caller makes the same promise, and the partner has the same pixels.
            unsafe { kernels.copy_terms(&Terms { first: *pixels, second }, to, pitch) }
        } else {
            // SAFETY: the caller makes the same promise.
            unsafe { kernels.copy_left(pixels, to, pitch) }
        }
    }
}

/// Spares the call to `memset` where there is no padding.
#[inline]
unsafe fn zero<O>(start: *mut O, len: usize) {
    if len > 0 {
        // SAFETY: the caller has room for them.
        unsafe { start.write_bytes(0, len) }
    }
}
