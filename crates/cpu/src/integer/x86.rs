//! AVX2, and AVX-512's VNNI.

use core::arch::x86_64::*;

use super::tile::{Dot, STEP};
use crate::simd::avx2::Avx2;
use crate::simd::{Vector, byte_dot, intrinsics};

/// Widens the even bytes and the odd ones to 16 bits. AVX2's product of bytes would be quicker, but
/// it saturates each sum of two.
pub(super) struct Words;

impl Dot for Words {
    type Lanes = __m256i;
    type Inputs = [__m256i; 2];
    type Weights = [__m256i; 2];
    const ROWS: usize = 4;
    const VECTORS: usize = 2;

    #[inline(always)]
    fn enter<T>(body: impl FnOnce() -> T) -> T {
        Avx2::enter(body)
    }

    intrinsics! {
        fn inputs(bytes: [u8; STEP]) -> Self::Inputs = {
            let all = _mm256_set1_epi32(i32::from_le_bytes(bytes));
            [_mm256_and_si256(all, _mm256_set1_epi16(0xff)), _mm256_srli_epi16::<8>(all)]
        };
        fn weights(lanes: __m256i) -> Self::Weights =
            [_mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(lanes)), _mm256_srai_epi16::<8>(lanes)];
        fn add(sums: __m256i, inputs: Self::Inputs, weights: Self::Weights) -> __m256i = {
            let even = _mm256_add_epi32(sums, _mm256_madd_epi16(inputs[0], weights[0]));
            _mm256_add_epi32(even, _mm256_madd_epi16(inputs[1], weights[1]))
        };
    }
}

/// One instruction for each step.
pub(super) struct Vnni;

impl Dot for Vnni {
    type Lanes = __m512i;
    type Inputs = __m512i;
    type Weights = __m512i;
    const ROWS: usize = 6;
    const VECTORS: usize = 4;

    #[inline(always)]
    fn enter<T>(body: impl FnOnce() -> T) -> T {
        // SAFETY: this type is only used at the AVX-512 level, and if the processor has VNNI.
        unsafe { byte_dot::enter(body) }
    }

    intrinsics! {
        fn inputs(bytes: [u8; STEP]) -> __m512i = _mm512_set1_epi32(i32::from_le_bytes(bytes));
        fn weights(lanes: __m512i) -> __m512i = lanes;
        fn add(sums: __m512i, inputs: __m512i, weights: __m512i) -> __m512i =
            _mm512_dpbusd_epi32(sums, inputs, weights);
    }
}
