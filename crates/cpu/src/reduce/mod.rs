//! Reductions. The map in front runs a block at a time, and each block is folded into totals of
//! f64 or i64, so a long sum loses no more than a short one.
//!
//! Of a block's rows and columns, one is reduced and the other is kept. A *strip* is the outputs
//! that one block adds to. Tasks take whole strips, or parts of their blocks if there are few;
//! that depends on the shapes alone.

mod doubles;
mod singles;
mod totals;
mod winners;

use alloc::boxed::Box;
use core::ops::Range;
use core::slice;

use rushlight_kernel::{Buffer, Call, DType, Launch, Layout, Map, Reduction, Result, Shape};
use smallvec::SmallVec;
use totals::{Fold, Tile};

use crate::map::{BLOCK, Code, Frame, GRAIN, Lowering, Slot, Slots, View, addresses, task_count};
use crate::nest::{COLS, Nest, Operands, ROWS, inside_out, operand};
use crate::scratch::Scratch;
use crate::simd::{with_float, with_vector};
use crate::wide::{Run, Wide};
use crate::{Level, pool};

/// The most rows that are added in f32.
const TALLEST: usize = 128;
/// The most rows in a block whose rows have a total each, so that those stay in the L1 cache.
const MOST_TOTALS: usize = BLOCK / 4;
/// The fewest elements that a part adds up for each total that it hands on, since joining one
/// costs several times as much as adding an element.
const TERMS_PER_PART: usize = 64;
/// The cost of joining one total, where a map's load or store is 1.
const MERGE_COST: usize = 4;

struct Reduce {
    /// Columns and rows, then the other reduced loops, then the other kept ones.
    nest: Nest,
    /// The first of those last.
    first_kept: usize,
    code: Code,
    reduction: Reduction,
    outputs: SmallVec<[Output; 2]>,
    kept: Axis,
    reduced: Axis,
    /// How many ways the blocks of each strip are split.
    parts: usize,
    work: usize,
}

struct Output {
    operand: usize,
    dtype: DType,
    /// The dtype of the program's result.
    widened: DType,
    /// What the fold takes as [`Tile::values`] and [`Tile::partners`].
    slots: [Slot; 2],
    fold: Fold,
    /// The fold for its totals.
    merge: Fold,
}

/// The kept or the reduced loops, cut into blocks.
struct Axis {
    /// The one that lies within a block.
    level: usize,
    len: usize,
    block: usize,
    /// The blocks along that loop, and the product of the other loops.
    blocks: usize,
    planes: usize,
}

impl Axis {
    fn new(level: usize, len: usize, block: usize, outer: &[usize]) -> Self {
        Self { level, len, block, blocks: len.div_ceil(block), planes: outer.iter().product() }
    }

    fn count(&self) -> usize {
        self.planes * self.blocks
    }

    /// The plane and the range of block number `number`.
    fn locate(&self, number: usize) -> (usize, Range<usize>) {
        let (plane, block) = if number < self.blocks {
            (0, number)
        } else {
            (number / self.blocks, number % self.blocks)
        };
        (plane, block * self.block..self.len.min((block + 1) * self.block))
    }
}

pub(crate) fn prepare(
    level: Level,
    reduction: Reduction,
    map: &Map,
    call: &Call,
) -> Box<dyn Launch> {
    let inputs = call.inputs.len();
    let results = call.outputs.len();
    let leader = call.inputs.iter().find(|spec| !spec.layout.is_broadcast());
    let leader = &leader.unwrap_or(&call.inputs[0]).layout;
    let shape = &leader.shape;
    let spread: SmallVec<[_; 2]> =
        call.outputs.iter().map(|spec| spec.layout.expand(shape)).collect();
    let positions = reduction.gives_position().then(|| positions(shape, &call.outputs[0].layout));
    let mut operands = Operands::new();
    operands.extend(call.inputs.iter().map(operand));
    operands
        .extend(spread.iter().zip(call.outputs).map(|(layout, spec)| (layout, spec.dtype.size())));
    operands.extend(positions.iter().chain(&map.counters).map(|layout| (layout, 1)));
    let mut nest = Nest::new(&operands, inside_out(leader), 0);
    let (across, first_kept) = arrange(&mut nest, inputs);

    let dtypes = call.inputs.iter().chain(call.outputs).map(|spec| spec.dtype);
    let mut lowering = Lowering::new(level, &nest, dtypes);
    let values = lowering.program(map);
    let counter = positions.is_some().then(|| {
        let counter = lowering.count(inputs + results);
        lowering.with_columns(counter)
    });
    let mut outputs = SmallVec::<[Output; 2]>::new();
    for (number, (spec, &value)) in call.outputs.iter().zip(&values).enumerate() {
        let widened = map.program.output_dtype(number);
        let total = if widened.is_floating_point() { DType::F64 } else { DType::I64 };
        let fold_of = |dtype| totals::fold(level, reduction, dtype);
        let shortcut = match reduction {
            Reduction::Sum => sum_in_one_pass(level, &mut lowering, value),
            _ => None,
        };
        let (slots, fold) = shortcut.unwrap_or_else(|| {
            let value = lowering.with_columns(value);
            ([value, counter.unwrap_or(value)], fold_of(widened))
        });
        let operand = inputs + number;
        let dtype = spec.dtype;
        outputs.push(Output { operand, dtype, widened, slots, fold, merge: fold_of(total) });
    }
    let code = lowering.finish(&outputs.iter().flat_map(|output| output.slots).collect::<Slots>());

    let [kept, reduced] = cut_into_blocks(&nest, across, first_kept, code.capacity());
    let work = nest.numel().saturating_mul(code.cost());
    let worthwhile = (reduced.len * reduced.planes / TERMS_PER_PART).min(reduced.count());
    let parts = pool::partial_sums(kept.count(), worthwhile.min(work / GRAIN / kept.count()));
    Box::new(Reduce { nest, first_kept, code, reduction, outputs, kept, reduced, parts, work })
}

/// A fold that does the last step of `value` as it sums, and what it reads, if there is one.
fn sum_in_one_pass(
    level: Level,
    lowering: &mut Lowering,
    value: Slot,
) -> Option<([Slot; 2], Fold)> {
    if let Some(factors) = lowering.factors(value) {
        return Some((factors, with_vector!(level, V => singles::dot::<V>)));
    }
    let (halves, dtype) = lowering.halves(value)?;
    let fold: Fold =
        with_vector!(level, V => with_float!(dtype, T => singles::totals::<V, T, totals::Sum>));
    Some(([halves; 2], fold))
}

/// A counter for each element's row-major position among those that share its total.
fn positions(shape: &[usize], output: &Layout) -> Layout {
    let sizes = shape.iter().zip(&output.shape);
    let reduced: Shape = sizes.map(|(&all, &kept)| if kept == 1 { all } else { 1 }).collect();
    Layout::contiguous(&reduced).expand(shape)
}

/// The kept and the reduced loops, in blocks of up to `capacity` elements.
fn cut_into_blocks(nest: &Nest, across: bool, first_kept: usize, capacity: usize) -> [Axis; 2] {
    let rows = nest.sizes()[ROWS];
    let cols = nest.sizes()[COLS];
    let (reduced_planes, kept_planes) = nest.sizes()[2..].split_at(first_kept - 2);
    if across {
        let width = cols.clamp(1, capacity.min(4 * BLOCK));
        let height = rows.clamp(1, (capacity / width).min(MOST_TOTALS));
        [Axis::new(ROWS, rows, height, kept_planes), Axis::new(COLS, cols, width, reduced_planes)]
    } else {
        // At least four rows, which are joined in registers before they meet the totals.
        let width = cols.clamp(1, BLOCK.min(capacity / 4));
        let height = rows.clamp(1, (capacity / width).min(TALLEST));
        [Axis::new(COLS, cols, width, kept_planes), Axis::new(ROWS, rows, height, reduced_planes)]
    }
}

/// Puts the loops in order, given an operand that is an output. Says whether the columns are
/// reduced, and which is the first kept loop around the planes.
fn arrange(nest: &mut Nest, output: usize) -> (bool, usize) {
    let is_reduced = |nest: &Nest, level| nest.strides(level)[output] == 0;
    let across = is_reduced(nest, COLS);
    let other = (ROWS..nest.depth()).find(|&level| is_reduced(nest, level) != across);
    if other.is_none() {
        nest.add_unit_loop();
    }
    nest.move_in(other.unwrap_or(nest.depth() - 1), ROWS);
    let mut next = 2;
    for level in 2..nest.depth() {
        if is_reduced(nest, level) {
            nest.move_in(level, next);
            next += 1;
        }
    }
    (across, next)
}

impl Launch for Reduce {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let strips = self.kept.count();
        let blocks = self.reduced.count();
        let size = self.totals_len();
        let frame = || Frame::new(&self.code, &self.nest, addresses(inputs));
        // Parts leave their totals here: all those of one strip, then those of the next.
        let parts = (self.parts > 1)
            .then(|| Scratch::new::<u64>(strips * self.parts * size))
            .transpose()?;
        let part = |strip: usize, part: usize| {
            let first = parts.as_ref().map(|parts| parts.pointer::<u64>());
            first.map(|first| first.wrapping_add((strip * self.parts + part) * size))
        };
        if self.parts > 1 {
            pool::try_run(strips * self.parts, |task| {
                let strip = task % strips;
                let number = task / strips;
                let totals = part(strip, number).expect("room for the parts");
                // SAFETY: the buffers are the call's, and only this task has these totals.
                unsafe {
                    self.accumulate(
                        &mut frame()?,
                        strip,
                        pool::split(blocks, self.parts, number),
                        totals,
                    )
                }
            })?;
        }
        let work = if self.parts > 1 { strips * self.parts * size * MERGE_COST } else { self.work };
        let tasks = task_count(work, strips);
        pool::try_run(tasks, |task| {
            let mut frame = frame()?;
            let scratch = Scratch::new::<u64>(size)?;
            for strip in pool::split(strips, tasks, task) {
                // SAFETY: the buffers are the call's, and only this task has the strip.
                unsafe {
                    let totals = part(strip, 0).unwrap_or(scratch.pointer());
                    if self.parts == 1 {
                        self.accumulate(&mut frame, strip, 0..blocks, totals)?;
                    } else {
                        self.merge(strip, totals);
                    }
                    self.store(strip, totals, outputs);
                }
            }
            Ok(())
        })
    }
}

/// The totals of one strip are a row for each output, each followed by a row of positions if those
/// are wanted. All the methods that take `totals` need that many words to themselves.
impl Reduce {
    fn pitch(&self) -> usize {
        self.kept.block * if self.reduction.gives_position() { 2 } else { 1 }
    }

    fn totals_len(&self) -> usize {
        (self.outputs.len() * self.pitch()).next_multiple_of(8)
    }

    /// A tile that adds to the totals of output number `output`.
    fn tile(
        &self,
        output: usize,
        totals: *mut u64,
        [values, partners]: [View; 2],
        (rows, cols): (usize, usize),
    ) -> Tile {
        let totals = totals.wrapping_add(output * self.pitch());
        let best = totals.wrapping_add(self.kept.block).cast();
        let across = self.kept.level == ROWS;
        Tile { values, partners, rows, cols, across, totals, best }
    }

    /// Reduces some of a strip's blocks.
    unsafe fn accumulate(
        &self,
        frame: &mut Frame,
        strip: usize,
        blocks: Range<usize>,
        totals: *mut u64,
    ) -> Result<()> {
        for (number, output) in self.outputs.iter().enumerate() {
            let identity = self.reduction.identity(output.widened);
            let bits = if output.widened.is_floating_point() {
                f64::of(identity).to_bits()
            } else {
                i64::of(identity) as u64
            };
            // SAFETY: the caller vouches for the totals.
            let own = unsafe { totals.add(number * self.pitch()) };
            for i in 0..self.pitch() {
                // SAFETY: as above. Positions start from 0.
                unsafe { *own.add(i) = if i < self.kept.block { bits } else { 0 } };
            }
        }
        let (kept_plane, kept) = self.kept.locate(strip);
        for block in blocks {
            let (plane, reduced) = self.reduced.locate(block);
            let (rows, cols) = if self.kept.level == ROWS {
                (kept.clone(), reduced)
            } else {
                (reduced, kept.clone())
            };
            let extent = (rows.len(), cols.len());
            frame.seek(kept_plane * self.reduced.planes + plane, rows, cols);
            // SAFETY: the block lies in the nest, and the fold is for the value's dtype.
            unsafe {
                frame.run()?;
                for (number, output) in self.outputs.iter().enumerate() {
                    let views = output.slots.map(|slot| frame.views()[slot as usize]);
                    (output.fold)(&self.tile(number, totals, views, extent));
                }
            }
        }
        Ok(())
    }

    /// Folds the totals of a strip's other parts, which follow the first's, into those.
    unsafe fn merge(&self, strip: usize, totals: *mut u64) {
        let size = self.totals_len();
        let extent = (self.parts - 1, self.kept.locate(strip).1.len());
        for (number, output) in self.outputs.iter().enumerate() {
            let views = [0, self.kept.block].map(|skip| {
                let start = totals.wrapping_add(size + number * self.pitch() + skip).cast();
                View { start, row: 8 * size as isize, col: 8 }
            });
            let tile = Tile { across: false, ..self.tile(number, totals, views, extent) };
            // SAFETY: the caller vouches for the totals of every part.
            unsafe { (output.merge)(&tile) };
        }
    }

    unsafe fn store(&self, strip: usize, totals: *mut u64, buffers: &[&Buffer]) {
        let (plane, kept) = self.kept.locate(strip);
        for (number, (output, buffer)) in self.outputs.iter().zip(buffers).enumerate() {
            let offset = self.nest.offset(output.operand, self.first_kept, plane);
            let start = buffer.handle().wrapping_add_signed(offset) as *mut u8;
            let stride = self.nest.strides(self.kept.level)[output.operand];
            let run = Run { start, stride, dtype: output.dtype }.from(kept.start);
            let results = totals.wrapping_add((number + 1) * self.pitch() - self.kept.block);
            // SAFETY: the caller vouches for the totals, and has this strip of the outputs.
            unsafe {
                if output.widened.is_floating_point() && !self.reduction.gives_position() {
                    run.write::<f64>(slice::from_raw_parts(results.cast(), kept.len()));
                } else {
                    run.write::<i64>(slice::from_raw_parts(results.cast(), kept.len()));
                }
            }
        }
    }
}
