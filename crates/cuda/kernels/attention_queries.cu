// The gradient of the queries. It also leaves `delta`, each row's grad · out, for the kernel that
// follows. Two kernels compute the scores twice, but need no atomics and repeat exactly.

KERNEL(a) {
    const QueryBlock block(a);
    const Tile queries(4), grads(5);
    queries.start(a.q, block.batch, block.head, block.query, a.queries, a.key_depth);
    grads.start(a.grad, block.batch, block.head, block.query, a.queries, a.value_depth);
    block.start(a, 0);

    f32 offset[2], delta[2];
    UNROLL for (int half = 0; half < 2; half++) {
        const idx wanted = block.query + row_of(half), query = minimum(wanted, a.queries - 1);
        f32 part = 0;
        for (idx column = lane() % 4 * 8; column < a.value_depth; column += 32) {
            const auto grad = widen(load<8, Packed>(a.grad.at(block.batch, block.head, query) + column, 1));
            const auto out = widen(load<8, Packed>(a.out.at(block.batch, block.head, query) + column, 1));
            UNROLL for (int i = 0; i < 8; i++) part = fmaf(grad[i], out[i], part);
        }
        delta[half] = row_sum(part);
        offset[half] = usable(*a.logsumexp.at(block.batch, block.head, query));
        if (query == wanted && lane() % 4 == 0) *a.delta.at(block.batch, block.head, query) = delta[half];
    }

    Sums sums = {};
    for (idx key = 0; key < block.end; key += ROWS) {
        await_tiles();
        block.start(a, key + ROWS);
        Scores scores, slopes;
        dot_rows(scores, queries, block.keys(key));
        finish_scores<false>(scores, a, block.batch, block.head, block.query, key);
        dot_rows(slopes, grads, block.values(key));
        UNROLL for (int n = 0; n < ROWS / 8; n++) {
            UNROLL for (int i = 0; i < 4; i++) {
                slopes[n][i] = __expf(scores[n][i] - offset[i / 2]) * (slopes[n][i] - delta[i / 2]);
            }
        }
        add_weighted(sums, slopes, block.keys(key));
    }

    UNROLL for (int half = 0; half < 2; half++) {
        const idx query = block.query + row_of(half);
        if (query < a.queries) write_row(a.dq.at(block.batch, block.head, query), a.key_depth, sums, half, a.scale);
    }
}
