// Conversions, and the opcodes that C has no exact form of. `Program::evaluate` is the standard.

DEVICE u16 to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
    return native_to_bf16(x);
#else
    u32 bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

DEVICE bool widen(boolean x) { return x.bits != 0; }
DEVICE i64 widen(u8 x) { return x; }
DEVICE i64 widen(i32 x) { return x; }
DEVICE i64 widen(i64 x) { return x; }
DEVICE f32 widen(f16 x) { return from_f16(x.bits); }
DEVICE f32 widen(bf16 x) { return __uint_as_float((u32)x.bits << 16); }
DEVICE f32 widen(f32 x) { return x; }
DEVICE f64 widen(f64 x) { return x; }

template <class T> using Wide = decltype(widen(T()));

// The hardware saturates as Rust does, but would turn NaN into the least integer.
DEVICE i64 to_i64(f32 x) { return x != x ? 0 : __float2ll_rz(x); }
DEVICE i64 to_i64(f64 x) { return x != x ? 0 : __double2ll_rz(x); }
DEVICE i64 to_i64(i64 x) { return x; }
DEVICE i64 to_i64(bool x) { return x; }

// A widened value as an element of type T.
template <class T, class From> DEVICE T narrow(From x) {
    if constexpr (same<T, boolean>) return {(u8)(x != (From)0)};
    else if constexpr (same<T, f16>) return {to_f16((f32)x)};
    else if constexpr (same<T, bf16>) return {to_bf16((f32)x)};
    else if constexpr (same<T, f32> || same<T, f64>) return (T)x;
    else return (T)to_i64(x);
}

DEVICE f32 infinity() { return __uint_as_float(0x7f800000); }

// Signed overflow is undefined in C++, so integers wrap as unsigned ones.
template <class T> DEVICE T add(T x, T y) { return x + y; }
template <class T> DEVICE T mul(T x, T y) { return x * y; }
DEVICE i64 add(i64 x, i64 y) { return (u64)x + (u64)y; }
DEVICE i64 mul(i64 x, i64 y) { return (u64)x * (u64)y; }
DEVICE i64 negate(i64 x) { return -(u64)x; }

DEVICE f32 mul_add(f32 x, f32 y, f32 z) { return fmaf(x, y, z); }
DEVICE f64 mul_add(f64 x, f64 y, f64 z) { return fma(x, y, z); }
DEVICE i64 mul_add(i64 x, i64 y, i64 z) { return add(mul(x, y), z); }

// NaN if either is.
template <class T> DEVICE T maximum(T x, T y) { return x != x || x > y ? x : y; }
template <class T> DEVICE T minimum(T x, T y) { return x != x || x < y ? x : y; }

// The fast division gives zero for divisors above 2^126, so both sides are quartered.
DEVICE f32 sigmoid(f32 x) { return __fdividef(0.25f, fmaf(expf(-x), 0.25f, 0.25f)); }
DEVICE f64 sigmoid(f64 x) { return 1.0 / (1.0 + exp(-x)); }

enum Fault : u32 { BAD_INDEX = 1, ZERO_DIVISOR = 2 };

// The first fault is kept until the host reads it.
DEVICE void report(State* state, Fault fault, i64 index, i64 size) {
    if (atomicCAS(&state->fault, 0u, (u32)fault) == 0) {
        state->index = index;
        state->size = size;
    }
}

DEVICE bool check_index(State* state, i64 index, i64 size) {
    if ((u64)index < (u64)size) return true;
    report(state, BAD_INDEX, index, size);
    return false;
}

DEVICE i64 divide(State* state, i64 x, i64 y) {
    if (y == 0) report(state, ZERO_DIVISOR, 0, 0);
    return y == 0 ? 0 : y == -1 ? negate(x) : x / y;
}

DEVICE i64 left_over(State* state, i64 x, i64 y) {
    if (y == 0) report(state, ZERO_DIVISOR, 0, 0);
    return y == 0 || y == -1 ? 0 : x % y;
}

DEVICE i64 power(i64 base, i64 exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    i64 result = 1;
    for (u64 bits = exponent < 0 ? negate(exponent) : exponent; bits > 0; bits >>= 1) {
        if (bits & 1) result = mul(result, base);
        base = mul(base, base);
    }
    return result;
}

// Squares are common, and the test vanishes when the exponent is a literal.
DEVICE f32 power(f32 base, f32 exponent) { return exponent == 2 ? base * base : powf(base, exponent); }
DEVICE f64 power(f64 base, f64 exponent) { return exponent == 2 ? base * base : pow(base, exponent); }

DEVICE i64 threefry(i64 key, i64 counter) {
    const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
    const u32 low = key, high = key >> 32, keys[3] = {low, high, 0x1BD11BDA ^ low ^ high};
    u32 x = (u32)counter + low, y = (u32)(counter >> 32) + high;
    UNROLL for (int group = 1; group <= 5; group++) {
        UNROLL for (int round = 0; round < 4; round++) {
            int rotation = rotations[(group - 1) % 2][round];
            x += y;
            y = (y << rotation | y >> (32 - rotation)) ^ x;
        }
        x += keys[group % 3];
        y += keys[(group + 1) % 3] + group;
    }
    return (u64)y << 32 | x;
}
