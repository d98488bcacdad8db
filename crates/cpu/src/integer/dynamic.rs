//! Dynamic quantisation, as a [routine](crate::routine): floats become bytes whose 256 steps just
//! cover their range. It takes two passes, where its definition launches five kernels.

use core::mem::MaybeUninit;
use core::slice::from_raw_parts_mut;

use rushlight_system::Lock;

use crate::pool;
use crate::routine::{Input, Outcome, Output, vectorized};

/// The fewest values in a task. Each of the two passes hands out its tasks and waits for them, which
/// a much smaller part would not repay.
const TASK_VALUES: usize = 1 << 14;
/// Adding this leaves a small float's nearest integer in the low bits, with ties to even.
const ROUNDER: f32 = (3 << 22) as f32;
const GREATEST_BYTE: f32 = u8::MAX as f32;

/// For each row of contiguous f32: its bytes, their f32 scale, and their u8 zero point.
pub fn quantize_dynamically([x]: [Input; 1], outputs: [Output; 3]) -> Outcome {
    let [mut bytes, mut scales, mut zeros] = outputs;
    let len = x.shape()[1];
    let tasks = (len / TASK_VALUES).clamp(1, pool::threads());
    for row in x.packed::<f32>().chunks(len) {
        let part = |task: usize| pool::split(len, tasks, task);
        let whole = Lock::new(Extremes::ZERO);
        pool::run(tasks, |task| {
            let extremes = Extremes::of(&row[part(task)]);
            let mut whole = whole.lock();
            *whole = whole.join(extremes);
        });
        let (scale, zero) = whole.lock().scale_and_zero();
        scales.take_copy(&[scale]);
        zeros.take_copy(&[zero]);

        // SAFETY: between them, the tasks write all `len` bytes.
        let address = unsafe { bytes.take_uninit::<u8>(len) } as usize;
        pool::run(tasks, |task| {
            let part = part(task);
            // SAFETY: each task has its own part of those bytes.
            unsafe { round(&row[part.clone()], scale, zero, (address + part.start) as *mut u8) };
        });
    }
    Ok(())
}

/// The bits of the least and the greatest of zero and some floats. Compared as integers they keep a
/// NaN, which a comparison of floats would lose.
#[derive(Clone, Copy)]
struct Extremes {
    /// Unsigned, the bits of negative floats are above all others, and rise with their magnitude.
    least: u32,
    /// Signed, those of positive floats are.
    greatest: i32,
}

impl Extremes {
    const ZERO: Self = Self { least: (-0f32).to_bits(), greatest: 0 };

    fn of(values: &[f32]) -> Self {
        vectorized(
            #[inline(always)]
            || {
                let mut extremes = Self::ZERO;
                for value in values {
                    let bits = value.to_bits();
                    extremes = extremes.join(Self { least: bits, greatest: bits.cast_signed() });
                }
                extremes
            },
        )
    }

    #[inline(always)]
    fn join(self, other: Self) -> Self {
        Self { least: self.least.max(other.least), greatest: self.greatest.max(other.greatest) }
    }

    fn scale_and_zero(self) -> (f32, u8) {
        let least = f32::from_bits(self.least);
        let greatest = f32::from_bits(self.greatest.cast_unsigned());
        let scale = if greatest == least { 1.0 } else { (greatest - least) / GREATEST_BYTE };
        (scale, libm::rintf(-least / scale) as u8)
    }
}

/// Writes `round(value / scale) + zero`, held to a byte's range. NaN gives 0.
///
/// # Safety
/// A byte can be written at `to` for each value.
unsafe fn round(values: &[f32], scale: f32, zero: u8, to: *mut u8) {
    // SAFETY: the caller has these bytes, which need not hold values yet.
    let bytes: &mut [MaybeUninit<u8>] = unsafe { from_raw_parts_mut(to.cast(), values.len()) };
    let low = -f32::from(zero);
    let high = GREATEST_BYTE - f32::from(zero);
    vectorized(
        #[inline(always)]
        move || {
            for (byte, value) in bytes.iter_mut().zip(values) {
                let steps = value / scale;
                let steps = if steps > low { steps } else { low };
                let steps = if steps < high { steps } else { high };
                byte.write(((steps + ROUNDER).to_bits() as u8).wrapping_add(zero));
            }
        },
    );
}
