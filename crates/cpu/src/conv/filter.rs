//! A convolution's weight as the right side of a product: a row for each tap and input channel, in
//! that order, and a column for each output channel.

use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::{Buffer, Spec};

use crate::matmul::{Axis, Matrix, Microkernels, Operand, Right, RowRun, Terms};

/// Fewer taps than this are not worth loading as a vector, and transposing.
const FEWEST_VECTOR_TAPS: usize = 3;

pub(super) struct Filter {
    /// The first tap of the first group, as input channels by output channels.
    first_tap: Matrix,
    group_stride: isize,
    taps: Axis,
    tap_count: usize,
}

/// Some input and output channels of one group.
pub(super) struct FilterBlock {
    pub group: usize,
    pub inputs: Range<usize>,
    pub outputs: Range<usize>,
}

impl Filter {
    /// From `[groups, outputs, inputs, height, width]`.
    pub fn new(weight: &Spec) -> Self {
        let layout = &weight.layout;
        Self {
            first_tap: Matrix::new(weight, [2, 1]),
            group_stride: layout.strides[0],
            taps: Axis::of(layout, 3..5),
            tap_count: layout.shape[3] * layout.shape[4],
        }
    }

    /// The input channels of one group.
    pub fn inputs(&self) -> usize {
        self.first_tap.shape[0]
    }

    /// The block's first tap.
    fn first_tap_of(&self, buffer: &Buffer, block: &FilterBlock) -> Matrix {
        let group = self.first_tap.within(buffer).moved(block.group as isize * self.group_stride);
        group.part(block.inputs.clone(), block.outputs.clone())
    }

    /// The memory of a block, if it is in long runs.
    pub fn memory(&self, buffer: &Buffer, block: &FilterBlock) -> Option<Matrix> {
        let mut matrix = self.first_tap_of(buffer, block);
        let dim = matrix.strides.iter().position(|&stride| stride == self.tap_count as isize)?;
        matrix.shape[dim] *= self.tap_count;
        matrix.strides[dim] = 1;
        Some(matrix)
    }

    /// # Safety
    /// `buffer` holds the weight, which has that block, and `packed` can hold its panels.
    pub unsafe fn pack<O: Operand>(
        &self,
        kernels: &Microkernels<O, f32>,
        buffer: &Buffer,
        block: &FilterBlock,
        packed: *mut O,
    ) -> Right<O> {
        let first_tap = self.first_tap_of(buffer, block);
        let steps = O::steps(block.inputs.len());
        // SAFETY: the caller's buffer can hold them.
        let panels =
            unsafe { kernels.panels([self.tap_count * steps, block.outputs.len()], packed) };
        match self.taps.stride() {
            Some(direction @ (1 | -1)) if self.tap_count >= FEWEST_VECTOR_TAPS => {
                // SAFETY: the block is in the weight, and these are its panels.
                unsafe { self.fill_by_channels(kernels, &panels, first_tap, direction) }
            }
            _ => {
                for tap in 0..self.tap_count {
                    let source = first_tap.moved(self.taps.offset(tap));
                    // SAFETY: each channel of this tap is in the weight, and has its row.
                    unsafe { kernels.fill(&panels, &source, tap * steps, 1) };
                }
            }
        }
        panels
    }

    /// Fills the panels with all taps of one input channel at a time. The taps are adjacent, and
    /// are loaded forwards, whichever `direction` they run in.
    ///
    /// # Safety
    /// `first_tap` is that of a block of the weight, and the panels were laid out for that block.
    unsafe fn fill_by_channels<O: Operand>(
        &self,
        kernels: &Microkernels<O, f32>,
        panels: &Right<O>,
        first_tap: Matrix,
        direction: isize,
    ) {
        let steps = O::steps(first_tap.shape[0]);
        let lowest_tap = if direction == 1 { 0 } else { self.tap_count - 1 };
        for (first_step, Terms { first, second }) in first_tap.operand_rows::<O>() {
            for step in 0..first.shape[0] {
                let offset = step as isize * first.strides[0] - lowest_tap as isize;
                let taps = first.with_rows(RowRun { offset, stride: 1, count: self.tap_count });
                let source = Terms { first: taps, second };
                let row = lowest_tap * steps + first_step + step;
                // SAFETY: each tap of these channels is in the weight, and has its row.
                unsafe { kernels.fill_terms(panels, &source, row, direction * steps as isize) };
            }
        }
    }
}

/// The forms in which a frozen weight is kept.
#[derive(Clone, Copy)]
pub(super) enum PackedForm {
    /// Blocks of so many input channels, in panels so wide.
    Panels { channels: usize, width: usize },
    /// The same, transformed for Winograd's tiles of this side.
    Points { channels: usize, width: usize, tile: usize },
    /// A row of channels for each tap of a depthwise convolution.
    TapRows,
}

impl PackedForm {
    /// Tells this form of this view of a buffer from every other.
    pub fn key(self, weight: &Spec) -> Vec<isize> {
        // A matmul's keys start with an offset, and so never with these.
        let mut key = match self {
            Self::Panels { channels, width } => alloc::vec![-1, channels as isize, width as isize],
            Self::Points { channels, width, tile } => {
                alloc::vec![-2, channels as isize, width as isize, tile as isize]
            }
            Self::TapRows => alloc::vec![-3],
        };
        let layout = &weight.layout;
        key.push(layout.offset as isize);
        key.extend(layout.shape.iter().map(|&size| size as isize));
        key.extend_from_slice(&layout.strides);
        key
    }
}
