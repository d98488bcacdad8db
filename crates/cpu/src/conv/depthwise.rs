//! The kernel for convolutions with one channel to a group. Each lane is a group of its own, so
//! the left side is read in vectors too, and not broadcast.

use crate::Level;
use crate::matmul::{Left, Right, TILE_ROWS, Target};
use crate::simd::{Float, Vector, vectorized, with_vector};

#[derive(Clone, Copy)]
pub(super) struct Depthwise(unsafe fn(&Left<f32>, &Right<f32>, &Target<f32>, usize));

impl Depthwise {
    /// `None` unless there are several groups, each with one input channel and one output.
    pub fn new(level: Level, groups: usize, channels: [usize; 2]) -> Option<Self> {
        (groups > 1 && channels == [1, 1]).then(|| Self(with_vector!(level, V => multiply::<V>)))
    }

    /// Computes the columns of one panel. Each place in `left` starts a row of those columns.
    ///
    /// # Safety
    /// As [`Kernels::multiply`](crate::matmul::Kernels::multiply).
    pub unsafe fn multiply(
        self,
        left: &Left<f32>,
        right: &Right<f32>,
        target: &Target<f32>,
        panel: usize,
    ) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.0(left, right, target, panel) }
    }
}

#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn multiply<V: Vector>(
    left: &Left<f32>,
    right: &Right<f32>,
    target: &Target<f32>,
    panel: usize,
) {
    let width = const { crate::matmul::panel_width::<V>() };
    let (count, first) = (target.rows.len(), panel * width);
    let start = right.start.wrapping_offset(panel as isize * right.panel_step);
    let step = right.row_step;
    // SAFETY: every access is to an element that the arguments describe.
    vectorized!(V, unsafe {
        for row in (0..count).step_by(TILE_ROWS) {
            // Rows past the last repeat it, and are not stored.
            let rows: [_; TILE_ROWS] =
                core::array::from_fn(|i| left.rows[(row + i).min(count - 1)]);
            for col in (0..width.min(target.cols - first)).step_by(V::LANES) {
                let (lanes, mut right) = (target.cols - first - col, start.add(col));
                let mut sums = [V::zero(); TILE_ROWS];
                for &run in left.runs {
                    for at in (0..left.len as isize).map(|i| run + i * left.step + col as isize) {
                        let factor = V::load(right);
                        for i in 0..TILE_ROWS {
                            sums[i] = f32::load_up_to::<V>(rows[i].offset(at), lanes)
                                .mul_add(factor, sums[i]);
                        }
                        right = right.wrapping_offset(step);
                    }
                }
                for i in 0..TILE_ROWS {
                    if row + i < count {
                        target.write_vector(row + i, first + col, sums[i]);
                    }
                }
            }
        }
    })
}
