//! A map that is run on a product's tiles as they are finished, while they are still in cache.
//! The row kernel runs the maps at its two ends in the same way.
//!
//! The outputs are seen as one matrix. Its columns are one dimension, and its rows are all the
//! others together: a matmul's batches and `m`, or a convolution's images and pixels.

use core::iter::once;
use core::ops::Range;

use rushlight_kernel::{Buffer, Call, DType, Layout, Map, Result, Spec};
use smallvec::SmallVec;

use super::pass::may_share;
use super::{Code, Frame, Lowering, View, addresses};
use crate::Level;
use crate::nest::{Nest, Operands, ROWS, operand};

pub(crate) struct Epilogue {
    nest: Nest,
    code: Code,
    /// The operand that the tiles stand for.
    tiled: usize,
}

impl Epilogue {
    /// Prepares the epilogue of a matmul or a convolution. The last dimension in `order` gives the
    /// columns, and the others, outermost first, count the rows: `[0, 2, 3, 1]` for a convolution.
    ///
    /// The call's outputs may be any views that do not overlap themselves, so part of a product
    /// can be given as slices of the outputs, of the inputs after the first two, and of the counters.
    pub fn new(level: Level, call: &Call, order: &[usize]) -> Self {
        Self::on_sums(level, call, order, call.inputs[0].dtype.widened())
    }

    /// As [`Self::new`], for tiles of `dtype`.
    pub fn on_sums(level: Level, call: &Call, order: &[usize], dtype: DType) -> Self {
        let map = call.op.epilogue().expect("an op with an epilogue");
        let inputs = &call.inputs[2..];
        let outputs = call.outputs;
        // This stands in for the tiles: its columns are adjacent, and it never stops a merge.
        let product = Layout::dense(&outputs[0].layout.shape, order.iter().copied());
        let mut operands = Operands::new();
        operands.push((&product, dtype.size()));
        operands.extend(inputs.iter().chain(outputs).map(operand));
        operands.extend(map.counters.iter().map(|layout| (layout, 1)));
        let nest = Nest::new(&operands, order.iter().rev().copied(), 1);

        let pairs: SmallVec<[_; 4]> = call.in_place.iter().map(|&(i, o)| (i - 2, o)).collect();
        let shares = |input: usize, output: usize| match input {
            0 => outputs[output].dtype == dtype,
            _ => may_share(inputs, outputs, &pairs, input - 1, output),
        };
        let dtypes = once(dtype).chain(inputs.iter().chain(outputs).map(|spec| spec.dtype));
        let code = Lowering::new(level, &nest, dtypes).map(map, outputs, shares);
        Self { nest, code, tiled: 0 }
    }

    /// Prepares any map whose columns are its last dimension. Tiles stand for operand number
    /// `tiled`, counting through the inputs and on through the outputs; its columns are adjacent.
    pub fn of_map(
        level: Level,
        map: &Map,
        inputs: &[Spec],
        outputs: &[Spec],
        tiled: usize,
    ) -> Self {
        let mut operands: Operands = inputs.iter().chain(outputs).map(operand).collect();
        operands.extend(map.counters.iter().map(|layout| (layout, 1)));
        let nest = Nest::new(&operands, (0..outputs[0].layout.rank()).rev(), 1);
        let dtypes = inputs.iter().chain(outputs).map(|spec| spec.dtype);
        let code = Lowering::new(level, &nest, dtypes).map(map, outputs, |_, _| false);
        Self { nest, code, tiled }
    }

    /// Roughly the time for one element, where 1 is a load, a store or an addition.
    pub fn cost(&self) -> usize {
        self.code.cost()
    }

    /// Takes registers for one task, given all of the call's buffers.
    pub fn start(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<Tiles<'_>> {
        self.start_at(once(0).chain(addresses(&inputs[2..])).chain(addresses(outputs)))
    }

    /// As [`Self::start`], given the address of each operand. That of the tiles is not used.
    #[inline]
    pub fn start_at(&self, addresses: impl Iterator<Item = usize>) -> Result<Tiles<'_>> {
        Ok(Tiles { epilogue: self, frame: Frame::new(&self.code, &self.nest, addresses)? })
    }
}

/// An [`Epilogue`] at work on one thread.
pub(crate) struct Tiles<'a> {
    epilogue: &'a Epilogue,
    frame: Frame<'a>,
}

impl Tiles<'_> {
    /// Computes these rows and columns of the outputs. `tile` is the product at the first of
    /// them, in the widened dtype, with adjacent columns and rows `stride` elements apart. It may
    /// be the very elements of one output.
    ///
    /// A tile may have any size. Each call costs some 20 ns, so a thousand elements is a good one.
    ///
    /// # Safety
    /// The tile is readable, or writable if it stands for an output. It lies within the outputs,
    /// and nothing else is using that part of them.
    pub unsafe fn apply<T>(
        &mut self,
        tile: *const T,
        stride: usize,
        rows: Range<usize>,
        cols: Range<usize>,
    ) -> Result<()> {
        let size = size_of::<T>() as isize;
        let tile = View { start: tile.cast_mut().cast(), row: stride as isize * size, col: size };
        // SAFETY: the caller makes the same promise.
        unsafe { self.apply_view(tile, rows, cols) }
    }

    unsafe fn apply_view(
        &mut self,
        tile: View,
        rows: Range<usize>,
        cols: Range<usize>,
    ) -> Result<()> {
        let capacity = self.epilogue.code.capacity();
        let plane_rows = self.epilogue.nest.sizes()[ROWS];
        let mut col = cols.start;
        while col < cols.end {
            let width = capacity.min(cols.end - col);
            let mut row = rows.start;
            while row < rows.end {
                let (plane, first) =
                    if row < plane_rows { (0, row) } else { (row / plane_rows, row % plane_rows) };
                let mut height = (rows.end - row).min(plane_rows - first);
                if height * width > capacity {
                    height = capacity / width;
                }
                self.frame.seek(plane, first..first + height, col..col + width);
                self.frame.views()[self.epilogue.tiled] =
                    View { start: tile.at(row - rows.start, col - cols.start), ..tile };
                // SAFETY: the block is part of the caller's tile.
                unsafe { self.frame.run() }?;
                row += height;
            }
            col += width;
        }
        Ok(())
    }
}
