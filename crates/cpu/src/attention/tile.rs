//! A task's working memory: tiles of f32, packed panels, and the products between them.

use core::array::from_fn;
use core::marker::PhantomData;
use core::ops::Range;

use rushlight_kernel::Result;

use super::Head;
use crate::matmul::{Ahead, Kernels, Matrix, Right, Rows, Sheet, Target};
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector};

/// Rows of at least this many columns are an odd number of cache lines apart, which keeps a column
/// from crowding one set of the cache.
const LONG_ROW: usize = 128;

fn pitch(columns: usize) -> usize {
    let lines = columns.div_ceil(MAX_LANES);
    MAX_LANES * if columns >= LONG_ROW { lines | 1 } else { lines }
}

/// Room for some tiles and some packed matrices, each given as its rows and columns.
pub(super) struct Workspace<const TILES: usize, const PANELS: usize> {
    scratch: Scratch,
    kernels: &'static Kernels<f32>,
    tiles: [[usize; 2]; TILES],
    /// The elements for each of the panels.
    rooms: [usize; PANELS],
}

impl<const TILES: usize, const PANELS: usize> Workspace<TILES, PANELS> {
    pub fn new(
        kernels: &'static Kernels<f32>,
        tiles: [[usize; 2]; TILES],
        panels: [[usize; 2]; PANELS],
    ) -> Result<Self> {
        let rooms = panels.map(|[rows, cols]| kernels.room(rows, cols).next_multiple_of(MAX_LANES));
        let lens = tiles.iter().map(|&[rows, columns]| rows.saturating_mul(pitch(columns)));
        let scratch = Scratch::new::<f32>(lens.chain(rooms).fold(0, usize::saturating_add))?;
        Ok(Self { scratch, kernels, tiles, rooms })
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
    pub fn load(&mut self, kernels: &Kernels<f32>, from: Head, rows: &Range<usize>) {
        assert!(rows.len() == self.rows && from.width() == self.columns);
        let mut to = self.sheet();
        for run in from.runs(rows) {
            // SAFETY: a head's matrices are in bounds, and this has a row for each of theirs.
            unsafe { kernels.copy(&run, to.start, to.pitch as isize) };
            to = to.from(run.shape[0]);
        }
    }

    fn sheet(&mut self) -> Sheet<f32> {
        Sheet { start: self.values.as_mut_ptr(), pitch: self.pitch }
    }

    pub fn left(&self) -> LeftFactor<'_> {
        let shape = [self.rows, self.columns];
        LeftFactor { values: self.values, shape, strides: [self.pitch, 1] }
    }

    pub fn transposed(&self) -> LeftFactor<'_> {
        let shape = [self.columns, self.rows];
        LeftFactor { values: self.values, shape, strides: [1, self.pitch] }
    }

    pub fn right(&self, kernels: &Kernels<f32>) -> RightFactor<'_> {
        let sheet = Sheet { start: self.values.as_ptr().cast_mut(), pitch: self.pitch };
        RightFactor::new(sheet.panels(kernels), [self.rows, self.columns], kernels)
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

/// A matrix in the form that the microkernel reads on the right of a product.
#[derive(Clone, Copy)]
pub(super) struct RightFactor<'a> {
    panels: Right<f32>,
    shape: [usize; 2],
    panel_width: usize,
    values: PhantomData<&'a [f32]>,
}

impl<'a> RightFactor<'a> {
    fn new(panels: Right<f32>, shape: [usize; 2], kernels: &Kernels<f32>) -> Self {
        Self { panels, shape, panel_width: kernels.width, values: PhantomData }
    }

    /// Some rows of a head where they lie, if the microkernel can read them so.
    pub fn in_place(kernels: &Kernels<f32>, head: Head<'a>, rows: &Range<usize>) -> Option<Self> {
        let matrix = head.matrix(rows);
        Some(Self::new(kernels.in_place(&matrix)?, matrix.shape, kernels))
    }

    pub fn rows(mut self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0]);
        let skipped = rows.start as isize * self.panels.row_step;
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
    kernels: &'static Kernels<f32>,
    start: *mut f32,
    room: usize,
    /// The address, shape and strides of the matrix that was last packed.
    holds: Option<(usize, [usize; 2], [isize; 2])>,
    workspace: PhantomData<&'a mut [f32]>,
}

impl Panels<'_> {
    pub fn of(&mut self, head: Head, rows: &Range<usize>) -> RightFactor<'_> {
        self.packed(head.matrix(rows))
    }

    pub fn of_transposed(&mut self, head: Head, rows: &Range<usize>) -> RightFactor<'_> {
        self.packed(head.matrix(rows).transposed())
    }

    fn packed(&mut self, matrix: Matrix) -> RightFactor<'_> {
        let wanted = Some((matrix.start, matrix.shape, matrix.strides));
        if self.holds != wanted {
            assert!(self.kernels.room(matrix.shape[0], matrix.shape[1]) <= self.room);
            // SAFETY: a head's matrices are in bounds, and there is room for this one.
            unsafe { self.kernels.pack(&matrix, self.start) };
            self.holds = wanted;
        }
        RightFactor::new(self.kernels.packed(matrix.shape, self.start), matrix.shape, self.kernels)
    }
}

/// Whether a product replaces what its target holds, or is added to it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Write {
    Replace,
    Add,
}

/// The microkernel, and the memory that it prefetches as it works.
pub(super) struct Multiplier {
    kernels: &'static Kernels<f32>,
    pub ahead: Ahead,
}

impl Multiplier {
    #[inline]
    pub fn new(kernels: &'static Kernels<f32>) -> Self {
        Self { kernels, ahead: Ahead::new() }
    }

    pub fn product(&mut self, to: &mut Tile, write: Write, left: LeftFactor, right: RightFactor) {
        let [rows, depth] = left.shape;
        assert!(rows == to.rows && right.shape == [depth, to.columns]);
        let left = (left.values.as_ptr().cast_mut(), left.strides);
        let sizes = [rows, to.columns, depth];
        let adds = write == Write::Add;
        // SAFETY: all three have these sizes, and only the target is written.
        unsafe {
            self.kernels.product(left, &right.panels, to.sheet(), sizes, adds, &mut self.ahead)
        }
    }

    /// The dot products of a few rows with some `keys` of a row-major head, where they lie.
    pub fn dots(&self, to: &mut Tile, write: Write, q: &mut Tile, k: Head, keys: &Range<usize>) {
        let k = k.matrix(keys);
        assert!(k.is_row_major() && q.rows == to.rows && k.shape == [to.columns, q.columns]);
        let dots = self.kernels.dots.expect("f32 has dot products");
        let [queries, sums] = &mut [Rows::new(), Rows::new()];
        let queries = q.sheet().pointers(queries, q.rows);
        let sums = to.sheet().pointers(sums, to.rows);
        let target = Target { continues: write == Write::Add, ..Target::plain(sums, to.columns) };
        // SAFETY: the sizes agree, and a head's matrices are in bounds.
        unsafe { dots(queries, &k.transposed(), &target) }
    }
}
