//! What the microkernel needs of its types and instructions, so that one definition serves them all.

use core::array::from_fn;

use rushlight_kernel::DType;

use super::{Matrix, Microkernels, doubles};
use crate::simd::portable::Portable;
use crate::simd::{Float, Level, Vector, with_vector};

/// What the microkernel reads of a row or column at each step: one term of the sum, or several
/// that an instruction multiplies at once. It is as large as a sum, and zero bits are zero.
pub(crate) trait Operand: Copy + Send + Sync + 'static {
    const TERM: DType;
    const TERMS: usize;

    /// The steps that take this many terms.
    #[inline]
    fn steps(terms: usize) -> usize {
        terms.div_ceil(Self::TERMS)
    }

    /// Whether the rows of a right side are operands as they lie.
    #[inline]
    fn can_read_in_place(right: &Matrix) -> bool {
        Self::TERMS == 1 && right.dtype == Self::TERM && right.is_row_major()
    }
}

/// A type in which products are summed. It can be its own operand.
pub(crate) trait Sum: Operand + Default + PartialOrd {
    const DTYPE: DType;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn kernels(level: Level) -> &'static Microkernels<Self>;

    /// `self + a · b`, in code that is compiled with a fused multiply-add. Only `std` has that
    /// instruction by name.
    #[inline(always)]
    fn plus_fused(self, a: Self, b: Self) -> Self {
        self.plus(a.times(b))
    }
}

impl Operand for f32 {
    const TERM: DType = DType::F32;
    const TERMS: usize = 1;
}

impl Sum for f32 {
    const DTYPE: DType = DType::F32;

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self + other
    }
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self * other
    }
    #[cfg(feature = "std")]
    #[inline(always)]
    fn plus_fused(self, a: Self, b: Self) -> Self {
        a.mul_add(b, self)
    }
    fn kernels(level: Level) -> &'static Microkernels<Self> {
        with_vector!(level, V => &const { Microkernels::<f32>::new::<V>() })
    }
}

impl Operand for f64 {
    const TERM: DType = DType::F64;
    const TERMS: usize = 1;
}

impl Sum for f64 {
    const DTYPE: DType = DType::F64;

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self + other
    }
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self * other
    }
    #[cfg(feature = "std")]
    #[inline(always)]
    fn plus_fused(self, a: Self, b: Self) -> Self {
        a.mul_add(b, self)
    }
    fn kernels(level: Level) -> &'static Microkernels<Self> {
        doubles::kernels(level)
    }
}

impl Operand for i64 {
    const TERM: DType = DType::I64;
    const TERMS: usize = 1;
}

impl Sum for i64 {
    const DTYPE: DType = DType::I64;

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }
    fn kernels(_: Level) -> &'static Microkernels<Self> {
        &const { Microkernels::<i64>::portable() }
    }
}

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
    fn times(self, other: Self) -> Self;
    fn plus_product(self, a: Self, b: Self) -> Self;
    /// Keeps NaN.
    fn relu(self) -> Self;
    unsafe fn get(from: *const Self::Sum, count: usize) -> Self;
    unsafe fn put(self, to: *mut Self::Sum, count: usize);
}

/// The type that an instruction sums in.
pub(super) type SumOf<I> = <<I as MultiplyAdd>::Register as Register>::Sum;

/// The instruction at the heart of a microkernel. Its operands lie in registers like the sums'.
///
/// # Safety
/// Each method's pointer must reach the operands that it reads.
pub(crate) trait MultiplyAdd {
    type Operand: Operand;
    type Register: Register;

    /// Calls `body` with the instruction enabled.
    fn with_instruction<R>(body: impl FnOnce() -> R) -> R;
    /// One operand, in every lane.
    unsafe fn broadcast(from: *const Self::Operand) -> Self::Register;
    /// An operand for each lane.
    unsafe fn operands(from: *const Self::Operand) -> Self::Register;
    fn multiply_add(sums: Self::Register, a: Self::Register, b: Self::Register) -> Self::Register;
}

impl<R: Register> MultiplyAdd for R {
    type Operand = R::Sum;
    type Register = R;

    #[inline(always)]
    fn with_instruction<T>(body: impl FnOnce() -> T) -> T {
        R::Vector::enter(body)
    }
    #[inline(always)]
    unsafe fn broadcast(from: *const R::Sum) -> R {
        // SAFETY: the caller makes the same promise.
        R::filled(unsafe { *from })
    }
    #[inline(always)]
    unsafe fn operands(from: *const R::Sum) -> R {
        // SAFETY: the caller makes the same promise.
        unsafe { R::get(from, R::WIDTH) }
    }
    #[inline(always)]
    fn multiply_add(sums: R, a: R, b: R) -> R {
        sums.plus_product(a, b)
    }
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
    fn times(self, other: Self) -> Self {
        self * other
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

/// Plain values, which the compiler vectorises if it can.
#[derive(Clone, Copy)]
pub(super) struct Array<T, const N: usize>([T; N]);

impl<T: Sum, const N: usize> Register for Array<T, N> {
    type Sum = T;
    type Vector = Portable;
    const WIDTH: usize = N;

    #[inline(always)]
    fn filled(value: T) -> Self {
        Self([value; N])
    }
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].plus(other.0[lane])))
    }
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].times(other.0[lane])))
    }
    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        self.plus(a.times(b))
    }
    #[inline(always)]
    fn relu(self) -> Self {
        let zero = T::default();
        Self(from_fn(|lane| if self.0[lane] < zero { zero } else { self.0[lane] }))
    }
    #[inline(always)]
    unsafe fn get(from: *const T, count: usize) -> Self {
        // SAFETY: no more than `count` values are read.
        let read = |lane| if lane < count { unsafe { *from.add(lane) } } else { T::default() };
        Self(from_fn(read))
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
