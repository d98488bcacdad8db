//! Where the taps of a sliding window fall, along one dimension of an image.

use core::ops::Range;

use rushlight_kernel::named::Window;

/// Tap `k` of window `i` is at `origin + i * stride + k * dilation`.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    /// The taps in a window.
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub origin: isize,
}

impl Slide {
    /// Window `i` is pixel `i`.
    pub const POINTWISE: Self = Self { size: 1, stride: 1, dilation: 1, origin: 0 };

    /// The slides down and across.
    pub fn of_window(window: &Window) -> [Self; 2] {
        [0, 1].map(|dim| Self {
            size: window.size[dim],
            stride: window.stride[dim],
            dilation: window.dilation[dim],
            origin: -(window.padding[dim] as isize),
        })
    }

    #[inline]
    pub fn at(&self, window: usize, tap: usize) -> isize {
        self.origin + (window * self.stride + tap * self.dilation) as isize
    }

    /// Whether window `i` is pixel `i` and no other.
    pub fn is_pointwise(&self) -> bool {
        self.size == 1 && self.stride == 1 && self.origin == 0
    }
}

/// Of `count` positions that are `step` apart from `first` on, those that lie in `0..len`.
#[inline]
pub(super) fn inside(first: isize, step: usize, count: usize, len: usize) -> Range<usize> {
    let before = |edge: usize| {
        let distance = (edge as isize - first).max(0) as usize;
        distance.div_ceil(step).min(count)
    };
    before(0)..before(len)
}
