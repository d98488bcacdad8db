//! Products with a sparse matrix, whose entries come in any order. They wait on memory, not on
//! arithmetic, so each asks for the rows of the entries that are about to come.

use alloc::boxed::Box;
use core::ops::Range;
use core::slice;

use rushlight_kernel::{Buffer, Call, DType, Error, Launch, Named, Op, Result, Spec};

use crate::map::task_count;
use crate::memory::prefetch;
use crate::simd::{Vector, vectorized, with_vector};
use crate::{Level, pool, staged};

/// The entries that a task picks its own from at a time.
const CHUNK: usize = 1024;
/// How many entries ahead rows are asked for: about as many as hide the latency of memory.
const AHEAD: usize = 8;
/// The most of a row that is asked for. The processor follows a longer one by itself.
const PREFETCHED_BYTES: usize = 512;
/// The vectors of an output row that stay in registers while its entries are added.
const VECTORS: usize = 4;
/// The cost of following an entry's indices, where a map's load or store is 1.
const LOOKUP: usize = 32;

pub(crate) fn accepts(call: &Call) -> bool {
    call.outputs[0].dtype == DType::F32
}

pub(crate) fn prepare(level: Level, call: &Call) -> Box<dyn Launch> {
    let packed = |_, spec: &Spec| {
        let is_packed = spec.layout.is_contiguous();
        (!is_packed).then(|| Spec::contiguous(spec.dtype, &spec.layout.shape))
    };
    staged::prepare(level, call, &packed, &|call| {
        let operands = Operands {
            inputs: core::array::from_fn(|i| call.inputs[i].clone()),
            output_len: call.outputs[0].layout.numel(),
            width: call.inputs[3].layout.shape[1],
        };
        if matches!(call.op, Op::Named(Named::SparseMatmul)) {
            Box::new(SparseMatmul { operands, kernel: with_vector!(level, V => add_rows::<V>) })
        } else {
            Box::new(SampledMatmul { operands, kernel: with_vector!(level, V => dot_rows::<V>) })
        }
    })
}

/// The contiguous operands of either op: the entries' rows and columns, and two arrays of f32.
struct Operands {
    inputs: [Spec; 4],
    output_len: usize,
    /// The length of a row of the dense matrices.
    width: usize,
}

impl Operands {
    /// # Safety
    /// `buffers` are the call's inputs, and the one with this `number` holds `T`.
    unsafe fn input<'a, T>(&self, buffers: &[&'a Buffer], number: usize) -> &'a [T] {
        let layout = &self.inputs[number].layout;
        let start = buffers[number].handle() as *const T;
        // SAFETY: the view is contiguous and lies in its buffer, which nothing is writing.
        unsafe { slice::from_raw_parts(start.add(layout.offset), layout.numel()) }
    }

    fn work(&self) -> usize {
        self.inputs[0].layout.numel().saturating_mul(self.width + LOOKUP)
    }
}

/// # Safety
/// `part` lies in `output`, and nothing else uses it.
unsafe fn part_of<'a>(output: &Buffer, part: Range<usize>) -> &'a mut [f32] {
    let start = output.handle() as *mut f32;
    // SAFETY: the caller vouches for the range.
    unsafe { slice::from_raw_parts_mut(start.add(part.start), part.len()) }
}

/// One entry of the sparse matrix, by where its rows start in the output and in the dense matrix.
#[derive(Clone, Copy, Default)]
struct Entry {
    to: usize,
    from: usize,
    value: f32,
}

struct SparseMatmul {
    operands: Operands,
    kernel: fn(&[Entry], &[f32], usize, &mut [f32]),
}

impl Launch for SparseMatmul {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let operands = &self.operands;
        // SAFETY: these are the op's inputs, with the dtypes that it states.
        let [rows, columns] = [0, 1].map(|i| unsafe { operands.input::<i64>(inputs, i) });
        // SAFETY: as above.
        let [values, dense] = [2, 3].map(|i| unsafe { operands.input::<f32>(inputs, i) });
        let width = operands.width;
        let height = operands.output_len / width;
        let depth = dense.len() / width;

        // All that goes to one row must go in order, on one thread. So each task reads every
        // entry's row, and keeps the entries that fall in its own range.
        let tasks = task_count(operands.work(), height.min(pool::threads()));
        pool::try_run(tasks, |task| {
            let own = pool::split(height, tasks, task);
            // SAFETY: the rows lie in the output, and no two tasks share one.
            let output = unsafe { part_of(outputs[0], own.start * width..own.end * width) };
            output.fill(0.0);
            let mut kept = [0; CHUNK];
            let mut entries = [Entry::default(); CHUNK];
            for start in (0..rows.len()).step_by(CHUNK) {
                let mut count = 0;
                for (at, &row) in rows.iter().enumerate().skip(start).take(CHUNK) {
                    let row = Error::check_index(row, height)?;
                    // Without a branch, which rows in no order would always mispredict.
                    kept[count] = at;
                    count += usize::from(row.wrapping_sub(own.start) < own.len());
                }
                for (entry, &at) in entries.iter_mut().zip(&kept[..count]) {
                    let to = (rows[at] as usize - own.start) * width;
                    let from = Error::check_index(columns[at], depth)? * width;
                    *entry = Entry { to, from, value: values[at] };
                }
                (self.kernel)(&entries[..count], dense, width, output);
            }
            Ok(())
        })
    }
}

#[inline(always)]
fn prefetch_row(matrix: &[f32], start: usize, width: usize) {
    let bytes = (width * size_of::<f32>()).min(PREFETCHED_BYTES);
    prefetch(matrix.as_ptr().wrapping_add(start).cast(), bytes);
}

/// Adds each entry's value times its row of `dense` to its row of `output`.
fn add_rows<V: Vector>(entries: &[Entry], dense: &[f32], width: usize, output: &mut [f32]) {
    vectorized!(V, {
        let block = VECTORS * V::LANES;
        let in_blocks = width - width % block;
        let mut first = 0;
        while first < entries.len() {
            // Neighbours that share an output row load and store it once.
            let to = entries[first].to;
            let len = entries[first..].iter().take(AHEAD).take_while(|e| e.to == to).count();
            let run = &entries[first..first + len];
            for later in entries.iter().skip(first + AHEAD).take(len) {
                prefetch_row(dense, later.from, width);
                if later.to != to {
                    prefetch_row(output, later.to, width);
                }
            }
            let row = &mut output[to..to + width];
            for column in (0..in_blocks).step_by(block) {
                add_block::<V, VECTORS>(run, &dense[column..], &mut row[column..column + block]);
            }
            for column in (in_blocks..width).step_by(V::LANES) {
                let end = width.min(column + V::LANES);
                add_block::<V, 1>(run, &dense[column..], &mut row[column..end]);
            }
            first += len;
        }
    })
}

/// Adds to `output`, which fills `N` vectors but for part of the last.
#[inline(always)]
fn add_block<V: Vector, const N: usize>(run: &[Entry], dense: &[f32], output: &mut [f32]) {
    let mut totals = [V::zero(); N];
    for (i, total) in totals.iter_mut().enumerate() {
        *total = V::read(&output[i * V::LANES..]);
    }
    for entry in run {
        let row = &dense[entry.from..][..output.len()];
        for (i, total) in totals.iter_mut().enumerate() {
            *total = V::read(&row[i * V::LANES..]).mul_add(V::splat(entry.value), *total);
        }
    }
    for (i, total) in totals.iter().enumerate() {
        total.write(&mut output[i * V::LANES..]);
    }
}

/// A dense matrix, and the row of it that each entry takes.
type Picked<'a> = (&'a [f32], &'a [i64]);

struct SampledMatmul {
    operands: Operands,
    kernel: fn(Picked, Picked, usize, &mut [f32]) -> Result<()>,
}

impl Launch for SampledMatmul {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let operands = &self.operands;
        // SAFETY: these are the op's inputs, with the dtypes that it states.
        let [rows, columns] = [0, 1].map(|i| unsafe { operands.input::<i64>(inputs, i) });
        // SAFETY: as above.
        let [left, right] = [2, 3].map(|i| unsafe { operands.input::<f32>(inputs, i) });
        let tasks = task_count(operands.work(), rows.len());
        pool::try_run(tasks, |task| {
            let own = pool::split(rows.len(), tasks, task);
            // SAFETY: the output has an element for each entry, and no two tasks share one.
            let output = unsafe { part_of(outputs[0], own.clone()) };
            let left = (left, &rows[own.clone()]);
            (self.kernel)(left, (right, &columns[own]), operands.width, output)
        })
    }
}

/// Gives each entry the dot product of its two rows.
fn dot_rows<V: Vector>(left: Picked, right: Picked, width: usize, out: &mut [f32]) -> Result<()> {
    vectorized!(V, {
        let heights = [left.0.len() / width, right.0.len() / width];
        for (at, result) in out.iter_mut().enumerate() {
            for (matrix, picks) in [left, right] {
                if let Some(&later) = picks.get(at + AHEAD) {
                    prefetch_row(matrix, (later as usize).wrapping_mul(width), width);
                }
            }
            let a = &left.0[Error::check_index(left.1[at], heights[0])? * width..][..width];
            let b = &right.0[Error::check_index(right.1[at], heights[1])? * width..][..width];
            let mut total = V::zero();
            for (a, b) in a.chunks(V::LANES).zip(b.chunks(V::LANES)) {
                total = V::read(a).mul_add(V::read(b), total);
            }
            *result = total.sum();
        }
        Ok(())
    })
}
