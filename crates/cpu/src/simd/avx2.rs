//! Eight lanes, on AVX2 with FMA and F16C.

use core::arch::x86_64::*;

use super::{Lanewise, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx2(__m256);

operators!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps,
    Div div _mm256_div_ps);

impl Avx2 {
    intrinsics! {
        fn bits(self) -> __m256i = _mm256_castps_si256(self.0);
        fn of_bits(bits: __m256i) -> Self = Self(_mm256_castsi256_ps(bits));

        // Transposes four rows within each half of the registers.
        fn transpose_halves(rows: &[Self]) -> [__m256; 4] = {
            let [a, b, c, d] = [rows[0].0, rows[1].0, rows[2].0, rows[3].0];
            let ab_low = _mm256_unpacklo_ps(a, b);
            let ab_high = _mm256_unpackhi_ps(a, b);
            let cd_low = _mm256_unpacklo_ps(c, d);
            let cd_high = _mm256_unpackhi_ps(c, d);
            [
                _mm256_shuffle_ps::<0b01_00_01_00>(ab_low, cd_low),
                _mm256_shuffle_ps::<0b11_10_11_10>(ab_low, cd_low),
                _mm256_shuffle_ps::<0b01_00_01_00>(ab_high, cd_high),
                _mm256_shuffle_ps::<0b11_10_11_10>(ab_high, cd_high),
            ]
        };
    }
}

impl Lanewise for Avx2 {
    type Mask = Self;

    intrinsics! {
        fn lt(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0));
        fn le(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0));
        fn eq(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0));
        fn select(mask: Self, a: Self, b: Self) -> Self = Self(_mm256_blendv_ps(b.0, a.0, mask.0));
        fn any(mask: Self) -> bool = _mm256_movemask_ps(mask.0) != 0;

        fn and(self, other: Self) -> Self = Self(_mm256_and_ps(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(_mm256_xor_ps(self.0, other.0));
        fn add_bits(self, b: Self) -> Self = Self::of_bits(_mm256_add_epi32(self.bits(), b.bits()));
        fn shift_left(self, by: u32) -> Self =
            Self::of_bits(_mm256_sllv_epi32(self.bits(), _mm256_set1_epi32(by as i32)));
    }
}

impl Vector for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const FUSED: bool = true;

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: this type is only used where its instructions exist; see `Vector`.
        unsafe { enabled(body) }
    }

    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        fn mul_add(self, by: Self, term: Self) -> Self = Self(_mm256_fmadd_ps(self.0, by.0, term.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));

        fn is_nan(self) -> Self = Self(_mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0));

        fn shift_right(self, by: u32) -> Self =
            Self::of_bits(_mm256_srav_epi32(self.bits(), _mm256_set1_epi32(by as i32)));
        fn bits_to_float(self) -> Self = Self(_mm256_cvtepi32_ps(self.bits()));

        fn permute(self, lanes: Self) -> Self = Self(_mm256_permutevar8x32_ps(self.0, lanes.bits()));
        fn fold(self, join: impl Fn(Self, Self) -> Self) -> f32 = {
            let x = join(self, Self(_mm256_permute2f128_ps::<1>(self.0, self.0)));
            let x = join(x, Self(_mm256_permute_ps::<0b01_00_11_10>(x.0)));
            _mm256_cvtss_f32(join(x, Self(_mm256_permute_ps::<0b10_11_00_01>(x.0))).0)
        };
        fn transpose(rows: &mut [Self]) -> () = {
            let top = Self::transpose_halves(rows);
            let bottom = Self::transpose_halves(&rows[4..]);
            for row in 0..4 {
                rows[row] = Self(_mm256_permute2f128_ps::<0x20>(top[row], bottom[row]));
                rows[row + 4] = Self(_mm256_permute2f128_ps::<0x31>(top[row], bottom[row]));
            }
        };
    }

    intrinsics! { unsafe
        fn load_first(from: *const f32, count: usize) -> Self =
            Self(_mm256_maskload_ps(from, Self::first(count).bits()));
        fn store_first(self, to: *mut f32, count: usize) -> () =
            _mm256_maskstore_ps(to, Self::first(count).bits(), self.0);
        fn load_f16(from: *const u16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        fn store_f16(self, to: *mut u16) -> () =
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        fn load_upper(from: *const u16) -> Self =
            Self::of_bits(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))).shift_left(16);
        fn store_upper(self, to: *mut u16) -> () = {
            let words = self.shift_right(16).bits();
            let low = _mm256_castsi256_si128(words);
            let high = _mm256_extracti128_si256::<1>(words);
            _mm_storeu_si128(to.cast(), _mm_packs_epi32(low, high));
        };
    }
}
