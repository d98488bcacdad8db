//! The instruction that adds four products of bytes to each lane of i32: AVX-512's VNNI, or `sdot`
//! on Arm. It is an extension of its [`Level`](super::Level), so kernels ask for it apart.

#[cfg(target_arch = "aarch64")]
use core::arch::aarch64::{int8x16_t, int32x4_t};

/// Whether this processor has it.
pub(crate) fn is_available() -> bool {
    #[cfg(all(target_arch = "x86_64", feature = "std"))]
    return std::is_x86_feature_detected!("avx512vnni");
    #[cfg(all(target_arch = "aarch64", feature = "std"))]
    return std::arch::is_aarch64_feature_detected!("dotprod");
    #[cfg(not(feature = "std"))]
    cfg!(any(target_feature = "avx512vnni", target_feature = "dotprod"))
}

/// Calls `body` with it enabled, and the rest of its level. The caller has found that level, and
/// that it [is available](is_available).
#[cfg_attr(
    target_arch = "x86_64",
    target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
)]
#[cfg_attr(target_arch = "aarch64", target_feature(enable = "dotprod"))]
pub(crate) fn enter<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// Both sides are signed. Its intrinsic is not yet stable.
#[cfg(target_arch = "aarch64")]
#[inline]
#[target_feature(enable = "dotprod")]
pub(crate) fn sdot(mut sums: int32x4_t, left: int8x16_t, right: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction is enabled, and touches only these registers.
    unsafe {
        core::arch::asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums, in(vreg) left, in(vreg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
