//! The work between attention's products, row by row. Sheets are padded to whole vectors, so only
//! the causal edge needs a mask.

use super::Sheet;
use crate::Level;
use crate::matmul::Matrix;
use crate::simd::{Float, Math, Vector, vectorized, with_float, with_vector};

/// The functions of this file, for one set of instructions.
///
/// # Safety
/// Each needs its rows to be as long as it is told, rounded up to whole vectors.
pub(super) struct RowKernels {
    pub scale: unsafe fn(Sheet, [usize; 2], f32),
    pub weigh: unsafe fn(Sheet, &[usize], usize, &mut [Running], Sheet),
    pub slopes: unsafe fn([*mut f32; 4], [usize; 3], f32),
    pub store: unsafe fn(*const f32, f32, &Matrix),
}

impl RowKernels {
    pub fn new(level: Level) -> &'static Self {
        with_vector!(level, V => &Self { scale: scale::<V>, weigh: weigh::<V>, slopes: slopes::<V>, store: store::<V> })
    }
}

/// A softmax over the scores so far.
#[derive(Clone, Copy)]
pub(super) struct Running {
    greatest: f32,
    /// The sum of `exp(score - greatest)`.
    total: f32,
}

impl Running {
    pub const EMPTY: Self = Self { greatest: f32::NEG_INFINITY, total: 0.0 };

    /// What turns the weights into probabilities. A row that saw no key stays zero.
    pub fn normaliser(self) -> f32 {
        if self.total == 0.0 { 0.0 } else { self.total.recip() }
    }

    pub fn logsumexp(self) -> f32 {
        self.greatest + libm::logf(self.total)
    }
}

/// What to subtract from scores, so that minus infinity gives no weight, and not NaN.
#[inline(always)]
fn shift(greatest: f32) -> f32 {
    if greatest == f32::NEG_INFINITY { 0.0 } else { greatest }
}

/// The scores from `at`, with minus infinity from `seen` on.
#[inline(always)]
unsafe fn scores<V: Vector>(row: *const f32, at: usize, seen: usize) -> V {
    // SAFETY: the caller's row has a whole vector there.
    let scores = unsafe { V::load(row.add(at)) };
    match seen.saturating_sub(at) {
        count if count >= V::LANES => scores,
        count => V::select(V::first(count), scores, V::splat(f32::NEG_INFINITY)),
    }
}

#[inline(always)]
unsafe fn scale_row<V: Vector>(row: *mut f32, len: usize, factor: f32) {
    for at in (0..len).step_by(V::LANES) {
        // SAFETY: no more than the caller's `len` values are touched.
        unsafe {
            let scaled = f32::load_up_to::<V>(row.add(at), len - at) * V::splat(factor);
            f32::store_up_to(scaled, row.add(at), len - at);
        }
    }
}

unsafe fn scale<V: Vector>(sheet: Sheet, [rows, cols]: [usize; 2], factor: f32) {
    // SAFETY: see `RowKernels`.
    vectorized!(V, unsafe {
        for row in 0..rows {
            scale_row::<V>(sheet.row(row), cols, factor);
        }
    })
}

/// Turns `visible` scores of each row into weights, of which only the first `seen` are not zero,
/// and rescales that row of `out` to match.
unsafe fn weigh<V: Vector>(
    sheet: Sheet,
    seen: &[usize],
    visible: usize,
    running: &mut [Running],
    out: Sheet,
) {
    // SAFETY: see `RowKernels`.
    vectorized!(V, unsafe {
        // Two passes over the rows, so that one row's reduction does not stall the next one's.
        for (i, running) in running.iter_mut().enumerate() {
            let mut greatest = V::splat(running.greatest);
            for at in (0..seen[i]).step_by(V::LANES) {
                // This may drop a NaN, but its weight will still be one.
                greatest = scores::<V>(sheet.row(i), at, seen[i]).max(greatest);
            }
            let greatest = greatest.greatest();
            if running.total != 0.0 && greatest > running.greatest {
                let factor = V::splat(running.greatest - greatest).exp().to_array()[0];
                scale_row::<V>(out.row(i), out.pitch, factor);
                running.total *= factor;
            }
            running.greatest = greatest;
        }
        for (i, running) in running.iter_mut().enumerate() {
            let (row, shift, mut total) =
                (sheet.row(i), V::splat(shift(running.greatest)), V::zero());
            for at in (0..visible).step_by(V::LANES) {
                let weights = (scores::<V>(row, at, seen[i]) - shift).exp();
                weights.store(row.add(at));
                total = total + weights;
            }
            running.total += total.sum();
        }
    })
}

/// Turns one row's scores into probabilities, and their gradients into the scores' gradients.
unsafe fn slopes<V: Vector>(
    [weights, slopes, grad, out]: [*mut f32; 4],
    [seen, visible, size]: [usize; 3],
    logsumexp: f32,
) {
    // SAFETY: see `RowKernels`; the spare lanes of `grad` and `out` are zero.
    vectorized!(V, unsafe {
        let mut mean = V::zero();
        for at in (0..size).step_by(V::LANES) {
            mean = V::load(grad.add(at)).mul_add(V::load(out.add(at)), mean);
        }
        let (mean, shift) = (V::splat(mean.sum()), V::splat(shift(logsumexp)));
        for at in (0..visible).step_by(V::LANES) {
            let probabilities = (scores::<V>(weights, at, seen) - shift).exp();
            probabilities.store(weights.add(at));
            (probabilities * (f32::load_up_to::<V>(slopes.add(at), visible - at) - mean))
                .store(slopes.add(at));
        }
    })
}

/// Writes a row, times `factor`, to the first row of `to`.
unsafe fn store<V: Vector>(from: *const f32, factor: f32, to: &Matrix) {
    #[inline(always)]
    unsafe fn narrow<V: Vector, F: Float>(from: *const f32, factor: f32, to: &Matrix) {
        let (cols, at) = (to.shape[1], |col| to.at::<F>(0, col).cast_mut());
        // SAFETY: see `RowKernels`; stores stop at the end of the row.
        unsafe {
            if !to.is_row_major() {
                return (0..cols).for_each(|col| *at(col) = F::narrow(*from.add(col) * factor));
            }
            for col in (0..cols).step_by(V::LANES) {
                F::store_up_to(V::load(from.add(col)) * V::splat(factor), at(col), cols - col);
            }
        }
    }
    // SAFETY: the caller makes the same promise.
    vectorized!(V, unsafe { with_float!(to.dtype, F => narrow::<V, F>(from, factor, to)) })
}
