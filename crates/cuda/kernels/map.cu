// Runs a program on WIDTH elements in each thread, for up to GROUPS sets of operands at once.
// `src/plan/element.rs` generates `compute` and `each_output`.

KERNEL(a) {
    // Groups are in order of their first block, and unused ones start past the last.
    int found = 0;
    UNROLL for (int jump = GROUPS / 2; jump > 0; jump /= 2) {
        if (blockIdx.x >= a.groups[found + jump].first_block) found += jump;
    }
    const Operands& group = a.groups[found];

    idx point = (((idx)blockIdx.x - group.first_block) * THREADS + (idx)threadIdx.x) * WIDTH;
    if (point >= group.walk.count) return;
    const auto at = group.walk.at(point);
    const int live = group.walk.live(point, WIDTH);
    const Results results = compute(a, group, at, live);
    each_output([&](auto output, auto* y, const auto& values) {
        using Y = decltype(output);
        store_wide<Y::access>(y + at.offset[Y::number], at.step[Y::number], values, live);
    }, group, results);
}
