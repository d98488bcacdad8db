//! Gather and scatter. Where the index is the same along a row, as in an embedding, whole rows move.

use alloc::boxed::Box;
use core::ops::Range;
use core::{ptr, slice};

use rushlight_kernel::program::Binary;
use rushlight_kernel::{
    Buffer, Call, DType, Error, Launch, Layout, Reduction, Result, Spec, Stored,
};

use crate::map::{Pass, task_count};
use crate::nest::{COLS, Nest, inside_out, operand};
use crate::wide::Wide;
use crate::{Level, pool, staged};

/// The cost of following an index, where a map's load or store is 1.
const LOOKUP: usize = 32;

/// Moves elements between a *list*, which has the index's shape, and the *table* that it indexes.
struct Indexed {
    /// The loops over the list, the index and the table, which is taken to be at position 0.
    nest: Nest,
    /// The positions in the table, and the bytes between them.
    size: usize,
    stride: isize,
    mover: Mover,
    work: usize,
}

/// Moves a run of elements, given their addresses and strides in the list and in the table.
type Mover = unsafe fn(Binary, [*mut u8; 2], [isize; 2], usize);

impl Indexed {
    /// `lines` asks for rows that run along `dim`, unless whole rows can move.
    fn new(dim: usize, [list, index, table]: [&Spec; 3], mover: Mover, lines: bool) -> Self {
        let mut origin = Layout { shape: list.layout.shape.clone(), ..table.layout.clone() };
        let stride = core::mem::take(&mut origin.strides[dim]) * table.dtype.size() as isize;
        let operands = [operand(list), operand(index), (&origin, table.dtype.size())];
        let mut nest = Nest::new(&operands, inside_out(&list.layout), 0);
        if lines && !moves_rows(&nest) {
            nest = Nest::along(dim, &operands);
        }
        let work = nest.numel().saturating_mul(if moves_rows(&nest) { 3 } else { LOOKUP });
        Self { nest, size: table.layout.shape[dim], stride, mover, work }
    }

    /// Moves those of some elements whose index is among `positions`.
    ///
    /// # Safety
    /// `buffers` hold the list, the index and the table. Nothing else uses the elements written.
    unsafe fn run(
        &self,
        op: Binary,
        buffers: [usize; 3],
        elements: Range<usize>,
        positions: Range<usize>,
    ) -> Result<()> {
        let [list_step, index_step, table_step] = self.nest.steps();
        self.nest.for_each_run(buffers, elements, |[list, index, table], len| {
            let (lookups, each) = if moves_rows(&self.nest) { (1, len) } else { (len, 1) };
            for i in 0..lookups as isize {
                // SAFETY: the run lies in the nest, and the position has been checked.
                unsafe {
                    let position =
                        Error::check_index(*index.offset(i * index_step).cast(), self.size)?;
                    if positions.contains(&position) {
                        let entry = table.offset(i * table_step + position as isize * self.stride);
                        (self.mover)(
                            op,
                            [list.offset(i * list_step), entry],
                            [list_step, table_step],
                            each,
                        );
                    }
                }
            }
            Ok(())
        })
    }
}

/// Whether all the columns have one index, and are different elements of the table.
fn moves_rows(nest: &Nest) -> bool {
    matches!(nest.strides(COLS), [_, 0, table] if *table != 0)
}

/// The mover that copies elements of `dtype` to the list (`TO = 0`) or to the table.
fn copier<const TO: usize>(dtype: DType) -> Mover {
    unsafe fn copy<T: Copy, const TO: usize>(
        _: Binary,
        at: [*mut u8; 2],
        steps: [isize; 2],
        len: usize,
    ) {
        // SAFETY: the caller vouches for both runs, which are in different buffers.
        unsafe {
            if len > 4 && steps == [size_of::<T>() as isize; 2] {
                return ptr::copy_nonoverlapping(at[1 - TO], at[TO], len * size_of::<T>());
            }
            for i in 0..len as isize {
                *at[TO].offset(i * steps[TO]).cast::<T>() =
                    *at[1 - TO].offset(i * steps[1 - TO]).cast();
            }
        }
    }
    match dtype.size() {
        1 => copy::<u8, TO>,
        2 => copy::<u16, TO>,
        4 => copy::<u32, TO>,
        8 => copy::<u64, TO>,
        size => unreachable!("no dtype has {size} bytes"),
    }
}

/// The mover that combines elements of `dtype`, not a half type, into the table.
fn combiner(dtype: DType) -> Mover {
    macro_rules! combine {
        ($type:ty as $wide:ty) => {
            // SAFETY: the caller vouches for both runs, which are in different buffers.
            |op, [from, to], [from_step, to_step], len| unsafe {
                for i in 0..len as isize {
                    let (value, place) = (
                        *from.offset(i * from_step).cast::<$type>(),
                        to.offset(i * to_step).cast::<$type>(),
                    );
                    *place = <$wide>::from(*place).combine(op, value.into()) as $type;
                }
            }
        };
    }
    unsafe fn floats(op: Binary, at: [*mut u8; 2], steps: [isize; 2], len: usize) {
        let any: Mover = combine!(f32 as f64);
        // SAFETY: as above.
        unsafe {
            if op != Binary::Add || steps != [4, 4] {
                return any(op, at, steps, len);
            }
            let from = slice::from_raw_parts(at[0].cast::<f32>(), len);
            let to = slice::from_raw_parts_mut(at[1].cast::<f32>(), len);
            to.iter_mut().zip(from).for_each(|(total, value)| *total += value);
        }
    }
    match Stored::of(dtype) {
        Stored::F32 => floats,
        Stored::F64 => combine!(f64 as f64),
        Stored::I64 => combine!(i64 as i64),
        Stored::I32 => combine!(i32 as i64),
        Stored::U8 | Stored::Bool => combine!(u8 as i64),
        Stored::F16 | Stored::BF16 => unreachable!("half types are staged as f32"),
    }
}

struct Gather(Indexed);

pub(crate) fn gather(dim: usize, call: &Call) -> Box<dyn Launch> {
    let (source, index, output) = (&call.inputs[0], &call.inputs[1], &call.outputs[0]);
    Box::new(Gather(Indexed::new(dim, [output, index, source], copier::<0>(output.dtype), false)))
}

impl Launch for Gather {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let (Self(indexed), buffers) =
            (self, [outputs[0], inputs[1], inputs[0]].map(Buffer::handle));
        let (numel, all) = (indexed.nest.numel(), 0..indexed.size);
        let tasks = task_count(indexed.work, numel);
        // SAFETY: the buffers are the call's, and each element of the output goes to one task.
        pool::try_run(tasks, |task| unsafe {
            indexed.run(Binary::Add, buffers, pool::split(numel, tasks, task), all.clone())
        })
    }
}

struct Scatter {
    /// Copies the base, unless that is the output already.
    base: Option<Pass>,
    indexed: Indexed,
    op: Binary,
}

pub(crate) fn scatter(
    level: Level,
    dim: usize,
    reduction: Option<Reduction>,
    call: &Call,
) -> Box<dyn Launch> {
    let replace = |operand, spec: &Spec| {
        staged::for_update(call, reduction.is_some() && operand != 0, operand, spec)
    };
    staged::prepare(level, call, &replace, &|call| {
        let (index, source, output) = (&call.inputs[1], &call.inputs[2], &call.outputs[0]);
        let mover = reduction.map_or(copier::<1>(output.dtype), |_| combiner(output.dtype));
        Box::new(Scatter {
            base: call.in_place.is_empty().then(|| staged::copy(level, &call.inputs[0], output)),
            indexed: Indexed::new(dim, [source, index, output], mover, true),
            op: reduction.map_or(Binary::Add, Reduction::combine),
        })
    })
}

impl Launch for Scatter {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        if let Some(base) = &self.base {
            // SAFETY: the pass copies the call's first input to its output.
            unsafe { base.run(&inputs[..1], outputs) }?;
        }
        let (indexed, buffers) =
            (&self.indexed, [inputs[2], inputs[1], outputs[0]].map(Buffer::handle));
        let (numel, cols, size) = (indexed.nest.numel(), indexed.nest.sizes()[COLS], indexed.size);
        // All that goes to one place must go in order, on one thread. So tasks either take whole
        // lines, or each read every index and move the rows that fall in its own range.
        let by_position = moves_rows(&indexed.nest);
        let lines = numel / cols.max(1);
        let tasks = task_count(
            indexed.work,
            if by_position { size.min(cols / 16).min(pool::threads()) } else { lines },
        );
        pool::try_run(tasks, |task| {
            let share = pool::split(if by_position { size } else { lines }, tasks, task);
            let (elements, positions) = if by_position {
                (0..numel, share)
            } else {
                (share.start * cols..share.end * cols, 0..size)
            };
            // SAFETY: the buffers are the call's, and no two tasks write one element.
            unsafe { indexed.run(self.op, buffers, elements, positions) }
        })
    }
}
