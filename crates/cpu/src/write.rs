//! Write-slice and fold. Both are a list of maps into views of the output.
//!
//! Where all those views run the whole length of the output's outermost dimension, that is cut into
//! slabs. Every map then visits one slab before any goes on, so the output leaves the cache once.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::slice::from_ref;

use rushlight_kernel::op::{Background, Shift, WriteSlice};
use rushlight_kernel::program::Builder;
use rushlight_kernel::{Buffer, Call, Error, Launch, Layout, Map, Result, Scalar, Spec};
use smallvec::SmallVec;

use crate::map::{BLOCK, Pass, Passes, task_count};
use crate::{Level, cache, pool, staged};

/// A slab is about this part of the L2 cache, which leaves the rest to what is read.
const SLABS_IN_CACHE: usize = 8;
/// The elements of f32 in a cache line.
const LINE: usize = 16;

pub(crate) fn write_slice(level: Level, write: &WriteSlice, call: &Call) -> Box<dyn Launch> {
    let accumulates = write.add && write.regions.len() > 1;
    let replace = |operand, spec: &Spec| staged::for_update(call, accumulates, operand, spec);
    staged::prepare(level, call, &replace, &|call| {
        let output = &call.outputs[0];
        let fill = match write.background {
            Background::Input if call.in_place.is_empty() => Fill::Copy(call.inputs[0].clone()),
            Background::Zeros => Fill::Zeros,
            _ => Fill::Nothing,
        };
        let first = usize::from(write.background == Background::Input);
        let piece = |(region, input): (&Layout, usize)| Piece {
            input,
            source: call.inputs[input].clone(),
            region: region.clone(),
        };
        let pieces = write.regions.iter().zip(first..).map(piece).collect();
        // Regions that cover the output with no elements to spare cannot overlap.
        let written: usize = write.regions.iter().map(Layout::numel).sum();
        let apart = write.background == Background::Covered && written == output.layout.numel();
        let job = Job { output: output.clone(), fill, pieces, add: write.add, apart };
        let Some(shift) = write.shift else { return job.prepare(level) };
        Box::new(Shifted {
            write: job.passes(level),
            shift: Shift { stride: shift.stride * output.dtype.size(), ..shift },
            offset: call.inputs[call.inputs.len() - 1].layout.offset,
        })
    })
}

pub(crate) fn fold(
    level: Level,
    dim: usize,
    step: usize,
    dilation: usize,
    call: &Call,
) -> Box<dyn Launch> {
    let replace = |operand, spec: &Spec| staged::for_update(call, operand == 1, operand, spec);
    staged::prepare(level, call, &replace, &|call| {
        let input = &call.inputs[0];
        let output = &call.outputs[0];
        let shape = &input.layout.shape;
        let within = output.layout.rank();
        let mut windows = Layout { shape: shape.clone(), ..output.layout.clone() };
        windows.strides.push(output.layout.strides[dim] * dilation as isize);
        windows.strides[dim] *= step as isize;
        // One window does not overlap itself, and nor does one position of all windows.
        let cut = if shape[within] <= shape[dim] { within } else { dim };
        let piece = |at| Piece {
            input: 0,
            source: Spec { layout: input.layout.slice(cut, at, 1, 1), ..*input },
            region: windows.slice(cut, at, 1, 1),
        };
        let pieces = (0..shape[cut]).map(piece).collect();
        Job { output: output.clone(), fill: Fill::Zeros, pieces, add: true, apart: false }
            .prepare(level)
    })
}

/// What is written under the pieces.
enum Fill {
    Nothing,
    Zeros,
    /// The first input.
    Copy(Spec),
}

struct Piece {
    /// The input that holds it.
    input: usize,
    source: Spec,
    region: Layout,
}

/// What either kernel is to do.
struct Job {
    output: Spec,
    fill: Fill,
    pieces: SmallVec<[Piece; 2]>,
    /// Whether pieces add to what is there, rather than replace it.
    add: bool,
    /// Whether no two regions overlap.
    apart: bool,
}

impl Job {
    fn prepare(&self, level: Level) -> Box<dyn Launch> {
        let Some((dim, height)) = self.slabs() else { return Box::new(self.passes(level)) };
        let len = self.output.layout.shape[dim];
        let count = len.div_ceil(height);
        let step = |spec: &Spec| spec.layout.strides[dim] * (height * spec.dtype.size()) as isize;
        let fill_step = if let Fill::Copy(source) = &self.fill { step(source) } else { 0 };
        Box::new(Slabs {
            whole: self.first(dim, height).passes(level),
            last: self.first(dim, len - (count - 1) * height).passes(level),
            count,
            output_step: step(&self.output),
            fill_step,
            piece_steps: self.pieces.iter().map(|piece| step(&piece.source)).collect(),
        })
    }

    /// The dimension to cut into slabs and the positions in each, if that pays.
    fn slabs(&self) -> Option<(usize, usize)> {
        let output = &self.output.layout;
        let wanted = cache::sizes().l2 / SLABS_IN_CACHE / self.output.dtype.size();
        let fills = usize::from(!matches!(self.fill, Fill::Nothing));
        let passes = fills + self.pieces.len();
        if passes < 2 || output.numel() <= wanted || !output.is_dense() {
            return None;
        }
        let dim = output.order().into_iter().find(|&dim| output.shape[dim] > 1)?;
        let len = output.shape[dim];
        let stride = output.strides[dim];
        let height = (wanted / stride as usize).max(1);
        let suits = |Piece { source, region, .. }: &Piece| {
            region.shape.get(dim) == Some(&len)
                && region.strides[dim] == stride
                && region.slice(dim, 0, 1, 1).extent() <= stride as usize
                // A thin slab of a transposed piece would use little of each line that it reads.
                && (height >= LINE || source.layout.strides[dim].abs() != 1)
        };
        let count = len.div_ceil(height);
        let pieces: usize = self.pieces.iter().map(|piece| piece.region.numel()).sum();
        let has_long_passes = (fills * output.numel() + pieces) / (count * passes) >= BLOCK;
        let fills_threads = count >= 2 * pool::threads();
        (has_long_passes && fills_threads && self.pieces.iter().all(suits)).then_some((dim, height))
    }

    /// The part of the job in the first `len` positions of `dim`.
    fn first(&self, dim: usize, len: usize) -> Self {
        let cut = |spec: &Spec| Spec { layout: spec.layout.slice(dim, 0, len, 1), ..*spec };
        let fill = match &self.fill {
            Fill::Nothing => Fill::Nothing,
            Fill::Zeros => Fill::Zeros,
            Fill::Copy(source) => Fill::Copy(cut(source)),
        };
        let piece = |piece: &Piece| Piece {
            input: piece.input,
            source: cut(&piece.source),
            region: piece.region.slice(dim, 0, len, 1),
        };
        let pieces = self.pieces.iter().map(piece).collect();
        Self { output: cut(&self.output), fill, pieces, add: self.add, apart: self.apart }
    }

    fn passes(&self, level: Level) -> Write {
        let output = &self.output;
        let fill = match &self.fill {
            Fill::Nothing => None,
            Fill::Zeros => Some(zeros(level, output)),
            Fill::Copy(source) => Some(staged::copy(level, source, output)),
        };
        let builder = Builder::default();
        let new = builder.input(output.dtype);
        let old = builder.input(output.dtype);
        let map = Map::from(builder.finish([if self.add { old + new } else { new }]));
        let pass = |piece: &Piece| {
            let inputs = [piece.source.clone(), Spec { layout: piece.region.clone(), ..*output }];
            Pass::new(level, &map, &inputs, &inputs[1..], &[(1, 0)])
        };
        Write {
            fill,
            fill_inputs: usize::from(matches!(self.fill, Fill::Copy(_))),
            pieces: self.pieces.iter().map(pass).collect(),
            inputs: self.pieces.iter().map(|piece| piece.input).collect(),
            apart: self.apart,
        }
    }
}

fn zeros(level: Level, output: &Spec) -> Pass {
    let builder = Builder::default();
    let zero = builder.finish([builder.constant(Scalar::Int(0), output.dtype)]);
    Pass::new(level, &zero.into(), &[], from_ref(output), &[])
}

/// The passes of a [`Job`].
struct Write {
    fill: Option<Pass>,
    /// How many inputs that reads: the first, or none.
    fill_inputs: usize,
    /// Each takes its piece, and then the output twice.
    pieces: Passes,
    /// The input that holds each piece.
    inputs: SmallVec<[usize; 4]>,
    apart: bool,
}

impl Write {
    /// Runs with the regions moved by `shift` bytes.
    ///
    /// # Safety
    /// The buffers are the call's, and the moved regions lie in the output.
    unsafe fn run_shifted(&self, inputs: &[&Buffer], output: &Buffer, shift: usize) -> Result<()> {
        if let Some(fill) = &self.fill {
            // SAFETY: the pass fills the call's output.
            unsafe { fill.run(&inputs[..self.fill_inputs], &[output]) }?;
        }
        let target = output.handle() + shift;
        let addresses =
            |piece: usize| [inputs[self.inputs[piece]].handle(), target, target].into_iter();
        if self.apart {
            // SAFETY: the caller vouches for the regions, and no two overlap.
            return unsafe { self.pieces.run_together(addresses) };
        }
        for (piece, pass) in self.pieces.iter().enumerate() {
            // SAFETY: the caller vouches for the regions, which are written in turn.
            unsafe { pass.run_at(addresses(piece)) }?;
        }
        Ok(())
    }
}

impl Launch for Write {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the regions lie in the output.
        unsafe { self.run_shifted(inputs, outputs[0], 0) }
    }
}

struct Shifted {
    write: Write,
    /// With its stride in bytes.
    shift: Shift,
    /// Where the amount lies in the last input.
    offset: usize,
}

impl Launch for Shifted {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the last input holds one i64, at that offset.
        let amount = unsafe { *(inputs[inputs.len() - 1].handle() as *const i64).add(self.offset) };
        let shift = self.shift.stride * Error::check_index(amount, self.shift.size)?;
        // SAFETY: the regions lie in the output for any valid shift.
        unsafe { self.write.run_shifted(inputs, outputs[0], shift) }
    }
}

/// A [`Job`] that goes slab by slab. The steps are the bytes from one slab to the next.
struct Slabs {
    whole: Write,
    /// The last may be shorter.
    last: Write,
    count: usize,
    output_step: isize,
    fill_step: isize,
    piece_steps: Vec<isize>,
}

impl Slabs {
    /// # Safety
    /// The buffers are the call's, and nothing else uses this slab of the output.
    unsafe fn write(&self, slab: usize, inputs: &[&Buffer], output: &Buffer) -> Result<()> {
        let write = if slab + 1 == self.count { &self.last } else { &self.whole };
        let moved = |buffer: &Buffer, step: isize| {
            buffer.handle().wrapping_add_signed(slab as isize * step)
        };
        let target = moved(output, self.output_step);
        if let Some(fill) = &write.fill {
            let source =
                inputs[..write.fill_inputs].iter().map(|input| moved(input, self.fill_step));
            // SAFETY: the pass fills the slab.
            unsafe { fill.run_at(source.chain([target])) }?;
        }
        for (piece, pass) in write.pieces.iter().enumerate() {
            let source = moved(inputs[write.inputs[piece]], self.piece_steps[piece]);
            // SAFETY: this part of the region lies in the slab.
            unsafe { pass.run_at([source, target, target].into_iter()) }?;
        }
        Ok(())
    }
}

impl Launch for Slabs {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let passes = self.whole.fill.iter().chain(self.whole.pieces.iter());
        let work = passes.map(Pass::work).sum::<usize>().saturating_mul(self.count);
        let tasks = task_count(work, self.count);
        pool::try_run(tasks, |task| {
            // SAFETY: the buffers are the call's, and each slab goes to one task.
            pool::split(self.count, tasks, task)
                .try_for_each(|slab| unsafe { self.write(slab, inputs, outputs[0]) })
        })
    }
}
