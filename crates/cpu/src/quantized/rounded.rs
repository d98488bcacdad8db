//! Rows of the input, rounded to integers from -127 to 127 with a scale for each run of 32.

use core::mem::MaybeUninit;

use super::blocks::RUN;
use crate::memory::ALIGNMENT;
use crate::simd::{MAX_LANES, Vector, vectorized};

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

const FIRST_PAIRS: [f32; 16] = [1., 1., 0., 0., 1., 1., 0., 0., 1., 1., 0., 0., 1., 1., 0., 0.];

/// It takes a vector of groups at a time, since joining their lanes together is quicker than one
/// group after another.
unsafe fn round<V: Vector, T: From<i8>, const RAISED: u8, const PAIRED: bool>(
    from: *const f32,
    layout: &RowLayout,
    to: *mut u8,
) {
    // SAFETY: the caller's row has `len` values, and `to` has room for all that the layout holds,
    // whose arrays are whole vectors long.
    vectorized!(V, unsafe {
        let groups = layout.groups();
        let group_len = layout.group_len;
        for first in (0..groups).step_by(V::LANES) {
            let count = V::LANES.min(groups - first);
            let array = |start: usize| to.add(start).cast::<f32>().add(first);

            let mut greatest = [V::zero(); MAX_LANES];
            for (group, greatest) in (first..).zip(&mut greatest[..count]) {
                let run = from.add(group * group_len / RUN * RUN);
                for at in (0..RUN).step_by(V::LANES) {
                    *greatest = greatest.max(V::load(run.add(at)).and(V::from_bits(u32::MAX >> 1)));
                }
            }
            let scales = V::fold_each(&mut greatest, V::max) * V::splat(1.0 / 127.0);
            let is_normal = V::splat(f32::MIN_POSITIVE).le(scales);
            let inverses = V::select(is_normal, V::splat(1.0) / scales, V::zero()).to_array();

            let mut lanes = [V::zero(); MAX_LANES];
            let mut room = MaybeUninit::<[f32; MAX_LANES * RUN]>::uninit();
            let raised = room.as_mut_ptr().cast::<f32>();
            let start = first * group_len;
            for (number, lanes) in lanes[..count].iter_mut().enumerate() {
                let mut sums = V::zero();
                for vector in 0..RUN / V::LANES {
                    if vector * V::LANES < group_len {
                        let at = number * group_len + vector * V::LANES;
                        let scaled = V::load(from.add(start + at)) * V::splat(inverses[number]);
                        let values = scaled + V::splat(ROUNDER);
                        values.store(raised.add(at));
                        sums = sums + (values - V::splat(ROUNDER));
                    }
                }
                *lanes = sums;
            }
            // The compiler narrows whole vectors only in a loop of its own.
            for at in 0..count * group_len {
                to.cast::<T>().add(start + at).write(T::from((*raised.add(at)).to_bits() as i8));
            }

            let mut first_pairs = lanes;
            let sums = V::fold_each(&mut lanes, V::add);
            // A maximum may lose a NaN. A sum does not, and through the scale it reaches the results.
            (scales + sums * V::zero()).store(array(layout.scales));
            (sums * scales).store(array(layout.sums));
            let starts = if PAIRED {
                for lanes in &mut first_pairs {
                    *lanes = *lanes * V::read(&FIRST_PAIRS);
                }
                let first_pairs = V::fold_each(&mut first_pairs, V::add);
                let low = cancelling(first_pairs, RAISED).and(V::from_bits(0xffff));
                low.xor(cancelling(sums - first_pairs, RAISED).shift_left(16))
            } else {
                cancelling(sums, RAISED)
            };
            starts.store(array(layout.starts));
        }
    });
}

/// The bits of the integers `-raised · sums`.
#[inline(always)]
fn cancelling<V: Vector>(sums: V, raised: u8) -> V {
    let biased = V::splat(ROUNDER) - sums * V::splat(raised.into());
    biased.add_bits(V::from_bits(ROUNDER.to_bits().wrapping_neg()))
}
