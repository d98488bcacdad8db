//! One register of f64, on each processor that has a fused multiply-add.

use crate::simd::{Lanewise, Vector};

/// Half as many f64 as a [`Vector`] has f32. As there, the methods are safe because only
/// [`with_doubles!`] names the types.
pub(crate) trait Register: Lanewise {
    type Vector: Vector;

    fn splat(value: f64) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// `self * factor + term`, rounded once.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    fn sqrt(self) -> Self;
    /// To nearest, ties to even.
    fn round(self) -> Self;
    fn floor(self) -> Self;
    /// Takes each lane's bits as an unsigned integer.
    fn shift_right(self, by: u32) -> Self;
}

/// Evaluates an expression that gives an `Option`, with a name standing for a level's [`Register`].
/// It is `None` for a level that has none.
macro_rules! with_doubles {
    ($level:expr, $name:ident => $body:expr) => {
        match $level.isa() {
            $crate::simd::Isa::Portable => None,
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            $crate::simd::Isa::Neon => {
                type $name = core::arch::aarch64::float64x2_t;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2 => {
                type $name = core::arch::x86_64::__m256d;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512 => {
                type $name = core::arch::x86_64::__m512d;
                $body
            }
        }
    };
}
pub(crate) use with_doubles;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use core::arch::x86_64::*;

    use super::Register;
    use crate::simd::avx2::Avx2;
    use crate::simd::avx512::Avx512;
    use crate::simd::{Lanewise, intrinsics};

    const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
    const DOWN: i32 = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;

    impl Lanewise for __m512d {
        type Mask = __mmask8;

        intrinsics! {
            fn lt(self, other: Self) -> u8 = _mm512_cmp_pd_mask::<_CMP_LT_OQ>(self, other);
            fn le(self, other: Self) -> u8 = _mm512_cmp_pd_mask::<_CMP_LE_OQ>(self, other);
            fn eq(self, other: Self) -> u8 = _mm512_cmp_pd_mask::<_CMP_EQ_OQ>(self, other);
            fn select(mask: u8, a: Self, b: Self) -> Self = _mm512_mask_blend_pd(mask, b, a);
            fn any(mask: u8) -> bool = mask != 0;

            fn and(self, other: Self) -> Self = _mm512_and_pd(self, other);
            fn xor(self, other: Self) -> Self = _mm512_xor_pd(self, other);
            fn add_bits(self, other: Self) -> Self = _mm512_castsi512_pd(
                _mm512_add_epi64(_mm512_castpd_si512(self), _mm512_castpd_si512(other)));
            fn shift_left(self, by: u32) -> Self = _mm512_castsi512_pd(
                _mm512_sllv_epi64(_mm512_castpd_si512(self), _mm512_set1_epi64(by.into())));
        }
    }

    impl Register for __m512d {
        type Vector = Avx512;

        intrinsics! {
            fn splat(value: f64) -> Self = _mm512_set1_pd(value);
            fn add(self, other: Self) -> Self = _mm512_add_pd(self, other);
            fn sub(self, other: Self) -> Self = _mm512_sub_pd(self, other);
            fn mul(self, other: Self) -> Self = _mm512_mul_pd(self, other);
            fn div(self, other: Self) -> Self = _mm512_div_pd(self, other);
            fn mul_add(self, by: Self, term: Self) -> Self = _mm512_fmadd_pd(self, by, term);
            fn sqrt(self) -> Self = _mm512_sqrt_pd(self);
            fn round(self) -> Self = _mm512_roundscale_pd::<NEAREST>(self);
            fn floor(self) -> Self = _mm512_roundscale_pd::<DOWN>(self);

            fn shift_right(self, by: u32) -> Self = _mm512_castsi512_pd(
                _mm512_srlv_epi64(_mm512_castpd_si512(self), _mm512_set1_epi64(by.into())));
        }
    }

    impl Lanewise for __m256d {
        type Mask = Self;

        intrinsics! {
            fn lt(self, other: Self) -> Self = _mm256_cmp_pd::<_CMP_LT_OQ>(self, other);
            fn le(self, other: Self) -> Self = _mm256_cmp_pd::<_CMP_LE_OQ>(self, other);
            fn eq(self, other: Self) -> Self = _mm256_cmp_pd::<_CMP_EQ_OQ>(self, other);
            fn select(mask: Self, a: Self, b: Self) -> Self = _mm256_blendv_pd(b, a, mask);
            fn any(mask: Self) -> bool = _mm256_movemask_pd(mask) != 0;

            fn and(self, other: Self) -> Self = _mm256_and_pd(self, other);
            fn xor(self, other: Self) -> Self = _mm256_xor_pd(self, other);
            fn add_bits(self, other: Self) -> Self = _mm256_castsi256_pd(
                _mm256_add_epi64(_mm256_castpd_si256(self), _mm256_castpd_si256(other)));
            fn shift_left(self, by: u32) -> Self = _mm256_castsi256_pd(
                _mm256_sllv_epi64(_mm256_castpd_si256(self), _mm256_set1_epi64x(by.into())));
        }
    }

    impl Register for __m256d {
        type Vector = Avx2;

        intrinsics! {
            fn splat(value: f64) -> Self = _mm256_set1_pd(value);
            fn add(self, other: Self) -> Self = _mm256_add_pd(self, other);
            fn sub(self, other: Self) -> Self = _mm256_sub_pd(self, other);
            fn mul(self, other: Self) -> Self = _mm256_mul_pd(self, other);
            fn div(self, other: Self) -> Self = _mm256_div_pd(self, other);
            fn mul_add(self, by: Self, term: Self) -> Self = _mm256_fmadd_pd(self, by, term);
            fn sqrt(self) -> Self = _mm256_sqrt_pd(self);
            fn round(self) -> Self = _mm256_round_pd::<NEAREST>(self);
            fn floor(self) -> Self = _mm256_round_pd::<DOWN>(self);

            fn shift_right(self, by: u32) -> Self = _mm256_castsi256_pd(
                _mm256_srlv_epi64(_mm256_castpd_si256(self), _mm256_set1_epi64x(by.into())));
        }
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod arm {
    use core::arch::aarch64::*;

    use super::Register;
    use crate::simd::neon::Neon;
    use crate::simd::{Lanewise, intrinsics};

    impl Lanewise for float64x2_t {
        type Mask = uint64x2_t;

        intrinsics! {
            fn lt(self, other: Self) -> uint64x2_t = vcltq_f64(self, other);
            fn le(self, other: Self) -> uint64x2_t = vcleq_f64(self, other);
            fn eq(self, other: Self) -> uint64x2_t = vceqq_f64(self, other);
            fn select(mask: uint64x2_t, a: Self, b: Self) -> Self = vbslq_f64(mask, a, b);
            fn any(mask: uint64x2_t) -> bool = vmaxvq_u32(vreinterpretq_u32_u64(mask)) != 0;

            fn and(self, other: Self) -> Self = vreinterpretq_f64_u64(
                vandq_u64(vreinterpretq_u64_f64(self), vreinterpretq_u64_f64(other)));
            fn xor(self, other: Self) -> Self = vreinterpretq_f64_u64(
                veorq_u64(vreinterpretq_u64_f64(self), vreinterpretq_u64_f64(other)));
            fn add_bits(self, other: Self) -> Self = vreinterpretq_f64_u64(
                vaddq_u64(vreinterpretq_u64_f64(self), vreinterpretq_u64_f64(other)));
            fn shift_left(self, by: u32) -> Self = vreinterpretq_f64_u64(
                vshlq_u64(vreinterpretq_u64_f64(self), vdupq_n_s64(by.into())));
        }
    }

    impl Register for float64x2_t {
        type Vector = Neon;

        intrinsics! {
            fn splat(value: f64) -> Self = vdupq_n_f64(value);
            fn add(self, other: Self) -> Self = vaddq_f64(self, other);
            fn sub(self, other: Self) -> Self = vsubq_f64(self, other);
            fn mul(self, other: Self) -> Self = vmulq_f64(self, other);
            fn div(self, other: Self) -> Self = vdivq_f64(self, other);
            fn mul_add(self, by: Self, term: Self) -> Self = vfmaq_f64(term, self, by);
            fn sqrt(self) -> Self = vsqrtq_f64(self);
            fn round(self) -> Self = vrndnq_f64(self);
            fn floor(self) -> Self = vrndmq_f64(self);

            fn shift_right(self, by: u32) -> Self = vreinterpretq_f64_u64(
                vshlq_u64(vreinterpretq_u64_f64(self), vdupq_n_s64(-i64::from(by))));
        }
    }
}
