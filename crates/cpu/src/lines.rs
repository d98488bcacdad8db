//! Scan and sort, which take each line along one dimension on its own.

use alloc::boxed::Box;
use core::{ptr, slice};

use rushlight_kernel::{Buffer, Call, DType, Launch, Reduction, Result};

use crate::map::task_count;
use crate::nest::{COLS, Nest, operand};
use crate::pool;
use crate::scratch::Scratch;
use crate::wide::{Run, Wide};

/// The elements that are widened at a time.
const CHUNK: usize = 64;

/// Runs `kernel` on the lines of `N` operands, of which the first is the input.
struct Lines<const N: usize, K> {
    nest: Nest,
    dtypes: [DType; N],
    /// The cost of an element, where a map's load or store is 1.
    cost: usize,
    kernel: K,
}

fn lines<const N: usize, K>(dim: usize, call: &Call, cost: usize, kernel: K) -> Box<dyn Launch>
where
    K: Fn([Run; N], usize) -> Result<()> + Send + Sync + 'static,
{
    let specs: [_; N] =
        core::array::from_fn(|i| if i == 0 { &call.inputs[0] } else { &call.outputs[i - 1] });
    let nest = Nest::along(dim, &specs.map(operand));
    Box::new(Lines { nest, dtypes: specs.map(|spec| spec.dtype), cost, kernel })
}

impl<const N: usize, K: Fn([Run; N], usize) -> Result<()> + Send + Sync> Launch for Lines<N, K> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let buffers =
            core::array::from_fn(|i| if i == 0 { inputs[0] } else { outputs[i - 1] }.handle());
        let (numel, len, strides) =
            (self.nest.numel(), self.nest.sizes()[COLS], self.nest.steps::<N>());
        let tasks = task_count(numel.saturating_mul(self.cost), numel / len);
        pool::try_run(tasks, |task| {
            let share = pool::split(numel / len, tasks, task);
            self.nest.for_each_run::<N>(
                buffers,
                share.start * len..share.end * len,
                |starts, len| {
                    let run = |i: usize| Run {
                        start: starts[i],
                        stride: strides[i],
                        dtype: self.dtypes[i],
                    };
                    (self.kernel)(core::array::from_fn(run), len)
                },
            )
        })
    }
}

pub(crate) fn scan(reduction: Reduction, dim: usize, call: &Call) -> Box<dyn Launch> {
    let floats = call.inputs[0].dtype.is_floating_point();
    let scan = if floats { scan_line::<f64> } else { scan_line::<i64> };
    lines(dim, call, 64, move |[input, output], len| {
        // SAFETY: these are one line of each of the call's operands, and this task's alone.
        unsafe { scan(reduction, input, output, len) };
        Ok(())
    })
}

unsafe fn scan_line<W: Wide>(reduction: Reduction, input: Run, output: Run, len: usize) {
    let (mut total, mut best) = (W::of(reduction.identity(input.dtype)), 0);
    let (mut values, mut positions) = ([total; CHUNK], [0; CHUNK]);
    for start in (0..len).step_by(CHUNK) {
        let values = &mut values[..CHUNK.min(len - start)];
        // SAFETY: the caller vouches for `len` elements of each run.
        unsafe {
            input.from(start).read(values);
            if reduction.gives_position() {
                for (i, &value) in values.iter().enumerate() {
                    if !total.beats(value, reduction) {
                        (total, best) = (value, (start + i) as i64);
                    }
                    positions[i] = best;
                }
                output.from(start).write(&positions[..values.len()]);
            } else {
                for value in values.iter_mut() {
                    total = total.combine(reduction.combine(), *value);
                    *value = total;
                }
                output.from(start).write(values);
            }
        }
    }
}

pub(crate) fn sort(dim: usize, descending: bool, call: &Call) -> Box<dyn Launch> {
    lines(dim, call, 512, move |[input, values, indices], len| {
        let scratch = Scratch::new::<u128>(len)?;
        // SAFETY: these are one line of each of the call's operands, and this task's alone. The
        // scratch is filled before it is read.
        unsafe {
            let entries = scratch.pointer::<u128>();
            for start in (0..len).step_by(CHUNK) {
                let count = CHUNK.min(len - start);
                for (i, &key) in keys(input.from(start), count)[..count].iter().enumerate() {
                    // With the position after the key no two are equal, so the order is stable.
                    let key = if descending { !key } else { key };
                    *entries.add(start + i) = u128::from(key) << 64 | (start + i) as u128;
                }
            }
            let entries = slice::from_raw_parts_mut(entries, len);
            entries.sort_unstable();
            for (rank, &entry) in entries.iter().enumerate() {
                *indices.at(rank) = entry as i64;
                ptr::copy_nonoverlapping::<u8>(
                    input.at(entry as usize),
                    values.at(rank),
                    input.dtype.size(),
                );
            }
        }
        Ok(())
    })
}

/// Numbers in the same order as the first `count <= CHUNK` elements, with NaN the greatest.
unsafe fn keys(run: Run, count: usize) -> [u64; CHUNK] {
    const SIGN: u64 = 1 << 63;
    if !run.dtype.is_floating_point() {
        let mut values = [0i64; CHUNK];
        // SAFETY: the caller vouches for `count` elements.
        unsafe { run.read(&mut values[..count]) };
        return values.map(|x| x as u64 ^ SIGN);
    }
    let mut values = [0f64; CHUNK];
    // SAFETY: as above.
    unsafe { run.read(&mut values[..count]) };
    values.map(|x| match x {
        _ if x.is_nan() => u64::MAX,
        _ if x < 0.0 => !x.to_bits(),
        _ => x.to_bits() | SIGN,
    })
}
