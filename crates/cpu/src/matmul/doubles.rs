//! The microkernel's registers of f64.

use super::register::Array;
use super::{Microkernels, copy};
use crate::simd::portable::Portable;
use crate::simd::{Isa, Level, Vector};

pub(super) fn kernels(level: Level) -> &'static Microkernels<f64> {
    type Plain = Array<f64, { Portable::LANES.next_multiple_of(2) }>;
    match level.isa() {
        Isa::Portable => &const { Microkernels::narrow::<Plain>(copy::each::<f64, f64>) },
        #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
        Isa::Neon => &const { vectors::kernels::<vectors::Doubles2>() },
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => &const { vectors::kernels::<vectors::Doubles4>() },
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => &const { vectors::kernels::<vectors::Doubles8>() },
    }
}

/// Vectors move any bytes unchanged, so these load, store and pack f64 as twice as many f32.
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))]
mod vectors {
    #[cfg(target_arch = "aarch64")]
    use core::arch::aarch64::*;
    #[cfg(target_arch = "x86_64")]
    use core::arch::x86_64::*;
    use core::mem::transmute;

    use rushlight_kernel::DType;

    use crate::matmul::register::Register;
    use crate::matmul::{Matrix, Microkernels, Terms, copy};
    use crate::simd::{self, Float, Vector, intrinsics};

    pub const fn kernels<R: Register<Sum = f64>>() -> Microkernels<f64> {
        Microkernels::wide::<R>(copy_doubles::<R::Vector>, copy_doubles::<R::Vector>)
    }

    unsafe fn copy_doubles<V: Vector>(source: &Terms, to: *mut f64, pitch: isize) {
        let Matrix { start, shape: [rows, cols], strides: [down, _], .. } = source.first;
        let floats =
            Matrix { start, dtype: DType::F32, shape: [rows, 2 * cols], strides: [2 * down, 1] };
        // SAFETY: the caller makes the promises of `CopyFn`; both views have the same bytes.
        unsafe {
            if source.first.is_row_major() {
                copy::floats::<V>(&floats.into(), to.cast(), 2 * pitch);
            } else {
                copy::each::<f64, f64>(source, to, pitch);
            }
        }
    }

    /// Defines a register from its intrinsics. `$max` keeps a NaN in its second argument.
    macro_rules! doubles {
        ($name:ident($raw:ty) in $vector:ty: $splat:ident, $add:ident, $mul:ident, $max:ident,
            |$sums:ident, $x:ident, $y:ident| $fused:expr) => {
            #[derive(Clone, Copy)]
            pub struct $name($raw);

            impl Register for $name {
                type Sum = f64;
                type Vector = $vector;
                const WIDTH: usize = <$vector>::LANES / 2;

                intrinsics! {
                    fn filled(value: f64) -> Self = Self($splat(value));
                    fn plus(self, other: Self) -> Self = Self($add(self.0, other.0));
                    fn times(self, other: Self) -> Self = Self($mul(self.0, other.0));
                    fn relu(self) -> Self = Self($max($splat(0.0), self.0));
                    fn plus_product(self, a: Self, b: Self) -> Self = {
                        let [$sums, $x, $y] = [self.0, a.0, b.0];
                        Self($fused)
                    };
                }
                intrinsics! { unsafe
                    fn get(from: *const f64, count: usize) -> Self =
                        Self(transmute::<$vector, $raw>(f32::load_up_to(from.cast(), 2 * count)));
                    fn put(self, to: *mut f64, count: usize) -> () =
                        f32::store_up_to(transmute::<$raw, $vector>(self.0), to.cast(), 2 * count);
                }
            }
        };
    }

    #[cfg(target_arch = "aarch64")]
    doubles!(Doubles2(float64x2_t) in simd::neon::Neon:
        vdupq_n_f64, vaddq_f64, vmulq_f64, vmaxq_f64, |sums, x, y| vfmaq_f64(sums, x, y));
    #[cfg(target_arch = "x86_64")]
    doubles!(Doubles4(__m256d) in simd::avx2::Avx2:
        _mm256_set1_pd, _mm256_add_pd, _mm256_mul_pd, _mm256_max_pd,
        |sums, x, y| _mm256_fmadd_pd(x, y, sums));
    #[cfg(target_arch = "x86_64")]
    doubles!(Doubles8(__m512d) in simd::avx512::Avx512:
        _mm512_set1_pd, _mm512_add_pd, _mm512_mul_pd, _mm512_max_pd,
        |sums, x, y| _mm512_fmadd_pd(x, y, sums));
}
