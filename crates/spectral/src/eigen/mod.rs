//! Eigenvalues of symmetric matrices, and singular values, of batches `[count, rows, columns]`.
//! Vectors are given as the rows of their outputs.

mod bisection;

use std::sync::Arc;

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::traits::RealField;
use faer::{ColMut, MatMut, Par, Spec};
use rayon::{ThreadPool, ThreadPoolBuilder};
use rushlight_cpu::routine::{
    Element, Failure, Input, Outcome, Output, Share, Workspace, share_batch,
};
use rushlight_kernel::{DType, Error};
use rushlight_system::Lock;

/// A matrix is cut into a part for each this many rows of its lesser side. Those parts order its
/// sums, so they must not depend on the number of threads.
const SIDE_PER_PART: usize = 192;
const MOST_PARTS: usize = 16;
/// An iteration costs about this many times the product of a matrix's sizes.
const ITERATION_COST: usize = 16;
/// From this side, values that are wanted alone are found by [`bisection`].
const LEAST_BISECTED: usize = 32;

/// Which singular vectors are wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vectors {
    /// None.
    None,
    /// One on each side for each singular value.
    Thin,
    /// A whole basis on each side.
    Full,
}

impl Vectors {
    /// How many there are on the left and on the right of a matrix.
    pub fn counts(self, rows: usize, columns: usize) -> [usize; 2] {
        match self {
            Self::None => [0; 2],
            Self::Thin => [rows.min(columns); 2],
            Self::Full => [rows, columns],
        }
    }
}

/// Gives the eigenvalues of each matrix in rising order and, if wanted, its eigenvectors. Only the
/// lower triangle is read.
pub fn eigh([a]: [Input; 1], with_vectors: bool, outputs: [Output; 2]) -> Outcome {
    if a.dtype() == DType::F64 {
        eigh_as::<f64>(a, with_vectors, outputs)
    } else {
        eigh_as::<f32>(a, with_vectors, outputs)
    }
}

/// Gives the left singular vectors of each matrix, its singular values in falling order, and its
/// right singular vectors. No matrix is wider than it is tall.
pub fn svd([a]: [Input; 1], vectors: Vectors, outputs: [Output; 3]) -> Outcome {
    if a.dtype() == DType::F64 {
        svd_as::<f64>(a, vectors, outputs)
    } else {
        svd_as::<f32>(a, vectors, outputs)
    }
}

trait Real: RealField + Element + Into<f64> {
    fn narrowed(value: f64) -> Self;
    /// The float at this `place` among all of them in rising order, counted in the top bits.
    fn ranked(place: u64) -> Self;
}

macro_rules! real {
    ($type:ty, $bits:ty) => {
        impl Real for $type {
            #[inline(always)]
            fn narrowed(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn ranked(place: u64) -> Self {
                let place = (place >> (64 - <$bits>::BITS)) as $bits;
                let sign = !(<$bits>::MAX >> 1);
                Self::from_bits(if place >= sign { place - sign } else { !place })
            }
        }
    };
}
real!(f32, u32);
real!(f64, u64);

fn eigh_as<T: Real>(a: Input, with_vectors: bool, outputs: [Output; 2]) -> Outcome {
    let side = a.shape()[1];
    if side == 0 {
        return Ok(());
    }
    let wanted = if with_vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let params = Spec::<SelfAdjointEvdParams, T>::default();
    each_share(a, outputs, &|Share { items, outputs: [mut values, mut vectors], .. }, par| {
        let mut stack = stack(evd::self_adjoint_evd_scratch::<T>(side, wanted, par, params))?;
        let mut workspace = Workspace::new::<T>(pitch(side) * side)?;
        for item in items {
            let (matrix, scale) = scaled::<T>(a, item, true, workspace.output())?;
            let values = values.take::<T>(side);
            if !with_vectors && side >= LEAST_BISECTED {
                bisection::eigenvalues(matrix, values, par, MemStack::new(&mut stack));
            } else {
                evd::self_adjoint_evd(
                    matrix.as_ref(),
                    ColMut::from_slice_mut(values).as_diagonal_mut(),
                    basis(&mut vectors, side, if with_vectors { side } else { 0 }),
                    par,
                    MemStack::new(&mut stack),
                    params,
                )
                .map_err(|_| Failure::NoConvergence(item))?;
            }
            unscale(values, scale, item)?;
        }
        Ok(())
    })
}

fn svd_as<T: Real>(a: Input, vectors: Vectors, outputs: [Output; 3]) -> Outcome {
    let rows = a.shape()[1];
    let columns = a.shape()[2];
    let [left_count, right_count] = vectors.counts(rows, columns);
    let wanted = match vectors {
        Vectors::None => ComputeSvdVectors::No,
        Vectors::Thin => ComputeSvdVectors::Thin,
        Vectors::Full => ComputeSvdVectors::Full,
    };
    // `faer` would start a tall matrix with its QR, which drops any column that adds less than
    // `16 · rows · eps` of its length: in f32, 2% at 10,000 rows. The caller has an exact one.
    let mut params = Spec::<SvdParams, T>::default();
    params.qr_ratio_threshold = f64::INFINITY;
    each_share(a, outputs, &|Share { items, outputs, .. }, par| {
        let [mut left, mut values, mut right] = outputs;
        let mut stack = stack(svd::svd_scratch::<T>(rows, columns, wanted, wanted, par, params))?;
        let mut workspace = Workspace::new::<T>(pitch(rows) * columns)?;
        for item in items {
            let (matrix, scale) = scaled::<T>(a, item, false, workspace.output())?;
            let values = values.take::<T>(rows.min(columns));
            if vectors == Vectors::None && columns >= LEAST_BISECTED {
                bisection::singular_values(matrix, values, par, MemStack::new(&mut stack));
            } else {
                svd::svd(
                    matrix.as_ref(),
                    ColMut::from_slice_mut(values).as_diagonal_mut(),
                    basis(&mut left, rows, left_count),
                    basis(&mut right, columns, right_count),
                    par,
                    MemStack::new(&mut stack),
                    params,
                )
                .map_err(|_| Failure::NoConvergence(item))?;
            }
            unscale(values, scale, item)?;
        }
        Ok(())
    })
}

/// Shares a batch of small matrices among the CPU's threads, or each large one among Rayon's.
fn each_share<'a, const M: usize>(
    a: Input,
    outputs: [Output<'a>; M],
    work: &(dyn Fn(Share<'a, M>, Par) -> Outcome + Sync),
) -> Outcome {
    let &[count, rows, columns] = a.shape() else { unreachable!("a batch has rank 3") };
    let side = rows.min(columns);
    let parts = (side / SIDE_PER_PART).min(MOST_PARTS);
    if parts <= 1 {
        let cost = ((rows + 1) * (columns + 1)).saturating_mul((side + 1) * ITERATION_COST);
        return share_batch(count, cost, outputs, &|share| work(share, Par::Seq));
    }
    let threads = rushlight_cpu::threads();
    let whole = Share { items: 0..count, outputs, threads };
    match pool_of(threads) {
        // A power of two shares out evenly on most processors.
        Some(pool) => pool.install(|| work(whole, Par::rayon(1 << parts.ilog2()))),
        None => work(whole, Par::Seq),
    }
}

/// A pool of our own, since the size of Rayon's global one is the program's business. It is `None`
/// where there are no threads.
fn pool_of(threads: usize) -> Option<Arc<ThreadPool>> {
    static POOL: Lock<Option<Arc<ThreadPool>>> = Lock::new(None);
    let mut pool = POOL.lock();
    if pool.as_ref().is_none_or(|pool| pool.current_num_threads() != threads) {
        *pool = ThreadPoolBuilder::new().num_threads(threads).build().ok().map(Arc::new);
    }
    pool.clone()
}

fn stack(needed: StackReq) -> Outcome<MemBuffer> {
    MemBuffer::try_new(needed).map_err(|_| Error::OutOfMemory { bytes: needed.size_bytes() }.into())
}

/// The next `count` vectors of `output`, as the columns of a matrix.
fn basis<'a, T: Real>(output: &mut Output<'a>, len: usize, count: usize) -> Option<MatMut<'a, T>> {
    if count == 0 {
        return None;
    }
    Some(MatMut::from_column_major_slice_mut(output.take(len * count), len, count))
}

/// The distance between the columns of a copy. `faer` expects long ones to start at a cache line.
fn pitch(rows: usize) -> usize {
    const LINE: usize = 16;
    if rows < LINE { rows } else { rows.next_multiple_of(LINE) }
}

/// A copy of one matrix, or of its lower triangle, divided by the power of two that it returns.
/// Its elements are then near 1, so the iterations' squares neither overflow nor vanish.
fn scaled<'a, T: Real>(
    a: Input,
    item: usize,
    lower: bool,
    mut workspace: Output<'a>,
) -> Outcome<(MatMut<'a, T>, f64)> {
    let rows = a.shape()[1];
    let columns = a.shape()[2];
    let (source, [apart, down, across]) = (a.values::<T>(), [0, 1, 2].map(|dim| a.stride(dim)));
    let pitch = pitch(rows);
    let copy = workspace.take::<T>(pitch * columns);
    // Without their signs, the bits of floats are in order, and those of NaN are greatest.
    let mut largest = 0;
    for column in 0..columns {
        for row in if lower { column } else { 0 }..rows {
            let value = source[item * apart + row * down + column * across];
            copy[column * pitch + row] = value;
            largest = largest.max(Into::<f64>::into(value).abs().to_bits());
        }
    }
    let largest = f64::from_bits(largest);
    if !largest.is_finite() {
        return Err(Failure::NotFinite(item));
    }
    let exponent_alone = largest.to_bits() & f64::INFINITY.to_bits();
    let scale = f64::from_bits(exponent_alone).max(f64::MIN_POSITIVE);
    let factor = scale.recip();
    for value in copy.iter_mut() {
        *value = T::narrowed(Into::<f64>::into(*value) * factor);
    }
    Ok((MatMut::from_column_major_slice_mut(copy, pitch, columns).subrows_mut(0, rows), scale))
}

fn unscale<T: Real>(values: &mut [T], scale: f64, item: usize) -> Outcome {
    for value in values {
        let wide: f64 = (*value).into();
        if !wide.is_finite() {
            return Err(Failure::NoConvergence(item));
        }
        *value = T::narrowed(wide * scale);
    }
    Ok(())
}
