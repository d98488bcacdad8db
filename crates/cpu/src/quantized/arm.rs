//! NEON with the dot-product extension, which most 64-bit Arm processors since 2018 have.

use core::arch::aarch64::*;
use core::arch::asm;
use core::mem::transmute;

use super::blocks::Run;
use super::panels::Multiplier;
use super::rounded::Rounding;
use crate::simd::neon::Neon;
use crate::simd::{Vector, byte_dot, intrinsics};

intrinsics! {
    fn sdot(sums: Neon, left: uint8x16_t, right: uint8x16_t) -> Neon = {
        let sums = transmute::<Neon, int32x4_t>(sums);
        let sums = byte_dot::sdot(sums, vreinterpretq_s8_u8(left), vreinterpretq_s8_u8(right));
        transmute::<int32x4_t, Neon>(sums)
    };
}

/// A run in two registers.
#[derive(Clone, Copy)]
pub(super) struct Halves([uint8x16_t; 2]);

impl Run for Halves {
    type Vector = Neon;

    #[inline(always)]
    fn enter<T>(body: impl FnOnce() -> T) -> T {
        // SAFETY: this type is only used if the processor has the extension.
        unsafe { byte_dot::enter(body) }
    }

    intrinsics! {
        fn field(self, from: usize, bits: usize, to: usize) -> Self = {
            let by = vdupq_n_s8(to as i8 - from as i8);
            let mask = vdupq_n_u8(((1 << bits) - 1) << to);
            Self(self.0.map(|half| vandq_u8(vshlq_u8(half, by), mask)))
        };
        fn or(self, other: Self) -> Self = Self([0, 1].map(|i| vorrq_u8(self.0[i], other.0[i])));
        fn look_up(self, table: [u8; 16]) -> Self =
            Self(self.0.map(|half| vqtbl1q_u8(vld1q_u8(table.as_ptr()), half)));
        fn products(self, _signed: bool, x: Self) -> Neon =
            sdot(sdot(Neon::zero(), self.0[0], x.0[0]), self.0[1], x.0[1]).bits_to_float();
        fn add_halves(self, x: Self, scales: [f32; 2], total: Neon) -> Neon = {
            let low = sdot(Neon::zero(), self.0[0], x.0[0]).bits_to_float();
            let high = sdot(Neon::zero(), self.0[1], x.0[1]).bits_to_float();
            high.mul_add(Neon::splat(scales[1]), low.mul_add(Neon::splat(scales[0]), total))
        };
    }

    intrinsics! { unsafe
        fn load(from: *const u8) -> Self = Self([vld1q_u8(from), vld1q_u8(from.add(16))]);
        fn nibbles(from: *const u8) -> Self =
            Self([vandq_u8(vld1q_u8(from), vdupq_n_u8(15)), vshrq_n_u8::<4>(vld1q_u8(from))]);
        fn with_fifth_bits(self, from: *const u8) -> Self = {
            let own = vreinterpretq_u8_u64(vdupq_n_u64(0x8040_2010_0804_0201));
            let bytes = |at: usize| vcombine_u8(vld1_dup_u8(from.add(at)), vld1_dup_u8(from.add(at + 1)));
            self.or(Self([0, 2].map(|at| vtstq_u8(bytes(at), own))).field(4, 1, 4))
        };
        fn store(self, zero: u8, to: *mut i8) -> () = {
            vst1q_u8(to.cast(), vsubq_u8(self.0[0], vdupq_n_u8(zero)));
            vst1q_u8(to.add(16).cast(), vsubq_u8(self.0[1], vdupq_n_u8(zero)));
        };
        fn half(from: *const u8) -> Neon = {
            let floats: float32x4_t;
            let halves = vdup_n_u16(u16::from_le_bytes(from.cast::<[u8; 2]>().read()));
            asm!(
                "fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves,
                options(pure, nomem, nostack, preserves_flags),
            );
            transmute::<float32x4_t, Neon>(floats)
        };
    }
}

/// Four products in each of four lanes, in one instruction.
pub(super) struct Dotprod;

impl Multiplier for Dotprod {
    type Vector = Neon;
    type Integer = i8;
    const ROUNDING: Rounding = Rounding::new::<Neon, i8, 0, false>();

    #[inline(always)]
    fn enter<T>(body: impl FnOnce() -> T) -> T {
        Halves::enter(body)
    }

    intrinsics! {
        fn add_products(sums: Neon, weights: Neon, x: Neon) -> Neon = {
            let [weights, x] = transmute::<[Neon; 2], [uint8x16_t; 2]>([weights, x]);
            sdot(sums, weights, x)
        };
        fn to_floats(sums: Neon) -> Neon = sums.bits_to_float();
    }
}
