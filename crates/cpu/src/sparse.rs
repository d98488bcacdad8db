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
const AHEAD: usize = 16;
/// The most of a row that is asked for. The processor follows a longer one by itself.
const PREFETCHED_BYTES: usize = 512;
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

/// Some entries of the sparse matrix.
#[derive(Clone, Copy)]
struct Entries<'a> {
    rows: &'a [i64],
    columns: &'a [i64],
    values: &'a [f32],
}

/// The dense matrix, and a task's own rows of the output.
struct Matrices<'a> {
    dense: &'a [f32],
    output: &'a mut [f32],
    own: Range<usize>,
    /// The rows of the whole output.
    height: usize,
    width: usize,
}

struct SparseMatmul {
    operands: Operands,
    kernel: fn(Entries, Matrices) -> Result<()>,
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

        // All that goes to one row must go in order, on one thread. So each task reads every
        // entry's row, and keeps the entries that fall in its own range.
        let tasks = task_count(operands.work(), height.min(pool::threads()));
        pool::try_run(tasks, |task| {
            let own = pool::split(height, tasks, task);
            // SAFETY: the rows lie in the output, and no two tasks share one.
            let output = unsafe { part_of(outputs[0], own.start * width..own.end * width) };
            output.fill(0.0);
            let matrices = Matrices { dense, output, own, height, width };
            (self.kernel)(Entries { rows, columns, values }, matrices)
        })
    }
}

/// Adds each entry's value times its row of the dense matrix to its row of the output, if that is
/// one of this task's.
fn add_rows<V: Vector>(all: Entries, mut matrices: Matrices) -> Result<()> {
    vectorized!(V, {
        let own = matrices.own.clone();
        let (mut rows, mut columns, mut values) = ([0; CHUNK], [0; CHUNK], [0.0; CHUNK]);
        for start in (0..all.rows.len()).step_by(CHUNK) {
            let part = start..all.rows.len().min(start + CHUNK);
            let mut chunk = Entries {
                rows: &all.rows[part.clone()],
                columns: &all.columns[part.clone()],
                values: &all.values[part],
            };
            // If the entries are in order of rows, nearly every chunk is all one task's.
            let [least, greatest] = checked_span(chunk.rows, matrices.height)?;
            if greatest < own.start || least >= own.end {
                continue;
            }
            checked_span(chunk.columns, matrices.dense.len() / matrices.width)?;
            if least < own.start || greatest >= own.end {
                let mut count = 0;
                for ((&row, &column), &value) in
                    chunk.rows.iter().zip(chunk.columns).zip(chunk.values)
                {
                    // Without a branch, which rows in no order would always mispredict.
                    (rows[count], columns[count], values[count]) = (row, column, value);
                    count += usize::from((row as usize).wrapping_sub(own.start) < own.len());
                }
                chunk = Entries {
                    rows: &rows[..count],
                    columns: &columns[..count],
                    values: &values[..count],
                };
            }
            let mut done = 0;
            while done < matrices.width {
                // SAFETY: the chunk's columns are checked, and its rows are now all this task's.
                done += unsafe {
                    match (matrices.width - done).div_ceil(V::LANES) {
                        8.. => add_strip::<V, 8>(chunk, &mut matrices, done),
                        4.. => add_strip::<V, 4>(chunk, &mut matrices, done),
                        2.. => add_strip::<V, 2>(chunk, &mut matrices, done),
                        _ => add_strip::<V, 1>(chunk, &mut matrices, done),
                    }
                };
            }
        }
        Ok(())
    })
}

/// The least and the greatest of some `indices`, which must be below `size`.
#[inline(always)]
fn checked_span(indices: &[i64], size: usize) -> Result<[usize; 2]> {
    let mut least = i64::MAX;
    let mut greatest = i64::MIN;
    for &index in indices {
        least = least.min(index);
        greatest = greatest.max(index);
    }
    Ok([Error::check_index(least, size)?, Error::check_index(greatest, size)?])
}

/// Does the `N` vectors of each row from element `start` on, of which the last may be cut short,
/// and gives their length. Neighbours that share an output row keep it in registers.
///
/// # Safety
/// Each entry's row is one of the task's own, and its column is a row of the dense matrix. For
/// narrow rows, checking that again would cost as much as the arithmetic.
#[inline(always)]
unsafe fn add_strip<V: Vector, const N: usize>(
    entries: Entries,
    to: &mut Matrices,
    start: usize,
) -> usize {
    let rows = entries.rows;
    let count = entries.rows.len();
    let columns = &entries.columns[..count];
    let values = &entries.values[..count];
    let width = to.width;
    let len = (width - start).min(N * V::LANES);
    let dense = to.dense[start..].as_ptr();
    // Where the output's first row would be, so that an entry's row needs no offset.
    let output = to.output[start..].as_mut_ptr().wrapping_sub(to.own.start * width);
    let dense_row = |at: usize| dense.wrapping_add(columns[at] as usize * width);
    let output_row = |at: usize| output.wrapping_add(rows[at] as usize * width);
    let mut at = 0;
    while at < count {
        if at + AHEAD < count {
            prefetch(output_row(at + AHEAD).cast(), N * size_of::<V>());
        }
        let row = rows[at];
        // SAFETY: the strip lies in a row of the output, as the caller promises.
        let sums = unsafe { slice::from_raw_parts_mut(output_row(at), len) };
        let mut totals: [V; N] = read_strip(sums);
        while at < count && rows[at] == row {
            if at + AHEAD < count {
                prefetch(dense_row(at + AHEAD).cast(), N * size_of::<V>());
            }
            // SAFETY: the strip lies in a row of the dense matrix, as the caller promises.
            let terms: [V; N] = read_strip(unsafe { slice::from_raw_parts(dense_row(at), len) });
            let value = V::splat(values[at]);
            for (total, term) in totals.iter_mut().zip(terms) {
                *total = term.mul_add(value, *total);
            }
            at += 1;
        }
        for (i, total) in totals.iter().enumerate() {
            total.write(&mut sums[i * V::LANES..]);
        }
    }
    len
}

#[inline(always)]
fn read_strip<V: Vector, const N: usize>(strip: &[f32]) -> [V; N] {
    let (whole, last) = strip.split_at((N - 1) * V::LANES);
    let mut vectors = [V::read(last); N];
    for (vector, lanes) in vectors.iter_mut().zip(whole.chunks_exact(V::LANES)) {
        *vector = V::read(lanes);
    }
    vectors
}

#[inline(always)]
fn prefetch_row(matrix: &[f32], start: usize, width: usize) {
    let bytes = (width * size_of::<f32>()).min(PREFETCHED_BYTES);
    prefetch(matrix.as_ptr().wrapping_add(start).cast(), bytes);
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
