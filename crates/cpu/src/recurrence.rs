//! All the steps of a recurrent layer: at each, a product of the last step's output with the weight,
//! and a map on its terms. The weight is packed once, and there are two ways to share the steps out.
//!
//! Sequences do not depend on each other, so in a large batch each thread takes some of them from
//! the first step to the last, and never waits. Otherwise the threads take the state's columns, and
//! meet after each step. Each keeps to its columns, so its part of the weight stays in its cache.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::named::Recurrence;
use rushlight_kernel::{Buffer, Call, DType, Launch, Layout, Map, Result, Spec};

use crate::map::{Code, Frame, Lowering, Pass};
use crate::matmul::{
    BLOCK_DEPTH, BLOCK_ROWS, Matrix, Microkernels, Prefetcher, ScratchMatrix, Sum, TILE_ROWS,
};
use crate::nest::{Nest, Operands, operand};
use crate::scratch::Scratch;
use crate::simd::MAX_LANES;
use crate::{Level, cache, pool, staged};

/// The call's inputs. The sequences come after the carried states.
const WEIGHT: usize = 0;
const FIRST_FEEDBACK: usize = 1;
const FIRST_STATE: usize = 2;
/// The call's outputs. Any further sequences come after the carried states.
const FEEDBACK: usize = 0;
const FIRST_FINAL_STATE: usize = 1;

/// Fewer steps than this do not repay the packing.
const FEWEST_STEPS: usize = 4;
/// The multiply-adds in a step that are worth a thread: about a microsecond on a core of Zen 4.
const THREAD_WORK: usize = 1 << 16;
/// A thread that takes whole sequences reads all of the weight at each step. That pays if the weight
/// fits the L2 cache, from this many sequences if it fills it, and from fewer in proportion. On two
/// cores of Zen 4, an LSTM of width 256 (1 MiB) loses 5% with 8 for each and gains 10% with 12; one
/// of width 128 is level with 2 and gains a fifth with 8; one of width 512 never gains.
const ROWS_FOR_FULL_CACHE: usize = 12;
/// The columns in a task that takes columns: whole panels, on every set of instructions.
const TASK_COLS: usize = 64;
/// With this many tasks each, threads whose shares differ by one task are nearly level.
const LEVEL_TASKS_PER_THREAD: usize = 4;

pub(crate) fn accepts(call: &Call) -> bool {
    let steps = call.outputs[FEEDBACK].layout.shape[0];
    call.inputs[WEIGHT].dtype == DType::F32 && steps >= FEWEST_STEPS
}

/// An operand of the map, as it is at time 0.
struct StepOperand {
    /// Counts the call's inputs, and then its outputs.
    buffer: usize,
    spec: Spec,
    /// The elements from one time to the next.
    time_stride: isize,
    /// Whether each step touches new memory of it.
    is_prefetched: bool,
}

impl StepOperand {
    /// `spec` is a state `[batch, width]` or a sequence `[steps, batch, width]`.
    fn new(buffer: usize, spec: &Spec) -> Self {
        let mut spec = spec.clone();
        let mut time_stride = 0;
        if spec.layout.rank() == 3 {
            spec.layout.shape.remove(0);
            time_stride = spec.layout.strides.remove(0);
        }
        Self { buffer, spec, time_stride, is_prefetched: time_stride != 0 }
    }

    /// Where the buffer would start if this were the operand at `time`.
    fn address(&self, buffers: &[usize], time: usize) -> usize {
        let bytes = self.time_stride * self.spec.dtype.size() as isize;
        buffers[self.buffer].wrapping_add_signed(time as isize * bytes)
    }
}

#[derive(Clone, Copy)]
struct RecurrenceSize {
    steps: usize,
    batch: usize,
    /// That of a state.
    width: usize,
    /// The weight's rows, and the length of a row of feedback: a whole number of widths.
    depth: usize,
    /// The weight's columns, in widths.
    terms: usize,
}

/// How a step is cut into tasks.
struct StepPartition {
    /// The most in a task. The columns are whole panels.
    rows: usize,
    cols: usize,
    is_parallel: bool,
}

impl StepPartition {
    fn new(size: RecurrenceSize) -> Self {
        let RecurrenceSize { batch, width, depth, terms, .. } = size;
        let weight_len = depth * terms * width;
        // Reading the weight takes about as long as another row of tiles.
        let work = (batch + TILE_ROWS).saturating_mul(weight_len);
        let threads = pool::threads().min(work / THREAD_WORK).max(1);
        let is_parallel = threads > 1;
        let row_blocks = batch.div_ceil(BLOCK_ROWS);

        let cache_len = cache::sizes().l2 / size_of::<f32>();
        if weight_len <= cache_len
            && (batch / threads).saturating_mul(cache_len) >= ROWS_FOR_FULL_CACHE * weight_len
        {
            let rows = batch.div_ceil(row_blocks.next_multiple_of(threads));
            return Self { rows, cols: width.next_multiple_of(TASK_COLS), is_parallel };
        }
        let across = width.div_ceil(TASK_COLS);
        let mut down = row_blocks;
        if !across.is_multiple_of(threads) {
            down = down.max((LEVEL_TASKS_PER_THREAD * threads).div_ceil(across));
        }
        let rows = batch.div_ceil(down).next_multiple_of(TILE_ROWS);
        Self { rows, cols: TASK_COLS, is_parallel }
    }

    /// The distance between the rows of a task's terms. One more cache line keeps a column of them
    /// from crowding a few sets of the cache.
    fn terms_pitch(&self, terms: usize) -> usize {
        terms * self.cols + MAX_LANES
    }
}

struct RecurrenceLaunch {
    kernels: &'static Microkernels<f32>,
    size: RecurrenceSize,
    reverse: bool,
    partition: StepPartition,
    weight: Matrix,
    first_feedback: Matrix,
    /// These copy the initial states to the outputs, where the steps update them.
    state_copies: Vec<Pass>,
    /// The map's inputs after the terms, and then its outputs.
    operands: Vec<StepOperand>,
    nest: Nest,
    code: Code,
}

pub(crate) fn prepare(level: Level, options: &Recurrence, call: &Call) -> Box<dyn Launch> {
    let weight = Matrix::new(&call.inputs[WEIGHT], [0, 1]);
    let first_feedback = Matrix::new(&call.inputs[FIRST_FEEDBACK], [0, 1]);
    let width = call.inputs[FIRST_STATE].layout.shape[1];
    let size = RecurrenceSize {
        steps: call.outputs[FEEDBACK].layout.shape[0],
        batch: first_feedback.shape[0],
        width,
        depth: weight.shape[0],
        terms: weight.shape[1] / width,
    };
    let partition = StepPartition::new(size);
    let operands = step_operands(options, call, size);
    let (nest, code) = lower(level, options, size, partition.terms_pitch(size.terms), &operands);
    let copy_state = |state: usize| {
        let initial = &call.inputs[FIRST_STATE + state];
        staged::copy(level, initial, &call.outputs[FIRST_FINAL_STATE + state])
    };
    Box::new(RecurrenceLaunch {
        kernels: f32::kernels(level),
        size,
        reverse: options.reverse,
        partition,
        weight,
        first_feedback,
        state_copies: (0..options.carried).map(copy_state).collect(),
        operands,
        nest,
        code,
    })
}

/// The map reads the terms, the states and the input sequences. It writes the parts of the feedback,
/// the states and the output sequences. These are all but the terms.
fn step_operands(options: &Recurrence, call: &Call, size: RecurrenceSize) -> Vec<StepOperand> {
    let output = |number| StepOperand::new(call.inputs.len() + number, &call.outputs[number]);
    let states = FIRST_FINAL_STATE..FIRST_FINAL_STATE + options.carried;
    let mut operands: Vec<_> = states.map(output).collect();
    for input in FIRST_STATE + options.carried..call.inputs.len() {
        let mut sequence = StepOperand::new(input, &call.inputs[input]);
        sequence.is_prefetched &= options.program.reads(size.terms + operands.len());
        operands.push(sequence);
    }
    for first in (0..size.depth).step_by(size.width) {
        let mut part = output(FEEDBACK);
        part.spec.layout = part.spec.layout.slice(1, first, size.width, 1);
        operands.push(part);
    }
    operands.extend((FIRST_FINAL_STATE..call.outputs.len()).map(output));
    operands
}

/// Lowers the map, for terms in rows that are `pitch` apart.
fn lower(
    level: Level,
    options: &Recurrence,
    size: RecurrenceSize,
    pitch: usize,
    operands: &[StepOperand],
) -> (Nest, Code) {
    let mut term =
        Spec { dtype: DType::F32, layout: Layout::contiguous(&[size.batch, size.width]) };
    term.layout.strides[0] = pitch as isize;
    let mut specs = alloc::vec![term; size.terms];
    specs.extend(operands.iter().map(|operand| operand.spec.clone()));
    let layouts: Operands = specs.iter().map(operand).collect();
    let nest = Nest::new(&layouts, [1, 0].into_iter(), 2);

    // Each state is updated where it lies.
    let feedback_parts = size.depth / size.width;
    let is_one_state = |input: usize, output: usize| {
        (0..options.carried)
            .any(|state| input == size.terms + state && output == feedback_parts + state)
    };
    let lowering = Lowering::new(level, &nest, specs.iter().map(|spec| spec.dtype));
    let map = Map::from(options.program.clone());
    let code = lowering.map(&map, &specs[options.program.inputs..], is_one_state);
    (nest, code)
}

impl Launch for RecurrenceLaunch {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        for (state, copy) in self.state_copies.iter().enumerate() {
            let initial = inputs[FIRST_STATE + state];
            // SAFETY: the pass copies this input of the call to this output.
            unsafe { copy.run(&[initial], &[outputs[FIRST_FINAL_STATE + state]]) }?;
        }
        // SAFETY: the caller makes the same promise.
        let run = unsafe { RecurrenceRun::new(self, inputs, outputs) }?;
        let RecurrenceSize { steps, batch, .. } = self.size;
        let down = batch.div_ceil(self.partition.rows);
        let across = self.column_blocks();
        // A task that has whole rows needs nothing from the others, and so takes all the steps.
        let steps_at_once = if across == 1 { steps } else { 1 };
        for first in (0..steps).step_by(steps_at_once) {
            pool::try_run_if(self.partition.is_parallel, across * down, |task| {
                let row = task % down * self.partition.rows;
                let rows = row..batch.min(row + self.partition.rows);
                // SAFETY: each task has rows and columns of its own, and the steps before are done.
                unsafe { run.task(first..first + steps_at_once, rows, task / down) }
            })?;
        }
        Ok(())
    }
}

impl RecurrenceLaunch {
    fn column_blocks(&self) -> usize {
        self.size.width.div_ceil(self.partition.cols)
    }

    fn cols(&self, block: usize) -> Range<usize> {
        block * self.partition.cols..self.size.width.min((block + 1) * self.partition.cols)
    }

    fn time_of(&self, step: usize) -> usize {
        if self.reverse { self.size.steps - 1 - step } else { step }
    }
}

/// What the tasks of one run share.
struct RecurrenceRun<'a> {
    plan: &'a RecurrenceLaunch,
    /// The addresses of the call's inputs, and then of its outputs.
    buffers: Vec<usize>,
    /// Panels for each term of each block of columns.
    packed_weight: Scratch,
    /// A contiguous copy, like those of later steps.
    first_feedback: Scratch,
    feedback: &'a Buffer,
}

impl<'a> RecurrenceRun<'a> {
    /// # Safety
    /// The buffers fit the specs of the plan.
    unsafe fn new(
        plan: &'a RecurrenceLaunch,
        inputs: &[&Buffer],
        outputs: &[&'a Buffer],
    ) -> Result<Self> {
        let RecurrenceSize { batch, width, depth, terms, .. } = plan.size;
        let pieces = plan.column_blocks() * terms;
        let run = Self {
            plan,
            buffers: inputs.iter().chain(outputs).map(|buffer| buffer.handle()).collect(),
            packed_weight: Scratch::new::<f32>(pieces * depth * plan.partition.cols)?,
            first_feedback: Scratch::new::<f32>(batch * depth)?,
            feedback: outputs[FEEDBACK],
        };
        let first_feedback = plan.first_feedback.within(inputs[FIRST_FEEDBACK]);
        // SAFETY: the matrix is in its buffer, and the scratch is as large.
        unsafe { plan.kernels.copy(&first_feedback, run.first_feedback.pointer(), depth as isize) };
        let weight = plan.weight.within(inputs[WEIGHT]);
        pool::try_run_if(plan.partition.is_parallel, pieces, |piece| {
            let block = piece / terms;
            let term = piece % terms;
            let of_term = weight.part(0..depth, term * width..(term + 1) * width);
            let source = of_term.part(0..depth, plan.cols(block));
            // SAFETY: the source is part of the weight, and each piece has scratch of its own.
            unsafe { plan.kernels.pack(&source, run.weight_piece(block, term)) };
            Ok(())
        })?;
        Ok(run)
    }

    fn weight_piece(&self, block: usize, term: usize) -> *mut f32 {
        let RecurrenceSize { depth, terms, .. } = self.plan.size;
        let offset = (block * terms + term) * depth * self.plan.partition.cols;
        self.packed_weight.pointer::<f32>().wrapping_add(offset)
    }

    /// What `step` multiplies by the weight.
    fn feedback_to(&self, step: usize) -> ScratchMatrix<f32> {
        let RecurrenceSize { batch, depth, .. } = self.plan.size;
        if step == 0 {
            return ScratchMatrix { start: self.first_feedback.pointer(), pitch: depth };
        }
        let all = ScratchMatrix { start: self.feedback.handle() as *mut f32, pitch: depth };
        all.skip_rows(self.plan.time_of(step - 1) * batch)
    }

    /// Takes some steps, for some rows and one block of columns.
    ///
    /// # Safety
    /// Nothing else uses that part of the states and sequences, and before each step the one before
    /// it is complete in those rows.
    unsafe fn task(&self, steps: Range<usize>, rows: Range<usize>, block: usize) -> Result<()> {
        let pitch = self.plan.partition.terms_pitch(self.plan.size.terms);
        let scratch = Scratch::new::<f32>(rows.len() * pitch)?;
        let terms = ScratchMatrix { start: scratch.pointer(), pitch };
        for step in steps {
            // SAFETY: the caller makes the same promise, and the scratch has these rows.
            unsafe { self.multiply(step, &rows, block, terms) };
            // SAFETY: as above; and the terms have just been written.
            unsafe { self.apply_map(step, &rows, &self.plan.cols(block), terms) }?;
        }
        Ok(())
    }

    /// Writes a step's terms side by side, and meanwhile prefetches what its map will touch.
    ///
    /// # Safety
    /// As [`Self::task`], which made `terms`.
    unsafe fn multiply(
        &self,
        step: usize,
        rows: &Range<usize>,
        block: usize,
        terms: ScratchMatrix<f32>,
    ) {
        let RecurrenceLaunch { kernels, size, .. } = *self.plan;
        let cols = self.plan.cols(block);
        let mut prefetcher = Prefetcher::new();
        for operand in self.plan.operands.iter().filter(|operand| operand.is_prefetched) {
            let mut matrix = Matrix::new(&operand.spec, [0, 1]).part(rows.clone(), cols.clone());
            let address = operand.address(&self.buffers, self.plan.time_of(step));
            matrix.start = matrix.start.wrapping_add(address);
            prefetcher.push(matrix);
        }
        let feedback = self.feedback_to(step).skip_rows(rows.start);
        for first in (0..size.depth).step_by(BLOCK_DEPTH) {
            let left = feedback.skip_cols(first).as_left();
            let shape = [rows.len(), cols.len(), BLOCK_DEPTH.min(size.depth - first)];
            for term in 0..size.terms {
                let panels =
                    kernels.packed([size.depth, cols.len()], self.weight_piece(block, term));
                let right = panels.skip_rows(first);
                let to = terms.skip_cols(term * self.plan.partition.cols);
                // SAFETY: the feedback, the packed weight and the terms all have this part.
                unsafe { kernels.product(left, &right, to, shape, first > 0, &mut prefetcher) };
            }
        }
    }

    /// # Safety
    /// As [`Self::multiply`], which has written the step's `terms`.
    unsafe fn apply_map(
        &self,
        step: usize,
        rows: &Range<usize>,
        cols: &Range<usize>,
        terms: ScratchMatrix<f32>,
    ) -> Result<()> {
        let RecurrenceLaunch { size, partition, operands, nest, code, .. } = self.plan;
        let time = self.plan.time_of(step);
        // The nest counts from the first row and column of the whole state.
        let origin = terms.start.wrapping_sub(rows.start * terms.pitch + cols.start);
        let terms = (0..size.terms).map(|term| origin.wrapping_add(term * partition.cols) as usize);
        let others = operands.iter().map(|operand| operand.address(&self.buffers, time));
        let mut frame = Frame::new(code, nest, terms.chain(others))?;
        let capacity = code.capacity();
        let width = cols.len().min(capacity);
        let height = capacity / width;
        for row in rows.clone().step_by(height) {
            for col in cols.clone().step_by(width) {
                frame.seek(0, row..rows.end.min(row + height), col..cols.end.min(col + width));
                // SAFETY: the block is part of the caller's.
                unsafe { frame.run() }?;
            }
        }
        Ok(())
    }
}
