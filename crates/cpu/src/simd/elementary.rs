//! The functions that are written once for f32 and f64, on top of each precision's own exponential
//! and logarithm. All are within a few units in the last place, and give what the C library does at
//! zeros, infinities and NaN. Polynomials have their lowest power first.

use core::f64::consts::{FRAC_2_PI, FRAC_PI_2, LN_2};

use rushlight_kernel::program::Real;

use super::{Lanes, Lanewise, MAX_LANES, Math, Vector, intrinsics};

/// The constants of one precision.
pub(crate) struct Precision {
    pub greatest: f64,
    /// Adding this to a small number rounds it to a whole one, which the sum's low bits then hold.
    pub rounder: f64,
    /// The parts of `π / 2`.
    pub half_pi: [f64; 3],
    /// The greatest angle that those parts can reduce.
    pub widest_angle: f64,
    /// `(sin(r) / r - 1) / r²` and `(cos(r) - 1) / r²` in `r²`, for `|r| <= π / 4`.
    pub sin: &'static [f64],
    pub cos: &'static [f64],
    /// `(asin(x) / x - 1) / x²` in `x²`, for `|x| <= 1 / 2`.
    pub asin: &'static [f64],
    /// `(atan(x) / x - 1) / x²` in `x²`, for `|x| <= 1`.
    pub atan: &'static [f64],
}

/// From here on, `1 + x²` is `x²` in either precision.
const DWARFS_ONE: f64 = (1 << 28) as f64;
/// From here on, `e^x` is near the end of f32, and `e^(x / 2) - 1` is `e^(x / 2)` even in f64.
const NEAR_OVERFLOW: f64 = 80.0;

/// Floats of either precision, as many side by side as a [`Vector`] has lanes.
pub(crate) trait Elementary: Real + Lanewise {
    /// The vector whose instructions these need.
    type Vector: Vector;
    type Element: Copy + Into<f64>;
    const PRECISION: Precision;

    /// # Safety
    /// `from` points to a value for each lane.
    #[inline(always)]
    unsafe fn load(from: *const Self::Element) -> Self {
        // SAFETY: it is its lanes in order, and the caller vouches for the pointer.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// `to` points to room for each lane.
    #[inline(always)]
    unsafe fn store(self, to: *mut Self::Element) {
        // SAFETY: as in `load`.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// The lanes, followed by zeros.
    fn to_doubles(self) -> [f64; MAX_LANES];
    fn from_doubles(lanes: [f64; MAX_LANES]) -> Self;
    /// `value` in every lane.
    fn of(value: f64) -> Self;

    /// To nearest, ties to even.
    fn round(self) -> Self;
    fn floor(self) -> Self;
    fn expm1(self) -> Self;
    fn log(self) -> Self;
    fn tanh(self) -> Self;

    /// Moves bit number `bit` to the sign's place.
    #[inline(always)]
    fn bit_as_sign(self, bit: u32) -> Self {
        let sign_bit = 8 * size_of::<Self::Element>() as u32 - 1;
        self.shift_left(sign_bit - bit)
    }

    /// The sign bit alone.
    #[inline(always)]
    fn sign(self) -> Self {
        self.and(Self::of(-0.0))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.xor(self.sign())
    }

    /// Whether the sign bit is set, as it is in minus zero.
    #[inline(always)]
    fn has_sign(self) -> Self::Mask {
        Self::of(1.0).xor(self.sign()).lt(Self::of(0.0))
    }

    /// NaN stays NaN.
    #[inline(always)]
    fn at_most(self, limit: f64) -> Self {
        Self::select(Self::of(limit).lt(self), Self::of(limit), self)
    }

    /// NaN stays NaN.
    #[inline(always)]
    fn at_least(self, limit: f64) -> Self {
        Self::select(self.lt(Self::of(limit)), Self::of(limit), self)
    }

    #[inline(always)]
    fn polynomial(self, terms: &[f64]) -> Self {
        let mut power = terms.len() - 1;
        let mut sum = Self::of(terms[power]);
        while power > 0 {
            power -= 1;
            sum = sum.mul_add(self, Self::of(terms[power]));
        }
        sum
    }

    #[inline(always)]
    fn trunc(self) -> Self {
        self.abs().floor().xor(self.sign())
    }

    #[inline(always)]
    fn log1p(self) -> Self {
        let sum = self + Self::of(1.0);
        // What the sum lost in rounding, times the logarithm's slope. It is NaN at -1 and infinity.
        let lost = (self - (sum - Self::of(1.0))) / sum;
        let result = sum.log() + Self::select(lost.eq(lost), lost, Self::of(0.0));
        Self::select(self.eq(Self::of(0.0)), self, result)
    }

    #[inline(always)]
    fn sin(self) -> Self {
        let near = Self::select(self.eq(Self::of(0.0)), self, Angle::of(self).sine());
        or_far(near, self, |x, _| libm::sin(x))
    }

    #[inline(always)]
    fn cos(self) -> Self {
        or_far(Angle::of(self).cosine(), self, |x, _| libm::cos(x))
    }

    #[inline(always)]
    fn tan(self) -> Self {
        let angle = Angle::of(self);
        let near = Self::select(self.eq(Self::of(0.0)), self, angle.sine() / angle.cosine());
        or_far(near, self, |x, _| libm::tan(x))
    }

    #[inline(always)]
    fn asin(self) -> Self {
        let (is_far, angle) = reduced_asin(self.abs());
        Self::select(is_far, quarter_turns_less(1.0, angle + angle), angle).xor(self.sign())
    }

    #[inline(always)]
    fn acos(self) -> Self {
        let (is_far, angle) = reduced_asin(self.abs());
        let twice = angle + angle;
        let far = Self::select(self.lt(Self::of(0.0)), quarter_turns_less(2.0, twice), twice);
        Self::select(is_far, far, quarter_turns_less(1.0, angle.xor(self.sign())))
    }

    #[inline(always)]
    fn atan(self) -> Self {
        self.atan2(Self::of(1.0))
    }

    #[inline(always)]
    fn atan2(self, x: Self) -> Self {
        let rise = self.abs();
        let run = x.abs();
        let is_steep = run.lt(rise);
        let lesser = Self::select(is_steep, run, rise);
        let greater = Self::select(is_steep, rise, run);
        // Two zeros or two infinities have no quotient.
        let tie = Self::select(greater.eq(Self::of(0.0)), Self::of(0.0), Self::of(1.0));
        let slope = Self::select(lesser.eq(greater), tie, lesser / greater);
        let square = slope * slope;
        let angle = (slope * square).mul_add(square.polynomial(Self::PRECISION.atan), slope);
        let angle = Self::select(is_steep, quarter_turns_less(1.0, angle), angle);
        Self::select(x.has_sign(), quarter_turns_less(2.0, angle), angle).xor(self.sign())
    }

    #[inline(always)]
    fn sinh(self) -> Self {
        let x = self.abs();
        let half = Self::of(0.5);
        let is_large = Self::of(NEAR_OVERFLOW).lt(x);
        let grown = Self::select(is_large, x * half, x).expm1();
        let near = (grown + grown / (grown + Self::of(1.0))) * half;
        Self::select(is_large, grown * half * grown, near).xor(self.sign())
    }

    #[inline(always)]
    fn cosh(self) -> Self {
        let x = self.abs();
        let half = Self::of(0.5);
        let is_large = Self::of(NEAR_OVERFLOW).lt(x);
        let grown = Self::select(is_large, x * half, x).exp();
        Self::select(is_large, grown * half * grown, grown.mul_add(half, half / grown))
    }

    #[inline(always)]
    fn asinh(self) -> Self {
        let x = self.abs();
        let one = Self::of(1.0);
        inverse_hyperbolic(x, x + x * x / (one + x.mul_add(x, one).sqrt())).xor(self.sign())
    }

    #[inline(always)]
    fn acosh(self) -> Self {
        let excess = self - Self::of(1.0);
        let root = excess.mul_add(excess, excess + excess).sqrt();
        let result = inverse_hyperbolic(self, excess + root);
        Self::select(self.lt(Self::of(1.0)), Self::of(f64::NAN), result)
    }

    #[inline(always)]
    fn atanh(self) -> Self {
        let x = self.abs();
        let result = ((x + x) / (Self::of(1.0) - x)).log1p() * Self::of(0.5);
        result.xor(self.sign())
    }

    /// C's `fmod`, which is exact. It needs a fused multiply-add.
    #[inline(always)]
    fn fmod(self, divisor: Self) -> Self {
        let a = self.abs();
        let b = divisor.abs();
        let zero = Self::of(0.0);
        // An infinite divisor makes this NaN.
        let quotient = b.mul_add(zero, a / b);
        let is_exact = quotient.lt(Self::of(Self::PRECISION.rounder));
        if Self::any(Self::select(is_exact, Self::of(1.0), zero).eq(zero)) {
            return each_lane(self, divisor, libm::fmod);
        }
        // The quotient may have been rounded up to the next whole number.
        let rest = (-quotient.floor()).mul_add(b, a);
        Self::select(rest.lt(zero), rest + b, rest).xor(self.sign())
    }

    /// C's `pow`, given the function for a base that is not negative and a finite exponent.
    #[inline(always)]
    fn pow_by(self, exponent: Self, of_magnitude: impl Fn(Self, Self) -> Self) -> Self {
        let greatest = Self::PRECISION.greatest;
        let zero = Self::of(0.0);
        let one = Self::of(1.0);
        let y = exponent.at_most(greatest).at_least(-greatest);
        let magnitude = of_magnitude(self.abs(), y);
        let half = y * Self::of(0.5);
        let by_whole = Self::select(half.round().eq(half), magnitude, magnitude.xor(self.sign()));
        let is_undefined = Self::select(Self::of(-greatest).le(self), self, zero).lt(zero);
        let by_fraction = Self::select(is_undefined, Self::of(f64::NAN), magnitude);
        let result = Self::select(y.round().eq(y), by_whole, by_fraction);
        Self::select(self.eq(one), one, Self::select(y.eq(zero), one, result))
    }
}

/// An angle, as some quarter turns and a small rest.
struct Angle<R> {
    /// The quarter turns, plus the rounder.
    quadrant: R,
    /// Those of the rest.
    sin: R,
    cos: R,
}

impl<R: Elementary> Angle<R> {
    #[inline(always)]
    fn of(x: R) -> Self {
        let Precision { rounder, half_pi: [first, second, third], sin, cos, .. } = R::PRECISION;
        let quadrant = x.mul_add(R::of(FRAC_2_PI), R::of(rounder));
        let back = R::of(rounder) - quadrant;
        let r = back.mul_add(R::of(first), x);
        let r = back.mul_add(R::of(third), back.mul_add(R::of(second), r));
        let square = r * r;
        Self {
            quadrant,
            sin: (square * r).mul_add(square.polynomial(sin), r),
            cos: square.mul_add(square.polynomial(cos), R::of(1.0)),
        }
    }

    #[inline(always)]
    fn sine(&self) -> R {
        let is_odd = self.quadrant.bit_as_sign(0).has_sign();
        R::select(is_odd, self.cos, self.sin).xor(self.quadrant.bit_as_sign(1).sign())
    }

    #[inline(always)]
    fn cosine(&self) -> R {
        Self { quadrant: self.quadrant + R::of(1.0), ..*self }.sine()
    }
}

/// `near`, or else `scalar` of the angle where that is too wide to reduce.
#[inline(always)]
fn or_far<R: Elementary>(near: R, angle: R, scalar: fn(f64, f64) -> f64) -> R {
    // The reduction needs products that are not rounded.
    let widest = if R::Vector::FUSED { R::PRECISION.widest_angle } else { -1.0 };
    let is_far = R::of(widest).lt(angle.abs());
    if R::any(is_far) { R::select(is_far, each_lane(angle, angle, scalar), near) } else { near }
}

#[inline(always)]
fn each_lane<R: Elementary>(a: R, b: R, scalar: fn(f64, f64) -> f64) -> R {
    #[cold]
    #[inline(never)]
    fn apply(a: &mut [f64], b: &[f64], scalar: fn(f64, f64) -> f64) {
        a.iter_mut().zip(b).for_each(|(a, &b)| *a = scalar(*a, b));
    }
    let mut lanes = a.to_doubles();
    apply(&mut lanes[..R::Vector::LANES], &b.to_doubles(), scalar);
    R::from_doubles(lanes)
}

/// `turns · π / 2 - angle`.
#[inline(always)]
fn quarter_turns_less<R: Elementary>(turns: f64, angle: R) -> R {
    let [first, second, _] = R::PRECISION.half_pi;
    R::of(turns * first) + (R::of(turns * second) - angle)
}

/// Whether `x` is past a half; and `asin(x)` if it is not, or else half of `acos(x)`.
#[inline(always)]
fn reduced_asin<R: Elementary>(x: R) -> (R::Mask, R) {
    let is_far = R::of(0.5).lt(x);
    let square = R::select(is_far, x.mul_add(R::of(-0.5), R::of(0.5)), x * x);
    let sine = R::select(is_far, square.sqrt(), x);
    (is_far, (sine * square).mul_add(square.polynomial(R::PRECISION.asin), sine))
}

/// `log(1 + excess)`, or `log(2x)` where the excess may have overflowed.
#[inline(always)]
fn inverse_hyperbolic<R: Elementary>(x: R, excess: R) -> R {
    let is_large = R::of(DWARFS_ONE).lt(x);
    let logarithm = R::select(is_large, x - R::of(1.0), excess).log1p();
    R::select(is_large, logarithm + R::of(LN_2), logarithm)
}

impl<V: Vector> Lanewise for Lanes<V> {
    type Mask = V::Mask;

    intrinsics! {
        fn lt(self, other: Self) -> V::Mask = self.0.lt(other.0);
        fn le(self, other: Self) -> V::Mask = self.0.le(other.0);
        fn eq(self, other: Self) -> V::Mask = self.0.eq(other.0);
        fn select(mask: V::Mask, a: Self, b: Self) -> Self = Self(V::select(mask, a.0, b.0));
        fn any(mask: V::Mask) -> bool = V::any(mask);

        fn and(self, other: Self) -> Self = Self(self.0.and(other.0));
        fn xor(self, other: Self) -> Self = Self(self.0.xor(other.0));
        fn add_bits(self, other: Self) -> Self = Self(self.0.add_bits(other.0));
        fn shift_left(self, by: u32) -> Self = Self(self.0.shift_left(by));
    }
}

impl<V: Vector> Elementary for Lanes<V> {
    type Vector = V;
    type Element = f32;
    const PRECISION: Precision = Precision {
        greatest: f32::MAX as f64,
        rounder: (3 << 22) as f64,
        half_pi: [FRAC_PI_2, -4.371_139e-8, -1.715_124_5e-15],
        widest_angle: 2e5,
        sin: &[-0.16666652, 0.0083320085, -1.9494399e-4],
        cos: &[-0.5, 0.04166664, -0.001388712, 2.441006e-5],
        asin: &[0.16666666, 0.07500094, 0.044599403, 0.031100662, 0.017149238, 0.033690847],
        atan: &[
            -0.3333333,
            0.1999974,
            -0.14278568,
            0.110337645,
            -0.0865688,
            0.06250169,
            -0.03587154,
            0.013507771,
            -0.0023869972,
        ],
    };

    intrinsics! {
        fn to_doubles(self) -> [f64; MAX_LANES] = {
            let mut doubles = [0.0; MAX_LANES];
            for (double, &single) in doubles.iter_mut().zip(&self.0.to_array()) {
                *double = single.into();
            }
            doubles
        };
        fn from_doubles(lanes: [f64; MAX_LANES]) -> Self = {
            let mut singles = [0.0; MAX_LANES];
            for (single, &double) in singles.iter_mut().zip(&lanes) {
                *single = double as f32;
            }
            Self(V::read(&singles))
        };
        fn of(value: f64) -> Self = Self(V::splat(value as f32));

        fn round(self) -> Self = Self(self.0.round());
        fn floor(self) -> Self = Self(self.0.floor());
        fn expm1(self) -> Self = Self(self.0.expm1());
        fn log(self) -> Self = Self(self.0.log());
        fn tanh(self) -> Self = Self(self.0.tanh());
    }
}
