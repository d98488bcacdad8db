// A warp for each result, which decodes its row of weights in registers. Memory bounds this, so the
// input stays in floats. Neighbouring warps share a row of weights, and find it in the cache.

KERNEL(a) {
    const idx result = thread_number() / 32, row = result % a.m, column = result / a.m;
    const i64 choice = INDEXED ? *a.index.at(row) : 0;
    f32 total = 0;
    if (column < a.n && (!INDEXED || check_index(a.state, choice, a.choices))) {
        const u8* blocks = a.blocks + ((idx)choice * a.n + column) * (a.k / LENGTH * BYTES);
        for (idx at = threadIdx.x % 32 * OCTET; at < a.k; at += 32 * OCTET) {
            const auto weights = decode(blocks, at);
            const auto x = widen(load<OCTET, Packed>(a.x.at(row, at), 1));
            f32 sum = 0;
            UNROLL for (int i = 0; i < OCTET; i++) sum = mul_add(weights[i], x[i], sum);
            total += sum;
        }
    }
    total = across(total, 1, 32, [](f32 x, f32 y) { return x + y; });
    if (column < a.n && threadIdx.x % 32 == 0) *a.y.at(row, column) = narrow<Y>(total);
}
