//! The left side of a product: a row of bytes for each window. A matrix's rows, and the pixels of a
//! pointwise convolution, are read where they lie. Other windows are unfolded, a few at a time.

use core::ops::Range;
use core::ptr;

use rushlight_kernel::named::{Conv, Window};
use rushlight_kernel::{Layout, Spec};

use super::tile::{Left, STEP};

const ONE_PIXEL: Window =
    Window { size: [1, 1], stride: [1, 1], padding: [0, 0], dilation: [1, 1] };

/// Windows over images whose channels are adjacent. They are numbered by image, line and column.
pub(super) struct Windows {
    window: Window,
    offset: usize,
    images: usize,
    /// The height and width of an image.
    size: [usize; 2],
    /// The distances between images, lines and pixels.
    strides: [isize; 3],
    /// The windows down and across an image.
    counts: [usize; 2],
    /// The channels of one group.
    channels: usize,
    zero: u8,
}

impl Windows {
    pub fn of_matrix(layout: &Layout, zero: u8) -> Self {
        let rows = layout.shape[0];
        Self {
            window: ONE_PIXEL,
            offset: layout.offset,
            images: 1,
            size: [1, rows],
            strides: [0, 0, layout.strides[0]],
            counts: [1, rows],
            channels: layout.shape[1],
            zero,
        }
    }

    pub fn of_images(layout: &Layout, conv: &Conv, output: &Spec, zero: u8) -> Self {
        let shape = &layout.shape;
        let counts = [2, 3].map(|dim| output.layout.shape[dim]);
        let channels = shape[1] / conv.groups;
        if conv.window == ONE_PIXEL && counts == shape[2..] {
            let pixels = [shape[0] * shape[2] * shape[3], shape[1]];
            if let Some(matrix) = layout.permute(&[0, 2, 3, 1]).reshape(&pixels) {
                return Self { channels, ..Self::of_matrix(&matrix, zero) };
            }
        }
        Self {
            window: conv.window,
            offset: layout.offset,
            images: shape[0],
            size: [shape[2], shape[3]],
            strides: [0, 2, 3].map(|dim| layout.strides[dim]),
            counts,
            channels,
            zero,
        }
    }

    pub fn count(&self) -> usize {
        self.images * self.counts[0] * self.counts[1]
    }

    /// The bytes that unfolding takes for each window, or 0 if they are read where they lie.
    pub fn unfolded_bytes(&self) -> usize {
        let is_one_line = self.counts == self.size && self.count() == self.size[1];
        if self.window == ONE_PIXEL && is_one_line && self.channels.is_multiple_of(STEP) {
            return 0;
        }
        (self.window.size[0] * self.window.size[1] * self.channels).next_multiple_of(STEP)
    }

    /// The `windows` of one group, from the buffer at `address`.
    ///
    /// # Safety
    /// The buffer holds the images, which have those windows, and `unfolded` has
    /// [`Self::unfolded_bytes`] for each.
    pub unsafe fn rows(
        &self,
        address: usize,
        group: usize,
        windows: Range<usize>,
        unfolded: *mut u8,
    ) -> Left {
        let first = (address + self.offset + group * self.channels) as *const u8;
        let rows = windows.len();
        let zero = self.zero;
        let pitch = self.unfolded_bytes();
        if pitch == 0 {
            let pitch = self.strides[2];
            let start = first.wrapping_offset(windows.start as isize * pitch);
            return Left { start, pitch, rows, zero };
        }
        let [down, across] = self.counts;
        let mut line = windows.start / across;
        let mut column = windows.start % across;
        let mut done = 0;
        while done < rows {
            let image = first.wrapping_offset((line / down) as isize * self.strides[0]);
            let y = line % down;
            let len = (rows - done).min(across - column);
            for at in 0..len {
                // SAFETY: this is one of the caller's windows, and its part of that memory.
                unsafe {
                    let to = unfolded.add((done + at) * pitch);
                    // Whatever ends the last step is multiplied by zero, but must be some number.
                    to.add(pitch - STEP).cast::<[u8; STEP]>().write([0; STEP]);
                    self.unfold(image, [y, column + at], to);
                }
            }
            line += 1;
            column = 0;
            done += len;
        }
        Left { start: unfolded, pitch: pitch as isize, rows, zero }
    }

    /// Copies the window at `place`, down and across one `image`.
    #[inline]
    unsafe fn unfold(&self, image: *const u8, place: [usize; 2], mut to: *mut u8) {
        let (Window { size, stride, padding, dilation }, channels) = (self.window, self.channels);
        // Where a tap falls along one dimension, unless that is in the padding.
        let inside = |dim: usize, tap: usize| {
            let at = (place[dim] * stride[dim] + tap * dilation[dim]).wrapping_sub(padding[dim]);
            (at < self.size[dim]).then(|| at as isize * self.strides[dim + 1])
        };
        let are_adjacent = dilation[1] == 1 && self.strides[2] == channels as isize;
        let is_one_run = are_adjacent && inside(1, 0).and(inside(1, size[1] - 1)).is_some();
        let (runs, len) = if is_one_run { (1, size[1] * channels) } else { (size[1], channels) };
        for tap_row in 0..size[0] {
            for tap in 0..runs {
                // SAFETY: only pixels inside the image are read, and the caller has room for all.
                unsafe {
                    match inside(0, tap_row).zip(inside(1, tap)) {
                        Some((y, x)) => ptr::copy_nonoverlapping(image.offset(y + x), to, len),
                        None => to.write_bytes(self.zero, len),
                    }
                    to = to.add(len);
                }
            }
        }
    }
}
