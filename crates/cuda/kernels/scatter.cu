// Combines source elements into the output, in order and without atomics, so that every run gives
// the same bits. Of the threads that share an index, the first does the work of all.
//
// If SORTED, each line of indices is in order, and `a.origins` says where each came from.
// The walk's operands are the source, the output and the index, each at the start of its line,
// and the position along the line.

// Values go into a subtotal this many at a time, so that long sums keep their precision.
constexpr int BATCH = 256;

KERNEL(a) {
    const idx point = thread_number() * WIDTH;
    if (point >= a.walk.count) return;
    const auto at = a.walk.at(point);
    const idx position = at.offset[3];
    auto place = [&](idx i) { return at.offset[2] + i * a.index_step; };

    const i64 index = a.index[place(position)];
    if (!check_index(a.state, index, a.size)) return;
    for (idx i = SORTED && position > 0 ? position - 1 : 0; i < position; i++) {
        if (a.index[place(i)] == index) return;
    }

    T* y = a.y + at.offset[1] + (idx)index * a.y_step;
    auto total = widen(load<WIDTH, Packed>(y, 1)), batch = total;
    auto absorb = [](auto& into, const auto& more) {
        UNROLL for (int lane = 0; lane < WIDTH; lane++) into[lane] = combine<REDUCTION>(into[lane], more[lane]);
    };
    int taken = 0;
    for (idx i = position; i < a.length; i++) {
        if (a.index[place(i)] != index) {
            if (SORTED) break;
            continue;
        }
        const idx origin = SORTED ? (idx)a.origins[place(i)] : i;
        const auto values = widen(load<WIDTH, Packed>(a.source + at.offset[0] + origin * a.source_step, 1));
        if (taken == BATCH) absorb(total, batch), taken = 0;
        if (taken++ == 0) batch = values;
        else absorb(batch, values);
    }
    absorb(total, batch);
    store_wide<Packed>(y, 1, total);
}
