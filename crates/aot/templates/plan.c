/* The plan `@name`, exported by Rushlight @version. Do not compile it with -ffast-math. */

#include "@name.h"

#include <math.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the constants are little-endian"
#endif

#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#endif

#define STORED(type, load, store)                                           \
    static inline type load(const unsigned char *bytes, size_t at) {        \
        type value;                                                         \
        memcpy(&value, bytes + at, sizeof value);                           \
        return value;                                                       \
    }                                                                       \
    static inline void store(unsigned char *bytes, size_t at, type value) { \
        memcpy(bytes + at, &value, sizeof value);                           \
    }
STORED(bool, load_bool, store_bool)
STORED(uint8_t, load_u8, store_u8)
STORED(int32_t, load_i32, store_i32)
STORED(int64_t, load_i64, store_i64)
STORED(float, load_f32, store_f32)
STORED(double, load_f64, store_f64)

/* A maximum or minimum is NaN if either is, and in a sort NaN is the greatest. */
#define ORDERED(type, is_nan, less, maximum, minimum)                                      \
    static inline bool is_nan(type x) { return x != x; }                                   \
    static inline bool less(type a, type b) { return a < b || (is_nan(b) && !is_nan(a)); } \
    static inline type maximum(type a, type b) { return a > b || is_nan(a) ? a : b; }      \
    static inline type minimum(type a, type b) { return a < b || is_nan(a) ? a : b; }
ORDERED(bool, is_nan_bool, less_bool, maximum_bool, minimum_bool)
ORDERED(int64_t, is_nan_i64, less_i64, maximum_i64, minimum_i64)
ORDERED(float, is_nan_f32, less_f32, maximum_f32, minimum_f32)
ORDERED(double, is_nan_f64, less_f64, maximum_f64, minimum_f64)

static inline size_t as_address(int64_t index) { return (size_t)index; }
static inline int64_t as_integer(size_t address) { return (int64_t)address; }

/* Integers wrap, and floats saturate on their way to one. */
static inline int64_t add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static inline int64_t subtract(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }
static inline int64_t multiply(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
static inline int64_t divide(int64_t a, int64_t b) { return b == -1 ? subtract(0, a) : a / b; }
static inline int64_t left_over(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }
static inline int64_t shift_left(int64_t a, int64_t b) { return (int64_t)((uint64_t)a << (b & 63)); }

static inline int64_t saturate(double x) {
    return x != x ? 0 : x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : (int64_t)x;
}

static inline int64_t power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    int64_t result = 1;
    for (uint64_t bits = exponent < 0 ? -(uint64_t)exponent : (uint64_t)exponent; bits; bits >>= 1) {
        if (bits & 1) result = multiply(result, base);
        base = multiply(base, base);
    }
    return result;
}

static inline int64_t threefry(int64_t key, int64_t counter) {
    static const unsigned char rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    const uint32_t low = (uint32_t)key, high = (uint32_t)((uint64_t)key >> 32);
    const uint32_t keys[3] = {low, high, 0x1BD11BDAu ^ low ^ high};
    uint32_t a = (uint32_t)counter + low, b = (uint32_t)((uint64_t)counter >> 32) + high;
    for (uint32_t turn = 0; turn < 20; turn++) {
        a += b;
        b = (b << rotations[turn % 8] | b >> (32 - rotations[turn % 8])) ^ a;
        if (turn % 4 == 3) {
            const uint32_t group = turn / 4 + 1;
            a += keys[group % 3];
            b += keys[(group + 1) % 3] + group;
        }
    }
    return (int64_t)((uint64_t)b << 32 | a);
}

/* @data */

@name_status @name_init(@name_plan *plan, void *arena, size_t bytes) {
    const size_t needed = @NAME_ARENA_BYTES, image = @image;
    if (!plan || !arena) return @NAME_NULL_POINTER;
    plan->arena = bytes < needed ? NULL : arena;
    if (!plan->arena) return @NAME_ARENA_TOO_SMALL;
    memcpy(plan->arena, IMAGE, image);
    memset(plan->arena + image, 0, needed - image);
    return @NAME_OK;
}
