//! The vector loops of a depthwise convolution, and of its weight's gradient.

use super::line::{TILE, WindowLine, load};
use crate::Level;
use crate::conv::slide::Slide;
use crate::matmul::ScratchMatrix;
use crate::simd::{MAX_LANES, Vector, vectorized, with_vector};

/// The passes of a group.
#[derive(Clone, Copy)]
struct Passes {
    count: usize,
    /// The taps in each.
    taps: usize,
}

type Kernel = unsafe fn(&WindowLine, Passes, ScratchMatrix<f32>, ScratchMatrix<f32>);

/// The loops for one window and one set of instructions.
pub(super) struct DepthwiseKernels {
    pub lanes: usize,
    passes: Passes,
    convolve: Kernel,
    add_gradient: Kernel,
}

impl DepthwiseKernels {
    pub fn new(level: Level, [down, across]: [Slide; 2], group_channels: usize) -> Self {
        let passes = Passes { count: group_channels, taps: down.size * across.size };
        with_vector!(level, V => match (across.size, across.stride, across.dilation) {
            // Two taps are a phase of the gradient of three or five, at a stride of 2.
            (2, 1, 1) => Self::of::<V, 2, 1>(passes),
            (3, 1, 1) => Self::of::<V, 3, 1>(passes),
            (3, 2, 1) => Self::of::<V, 3, 2>(passes),
            (5, 1, 1) => Self::of::<V, 5, 1>(passes),
            (5, 2, 1) => Self::of::<V, 5, 2>(passes),
            (7, 1, 1) => Self::of::<V, 7, 1>(passes),
            _ => Self::of::<V, 1, 1>(passes),
        })
    }

    /// For rows of `TAPS` adjacent taps at this `STRIDE`. With one tap, the kernels take any window,
    /// a tap at a time.
    fn of<V: Vector, const TAPS: usize, const STRIDE: usize>(passes: Passes) -> Self {
        Self {
            lanes: V::LANES,
            passes,
            convolve: convolve::<V, TAPS, STRIDE>,
            add_gradient: add_gradient::<V, TAPS, STRIDE>,
        }
    }

    /// # Safety
    /// The line's pixels are in bounds. `filter` has a row of its channels for each pass and tap,
    /// and `sums` one for each window, in whole tiles.
    pub unsafe fn convolve(
        &self,
        line: &WindowLine,
        filter: ScratchMatrix<f32>,
        sums: ScratchMatrix<f32>,
    ) {
        // SAFETY: the caller makes the same promise.
        unsafe { (self.convolve)(line, self.passes, filter, sums) }
    }

    /// Adds to the gradient of a packed filter.
    ///
    /// # Safety
    /// As [`Self::convolve`]. `grads` has a row for each window, which may end within a vector.
    pub unsafe fn add_gradient(
        &self,
        line: &WindowLine,
        grads: ScratchMatrix<f32>,
        filter: ScratchMatrix<f32>,
    ) {
        // SAFETY: the caller makes the same promise.
        unsafe { (self.add_gradient)(line, self.passes, grads, filter) }
    }
}

/// Swaps each lane with the one that it meets in a pass.
#[inline(always)]
fn exchange<V: Vector>(values: V, pass: usize) -> V {
    const LANE_NUMBERS: [u32; MAX_LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
    let lanes = V::read(&LANE_NUMBERS.map(f32::from_bits));
    values.permute(lanes.xor(V::from_bits(pass as u32)))
}

/// # Safety
/// As [`DepthwiseKernels::convolve`].
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn convolve<V: Vector, const TAPS: usize, const STRIDE: usize>(
    line: &WindowLine,
    passes: Passes,
    filter: ScratchMatrix<f32>,
    sums: ScratchMatrix<f32>,
) {
    vectorized!(V, {
        let line = line.clone();
        for first in (0..line.windows).step_by(TILE) {
            for channel in (0..line.channels).step_by(V::LANES) {
                line.prefetch_tile::<STRIDE>(first, channel);
                let mut totals = [V::zero(); TILE];
                for pass in 0..passes.count {
                    let filter = filter.skip_rows(pass * passes.taps);
                    // SAFETY: the caller vouches for the line, and the filter has this pass.
                    let shares =
                        unsafe { convolve_tile::<V, TAPS, STRIDE>(&line, first, channel, filter) };
                    if pass == 0 {
                        totals = shares;
                    } else {
                        for window in 0..TILE {
                            totals[window] = totals[window] + exchange(shares[window], pass);
                        }
                    }
                }
                let mut to = sums.row(first).wrapping_add(channel);
                for window in 0..TILE {
                    // SAFETY: the sums have whole tiles of whole vectors.
                    unsafe { totals[window].store(to) };
                    to = to.wrapping_add(sums.pitch);
                }
            }
        }
    })
}

/// One pass over a vector of channels, for the tile from window `first`.
///
/// # Safety
/// The line's pixels are in bounds, and `filter` has a row of its channels for each tap.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn convolve_tile<V: Vector, const TAPS: usize, const STRIDE: usize>(
    line: &WindowLine,
    first: usize,
    channel: usize,
    filter: ScratchMatrix<f32>,
) -> [V; TILE] {
    let mut sums = [V::zero(); TILE];
    line.for_each_run::<V, TAPS, STRIDE>(
        first,
        channel,
        #[inline(always)]
        |run| {
            let mut weights = [V::zero(); TAPS];
            let mut from = filter.row(run.first_tap).wrapping_add(channel);
            for tap in 0..TAPS {
                // SAFETY: each tap has a row of whole vectors.
                weights[tap] = unsafe { V::load(from) };
                from = from.wrapping_add(filter.pitch);
            }
            // SAFETY: the caller vouches for the line.
            unsafe {
                run.for_each_term(
                    #[inline(always)]
                    |values: V, window, tap| {
                        sums[window] = values.mul_add(weights[tap], sums[window]);
                    },
                )
            };
        },
    );
    sums
}

/// # Safety
/// As [`DepthwiseKernels::add_gradient`].
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn add_gradient<V: Vector, const TAPS: usize, const STRIDE: usize>(
    line: &WindowLine,
    passes: Passes,
    grads: ScratchMatrix<f32>,
    filter: ScratchMatrix<f32>,
) {
    vectorized!(V, {
        let line = line.clone();
        for first in (0..line.windows).step_by(TILE) {
            for channel in (0..line.channels).step_by(V::LANES) {
                line.prefetch_tile::<STRIDE>(first, channel);
                let mut factors = [V::zero(); TILE];
                for window in 0..TILE {
                    if first + window < line.windows {
                        let grad = grads.row(first + window).wrapping_add(channel);
                        // SAFETY: the window exists, and the load stops at its last channel.
                        factors[window] =
                            unsafe { load(grad, (line.channels - channel).min(V::LANES)) };
                    }
                }
                for pass in 0..passes.count {
                    if pass > 0 {
                        // This undoes the last pass's exchange too.
                        for window in 0..TILE {
                            factors[window] = exchange(factors[window], pass ^ (pass - 1));
                        }
                    }
                    let filter = filter.skip_rows(pass * passes.taps);
                    // SAFETY: the caller vouches for the line, and the filter has this pass.
                    unsafe {
                        add_tile_gradient::<V, TAPS, STRIDE>(
                            &line, first, channel, &factors, filter,
                        )
                    };
                }
            }
        }
    })
}

/// The gradient of [`convolve_tile`], given that of each of its sums.
///
/// # Safety
/// As [`convolve_tile`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn add_tile_gradient<V: Vector, const TAPS: usize, const STRIDE: usize>(
    line: &WindowLine,
    first: usize,
    channel: usize,
    grads: &[V; TILE],
    filter: ScratchMatrix<f32>,
) {
    let windows = line.windows - first;
    line.for_each_run::<V, TAPS, STRIDE>(
        first,
        channel,
        #[inline(always)]
        |run| {
            let mut sums = [V::zero(); TAPS];
            // SAFETY: the caller vouches for the line.
            unsafe {
                run.for_each_term(
                    #[inline(always)]
                    |values: V, window, tap| {
                        // A missing window must add nothing, even if the pixel is infinite.
                        if window < windows {
                            sums[tap] = values.mul_add(grads[window], sums[tap]);
                        }
                    },
                )
            };
            let mut total = filter.row(run.first_tap).wrapping_add(channel);
            for tap in 0..TAPS {
                // SAFETY: each tap has a row of whole vectors.
                unsafe { (V::load(total) + sums[tap]).store(total) };
                total = total.wrapping_add(filter.pitch);
            }
        },
    );
}
