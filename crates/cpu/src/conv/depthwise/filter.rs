//! Packs a depthwise weight as f32: for each pass and tap, a row with a column for each input channel.

use rushlight_kernel::{Buffer, DType, Layout, Spec};

use crate::Level;
use crate::matmul::{Axis, Matrix, Microkernels, ScratchMatrix, Sum};
use crate::simd::{Float, MAX_LANES, with_float};

pub(super) struct DepthwiseFilter {
    kernels: &'static Microkernels<f32>,
    /// The first channel of each group in the window's first row, as taps by groups.
    first_row: Matrix,
    /// `[groups, outputs, inputs, height, width]`.
    layout: Layout,
}

impl DepthwiseFilter {
    pub fn new(level: Level, weight: &Spec) -> Self {
        let first_row = Matrix::new(weight, [4, 0]);
        Self { kernels: f32::kernels(level), first_row, layout: weight.layout.clone() }
    }

    /// The taps in all passes.
    pub fn rows(&self) -> usize {
        self.layout.shape[2..].iter().product()
    }

    /// It is an odd number of cache lines, so that a channel's taps do not crowd one set of the cache.
    pub fn pitch(&self) -> usize {
        let channels = self.layout.shape[0] * self.layout.shape[2];
        (channels.div_ceil(MAX_LANES) | 1) * MAX_LANES
    }

    pub fn floats(&self) -> usize {
        self.rows() * self.pitch()
    }

    /// # Safety
    /// `buffer` holds the weight, and `packed` has [`Self::floats`].
    pub unsafe fn pack(&self, buffer: &Buffer, packed: *mut f32) {
        // SAFETY: the caller has them. The spare lanes stay zero.
        unsafe { packed.write_bytes(0, self.floats()) };
        let to = ScratchMatrix { start: packed, pitch: self.pitch() };
        let first_row = self.first_row.within(buffer);
        // SAFETY: the caller makes the same promise, and each way reads the weight's own dtype.
        unsafe {
            match first_row.dtype {
                // Each byte of a weight is signed.
                DType::U8 => self.gather::<i8>(first_row.at(0, 0), to, f32::from),
                _ if self.layout.shape[2] == 1 => self.transpose(first_row, to),
                dtype => {
                    with_float!(dtype, F => self.gather::<F>(first_row.at(0, 0), to, F::widen))
                }
            }
        }
    }

    /// For floats, with one channel to a group.
    ///
    /// # Safety
    /// As [`Self::pack`].
    unsafe fn transpose(&self, first_row: Matrix, to: ScratchMatrix<f32>) {
        for row in 0..self.layout.shape[3] {
            let from = first_row.moved(row as isize * self.layout.strides[3]);
            // SAFETY: this is a row of the caller's window, and each of its taps has a row in `to`.
            unsafe { self.kernels.copy(&from, to.row(row * from.shape[0]), to.pitch as isize) };
        }
    }

    /// For any weight, an element at a time.
    ///
    /// # Safety
    /// As [`Self::pack`], where `first` is the weight's first element.
    unsafe fn gather<T: Copy>(
        &self,
        first: *const T,
        to: ScratchMatrix<f32>,
        widen: impl Fn(T) -> f32,
    ) {
        let Layout { shape, strides, .. } = &self.layout;
        let group_channels = shape[2];
        let taps = shape[3] * shape[4];
        let tap_axis = Axis::of(&self.layout, 3..5);
        for row in 0..self.rows() {
            let pass = row / taps;
            let tap = first.wrapping_offset(tap_axis.offset(row % taps));
            for input in 0..group_channels {
                let output = input ^ pass;
                let from =
                    tap.wrapping_offset(output as isize * strides[1] + input as isize * strides[2]);
                for group in 0..shape[0] {
                    // SAFETY: this is one of the weight's elements, and `to` has a place for each.
                    unsafe {
                        let value = widen(*from.offset(group as isize * strides[0]));
                        *to.row(row).add(group * group_channels + input) = value;
                    }
                }
            }
        }
    }
}
