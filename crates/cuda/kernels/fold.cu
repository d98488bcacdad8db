// Each thread sums the window elements that were views of its place in the output. The walk's
// operands are the output, the input without its two window dimensions, and the position.

KERNEL(a) {
    const idx point = thread_number() * WIDTH;
    if (point >= a.walk.count) return;
    const auto at = a.walk.at(point);
    Run<Wide<T>, WIDTH> total = {};
    for (idx within = 0, start = at.offset[2]; within < a.size && start >= 0; within++, start -= a.dilation) {
        const idx window = a.step.quotient(start);
        if (window * a.step.size != start || window >= a.windows) continue;
        const T* x = a.x + at.offset[1] + window * a.window_step + within * a.within_step;
        const auto values = widen(load<WIDTH, Packed>(x, 1));
        UNROLL for (int i = 0; i < WIDTH; i++) total[i] = add(total[i], values[i]);
    }
    store_wide<Packed>(a.y + at.offset[0], 1, total);
}
