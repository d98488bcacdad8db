//! Where each format keeps its integers and scales. A value is `scale · (integer − zero) − min`.
//!
//! Functions here are generic over `FORMAT`, a position in [`Quant::ALL`].

use rushlight_kernel::Quant;
use rushlight_kernel::quant::{IQ4_LEVELS, MXFP4_DOUBLED, iq4_scale, mxfp4_half_scale};

use crate::simd::{Vector, vectorized};

/// The values in a [`Run`].
pub(super) const RUN: usize = 32;

/// 32 small integers, a byte each, in registers.
///
/// # Safety
/// Each pointer must reach the bytes that its method moves.
pub(super) trait Run: Copy {
    type Vector: Vector;

    /// Calls `body` with these instructions enabled.
    #[inline(always)]
    fn enter<T>(body: impl FnOnce() -> T) -> T {
        Self::Vector::enter(body)
    }

    unsafe fn load(from: *const u8) -> Self;
    /// The low halves of 16 bytes, then their high halves.
    unsafe fn nibbles(from: *const u8) -> Self;
    /// Adds 16 to each nibble whose bit, of those in 4 bytes, is set.
    unsafe fn with_fifth_bits(self, from: *const u8) -> Self;
    /// `bits` bits of each byte, moved from the position `from` to `to`.
    fn field(self, from: usize, bits: usize, to: usize) -> Self;
    fn or(self, other: Self) -> Self;
    /// The entry of `table` for each nibble.
    fn look_up(self, table: [u8; 16]) -> Self;
    /// Stores each byte less `zero`.
    unsafe fn store(self, zero: u8, to: *mut i8);

    /// The products with `x`, as sums spread over the lanes. Unless they are `signed`, these
    /// integers are below 64. Those of `x` are signed, and none is -128.
    fn products(self, signed: bool, x: Self) -> Self::Vector;
    /// Adds to `total` the unsigned products of each half, times its scale.
    fn add_halves(self, x: Self, scales: [f32; 2], total: Self::Vector) -> Self::Vector;

    /// A little-endian f16, in every lane.
    unsafe fn half(from: *const u8) -> Self::Vector;
    /// A byte in each lane.
    #[inline(always)]
    unsafe fn widen(from: *const i8) -> Self::Vector {
        let lane = |lane: usize| {
            if lane >= Self::Vector::LANES {
                return 0.0;
            }
            // SAFETY: the caller has a byte for each lane.
            f32::from(unsafe { *from.add(lane) })
        };
        Self::Vector::read(&core::array::from_fn::<_, 8, _>(lane))
    }
}

/// The number of values that share a scale.
pub(super) const fn group_len(format: Quant) -> usize {
    if matches!(format, Quant::Q2K | Quant::Q3K | Quant::Q6K) { 16 } else { 32 }
}

pub(super) const fn has_mins(format: Quant) -> bool {
    matches!(format, Quant::Q4_1 | Quant::Q5_1 | Quant::Q2K | Quant::Q4K | Quant::Q5K)
}

/// The values and the bytes in a block, as constants.
#[inline(always)]
pub(super) fn sizes<const FORMAT: usize>() -> (usize, usize) {
    const { (Quant::ALL[FORMAT].block_len(), Quant::ALL[FORMAT].block_bytes()) }
}

pub(super) const fn is_signed(format: Quant) -> bool {
    matches!(format, Quant::Q8_0 | Quant::Mxfp4 | Quant::Iq4Nl | Quant::Iq4Xs)
}

/// Where a block has its f16 scale, and after that any f16 minimum.
pub(super) const fn halves_at(format: Quant) -> usize {
    match format {
        Quant::Q2K => 80,
        Quant::Q3K => 108,
        Quant::Q6K => 208,
        _ => 0,
    }
}

/// The integer that stands for 0.
pub(super) const fn zero(format: Quant) -> u8 {
    match format {
        Quant::Q3K => 4,
        Quant::Q4_0 => 8,
        Quant::Q5_0 => 16,
        Quant::Q6K => 32,
        _ => 0,
    }
}

/// Run number `i` of a block.
#[inline(always)]
pub(super) unsafe fn run<R: Run, const FORMAT: usize>(block: *const u8, i: usize) -> R {
    // SAFETY: each field lies within the caller's block.
    unsafe {
        let at = |start: usize| block.add(start);
        match const { Quant::ALL[FORMAT] } {
            Quant::Q4_0 => R::nibbles(at(2)),
            Quant::Q4_1 => R::nibbles(at(4)),
            Quant::Q5_0 => R::nibbles(at(6)).with_fifth_bits(at(2)),
            Quant::Q5_1 => R::nibbles(at(8)).with_fifth_bits(at(4)),
            Quant::Q8_0 => R::load(at(2)),
            Quant::Q2K => R::load(at(16 + i / 4 * 32)).field(i % 4 * 2, 2, 0),
            Quant::Q3K => {
                let low = R::load(at(32 + i / 4 * 32)).field(i % 4 * 2, 2, 0);
                low.or(R::load(block).field(i, 1, 2))
            }
            Quant::Q4K => R::load(at(16 + i / 2 * 32)).field(i % 2 * 4, 4, 0),
            Quant::Q5K => {
                let low = R::load(at(48 + i / 2 * 32)).field(i % 2 * 4, 4, 0);
                low.or(R::load(at(16)).field(i, 1, 4))
            }
            Quant::Q6K => {
                let low = R::load(at(i / 4 * 64 + i % 2 * 32)).field(i % 4 / 2 * 4, 4, 0);
                low.or(R::load(at(128 + i / 4 * 32)).field(i % 4 * 2, 2, 4))
            }
            Quant::Iq4Nl => R::nibbles(at(2)).look_up(IQ4_LEVELS.map(i8::cast_unsigned)),
            Quant::Iq4Xs => R::nibbles(at(8 + i * 16)).look_up(IQ4_LEVELS.map(i8::cast_unsigned)),
            _ => R::nibbles(at(1)).look_up(MXFP4_DOUBLED.map(i8::cast_unsigned)),
        }
    }
}

/// Writes `integer − zero + added`, wrapping, for each value of `count` blocks.
pub(super) type Unpack = unsafe fn(blocks: *const u8, count: usize, added: u8, to: *mut i8);

pub(super) unsafe fn unpack<R: Run, const FORMAT: usize>(
    blocks: *const u8,
    count: usize,
    added: u8,
    to: *mut i8,
) {
    R::enter(
        #[inline(always)]
        move || {
            let (format, (len, bytes)) = (const { Quant::ALL[FORMAT] }, sizes::<FORMAT>());
            let subtracted = zero(format).wrapping_sub(added);
            for block in 0..count {
                for i in 0..len / RUN {
                    // SAFETY: the caller has these blocks, and room for their values.
                    unsafe {
                        run::<R, FORMAT>(blocks.add(block * bytes), i)
                            .store(subtracted, to.add(block * len + i * RUN));
                    }
                }
            }
        },
    );
}

/// Writes the scale of each group of `count` blocks, and its minimum if the format has them. Both
/// arrays have a vector to spare.
pub(super) type Factors = unsafe fn(blocks: *const u8, count: usize, to: [*mut f32; 2]);

/// The blocks whose halves are gathered before any is widened.
const BATCH: usize = 128;

pub(super) unsafe fn factors<V: Vector, const FORMAT: usize>(
    blocks: *const u8,
    count: usize,
    [scales, mins]: [*mut f32; 2],
) {
    // SAFETY: each field lies within its block, and the caller has room for each group.
    vectorized!(V, unsafe {
        let (format, (len, bytes)) = (const { Quant::ALL[FORMAT] }, sizes::<FORMAT>());
        let groups = len / group_len(format);
        if format == Quant::Mxfp4 {
            return (0..count)
                .for_each(|i| *scales.add(i) = mxfp4_half_scale(*blocks.add(i * bytes)));
        }
        let (mut halves, mut wide) = ([0; BATCH], [[0.0; BATCH]; 2]);
        for first in (0..count).step_by(BATCH) {
            let blocks = blocks.add(first * bytes);
            let count = BATCH.min(count - first);
            let to = [scales.add(first * groups), mins.wrapping_add(first * groups)];
            for side in 0..1 + usize::from(has_mins(format)) {
                for (i, half) in halves[..count].iter_mut().enumerate() {
                    let field = blocks.add(i * bytes + halves_at(format) + 2 * side);
                    *half = u16::from_le_bytes(field.cast::<[u8; 2]>().read());
                }
                let to = if groups == 1 { to[side] } else { wide[side].as_mut_ptr() };
                for i in (0..count).step_by(V::LANES) {
                    let values = V::load_f16(halves.as_ptr().add(i));
                    (if groups == 1 && side == 1 { -values } else { values }).store(to.add(i));
                }
            }
            if groups == 1 {
                continue;
            }
            for (i, &scale) in wide[0].iter().enumerate().take(count) {
                let [small_scales, small_mins] = small_factors(format, blocks.add(i * bytes));
                for (group, &small) in small_scales[..groups].iter().enumerate() {
                    *to[0].add(i * groups + group) = scale * f32::from(small);
                }
                if has_mins(format) {
                    for (group, &small) in small_mins[..groups].iter().enumerate() {
                        *to[1].add(i * groups + group) = wide[1][i] * f32::from(small);
                    }
                }
            }
        }
    });
}

/// The integers that a large block's two halves are multiplied by, for each group.
#[inline(always)]
pub(super) unsafe fn small_factors(format: Quant, block: *const u8) -> [[i8; 16]; 2] {
    // SAFETY: each field lies within the caller's block.
    let bytes = |at: usize| unsafe { u128::from_le_bytes(block.add(at).cast::<[u8; 16]>().read()) };
    let nibbles = u128::MAX / 17;
    let (scales, mins) = match format {
        Quant::Q2K => (bytes(0) & nibbles, bytes(0) >> 4 & nibbles),
        Quant::Q3K => {
            let low = (bytes(94) >> 16) as u64;
            let high = (bytes(94) >> 80) as u32;
            let low = (u128::from(low) | u128::from(low >> 4) << 64) & nibbles;
            let high = (0..4)
                .fold(0, |all, i| all | u128::from(high >> (2 * i) & 0x0303_0303) << (32 * i));
            return [(low | high << 4).to_le_bytes().map(|six| six as i8 - 32), [0; 16]];
        }
        Quant::Q6K => (bytes(192), 0),
        Quant::Iq4Xs => {
            let head = bytes(0).to_le_bytes();
            let scale = |group: usize| if group < 8 { iq4_scale(&head, group) } else { 0 };
            return [core::array::from_fn(scale), [0; 16]];
        }
        _ => {
            let word = |i: usize| (bytes(0) >> (32 * i)) as u32;
            let six_bits = |own: u32, shared: u32| {
                let later = shared & 0x0f0f_0f0f | own >> 2 & 0x3030_3030;
                u128::from(own & 0x3f3f_3f3f) | u128::from(later) << 32
            };
            (six_bits(word(1), word(3)), six_bits(word(2), word(3) >> 4))
        }
    };
    [scales.to_le_bytes().map(u8::cast_signed), mins.to_le_bytes().map(u8::cast_signed)]
}
