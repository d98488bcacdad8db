//! One map over whole arrays: the order of its loops, and how they are cut into blocks.

use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::{Buffer, Launch, Map, Result, Spec};

use super::copy::SHORT_ROW;
use super::{BLOCK, Code, Frame, Lowering, addresses, task_count};
use crate::nest::{COLS, Nest, Operands, ROWS, inside_out, operand};
use crate::simd::MAX_LANES;
use crate::{Level, pool};

/// A plane this small costs more to reach than to compute.
const SMALL_PLANE: usize = 256;
/// The rows that a block of a transposed operand wants, to use the whole of each cache line that it
/// reads even in a half type.
const TRANSPOSED_ROWS: usize = 32;

pub(crate) struct Pass {
    nest: Nest,
    code: Code,
    /// The rows and columns of a whole block.
    block: (usize, usize),
    /// The blocks down and across one plane.
    grid: (usize, usize),
    blocks: usize,
    /// The whole cost, in the units of [`Code::cost`].
    work: usize,
}

impl Pass {
    /// Unlike a call's, the outputs may be any views that do not overlap themselves.
    #[inline]
    pub fn new(
        level: Level,
        map: &Map,
        inputs: &[Spec],
        outputs: &[Spec],
        in_place: &[(usize, usize)],
    ) -> Self {
        let mut operands = Operands::new();
        operands.extend(inputs.iter().chain(outputs).map(operand));
        operands.extend(map.counters.iter().map(|layout| (layout, 1)));
        let mut nest = Nest::new(&operands, inside_out(&outputs[0].layout), 0);
        let transposes = nest.sizes()[ROWS] > 1 && choose_rows(&mut nest);

        let dtypes = inputs.iter().chain(outputs).map(|spec| spec.dtype);
        let shares = |input, output| may_share(inputs, outputs, in_place, input, output);
        let code = Lowering::new(level, &nest, dtypes).map(map, outputs, shares);

        let rows = nest.sizes()[ROWS];
        let cols = nest.sizes()[COLS];
        let (block, grid) = if rows * cols <= code.capacity() {
            ((rows, cols), (1, 1))
        } else {
            let (height, width) = block_shape(rows, cols, &code, transposes);
            ((height, width), (rows.div_ceil(height), cols.div_ceil(width)))
        };
        let numel = nest.numel();
        let blocks = if numel == 0 { 0 } else { nest.planes() * grid.0 * grid.1 };
        Self { work: numel.saturating_mul(code.cost()), nest, code, block, grid, blocks }
    }

    /// The whole cost, in the units of [`Code::cost`].
    pub fn work(&self) -> usize {
        self.work
    }

    /// Runs all blocks, on as many threads as they are worth.
    ///
    /// # Safety
    /// `addresses` are those of buffers that hold the inputs and then the outputs, and nothing
    /// else is using the outputs.
    #[inline]
    pub unsafe fn run_at(
        &self,
        addresses: impl Iterator<Item = usize> + Clone + Sync,
    ) -> Result<()> {
        let tasks = task_count(self.work, self.blocks);
        // SAFETY: the caller vouches for the buffers, and each block goes to one task.
        unsafe {
            if tasks == 1 {
                return self.run_blocks(addresses, 0..self.blocks);
            }
            pool::try_run(tasks, |task| {
                self.run_blocks(addresses.clone(), pool::split(self.blocks, tasks, task))
            })
        }
    }

    /// # Safety
    /// As [`Self::run_at`], for these blocks of the outputs.
    #[inline]
    unsafe fn run_blocks(
        &self,
        addresses: impl Iterator<Item = usize>,
        blocks: Range<usize>,
    ) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.drive(&mut Frame::new(&self.code, &self.nest, addresses)?, blocks) }
    }

    unsafe fn drive(&self, frame: &mut Frame, blocks: Range<usize>) -> Result<()> {
        let ((height, width), (down, across)) = (self.block, self.grid);
        let rows = self.nest.sizes()[ROWS];
        let cols = self.nest.sizes()[COLS];
        let (mut plane, mut row, mut col) = match blocks.start {
            0 => (0, 0, 0),
            first => {
                (first / (down * across), first / across % down * height, first % across * width)
            }
        };
        for _ in blocks {
            frame.seek(plane, row..rows.min(row + height), col..cols.min(col + width));
            // SAFETY: the block is one of the caller's.
            unsafe { frame.run() }?;
            col += width;
            if col >= cols {
                (row, col) = (row + height, 0);
            }
            if row >= rows {
                (plane, row) = (plane + 1, 0);
            }
        }
        Ok(())
    }
}

impl Launch for Pass {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: these are the buffers of the call that was prepared.
        unsafe { self.run_at(addresses(inputs).chain(addresses(outputs))) }
    }
}

/// Several passes, each with the number of blocks up to its end.
pub(crate) struct Passes {
    passes: Vec<(Pass, usize)>,
    work: usize,
}

impl FromIterator<Pass> for Passes {
    fn from_iter<I: IntoIterator<Item = Pass>>(passes: I) -> Self {
        let mut end = 0;
        let mut work = 0usize;
        let passes = passes.into_iter().map(|pass| {
            (end, work) = (end + pass.blocks, work.saturating_add(pass.work));
            (pass, end)
        });
        Self { passes: passes.collect(), work }
    }
}

impl Passes {
    pub fn iter(&self) -> impl Iterator<Item = &Pass> {
        self.passes.iter().map(|(pass, _)| pass)
    }

    /// Shares out the blocks of all passes as one sequence.
    ///
    /// # Safety
    /// `addresses` gives each pass what [`Pass::run_at`] needs, and none touches another's outputs.
    pub unsafe fn run_together<I: Iterator<Item = usize>>(
        &self,
        addresses: impl Fn(usize) -> I + Sync,
    ) -> Result<()> {
        let blocks = self.passes.last().map_or(0, |&(_, end)| end);
        let tasks = task_count(self.work, blocks);
        pool::try_run(tasks, |task| {
            let mut share = pool::split(blocks, tasks, task);
            while !share.is_empty() {
                let number = self.passes.partition_point(|&(_, end)| end <= share.start);
                let (pass, end) = &self.passes[number];
                let first = end - pass.blocks;
                let end = share.end.min(*end);
                // SAFETY: the caller vouches for the buffers, and no other task has these blocks.
                unsafe { pass.run_blocks(addresses(number), share.start - first..end - first) }?;
                share.start = end;
            }
            Ok(())
        })
    }
}

/// The rows and columns of a block, in a plane that has more elements than the code's capacity.
fn block_shape(rows: usize, cols: usize, code: &Code, transposes: bool) -> (usize, usize) {
    let capacity = code.capacity();
    if !transposes {
        let width = cols.min(capacity);
        // More rows share the cost of starting each hoisted step.
        let elements = if code.is_one_pass() { capacity.max(8 * BLOCK) } else { capacity };
        return ((elements / width).min(capacity), width);
    }
    let width = cols.min(capacity / rows.min(TRANSPOSED_ROWS));
    let height = capacity / width;
    // Vectors transpose whole squares.
    (if height > MAX_LANES { height / MAX_LANES * MAX_LANES } else { height }, width)
}

/// Picks the loop that gives a block its rows, and says whether some operand is transposed.
fn choose_rows(nest: &mut Nest) -> bool {
    let outer = ROWS..nest.depth();
    let transposed = (0..nest.operands()).find_map(|operand| {
        let stride = |level| nest.strides(level)[operand].unsigned_abs();
        let closest =
            outer.clone().filter(|&level| stride(level) != 0).min_by_key(|&l| stride(l))?;
        (stride(closest) < stride(COLS)).then_some(closest)
    });
    if let Some(level) = transposed {
        nest.move_in(level, ROWS);
    }
    if nest.sizes()[ROWS] * nest.sizes()[COLS] < SMALL_PLANE {
        enlarge_plane(nest);
    }
    transposed.is_some()
}

/// Brings longer loops into the plane.
fn enlarge_plane(nest: &mut Nest) {
    let sizes = nest.sizes();
    let mut long = (0..nest.depth()).filter(|&level| sizes[level] >= SHORT_ROW);
    // Short rows are moved an element at a time anyway, so they may as well be strided. The loops
    // that are next in memory keep the block on few pages.
    if sizes[COLS] < SHORT_ROW
        && let (Some(cols), Some(rows)) = (long.next(), long.next())
        && sizes[cols] * sizes[rows] >= SMALL_PLANE
    {
        nest.move_in(cols, COLS);
        nest.move_in(rows, ROWS);
    } else if let Some(longest) = (ROWS..nest.depth()).rev().max_by_key(|&level| sizes[level]) {
        nest.move_in(longest, ROWS);
    }
}

/// Whether an input may be the buffer of an output. A call need not list every such input, but
/// any other is the same view, and is not the buffer of a different output.
pub(super) fn may_share(
    inputs: &[Spec],
    outputs: &[Spec],
    in_place: &[(usize, usize)],
    input: usize,
    output: usize,
) -> bool {
    match in_place.iter().find(|pair| pair.0 == input) {
        Some(pair) => pair.1 == output,
        None => {
            in_place.iter().any(|pair| pair.1 == output)
                && inputs[input].dtype == outputs[output].dtype
                && inputs[input].layout.matches(&outputs[output].layout)
        }
    }
}
