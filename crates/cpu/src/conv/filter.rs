//! A convolution's weight as the right side of a product: a row for each tap and input channel, in
//! that order, and a column for each output channel.

use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::{Buffer, Spec};

use crate::matmul::{Axis, Kernels, Matrix, Right};

pub(super) struct Filter {
    /// The first tap of the first group, as input channels by columns.
    first: Matrix,
    group_stride: isize,
    taps: Axis,
    count: usize,
}

impl Filter {
    /// From `[groups, outputs, inputs, kh, kw]`, with dimension `cols` giving the columns.
    pub fn new(weight: &Spec, cols: usize) -> Self {
        let layout = &weight.layout;
        let (taps, count) = (Axis::of(layout, 3..5), layout.shape[3] * layout.shape[4]);
        Self { first: Matrix::new(weight, [2, cols]), group_stride: layout.strides[0], taps, count }
    }

    /// Tells one packing of `weight` from another, by the channels in a block, the columns in a
    /// panel, and the taps or points of each.
    pub fn key(weight: &Spec, packing: [usize; 3]) -> Vec<isize> {
        let layout = &weight.layout;
        let sizes = packing.iter().chain([&layout.offset]).chain(&layout.shape);
        sizes.map(|&size| size as isize).chain(layout.strides.iter().copied()).collect()
    }

    /// The input channels of one group.
    pub fn inputs(&self) -> usize {
        self.first.shape[0]
    }

    /// The memory of some input channels and columns of one group, if it is in long runs.
    pub fn memory(&self, buffer: &Buffer, group: usize, part: [Range<usize>; 2]) -> Option<Matrix> {
        let mut matrix = self.part(buffer, group, part);
        let dim = matrix.strides.iter().position(|&stride| stride == self.count as isize)?;
        (matrix.shape[dim], matrix.strides[dim]) = (matrix.shape[dim] * self.count, 1);
        Some(matrix)
    }

    fn part(&self, buffer: &Buffer, group: usize, [channels, cols]: [Range<usize>; 2]) -> Matrix {
        self.first.within(buffer).moved(group as isize * self.group_stride).part(channels, cols)
    }

    /// Packs some input channels and columns of one group.
    ///
    /// # Safety
    /// `buffer` holds the weight, which has that part, and `room` has room for its panels.
    pub unsafe fn pack(
        &self,
        kernels: &Kernels<f32>,
        buffer: &Buffer,
        group: usize,
        part: [Range<usize>; 2],
        room: *mut f32,
    ) -> Right<f32> {
        let weight = self.part(buffer, group, part);
        let ([channels, cols], taps) = (weight.shape, self.count);
        // SAFETY: each channel and tap is in the weight, and has its row in the room.
        unsafe {
            let panels = kernels.panels([taps * channels, cols], room);
            match self.taps.stride() {
                // Adjacent taps can be loaded as a vector, forwards, whichever way they run.
                Some(way @ (1 | -1)) if taps > 2 => {
                    let lowest = if way == 1 { 0 } else { taps - 1 };
                    for channel in 0..channels {
                        let offset = channel as isize * weight.strides[0] - lowest as isize;
                        let source = weight.with_rows((offset, 1, taps));
                        kernels.fill(
                            &panels,
                            &source,
                            lowest * channels + channel,
                            way * channels as isize,
                        );
                    }
                }
                _ => (0..taps).for_each(|tap| {
                    kernels.fill(&panels, &weight.moved(self.taps.offset(tap)), tap * channels, 1)
                }),
            }
            panels
        }
    }
}
