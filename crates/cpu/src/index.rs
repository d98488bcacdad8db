//! Gather and scatter. Where the index is the same along a row, as in an embedding, whole rows move.

use alloc::boxed::Box;
use core::ops::Range;

use rushlight_kernel::program::Binary;
use rushlight_kernel::{
    Buffer, Call, DType, Error, Launch, Layout, Reduction, Result, Spec, Stored,
};

use crate::map::{Pass, task_count};
use crate::nest::{COLS, Nest, inside_out, operand};
use crate::wide::{Wide, with_size};
use crate::{Level, pool, staged};

/// The cost of following an index, where a map's load or store is 1.
const LOOKUP: usize = 16;

/// Moves elements between a *list*, which has the index's shape, and the *table* that it indexes.
struct Indexed {
    /// The loops over the list, the index and the table, which is taken to be at position 0.
    nest: Nest,
    /// The positions in the table, and the bytes between them.
    size: usize,
    stride: isize,
    moves_rows: bool,
    mover: Mover,
    work: usize,
}

/// Moves a run of elements, given where it starts in the list, the index and the table, and its
/// length. A whole row moves only if its index is in the range.
///
/// # Safety
/// The run lies in the nest, and nothing else uses the elements written.
type Mover = unsafe fn(&Indexed, [*mut u8; 3], usize, &Range<usize>) -> Result<()>;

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
        Self {
            moves_rows: moves_rows(&nest),
            nest,
            size: table.layout.shape[dim],
            stride,
            mover,
            work,
        }
    }

    /// Moves some elements; but of whole rows, only those whose index is among `positions`.
    ///
    /// # Safety
    /// `buffers` hold the list, the index and the table. Nothing else uses the elements written.
    unsafe fn run(
        &self,
        buffers: [usize; 3],
        elements: Range<usize>,
        positions: Range<usize>,
    ) -> Result<()> {
        // SAFETY: each run lies in the nest.
        self.nest.for_each_run(buffers, elements, |starts, len| unsafe {
            (self.mover)(self, starts, len, &positions)
        })
    }

    /// A [`Mover`] that calls `visit` on each element of the list and its entry in the table, or
    /// `visit_row` on the first of some that are adjacent in both, and their number.
    #[inline(always)]
    unsafe fn move_run<T>(
        &self,
        [list, index, table]: [*mut u8; 3],
        len: usize,
        positions: &Range<usize>,
        visit: impl Fn(*mut T, *mut T),
        visit_row: impl Fn(*mut T, *mut T, usize),
    ) -> Result<()> {
        let [list_step, index_step, table_step] = self.nest.steps();
        let size = self.size;
        let stride = self.stride;
        // SAFETY: the run lies in the nest, and each position is checked before it is used.
        unsafe {
            if !self.moves_rows {
                for i in 0..len as isize {
                    let position = Error::check_index(*index.offset(i * index_step).cast(), size)?;
                    let entry = table.offset(i * table_step + position as isize * stride);
                    visit(list.offset(i * list_step).cast(), entry.cast());
                }
                return Ok(());
            }
            let position = Error::check_index(*index.cast(), size)?;
            if !positions.contains(&position) {
                return Ok(());
            }
            let row = table.offset(position as isize * stride);
            if [list_step, table_step] == [size_of::<T>() as isize; 2] {
                visit_row(list.cast(), row.cast(), len);
            } else {
                for i in 0..len as isize {
                    visit(list.offset(i * list_step).cast(), row.offset(i * table_step).cast());
                }
            }
        }
        Ok(())
    }
}

/// The [`Mover`] that does something with an element of the list and its entry in the table.
macro_rules! mover {
    ($type:ty, |$element:ident, $entry:ident| $body:expr) => {
        mover!($type, |$element, $entry| $body, |len| {
            for i in 0..len {
                let ($element, $entry) = ($element.add(i), $entry.add(i));
                $body;
            }
        })
    };
    ($type:ty, |$element:ident, $entry:ident| $body:expr, |$len:ident| $row:expr) => {
        // SAFETY: a mover's caller vouches for the run, and `move_run` stays within it.
        |indexed, starts, len, positions| unsafe {
            let visit = |$element: *mut $type, $entry: *mut $type| $body;
            indexed.move_run(starts, len, positions, visit, |$element, $entry, $len| $row)
        }
    };
}

/// Whether all the columns have one index, and are different elements of the table.
fn moves_rows(nest: &Nest) -> bool {
    matches!(nest.strides(COLS), [_, 0, table] if *table != 0)
}

/// The mover that copies elements of `dtype` to the list, or else to the table.
fn copier(dtype: DType, to_list: bool) -> Mover {
    fn copy<T: Copy>(to_list: bool) -> Mover {
        if to_list {
            mover!(T, |element, entry| *element = *entry, |len| element.copy_from(entry, len))
        } else {
            mover!(T, |element, entry| *entry = *element, |len| entry.copy_from(element, len))
        }
    }
    with_size!(dtype.size(), T => copy::<T>(to_list))
}

/// The mover that combines elements of `dtype`, not a half type, into the table.
fn combiner(dtype: DType, op: Binary) -> Mover {
    macro_rules! combine {
        ($type:ty as $wide:ty) => {
            match op {
                Binary::Add => combine!($type, $wide, Add),
                Binary::Mul => combine!($type, $wide, Mul),
                Binary::Max => combine!($type, $wide, Max),
                _ => combine!($type, $wide, Min),
            }
        };
        ($type:ty, $wide:ty, $op:ident) => {
            mover!($type, |element, entry| {
                *entry = <$wide>::from(*entry).combine(Binary::$op, (*element).into()) as $type
            })
        };
    }
    match Stored::of(dtype) {
        Stored::F32 => combine!(f32 as f64),
        Stored::F64 => combine!(f64 as f64),
        Stored::I64 => combine!(i64 as i64),
        Stored::I32 => combine!(i32 as i64),
        Stored::U8 | Stored::Bool => combine!(u8 as i64),
        Stored::F16 | Stored::BF16 => unreachable!("half types are staged as f32"),
    }
}

struct Gather(Indexed);

pub(crate) fn gather(dim: usize, call: &Call) -> Box<dyn Launch> {
    let source = &call.inputs[0];
    let index = &call.inputs[1];
    let output = &call.outputs[0];
    Box::new(Gather(Indexed::new(dim, [output, index, source], copier(output.dtype, true), false)))
}

impl Launch for Gather {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let (Self(indexed), buffers) =
            (self, [outputs[0], inputs[1], inputs[0]].map(Buffer::handle));
        let numel = indexed.nest.numel();
        let all = 0..indexed.size;
        let tasks = task_count(indexed.work, numel);
        // SAFETY: the buffers are the call's, and each element of the output goes to one task.
        pool::try_run(tasks, |task| unsafe {
            indexed.run(buffers, pool::split(numel, tasks, task), all.clone())
        })
    }
}

struct Scatter {
    /// Copies the base, unless that is the output already.
    base: Option<Pass>,
    indexed: Indexed,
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
        let index = &call.inputs[1];
        let source = &call.inputs[2];
        let output = &call.outputs[0];
        let mover = match reduction {
            Some(reduction) => combiner(output.dtype, reduction.combine()),
            None => copier(output.dtype, false),
        };
        Box::new(Scatter {
            base: call.in_place.is_empty().then(|| staged::copy(level, &call.inputs[0], output)),
            indexed: Indexed::new(dim, [source, index, output], mover, true),
        })
    })
}

impl Launch for Scatter {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        if let Some(base) = &self.base {
            // SAFETY: the pass copies the call's first input to its output.
            unsafe { base.run(&inputs[..1], outputs) }?;
        }
        let indexed = &self.indexed;
        let buffers = [inputs[2], inputs[1], outputs[0]].map(Buffer::handle);
        let numel = indexed.nest.numel();
        let cols = indexed.nest.sizes()[COLS];
        let size = indexed.size;
        // All that goes to one place must go in order, on one thread. So tasks either take whole
        // lines, or each read every index and move the rows that fall in its own range.
        let by_position = indexed.moves_rows;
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
            unsafe { indexed.run(buffers, elements, positions) }
        })
    }
}
