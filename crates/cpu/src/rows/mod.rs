//! The row kernel. Each formula has loops of its own, in plain Rust on slices of f32: run as the
//! steps of an interpreter, its stages take up to twice as long, even from the L1 cache.
//!
//! The maps at its two [`ends`] are interpreted, a few rows at a time. Operands that suit neither
//! the loops nor those are [staged](crate::staged).

mod ends;
mod launch;
mod norm;
mod softmax;
mod spans;
mod streams;

use alloc::boxed::Box;
use core::ops::Range;
use core::slice;

use launch::Rows;
use rushlight_kernel::row::{Formula, Per};
use rushlight_kernel::{Call, DType, Launch, Layout, Map, Result, Row, Spec, merge_dims};

use streams::Prefetcher;

use crate::simd::with_vector;
use crate::{Level, staged};

/// The most rows in a [group](Operands::groups).
const GROUP: usize = 16;

/// The elements of one operand that stay in the L1 cache beside those of a few others.
const CACHED: usize = 2048;

/// A row this long takes a few microseconds, which is what a task is worth.
const LONG_ROW: usize = 1 << 14;
/// Enough rows for every thread of a large machine.
const MANY_ROWS: usize = 64;

pub(crate) fn accepts(row: &Row, call: &Call) -> bool {
    // Doubles are for checking gradients, and the stages serve for that.
    let is_f32 = row.dtype(call.inputs) == DType::F32;
    // An end with a second result saves no traffic: each line of a new buffer is read before it is
    // written, while a map of its own overwrites its input. Such ends took up to a fifth longer.
    let pays = |end: &Map| end.program.outputs.len() == 1 && shares_well(&call.inputs[0].layout);
    is_f32 && row.maps().all(pays)
}

/// A row goes to one thread, where a map of its own would go to all. So only rows that are short,
/// or many, take on more work.
fn shares_well(whole: &Layout) -> bool {
    let cols = whole.shape[whole.rank() - 1];
    cols <= LONG_ROW || whole.numel() / cols >= MANY_ROWS
}

pub(crate) fn prepare(level: Level, row: &Row, call: &Call) -> Box<dyn Launch> {
    // Halves are converted by the ends, where that saves a pass over memory.
    let conversion = |spec: &Spec| {
        let converts = spec.dtype != DType::F32 && column_stride(spec) == 1;
        let converts = converts && shares_well(&spec.layout);
        converts.then(|| Box::new(Map::identity(DType::F32)))
    };
    let mut row = row.clone();
    if row.prologue.is_none() {
        row.prologue = conversion(&call.inputs[0]);
    }
    if row.epilogue.is_none() && row.output(0) == Per::Element {
        row.epilogue = conversion(&call.outputs[0]);
    }

    let inputs = own_inputs(&row);
    let outputs = own_outputs(&row);
    let replace = |number: usize, spec: &Spec| {
        let (is_own, per) = match number.checked_sub(call.inputs.len()) {
            None => (inputs.contains(&number), row.input(number)),
            Some(output) => (outputs.contains(&output), row.output(output)),
        };
        if !is_own || stride(spec, per).is_some() {
            return None;
        }
        let dtype = if spec.dtype == DType::I64 { DType::I64 } else { DType::F32 };
        Some(Spec::contiguous(dtype, &spec.layout.shape))
    };
    let kernel = with_vector!(level, V => match row.formula {
        Formula::Norm(_) | Formula::NormBackward(_) if streams::are_far(call) => {
            norm::kernel::<V, true>(row.formula)
        }
        Formula::Norm(_) | Formula::NormBackward(_) => norm::kernel::<V, false>(row.formula),
        Formula::Softmax { log: false } => softmax::forward::<V>,
        Formula::Softmax { log: true } => softmax::log_forward::<V>,
        Formula::SoftmaxBackward { .. } => softmax::backward::<V>,
        Formula::CrossEntropy { .. } => softmax::cross_entropy::<V>,
        Formula::CrossEntropyBackward { .. } => softmax::cross_entropy_backward::<V>,
    });
    staged::prepare(level, call, &replace, &|call| Box::new(Rows::new(level, &row, call, kernel)))
}

/// The inputs that the loops read themselves.
fn own_inputs(row: &Row) -> Range<usize> {
    let first = if row.prologue.is_some() { row.leading_inputs() } else { 0 };
    first..row.leading_inputs() + row.formula.operands().len() - 1
}

/// The outputs that the loops write themselves.
fn own_outputs(row: &Row) -> Range<usize> {
    usize::from(row.epilogue.is_some())..row.formula.results().len()
}

fn column_stride(spec: &Spec) -> isize {
    spec.layout.strides[spec.layout.rank() - 1]
}

/// The bytes from row to row, or for an operand per column from batch to batch, if the loops can
/// use the operand where it lies.
fn stride(spec: &Spec, per: Per) -> Option<isize> {
    let shape = &spec.layout.shape[..];
    let strides = &spec.layout.strides[..];
    let leading = shape.len() - usize::from(per != Per::Row);
    let is_adjacent = per == Per::Row || shape[leading] == 1 || strides[leading] == 1;
    let is_readable = spec.dtype == DType::F32 || (spec.dtype, per) == (DType::I64, Per::Row);
    if !is_adjacent || !is_readable {
        return None;
    }
    match merge_dims(shape, [&spec.layout].into_iter(), (0..leading).rev())[..] {
        [] => Some(0),
        [rows] => Some(strides[rows.innermost] * spec.dtype.size() as isize),
        _ => None,
    }
}

/// The loops of one formula, on some rows. A result per column is added to.
///
/// # Safety
/// The operands must be the formula's, and the caller must have these rows of the results.
type Kernel = unsafe fn(&Operands, Range<usize>) -> Result<()>;

/// A formula's operands and results, in their order.
struct Operands {
    formula: Formula,
    cols: usize,
    inputs: [Place; 5],
    outputs: [Place; 3],
    ahead: Prefetcher,
}

/// The address of an operand's row 0, and the bytes from one row to the next.
#[derive(Clone, Copy, Default)]
struct Place {
    start: usize,
    stride: isize,
}

impl Place {
    /// The start of a row, or its one number.
    #[inline(always)]
    fn at<T>(self, row: usize) -> *mut T {
        self.start.wrapping_add_signed(row as isize * self.stride) as _
    }
}

impl Operands {
    /// A row of an input; or, as row 0, a vector with an element for each column.
    #[inline(always)]
    unsafe fn row<'a>(&self, place: Place, row: usize) -> &'a [f32] {
        // SAFETY: the caller names such an operand, and staging has made its columns adjacent.
        unsafe { slice::from_raw_parts(place.at(row), self.cols) }
    }

    /// As [`Self::row`], for an output's row that the caller has to itself.
    #[inline(always)]
    unsafe fn row_mut<'a>(&self, place: Place, row: usize) -> &'a mut [f32] {
        // SAFETY: as in `row`.
        unsafe { slice::from_raw_parts_mut(place.at(row), self.cols) }
    }

    /// Cuts rows into groups that fit the L1 cache. Each pass over a row waits long for the last,
    /// so a kernel does better to make one pass over every row of a group before the next.
    #[inline(always)]
    fn groups(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let height = (CACHED / self.cols).clamp(1, GROUP);
        rows.clone().step_by(height).map(move |first| first..rows.end.min(first + height))
    }
}
