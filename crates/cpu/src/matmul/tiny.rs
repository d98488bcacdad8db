//! Many products of small matrices. Blocking one would take several times as long as its arithmetic,
//! and so would setting up the microkernel for the 3 × 3 and 4 × 4 ones that geometry uses.

use alloc::boxed::Box;
use core::ops::Range;

use rushlight_kernel::{Buffer, Call, DType, Launch, Map, Result};

use super::epilogue::AddAndRelu;
use super::matrix::MatrixBatch;
use super::{Left, Matrix, Microkernels, Prefetcher, RowPointers, Sum, Target};
use crate::pool;
use crate::scratch::Scratch;
use crate::simd::{Float, Level, MAX_LANES, Vector, vectorized, with_vector};

/// The most rows, columns and depth that are multiplied without the microkernel. Such a matrix of
/// f32 fills the widest vector.
const LOOPED_SIDE: usize = 4;
/// The most with it. Blocking a product of this size adds a quarter to its time on Zen 4.
const TILED_SIDE: usize = 24;
/// The products that make a task, of some tens of microseconds. Fewer are blocked, which is then
/// quick enough.
const LOOPED_PER_TASK: usize = 1024;
const TILED_PER_TASK: usize = 128;

struct TinyProducts<T: 'static> {
    left: MatrixBatch,
    right: MatrixBatch,
    output: MatrixBatch,
    count: usize,
    tasks: usize,
    method: TinyMethod<T>,
}

enum TinyMethod<T: 'static> {
    Loop(unsafe fn(&BoundBatches, Range<usize>)),
    Microkernel(&'static Microkernels<T>),
}

/// The three batches of one run.
struct BoundBatches<'a> {
    left: BoundBatch<'a>,
    right: BoundBatch<'a>,
    output: BoundBatch<'a>,
}

/// A batch in its buffer.
#[derive(Clone, Copy)]
struct BoundBatch<'a> {
    layout: &'a MatrixBatch,
    first: Matrix,
}

impl<'a> BoundBatch<'a> {
    fn new(layout: &'a MatrixBatch, buffer: &Buffer) -> Self {
        Self { layout, first: layout.matrix.within(buffer) }
    }

    /// One of its matrices, whose elements are `T`s.
    #[inline(always)]
    fn get<T>(&self, number: usize) -> Matrix {
        let start = self.first.at::<T>(0, 0).wrapping_offset(self.layout.batch.offset(number));
        Matrix { start: start as usize, ..self.first }
    }
}

/// `None` unless the call is of many such products, with nothing fused.
pub(super) fn prepare<T: Sum>(
    level: Level,
    epilogue: &Map,
    call: &Call,
) -> Option<Box<dyn Launch>> {
    let ([left, right], [output]) = (call.inputs, call.outputs) else { return None };
    let batch_dims = output.layout.rank() - 2;
    let count: usize = output.layout.shape[..batch_dims].iter().product();
    if count < TILED_PER_TASK
        || [left, right, output].iter().any(|spec| spec.dtype != T::DTYPE)
        || AddAndRelu::of(&epilogue.program, T::DTYPE) != Some(AddAndRelu::IDENTITY)
    {
        return None;
    }
    let [left, right, output] = [left, right, output].map(MatrixBatch::new);
    let sides = [output.matrix.shape[0], output.matrix.shape[1], right.matrix.shape[0]];
    let all_within = |most: usize| sides.iter().all(|side| (1..=most).contains(side));

    let (method, per_task) = if all_within(LOOPED_SIDE) && count >= LOOPED_PER_TASK {
        (choose_loop::<T>(level, &left.matrix, &right.matrix, &output.matrix), LOOPED_PER_TASK)
    } else if all_within(TILED_SIDE) && output.matrix.is_row_major() && !right.is_broadcast() {
        // Matrices that share a right side are better as one tall product.
        (TinyMethod::Microkernel(T::kernels(level)), TILED_PER_TASK)
    } else {
        return None;
    };
    Some(Box::new(TinyProducts { left, right, output, count, tasks: count / per_task, method }))
}

fn choose_loop<T: Sum>(
    level: Level,
    left: &Matrix,
    right: &Matrix,
    output: &Matrix,
) -> TinyMethod<T> {
    let lanes = with_vector!(level, V => V::LANES);
    let fits_a_vector = |matrix: &Matrix| span(matrix).is_some_and(|span| span <= lanes);
    let is_dense = span(output) == Some(output.shape[0] * output.shape[1]);
    if T::DTYPE == DType::F32 && is_dense && [left, right, output].into_iter().all(fits_a_vector) {
        with_vector!(level, V => TinyMethod::Loop(by_permutations::<V>))
    } else {
        with_vector!(level, V => TinyMethod::Loop(by_scalars::<V, T>))
    }
}

/// The elements from a matrix's first to its last, unless it runs backwards.
fn span(matrix: &Matrix) -> Option<usize> {
    let down = usize::try_from(matrix.strides[0]).ok()?;
    let across = usize::try_from(matrix.strides[1]).ok()?;
    Some((matrix.shape[0] - 1) * down + (matrix.shape[1] - 1) * across + 1)
}

impl<T: Sum> Launch for TinyProducts<T> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let batches = BoundBatches {
            left: BoundBatch::new(&self.left, inputs[0]),
            right: BoundBatch::new(&self.right, inputs[1]),
            output: BoundBatch::new(&self.output, outputs[0]),
        };
        pool::try_run(self.tasks, |task| {
            let products = pool::split(self.count, self.tasks, task);
            match self.method {
                TinyMethod::Loop(multiply) => {
                    // SAFETY: the buffers are those planned for, and the products are this task's.
                    unsafe { multiply(&batches, products) };
                    Ok(())
                }
                // SAFETY: as above.
                TinyMethod::Microkernel(kernels) => unsafe {
                    by_tiles(kernels, &batches, products)
                },
            }
        })
    }
}

/// # Safety
/// As [`by_scalars`], where the output is row-major.
unsafe fn by_tiles<T: Sum>(
    kernels: &Microkernels<T>,
    batches: &BoundBatches,
    products: Range<usize>,
) -> Result<()> {
    let [depth, cols] = batches.right.first.shape;
    let scratch = Scratch::new::<T>(kernels.packed_len(depth, cols))?;
    // SAFETY: the scratch is as long as they are.
    let panels = unsafe { kernels.panels([depth, cols], scratch.pointer()) };
    for product in products {
        let left = batches.left.get::<T>(product);
        let right = batches.right.get::<T>(product);
        let output = batches.output.get::<T>(product);
        let right = kernels.in_place(&right).unwrap_or_else(|| {
            // SAFETY: the matrix is in bounds, and the panels were laid out for it.
            unsafe { kernels.fill(&panels, &right, 0, 1) };
            panels
        });
        let mut left_rows = RowPointers::new();
        let left_rows = left_rows.add(left.at(0, 0), left.strides[0], left.shape[0]);
        let left = Left::plain(left_rows, depth, left.strides[1]);
        let mut output_rows = RowPointers::new();
        let output_rows = output_rows.add(output.at(0, 0), output.strides[0], output.shape[0]);
        let target = Target::plain(output_rows, cols);
        // SAFETY: all three are in bounds, and the caller gave this product to this task.
        unsafe { kernels.multiply(&left, &right, &target, &mut Prefetcher::new()) };
    }
    Ok(())
}

/// For one step of a sum, the lane of each side that each lane of the output takes its term from.
#[derive(Clone, Copy)]
struct StepLanes {
    left: [f32; MAX_LANES],
    right: [f32; MAX_LANES],
}

fn lanes_of_steps(left: &Matrix, right: &Matrix, output: &Matrix) -> [StepLanes; LOOPED_SIDE] {
    let lane = |matrix: &Matrix, row: usize, col: usize| {
        row * matrix.strides[0] as usize + col * matrix.strides[1] as usize
    };
    let mut steps = [StepLanes { left: [0.0; MAX_LANES], right: [0.0; MAX_LANES] }; LOOPED_SIDE];
    for (step, lanes) in steps[..left.shape[1]].iter_mut().enumerate() {
        for row in 0..output.shape[0] {
            for col in 0..output.shape[1] {
                let to = lane(output, row, col);
                lanes.left[to] = f32::from_bits(lane(left, row, step) as u32);
                lanes.right[to] = f32::from_bits(lane(right, step, col) as u32);
            }
        }
    }
    steps
}

/// Holds each matrix in one vector. At each step, permutations bring every element of the output
/// its two terms.
///
/// # Safety
/// As [`by_scalars`], where the output is dense and each operand's [`span`] fits a vector.
unsafe fn by_permutations<V: Vector>(batches: &BoundBatches, products: Range<usize>) {
    let BoundBatches { left, right, output } = *batches;
    let [left_span, right_span, output_span] =
        [left, right, output].map(|batch| span(&batch.first).unwrap_or(0));
    let steps = lanes_of_steps(&left.first, &right.first, &output.first);
    let depth = left.first.shape[1];
    vectorized!(V, {
        for product in products {
            // SAFETY: each span lies within its operand's buffer.
            let a: V = unsafe { f32::load_up_to(left.get::<f32>(product).at(0, 0), left_span) };
            // SAFETY: as above.
            let b: V = unsafe { f32::load_up_to(right.get::<f32>(product).at(0, 0), right_span) };
            let mut sums = V::zero();
            for lanes in &steps[..depth] {
                let terms = a.permute(V::read(&lanes.left));
                sums = terms.mul_add(b.permute(V::read(&lanes.right)), sums);
            }
            let to = output.get::<f32>(product).at::<f32>(0, 0).cast_mut();
            // SAFETY: the caller gave this product of the output to this task, and it is dense.
            unsafe { f32::store_up_to(sums, to, output_span) };
        }
    })
}

/// Sums in the microkernel's order, and with its rounding.
///
/// # Safety
/// The buffers hold the batches, and nothing else uses these `products` of the output.
unsafe fn by_scalars<V: Vector, T: Sum>(batches: &BoundBatches, products: Range<usize>) {
    let BoundBatches { left, right, output } = *batches;
    let [rows, depth] = left.first.shape;
    let cols = right.first.shape[1];
    vectorized!(V, {
        for product in products {
            let left = left.get::<T>(product);
            let right = right.get::<T>(product);
            let output = output.get::<T>(product);
            for row in 0..rows {
                for col in 0..cols {
                    let mut sum = T::default();
                    // With a constant bound, this unrolls.
                    for step in 0..LOOPED_SIDE {
                        if step < depth {
                            // SAFETY: each is an element of its operand.
                            let [a, b] =
                                unsafe { [*left.at::<T>(row, step), *right.at(step, col)] };
                            sum =
                                if V::FUSED { sum.plus_fused(a, b) } else { sum.plus(a.times(b)) };
                        }
                    }
                    // SAFETY: the caller gave this product of the output to this task.
                    unsafe { output.at::<T>(row, col).cast_mut().write(sum) };
                }
            }
        }
    })
}
