//! A convolution's weight as the right side of a product: a row for each tap and input channel, in
//! that order, and a column for each output channel.

use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::{Buffer, Spec};

use crate::matmul::{Axis, Matrix, Microkernels, Operand, Right, RowRun, Terms};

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
    /// `buffer` holds the weight, which has that part, and `packed` has room for its panels.
    pub unsafe fn pack<O: Operand>(
        &self,
        kernels: &Microkernels<O, f32>,
        buffer: &Buffer,
        group: usize,
        part: [Range<usize>; 2],
        packed: *mut O,
    ) -> Right<O> {
        let weight = self.part(buffer, group, part);
        let (taps, steps) = (self.count, O::steps(weight.shape[0]));
        // SAFETY: the caller has room for them.
        let panels = unsafe { kernels.panels([taps * steps, weight.shape[1]], packed) };
        match self.taps.stride() {
            // Adjacent taps can be loaded as a vector, forwards, whichever way they run.
            Some(way @ (1 | -1)) if taps > 2 => {
                let lowest = if way == 1 { 0 } else { taps - 1 };
                for (first_step, Terms { first, second }) in weight.operand_rows::<O>() {
                    for step in 0..first.shape[0] {
                        let offset = step as isize * first.strides[0] - lowest as isize;
                        let source = Terms {
                            first: first.with_rows(RowRun { offset, stride: 1, count: taps }),
                            second,
                        };
                        let row = lowest * steps + first_step + step;
                        // SAFETY: each tap of these channels is in the weight, and has its row.
                        unsafe { kernels.fill_terms(&panels, &source, row, way * steps as isize) };
                    }
                }
            }
            _ => {
                for tap in 0..taps {
                    let source = weight.moved(self.taps.offset(tap));
                    // SAFETY: each channel of this tap is in the weight, and has its row.
                    unsafe { kernels.fill(&panels, &source, tap * steps, 1) };
                }
            }
        }
        panels
    }

    /// Packs whole groups side by side, to give these columns. No group spans two panels.
    ///
    /// # Safety
    /// As [`Self::pack`].
    pub unsafe fn pack_groups<O: Operand>(
        &self,
        kernels: &Microkernels<O, f32>,
        buffer: &Buffer,
        cols: Range<usize>,
        packed: *mut O,
    ) -> Right<O> {
        let [inputs, outputs] = self.first.shape;
        // SAFETY: the caller has room for them.
        let panels = unsafe { kernels.panels([self.count * inputs, cols.len()], packed) };
        for col in (0..cols.len()).step_by(outputs) {
            let weight = self.part(buffer, (cols.start + col) / outputs, [0..inputs, 0..outputs]);
            let first = col / kernels.width * panels.panel_step as usize + col % kernels.width;
            for tap in 0..self.count {
                let to = packed.wrapping_add(first + tap * inputs * panels.row_step as usize);
                // SAFETY: each channel of this tap is in the weight, and has its place in a panel.
                unsafe { kernels.copy(&weight.moved(self.taps.offset(tap)), to, panels.row_step) };
            }
        }
        panels
    }
}
