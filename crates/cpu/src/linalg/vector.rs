//! Real numbers, and loops over slices of them that the compiler vectorises.

use core::ops::{Add, Div, Mul, Neg, Sub};

use crate::matmul::Sum;
use crate::routine::Element;

pub(super) trait Real:
    Sum
    + Element
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const ZERO: Self;
    const ONE: Self;
    /// A sum of squares between these has lost nothing that matters to underflow or overflow.
    const SAFE_SQUARES: [Self; 2];
    type Bits: Copy + Ord + Default;

    fn sqrt(self) -> Self;
    /// An integer that grows with the absolute value, and is greatest for NaN.
    fn magnitude(self) -> Self::Bits;
}

macro_rules! real {
    ($type:ty, $bits:ty, $sqrt:path) => {
        impl Real for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const SAFE_SQUARES: [Self; 2] = [Self::MIN_POSITIVE / Self::EPSILON, Self::MAX];
            type Bits = $bits;

            #[inline(always)]
            fn sqrt(self) -> Self {
                $sqrt(self)
            }

            #[inline(always)]
            fn magnitude(self) -> $bits {
                self.abs().to_bits()
            }
        }
    };
}
real!(f32, u32, libm::sqrtf);
real!(f64, u64, libm::sqrt);

/// `target -= factor · source`.
#[inline(always)]
pub(super) fn subtract_scaled<T: Real>(target: &mut [T], factor: T, source: &[T]) {
    for (target, &source) in target.iter_mut().zip(source) {
        *target = *target - factor * source;
    }
}

/// A reciprocal would be quicker, but can overflow, and would not make equal rows cancel exactly.
#[inline(always)]
pub(super) fn divide<T: Real>(values: &mut [T], divisor: T) {
    for value in values {
        *value = *value / divisor;
    }
}

/// The dot product of two slices of one length.
#[inline(always)]
pub(super) fn dot<T: Real>(mut a: &[T], mut b: &[T]) -> T {
    let long = dot_of_chunks::<T, 64>(&mut a, &mut b);
    let short = dot_of_chunks::<T, 8>(&mut a, &mut b);
    a.iter().zip(b).fold(long + short, |sum, (&a, &b)| sum + a * b)
}

/// Takes all whole chunks from the front of both, and sums their products side by side.
#[inline(always)]
fn dot_of_chunks<T: Real, const LANES: usize>(a: &mut &[T], b: &mut &[T]) -> T {
    if a.len() < LANES {
        return T::ZERO;
    }
    let (left, right);
    (left, *a) = a.as_chunks::<LANES>();
    (right, *b) = b.as_chunks::<LANES>();
    let mut sums = [T::ZERO; LANES];
    for (left, right) in left.iter().zip(right) {
        for ((sum, &left), &right) in sums.iter_mut().zip(left).zip(right) {
            *sum = *sum + left * right;
        }
    }
    let mut width = LANES / 2;
    while width > 0 {
        for lane in 0..width {
            sums[lane] = sums[lane] + sums[lane + width];
        }
        width /= 2;
    }
    sums[0]
}

/// The position of the first of the values that are greatest in magnitude.
#[inline(always)]
pub(super) fn position_of_largest<T: Real>(values: &[T]) -> usize {
    let largest = values.iter().fold(T::Bits::default(), |all, value| all.max(value.magnitude()));
    values.iter().position(|value| value.magnitude() == largest).unwrap_or(0)
}

/// The Euclidean length, even of values whose squares overflow or vanish.
#[inline(always)]
pub(super) fn length<T: Real>(values: &[T]) -> T {
    let squares = dot(values, values);
    let [least, most] = T::SAFE_SQUARES;
    if least <= squares && squares <= most { squares.sqrt() } else { scaled_length(values) }
}

#[inline(never)]
fn scaled_length<T: Real>(values: &[T]) -> T {
    let largest = values.get(position_of_largest(values)).copied().unwrap_or(T::ZERO);
    if largest == T::ZERO {
        return T::ZERO;
    }
    let scaled = values.iter().map(|&value| value / largest);
    let length = scaled.fold(T::ZERO, |sum, value| sum + value * value).sqrt() * largest;
    if length < T::ZERO { -length } else { length }
}
