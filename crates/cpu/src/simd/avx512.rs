//! Sixteen lanes, on the AVX-512 that every processor since Skylake-X has: F, BW, DQ and VL.

use core::arch::x86_64::*;

use super::{Lanewise, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx512(__m512);

operators!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps,
    Div div _mm512_div_ps);

impl Avx512 {
    intrinsics! {
        fn bits(self) -> __m512i = _mm512_castps_si512(self.0);
        fn of_bits(bits: __m512i) -> Self = Self(_mm512_castsi512_ps(bits));
    }

    /// Swaps the blocks off the diagonal, in each square of `2 * BLOCK` rows and lanes.
    #[inline(always)]
    fn swap_blocks<const BLOCK: usize>(rows: &mut [Self]) {
        for pair in 0..8 {
            let row = pair / BLOCK * 2 * BLOCK + pair % BLOCK;
            [rows[row], rows[row + BLOCK]] = rows[row].swapped::<BLOCK>(rows[row + BLOCK]);
        }
    }

    /// One stage of a transposition that joins what it swaps, and so leaves `BLOCK` rows of twice
    /// as many.
    #[inline(always)]
    fn fold_blocks<const BLOCK: usize>(rows: &mut [Self], join: &impl Fn(Self, Self) -> Self) {
        for row in 0..BLOCK {
            let [upper, lower] = rows[row].swapped::<BLOCK>(rows[row + BLOCK]);
            rows[row] = join(upper, lower);
        }
    }

    /// The two, with the odd blocks of lanes in this one swapped for the even ones in the other.
    #[inline(always)]
    fn swapped<const BLOCK: usize>(self, other: Self) -> [Self; 2] {
        let picks = const {
            let (mut picks, mut lane) = ([[0i32; 16]; 2], 0);
            while lane < 16 {
                let source = if lane & BLOCK == 0 { lane } else { 16 + lane - BLOCK };
                (picks[0][lane], picks[1][lane]) = (source as i32, (source + BLOCK) as i32);
                lane += 1;
            }
            picks
        };
        // SAFETY: the instructions exist (see `Vector`), and sixteen i32 are a register.
        unsafe {
            let [upper, lower] = core::mem::transmute::<[[i32; 16]; 2], [__m512i; 2]>(picks);
            [
                Self(_mm512_permutex2var_ps(self.0, upper, other.0)),
                Self(_mm512_permutex2var_ps(self.0, lower, other.0)),
            ]
        }
    }
}

impl Lanewise for Avx512 {
    type Mask = __mmask16;

    intrinsics! {
        fn lt(self, other: Self) -> u16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn le(self, other: Self) -> u16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn eq(self, other: Self) -> u16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: u16, a: Self, b: Self) -> Self = Self(_mm512_mask_blend_ps(mask, b.0, a.0));
        fn any(mask: u16) -> bool = mask != 0;

        fn and(self, other: Self) -> Self = Self(_mm512_and_ps(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(_mm512_xor_ps(self.0, other.0));
        fn add_bits(self, b: Self) -> Self = Self::of_bits(_mm512_add_epi32(self.bits(), b.bits()));
        fn shift_left(self, by: u32) -> Self =
            Self::of_bits(_mm512_sllv_epi32(self.bits(), _mm512_set1_epi32(by as i32)));
    }
}

impl Vector for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const FUSED: bool = true;

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: this type is only used where its instructions exist; see `Vector`.
        unsafe { enabled(body) }
    }

    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        fn mul_add(self, by: Self, term: Self) -> Self = Self(_mm512_fmadd_ps(self.0, by.0, term.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_ps(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn scale(self, power: Self) -> Self = Self(_mm512_scalef_ps(self.0, power.0));

        fn is_nan(self) -> u16 = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0);
        fn first(count: usize) -> u16 = ((1u32 << count) - 1) as u16;

        fn shift_right(self, by: u32) -> Self =
            Self::of_bits(_mm512_srav_epi32(self.bits(), _mm512_set1_epi32(by as i32)));
        fn bits_to_float(self) -> Self = Self(_mm512_cvtepi32_ps(self.bits()));

        fn permute(self, lanes: Self) -> Self = Self(_mm512_permutexvar_ps(lanes.bits(), self.0));
        fn fold(self, join: impl Fn(Self, Self) -> Self) -> f32 = {
            let x = join(self, Self(_mm512_shuffle_f32x4::<0b01_00_11_10>(self.0, self.0)));
            let x = join(x, Self(_mm512_shuffle_f32x4::<0b10_11_00_01>(x.0, x.0)));
            let x = join(x, Self(_mm512_permute_ps::<0b01_00_11_10>(x.0)));
            _mm512_cvtss_f32(join(x, Self(_mm512_permute_ps::<0b10_11_00_01>(x.0))).0)
        };
    }

    #[inline(always)]
    fn transpose(rows: &mut [Self]) {
        Self::swap_blocks::<1>(rows);
        Self::swap_blocks::<2>(rows);
        Self::swap_blocks::<4>(rows);
        Self::swap_blocks::<8>(rows);
    }

    #[inline(always)]
    fn fold_each(rows: &mut [Self; 16], join: impl Fn(Self, Self) -> Self) -> Self {
        Self::fold_blocks::<8>(rows, &join);
        Self::fold_blocks::<4>(rows, &join);
        Self::fold_blocks::<2>(rows, &join);
        Self::fold_blocks::<1>(rows, &join);
        rows[0]
    }

    intrinsics! { unsafe
        fn load_first(from: *const f32, count: usize) -> Self =
            Self(_mm512_maskz_loadu_ps(Self::first(count), from));
        fn store_first(self, to: *mut f32, count: usize) -> () =
            _mm512_mask_storeu_ps(to, Self::first(count), self.0);
        fn load_f16(from: *const u16) -> Self = Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        fn store_f16(self, to: *mut u16) -> () =
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        fn load_upper(from: *const u16) -> Self =
            Self::of_bits(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))).shift_left(16);
        fn store_upper(self, to: *mut u16) -> () =
            _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(self.shift_right(16).bits()));
        fn load_upper_first(from: *const u16, count: usize) -> Self = {
            let words = _mm256_maskz_loadu_epi16(Self::first(count), from.cast());
            Self::of_bits(_mm512_cvtepu16_epi32(words)).shift_left(16)
        };
        fn store_upper_first(self, to: *mut u16, count: usize) -> () = {
            let words = _mm512_cvtepi32_epi16(self.shift_right(16).bits());
            _mm256_mask_storeu_epi16(to.cast(), Self::first(count), words);
        };
    }
}
