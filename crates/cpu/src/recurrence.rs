//! All the steps of a recurrence. The weight is packed once, in strips of the state's columns, and
//! a thread keeps to its strips from step to step. So the weight, the products and the carried
//! states stay in its cache, and only what is fed back passes between cores.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::named::Recurrence;
use rushlight_kernel::{Buffer, Call, DType, Launch, Layout, Map, Result, Spec};

use crate::map::{Code, Frame, Lowering, Pass};
use crate::matmul::{
    BLOCK_DEPTH, BLOCK_ROWS, Matrix, Microkernels, Prefetcher, Right, ScratchMatrix, Sum, TILE_ROWS,
};
use crate::nest::{Nest, Operands, operand};
use crate::scratch::Scratch;
use crate::{Level, pool, staged};

/// The columns in a strip: whole panels, at every level.
const STRIP: usize = 64;
/// Fewer steps than this do not repay the packing.
const FEWEST_STEPS: usize = 4;
/// The multiply-adds in a step that are worth a thread.
const THREAD_WORK: usize = 1 << 16;

pub(crate) fn accepts(call: &Call) -> bool {
    call.inputs[0].dtype == DType::F32 && call.outputs[0].layout.shape[0] >= FEWEST_STEPS
}

/// An operand of the program, as it is at time 0.
struct Place {
    /// Counts the call's inputs, and then its outputs.
    buffer: usize,
    spec: Spec,
    /// The elements from one time to the next.
    stride: isize,
    /// Whether each step touches new memory of it.
    streams: bool,
}

impl Place {
    fn new(buffer: usize, spec: &Spec) -> Self {
        let mut spec = spec.clone();
        let timed = spec.layout.rank() == 3;
        let stride = if timed { spec.layout.strides.remove(0) } else { 0 };
        spec.layout.shape.drain(..usize::from(timed));
        Self { buffer, spec, stride, streams: stride != 0 }
    }

    /// Where the buffer would start if this were the operand at `time`.
    fn address(&self, buffers: &[usize], time: usize) -> usize {
        let bytes = self.stride * self.spec.dtype.size() as isize;
        buffers[self.buffer].wrapping_add_signed(time as isize * bytes)
    }
}

struct Steps {
    kernels: &'static Microkernels<f32>,
    reverse: bool,
    steps: usize,
    batch: usize,
    width: usize,
    /// The terms in a step's product.
    terms: usize,
    weight: Matrix,
    first_fed: Matrix,
    /// These copy the initial carried states to the outputs, where the steps update them.
    starts: Vec<Pass>,
    /// The program's inputs after the terms, and then its outputs.
    places: Vec<Place>,
    nest: Nest,
    code: Code,
    /// The most rows in a task, and whether there is work for more than one thread.
    band: usize,
    large: bool,
}

pub(crate) fn prepare(level: Level, options: &Recurrence, call: &Call) -> Box<dyn Launch> {
    let (carried, first_output) = (options.carried, call.inputs.len());
    let [weight, first_fed] = [0, 1].map(|input| Matrix::new(&call.inputs[input], [0, 1]));
    let (steps, batch) = (call.outputs[0].layout.shape[0], first_fed.shape[0]);
    let width = call.inputs[2].layout.shape[1];
    let [fed, terms] = weight.shape.map(|size| size / width);

    let output = |number: usize| Place::new(first_output + number, &call.outputs[number]);
    let mut places: Vec<_> = (1..=carried).map(output).collect();
    for input in 2 + carried..first_output {
        let mut place = Place::new(input, &call.inputs[input]);
        place.streams &= options.program.reads(terms + places.len());
        places.push(place);
    }
    for part in 0..fed {
        let mut place = output(0);
        place.spec.layout = place.spec.layout.slice(1, part * width, width, 1);
        places.push(place);
    }
    places.extend((1..call.outputs.len()).map(output));

    let mut sums = Layout::contiguous(&[batch, width]);
    sums.strides[0] = (terms * STRIP) as isize;
    let sums = Spec { dtype: DType::F32, layout: sums };
    let specs = || (0..terms).map(|_| &sums).chain(places.iter().map(|place| &place.spec));
    let nest = Nest::new(&specs().map(operand).collect::<Operands>(), [1, 0].into_iter(), 2);
    let results: Vec<_> = specs().skip(options.program.inputs).cloned().collect();
    let shares =
        |input, output| (fed..fed + carried).contains(&output) && input + fed == output + terms;
    let code = Lowering::new(level, &nest, specs().map(|spec| spec.dtype)).map(
        &Map::from(options.program.clone()),
        &results,
        shares,
    );

    let work = (batch + TILE_ROWS).saturating_mul(weight.shape[0] * weight.shape[1]);
    let threads = pool::threads().min(work / THREAD_WORK).max(1);
    let strips = width.div_ceil(STRIP);
    // Rows are cut too, until the threads have nearly equal shares.
    let bands = if strips.is_multiple_of(threads) { 1 } else { (4 * threads).div_ceil(strips) };
    let band = batch.div_ceil(bands.max(batch.div_ceil(BLOCK_ROWS))).next_multiple_of(TILE_ROWS);
    let start = |state| staged::copy(level, &call.inputs[2 + state], &call.outputs[1 + state]);
    Box::new(Steps {
        kernels: f32::kernels(level),
        reverse: options.reverse,
        steps,
        batch,
        width,
        terms,
        weight,
        first_fed,
        starts: (0..carried).map(start).collect(),
        places,
        nest,
        code,
        band,
        large: threads > 1,
    })
}

impl Launch for Steps {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        for (state, start) in self.starts.iter().enumerate() {
            // SAFETY: the pass copies this input of the call to this output.
            unsafe { start.run(&[inputs[2 + state]], &[outputs[1 + state]]) }?;
        }
        let buffers: Vec<_> = inputs.iter().chain(outputs).map(|buffer| buffer.handle()).collect();
        let (depth, strips) = (self.weight.shape[0], self.width.div_ceil(STRIP));
        let packed = Scratch::new::<f32>(strips * self.terms * depth * STRIP)?;
        let first_fed = Scratch::new::<f32>(self.batch * depth)?;
        // SAFETY: the buffers match the specs, and each piece of scratch has room for its copy.
        unsafe {
            let from = self.first_fed.within(inputs[1]);
            self.kernels.copy(&from, first_fed.pointer(), depth as isize);
            pool::try_run_if(self.large, strips * self.terms, |piece| {
                let (cols, term) = (self.cols(piece / self.terms), piece % self.terms);
                let cols = term * self.width + cols.start..term * self.width + cols.end;
                let from = self.weight.within(inputs[0]).part(0..depth, cols);
                self.kernels.pack(&from, packed.pointer::<f32>().add(piece * depth * STRIP));
                Ok(())
            })?;
        }

        let (mut fed, bands) =
            (first_fed.pointer::<f32>() as usize, self.batch.div_ceil(self.band));
        for step in 0..self.steps {
            let time = if self.reverse { self.steps - 1 - step } else { step };
            pool::try_run_if(self.large, strips * bands, |task| {
                let first = task % bands * self.band;
                let rows = first..self.batch.min(first + self.band);
                // SAFETY: as above; and each task writes its own rows and columns of one time.
                unsafe { self.task(&buffers, &packed, fed as *mut f32, time, rows, task / bands) }
            })?;
            fed = outputs[0].handle() + time * self.batch * depth * size_of::<f32>();
        }
        Ok(())
    }
}

impl Steps {
    fn cols(&self, strip: usize) -> Range<usize> {
        strip * STRIP..self.width.min((strip + 1) * STRIP)
    }

    /// One step, for some rows of one strip. `fed` is the whole of what the last step fed back.
    unsafe fn task(
        &self,
        buffers: &[usize],
        packed: &Scratch,
        fed: *mut f32,
        time: usize,
        rows: Range<usize>,
        strip: usize,
    ) -> Result<()> {
        let (kernels, depth, cols) = (self.kernels, self.weight.shape[0], self.cols(strip));
        let pitch = self.terms * STRIP;
        let sums = Scratch::new::<f32>(rows.len() * pitch)?;
        let ahead = &mut Prefetcher::new();
        for place in self.places.iter().filter(|place| place.streams) {
            let mut matrix = Matrix::new(&place.spec, [0, 1]).part(rows.clone(), cols.clone());
            matrix.start = matrix.start.wrapping_add(place.address(buffers, time));
            ahead.push(matrix);
        }

        // SAFETY: the rows and columns are the operands', and `run` packed this strip.
        unsafe {
            for first in (0..depth).step_by(BLOCK_DEPTH) {
                let left = ScratchMatrix { start: fed.add(first), pitch: depth }
                    .skip_rows(rows.start)
                    .as_left();
                let size = [rows.len(), cols.len(), BLOCK_DEPTH.min(depth - first)];
                for term in 0..self.terms {
                    let room =
                        packed.pointer::<f32>().add((strip * self.terms + term) * depth * STRIP);
                    let right = kernels.packed([depth, cols.len()], room);
                    let right =
                        Right { start: room.offset(first as isize * right.row_step), ..right };
                    let to =
                        ScratchMatrix { start: sums.pointer::<f32>().add(term * STRIP), pitch };
                    kernels.product(left, &right, to, size, first > 0, ahead);
                }
            }

            // The nest counts from the first row and column of the whole state.
            let origin = sums.pointer::<f32>().wrapping_sub(rows.start * pitch + cols.start);
            let terms = (0..self.terms).map(|term| origin.wrapping_add(term * STRIP) as usize);
            let others = self.places.iter().map(|place| place.address(buffers, time));
            let mut frame = Frame::new(&self.code, &self.nest, terms.chain(others))?;
            let height = self.code.capacity() / STRIP;
            for row in rows.clone().step_by(height) {
                frame.seek(0, row..rows.end.min(row + height), cols.clone());
                frame.run()?;
            }
        }
        Ok(())
    }
}
