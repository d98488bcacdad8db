// A running reduction. LANES threads, one or a warp, take a segment of a line.
//
// Lines with several segments need two launches: one with `a.summarise` set finds each segment's
// total, and the other starts each segment from the totals before it.

using Running = Total<REDUCTION, Wide<T>>;

// Calls `emit` with the total up to each of the values from `start` to `end`, and returns the last.
template <class Get, class Emit>
DEVICE Running sweep(Running carry, idx start, idx end, Get get, Emit emit) {
    const int lane = threadIdx.x % LANES;
    for (; start < end; start += LANES) {
        Running total = start + lane < end ? get(start + lane) : Running::none();
        UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
            Running earlier = from_lane(total, lane < distance ? lane : lane - distance);
            if (lane >= distance) total = earlier.with(total, true);
        }
        total = carry.with(total, true);
        if (start + lane < end) emit(start + lane, total);
        carry = LANES == 1 ? total : from_lane(total, LANES - 1);
    }
    return carry;
}

KERNEL(a) {
    const idx unit = (idx)blockIdx.x * (THREADS / LANES) + (idx)threadIdx.x / LANES;
    const idx line = unit % a.lines.count, segment = unit / a.lines.count;
    if (segment >= a.segments) return;
    const auto at = a.lines.at(line);
    Running* totals = (Running*)a.totals + line;

    auto total_of = [&](idx earlier) { return totals[earlier * a.lines.count]; };
    Running carry = sweep(Running::none(), 0, a.summarise ? 0 : segment, total_of, [](idx, Running) {});

    const idx start = segment * a.segment_length, end = minimum(start + a.segment_length, a.length);
    auto get = [&](idx i) { return Running::of(widen(a.x[at.offset[0] + i * a.x_step]), i); };
    carry = sweep(carry, start, end, get, [&](idx i, Running total) {
        if (!a.summarise) a.y[at.offset[1] + i * a.y_step] = narrow<Y>(total.result());
    });
    if (a.summarise && threadIdx.x % LANES == 0) totals[segment * a.lines.count] = carry;
}
