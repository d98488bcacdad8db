//! Many products of small matrices. Blocking one would take several times as long as its arithmetic,
//! and so would setting up the microkernel for those that geometry uses.

use alloc::boxed::Box;
use core::ops::Range;

use rushlight_kernel::{Buffer, Call, DType, Launch, Map, Result};

use super::epilogue::add_and_relu;
use super::{Left, Matrix, Microkernels, Prefetcher, RowPointers, Side, Sum, Target};
use crate::pool;
use crate::scratch::Scratch;
use crate::simd::{Float, Level, MAX_LANES, Vector, vectorized, with_vector};

/// The most rows, columns and depth that are multiplied without the microkernel.
const SIDE: usize = 4;
/// The most with it. Blocking a product of this size adds a quarter to its time on Zen 4.
const TILED_SIDE: usize = 24;
/// The products that make a task, of some tens of microseconds. Fewer are blocked, which is then
/// quick enough.
const TASK: usize = 1024;
const TILED_TASK: usize = 128;

/// The left side, the right side and the output.
type Operands = [Side; 3];

struct Tiny<T: 'static> {
    operands: Operands,
    count: usize,
    tasks: usize,
    method: Method<T>,
}

enum Method<T: 'static> {
    Loop(unsafe fn(&Operands, [&Buffer; 3], Range<usize>)),
    Microkernel(&'static Microkernels<T>),
}

/// `None` unless the call is of many such products, with nothing fused.
pub(super) fn prepare<T: Sum>(
    level: Level,
    epilogue: &Map,
    call: &Call,
) -> Option<Box<dyn Launch>> {
    let ([left, right], [output]) = (call.inputs, call.outputs) else { return None };
    let (batch, sides) = output.layout.shape.split_at(output.layout.rank() - 2);
    let (count, depth) = (batch.iter().product(), right.layout.shape[batch.len()]);
    let all_within =
        |most: usize| sides.iter().chain([&depth]).all(|side| (1..=most).contains(side));
    let suits = count >= TILED_TASK
        && all_within(TILED_SIDE)
        && [left, right, output].iter().all(|spec| spec.dtype == T::DTYPE)
        && add_and_relu(&epilogue.program, T::DTYPE) == Some((false, false));
    if !suits {
        return None;
    }
    let operands = [Side::new(0, left), Side::new(1, right), Side::new(2, output)];
    if !all_within(SIDE) || count < TASK {
        // Matrices that share a right side are better as one tall product.
        if operands[1].batch.stride() == Some(0) || !operands[2].matrix.is_row_major() {
            return None;
        }
        let method = Method::Microkernel(T::kernels(level));
        return Some(Box::new(Tiny { operands, count, tasks: count / TILED_TASK, method }));
    }
    let lanes = with_vector!(level, V => V::LANES);
    let [left, right, output] = operands.each_ref().map(|operand| span(&operand.matrix));
    let fits_vectors =
        [left, right, output].iter().all(|span| span.is_some_and(|span| span <= lanes));
    let is_dense = output == Some(sides[0] * sides[1]);
    let multiply = if T::DTYPE == DType::F32 && fits_vectors && is_dense {
        with_vector!(level, V => in_vectors::<V> as _)
    } else {
        with_vector!(level, V => multiply::<V, T> as _)
    };
    Some(Box::new(Tiny::<T> {
        operands,
        count,
        tasks: count / TASK,
        method: Method::Loop(multiply),
    }))
}

/// The elements from a matrix's first to its last, unless it runs backwards.
fn span(matrix: &Matrix) -> Option<usize> {
    let reach =
        |dim: usize| Some((matrix.shape[dim] - 1) * usize::try_from(matrix.strides[dim]).ok()?);
    Some(reach(0)? + reach(1)? + 1)
}

impl<T: Sum> Launch for Tiny<T> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let buffers = [inputs[0], inputs[1], outputs[0]];
        pool::try_run(self.tasks, |task| {
            let products = pool::split(self.count, self.tasks, task);
            // SAFETY: the buffers are those planned for, and each task has products of its own.
            unsafe {
                match self.method {
                    Method::Loop(multiply) => multiply(&self.operands, buffers, products),
                    Method::Microkernel(kernels) => {
                        in_tiles(kernels, &self.operands, buffers, products)?
                    }
                }
            }
            Ok(())
        })
    }
}

/// # Safety
/// As [`multiply`], where the output is row-major.
unsafe fn in_tiles<T: Sum>(
    kernels: &Microkernels<T>,
    operands: &Operands,
    buffers: [&Buffer; 3],
    products: Range<usize>,
) -> Result<()> {
    let [depth, cols] = operands[1].matrix.shape;
    let scratch = Scratch::new::<T>(kernels.packed_len(depth, cols))?;
    // SAFETY: the scratch has room for them.
    let panels = unsafe { kernels.panels([depth, cols], scratch.pointer()) };
    for product in products {
        let [left, right, output] =
            operands.each_ref().map(|operand| operand.at(&buffers, product));
        let right = kernels.in_place(&right).unwrap_or_else(|| {
            // SAFETY: the matrix is in bounds, and the panels were laid out for it.
            unsafe { kernels.fill(&panels, &right, 0, 1) };
            panels
        });
        let (mut from, mut to) = (RowPointers::new(), RowPointers::new());
        let from = from.add(left.at(0, 0), left.strides[0], left.shape[0]);
        let to = to.add(output.at(0, 0), output.strides[0], output.shape[0]);
        let (left, target) = (Left::plain(from, depth, left.strides[1]), Target::plain(to, cols));
        // SAFETY: all three are in bounds, and the caller gave this product to this task.
        unsafe { kernels.multiply(&left, &right, &target, &mut Prefetcher::new()) };
    }
    Ok(())
}

/// Holds each matrix in one vector. At each step, permutations bring every element of the output
/// its two terms.
///
/// # Safety
/// As [`multiply`], where the output is dense and each operand's [`span`] fits a vector.
unsafe fn in_vectors<V: Vector>(
    operands: &Operands,
    buffers: [&Buffer; 3],
    products: Range<usize>,
) {
    let matrices = [0, 1, 2].map(|i| operands[i].matrix.within(buffers[i]));
    let spans = matrices.map(|matrix| span(&matrix).unwrap_or(0));
    let [left, right, output] = matrices;
    let lane = |matrix: &Matrix, row: usize, column: usize| {
        row * matrix.strides[0] as usize + column * matrix.strides[1] as usize
    };
    let depth = left.shape[1];
    let mut picks = [[[0.0; MAX_LANES]; 2]; SIDE];
    for (step, [of_left, of_right]) in picks[..depth].iter_mut().enumerate() {
        for row in 0..output.shape[0] {
            for column in 0..output.shape[1] {
                let to = lane(&output, row, column);
                of_left[to] = f32::from_bits(lane(&left, row, step) as u32);
                of_right[to] = f32::from_bits(lane(&right, step, column) as u32);
            }
        }
    }
    vectorized!(V, {
        for product in products {
            let at = |i: usize| {
                matrices[i].at::<f32>(0, 0).wrapping_offset(operands[i].batch.offset(product))
            };
            // SAFETY: each span lies within its operand's buffer.
            let [a, b]: [V; 2] =
                unsafe { [f32::load_up_to(at(0), spans[0]), f32::load_up_to(at(1), spans[1])] };
            let mut sums = V::zero();
            for [of_left, of_right] in &picks[..depth] {
                sums = a.permute(V::read(of_left)).mul_add(b.permute(V::read(of_right)), sums);
            }
            // SAFETY: the caller gave this product of the output to this task, and it is dense.
            unsafe { f32::store_up_to(sums, at(2).cast_mut(), spans[2]) };
        }
    })
}

/// Sums in the microkernel's order, and with its rounding.
///
/// # Safety
/// The buffers hold the operands, and nothing else uses these `products` of the output.
unsafe fn multiply<V: Vector, T: Sum>(
    operands: &Operands,
    buffers: [&Buffer; 3],
    products: Range<usize>,
) {
    let [left, right, output] = [0, 1, 2].map(|i| operands[i].matrix.within(buffers[i]));
    let ([rows, depth], columns) = (left.shape, right.shape[1]);
    vectorized!(V, {
        for product in products {
            let offset = |operand: usize| operands[operand].batch.offset(product);
            let offsets = [offset(0), offset(1), offset(2)];
            for row in 0..rows {
                for column in 0..columns {
                    let mut sum = T::default();
                    // With a constant bound, this unrolls.
                    for step in 0..SIDE {
                        if step < depth {
                            // SAFETY: each is an element of its operand.
                            let a = unsafe { *left.at::<T>(row, step).wrapping_offset(offsets[0]) };
                            // SAFETY: likewise.
                            let b =
                                unsafe { *right.at::<T>(step, column).wrapping_offset(offsets[1]) };
                            sum =
                                if V::FUSED { sum.plus_fused(a, b) } else { sum.plus(a.times(b)) };
                        }
                    }
                    let to = output.at::<T>(row, column).wrapping_offset(offsets[2]).cast_mut();
                    // SAFETY: the caller gave this product of the output to this task.
                    unsafe { to.write(sum) };
                }
            }
        }
    })
}
