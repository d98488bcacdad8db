//! Products between tiles and blocks of keys or values, on the matmul's microkernel.
//!
//! Where bf16 is multiplied in pairs, each factor is packed as pairs on its way to the microkernel.
//! That rounds the weights and their gradients to bf16, as a GPU's matrix units need too.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::Range;

use rushlight_kernel::DType;

use super::tile::{Tile, pitch};
use super::workspace::Carver;
use super::{AttentionProblem, Head, relative};
use crate::matmul::{
    Matrix, Microkernels, Operand, Pair, Prefetcher, Right, RowPointers, Strided, Target,
};

/// The kernels that multiply pairs, if a problem uses them.
pub(super) type PairKernels = Option<&'static Microkernels<Pair, f32>>;

/// A tile, or its transpose, on the left of a product.
#[derive(Clone, Copy)]
pub(super) struct LeftFactor<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> LeftFactor<'a> {
    #[inline]
    pub fn new(values: &'a [f32], shape: [usize; 2], pitch: usize) -> Self {
        assert!(shape[1] <= pitch && shape[0] * pitch <= values.len());
        Self { values, shape, strides: [pitch, 1] }
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    fn matrix(&self) -> Matrix {
        Matrix {
            start: self.values.as_ptr() as usize,
            dtype: DType::F32,
            shape: self.shape,
            strides: self.strides.map(|stride| stride as isize),
        }
    }

    /// Rounds it to pairs in `buffer`, which keep its order.
    fn packed(&self, kernels: &Microkernels<Pair, f32>, buffer: &mut [f32]) -> Strided<Pair> {
        let [rows, depth] = self.shape;
        let steps = Pair::steps(depth);
        let to = buffer.as_mut_ptr().cast();
        if self.strides[1] == 1 {
            let pitch = pitch(steps);
            assert!(rows * pitch <= buffer.len());
            // SAFETY: a tile is in bounds, and the buffer holds its pairs.
            unsafe { kernels.copy_left(&self.matrix(), to, pitch as isize) };
            (to, [pitch, 1])
        } else {
            let pitch = pitch(rows);
            assert!(steps * pitch <= buffer.len());
            // SAFETY: as above.
            unsafe { kernels.copy(&self.matrix().transposed(), to, pitch as isize) };
            (to, [1, pitch])
        }
    }
}

/// A matrix in the form that the microkernel reads on the right of a product.
#[derive(Clone, Copy)]
pub(super) struct RightFactor<'a> {
    /// Each operand is an f32 or a pair, which is as large.
    panels: Right<f32>,
    /// The rows that each row of operands holds.
    terms: usize,
    shape: [usize; 2],
    panel_width: usize,
    values: PhantomData<&'a [f32]>,
}

impl<'a> RightFactor<'a> {
    fn new<O: Operand>(
        panels: Right<O>,
        shape: [usize; 2],
        kernels: &Microkernels<O, f32>,
    ) -> Self {
        let panel_width = kernels.width;
        Self { panels: panels.cast(), terms: O::TERMS, shape, panel_width, values: PhantomData }
    }

    /// Some rows of a head where they lie, if the microkernel can read them so.
    pub fn in_place(
        kernels: &Microkernels<f32>,
        head: Head<'a>,
        rows: &Range<usize>,
    ) -> Option<Self> {
        let matrix = head.matrix(rows);
        Some(Self::new(kernels.in_place(&matrix)?, matrix.shape, kernels))
    }

    /// Rows that split no pair.
    fn rows(mut self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0] && rows.start.is_multiple_of(self.terms));
        self.panels = self.panels.skip_rows(rows.start / self.terms);
        self.shape[0] = rows.len();
        self
    }

    /// Columns that start where a panel does.
    fn columns(mut self, columns: Range<usize>) -> Self {
        assert!(columns.end <= self.shape[1] && columns.start.is_multiple_of(self.panel_width));
        self.panels = self.panels.skip_panels(columns.start / self.panel_width);
        self.shape[1] = columns.len();
        self
    }
}

/// The panels of one block of keys or values. A block is packed when it is first asked for, so one
/// that a mask hides costs nothing.
pub(super) struct PanelCache<'a> {
    kernels: &'static Microkernels<f32>,
    pairs: PairKernels,
    buffer: &'a mut [MaybeUninit<f32>],
    /// The matrix that was last packed.
    source: Option<Matrix>,
}

impl<'a> PanelCache<'a> {
    #[inline]
    pub fn new(problem: &AttentionProblem, buffer: &'a mut [MaybeUninit<f32>]) -> Self {
        Self { kernels: problem.kernels, pairs: problem.pairs, buffer, source: None }
    }

    /// Some `rows` of a head, as part of a `block` that other calls will want.
    pub fn of(&mut self, head: Head, block: &Range<usize>, rows: &Range<usize>) -> RightFactor<'_> {
        // The row after the last would share its pair, and even zero times it may be NaN.
        let splits_pair = self.pairs.is_some() && !rows.len().is_multiple_of(Pair::TERMS);
        let block = if splits_pair { rows } else { block };
        self.get(head.matrix(block)).rows(relative(rows, block))
    }

    /// The same, with those rows as its columns.
    pub fn of_transposed(
        &mut self,
        head: Head,
        block: &Range<usize>,
        rows: &Range<usize>,
    ) -> RightFactor<'_> {
        self.get(head.matrix(block).transposed()).columns(relative(rows, block))
    }

    /// The microkernel reads a tile's f32 where they lie, so only pairs are packed.
    pub fn of_tile<'t>(&'t mut self, tile: &'t Tile) -> RightFactor<'t> {
        let matrix = tile.as_left().matrix();
        if self.pairs.is_some() {
            // The same tile may have other values by now.
            self.source = None;
            return self.get(matrix);
        }
        // Its rows are padded, so they can be read to the end of a vector.
        let panel_step = self.kernels.width as isize;
        let panels = Right { start: matrix.at(0, 0), row_step: matrix.strides[0], panel_step };
        RightFactor::new(panels, matrix.shape, self.kernels)
    }

    fn get(&mut self, matrix: Matrix) -> RightFactor<'_> {
        match self.pairs {
            Some(pairs) => self.get_as(pairs, matrix),
            None => self.get_as(self.kernels, matrix),
        }
    }

    fn get_as<O: Operand>(
        &mut self,
        kernels: &Microkernels<O, f32>,
        matrix: Matrix,
    ) -> RightFactor<'_> {
        let [depth, columns] = matrix.shape;
        let steps = O::steps(depth);
        let buffer = self.buffer.as_mut_ptr().cast();
        if self.source != Some(matrix) {
            assert!(kernels.packed_len(steps, columns) <= self.buffer.len());
            // SAFETY: a head's or a tile's matrices are in bounds, and the buffer holds this one.
            unsafe { kernels.pack(&matrix, buffer) };
            self.source = Some(matrix);
        }
        RightFactor::new(kernels.packed([steps, columns], buffer), matrix.shape, kernels)
    }
}

/// Whether a product replaces what its target holds, or is added to it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Update {
    Replace,
    Add,
}

/// The microkernel, and the memory that it prefetches as it works.
pub(super) struct Multiplier<'a> {
    kernels: &'static Microkernels<f32>,
    pairs: PairKernels,
    /// What the product of queries and keys still lacks.
    scale_of_scores: Option<f32>,
    /// Where a left factor is packed as pairs.
    packed_left: Tile<'a>,
    pub prefetcher: Prefetcher,
}

impl<'a> Multiplier<'a> {
    /// One for blocks of scores of up to this shape, and for the products that they are part of.
    #[inline]
    pub fn new(
        carver: &mut Carver<'a>,
        problem: &AttentionProblem,
        [rows, keys]: [usize; 2],
    ) -> Self {
        let columns = keys.max(problem.key_width).max(problem.value_width);
        let shape = if problem.pairs.is_some() { [rows, columns] } else { [0, 0] };
        Self {
            kernels: problem.kernels,
            pairs: problem.pairs,
            scale_of_scores: problem.scale_of_sums(),
            packed_left: carver.tile(shape),
            prefetcher: Prefetcher::new(),
        }
    }

    pub fn product(&mut self, to: &mut Tile, update: Update, left: LeftFactor, right: RightFactor) {
        self.scaled_product(to, update, None, left, right);
    }

    /// The scaled product of queries, after [`AttentionProblem::scale_queries`], and transposed keys.
    pub fn scores(&mut self, to: &mut Tile, update: Update, q: &Tile, k: RightFactor) {
        self.scaled_product(to, update, self.scale_of_scores, q.as_left(), k);
    }

    /// The same for a few rows, as dot products with some `keys` of a row-major head, where they lie.
    pub fn scores_by_dots(
        &self,
        to: &mut Tile,
        update: Update,
        q: &mut Tile,
        k: Head,
        keys: &Range<usize>,
    ) {
        let k = k.matrix(keys);
        let rows = to.rows();
        assert!(k.is_row_major() && q.rows() == rows && k.shape == [to.columns(), q.columns()]);
        let dots = self.kernels.dots.expect("f32 has dot products");
        let mut queries = RowPointers::new();
        let queries = q.as_scratch().pointers(&mut queries, rows);
        let mut sums = RowPointers::new();
        let mut target = Target::plain(to.as_scratch().pointers(&mut sums, rows), to.columns());
        target.factor = self.scale_of_scores;
        target.accumulates = update == Update::Add;
        // SAFETY: the sizes agree, and a head's matrices are in bounds.
        unsafe { dots(queries, &k.transposed(), &target) }
    }

    fn scaled_product(
        &mut self,
        to: &mut Tile,
        update: Update,
        factor: Option<f32>,
        left: LeftFactor,
        right: RightFactor,
    ) {
        let [rows, depth] = left.shape;
        assert!(rows == to.rows() && right.shape == [depth, to.columns()]);
        assert_eq!(right.terms > 1, self.pairs.is_some());
        let accumulates = update == Update::Add;
        let epilogue = &Target { factor, accumulates, ..Target::plain(&[], to.columns()) };
        let to = to.as_scratch();
        let Self { kernels, prefetcher, .. } = self;
        if let Some(pairs) = self.pairs {
            let left = left.packed(pairs, self.packed_left.values_mut());
            let size = [rows, Pair::steps(depth)];
            // SAFETY: all three have these sizes, the panels hold pairs, and only `to` is written.
            unsafe {
                pairs.product_with(left, &right.panels.cast(), to, size, epilogue, prefetcher)
            }
        } else {
            let left = (left.values.as_ptr().cast_mut(), left.strides);
            // SAFETY: all three have these sizes, and only `to` is written.
            unsafe {
                kernels.product_with(left, &right.panels, to, [rows, depth], epilogue, prefetcher)
            }
        }
    }
}
