//! The exponential, the logarithm, the error function and powers in f64. The polynomials are
//! Chebyshev fits, lowest power first.

use core::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, LOG2_E};

use rushlight_kernel::program::Real;

use super::{Doubles, Register};
use crate::simd::{Elementary, Lanes, Lanewise, Precision};

const ROUNDER: f64 = (3u64 << 51) as f64;
/// What rounding took from `ln 2`, and from `2 / 3`.
const LN_2_LOST: f64 = 2.3190468138462996e-17;
const TWO_THIRDS_LOST: f64 = 3.700743415417188e-17;
/// Between these, `e^x` goes from zero to infinity.
const EXP_RANGE: [f64; 2] = [-746.0, 710.0];

pub(super) const PRECISION: Precision = Precision {
    greatest: f64::MAX,
    rounder: ROUNDER,
    half_pi: [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33],
    widest_angle: 1e12,
    sin: &[
        -0.16666666666666666,
        0.008333333333330946,
        -0.000198412698367542,
        2.7557316100283695e-06,
        -2.505113137221863e-08,
        1.5918095236696045e-10,
    ],
    cos: &[
        -0.5,
        0.04166666666666664,
        -0.0013888888888880764,
        2.4801587293685802e-05,
        -2.755731556368349e-07,
        2.0875886316733245e-09,
        -1.136797382151265e-11,
    ],
    asin: &[
        0.16666666666666669,
        0.07499999999998433,
        0.04464285714635543,
        0.030381944138531247,
        0.02237217294214989,
        0.017352392720869945,
        0.013971212973553311,
        0.011479177415181617,
        0.0103228143502052,
        0.005457506718563782,
        0.01740087944288715,
        -0.014851887071528912,
        0.028757851367602328,
    ],
    atan: &[
        -0.3333333333333333,
        0.19999999999999554,
        -0.14285714285648404,
        0.11111111107234799,
        -0.09090908969557403,
        0.07692305354678655,
        -0.06666636435777691,
        0.05882074956371286,
        -0.052612657357094084,
        0.047520867735764714,
        -0.04308119655329895,
        0.03872640214041231,
        -0.033750132001593,
        0.027567942297304703,
        -0.02023870698634692,
        0.012756172907652435,
        -0.006575683344123301,
        0.0026229778918920284,
        -0.0007518472526925902,
        0.00013687248531380763,
        -1.1832505417458077e-05,
    ],
};

/// `(e^r - 1 - r) / r²` for `|r| <= ln 2 / 2`, and a shorter fit for results that become f32.
const EXP: &[f64] = &[
    0.5,
    0.1666666666666667,
    0.04166666666666667,
    0.008333333333326136,
    0.001388888888888375,
    0.00019841269874815834,
    2.480158732554432e-05,
    2.7557255406285044e-06,
    2.7557273647451087e-07,
    2.5105214474751413e-08,
    2.0914685161418067e-09,
];
const EXP_SHORT: &[f64] = &[
    0.5000000013463886,
    0.16666666681621095,
    0.041666464944505696,
    0.008333310927615311,
    0.0013933647862928863,
    0.00019890988455544567,
];
/// `(2 atanh(s) - 2s) / s³` in `s²`, for `|s| <= 3 - 2√2`, and a shorter fit.
const LOG: &[f64] = &[
    0.666666666666667,
    0.3999999999989945,
    0.28571428626001427,
    0.22222211130560726,
    0.18182889433757515,
    0.15331711346672997,
    0.14616576421644387,
];
const LOG_SHORT: &[f64] =
    &[0.6666666655445466, 0.40000121874506667, 0.2855081687937602, 0.2333057432907243];
/// The same less `2 / 3`, over `s²`.
const LOG_TAIL: &[f64] = &[
    0.4,
    0.28571428571429364,
    0.22222222221655907,
    0.181818183353876,
    0.15384594963074136,
    0.13334804663624336,
    0.11706237148816372,
    0.11723170160799075,
];
/// `erf(x) / x - 1` in `x²`, for `|x| <= 1`.
const ERF: &[f64] = &[
    0.12837916709551256,
    -0.37612638903183543,
    0.11283791670945006,
    -0.02686617064323777,
    0.0052239776071164225,
    -0.0008548325975389692,
    0.00012055294904839707,
    -1.4924736907419654e-05,
    1.6447424703317288e-06,
    -1.620848380187118e-07,
    1.3720064546775592e-08,
    -7.795898826998504e-10,
];
/// `erfc(x) · exp(x²)` in `(x - 2.5) / (x + 2.5)`, for `x` from 1 to 6.
const ERF_TAIL: &[f64] = &[
    0.21080636406114356,
    -0.3717367339489732,
    0.251713193217456,
    -0.12503305237885554,
    0.0399225390747838,
    -0.0039937011641469865,
    -0.002642365927759658,
    0.0008759154019168855,
    0.00022837955896605415,
    -0.00012887649615317198,
    -3.4172229273553035e-05,
    1.8609712314617464e-05,
    7.484801178526281e-06,
    -2.2842173094341345e-06,
    -1.562525850774316e-06,
    8.134380709229634e-08,
];

#[inline(always)]
fn of<R: Register>(value: f64) -> Doubles<R> {
    Doubles::of(value)
}

#[inline(always)]
pub(super) fn exp<R: Register>(x: Doubles<R>) -> Doubles<R> {
    // Some processors take a hundred cycles to underflow.
    let vanishes = x.lt(of(EXP_RANGE[0]));
    let x = Doubles::<R>::select(vanishes, of(0.0), x.at_most(EXP_RANGE[1]));
    let (power, rest) = split_exp(x, EXP);
    Doubles::select(vanishes, of(0.0), scale(rest + of(1.0), power))
}

#[inline(always)]
pub(super) fn expm1<R: Register>(x: Doubles<R>) -> Doubles<R> {
    let (power, rest) = split_exp(x.at_most(EXP_RANGE[1]).at_least(-40.0), EXP);
    // Half of the result, since `2^power` may overflow where the result does not.
    let scale = power_of_two(power - of(1.0));
    let half = rest.mul_add(scale, scale - of(0.5));
    Doubles::select(x.abs().lt(of(1e-20)), x, half + half)
}

#[inline(always)]
pub(super) fn tanh<R: Register>(x: Doubles<R>) -> Doubles<R> {
    let size = x.abs().at_most(20.0);
    let (power, rest) = split_exp(size + size, EXP);
    let scale = power_of_two(power);
    let grown = rest.mul_add(scale, scale - of(1.0));
    (grown / (grown + of(2.0))).xor(x.sign())
}

#[inline(always)]
pub(super) fn erf<R: Register>(x: Doubles<R>) -> Doubles<R> {
    let size = x.abs().at_most(6.0);
    let square = size * size;
    let near = size.mul_add(square.polynomial(ERF), size);
    let (power, rest) = split_exp(-square, EXP);
    let scaled = ((size - of(2.5)) / (size + of(2.5))).polynomial(ERF_TAIL) * power_of_two(power);
    let far = of::<R>(1.0) - rest.mul_add(scaled, scaled);
    Doubles::<R>::select(size.le(of(1.0)), near, far).xor(x.sign())
}

#[inline(always)]
pub(super) fn log<R: Register>(x: Doubles<R>) -> Doubles<R> {
    let (power, f) = split_log(x);
    let small = power.mul_add(of(LN_2_LOST), log1p_excess(f, LOG));
    log_at_edges(x, power.mul_add(of(LN_2), small + f))
}

impl<R: Register> Doubles<R> {
    /// The logarithm is magnified by up to 745, so it is kept as a sum of two f64.
    #[inline(always)]
    pub fn pow(self, exponent: Self) -> Self {
        self.pow_by(
            exponent,
            #[inline(always)]
            |x, y| {
                let (high, low) = log_in_two(x);
                let (product, lost) = exact_product(y, log_at_edges(x, high));
                let is_finite = product.abs().lt(of(-EXP_RANGE[0]));
                let lost = Self::select(is_finite, y.mul_add(low, lost), of(0.0));
                let product = product.at_least(EXP_RANGE[0]).at_most(EXP_RANGE[1]);

                let power = product.mul_add(of(LOG2_E), of(ROUNDER)) - of(ROUNDER);
                let r = power.mul_add(of(-LN_2), product);
                let lost = power.mul_add(of(-LN_2_LOST), lost);
                let curve = r * r * r.polynomial(EXP);
                let rest = r + lost.mul_add(r + curve + of(1.0), curve);
                scale(rest + of(1.0), power)
            },
        )
    }

    /// A power of f32, for which the spare bits of f64 hold the magnified logarithm.
    #[inline(always)]
    pub fn pow_of_singles(base: Lanes<R::Vector>, exponent: Lanes<R::Vector>) -> Lanes<R::Vector> {
        /// Either way, `e` to this power is beyond f32.
        const BEYOND: f64 = 110.0;
        base.pow_by(
            exponent,
            #[inline(always)]
            |x, y| {
                let x = Self::from_doubles(x.to_doubles());
                let y = Self::from_doubles(y.to_doubles());
                let (power, f) = split_normal_log(x);
                let log = log_at_edges(x, power.mul_add(of(LN_2), log1p_excess(f, LOG_SHORT) + f));
                let (power, rest) =
                    split_exp((y * log).at_least(-BEYOND).at_most(BEYOND), EXP_SHORT);
                let scale = power_of_two(power);
                Lanes::from_doubles(rest.mul_add(scale, scale).to_doubles())
            },
        )
    }
}

/// Two to this whole power, from -1022 to 1023.
#[inline(always)]
fn power_of_two<R: Register>(power: Doubles<R>) -> Doubles<R> {
    (power + of(ROUNDER + 1023.0)).shift_left(52)
}

/// `x · 2^power`. Two factors reach the ends of the range, where one would not be a normal number.
#[inline(always)]
fn scale<R: Register>(x: Doubles<R>, power: Doubles<R>) -> Doubles<R> {
    let half = (power * of(0.5)).round();
    x * power_of_two(half) * power_of_two(power - half)
}

/// `(power, rest)` such that `e^x = 2^power · (1 + rest)`, with `power` whole and `rest` small.
#[inline(always)]
fn split_exp<R: Register>(x: Doubles<R>, terms: &[f64]) -> (Doubles<R>, Doubles<R>) {
    let power = x.mul_add(of(LOG2_E), of(ROUNDER)) - of(ROUNDER);
    let r = power.mul_add(of(-LN_2_LOST), power.mul_add(of(-LN_2), x));
    (power, (r * r).mul_add(r.polynomial(terms), r))
}

/// `(power, f)` such that `x = 2^power · (1 + f)`, with `1 + f` between `√½` and `√2`.
#[inline(always)]
fn split_log<R: Register>(x: Doubles<R>) -> (Doubles<R>, Doubles<R>) {
    let is_subnormal = x.lt(of(f64::MIN_POSITIVE));
    let factor = Doubles::<R>::select(is_subnormal, of((1u64 << 52) as f64), of(1.0));
    let (power, f) = split_normal_log(x * factor);
    (power - Doubles::<R>::select(is_subnormal, of(52.0), of(0.0)), f)
}

#[inline(always)]
fn split_normal_log<R: Register>(x: Doubles<R>) -> (Doubles<R>, Doubles<R>) {
    let shifted = x.add_bits(Doubles::of_bits(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()));
    let power = shifted.shift_right(52).add_bits(of(ROUNDER)) - of(ROUNDER + 1023.0);
    let fraction = shifted.and(Doubles::of_bits((1 << 52) - 1));
    (power, fraction.add_bits(of(FRAC_1_SQRT_2)) - of(1.0))
}

/// `log(1 + f) - f`, since `log(1 + f) = 2 atanh(s)` where `s = f / (2 + f)`, and `2s = f - s f`.
#[inline(always)]
fn log1p_excess<R: Register>(f: Doubles<R>, terms: &[f64]) -> Doubles<R> {
    let s = f / (f + of(2.0));
    let square = s * s;
    s * square.mul_add(square.polynomial(terms), -f)
}

/// `finite` if `x` is positive and finite, or else its logarithm.
#[inline(always)]
fn log_at_edges<R: Register>(x: Doubles<R>, finite: Doubles<R>) -> Doubles<R> {
    let positive = Doubles::<R>::select(x.lt(of(f64::INFINITY)), finite, x);
    let other = Doubles::<R>::select(x.eq(of(0.0)), of(f64::NEG_INFINITY), of(f64::NAN));
    Doubles::select(x.le(of(0.0)), other, positive)
}

/// The logarithm of a positive and finite `x` to about 64 bits, and what rounding took from it.
#[inline(always)]
fn log_in_two<R: Register>(x: Doubles<R>) -> (Doubles<R>, Doubles<R>) {
    let (power, f) = split_log(x);
    let (divisor, divisor_lost) = exact_sum(of(2.0), f);
    let inverse = of::<R>(1.0) / divisor;
    let s = f * inverse;
    let s_lost = (-s).mul_add(divisor_lost, (-s).mul_add(divisor, f)) * inverse;

    let (square, square_lost) = exact_product(s, s);
    let (cube, cube_lost) = exact_product(square, s);
    let cube_lost = (square * of(3.0)).mul_add(s_lost, square_lost.mul_add(s, cube_lost));
    let (series, series_lost) = exact_sum(of(2.0 / 3.0), square * square.polynomial(LOG_TAIL));
    let (tail, lost) = exact_product(cube, series);
    let lost = cube.mul_add(series_lost + of(TWO_THIRDS_LOST), cube_lost.mul_add(series, lost));

    let (fraction, fraction_lost) = exact_sum(s + s, tail);
    let (whole, whole_lost) = exact_product(power, of(LN_2));
    let (sum, sum_lost) = exact_sum(whole, fraction);
    let lost = power.mul_add(of(LN_2_LOST), s_lost.mul_add(of(2.0), lost));
    (sum, lost + fraction_lost + whole_lost + sum_lost)
}

/// The sum and what rounding took from it, if `greater` is that in magnitude or else is zero.
#[inline(always)]
fn exact_sum<R: Real>(greater: R, lesser: R) -> (R, R) {
    let sum = greater + lesser;
    (sum, (greater - sum) + lesser)
}

/// The product and what rounding took from it.
#[inline(always)]
fn exact_product<R: Real>(a: R, b: R) -> (R, R) {
    let product = a * b;
    (product, a.mul_add(b, -product))
}
