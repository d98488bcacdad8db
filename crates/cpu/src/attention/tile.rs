//! A task's working memory: tiles of f32, packed panels, and the products between them.
//!
//! Where bf16 is multiplied in pairs, each factor is packed as pairs on its way to the microkernel.
//! That rounds the weights and their gradients to bf16, as a GPU's matrix units need too.

use core::array::from_fn;
use core::marker::PhantomData;
use core::ops::Range;

use rushlight_kernel::{DType, Result};

use super::{Head, relative};
use crate::matmul::{
    Matrix, Microkernels, Operand, Pair, Prefetcher, Right, RowPointers, ScratchMatrix, Target,
};
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector};

/// Rows of at least this many columns are an odd number of cache lines apart, which keeps a column
/// from crowding one set of the cache.
const LONG_ROW: usize = 128;

fn pitch(columns: usize) -> usize {
    let lines = columns.div_ceil(MAX_LANES);
    MAX_LANES * if columns >= LONG_ROW { lines | 1 } else { lines }
}

/// The kernels that multiply pairs, if a problem uses them.
pub(super) type Pairs = Option<&'static Microkernels<Pair, f32>>;

/// Room for some tiles and some packed matrices, each given as its rows and columns.
pub(super) struct Workspace<const TILES: usize, const PANELS: usize> {
    scratch: Scratch,
    kernels: &'static Microkernels<f32>,
    pairs: Pairs,
    tiles: [[usize; 2]; TILES],
    /// The elements for each of the panels.
    rooms: [usize; PANELS],
}

impl<const TILES: usize, const PANELS: usize> Workspace<TILES, PANELS> {
    pub fn new(
        kernels: &'static Microkernels<f32>,
        tiles: [[usize; 2]; TILES],
        panels: [[usize; 2]; PANELS],
    ) -> Result<Self> {
        let rooms =
            panels.map(|[rows, cols]| kernels.packed_len(rows, cols).next_multiple_of(MAX_LANES));
        let lens = tiles.iter().map(|&[rows, columns]| rows.saturating_mul(pitch(columns)));
        let scratch = Scratch::new::<f32>(lens.chain(rooms).fold(0, usize::saturating_add))?;
        Ok(Self { scratch, kernels, pairs: None, tiles, rooms })
    }

    /// Its panels will hold pairs, if there are kernels for them.
    pub fn with_pairs(self, pairs: Pairs) -> Self {
        Self { pairs, ..self }
    }

    /// The tiles, which hold zeros, and the panels.
    pub fn split(&mut self) -> ([Tile<'_>; TILES], [Panels<'_>; PANELS]) {
        let mut next = self.scratch.pointer::<f32>();
        let mut take = |len: usize| {
            let start = next;
            next = next.wrapping_add(len);
            start
        };
        let tiles = from_fn(|number| {
            let [rows, columns] = self.tiles[number];
            let pitch = pitch(columns);
            let start = take(rows * pitch);
            // SAFETY: `new` counted these elements, and no other tile or panel has them.
            let values = unsafe {
                start.write_bytes(0, rows * pitch);
                core::slice::from_raw_parts_mut(start, rows * pitch)
            };
            Tile { values, rows, columns, pitch }
        });
        let panels = self.rooms.map(|room| Panels {
            kernels: self.kernels,
            pairs: self.pairs,
            start: take(room),
            room,
            holds: None,
            workspace: PhantomData,
        });
        (tiles, panels)
    }
}

/// A row-major matrix, whose rows are padded to whole vectors.
pub(super) struct Tile<'a> {
    values: &'a mut [f32],
    rows: usize,
    columns: usize,
    pitch: usize,
}

impl Tile<'_> {
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The first `columns` of some rows.
    #[inline]
    pub fn part(&mut self, rows: Range<usize>, columns: usize) -> Tile<'_> {
        assert!(columns <= self.columns);
        let values = &mut self.values[rows.start * self.pitch..rows.end * self.pitch];
        Tile { values, rows: rows.len(), columns, pitch: self.pitch }
    }

    /// Some whole rows.
    #[inline]
    pub fn band(&mut self, rows: Range<usize>) -> Tile<'_> {
        self.part(rows, self.columns)
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.pitch..][..self.columns]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.pitch..][..self.columns]
    }

    /// A row, up to the end of its last vector.
    #[inline(always)]
    pub fn padded_row<V: Vector>(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.pitch..][..self.columns.next_multiple_of(V::LANES)]
    }

    pub fn clear(&mut self) {
        self.values.fill(0.0);
    }

    /// Becomes some rows of a head, widened.
    pub fn load(&mut self, kernels: &Microkernels<f32>, from: Head, rows: &Range<usize>) {
        assert!(rows.len() == self.rows && from.width() == self.columns);
        let mut to = self.sheet();
        for run in from.runs(rows) {
            // SAFETY: a head's matrices are in bounds, and this has a row for each of theirs.
            unsafe { kernels.copy(&run, to.start, to.pitch as isize) };
            to = to.skip_rows(run.shape[0]);
        }
    }

    fn sheet(&mut self) -> ScratchMatrix<f32> {
        ScratchMatrix { start: self.values.as_mut_ptr(), pitch: self.pitch }
    }

    pub fn left(&self) -> LeftFactor<'_> {
        let shape = [self.rows, self.columns];
        LeftFactor { values: self.values, shape, strides: [self.pitch, 1] }
    }

    pub fn transposed(&self) -> LeftFactor<'_> {
        let shape = [self.columns, self.rows];
        LeftFactor { values: self.values, shape, strides: [1, self.pitch] }
    }
}

impl<'a> Tile<'a> {
    /// A tile of one row, for whose padding `values` has room.
    pub fn of_row(values: &'a mut [f32], columns: usize) -> Self {
        let pitch = columns.next_multiple_of(MAX_LANES);
        Self { values: &mut values[..pitch], rows: 1, columns, pitch }
    }
}

/// A tile, or its transpose, on the left of a product.
pub(super) struct LeftFactor<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl LeftFactor<'_> {
    fn matrix(&self) -> Matrix {
        let strides = self.strides.map(|stride| stride as isize);
        Matrix {
            start: self.values.as_ptr() as usize,
            dtype: DType::F32,
            shape: self.shape,
            strides,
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
        let skipped = (rows.start / self.terms) as isize * self.panels.row_step;
        self.panels.start = self.panels.start.wrapping_offset(skipped);
        self.shape[0] = rows.len();
        self
    }

    /// Columns that start where a panel does.
    pub fn columns(mut self, columns: Range<usize>) -> Self {
        assert!(columns.end <= self.shape[1] && columns.start.is_multiple_of(self.panel_width));
        let skipped = (columns.start / self.panel_width) as isize * self.panels.panel_step;
        self.panels.start = self.panels.start.wrapping_offset(skipped);
        self.shape[1] = columns.len();
        self
    }
}

/// Room for a block of keys or values. A block is packed when it is first asked for, so one that a
/// mask hides costs nothing.
pub(super) struct Panels<'a> {
    kernels: &'static Microkernels<f32>,
    pairs: Pairs,
    start: *mut f32,
    room: usize,
    /// The address, shape and strides of the matrix that was last packed.
    holds: Option<(usize, [usize; 2], [isize; 2])>,
    workspace: PhantomData<&'a mut [f32]>,
}

impl Panels<'_> {
    /// Some `rows` of a head, as part of a `block` that other calls will want.
    pub fn of(&mut self, head: Head, block: &Range<usize>, rows: &Range<usize>) -> RightFactor<'_> {
        // The row after the last would share its pair, and even zero times it may be NaN.
        let splits_pair = self.pairs.is_some() && !rows.len().is_multiple_of(Pair::TERMS);
        let block = if splits_pair { rows } else { block };
        self.cached(head.matrix(block)).rows(relative(rows, block))
    }

    pub fn of_transposed(&mut self, head: Head, rows: &Range<usize>) -> RightFactor<'_> {
        self.cached(head.matrix(rows).transposed())
    }

    /// The microkernel reads f32 where they lie, so only pairs are packed.
    pub fn of_tile<'t>(&'t mut self, tile: &'t Tile) -> RightFactor<'t> {
        if self.pairs.is_none() {
            let sheet = ScratchMatrix { start: tile.values.as_ptr().cast_mut(), pitch: tile.pitch };
            let shape = [tile.rows, tile.columns];
            return RightFactor::new(sheet.panels(self.kernels), shape, self.kernels);
        }
        self.holds = None;
        self.cached(tile.left().matrix())
    }

    fn cached(&mut self, matrix: Matrix) -> RightFactor<'_> {
        match self.pairs {
            Some(pairs) => self.packed(pairs, matrix),
            None => self.packed(self.kernels, matrix),
        }
    }

    fn packed<O: Operand>(
        &mut self,
        kernels: &Microkernels<O, f32>,
        matrix: Matrix,
    ) -> RightFactor<'_> {
        let [steps, columns] = [O::steps(matrix.shape[0]), matrix.shape[1]];
        let wanted = Some((matrix.start, matrix.shape, matrix.strides));
        if self.holds != wanted {
            assert!(kernels.packed_len(steps, columns) <= self.room);
            // SAFETY: a head's or a tile's matrices are in bounds, and there is room for this one.
            unsafe { kernels.pack(&matrix, self.start.cast()) };
            self.holds = wanted;
        }
        RightFactor::new(kernels.packed([steps, columns], self.start.cast()), matrix.shape, kernels)
    }
}

/// Whether a product replaces what its target holds, or is added to it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Write {
    Replace,
    Add,
}

/// The microkernel, and the memory that it prefetches as it works.
pub(super) struct Multiplier<'a> {
    kernels: &'static Microkernels<f32>,
    pairs: Pairs,
    /// Where a left factor is packed as pairs. It is as tall and as wide as any that will be.
    left: Tile<'a>,
    pub ahead: Prefetcher,
}

impl<'a> Multiplier<'a> {
    #[inline]
    pub fn new(kernels: &'static Microkernels<f32>, pairs: Pairs, left: Tile<'a>) -> Self {
        Self { kernels, pairs, left, ahead: Prefetcher::new() }
    }

    pub fn product(&mut self, to: &mut Tile, write: Write, left: LeftFactor, right: RightFactor) {
        self.scaled_product(to, write, None, left, right);
    }

    /// A `factor` that is applied to the sums costs bf16 no second rounding of an operand.
    pub fn scaled_product(
        &mut self,
        to: &mut Tile,
        write: Write,
        factor: Option<f32>,
        left: LeftFactor,
        right: RightFactor,
    ) {
        let [rows, depth] = left.shape;
        assert!(rows == to.rows && right.shape == [depth, to.columns]);
        assert_eq!(right.terms > 1, self.pairs.is_some());
        let accumulates = write == Write::Add;
        let epilogue = &Target { factor, accumulates, ..Target::plain(&[], to.columns) };
        if let Some(pairs) = self.pairs {
            let left = self.pack_left(pairs, &left);
            let (panels, sizes) = (&right.panels.cast(), [rows, Pair::steps(depth)]);
            // SAFETY: all three have these sizes, the panels hold pairs, and only `to` is written.
            unsafe {
                pairs.product_with(left, panels, to.sheet(), sizes, epilogue, &mut self.ahead)
            }
        } else {
            let left = (left.values.as_ptr().cast_mut(), left.strides);
            let (panels, sizes) = (&right.panels, [rows, depth]);
            // SAFETY: all three have these sizes, and only `to` is written.
            unsafe {
                self.kernels.product_with(
                    left,
                    panels,
                    to.sheet(),
                    sizes,
                    epilogue,
                    &mut self.ahead,
                )
            }
        }
    }

    /// Keeps the order of the tile, and returns the first pair and the distances down and across.
    fn pack_left(
        &mut self,
        pairs: &Microkernels<Pair, f32>,
        left: &LeftFactor,
    ) -> (*mut Pair, [usize; 2]) {
        let ([rows, depth], matrix) = (left.shape, left.matrix());
        let to = self.left.values.as_mut_ptr().cast();
        if left.strides[1] == 1 {
            let pitch = pitch(Pair::steps(depth));
            assert!(rows * pitch <= self.left.values.len());
            // SAFETY: a tile is in bounds, and there is room for this one.
            unsafe { pairs.copy_left(&matrix, to, pitch as isize) };
            (to, [pitch, 1])
        } else {
            let pitch = pitch(rows);
            assert!(Pair::steps(depth) * pitch <= self.left.values.len());
            // SAFETY: as above.
            unsafe { pairs.copy(&matrix.transposed(), to, pitch as isize) };
            (to, [1, pitch])
        }
    }

    /// The scaled dot products of a few rows with some `keys` of a row-major head, where they lie.
    pub fn dots(
        &self,
        to: &mut Tile,
        write: Write,
        factor: f32,
        q: &mut Tile,
        k: Head,
        keys: &Range<usize>,
    ) {
        let k = k.matrix(keys);
        assert!(k.is_row_major() && q.rows == to.rows && k.shape == [to.columns, q.columns]);
        let dots = self.kernels.dots.expect("f32 has dot products");
        let [queries, sums] = &mut [RowPointers::new(), RowPointers::new()];
        let queries = q.sheet().pointers(queries, q.rows);
        let sums = to.sheet().pointers(sums, to.rows);
        let target = Target {
            factor: Some(factor),
            accumulates: write == Write::Add,
            ..Target::plain(sums, to.columns)
        };
        // SAFETY: the sizes agree, and a head's matrices are in bounds.
        unsafe { dots(queries, &k.transposed(), &target) }
    }
}
