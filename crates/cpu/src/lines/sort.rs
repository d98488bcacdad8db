//! Stable sorts. A short line is [ordered](super::order) whole, and a long one is
//! [partitioned](super::partition) first.

use alloc::boxed::Box;
use core::slice;

use rushlight_kernel::{Call, DType, Launch, Result};

use super::keys::write_keys;
use super::order::{Spread, order_of};
use super::partition::{BUCKET, Buckets};
use super::{Group, lines};
use crate::pool;
use crate::scratch::Scratch;
use crate::simd::{Level, vectorized, with_vector};
use crate::wide::{Run, with_size};

/// The cost of an element, where a map's load or store is 1.
const COST: usize = 128;
/// From this length on, a line's keys and the two buffers of its sort outgrow a small L2 cache.
const LONG: usize = 8 * BUCKET;

pub(crate) fn sort(level: Level, dim: usize, descending: bool, call: &Call) -> Box<dyn Launch> {
    let sort = Sort { level, dtype: call.inputs[0].dtype, descending };
    // SAFETY: `lines` gives each group of the call's operands to one task.
    lines(dim, call, COST, move |group| unsafe { sort.group(&group) })
}

#[derive(Clone, Copy)]
struct Sort {
    level: Level,
    dtype: DType,
    descending: bool,
}

/// One line of each operand.
#[derive(Clone, Copy)]
struct Line {
    input: Run,
    values: Run,
    indices: Run,
}

// SAFETY: the input is only read, and those who write the outputs each have ranks of their own.
unsafe impl Sync for Line {}

impl Sort {
    /// # Safety
    /// The group is of the call's operands, and nothing else uses its lines of the outputs.
    unsafe fn group(self, group: &Group<3>) -> Result<()> {
        let &Group { views: [input, values, indices], len, .. } = group;
        let mut lines = (0..group.lines).map(|number| Line {
            input: input.row(number, self.dtype),
            values: values.row(number, self.dtype),
            indices: indices.row(number, DType::I64),
        });
        if len >= LONG && u32::try_from(len).is_ok() {
            // SAFETY: the caller makes the same promise.
            return lines.try_for_each(|line| unsafe { self.long_line(&line, len) });
        }
        let (_scratch, buffers) = Scratch::parts::<u64, 3>([len; 3])?;
        for line in lines {
            // SAFETY: the caller vouches for the line, and each buffer has `len` words.
            unsafe {
                let order = self.order(line.input, len, Spread::Unknown, buffers);
                line.write(0, order, line.input, |place| place);
            }
        }
        Ok(())
    }

    /// # Safety
    /// As [`Self::group`], for one line of `len` elements, which fits a u32.
    unsafe fn long_line(self, line: &Line, len: usize) -> Result<()> {
        // SAFETY: the caller vouches for the line.
        let buckets = unsafe { Buckets::new(self.level, line.input, len, self.descending) }?;
        pool::try_run(buckets.count(), |bucket| {
            let elements = buckets.elements(bucket);
            let positions = buckets.positions(bucket);
            let ranks = buckets.ranks(bucket);
            // One that is overfull has a bin whose keys crowd together.
            let spread = if ranks.len() < LONG { Spread::Even } else { Spread::Unknown };
            let (_scratch, buffers) = Scratch::parts::<u64, 3>([ranks.len(); 3])?;
            // SAFETY: each buffer has a word for each element, and no other bucket has these ranks.
            unsafe {
                let order = self.order(elements, ranks.len(), spread, buffers);
                line.write(ranks.start, order, elements, |place| positions[place] as usize);
            }
            Ok(())
        })
    }

    /// The places of some `elements`, in their sorted order.
    ///
    /// # Safety
    /// There are `len` of them. Each buffer has as many words, and is not used while the result lives.
    unsafe fn order<'a>(
        self,
        elements: Run,
        len: usize,
        spread: Spread,
        [keys, words, spare]: [*mut u64; 3],
    ) -> &'a [u64] {
        // SAFETY: the caller vouches for the elements and the buffers.
        unsafe {
            write_keys(self.level, elements, self.descending, keys, len);
            let keys = slice::from_raw_parts(keys, len);
            with_vector!(self.level, V => vectorized!(V, order_of(keys, spread, [words, spare])))
        }
    }
}

impl Line {
    /// Writes the `elements` at the places in `order`, and the position that each has in the input,
    /// from rank number `first` on.
    ///
    /// # Safety
    /// The elements have these places, and the caller has these ranks of the outputs to itself.
    #[inline(always)]
    unsafe fn write(
        self,
        first: usize,
        order: &[u64],
        elements: Run,
        position_of: impl Fn(usize) -> usize,
    ) {
        with_size!(elements.dtype.size(), T => {
            for (rank, &place) in (first..).zip(order) {
                // SAFETY: the caller vouches for the rank and the place, and `T` has their size.
                unsafe {
                    *self.indices.at(rank) = position_of(place as usize) as i64;
                    *self.values.at(rank) = *elements.at::<T>(place as usize);
                }
            }
        })
    }
}
