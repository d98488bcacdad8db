//! Parts of a stable sort that need no sorting, as [routines](crate::routine) on `[lines, len]` of
//! any dtype. Each gives i64 positions. NaN is the greatest value.

use core::slice;

use rushlight_kernel::host;

use super::keys::write_keys;
use crate::routine::{Input, Outcome, Output, Share, level, share_batch, vectorized};
use crate::scratch::Scratch;

/// The keys that are made at a time, and those that are held to the threshold at once.
const CHUNK: usize = 512;
const BLOCK: usize = 16;
/// The fewest candidates that are gathered beyond those wanted, before the worst are dropped.
const SPARE: usize = 16;

/// The first `count` positions of each line in sorted order, where `0 < count <= len`.
pub fn first([x]: [Input; 1], count: usize, descending: bool, outputs: [Output; 1]) -> Outcome {
    let lines = x.shape()[0];
    let len = x.shape()[1];
    let capacity = len.min(count + count.max(SPARE));
    share_batch(
        lines,
        len + SPARE * capacity,
        outputs,
        &|Share { items, outputs: [mut output], .. }| {
            // A candidate is its key above its position.
            let mut candidates = host::with_capacity::<u128>(capacity + BLOCK)?;
            let mut keys = [0; CHUNK];
            for line in items {
                candidates.clear();
                // A later element with the same key as the last one kept cannot take its place.
                let mut threshold = None;
                for start in (0..len).step_by(CHUNK) {
                    let keys = &mut keys[..CHUNK.min(len - start)];
                    let run = x.line(line).from(start);
                    // SAFETY: the line has this many more elements.
                    unsafe { write_keys(level(), run, descending, keys.as_mut_ptr(), keys.len()) };
                    let mut at = 0;
                    while at < keys.len() {
                        if let Some(threshold) = threshold {
                            at += hopeless(&keys[at..], threshold);
                        }
                        let end = keys.len().min(at + BLOCK);
                        for (&key, position) in keys[at..end].iter().zip(start + at..) {
                            candidates.push(u128::from(key) << 64 | position as u128);
                            // Without a branch, which would often be mispredicted.
                            let loses = threshold.is_some_and(|threshold| key >= threshold);
                            candidates.truncate(candidates.len() - usize::from(loses));
                        }
                        if candidates.len() >= capacity {
                            threshold =
                                Some((*candidates.select_nth_unstable(count - 1).1 >> 64) as u64);
                            candidates.truncate(count);
                        }
                        at = end;
                    }
                }
                candidates.sort_unstable();
                for (position, &candidate) in output.take::<i64>(count).iter_mut().zip(&candidates)
                {
                    *position = candidate as i64;
                }
            }
            Ok(())
        },
    )
}

/// How many keys at the start, in whole blocks, are none of them below `threshold`.
fn hopeless(keys: &[u64], threshold: u64) -> usize {
    vectorized(
        #[inline(always)]
        || {
            let mut passed = 0;
            for block in keys.as_chunks::<BLOCK>().0 {
                if block.iter().fold(false, |any, &key| any | (key < threshold)) {
                    break;
                }
                passed += BLOCK;
            }
            passed
        },
    )
}

/// The positions that have some i64 `ranks [lines, count]` in each line's rising order. The ranks are
/// below `len`, and the same for every line.
pub fn ranked([x, ranks]: [Input; 2], outputs: [Output; 1]) -> Outcome {
    /// Finding a rank takes about as long as this many multiply-adds for each element.
    const COST: usize = 8;
    let lines = x.shape()[0];
    let len = x.shape()[1];
    let rank = |number| ranks.values::<i64>()[number * ranks.stride(1)] as usize;
    let count = if lines == 0 { 0 } else { ranks.shape()[1] };
    let mut rising = host::collect((0..count).map(|number| (rank(number), number)))?;
    rising.sort_unstable();
    share_batch(
        lines,
        len.saturating_mul(COST),
        outputs,
        &|Share { items, outputs: [mut output], .. }| {
            let (_scratch, [keys, copy]) = Scratch::parts::<u64, 2>([len; 2])?;
            for line in items {
                // SAFETY: the line has `len` elements, and both parts are filled with as many keys.
                let (keys, copy) = unsafe {
                    write_keys(level(), x.line(line), false, keys, len);
                    copy.copy_from_nonoverlapping(keys, len);
                    (slice::from_raw_parts(keys, len), slice::from_raw_parts_mut(copy, len))
                };
                let positions = output.take::<i64>(count);
                let mut settled = 0;
                for &(rank, number) in &rising {
                    if rank >= settled {
                        copy[settled..].select_nth_unstable(rank - settled);
                    }
                    settled = rank + 1;
                    positions[number] = position_of(keys, copy[rank], &copy[..rank]) as i64;
                }
            }
            Ok(())
        },
    )
}

/// Where `key` is among `keys`, once as many of its ties are passed as lie in `before`.
fn position_of(keys: &[u64], key: u64, before: &[u64]) -> usize {
    vectorized(
        #[inline(always)]
        || {
            let mut ties = count_of(before, key);
            let mut passed = 0;
            for block in keys.as_chunks::<{ 4 * BLOCK }>().0 {
                let Some(left) = ties.checked_sub(count_of(block, key)) else { break };
                (ties, passed) = (left, passed + block.len());
            }
            let mut equal = (passed..keys.len()).filter(|&at| keys[at] == key);
            equal.nth(ties).expect("the key is one of these")
        },
    )
}

#[inline(always)]
fn count_of(keys: &[u64], key: u64) -> usize {
    keys.iter().map(|&other| usize::from(other == key)).sum()
}
