// The opcodes on bools and integers, and the conversions between the four widened types. Few
// adapters have 64-bit integers, so on all of them one is a pair of words, low word first.

alias int64 = vec2<u32>;

fn not_bool(x: bool) -> bool { return !x; }
fn and_bool(a: bool, b: bool) -> bool { return a & b; }
fn or_bool(a: bool, b: bool) -> bool { return a | b; }
fn xor_bool(a: bool, b: bool) -> bool { return a != b; }
fn max_bool(a: bool, b: bool) -> bool { return a | b; }
fn min_bool(a: bool, b: bool) -> bool { return a & b; }
fn lt_bool(a: bool, b: bool) -> bool { return !a & b; }
fn le_bool(a: bool, b: bool) -> bool { return !a | b; }
fn eq_bool(a: bool, b: bool) -> bool { return a == b; }
fn is_nan_bool(x: bool) -> bool { return false; }

fn not_int64(x: int64) -> int64 { return ~x; }
fn and_int64(a: int64, b: int64) -> int64 { return a & b; }
fn or_int64(a: int64, b: int64) -> int64 { return a | b; }
fn xor_int64(a: int64, b: int64) -> int64 { return a ^ b; }
fn is_nan_int64(x: int64) -> bool { return false; }
fn has_minus_int64(x: int64) -> bool { return x.y >= SIGN; }
fn below_unsigned(a: int64, b: int64) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }
fn lt_int64(a: int64, b: int64) -> bool { return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y); }
fn le_int64(a: int64, b: int64) -> bool { return !lt_int64(b, a); }
fn eq_int64(a: int64, b: int64) -> bool { return all(a == b); }
fn max_int64(a: int64, b: int64) -> int64 { return select(a, b, lt_int64(a, b)); }
fn min_int64(a: int64, b: int64) -> int64 { return select(b, a, lt_int64(a, b)); }
fn add_int64(a: int64, b: int64) -> int64 { return a + b + int64(0u, u32(a.x + b.x < a.x)); }
fn sub_int64(a: int64, b: int64) -> int64 { return a - b - int64(0u, u32(a.x < b.x)); }
fn neg_int64(x: int64) -> int64 { return sub_int64(int64(), x); }
fn abs_int64(x: int64) -> int64 { return select(x, neg_int64(x), has_minus_int64(x)); }
fn relu_int64(x: int64) -> int64 { return max_int64(x, int64()); }

fn multiply_words(a: u32, b: u32) -> int64 {
    let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let carry = ((a & 0xffffu) * (b >> 16u) + (middle & 0xffffu)) >> 16u;
    return int64(a * b, (a >> 16u) * (b >> 16u) + (middle >> 16u) + carry);
}

fn mul_int64(a: int64, b: int64) -> int64 {
    return multiply_words(a.x, b.x) + int64(0u, a.x * b.y + a.y * b.x);
}

fn shl_int64(x: int64, amount: int64) -> int64 {
    let n = amount.x & 31u;
    let near = int64(x.x << n, (x.y << n) | ((x.x >> 1u) >> (31u - n)));
    return select(near, int64(0u, near.x), (amount.x & 32u) != 0u);
}

fn shr_int64(x: int64, amount: int64) -> int64 {
    let n = amount.x & 31u;
    let near = int64((x.x >> n) | ((x.y << 1u) << (31u - n)), u32(i32(x.y) >> n));
    return select(near, decode_i32(near.y), (amount.x & 32u) != 0u);
}

// The quotient in `xy` and the remainder in `zw`, of the arguments' magnitudes.
fn divide_magnitudes(dividend: int64, divisor: int64) -> vec4<u32> {
    var a = abs_int64(dividend);
    let b = abs_int64(divisor);
    if (b.x | b.y) == 0u {
        report(DIVISION_BY_ZERO, int64(), 0u);
        return vec4<u32>();
    }
    if (a.y | b.y) == 0u { return vec4(a.x / b.x, 0u, a.x % b.x, 0u); }
    var left = int64();
    for (var bit = 0u; bit < 64u; bit++) {
        left = add_int64(left, left) | int64(a.y >> 31u, 0u);
        let fits = !below_unsigned(left, b);
        left = select(left, sub_int64(left, b), fits);
        a = add_int64(a, a) | int64(u32(fits), 0u);
    }
    return vec4(a, left);
}

fn div_int64(a: int64, b: int64) -> int64 {
    let size = divide_magnitudes(a, b).xy;
    return select(size, neg_int64(size), has_minus_int64(a ^ b));
}

fn rem_int64(a: int64, b: int64) -> int64 {
    let size = divide_magnitudes(a, b).zw;
    return select(size, neg_int64(size), has_minus_int64(a));
}

fn pow_int64(base: int64, power: int64) -> int64 {
    var result = int64(1u, 0u);
    var square = base;
    for (var n = abs_int64(power); (n.x | n.y) != 0u; n = int64((n.x >> 1u) | (n.y << 31u), n.y >> 1u)) {
        result = select(result, mul_int64(result, square), (n.x & 1u) == 1u);
        square = mul_int64(square, square);
    }
    return select(result, int64(), has_minus_int64(power) & any(abs_int64(base) != int64(1u, 0u)));
}

fn threefry_round(x: int64, rotation: u32) -> int64 {
    return int64(x.x + x.y, ((x.y << rotation) | (x.y >> (32u - rotation))) ^ (x.x + x.y));
}

fn threefry_group(x: int64, turns: vec4<u32>) -> int64 {
    let half_way = threefry_round(threefry_round(x, turns.x), turns.y);
    return threefry_round(threefry_round(half_way, turns.z), turns.w);
}

fn threefry_int64(key: int64, counter: int64) -> int64 {
    let keys = vec3(key, 0x1bd11bdau ^ key.x ^ key.y);
    let odd = vec4(13u, 15u, 26u, 6u);
    let even = vec4(17u, 29u, 16u, 24u);
    var x = threefry_group(counter + keys.xy, odd) + keys.yz + int64(0u, 1u);
    x = threefry_group(x, even) + keys.zx + int64(0u, 2u);
    x = threefry_group(x, odd) + keys.xy + int64(0u, 3u);
    x = threefry_group(x, even) + keys.yz + int64(0u, 4u);
    return threefry_group(x, odd) + keys.zx + int64(0u, 5u);
}

fn bool_from_T(x: T) -> bool { return ne_T(x, T()); }
fn int64_from_bool(x: bool) -> int64 { return int64(u32(x), 0u); }
fn f32_from_bool(x: bool) -> f32 { return f32(x); }
fn f64_from_bool(x: bool) -> f64 { return f64(u32(x)); }
fn f32_from_f64(x: f64) -> f32 { return f32(x); }
fn f64_from_f32(x: f32) -> f64 { return f64(x); }
fn f64_from_int64(x: int64) -> f64 { return f64(i32(x.y)) * 4294967296.0 + f64(x.x); }

// The bits below the highest 32 are folded into one, so that there is a single rounding.
fn f32_from_int64(x: int64) -> f32 {
    let size = abs_int64(x);
    let zeros = countLeadingZeros(size.y);
    let raised = shl_int64(size, int64(zeros, 0u));
    let value = f32(raised.y | min(raised.x, 1u)) * two_to_f32(32 - i32(zeros));
    return select(value, -value, has_minus_int64(x));
}

fn int64_from_T(x: T) -> int64 {
    let size = floor(abs(x));
    let high = floor(size / 4294967296.0);
    let whole = int64(u32(size - high * 4294967296.0), u32(high));
    let limit = select(int64(~0u, ~SIGN), int64(0u, SIGN), has_minus_T(x));
    let value = select(select(whole, neg_int64(whole), has_minus_T(x)), limit, exponent_T(x) >= 63);
    return select(value, int64(), is_nan_T(x));
}
