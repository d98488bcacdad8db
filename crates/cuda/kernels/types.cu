// Every kernel starts with this file. Above it, the planner has defined THREADS (the size of a
// block), NAME (the entry point) and `idx` (32 bits if every offset fits, or else 64).
//
// No header is included, since users need not have any.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

// These are only stored. Arithmetic is done on their widened values.
struct boolean { u8 bits; };
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

// What outlives a kernel. `src/stream.rs` reads the first three fields.
struct State {
    u32 fault;
    i64 index;
    i64 size;
    // Counts of finished blocks, zero between kernels.
    u32 tickets[1024];
};
