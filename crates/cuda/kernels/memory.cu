// How a thread finds its elements, and loads and stores them 16 bytes at a time.
// `src/plan/fields.rs` lays out Divisor, Walk and Array to match.

DEVICE idx thread_number() { return (idx)blockIdx.x * THREADS + (idx)threadIdx.x; }

// A size, with what turns a 32-bit division by it into a multiplication.
struct Divisor {
    idx size;
    u32 magic, shift;

    DEVICE idx quotient(idx n) const {
        if constexpr (sizeof(idx) == 4) return (__umulhi(n, magic) + (u32)n) >> shift;
        else return (u64)n / (u64)size;
    }
};

// Where each of N operands has one element, and how far on it has the next.
template <int N> struct Place {
    idx offset[N], step[N];

    DEVICE Place moved_by(const Place& other) const {
        Place sum = *this;
        UNROLL for (int n = 0; n < N; n++) sum.offset[n] += other.offset[n];
        return sum;
    }
};

// Dimensions that N operands walk together, outermost first.
template <int RANK, int N> struct alignas(8) Walk {
    idx count;
    Divisor sizes[RANK];
    idx strides[N][RANK];

    DEVICE Place<N> at(idx point) const {
        Place<N> place = {};
        UNROLL for (int dim = RANK - 1; dim >= 0; dim--) {
            idx outer = dim == 0 ? 0 : sizes[dim].quotient(point);
            idx coordinate = point - outer * sizes[dim].size;
            UNROLL for (int n = 0; n < N; n++) place.offset[n] += coordinate * strides[n][dim];
            point = outer;
        }
        UNROLL for (int n = 0; n < N; n++) place.step[n] = strides[n][RANK - 1];
        return place;
    }

    // How many of the `width` points from this one exist. Only a single dimension is ever ragged.
    DEVICE int live(idx point, int width) const {
        return RANK == 1 && width > 1 && count - point < width ? count - point : width;
    }
};

// An operand with its own strides. Coordinates left out are zero.
template <class T, int RANK> struct alignas(8) Array {
    T* data;
    idx strides[RANK];

    template <class... I> DEVICE T* at(I... coordinates) const {
        idx offset = 0;
        int dim = 0;
        ((offset += coordinates * strides[dim++]), ...);
        return data + offset;
    }
};

// Neighbouring elements, which move as one when they are packed.
template <class T, int WIDTH> struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) Run {
    T lanes[WIDTH];

    DEVICE T& operator[](int lane) { return lanes[lane]; }
    DEVICE const T& operator[](int lane) const { return lanes[lane]; }
};

// How the elements of a run lie: side by side and aligned, all in one place, or `step` apart.
enum Access { Packed, Repeated, Strided };

// Lanes past `live` repeat the first, so computing on them meets no new fault.
template <int WIDTH, Access ACCESS, class T>
DEVICE Run<T, WIDTH> load(const T* from, idx step, int live = WIDTH) {
    if (ACCESS == Packed && live == WIDTH) return *(const Run<T, WIDTH>*)from;
    Run<T, WIDTH> run;
    UNROLL for (int i = 0; i < WIDTH; i++) run[i] = from[ACCESS != Repeated && i < live ? i * step : 0];
    return run;
}

template <Access ACCESS, int WIDTH, class T>
DEVICE void store(T* to, idx step, const Run<T, WIDTH>& run, int live = WIDTH) {
    if (ACCESS == Packed && live == WIDTH) {
        *(Run<T, WIDTH>*)to = run;
    } else {
        UNROLL for (int i = 0; i < WIDTH; i++) if (i < live) to[i * step] = run[i];
    }
}

template <class T, int WIDTH> DEVICE Run<Wide<T>, WIDTH> widen(const Run<T, WIDTH>& run) {
    Run<Wide<T>, WIDTH> wide;
    UNROLL for (int i = 0; i < WIDTH; i++) wide[i] = widen(run[i]);
    return wide;
}

// Narrows a run, and stores it.
template <Access ACCESS, int WIDTH, class T, class From>
DEVICE void store_wide(T* to, idx step, const Run<From, WIDTH>& wide, int live = WIDTH) {
    Run<T, WIDTH> run;
    UNROLL for (int i = 0; i < WIDTH; i++) run[i] = narrow<T>(wide[i]);
    store<ACCESS>(to, step, run, live);
}

// What generated code tells a kernel about one of its outputs.
template <int NUMBER, Access ACCESS> struct Output {
    static constexpr int number = NUMBER;
    static constexpr Access access = ACCESS;
};
