// Looks up WIDTH elements in each thread; more than one only where they share an index.
// The walk's operands are the output, the source without its indexed dimension, and the index.

KERNEL(a) {
    const idx point = thread_number() * WIDTH;
    if (point >= a.walk.count) return;
    const auto at = a.walk.at(point);
    const i64 index = a.index[at.offset[2]];
    Run<T, WIDTH> run = {};
    if (check_index(a.state, index, a.size)) {
        run = load<WIDTH, Packed>(a.source + at.offset[1] + (idx)index * a.source_step, 1);
    }
    store<Packed>(a.y + at.offset[0], 1, run);
}
