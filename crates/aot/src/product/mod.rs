//! Matrix products and convolutions, of floats and of bytes, as one kernel: a direct convolution
//! that holds a tile of sums in registers.
//!
//! | File | Job |
//! |---|---|
//! | `forms.rs` | Sees each op, the gradients of a convolution too, as such a product |
//! | `integer.rs` | Reorders int8 weights, and folds the zero point and the bias together |
//! | `block.rs` | The loads and multiply-adds of one step, and what they cost |
//! | `tiling.rs` | Chooses the tile and the unrolling |
//! | `loops.rs` | Writes them |

mod block;
mod forms;
mod integer;
mod loops;
mod tiling;

use rushlight_kernel::{DType, Layout, Map};

use crate::Operand;
use crate::slide::{Axis, Slide};

/// For each channel and pixel of the output, the sum of `x · weight` over the depth and the taps.
/// All operands start with the same *outer* dimensions, such as the batch and the groups.
#[derive(Clone)]
pub struct Product {
    /// `[.., depth, rows, columns]`.
    x: Operand,
    /// `[.., channels, depth, rows, columns]`.
    weight: Operand,
    /// Along the rows, and along the columns.
    slides: [Slide; 2],
    /// For a product of bytes, what is taken from each `x` as it is loaded.
    zero: Option<u8>,
    /// What each sum starts from, if not 0. This and all that follows is
    /// `[.., channels, rows, columns]`.
    start: Option<Operand>,
    epilogue: Map,
    /// The epilogue's inputs after the sum.
    others: Vec<Operand>,
    outputs: Vec<Operand>,
}

/// The sizes and strides of the last `N` dimensions.
fn last<const N: usize>(operand: &Operand) -> ([usize; N], [isize; N]) {
    let Layout { shape, strides, .. } = &operand.spec.layout;
    (*shape.last_chunk().expect("a product's shape"), *strides.last_chunk().expect("its strides"))
}

impl Product {
    fn outer_rank(&self) -> usize {
        self.x.spec.layout.rank() - 3
    }

    fn channels(&self) -> usize {
        last::<4>(&self.weight).0[0]
    }

    fn depth(&self) -> usize {
        last::<4>(&self.weight).0[1]
    }

    /// The number of terms in each sum, padding included.
    fn terms(&self) -> usize {
        last::<3>(&self.weight).0.iter().product()
    }

    /// The number of multiply-adds.
    pub fn work(&self) -> usize {
        self.outputs[0].spec.layout.numel() * self.terms()
    }

    /// The rows, and the columns.
    fn axes(&self) -> [Axis; 2] {
        [0, 1].map(|axis| Axis {
            slide: self.slides[axis],
            len: last::<2>(&self.x).0[axis],
            taps: last::<2>(&self.weight).0[axis],
            windows: last::<2>(&self.outputs[0]).0[axis],
        })
    }

    /// The type that sums are kept in.
    fn sum_dtype(&self) -> DType {
        if self.zero.is_some() { DType::I32 } else { self.x.spec.dtype.widened() }
    }

    /// The layouts that have the output's shape.
    fn output_layouts(&mut self) -> impl Iterator<Item = &mut Layout> {
        let operands = self.outputs.iter_mut().chain(&mut self.others).chain(&mut self.start);
        operands.map(|operand| &mut operand.spec.layout).chain(&mut self.epilogue.counters)
    }

    /// The same work with rows and columns exchanged.
    fn transposed(&self) -> Self {
        let exchange = |layout: &mut Layout| {
            let rank = layout.rank();
            layout.shape.swap(rank - 2, rank - 1);
            layout.strides.swap(rank - 2, rank - 1);
        };
        let mut other = self.clone();
        other.slides.reverse();
        exchange(&mut other.x.spec.layout);
        exchange(&mut other.weight.spec.layout);
        other.output_layouts().for_each(exchange);
        other
    }

    /// A pointwise product with all its pixels in one row, so that only one tile is partial.
    fn in_one_row(&self) -> Option<Self> {
        let is_pointwise = |axis: &Axis| {
            (axis.taps, axis.slide.stride, axis.slide.padding, axis.windows) == (1, 1, 0, axis.len)
        };
        if !self.axes().iter().all(is_pointwise) {
            return None;
        }
        let join = |layout: &mut Layout| {
            let mut shape = layout.shape.clone();
            let rank = layout.rank();
            shape[rank - 1] *= std::mem::replace(&mut shape[rank - 2], 1);
            *layout = layout.reshape(&shape)?;
            Some(())
        };
        let mut other = self.clone();
        join(&mut other.x.spec.layout)?;
        other.output_layouts().try_for_each(join)?;
        Some(other)
    }

    /// The same work with each element of the depth as a column of its own. With channels last, a
    /// row of the window is then one run of bytes, however few the channels are.
    fn with_depth_in_columns(&self) -> Option<Self> {
        let depth = self.depth();
        let slide = self.slides[1];
        let is_one_run = |operand: &Operand| {
            let (_, [deeper, _, next]) = last::<3>(operand);
            deeper == 1 && next == depth as isize
        };
        if slide.dilation != 1 || !is_one_run(&self.x) || !is_one_run(&self.weight) {
            return None;
        }
        let mut other = self.clone();
        for operand in [&mut other.x, &mut other.weight] {
            let layout = &mut operand.spec.layout;
            let rank = layout.rank();
            layout.shape[rank - 3] = 1;
            layout.shape[rank - 1] *= depth;
            layout.strides[rank - 1] = 1;
        }
        let stride = slide.stride * depth;
        let padding = slide.padding * depth;
        other.slides[1] = Slide { stride, padding, ..slide };
        Some(other)
    }
}
