//! Vectors of f64. Each is two registers, so that it has as many lanes as a vector of f32, and so
//! that a long polynomial has two chains to hide its latency.

mod math;
mod register;

use core::ops::{Add, Div, Mul, Neg, Sub};

pub(crate) use register::{Register, with_doubles};
use rushlight_kernel::program::Real;

use super::{Elementary, Lanewise, MAX_LANES, Precision, intrinsics};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Doubles<R>([R; 2]);

/// Calls a method of [`Register`] on both halves of some arrays, with any further argument alike.
macro_rules! both {
    ($method:ident($($halves:expr),* $(; $alike:expr)?)) => {
        [R::$method($($halves[0]),* $(, $alike)?), R::$method($($halves[1]),* $(, $alike)?)]
    };
}

macro_rules! operators {
    ($($trait:ident $name:ident),*) => {$(
        impl<R: Register> $trait for Doubles<R> {
            type Output = Self;
            intrinsics! { fn $name(self, other: Self) -> Self = Self(both!($name(self.0, other.0))); }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<R: Register> Neg for Doubles<R> {
    type Output = Self;
    intrinsics! { fn neg(self) -> Self = self.xor(Self::of(-0.0)); }
}

impl<R: Register> Doubles<R> {
    intrinsics! {
        fn of_bits(bits: u64) -> Self = Self::of(f64::from_bits(bits));
        fn shift_right(self, by: u32) -> Self = Self(both!(shift_right(self.0; by)));
    }
}

impl<R: Register> Real for Doubles<R> {
    intrinsics! {
        fn splat(self, value: f64) -> Self = Self::of(value);
        fn sqrt(self) -> Self = Self(both!(sqrt(self.0)));
        fn exp(self) -> Self = math::exp(self);
        fn erf(self) -> Self = math::erf(self);
        fn mul_add(self, by: Self, term: Self) -> Self = Self(both!(mul_add(self.0, by.0, term.0)));
    }
}

impl<R: Register> Lanewise for Doubles<R> {
    type Mask = [R::Mask; 2];

    intrinsics! {
        fn lt(self, other: Self) -> Self::Mask = both!(lt(self.0, other.0));
        fn le(self, other: Self) -> Self::Mask = both!(le(self.0, other.0));
        fn eq(self, other: Self) -> Self::Mask = both!(eq(self.0, other.0));
        fn select(mask: Self::Mask, a: Self, b: Self) -> Self = Self(both!(select(mask, a.0, b.0)));
        fn any(mask: Self::Mask) -> bool = R::any(mask[0]) | R::any(mask[1]);

        fn and(self, other: Self) -> Self = Self(both!(and(self.0, other.0)));
        fn xor(self, other: Self) -> Self = Self(both!(xor(self.0, other.0)));
        fn add_bits(self, other: Self) -> Self = Self(both!(add_bits(self.0, other.0)));
        fn shift_left(self, by: u32) -> Self = Self(both!(shift_left(self.0; by)));
    }
}

impl<R: Register> Elementary for Doubles<R> {
    type Vector = R::Vector;
    type Element = f64;
    const PRECISION: Precision = math::PRECISION;

    intrinsics! {
        fn to_doubles(self) -> [f64; MAX_LANES] = {
            let mut lanes = [0.0; MAX_LANES];
            self.store(lanes.as_mut_ptr());
            lanes
        };
        fn from_doubles(lanes: [f64; MAX_LANES]) -> Self = Self::load(lanes.as_ptr());
        fn of(value: f64) -> Self = Self([R::splat(value); 2]);

        fn round(self) -> Self = Self(both!(round(self.0)));
        fn floor(self) -> Self = Self(both!(floor(self.0)));
        fn expm1(self) -> Self = math::expm1(self);
        fn log(self) -> Self = math::log(self);
        fn tanh(self) -> Self = math::tanh(self);
    }
}
