//! The nested loops that visit several arrays of one shape together, with as few levels as their
//! strides allow. The two innermost loops are called columns and rows; the rest count planes.

use core::array::from_fn;
use core::ops::Range;

use rushlight_kernel::{Layout, Result, Shape, Spec, merge_dims};
use smallvec::SmallVec;

/// The innermost loop.
pub(crate) const COLS: usize = 0;
/// The loop around [`COLS`].
pub(crate) const ROWS: usize = 1;

/// An array's layout, and the size of its elements.
pub(crate) type Operand<'a> = (&'a Layout, usize);
pub(crate) type Operands<'a> = SmallVec<[Operand<'a>; 16]>;

pub(crate) fn operand(spec: &Spec) -> Operand<'_> {
    (&spec.layout, spec.dtype.size())
}

/// The dimensions of `layout` from innermost in memory to outermost.
pub(crate) fn inside_out(layout: &Layout) -> impl Iterator<Item = usize> + use<> {
    // Empty rather than `None`, whose unset length compilers may read early, which Valgrind reports.
    let order = if layout.is_contiguous() { Shape::new() } else { layout.order() };
    (0..layout.rank()).rev().map(move |place| order.get(place).copied().unwrap_or(place))
}

/// Loops, innermost first. There are always at least two. Offsets and strides are in bytes.
#[derive(Clone, Default)]
pub(crate) struct Nest {
    operands: usize,
    sizes: Shape,
    /// A row of offsets, then a row of strides for each loop, with a column for each operand.
    table: SmallVec<[isize; 12]>,
}

impl Nest {
    /// Loops over `dims`, innermost first. Those that every operand steps through evenly are
    /// merged, except that the first `apart` stay as they are.
    pub fn new(operands: &[Operand], mut dims: impl Iterator<Item = usize>, apart: usize) -> Self {
        let mut nest = Self { operands: operands.len(), ..Self::default() };
        nest.table.extend(operands.iter().map(|(layout, size)| (layout.offset * size) as isize));
        let shape = &operands[0].0.shape;
        for dim in dims.by_ref().take(apart) {
            nest.add_loop(operands, dim, shape[dim]);
        }
        for &merged in &merge_dims(shape, operands.iter().map(|&(layout, _)| layout), dims) {
            nest.add_loop(operands, merged.innermost, merged.size);
        }
        while nest.depth() < 2 {
            nest.add_unit_loop();
        }
        nest
    }

    /// Adds an outermost loop that takes `size` steps along `dim`.
    #[inline]
    fn add_loop(&mut self, operands: &[Operand], dim: usize, size: usize) {
        if size == 1 {
            return self.add_unit_loop();
        }
        self.sizes.push(size);
        let stride = |&(layout, element): &Operand| layout.strides[dim] * element as isize;
        self.table.extend(operands.iter().map(stride));
    }

    /// Adds an outermost loop that runs once.
    pub fn add_unit_loop(&mut self) {
        self.sizes.push(1);
        self.table.extend((0..self.operands).map(|_| 0));
    }

    /// Moves loop `from` inwards, to be loop `to`.
    pub fn move_in(&mut self, from: usize, to: usize) {
        self.sizes[to..=from].rotate_right(1);
        let width = self.operands;
        self.table[(to + 1) * width..(from + 2) * width].rotate_right(width);
    }

    pub fn operands(&self) -> usize {
        self.operands
    }

    /// The number of loops.
    pub fn depth(&self) -> usize {
        self.sizes.len()
    }

    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    /// The number of times that the rows and columns are visited.
    pub fn planes(&self) -> usize {
        self.sizes[2..].iter().product()
    }

    /// Where each operand's first element lies.
    pub fn offsets(&self) -> &[isize] {
        &self.table[..self.operands]
    }

    /// Each operand's stride in one loop, which is 0 if it runs once.
    pub fn strides(&self, level: usize) -> &[isize] {
        &self.table[(level + 1) * self.operands..][..self.operands]
    }

    /// Where an operand is at step number `step` of the loops from `level` outwards.
    pub fn offset(&self, operand: usize, level: usize, mut step: usize) -> isize {
        let mut offset = self.offsets()[operand];
        for (level, &size) in self.sizes.iter().enumerate().skip(level) {
            if step == 0 {
                break;
            }
            offset += (step % size) as isize * self.strides(level)[operand];
            step /= size;
        }
        offset
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.sizes.iter().product()
    }

    /// Calls `visit` for each row that has some of `elements`, which count in the loops' order.
    /// It gets the address of the first of those in each of the `buffers`, and their number.
    #[inline(always)]
    pub fn for_each_run<const N: usize>(
        &self,
        buffers: [usize; N],
        elements: Range<usize>,
        mut visit: impl FnMut([*mut u8; N], usize) -> Result<()>,
    ) -> Result<()> {
        let cols = self.sizes[COLS];
        let rows = self.sizes[ROWS];
        let mut next = elements.start;
        while next < elements.end {
            let row = next / cols;
            let mut col = next % cols;
            let mut starts: [*mut u8; N] =
                from_fn(|i| buffers[i].wrapping_add_signed(self.offset(i, ROWS, row)) as _);
            let end = elements.end.min((row / rows + 1) * rows * cols);
            while next < end {
                let len = (cols - col).min(end - next);
                let skipped = |i: usize| col as isize * self.strides(COLS)[i];
                visit(from_fn(|i| starts[i].wrapping_offset(skipped(i))), len)?;
                starts = from_fn(|i| starts[i].wrapping_offset(self.strides(ROWS)[i]));
                (next, col) = (next + len, 0);
            }
        }
        Ok(())
    }

    /// The strides of the first `N` operands from column to column.
    pub fn steps<const N: usize>(&self) -> [isize; N] {
        from_fn(|i| self.strides(COLS)[i])
    }

    /// Loops whose rows are the lines along `dim`.
    pub fn along(dim: usize, operands: &[Operand]) -> Self {
        let others = inside_out(operands[0].0).filter(|&other| other != dim);
        Self::new(operands, [dim].into_iter().chain(others), 1)
    }
}
