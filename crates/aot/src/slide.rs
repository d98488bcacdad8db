//! A window that slides along one axis. Taps that fall in the padding are skipped, so no padded
//! copy is made.

use std::ops::Range;

use rushlight_kernel::named::Window;

use crate::address::Address;
use crate::writer::Writer;

/// Tap `k` of window `i` reads position `i * stride + k * dilation - padding`.
#[derive(Clone, Copy)]
pub struct Slide {
    pub stride: usize,
    pub dilation: usize,
    pub padding: usize,
}

/// A [`Slide`] with its sizes.
#[derive(Clone, Copy)]
pub struct Axis {
    pub slide: Slide,
    /// The positions of the input.
    pub len: usize,
    pub taps: usize,
    pub windows: usize,
}

impl Slide {
    pub const PLAIN: Self = Self { stride: 1, dilation: 1, padding: 0 };

    /// Along the rows, and along the columns.
    pub fn of(window: &Window) -> [Self; 2] {
        [0, 1].map(|axis| Self {
            stride: window.stride[axis],
            dilation: window.dilation[axis],
            padding: window.padding[axis],
        })
    }

    pub fn position(self, window: usize, tap: usize) -> isize {
        (window * self.stride + tap * self.dilation) as isize - self.padding as isize
    }

    /// As [`position`](Self::position), for variables.
    pub fn address(self, window: &Address, tap: &Address) -> Address {
        window.times(self.stride).along(tap, self.dilation as isize).moved(self.position(0, 0))
    }
}

impl Axis {
    /// The windows in which `tap` is inside the input.
    pub fn reach(&self, tap: usize) -> Range<usize> {
        let Slide { stride, dilation, padding } = self.slide;
        let before = |edge: usize| edge.saturating_sub(tap * dilation).div_ceil(stride);
        before(padding).min(self.windows)..before(padding + self.len).min(self.windows)
    }

    /// The windows that lie wholly inside the input.
    pub fn interior(&self) -> Range<usize> {
        match self.taps {
            0 => 0..self.windows,
            taps => self.reach(0).start..self.reach(taps - 1).end,
        }
    }

    pub fn meets_padding(&self) -> bool {
        self.interior() != (0..self.windows)
    }
}

/// The taps of one window along an axis.
pub struct Taps {
    axis: Axis,
    window: Address,
    name: &'static str,
}

impl Writer<'_> {
    /// Declares which taps of `window` are inside the input. `name` will count them.
    pub fn taps(&mut self, name: &'static str, axis: Axis, window: &Address) -> Taps {
        let Slide { stride, dilation, padding } = axis.slide;
        let taps = axis.taps;
        if axis.meets_padding() {
            let start = window.times(stride);
            for (bound, edge) in [("first", padding), ("end", padding + axis.len)] {
                let before = format!("taps_before({edge}, {start}, {dilation}, {taps})");
                self.variable(&format!("{name}_{bound}"), None, &before);
            }
        }
        Taps { axis, window: window.clone(), name }
    }

    /// Runs `body` on each tap that is inside the input, with the position that it reads.
    pub fn each_tap(
        &mut self,
        Taps { axis, window, name }: &Taps,
        unrolled: bool,
        body: &dyn Fn(&mut Self, &Address, &Address),
    ) {
        let visit = |w: &mut Self, tap: Address| body(w, &tap, &axis.slide.address(window, &tap));
        if unrolled {
            for tap in 0..axis.taps {
                let reach = axis.reach(tap);
                let from = (reach.start > 0).then(|| format!("{window} >= {}", reach.start));
                let to = (reach.end < axis.windows).then(|| format!("{window} < {}", reach.end));
                let conditions = Vec::from_iter(from.into_iter().chain(to)).join(" && ");
                let guard =
                    if conditions.is_empty() { "{" } else { &format!("if ({conditions}) {{") };
                if !reach.is_empty() {
                    self.block(guard, |w| visit(w, Address::constant(tap)));
                }
            }
        } else if axis.meets_padding() {
            let head = self.language.range(name, &format!("{name}_first"), &format!("{name}_end"));
            self.block(head, |w| visit(w, Address::variable(name)));
        } else {
            self.repeat(name, axis.taps, visit);
        }
    }
}
