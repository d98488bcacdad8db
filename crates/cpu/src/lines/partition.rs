//! The first pass of a long sort. It deals the elements into buckets by the leading bits of their keys, so that each
//! bucket can be sorted within the cache, on a thread of its own.

use alloc::vec::Vec;
use core::ops::Range;
use core::slice;

use rushlight_kernel::{DType, Result, host};
use rushlight_system::Lock;

use super::keys::write_keys;
use super::order::{bit_length, bounds};
use crate::scratch::Scratch;
use crate::simd::{vectorized, with_vector};
use crate::wide::{Run, with_size};
use crate::{Level, pool};

/// The leading bits that are counted. Of f32, those are the sign, the exponent and three more.
const BIN_BITS: u32 = 12;
const BINS: usize = 1 << BIN_BITS;
/// Neighbouring bins share a bucket until it has this many keys, which with the two buffers of its
/// sort make about 100 KiB.
pub(super) const BUCKET: usize = 4096;
/// The keys that are made at a time.
const CHUNK: usize = 512;

/// The elements of a line and their positions, bucket by bucket. Within one, positions rise.
pub(super) struct Buckets {
    /// Where each bucket starts, and where the last ends.
    starts: Vec<usize>,
    dtype: DType,
    elements: Scratch,
    positions: Scratch,
}

impl Buckets {
    /// # Safety
    /// The run has `len` elements, and that number fits a u32.
    pub unsafe fn new(level: Level, run: Run, len: usize, descending: bool) -> Result<Self> {
        let tasks = pool::threads().min(len.div_ceil(BINS));
        let line = Line { level, run, len, descending, tasks };
        let bins = line.bins();
        let counts = (0..tasks).map(|_| host::filled(BINS, 0).map(Lock::new));
        let counts = counts.collect::<Result<Vec<_>>>()?;
        pool::run(tasks, |task| {
            let counts = &mut counts[task].lock()[..BINS];
            line.for_chunks(task, |_, keys| keys.iter().for_each(|&key| counts[bins.of(key)] += 1));
        });
        let (bucket_of, starts) = place(&counts)?;

        let elements = Scratch::new::<u8>(len * run.dtype.size())?;
        let positions = Scratch::new::<u32>(len)?;
        let buckets = Self { starts, dtype: run.dtype, elements, positions };
        let deal = with_size!(run.dtype.size(), T => Self::deal::<T>);
        pool::run(tasks, |task| {
            // SAFETY: the places come from this task's counts.
            unsafe { deal(&buckets, &line, task, bins, &bucket_of, &mut counts[task].lock()) };
        });
        Ok(buckets)
    }

    /// Puts each element of a task's part at the `next` place of its bucket.
    ///
    /// # Safety
    /// `T` has the elements' size, and no other task has any of those places.
    unsafe fn deal<T: Copy>(
        &self,
        line: &Line,
        task: usize,
        bins: Bins,
        bucket_of: &[u16],
        next: &mut [usize],
    ) {
        let bucket_of = &bucket_of[..BINS];
        let next = &mut next[..BINS];
        let elements = self.elements.pointer::<T>();
        let positions = self.positions.pointer::<u32>();
        let run = line.run;
        line.for_chunks(task, |first, keys| {
            for (position, &key) in (first..).zip(keys) {
                let next = &mut next[usize::from(bucket_of[bins.of(key)]) % BINS];
                let place = core::mem::replace(next, *next + 1);
                // SAFETY: the counts add up to the line's length, so each place is taken once.
                unsafe {
                    *elements.add(place) = *run.at(position);
                    *positions.add(place) = position as u32;
                }
            }
        });
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The places that a bucket's elements have in the sorted line. There is at least one.
    pub fn ranks(&self, bucket: usize) -> Range<usize> {
        self.starts[bucket]..self.starts[bucket + 1]
    }

    pub fn elements(&self, bucket: usize) -> Run {
        let stride = self.dtype.size() as isize;
        Run { start: self.elements.pointer(), stride, dtype: self.dtype }.from(self.starts[bucket])
    }

    pub fn positions(&self, bucket: usize) -> &[u32] {
        let ranks = self.ranks(bucket);
        // SAFETY: `new` filled every bucket.
        unsafe {
            slice::from_raw_parts(self.positions.pointer::<u32>().add(ranks.start), ranks.len())
        }
    }
}

/// Joins bins into buckets, and gives the bucket of each bin and the start of each bucket. Each
/// task's count for each bin gives way to its first place in each bucket.
fn place(counts: &[Lock<Vec<usize>>]) -> Result<(Vec<u16>, Vec<usize>)> {
    let mut counts: Vec<_> = counts.iter().map(Lock::lock).collect();
    let mut bucket_of = host::filled(BINS, 0)?;
    let mut starts = alloc::vec![0];
    let mut first_bin = 0;
    let mut total = 0;
    for bin in 0..BINS {
        let bucket = starts.len() - 1;
        bucket_of[bin] = bucket as u16;
        total += counts.iter().map(|counts| counts[bin]).sum::<usize>();
        let len = total - starts[bucket];
        if len >= BUCKET || (bin == BINS - 1 && len > 0) {
            let mut next = starts[bucket];
            for counts in &mut counts {
                let own: usize = counts[first_bin..=bin].iter().sum();
                // No later bucket reads this count, since each has a bin of its own.
                counts[bucket] = next;
                next += own;
            }
            starts.push(total);
            first_bin = bin + 1;
        }
    }
    Ok((bucket_of, starts))
}

/// Equal parts of the range of a line's keys.
#[derive(Clone, Copy)]
struct Bins {
    least: u64,
    shift: u32,
}

impl Bins {
    #[inline(always)]
    fn of(self, key: u64) -> usize {
        ((key - self.least) >> self.shift) as usize % BINS
    }
}

/// A run of `len` elements, which tasks take a part of each.
struct Line {
    level: Level,
    run: Run,
    len: usize,
    descending: bool,
    tasks: usize,
}

// SAFETY: its elements are only read.
unsafe impl Sync for Line {}

impl Line {
    /// Gives `visit` the position and the keys of each chunk of a task's part. Making keys again for
    /// each pass is quicker than reading stored ones back from memory.
    #[inline(always)]
    fn for_chunks(&self, task: usize, mut visit: impl FnMut(usize, &[u64])) {
        let part = pool::split(self.len, self.tasks, task);
        let mut keys = [0; CHUNK];
        for first in part.clone().step_by(CHUNK) {
            let keys = &mut keys[..CHUNK.min(part.end - first)];
            let run = self.run.from(first);
            // SAFETY: the run has this many more elements.
            unsafe { write_keys(self.level, run, self.descending, keys.as_mut_ptr(), keys.len()) };
            visit(first, keys);
        }
    }

    fn bins(&self) -> Bins {
        let all = Lock::new([u64::MAX, 0]);
        let join = |a: [u64; 2], b: [u64; 2]| [a[0].min(b[0]), a[1].max(b[1])];
        pool::run(self.tasks, |task| {
            let mut own = [u64::MAX, 0];
            self.for_chunks(task, |_, keys| {
                own = join(own, with_vector!(self.level, V => vectorized!(V, bounds(keys))));
            });
            let mut all = all.lock();
            *all = join(*all, own);
        });
        let [least, greatest] = *all.lock();
        Bins { least, shift: bit_length(greatest - least).saturating_sub(BIN_BITS) }
    }
}
