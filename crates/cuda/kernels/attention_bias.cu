// The gradient of the bias. A block owns a tile of it, and sums the gradients of all the scores
// that it was added to, in one order. Rows are keys, as in the keys' kernel.

KERNEL(a) {
    const idx key_tiles = (a.keys + ROWS - 1) / ROWS, query_tiles = (a.bias_queries + ROWS - 1) / ROWS;
    const idx block = blockIdx.x, key = block % key_tiles * ROWS;
    const idx own_query = block / key_tiles % query_tiles * ROWS;
    const idx own_head = block / key_tiles / query_tiles % a.bias_heads;
    const idx own_batch = block / key_tiles / query_tiles / a.bias_heads;
    // Along each dimension, the bias either has this block's place or is shared by all.
    const idx end_batch = a.bias_sequences > 1 ? own_batch + 1 : a.sequences;
    const idx end_head = a.bias_heads > 1 ? own_head + 1 : a.heads;
    const idx end_query = a.bias_queries > 1 ? own_query + 1 : a.queries;

    const Tile queries(0), grads(1), keys(2), values(3);
    const Kept kept(0);
    Scores sums = {};
    for (idx batch = own_batch; batch < end_batch; batch++) {
        const Band band(a, batch);
        for (idx head = own_head; head < end_head; head++) {
            for (idx query = own_query; query < end_query; query += ROWS) {
                if (key + ROWS <= band.first_key(a, query) || key >= band.end_key(a, query + ROWS - 1)) continue;
                // Loading ahead would take eight tiles, which not every GPU has room for.
                __syncthreads();
                queries.start(a.q, batch, head, query, a.queries, a.key_depth);
                grads.start(a.grad, batch, head, query, a.queries, a.value_depth);
                keys.start(a.k, batch, head / a.group, key, band.filled, a.key_depth);
                values.start(a.v, batch, head / a.group, key, band.filled, a.value_depth);
                kept.draw(a, batch, head, query, key);
                await_tiles();

                Scores scores, slopes;
                dot_rows(scores, keys, queries);
                finish_scores<true>(scores, a, band, head, query, key);
                dot_rows(slopes, values, grads);
                differentiate_by_key(scores, slopes, a, kept, batch, head, query);
                UNROLL for (int n = 0; n < ROWS / 2; n++) sums[n / 4][n % 4] += slopes[n / 4][n % 4];
            }
        }
    }

    UNROLL for (int half = 0; half < 2; half++) {
        const idx row = key + row_of(half);
        f32 part = 0;
        UNROLL for (int n = 0; n < ROWS / 4; n++) {
            const idx query = own_query + column_of(n / 2, n % 2);
            const f32 sum = sums[n / 2][2 * half + n % 2];
            part += sum;
            if (a.bias_queries > 1 && query < a.queries && row < a.keys) *a.dbias.at(own_batch, own_head, query, row) = sum;
        }
        const f32 total = row_sum(part);
        if (a.bias_queries == 1 && row < a.keys && lane() % 4 == 0) *a.dbias.at(own_batch, own_head, 0, row) = total;
    }
}
