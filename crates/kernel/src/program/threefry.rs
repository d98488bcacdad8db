//! Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
//! It has no state and needs only 32-bit adds, so every device can give the same bits.

/// 64 random bits for a key and a counter. Each is two 32-bit words, the first in the low half.
#[inline(always)]
pub fn threefry(key: i64, counter: i64) -> i64 {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let low = key as u32;
    let high = (key >> 32) as u32;
    let keys = [low, high, 0x1BD1_1BDA ^ low ^ high];
    let mut a = (counter as u32).wrapping_add(low);
    let mut b = ((counter >> 32) as u32).wrapping_add(high);
    // An inclusive range would stop this from being unrolled, and so from being vectorised.
    for group in 1..6 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        a = a.wrapping_add(keys[group % 3]);
        b = b.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    (u64::from(b) << 32 | u64::from(a)) as i64
}

#[cfg(test)]
mod tests {
    #[test]
    fn gives_the_published_answers() {
        assert_eq!(super::threefry(0, 0) as u64, 0x99ba_4efe_6b20_0159);
        assert_eq!(super::threefry(-1, -1) as u64, 0xbb00_2be7_1cb9_96fc);
    }
}
