//! Four lanes, on the NEON that every 64-bit Arm processor has.

use core::arch::aarch64::*;

use super::{Lanewise, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Neon(float32x4_t);

operators!(Neon: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl Neon {
    intrinsics! {
        fn bits(self) -> int32x4_t = vreinterpretq_s32_f32(self.0);
        fn of_bits(bits: int32x4_t) -> Self = Self(vreinterpretq_f32_s32(bits));
    }
}

impl Lanewise for Neon {
    type Mask = uint32x4_t;

    intrinsics! {
        fn lt(self, other: Self) -> uint32x4_t = vcltq_f32(self.0, other.0);
        fn le(self, other: Self) -> uint32x4_t = vcleq_f32(self.0, other.0);
        fn eq(self, other: Self) -> uint32x4_t = vceqq_f32(self.0, other.0);
        fn select(mask: uint32x4_t, a: Self, b: Self) -> Self = Self(vbslq_f32(mask, a.0, b.0));
        fn any(mask: uint32x4_t) -> bool = vmaxvq_u32(mask) != 0;

        fn and(self, other: Self) -> Self = Self::of_bits(vandq_s32(self.bits(), other.bits()));
        fn xor(self, other: Self) -> Self = Self::of_bits(veorq_s32(self.bits(), other.bits()));
        fn add_bits(self, other: Self) -> Self = Self::of_bits(vaddq_s32(self.bits(), other.bits()));
        fn shift_left(self, by: u32) -> Self =
            Self::of_bits(vshlq_s32(self.bits(), vdupq_n_s32(by as i32)));
    }
}

impl Vector for Neon {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    const FUSED: bool = true;

    intrinsics! {
        fn splat(value: f32) -> Self = Self(vdupq_n_f32(value));
        fn mul_add(self, by: Self, term: Self) -> Self = Self(vfmaq_f32(term.0, self.0, by.0));
        fn max(self, other: Self) -> Self = Self(vmaxq_f32(self.0, other.0));
        fn min(self, other: Self) -> Self = Self(vminq_f32(self.0, other.0));
        fn sqrt(self) -> Self = Self(vsqrtq_f32(self.0));

        fn is_nan(self) -> uint32x4_t = vmvnq_u32(self.eq(self));

        fn shift_right(self, by: u32) -> Self =
            Self::of_bits(vshlq_s32(self.bits(), vdupq_n_s32(-(by as i32))));
        fn bits_to_float(self) -> Self = Self(vcvtq_f32_s32(self.bits()));

        fn permute(self, lanes: Self) -> Self = {
            // The table holds bytes: lane `n` has those from `4 * n`.
            let bytes = vreinterpretq_u8_s32(vmlaq_n_s32(vdupq_n_s32(0x0302_0100), lanes.bits(), 0x0404_0404));
            Self(vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(self.0), bytes)))
        };
        fn fold(self, join: impl Fn(Self, Self) -> Self) -> f32 = {
            let x = join(self, Self(vextq_f32::<2>(self.0, self.0)));
            vgetq_lane_f32::<0>(join(x, Self(vrev64q_f32(x.0))).0)
        };
        fn transpose(rows: &mut [Self]) -> () = {
            let even = vzipq_f32(rows[0].0, rows[2].0);
            let odd = vzipq_f32(rows[1].0, rows[3].0);
            let low = vzipq_f32(even.0, odd.0);
            let high = vzipq_f32(even.1, odd.1);
            rows[..4].copy_from_slice(&[Self(low.0), Self(low.1), Self(high.0), Self(high.1)]);
        };
    }

    intrinsics! { unsafe
        fn load_upper(from: *const u16) -> Self =
            Self::of_bits(vshll_n_s16::<16>(vld1_s16(from.cast())));
        fn store_upper(self, to: *mut u16) -> () =
            vst1_s16(to.cast(), vshrn_n_s32::<16>(self.bits()));
    }
}
