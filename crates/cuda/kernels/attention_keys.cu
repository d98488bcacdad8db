// The gradients of the keys and values. A block owns a tile of keys, and streams past it the
// queries of every head that shares them. Its scores are the transposes of the other kernels'.

KERNEL(a) {
    const idx tiles = (a.keys + ROWS - 1) / ROWS, key_heads = a.heads / a.group, block = blockIdx.x;
    const idx key = block % tiles * ROWS, key_head = block / tiles % key_heads, batch = block / tiles / key_heads;
    const Band band(a, batch);
    const idx first = band.first_query(a, key);
    const idx end = key < band.filled ? band.end_query(a, minimum(key + ROWS, band.filled) - 1) : 0;
    const idx per_head = (maximum(end, first) - first + ROWS - 1) / ROWS, steps = per_head * a.group;
    auto head_at = [&](idx step) { return key_head * a.group + step / per_head; };
    auto query_at = [&](idx step) { return first + step % per_head * ROWS; };
    auto start = [&](idx step) {
        if (step >= steps) return;
        Tile(step % 2 * 2).start(a.q, batch, head_at(step), query_at(step), a.queries, a.key_depth);
        Tile(step % 2 * 2 + 1).start(a.grad, batch, head_at(step), query_at(step), a.queries, a.value_depth);
        Kept(step % 2).draw(a, batch, head_at(step), query_at(step), key);
    };

    const Tile keys(4), values(5);
    if (steps > 0) {
        keys.start(a.k, batch, key_head, key, band.filled, a.key_depth);
        values.start(a.v, batch, key_head, key, band.filled, a.value_depth);
    }
    start(0);

    Sums dk = {}, dv = {};
    for (idx step = 0; step < steps; step++) {
        await_tiles();
        start(step + 1);
        const idx head = head_at(step), query = query_at(step);
        const Tile queries(step % 2 * 2), grads(step % 2 * 2 + 1);
        Scores scores, slopes;
        dot_rows(scores, keys, queries);
        finish_scores<true>(scores, a, band, head, query, key);
        dot_rows(slopes, values, grads);
        const Kept kept(step % 2);
        differentiate_by_key(scores, slopes, a, kept, batch, head, query);
        kept.apply<true>(scores, a);
        add_weighted(dv, scores, grads);
        add_weighted(dk, slopes, queries);
    }

    UNROLL for (int half = 0; half < 2; half++) {
        const idx row = key + row_of(half);
        if (row >= a.keys) continue;
        write_row(a.dk.at(batch, key_head, row), a.key_depth, dk, half, a.scale);
        write_row(a.dv.at(batch, key_head, row), a.value_depth, dv, half, 1);
    }
}
