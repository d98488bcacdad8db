// A plain tiled product of any strides, for integers and for whatever cuBLASLt does not take.
// A block makes 64x64 outputs, and a thread 4x4 of them, 16 apart.

constexpr int TILE = 64, DEPTH = 16;
// Products go into a subtotal for this much depth, so that long sums keep their precision.
constexpr int BATCH = 32 * DEPTH;
using W = Wide<T>;
using Tile = W[DEPTH][TILE + 1];

// Fills a tile from `count` lines of `depth` elements, with neighbouring threads on neighbours.
DEVICE void fill(Tile& tile, const T* from, idx count, idx step, idx depth, idx depth_step) {
    for (int i = threadIdx.x; i < TILE * DEPTH; i += THREADS) {
        const int line = depth_step == 1 ? i / DEPTH : i % TILE;
        const int k = depth_step == 1 ? i % DEPTH : i / TILE;
        tile[k][line] = line < count && k < depth ? widen(from[line * step + k * depth_step]) : 0;
    }
}

KERNEL(a) {
    __shared__ Tile left, right;
    const idx down = (a.m + TILE - 1) / TILE, along = (a.n + TILE - 1) / TILE, block = blockIdx.x;
    const idx top = block / along % down * TILE, side = block % along * TILE;
    const auto at = a.batch.at(block / along / down);
    const int row = threadIdx.x / 16, column = threadIdx.x % 16;

    W totals[16] = {};
    for (idx k = 0; k < a.k;) {
        W batch[16] = {};
        for (const idx end = minimum(k + BATCH, a.k); k < end; k += DEPTH) {
            __syncthreads();
            fill(left, a.a.at(top, k) + at.offset[1], a.m - top, a.a.strides[0], a.k - k, a.a.strides[1]);
            fill(right, a.b.at(k, side) + at.offset[2], a.n - side, a.b.strides[1], a.k - k, a.b.strides[0]);
            __syncthreads();
            for (int depth = 0; depth < DEPTH; depth++) {
                UNROLL for (int i = 0; i < 16; i++) {
                    batch[i] = mul_add(left[depth][row + i / 4 * 16], right[depth][column + i % 4 * 16], batch[i]);
                }
            }
        }
        UNROLL for (int i = 0; i < 16; i++) totals[i] = add(totals[i], batch[i]);
    }

    UNROLL for (int i = 0; i < 16; i++) {
        const idx m = top + row + i / 4 * 16, n = side + column + i % 4 * 16;
        if (m < a.m && n < a.n) a.y.at(m, n)[at.offset[0]] = narrow<Y>(totals[i]);
    }
}
