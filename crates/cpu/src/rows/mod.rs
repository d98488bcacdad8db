//! The named ops that take a matrix row by row. Their kernels are plain Rust on slices of f32;
//! other dtypes and strides are [staged](crate::staged).

mod norm;
mod softmax;

use alloc::boxed::Box;
use core::ops::Range;
use core::slice;

use rushlight_kernel::{Buffer, Call, DType, Launch, Named, Result, Spec};
use smallvec::SmallVec;

use crate::map::task_count;
use crate::simd::{Vector, with_vector};
use crate::{Level, pool, staged};

/// The most rows in a [group](Operands::groups).
const GROUP: usize = 16;

pub(crate) fn prepare(level: Level, named: &Named, call: &Call) -> Box<dyn Launch> {
    // Vectors with an element for each row may have any stride, but there is no harm in staging.
    let replace = |_, spec: &Spec| match (spec.dtype, spec.layout.rank()) {
        (DType::I64, _) => None,
        (_, 1) => staged::adjacent(spec, DType::F32, &[0]),
        _ => staged::adjacent(spec, DType::F32, &[0, 1]),
    };
    staged::prepare(level, call, &replace, &|call| {
        let kernel = with_vector!(level, V => match named {
            Named::Norm(_) => norm::forward::<V> as Kernel,
            Named::NormBackward(_) => norm::backward::<V>,
            Named::Softmax { log: false } => softmax::forward::<V>,
            Named::Softmax { log: true } => softmax::log_forward::<V>,
            Named::SoftmaxBackward { .. } => softmax::backward::<V>,
            Named::CrossEntropy { .. } => softmax::cross_entropy::<V>,
            Named::CrossEntropyBackward { .. } => softmax::cross_entropy_backward::<V>,
            other => unreachable!("{} is no op on rows", other.name()),
        });
        let mut operands = call.inputs.iter().chain(call.outputs);
        let place = |Spec { dtype, layout }: &Spec| {
            (layout.offset * dtype.size(), layout.strides[0] * dtype.size() as isize)
        };
        let places = operands.clone().map(place).collect();
        let shape = &operands.find(|spec| spec.layout.rank() == 2).expect("a matrix").layout.shape;
        Box::new(Rows { named: named.clone(), rows: shape[0], cols: shape[1], places, kernel })
    })
}

/// # Safety
/// The operands must be those of the op that the kernel is for.
type Kernel = unsafe fn(&Operands) -> Result<()>;

struct Rows {
    named: Named,
    rows: usize,
    cols: usize,
    /// The offset of each operand, and the stride of its first dimension, in bytes.
    places: SmallVec<[(usize, isize); 8]>,
    kernel: Kernel,
}

impl Launch for Rows {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let mut places = [(0, 0); 8];
        for (place, (buffer, &(offset, stride))) in
            places.iter_mut().zip(inputs.iter().chain(outputs).zip(&self.places))
        {
            *place = (buffer.handle() + offset, stride);
        }
        // SAFETY: these are the buffers of the call that was prepared.
        unsafe {
            (self.kernel)(&Operands {
                named: &self.named,
                rows: self.rows,
                cols: self.cols,
                places,
            })
        }
    }
}

/// A call's inputs and then its outputs, by number.
struct Operands<'a> {
    named: &'a Named,
    rows: usize,
    cols: usize,
    places: [(usize, isize); 8],
}

impl Operands<'_> {
    /// The element of a vector, or the start of a matrix's row.
    #[inline(always)]
    fn at<T>(&self, operand: usize, row: usize) -> *mut T {
        let (start, stride) = self.places[operand];
        start.wrapping_add_signed(row as isize * stride) as _
    }

    /// A row of an input; or, as row 0, a vector with an element for each column.
    #[inline(always)]
    unsafe fn row<'a>(&self, operand: usize, row: usize) -> &'a [f32] {
        // SAFETY: the caller names such an operand, and staging has made its columns adjacent.
        unsafe { slice::from_raw_parts(self.at(operand, row), self.cols) }
    }

    /// As [`Self::row`], for an output's row that the caller has to itself.
    #[inline(always)]
    unsafe fn row_mut<'a>(&self, operand: usize, row: usize) -> &'a mut [f32] {
        // SAFETY: as in `row`.
        unsafe { slice::from_raw_parts_mut(self.at(operand, row), self.cols) }
    }

    /// The work of all rows, where `cost` is that of one element and a map's load or store is 1.
    fn work(&self, cost: usize) -> usize {
        self.rows.saturating_mul((self.cols + 32) * cost)
    }

    /// Cuts rows into groups that fit the L1 cache. Each pass over a row waits long for the last,
    /// so a kernel does better to make one pass over every row of a group before the next.
    #[inline(always)]
    fn groups(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let height = (2048 / self.cols).clamp(1, GROUP);
        rows.clone().step_by(height).map(move |first| first..rows.end.min(first + height))
    }

    /// Shares the rows among tasks.
    fn share(&self, cost: usize, task: &(dyn Fn(Range<usize>) -> Result<()> + Sync)) -> Result<()> {
        let tasks = task_count(self.work(cost), self.rows);
        pool::try_run(tasks, |number| task(pool::split(self.rows, tasks, number)))
    }
}

/// The columns that one vector covers: all its lanes, or those left at the end of a row.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    len: usize,
}

impl Span {
    #[inline(always)]
    fn read<V: Vector>(self, row: &[f32]) -> V {
        V::read(&row[self.start..][..self.len])
    }

    #[inline(always)]
    fn write<V: Vector>(self, row: &mut [f32], value: V) {
        value.write(&mut row[self.start..][..self.len]);
    }

    /// `value`, with `filler` in the lanes past the end of the row.
    #[inline(always)]
    fn or<V: Vector>(self, value: V, filler: f32) -> V {
        if self.len == V::LANES {
            value
        } else {
            V::select(V::first(self.len), value, V::splat(filler))
        }
    }
}

/// Runs a block for each [`Span`] of `V` in a range of columns.
macro_rules! for_spans {
    ($span:ident in $cols:expr => $body:expr) => {{
        let core::ops::Range { mut start, end } = $cols;
        while start + V::LANES <= end {
            let $span = Span { start, len: V::LANES };
            $body;
            start += V::LANES;
        }
        if start < end {
            let $span = Span { start, len: end - start };
            $body;
        }
    }};
}
use for_spans;

/// The sums of an array of vectors over each [`Span`] of a row. Long rows go by blocks.
macro_rules! sums {
    ($span:ident in $cols:expr => $terms:expr) => {{
        let (mut totals, mut first) = ([0f64; _], 0);
        while first < $cols {
            let (mut lanes, end) = ([V::zero(); _], $cols.min(first + 32 * V::LANES));
            for_spans!($span in first..end => lanes = super::add_terms($span, lanes, $terms));
            totals = super::add_lanes(totals, lanes);
            first = end;
        }
        totals.map(|total| total as f32)
    }};
}
use sums;

#[inline(always)]
fn add_terms<V: Vector, const N: usize>(span: Span, mut sums: [V; N], terms: [V; N]) -> [V; N] {
    for i in 0..N {
        sums[i] = sums[i] + span.or(terms[i], 0.0);
    }
    sums
}

#[inline(always)]
fn add_lanes<V: Vector, const N: usize>(mut totals: [f64; N], lanes: [V; N]) -> [f64; N] {
    for i in 0..N {
        totals[i] += f64::from(lanes[i].sum());
    }
    totals
}
