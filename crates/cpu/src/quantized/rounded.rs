//! Rows of the input, rounded to integers from -127 to 127 with a scale for each run of 32.

use core::slice::from_raw_parts_mut;

use super::blocks::RUN;
use crate::memory::ALIGNMENT;
use crate::simd::{Vector, vectorized};

/// Where the parts of one rounded row lie, in bytes. Its integers come first, and then three
/// arrays with a word for each group of the weight.
#[derive(Clone, Copy)]
pub(super) struct RowLayout {
    pub len: usize,
    pub group_len: usize,
    /// What turns the group's integers back into values.
    pub scales: usize,
    /// The sum of its values.
    pub sums: usize,
    /// What a sum of products starts from, to cancel the number that was added to each weight.
    pub starts: usize,
    pub bytes: usize,
}

impl RowLayout {
    pub fn groups(&self) -> usize {
        self.len / self.group_len
    }
}

/// A way to store rounded rows.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    /// The bytes in each integer.
    pub size: usize,
    /// Rounds a row of f32 into the room for one.
    pub round: unsafe fn(*const f32, &RowLayout, *mut u8),
}

impl Rounding {
    /// For integers of type `T`, and weights that have `RAISED` added. With `PAIRED`, a start is
    /// two i16: one for the first two of every four values, and one for the others.
    pub const fn new<V: Vector, T: From<i8>, const RAISED: u8, const PAIRED: bool>() -> Self {
        Self { size: size_of::<T>(), round: round::<V, T, RAISED, PAIRED> }
    }

    pub fn layout(&self, len: usize, group_len: usize) -> RowLayout {
        let scales = (len * self.size).next_multiple_of(ALIGNMENT);
        let words = (len / group_len * 4).next_multiple_of(ALIGNMENT);
        let [sums, starts, bytes] = [1, 2, 3].map(|part| scales + part * words);
        RowLayout { len, group_len, scales, sums, starts, bytes }
    }
}

/// Adding this leaves a small float's nearest integer in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

unsafe fn round<V: Vector, T: From<i8>, const RAISED: u8, const PAIRED: bool>(
    from: *const f32,
    layout: &RowLayout,
    to: *mut u8,
) {
    // SAFETY: the caller's row has `len` values, and `to` has room for all that the layout holds.
    vectorized!(V, unsafe {
        let (runs, groups) = (layout.len / RUN, layout.groups());
        let words = |at: usize| from_raw_parts_mut(to.add(at).cast::<f32>(), groups);
        let (scales, sums) = (words(layout.scales), words(layout.sums));
        let starts = from_raw_parts_mut(to.add(layout.starts).cast::<i32>(), groups);
        let per_run = RUN / layout.group_len;
        // A pass of its own, so that one run's reduction does not stall its rounding.
        for run in 0..runs {
            let values = &*from.add(run * RUN).cast::<[f32; RUN]>();
            // As an integer NaN is the greatest, so it reaches the scale and the results.
            let greatest = values.iter().fold(0, |most, x| most.max(x.abs().to_bits()));
            scales[run * per_run] = f32::from_bits(greatest) * (1.0 / 127.0);
        }
        for run in 0..runs {
            let scale = scales[run * per_run];
            let inverse = V::splat(if scale >= f32::MIN_POSITIVE { 1.0 / scale } else { 0.0 });
            let (mut integers, mut halves) = ([0f32; RUN], [V::zero(); 2]);
            for at in (0..RUN).step_by(V::LANES) {
                let raised = V::load(from.add(run * RUN + at)) * inverse + V::splat(ROUNDER);
                raised.store(integers.as_mut_ptr().add(at));
                halves[at / 16] = halves[at / 16] + (raised - V::splat(ROUNDER));
            }
            for (at, integer) in integers.iter().enumerate() {
                to.cast::<T>().add(run * RUN + at).write(T::from(integer.to_bits() as i8));
            }
            if per_run == 1 {
                halves[0] = halves[0] + halves[1];
            }
            for (group, lanes) in (run * per_run..).zip(&halves[..per_run]) {
                let sum = lanes.sum();
                (scales[group], sums[group]) = (scale, sum * scale);
                let start =
                    |sum: f32| ((sum + ROUNDER).to_bits() as i16 as i32) * -i32::from(RAISED);
                starts[group] = match PAIRED {
                    true => {
                        let first = (*lanes * V::read(&FIRST_PAIRS)).sum();
                        start(first) & 0xffff | start(sum - first) << 16
                    }
                    false => start(sum),
                };
            }
        }
    });
}

const FIRST_PAIRS: [f32; 16] = [1., 1., 0., 0., 1., 1., 0., 0., 1., 1., 0., 0., 1., 1., 0., 0.];
