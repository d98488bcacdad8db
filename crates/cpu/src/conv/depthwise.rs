//! The kernels for groups that are narrower than a vector, down to the one channel of a depthwise
//! convolution. The columns are the channels of all groups, so the left side is read in vectors
//! too, and not broadcast. A permutation then gives each lane one channel of its own group.

use core::array::from_fn;

use crate::Level;
use crate::matmul::{Left, Right, TILE_ROWS, Target, panel_width};
use crate::simd::{Float, MAX_LANES, Vector, vectorized, with_vector};

/// Computes the columns of one panel.
type Kernel<O> = unsafe fn(&Left<O>, &Right<O>, &Target<f32>, usize, Channels);

pub(super) struct Depthwise<O> {
    /// The input channels of a group, and its output channels.
    pub group: usize,
    kernel: Kernel<O>,
}

/// Which of its group's input channels each term of a product takes.
#[derive(Clone, Copy)]
struct Channels<'a> {
    group: usize,
    /// For each row, in the gradient of a weight. Otherwise each step takes them all in turn.
    of_rows: &'a [usize],
}

/// What a kernel sums over.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Summing {
    /// The taps and channels of a window.
    Window,
    /// The windows, for the gradient of a weight.
    Pixels,
}

impl Depthwise<f32> {
    /// `None` unless there are several groups, each with as many inputs as outputs, and a whole
    /// number of them fill a vector.
    pub fn new(
        level: Level,
        groups: usize,
        [inputs, outputs]: [usize; 2],
        summing: Summing,
    ) -> Option<Self> {
        let lanes = with_vector!(level, V => V::LANES);
        let is_narrow = outputs == 1 || outputs < lanes && outputs.is_power_of_two();
        if groups == 1 || inputs != outputs || !is_narrow {
            return None;
        }
        let kernel: Kernel<f32> = with_vector!(level, V => match summing {
            _ if outputs == 1 => multiply::<V, ONE_CHANNEL>,
            Summing::Window => multiply::<V, BY_STEP>,
            Summing::Pixels => multiply::<V, BY_ROW>,
        });
        Some(Self { group: outputs, kernel })
    }
}

impl<O> Depthwise<O> {
    /// Computes the columns of one panel. Each place in `left` starts a row of those columns. In a
    /// sum over pixels, `channels` has each row's input channel within its group.
    ///
    /// # Safety
    /// As [`Microkernels::multiply`](crate::matmul::Microkernels::multiply).
    pub unsafe fn multiply(
        &self,
        left: &Left<O>,
        channels: &[usize],
        right: &Right<O>,
        target: &Target<f32>,
        panel: usize,
    ) {
        let channels = Channels { group: self.group, of_rows: channels };
        // SAFETY: the caller makes the same promise.
        unsafe { (self.kernel)(left, right, target, panel, channels) }
    }
}

// How a kernel finds the channel that each term takes.
const ONE_CHANNEL: u8 = 0;
const BY_STEP: u8 = 1;
const BY_ROW: u8 = 2;

#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn multiply<V: Vector, const CHANNEL: u8>(
    left: &Left<f32>,
    right: &Right<f32>,
    target: &Target<f32>,
    panel: usize,
    channels: Channels,
) {
    let width = const { panel_width::<V>() };
    let (count, first) = (target.rows.len(), panel * width);
    let start = right.start.wrapping_offset(panel as isize * right.panel_step);
    let step = right.row_step;
    let group_starts: [f32; MAX_LANES] =
        from_fn(|lane| f32::from_bits((lane & !(channels.group - 1)) as u32));
    // SAFETY: every access is to an element that the arguments describe.
    vectorized!(V, unsafe {
        let group_starts = V::read(&group_starts);
        for row in (0..count).step_by(TILE_ROWS) {
            // Rows past the last repeat it, and are not stored.
            let rows: [_; TILE_ROWS] = from_fn(|i| left.rows[(row + i).min(count - 1)]);
            let mut picks = [group_starts; TILE_ROWS];
            if CHANNEL == BY_ROW {
                for i in 0..TILE_ROWS {
                    let channel = channels.of_rows[(row + i).min(count - 1)];
                    picks[i] = group_starts.add_bits(V::from_bits(channel as u32));
                }
            }
            for col in (0..width.min(target.cols - first)).step_by(V::LANES) {
                let (lanes, mut right) = (target.cols - first - col, start.add(col));
                let mut sums = [V::zero(); TILE_ROWS];
                for &run in left.runs {
                    for at in (0..left.len as isize).map(|i| run + i * left.step + col as isize) {
                        let mut values = sums;
                        for i in 0..TILE_ROWS {
                            values[i] = f32::load_up_to(rows[i].offset(at), lanes);
                        }
                        let mut pick = group_starts;
                        for _ in 0..if CHANNEL == BY_STEP { channels.group } else { 1 } {
                            let factor = V::load(right);
                            for i in 0..TILE_ROWS {
                                let value = match CHANNEL {
                                    BY_STEP => values[i].permute(pick),
                                    BY_ROW => values[i].permute(picks[i]),
                                    _ => values[i],
                                };
                                sums[i] = value.mul_add(factor, sums[i]);
                            }
                            pick = pick.add_bits(V::from_bits(1));
                            right = right.wrapping_offset(step);
                        }
                    }
                }
                // The loop below is too long to unroll, and would keep `sums` itself in memory.
                let mut totals = [[0.0; MAX_LANES]; TILE_ROWS];
                for i in 0..TILE_ROWS {
                    sums[i].write(&mut totals[i]);
                }
                for (row, totals) in (row..count).zip(&totals) {
                    target.write_vector(row, first + col, V::read(totals));
                }
            }
        }
    })
}
