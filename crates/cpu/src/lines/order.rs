//! The order of some keys, on one thread. Each becomes one word, with its leading bits above its
//! position, so no two are equal. Where those bits are not the whole key, runs that share them are
//! sorted again.

use core::slice;

/// From this length on, a radix sort is faster than comparing.
const RADIX_FROM: usize = 256;
/// The most bits in a digit, for lines below and from a length that repays clearing more counts.
const DIGIT_BITS: [u32; 2] = [8, 11];
const WIDE_DIGITS_FROM: usize = 2048;

/// How keys lie in their range, which says how many of their leading bits tell them apart.
#[derive(Clone, Copy)]
pub(super) enum Spread {
    /// In any way. Floats crowd into a few exponents.
    Unknown,
    /// About evenly, as those in a narrow part of a wider range do.
    Even,
}

impl Spread {
    /// The most bits of a key that a radix sort looks at.
    fn bits(self) -> u32 {
        match self {
            Self::Unknown => 32,
            Self::Even => 2 * DIGIT_BITS[1],
        }
    }
}

/// The least and the greatest.
#[inline(always)]
pub(super) fn bounds(keys: &[u64]) -> [u64; 2] {
    let mut least = u64::MAX;
    let mut greatest = 0;
    for &key in keys {
        least = least.min(key);
        greatest = greatest.max(key);
    }
    [least, greatest]
}

/// The bits that it takes to write a number.
#[inline(always)]
pub(super) fn bit_length(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

/// The positions that put `keys`, of which there is at least one, in rising order. Equal keys keep
/// their order. It is inlined so that its loops get the caller's vector instructions.
///
/// # Safety
/// Each of the buffers has room for a word for each key, and is not used while the result lives.
#[inline(always)]
pub(super) unsafe fn order_of<'a>(
    keys: &[u64],
    spread: Spread,
    buffers: [*mut u64; 2],
) -> &'a [u64] {
    let len = keys.len();
    let [least, greatest] = bounds(keys);
    let position_bits = bit_length(len as u64);
    let key_bits = bit_length(greatest - least);
    let mut kept = key_bits.min(u64::BITS - position_bits);
    if len >= RADIX_FROM {
        kept = kept.min(spread.bits());
    }
    let dropped = key_bits - kept;
    for (position, &key) in keys.iter().enumerate() {
        let word = (key - least) >> dropped << position_bits | position as u64;
        // SAFETY: the caller vouches for the buffers.
        unsafe { *buffers[0].add(position) = word };
    }
    // SAFETY: as above, and the first is now filled.
    let words = unsafe { sort_words(buffers, len, position_bits, kept) };
    if dropped > 0 {
        break_ties(words, keys, position_bits);
    }
    for word in words.iter_mut() {
        *word &= (1 << position_bits) - 1;
    }
    words
}

/// Sorts each run of words that share their leading bits, by their whole keys.
fn break_ties(words: &mut [u64], keys: &[u64], position_bits: u32) {
    let key_of = |word: u64| keys[(word & ((1 << position_bits) - 1)) as usize];
    let mut start = 0;
    while let Some(skipped) =
        words[start..].windows(2).position(|pair| (pair[0] ^ pair[1]) >> position_bits == 0)
    {
        let rest = &mut words[start + skipped..];
        let len = rest.iter().take_while(|&&word| (word ^ rest[0]) >> position_bits == 0).count();
        rest[..len].sort_unstable_by_key(|&word| (key_of(word), word));
        start += skipped + len;
    }
}

/// Sorts the words in the first buffer, which rise in their bits below number `lowest`, by some
/// `bits` above those. They may end in either buffer.
///
/// # Safety
/// Both buffers have room for `len` words, and the first is filled.
unsafe fn sort_words<'a>(
    buffers: [*mut u64; 2],
    len: usize,
    lowest: u32,
    bits: u32,
) -> &'a mut [u64] {
    let [mut from, mut to] = buffers;
    if len < RADIX_FROM {
        // SAFETY: the caller filled it.
        let words = unsafe { slice::from_raw_parts_mut(from, len) };
        words.sort_unstable();
        return words;
    }
    let passes = bits.div_ceil(DIGIT_BITS[usize::from(len >= WIDE_DIGITS_FROM)]);
    let mut all_starts = [0usize; 1 << DIGIT_BITS[1]];
    // The least significant digit comes first, and each pass keeps the order of the last.
    for pass in 0..passes {
        let width = bits.div_ceil(passes);
        let shift = lowest + pass * width;
        let mask = (1 << width) - 1;
        let starts = &mut all_starts[..=mask];
        // SAFETY: the caller or the last pass filled it.
        let words = unsafe { slice::from_raw_parts(from, len) };
        starts.fill(0);
        for &word in words {
            starts[(word >> shift) as usize & mask] += 1;
        }
        let mut next = 0;
        for start in starts.iter_mut() {
            (*start, next) = (next, next + *start);
        }
        for &word in words {
            let place = &mut starts[(word >> shift) as usize & mask];
            // SAFETY: the counts add up to `len`, so each place is taken once.
            unsafe { *to.add(*place) = word };
            *place += 1;
        }
        (from, to) = (to, from);
    }
    // SAFETY: as above.
    unsafe { slice::from_raw_parts_mut(from, len) }
}
