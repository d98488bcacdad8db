//! NEON, with the dot-product extension and without.

use core::arch::aarch64::*;

use super::tile::{Dot, STEP};
use crate::simd::{byte_dot, intrinsics};

/// Both sides of these instructions are signed, so flipping its top bit takes 128 off each input.
#[inline(always)]
fn lowered(bytes: [u8; STEP]) -> int8x16_t {
    // SAFETY: this module is only built with NEON.
    unsafe {
        let all = vreinterpretq_s8_u32(vdupq_n_u32(u32::from_le_bytes(bytes)));
        veorq_s8(all, vdupq_n_s8(i8::MIN))
    }
}

/// One instruction for each step.
pub(super) struct Dotprod;

impl Dot for Dotprod {
    type Lanes = int32x4_t;
    type Inputs = int8x16_t;
    type Weights = int8x16_t;
    const ROWS: usize = 6;
    const VECTORS: usize = 4;
    const LOWERED: u8 = 128;

    #[inline(always)]
    fn enter<T>(body: impl FnOnce() -> T) -> T {
        // SAFETY: this type is only used if the processor has the extension.
        unsafe { byte_dot::enter(body) }
    }

    intrinsics! {
        fn inputs(bytes: [u8; STEP]) -> int8x16_t = lowered(bytes);
        fn weights(lanes: int32x4_t) -> int8x16_t = vreinterpretq_s8_s32(lanes);
        fn add(sums: int32x4_t, inputs: int8x16_t, weights: int8x16_t) -> int32x4_t =
            byte_dot::sdot(sums, inputs, weights);
    }
}

/// Multiplies into 16 bits, and adds neighbours twice. Even two products could overflow 16 bits.
pub(super) struct Widening;

impl Dot for Widening {
    type Lanes = int32x4_t;
    type Inputs = int8x16_t;
    type Weights = int8x16_t;
    const ROWS: usize = 4;
    const VECTORS: usize = 4;
    const LOWERED: u8 = 128;

    intrinsics! {
        fn inputs(bytes: [u8; STEP]) -> int8x16_t = lowered(bytes);
        fn weights(lanes: int32x4_t) -> int8x16_t = vreinterpretq_s8_s32(lanes);
        fn add(sums: int32x4_t, inputs: int8x16_t, weights: int8x16_t) -> int32x4_t = {
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(inputs), vget_low_s8(weights)));
            let high = vpaddlq_s16(vmull_high_s8(inputs, weights));
            vaddq_s32(sums, vpaddq_s32(low, high))
        };
    }
}
