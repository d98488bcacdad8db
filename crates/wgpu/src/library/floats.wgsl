// The opcodes on floats, for `T` either f32 or f64. WGSL's own functions do not exist for f64, and
// for f32 promise too little: `sin` has 11 good bits, and only within ±π. These stay within a few
// roundings everywhere, and treat NaN and infinities as the C library does.

const PI = 3.14159265358979323846;
// Split so that a whole number times the first part is exact.
const LN2_HIGH = 0.693359375;
const LN2_LOW = -0.000212194440054690583;

// Left to itself, a compiler would also take `x - x` and `x * 0` to be zero, and `x / x` to be one.
fn add_T(a: T, b: T) -> T { return settled_T(a + settled_T(b)); }
fn sub_T(a: T, b: T) -> T { return settled_T(a - settled_T(b)); }
fn mul_T(a: T, b: T) -> T { return settled_T(a) * settled_T(b); }
fn div_T(a: T, b: T) -> T { return settled_T(a) / settled_T(b); }
fn neg_T(x: T) -> T { return assemble_T(top_T(x) ^ SIGN, rest_T(x)); }
fn abs_T(x: T) -> T { return abs(x); }

fn ordered_T(a: T, b: T) -> bool { return !is_nan_T(a) & !is_nan_T(b); }
fn lt_T(a: T, b: T) -> bool { return (a < b) & ordered_T(a, b); }
fn le_T(a: T, b: T) -> bool { return (a <= b) & ordered_T(a, b); }
fn eq_T(a: T, b: T) -> bool { return (a == b) & ordered_T(a, b); }
fn ne_T(a: T, b: T) -> bool { return !eq_T(a, b); }
fn max_T(a: T, b: T) -> T { return select(nan_T(), max(a, b), ordered_T(a, b)); }
fn min_T(a: T, b: T) -> T { return select(nan_T(), min(a, b), ordered_T(a, b)); }
fn relu_T(x: T) -> T { return select(max(x, T()), x, is_nan_T(x)); }

// Rounding keeps the sign of a zero, and leaves alone what is too large to have a fraction.
fn rounded_T(x: T, whole: T) -> T { return select(copysign_T(whole, x), x, exponent_T(x) >= FRACTION_T); }
fn floor_T(x: T) -> T { return rounded_T(x, floor(x)); }
fn ceil_T(x: T) -> T { return rounded_T(x, ceil(x)); }
fn trunc_f32(x: f32) -> f32 { return rounded_f32(x, trunc(x)); }
fn round_f32(x: f32) -> f32 { return rounded_f32(x, round(x)); }

// Mesa's software driver gets the built-in versions of these wrong.
fn trunc_f64(x: f64) -> f64 { return rounded_f64(x, floor(abs(x))); }

fn round_f64(x: f64) -> f64 {
    let whole = floor(abs(x));
    let fraction = abs(x) - whole;
    let odd = floor(whole * 0.5) != whole * 0.5;
    return rounded_f64(x, select(whole, whole + 1.0, (fraction > 0.5) | ((fraction == 0.5) & odd)));
}

fn sqrt_T(x: T) -> T { return select(select(x, sqrt(x), is_finite_T(x)), nan_T(), x < 0.0); }

// Long division, in which every subtraction is exact.
fn rem_T(a: T, b: T) -> T {
    if !is_finite_T(a) | is_nan_T(b) | (b == 0.0) { return nan_T(); }
    let divisor = abs(b);
    var left = abs(a);
    for (var power = exponent_T(a) - exponent_T(b) + FRACTION_T * i32(exponent_T(b) == -BIAS_T); power >= 0; power--) {
        let part = scale_T(scale_T(divisor, power >> 1u), power - (power >> 1u));
        left = select(left, left - part, part <= left);
    }
    return copysign_T(left, a);
}

// With `x = power · ln 2 + r`, this holds `exp(r) - 1` and the power.
struct Exponential_T { excess: T, power: i32 }

fn exponential_T(x: T) -> Exponential_T {
    let bounded = clamp(x, T(-BIAS_T), T(BIAS_T));
    let power = round(bounded * 1.44269504088896340736);
    let r = settled_T(bounded - power * LN2_HIGH) - power * LN2_LOW;
    return Exponential_T(select(r + r * r * exp_series_T(r), x, is_nan_T(x)), i32(power));
}

fn exp_T(x: T) -> T {
    let parts = exponential_T(x);
    return scale_T(1.0 + parts.excess, parts.power);
}

fn expm1_T(x: T) -> T {
    let parts = exponential_T(x);
    let whole = two_to_T(clamp(parts.power, -60, 60));
    let near = whole * parts.excess + settled_T(whole - 1.0);
    return select(near, scale_T(1.0 + parts.excess, parts.power), parts.power > 60);
}

// `f - log(1 + f)` for `1 + f` within a factor of √2 of 1.
fn log_shortfall_T(f: T) -> T {
    let s = f / (2.0 + f);
    return s * (f - 2.0 * s * s * log_series_T(s * s));
}

fn log_near_one_T(f: T) -> T { return f - log_shortfall_T(f); }

// `x` as a number of doublings of such a `1 + f`, and that `f`.
fn log_parts_T(x: T) -> vec2<T> {
    let tiny = exponent_T(x) == -BIAS_T;
    let normal = select(x, x * two_to_T(64), tiny);
    let high = mantissa_T(normal) > 1.41421356237309505;
    let rest = select(mantissa_T(normal), mantissa_T(normal) * 0.5, high);
    return vec2(T(exponent_T(normal) + i32(high) - 64 * i32(tiny)), settled_T(rest - 1.0));
}

fn log_T(x: T) -> T {
    let parts = log_parts_T(x);
    let finite = select(x, parts.x * (LN2_HIGH + LN2_LOW) + log_near_one_T(parts.y), is_finite_T(x));
    return select(select(finite, -infinity_T(), eq_T(x, T())), nan_T(), x < 0.0);
}

fn log1p_T(x: T) -> T { return select(log_T(1.0 + x), log_near_one_T(x), (x > -0.29) & (x < 0.41)); }

// Few enough of the leading digits that the product of two such numbers is exact.
const LEADING_f32 = 0xfffff000u;
const LEADING_f64 = 0xffffffffu;
fn leading_T(x: T) -> T { return assemble_T(top_T(x) & LEADING_T, 0u); }

// `exp(y · log(x))`, corrected for the roundings in that product, which `exp` would magnify.
fn positive_power_T(x: T, y: T) -> T {
    let logarithm = log_T(x);
    let rough = settled_T(y * logarithm);
    let parts = log_parts_T(x);
    let high = leading_T(logarithm);
    let low = settled_T(settled_T(parts.x * LN2_HIGH - high) + parts.y) - log_shortfall_T(parts.y) + parts.x * LN2_LOW;
    let lost = settled_T(leading_T(y) * high - rough) + (settled_T(y - leading_T(y)) * high + y * low);
    return exp_T(rough) * select(T(1.0), 1.0 + lost, lt_T(abs(rough), T(BIAS_T)));
}

fn pow_T(x: T, y: T) -> T {
    let size = abs(x);
    let whole = eq_T(trunc_T(y), y);
    var result = T(1.0);
    if whole & ((abs(y) <= 4.0) | ((abs(y) <= 64.0) & (trunc_T(x) == x))) {
        // Multiplying gives exact answers where there are any.
        var square = size;
        for (var n = u32(abs(y)); n != 0u; n >>= 1u) {
            result = select(result, result * square, (n & 1u) == 1u);
            square *= square;
        }
        result = select(result, 1.0 / result, y < 0.0);
    } else if ne_T(size, T(1.0)) {
        result = positive_power_T(size, y);
    }
    let odd = whole & (trunc_T(y * 0.5) != y * 0.5);
    let undefined = (lt_T(x, T()) & is_finite_T(x) & !whole) | (is_nan_T(y) & ne_T(x, T(1.0)));
    return select(select(result, neg_T(result), odd & has_minus_T(x)), nan_T(), undefined);
}

// The binary digits of 1 / 2π, after 64 zeros.
var<private> TURNS_PER_RADIAN: array<u32, 40> = array(
    0x00000000u, 0x00000000u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u,
    0x4f10e410u, 0x7f9458eau, 0xf7aef158u, 0x6dc91b8eu, 0x909374b8u, 0x01924bbau, 0x82746487u,
    0x3f877ac7u, 0x2c4a69cfu, 0xba208d7du, 0x4baed121u, 0x3a671c09u, 0xad17df90u, 0x4e64758eu,
    0x60d4ce7du, 0x272117e2u, 0xef7e4a0eu, 0xc7fe25ffu, 0xf7816603u, 0xfbcbc462u, 0xd6829b47u,
    0xdb4d9fb3u, 0xc9f2c26du, 0xd3d18fd9u, 0xa797fa8bu, 0x5d49eeb1u, 0xfaf97c5eu, 0xcf41ce7du,
    0xe294a4bau, 0x9afed7ecu, 0x47e35742u, 0x1580cc11u, 0xbf1edaeau,
);

const TURN_WORDS_f32 = 3;
const TURN_WORDS_f64 = 6;

// The sine and cosine. The angle becomes a fraction of a turn in integer arithmetic, a word at a
// time, from just those digits of 1 / 2π that matter at its size (Payne and Hanek's method).
fn circle_T(x: T) -> vec2<T> {
    if !is_finite_T(x) { return vec2(nan_T()); }
    var angle = abs(x);
    var quarter = 0u;
    if angle > PI / 4.0 {
        let digits = int64_from_T(mantissa_T(x) * two_to_T(FRACTION_T));
        let start = u32(exponent_T(x) - FRACTION_T + 64);
        var carry = int64();
        var lower = 0u;
        var word = 0u;
        // The fraction so far, and what it lacks of being whole.
        var tail = vec2<T>();
        for (var place = TURN_WORDS_T - 1; place >= 0; place--) {
            tail = (tail + vec2(T(word), T(~word))) / 4294967296.0;
            let at = start / 32u + u32(place);
            let window = shl_int64(int64(TURNS_PER_RADIAN[at + 1u], TURNS_PER_RADIAN[at]), int64(start % 32u, 0u)).y;
            let product = multiply_words(digits.x, window);
            let total = add_int64(add_int64(carry, int64(product.x, 0u)), multiply_words(digits.y, lower));
            carry = add_int64(int64(total.y, 0u), int64(product.y, 0u));
            lower = window;
            word = total.x;
        }
        quarter = (word + 0x20000000u) >> 30u;
        let left = word - (quarter << 30u);
        angle = select(T(left) + tail.x, -(T(~left) + tail.y), left >= SIGN) * (PI / 2147483648.0);
    }
    let z = angle * angle;
    let near = vec2(angle - angle * z * sin_series_T(z), 1.0 - z * cos_series_T(z));
    let turned = select(near, vec2(near.y, -near.x), (quarter & 1u) == 1u);
    let result = select(turned, -turned, quarter >= 2u);
    return vec2(select(result.x, neg_T(result.x), has_minus_T(x)), result.y);
}

fn sin_T(x: T) -> T { return circle_T(x).x; }
fn cos_T(x: T) -> T { return circle_T(x).y; }

fn tan_T(x: T) -> T {
    let point = circle_T(x);
    return point.x / point.y;
}

fn atan2_T(y: T, x: T) -> T {
    let low = min(abs(x), abs(y));
    let high = max(abs(x), abs(y));
    let ratio = select(select(low / high, T(1.0), is_infinite_T(low)), T(), high == 0.0);
    let far = ratio > 0.41421356237309505;
    let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), far);
    var angle = select(T(), T(PI / 4.0), far) + (t - t * t * t * atan_series_T(t * t));
    angle = select(angle, PI / 2.0 - angle, abs(y) > abs(x));
    angle = select(angle, PI - angle, has_minus_T(x));
    return select(nan_T(), copysign_T(angle, y), ordered_T(x, y));
}

fn atan_T(x: T) -> T { return atan2_T(x, T(1.0)); }
fn asin_T(x: T) -> T { return atan2_T(x, sqrt_T((1.0 - x) * (1.0 + x))); }
fn acos_T(x: T) -> T { return atan2_T(sqrt_T((1.0 - x) * (1.0 + x)), x); }

// `exp(x) / 2`, which is finite for a while after `exp(x)` has overflowed.
fn half_exp_T(x: T) -> T {
    let parts = exponential_T(x);
    return scale_T(1.0 + parts.excess, parts.power - 1);
}

fn sinh_T(x: T) -> T {
    let e = expm1_T(abs(x));
    return copysign_T(select(0.5 * (e + e / (e + 1.0)), half_exp_T(abs(x)), abs(x) > 20.0), x);
}

fn cosh_T(x: T) -> T {
    let h = half_exp_T(abs(x));
    return h + 0.25 / h;
}

fn tanh_T(x: T) -> T {
    let e = expm1_T(2.0 * abs(x));
    return copysign_T(select(e / (e + 2.0), T(1.0), lt_T(T(20.0), abs(x))), x);
}

fn asinh_T(x: T) -> T {
    let a = abs(x);
    let near = log1p_T(a + a * a / (1.0 + sqrt(1.0 + a * a)));
    return copysign_T(select(near, log_T(a) + (LN2_HIGH + LN2_LOW), a > 1e9), x);
}

fn acosh_T(x: T) -> T {
    let t = x - 1.0;
    let near = log1p_T(t + sqrt_T(t * (x + 1.0)));
    return select(select(near, log_T(x) + (LN2_HIGH + LN2_LOW), x > 1e9), nan_T(), x < 1.0);
}

fn atanh_T(x: T) -> T { return copysign_T(0.5 * log1p_T(2.0 * abs(x) / (1.0 - abs(x))), x); }

// Beyond this, `erf` rounds to 1.
const ERF_REACH_f32 = 4.0;
const ERF_REACH_f64 = 6.0;

fn erf_T(x: T) -> T {
    let a = min(abs(x), T(ERF_REACH_T));
    let near = 1.12837916709551257390 * (a - a * a * a * erf_series_T(a * a));
    let far = 1.0 - exp_T(-a * a) * erfc_series_T((a - 2.0) / (a + 2.0));
    return select(copysign_T(select(far, near, a < 1.0), x), x, is_nan_T(x));
}
