//! AVX2, and AVX-512's VNNI.

use core::arch::asm;
use core::arch::x86_64::*;
use core::mem::transmute;

use super::blocks::Run;
use super::panels::Multiplier;
use super::rounded::Rounding;
use crate::simd::avx2::Avx2;
use crate::simd::avx512::Avx512;
use crate::simd::{Lanewise, Vector, byte_dot, intrinsics};

intrinsics! {
    fn bits(vector: Avx2) -> __m256i = transmute::<Avx2, __m256i>(vector);
    fn vector(bits: __m256i) -> Avx2 = transmute::<__m256i, Avx2>(bits);
    fn add_pairs(words: __m256i) -> Avx2 =
        vector(_mm256_madd_epi16(words, _mm256_set1_epi16(1))).bits_to_float();
    fn in_halves(values: [f32; 2]) -> Avx2 = {
        let low = bits(Avx2::splat(values[0]));
        let high = bits(Avx2::splat(values[1]));
        vector(_mm256_blend_epi32::<0xf0>(low, high))
    };
}

/// A run in one register.
#[derive(Clone, Copy)]
pub(super) struct Whole(__m256i);

impl Run for Whole {
    type Vector = Avx2;

    intrinsics! {
        fn field(self, from: usize, bits: usize, to: usize) -> Self = {
            let by = _mm_cvtsi32_si128(from.abs_diff(to) as i32);
            let moved =
                if from >= to { _mm256_srl_epi16(self.0, by) } else { _mm256_sll_epi16(self.0, by) };
            Self(_mm256_and_si256(moved, _mm256_set1_epi8(((1 << bits) - 1) << to)))
        };
        fn or(self, other: Self) -> Self = Self(_mm256_or_si256(self.0, other.0));
        fn look_up(self, table: [u8; 16]) -> Self =
            Self(_mm256_shuffle_epi8(transmute::<[[u8; 16]; 2], __m256i>([table; 2]), self.0));
        // The instruction wants one side unsigned, so `x` takes the signs.
        fn products(self, signed: bool, x: Self) -> Avx2 = add_pairs(if signed {
            _mm256_maddubs_epi16(_mm256_abs_epi8(self.0), _mm256_sign_epi8(x.0, self.0))
        } else {
            _mm256_maddubs_epi16(self.0, x.0)
        });
        fn add_halves(self, x: Self, scales: [f32; 2], total: Avx2) -> Avx2 =
            self.products(false, x).mul_add(in_halves(scales), total);
    }

    intrinsics! { unsafe
        fn load(from: *const u8) -> Self = Self(_mm256_loadu_si256(from.cast()));
        fn nibbles(from: *const u8) -> Self = {
            let twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast()));
            Self(_mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4))).field(0, 4, 0)
        };
        fn with_fifth_bits(self, from: *const u8) -> Self = {
            const EACH: i64 = 0x0101_0101_0101_0101;
            let word = _mm256_set1_epi32(from.cast::<i32>().read_unaligned());
            let bytes = _mm256_shuffle_epi8(word, _mm256_setr_epi64x(0, EACH, 2 * EACH, 3 * EACH));
            let own = _mm256_set1_epi64x(0x8040_2010_0804_0201_u64.cast_signed());
            // The highest bit makes its byte negative, so that one's 16 is negative too.
            let sixteens = _mm256_set1_epi64x(0xf010_1010_1010_1010_u64.cast_signed());
            self.or(Self(_mm256_sign_epi8(sixteens, _mm256_and_si256(bytes, own))))
        };
        fn store(self, zero: u8, to: *mut i8) -> () =
            _mm256_storeu_si256(to.cast(), _mm256_sub_epi8(self.0, _mm256_set1_epi8(zero as i8)));
        fn half(from: *const u8) -> Avx2 = {
            let halves = _mm_set1_epi16(from.cast::<i16>().read_unaligned());
            transmute::<__m256, Avx2>(_mm256_cvtph_ps(halves))
        };
        fn widen(from: *const i8) -> Avx2 =
            vector(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))).bits_to_float();
    }
}

/// A run in one register, with AVX-512's masks and VNNI. Wider registers would gain nothing, since
/// each run has its own scale and lies apart from the next.
#[derive(Clone, Copy)]
pub(super) struct Masked(Whole);

impl Run for Masked {
    type Vector = Avx2;

    #[inline(always)]
    fn enter<T>(body: impl FnOnce() -> T) -> T {
        Vnni::enter(body)
    }

    intrinsics! {
        fn field(self, from: usize, bits: usize, to: usize) -> Self =
            Self(self.0.field(from, bits, to));
        fn or(self, other: Self) -> Self = Self(self.0.or(other.0));
        fn look_up(self, table: [u8; 16]) -> Self = Self(self.0.look_up(table));
        fn products(self, signed: bool, x: Self) -> Avx2 = {
            let (Self(Whole(mut weights)), Self(Whole(x))) = (self, x);
            let mut start = _mm256_setzero_si256();
            // The instruction wants them unsigned. Columns share the start that cancels the 128.
            if signed {
                let raise = _mm256_set1_epi8(i8::MIN);
                weights = _mm256_xor_si256(weights, raise);
                start = _mm256_sub_epi32(start, _mm256_dpbusd_epi32(start, raise, x));
            }
            vector(_mm256_dpbusd_epi32(start, weights, x)).bits_to_float()
        };
        fn add_halves(self, x: Self, scales: [f32; 2], total: Avx2) -> Avx2 =
            self.products(false, x).mul_add(in_halves(scales), total);
    }

    intrinsics! { unsafe
        fn load(from: *const u8) -> Self = Self(Whole::load(from));
        fn nibbles(from: *const u8) -> Self = Self(Whole::nibbles(from));
        fn with_fifth_bits(self, from: *const u8) -> Self =
            Self(Whole(add_sixteens(self.0.0, from.cast::<u32>().read_unaligned())));
        fn store(self, zero: u8, to: *mut i8) -> () = self.0.store(zero, to);
        fn half(from: *const u8) -> Avx2 = Whole::half(from);
        fn widen(from: *const i8) -> Avx2 = Whole::widen(from);
    }
}

/// Adds 16 to the bytes in a mask. The compiler would make two instructions of the intrinsic.
#[inline]
#[target_feature(enable = "avx512bw,avx512vl")]
fn add_sixteens(mut bytes: __m256i, mask: u32) -> __m256i {
    // SAFETY: the instruction is enabled, and touches only these registers.
    unsafe {
        asm!(
            "vpaddb {0}{{{1}}}, {0}, {2}",
            inout(ymm_reg) bytes, in(kreg) mask, in(ymm_reg) _mm256_set1_epi8(16),
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    bytes
}

/// For up to six bits: sums stay in 16 bits for a whole group, at half the cost of [`Words`].
///
/// They wrap on the way, but end in range: at most 16 · 16 · 127 for a group of 32 five-bit
/// weights, and 8 · 32 · 127 for one of 16 six-bit weights.
pub(super) struct Bytes;

impl Multiplier for Bytes {
    type Vector = Avx2;
    type Integer = i8;
    const RAISED: u8 = 32;
    const ROUNDING: Rounding = Rounding::new::<Avx2, i8, { Self::RAISED }, true>();

    intrinsics! {
        fn add_products(sums: Avx2, weights: Avx2, x: Avx2) -> Avx2 =
            vector(_mm256_add_epi16(bits(sums), _mm256_maddubs_epi16(bits(weights), bits(x))));
        fn to_floats(sums: Avx2) -> Avx2 = add_pairs(bits(sums));
    }
}

/// For eight bits, whose pairs of products would saturate the instruction of [`Bytes`].
pub(super) struct Words;

impl Multiplier for Words {
    type Vector = Avx2;
    type Integer = i16;
    const ROUNDING: Rounding = Rounding::new::<Avx2, i16, 0, false>();

    intrinsics! {
        fn add_products(sums: Avx2, weights: Avx2, x: Avx2) -> Avx2 =
            sums.add_bits(vector(_mm256_madd_epi16(bits(weights), bits(x))));
        fn to_floats(sums: Avx2) -> Avx2 = sums.bits_to_float();
    }
}

/// Four products in each of sixteen lanes, in one instruction.
pub(super) struct Vnni;

impl Multiplier for Vnni {
    type Vector = Avx512;
    type Integer = i8;
    const RAISED: u8 = 128;
    const ROUNDING: Rounding = Rounding::new::<Avx512, i8, { Self::RAISED }, false>();

    #[inline(always)]
    fn enter<T>(body: impl FnOnce() -> T) -> T {
        // SAFETY: this type is only used at the AVX-512 level, and if the processor has VNNI.
        unsafe { byte_dot::enter(body) }
    }

    intrinsics! {
        fn add_products(sums: Avx512, weights: Avx512, x: Avx512) -> Avx512 = {
            let [sums, weights, x] = transmute::<[Avx512; 3], [__m512i; 3]>([sums, weights, x]);
            transmute::<__m512i, Avx512>(_mm512_dpbusd_epi32(sums, weights, x))
        };
        fn to_floats(sums: Avx512) -> Avx512 = sums.bits_to_float();
    }
}
