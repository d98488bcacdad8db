//! Exponentials, the logarithm and the error function on vectors, each within a few units in the last
//! place over all of f32. The polynomials are minimax fits of the relative error, lowest power first.

use core::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use rushlight_kernel::program::Real;

use super::Vector;

/// Adding this to a small number rounds it to a whole one, which the sum's low bits then hold.
const ROUNDER: f32 = (3 << 22) as f32;
/// The parts of `ln 2`. The first is short, so that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

/// `(e^r - 1 - r) / r²`, for `|r| <= ln 2 / 2`.
const EXP: [f32; 5] = [0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646];
/// `(ln(1 + f) - f) / f²`, for `1 + f` between `√½` and `√2`.
const LOG: [f32; 9] = [
    -0.49999988,
    0.33333325,
    -0.25001603,
    0.20002007,
    -0.16608667,
    0.14180936,
    -0.13245289,
    0.12910962,
    -0.07624563,
];
/// `erf(x) / x - 1` in `x²`, for `|x| <= 1`.
const ERF: [f32; 7] =
    [0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -7.997853e-4, 7.806903e-5];
/// `ln erfc(x)` in `x - 1`, for `x` from 1 to 4.
const ERF_TAIL: [f32; 7] =
    [-1.8496056, -2.6389627, -0.8431736, -0.041251972, 0.009426999, -1.4565426e-3, 8.236324e-5];
/// `log₂ erfc(x) / x`, for `x` up to 4. This fit is of the error that it leaves in `erf`.
const LOG_ERFC: [f32; 9] = [
    -1.627907,
    -0.91844517,
    -0.14830716,
    0.027765047,
    -4.3904278e-5,
    -0.002109257,
    7.4447057e-4,
    -1.21800884e-4,
    8.046816e-6,
];
/// `(2^r - 1) / r`, for `|r| <= 1 / 2`.
const EXP2: [f32; 6] =
    [core::f32::consts::LN_2, 0.24022649, 0.055503573, 0.009618238, 0.001339074, 1.540352e-4];

/// What every [`Vector`] can compute from its instructions.
pub(crate) trait Math: Vector {
    #[inline(always)]
    fn abs(self) -> Self {
        self.and(Self::from_bits(!0 >> 1))
    }

    /// The greater, or NaN if either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        Self::select(self.is_nan(), self, self.max(other))
    }

    /// The lesser, or NaN if either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        Self::select(self.is_nan(), self, self.min(other))
    }

    /// Rounds to nearest, for magnitudes under `2^22`.
    #[inline(always)]
    fn round_small(self) -> Self {
        self + Self::splat(ROUNDER) - Self::splat(ROUNDER)
    }

    /// Rounds to nearest, ties to even.
    #[inline(always)]
    fn round(self) -> Self {
        let x = self.abs();
        let whole = Self::splat((1 << 23) as f32);
        Self::select(x.lt(whole), (x + whole - whole).xor(sign(self)), self)
    }

    #[inline(always)]
    fn floor(self) -> Self {
        let nearest = self.round();
        Self::select(self.lt(nearest), nearest - Self::splat(1.0), nearest)
    }

    /// Two to this whole power, from -126 to 127.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        (self + Self::splat(ROUNDER + 127.0)).shift_left(23)
    }

    #[inline(always)]
    fn exp(self) -> Self {
        // Some processors take a hundred cycles to underflow, and masked scores are common.
        let vanishes = self.lt(Self::splat(-104.0));
        let x = Self::select(vanishes, Self::zero(), Self::splat(89.0).min(self));
        let (power, rest) = split_exp(x);
        Self::select(vanishes, Self::zero(), (rest + Self::splat(1.0)).scale(power))
    }

    #[inline(always)]
    fn exp2(self) -> Self {
        let x = Self::splat(-151.0).max(Self::splat(129.0).min(self));
        let power = x.round_small();
        let r = x - power;
        r.mul_add(polynomial(r, EXP2), Self::splat(1.0)).scale(power)
    }

    #[inline(always)]
    fn expm1(self) -> Self {
        let (power, rest) = split_exp(Self::splat(-20.0).max(Self::splat(89.0).min(self)));
        // Half of the result, since `2^power` may overflow where the result does not.
        let scale = (power - Self::splat(1.0)).power_of_two();
        let half = rest.mul_add(scale, scale - Self::splat(0.5));
        Self::select(self.abs().lt(Self::splat(1e-10)), self, half + half)
    }

    #[inline(always)]
    fn sigmoid(self) -> Self {
        // Beside 1, an exponential too small to need the care that `exp` takes is as good as 0.
        let (power, rest) = split_exp(Self::splat(-20.0).max(Self::splat(89.0).min(-self)));
        let one = Self::splat(1.0);
        one / (one + (rest + one).scale(power))
    }

    #[inline(always)]
    fn tanh(self) -> Self {
        let x = Self::splat(10.0).min(self.abs());
        let (power, rest) = split_exp(x + x);
        let scale = power.power_of_two();
        let grown = rest.mul_add(scale, scale - Self::splat(1.0));
        (grown / (grown + Self::splat(2.0))).xor(sign(self))
    }

    #[inline(always)]
    fn log(self) -> Self {
        let is_small = self.lt(Self::splat(f32::MIN_POSITIVE));
        // What is not a positive normal number is rare, and takes over a third of the instructions.
        let has_others = Self::any(is_small) | Self::any((self * Self::zero()).is_nan());
        let mut x = self;
        if has_others {
            x = x * Self::select(is_small, Self::splat((1 << 23) as f32), Self::splat(1.0));
        }
        // `x = 2^power · (1 + f)`, with `1 + f` between `√½` and `√2`.
        let shifted = x.add_bits(Self::from_bits(FRAC_1_SQRT_2.to_bits().wrapping_neg()));
        let mut power = shifted.shift_right(23).bits_to_float();
        if has_others {
            power = power - Self::select(is_small, Self::splat(23.0), Self::zero());
        }
        let fraction = shifted.and(Self::from_bits((1 << 23) - 1));
        let f = fraction.add_bits(Self::splat(FRAC_1_SQRT_2)) - Self::splat(1.0);

        let small = (f * f).mul_add(polynomial(f, LOG), power * Self::splat(LN_2[1]));
        let finite = power.mul_add(Self::splat(LN_2[0]), small + f);
        if !has_others {
            return finite;
        }
        let positive = Self::select(self.lt(Self::splat(f32::INFINITY)), finite, self);
        let zero = Self::zero();
        let least = Self::splat(f32::NEG_INFINITY);
        let other = Self::select(self.eq(zero), least, Self::splat(f32::NAN));
        Self::select(zero.lt(self), positive, other)
    }

    #[inline(always)]
    fn erf(self) -> Self {
        let x = Self::splat(4.0).min(self.abs());
        let near = x.mul_add(polynomial(x * x, ERF), x);
        let (power, rest) = split_exp(polynomial(x - Self::splat(1.0), ERF_TAIL));
        let scale = power.power_of_two();
        let far = Self::splat(1.0) - rest.mul_add(scale, scale);
        Self::select(Self::splat(1.0).lt(x), far, near).xor(sign(self))
    }

    /// One branch serves for all of its `erf`, at the cost of a unit that adding 1 mostly hides.
    #[inline(always)]
    fn normal_cdf(self) -> Self {
        let x = Self::splat(4.0).min(self.abs() * Self::splat(FRAC_1_SQRT_2));
        let slope = polynomial(x, LOG_ERFC);
        let rounded = slope.mul_add(x, Self::splat(ROUNDER + 127.0));
        let r = slope.mul_add(x, Self::splat(ROUNDER + 127.0) - rounded);
        let scale = rounded.shift_left(23);
        let minus_erf = (r * scale).mul_add(polynomial(r, EXP2), scale - Self::splat(1.0));
        minus_erf.xor(sign(self)).mul_add(Self::splat(-0.5), Self::splat(0.5))
    }
}

impl<V: Vector> Math for V {}

/// The sign bit alone.
#[inline(always)]
fn sign<V: Vector>(x: V) -> V {
    x.and(V::splat(-0.0))
}

#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, terms: [f32; N]) -> V {
    let mut sum = V::splat(terms[N - 1]);
    for power in 1..N {
        sum = sum.mul_add(x, V::splat(terms[N - 1 - power]));
    }
    sum
}

/// `(power, rest)` such that `e^x = 2^power · (1 + rest)`, with `power` whole and `rest` small.
#[inline(always)]
fn split_exp<V: Vector>(x: V) -> (V, V) {
    let power = x.mul_add(V::splat(LOG2_E), V::splat(ROUNDER)) - V::splat(ROUNDER);
    let r = power.mul_add(V::splat(-LN_2[1]), power.mul_add(V::splat(-LN_2[0]), x));
    (power, (r * r).mul_add(polynomial(r, EXP), r))
}

/// A vector as a [`Real`], so that [`Function::apply`](rushlight_kernel::program::Function::apply)
/// compiles to its instructions.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Lanes<V>(pub V);

/// Gives a wrapper of a [`Vector`] the arithmetic operators of that vector.
macro_rules! operators_of_wrapper {
    ($wrapper:ident) => {
        operators_of_wrapper!($wrapper: Add add(other), Sub sub(other), Mul mul(other),
            Div div(other), Neg neg());
    };
    ($wrapper:ident: $($trait:ident $name:ident($($other:ident)?)),*) => {$(
        impl<V: Vector> core::ops::$trait for $wrapper<V> {
            type Output = Self;
            #[inline(always)]
            fn $name(self $(, $other: Self)?) -> Self {
                Self(self.0.$name($($other.0)?))
            }
        }
    )*};
}
pub(crate) use operators_of_wrapper;
operators_of_wrapper!(Lanes);

impl<V: Vector> Real for Lanes<V> {
    super::intrinsics! {
        fn splat(self, value: f64) -> Self = Self(V::splat(value as f32));
        fn sqrt(self) -> Self = Self(self.0.sqrt());
        fn exp(self) -> Self = Self(self.0.exp());
        fn erf(self) -> Self = Self(self.0.erf());
        fn sigmoid(self) -> Self = Self(self.0.sigmoid());
        fn normal_cdf(self) -> Self = Self(self.0.normal_cdf());
        fn mul_add(self, factor: Self, term: Self) -> Self = Self(self.0.mul_add(factor.0, term.0));
    }
}
