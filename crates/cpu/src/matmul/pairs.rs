//! Products of bf16 on the instructions that multiply two terms in each lane and add both to an
//! f32: `vdpbf16ps` and Arm's `bfdot`. Both take subnormal terms and sums as zero.

#![cfg_attr(
    not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon"))),
    allow(dead_code, unused_imports, reason = "other targets have no such instruction")
)]

use half::bf16;
use rushlight_kernel::DType;

use super::copy::{
    self, Load, by_rows, by_squares, has_long_rows, is_worth_transposing, one_by_one,
};
use super::register::MultiplyAdd;
use super::{Matrix, Microkernels, Operand, Terms};
use crate::simd::{Float, Isa, Level, Vector, round_to_upper, vectorized};

/// Two terms of a sum. It may lie wherever a bf16 does.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Pair([bf16; 2]);

impl Operand for Pair {
    const TERM: DType = DType::BF16;
    const TERMS: usize = 2;
}

impl Pair {
    /// The kernels for factors of `dtype`, if that is bf16 and the processor has the instruction.
    pub fn kernels(level: Level, dtype: DType) -> Option<&'static Microkernels<Self, f32>> {
        if dtype != DType::BF16 {
            return None;
        }
        match level.isa() {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 if x86::is_present() => Some(&const { kernels::<x86::Dpbf16>() }),
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            Isa::Neon if arm::is_present() => Some(&const { kernels::<arm::Bfdot>() }),
            _ => None,
        }
    }
}

/// An instruction that multiplies pairs. It is only named where the processor has it.
trait DotProduct {
    type Vector: Vector;

    fn enter<R>(body: impl FnOnce() -> R) -> R;
    fn dot(sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
}

const fn kernels<D: DotProduct>() -> Microkernels<Pair, f32> {
    Microkernels::wide::<OnPairs<D>>(copy_pairs::<D::Vector>, copy::floats::<D::Vector>)
}

struct OnPairs<D>(D);

impl<D: DotProduct> MultiplyAdd for OnPairs<D> {
    type Operand = Pair;
    type Register = D::Vector;

    #[inline(always)]
    fn with_instruction<R>(body: impl FnOnce() -> R) -> R {
        D::enter(body)
    }
    #[inline(always)]
    unsafe fn broadcast(from: *const Pair) -> D::Vector {
        // SAFETY: the caller vouches for the pair.
        D::Vector::from_bits(unsafe { from.cast::<u32>().read_unaligned() })
    }
    #[inline(always)]
    unsafe fn operands(from: *const Pair) -> D::Vector {
        // SAFETY: the caller vouches for a pair in each lane.
        unsafe { D::Vector::load(from.cast()) }
    }
    #[inline(always)]
    fn multiply_add(sums: D::Vector, a: D::Vector, b: D::Vector) -> D::Vector {
        D::dot(sums, a, b)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use core::arch::x86_64::{__m512, __m512bh, _mm512_dpbf16_ps};
    use core::mem::transmute;

    use crate::simd::avx512::Avx512;

    pub fn is_present() -> bool {
        #[cfg(feature = "std")]
        return std::is_x86_feature_detected!("avx512bf16");
        #[cfg(not(feature = "std"))]
        cfg!(target_feature = "avx512bf16")
    }

    pub struct Dpbf16;

    impl super::DotProduct for Dpbf16 {
        type Vector = Avx512;

        #[inline(always)]
        fn enter<R>(body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
            fn enabled<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: this type is only used where its instructions exist.
            unsafe { enabled(body) }
        }

        #[inline(always)]
        fn dot(sums: Avx512, a: Avx512, b: Avx512) -> Avx512 {
            // SAFETY: as above; and each of these types is any bits of one register.
            unsafe {
                let sums = transmute::<Avx512, __m512>(sums);
                let a = transmute::<Avx512, __m512bh>(a);
                let b = transmute::<Avx512, __m512bh>(b);
                transmute::<__m512, Avx512>(_mm512_dpbf16_ps(sums, a, b))
            }
        }
    }
}

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod arm {
    use core::arch::aarch64::float32x4_t;
    use core::mem::transmute;

    use crate::simd::neon::Neon;

    pub fn is_present() -> bool {
        #[cfg(feature = "std")]
        return std::arch::is_aarch64_feature_detected!("bf16");
        #[cfg(not(feature = "std"))]
        cfg!(target_feature = "bf16")
    }

    /// Stable Rust has no intrinsic for it.
    #[inline]
    #[target_feature(enable = "neon,bf16")]
    fn bfdot(mut sums: float32x4_t, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: the instruction is enabled, and touches only these registers.
        unsafe {
            core::arch::asm!(
                "bfdot {sums:v}.4s, {a:v}.8h, {b:v}.8h",
                sums = inout(vreg) sums,
                a = in(vreg) a,
                b = in(vreg) b,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    pub struct Bfdot;

    impl super::DotProduct for Bfdot {
        type Vector = Neon;

        #[inline(always)]
        fn enter<R>(body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "neon,bf16")]
            fn enabled<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // SAFETY: this type is only used where its instructions exist.
            unsafe { enabled(body) }
        }

        #[inline(always)]
        fn dot(sums: Neon, a: Neon, b: Neon) -> Neon {
            // SAFETY: as above; and `Neon` is a `float32x4_t`.
            unsafe {
                let [sums, a, b] = transmute::<[Neon; 3], [float32x4_t; 3]>([sums, a, b]);
                transmute::<float32x4_t, Neon>(bfdot(sums, a, b))
            }
        }
    }
}

/// What pairs are packed from: bf16 itself, or the f32 that attention has computed.
trait Term: Float {
    const IS_BF16: bool;
    fn rounded(self) -> bf16;
}

impl Term for bf16 {
    const IS_BF16: bool = true;
    #[inline(always)]
    fn rounded(self) -> bf16 {
        self
    }
}

impl Term for f32 {
    const IS_BF16: bool = false;
    #[inline(always)]
    fn rounded(self) -> bf16 {
        bf16::from_f32(self)
    }
}

/// The [`CopyFn`](copy::CopyFn) to pairs.
unsafe fn copy_pairs<V: Vector>(source: &Terms, to: *mut Pair, pitch: isize) {
    // SAFETY: the caller makes the promises of `CopyFn`.
    unsafe {
        match source.first.dtype {
            DType::BF16 => copy_from::<V, bf16>(source, to, pitch),
            DType::F32 => copy_from::<V, f32>(source, to, pitch),
            dtype => unreachable!("{dtype} is not multiplied in pairs"),
        }
    }
}

unsafe fn copy_from<V: Vector, F: Term>(source: &Terms, to: *mut Pair, pitch: isize) {
    let Terms { first, second } = *source;
    let [down, across] = first.strides;
    // The two terms of each pair are adjacent, and so are the pairs.
    let rows_are_pairs = second == Some(1) && across == 2;
    let columns_are_pairs = second == Some(1) && down == 2;
    let is_long = has_long_rows(&first, pitch);
    let can_transpose = is_worth_transposing(&first);
    // SAFETY: the caller makes the promises of `CopyFn`, and a pair is as large as an f32.
    vectorized!(V, unsafe {
        if rows_are_pairs && is_long && F::IS_BF16 {
            by_rows::<V, F>(&first, AdjacentPairs, to.cast(), pitch);
        } else if rows_are_pairs && is_long {
            round_rows::<V, F>(&first, to, pitch);
        } else if across == 1 && is_long {
            by_rows::<V, F>(&first, Interleave { second }, to.cast(), pitch);
        } else if columns_are_pairs && can_transpose && F::IS_BF16 {
            by_squares::<V, F>(&first, AdjacentPairs, to.cast(), pitch);
        } else if down == 1 && can_transpose {
            by_squares::<V, F>(&first, Interleave { second }, to.cast(), pitch);
        } else if let Some(apart) = second {
            let pair = |at: *const F| Pair([(*at).rounded(), (*at.offset(apart)).rounded()]);
            one_by_one(&first, to, pitch, pair);
        } else {
            one_by_one(&first, to, pitch, |at: *const F| Pair([(*at).rounded(), bf16::ZERO]));
        }
    })
}

/// Rounds terms that are in the order of their pairs already.
///
/// # Safety
/// As [`CopyFn`](copy::CopyFn), where each element of `first` is followed by its second term.
#[inline(always)]
unsafe fn round_rows<V: Vector, F: Term>(first: &Matrix, to: *mut Pair, pitch: isize) {
    let terms = Pair::TERMS * first.shape[1];
    for row in 0..first.shape[0] {
        let from = first.at::<F>(row, 0);
        let to = to.wrapping_offset(row as isize * pitch).cast::<bf16>();
        for at in (0..terms).step_by(V::LANES) {
            // SAFETY: the load stops at the end of the row.
            let values: V = unsafe { F::load_up_to(from.add(at), terms - at) };
            // SAFETY: so does the store.
            unsafe { bf16::store_up_to(values, to.add(at), terms - at) };
        }
    }
}

/// Loads bf16 that are in pairs already.
#[derive(Clone, Copy)]
struct AdjacentPairs;

impl<F> Load<F> for AdjacentPairs {
    #[inline(always)]
    unsafe fn load<V: Vector>(self, from: *const F, count: usize) -> V {
        // SAFETY: the caller vouches for `count` pairs, and these loads need no alignment.
        unsafe { f32::load_up_to(from.cast(), count) }
    }
}

/// Pairs adjacent terms with those that are `second` further on, or with zeros.
#[derive(Clone, Copy)]
struct Interleave {
    second: Option<isize>,
}

impl<F: Term> Load<F> for Interleave {
    #[inline(always)]
    unsafe fn load<V: Vector>(self, from: *const F, count: usize) -> V {
        // SAFETY: the caller vouches for both terms of `count` pairs.
        let first = unsafe { upper::<V, F>(from, count) };
        let first = first.shift_right(16).and(V::from_bits(0xffff));
        let Some(apart) = self.second else { return first };
        // SAFETY: as above.
        first.xor(unsafe { upper::<V, F>(from.offset(apart), count) })
    }
}

/// Up to `count` terms as bf16, in the upper half of each lane and above zeros.
#[inline(always)]
unsafe fn upper<V: Vector, F: Term>(from: *const F, count: usize) -> V {
    // SAFETY: the caller vouches for the terms.
    let values: V = unsafe { F::load_up_to(from, count) };
    if F::IS_BF16 { values } else { round_to_upper(values).and(V::from_bits(0xffff_0000)) }
}
