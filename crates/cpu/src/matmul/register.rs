//! What the microkernel needs of a register, so that one definition serves f32, f64 and i64.

use core::array::from_fn;
use core::marker::PhantomData;

use rushlight_kernel::DType;

use super::Kernels;
use crate::simd::{Float, Level, Vector, with_vector};

/// A type in which products are summed.
pub(crate) trait Sum: Copy + Default + PartialOrd + Send + Sync + 'static {
    const DTYPE: DType;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn kernels(level: Level) -> &'static Kernels<Self>;

    /// `self + a · b`, in code that is compiled with a fused multiply-add.
    #[inline(always)]
    fn plus_fused(self, a: Self, b: Self) -> Self {
        self.plus(a.times(b))
    }
}

macro_rules! sum {
    ($type:ty, $dtype:ident, $plus:expr, $times:expr, |$level:pat_param| $kernels:expr $(, $fused:path)?) => {
        impl Sum for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
            fn kernels($level: Level) -> &'static Kernels<Self> {
                $kernels
            }
            $(
                // Only `std` has the instruction by name.
                #[cfg(feature = "std")]
                #[inline(always)]
                fn plus_fused(self, a: Self, b: Self) -> Self {
                    $fused(a, b, self)
                }
            )?
        }
    };
}

sum!(
    f32,
    F32,
    |a, b| a + b,
    |a, b| a * b,
    |level| with_vector!(level, V => &const { Kernels::<f32>::new::<V>() }),
    f32::mul_add
);
sum!(
    f64,
    F64,
    |a, b| a + b,
    |a, b| a * b,
    |level| {
        // Each array fills two vectors.
        with_vector!(level, V => &const { Kernels::plain::<Array<V, f64, { V::LANES.next_multiple_of(2) }>>() })
    },
    f64::mul_add
);
sum!(i64, I64, i64::wrapping_add, i64::wrapping_mul, |_| {
    &const { Kernels::plain::<Array<crate::simd::portable::Portable, i64, 2>>() }
});

/// Some sums side by side.
///
/// # Safety
/// Each method's pointer must reach the values that it moves: `WIDTH`, or `count` if fewer.
pub(crate) trait Register: Copy {
    type Sum: Sum;
    /// The vector whose instructions it is compiled with.
    type Vector: Vector;
    const WIDTH: usize;

    fn filled(value: Self::Sum) -> Self;
    fn plus(self, other: Self) -> Self;
    fn plus_product(self, a: Self, b: Self) -> Self;
    /// Keeps NaN.
    fn relu(self) -> Self;
    unsafe fn get(from: *const Self::Sum, count: usize) -> Self;
    unsafe fn put(self, to: *mut Self::Sum, count: usize);
}

impl<V: Vector> Register for V {
    type Sum = f32;
    type Vector = V;
    const WIDTH: usize = V::LANES;

    #[inline(always)]
    fn filled(value: f32) -> Self {
        V::splat(value)
    }
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self + other
    }
    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        a.mul_add(b, self)
    }
    #[inline(always)]
    fn relu(self) -> Self {
        V::zero().max(self)
    }
    #[inline(always)]
    unsafe fn get(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller makes the same promise.
        unsafe { f32::load_up_to(from, count) }
    }
    #[inline(always)]
    unsafe fn put(self, to: *mut f32, count: usize) {
        // SAFETY: the caller makes the same promise.
        unsafe { f32::store_up_to(self, to, count) }
    }
}

/// Plain values, which the compiler vectorises with the instructions of `V`.
#[derive(Clone, Copy)]
struct Array<V, T, const N: usize>([T; N], PhantomData<V>);

impl<V: Vector, T: Sum, const N: usize> Register for Array<V, T, N> {
    type Sum = T;
    type Vector = V;
    const WIDTH: usize = N;

    #[inline(always)]
    fn filled(value: T) -> Self {
        Self([value; N], PhantomData)
    }
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].plus(other.0[lane])), PhantomData)
    }
    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        if V::FUSED {
            return Self(
                from_fn(|lane| self.0[lane].plus_fused(a.0[lane], b.0[lane])),
                PhantomData,
            );
        }
        self.plus(Self(from_fn(|lane| a.0[lane].times(b.0[lane])), PhantomData))
    }
    #[inline(always)]
    fn relu(self) -> Self {
        let zero = T::default();
        Self(from_fn(|lane| if self.0[lane] < zero { zero } else { self.0[lane] }), PhantomData)
    }
    #[inline(always)]
    unsafe fn get(from: *const T, count: usize) -> Self {
        // SAFETY: no more than `count` values are read.
        let read = |lane| if lane < count { unsafe { *from.add(lane) } } else { T::default() };
        Self(from_fn(read), PhantomData)
    }
    #[inline(always)]
    unsafe fn put(self, to: *mut T, count: usize) {
        for (lane, value) in self.0.into_iter().enumerate() {
            if lane < count {
                // SAFETY: no more than `count` values are written.
                unsafe { *to.add(lane) = value }
            }
        }
    }
}
