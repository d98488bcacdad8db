// One window in each thread, for WIDTH channels. The walk's operands are the output, the input at
// the corner of its image, the row and the column of the window, and the choice.

KERNEL(a) {
    const idx point = thread_number() * WIDTH;
    if (point >= a.walk.count) return;
    const auto at = a.walk.at(point);
    const idx top = at.offset[2] * a.stride_h.size - a.padding_h;
    const idx left = at.offset[3] * a.stride_w.size - a.padding_w;

    Run<Wide<T>, WIDTH> best;
    Run<u8, WIDTH> choice = {};
    UNROLL for (int lane = 0; lane < WIDTH; lane++) best[lane] = -infinity();
    bool first = true;
    for (idx i = 0; i < a.size_h; i++) {
        for (idx j = 0; j < a.size_w; j++) {
            const idx h = top + i * a.dilation_h, w = left + j * a.dilation_w;
            if (h < 0 || h >= a.height || w < 0 || w >= a.width) continue;
            const auto x = widen(load<WIDTH, Packed>(a.x.at(h, w) + at.offset[1], 1));
            UNROLL for (int lane = 0; lane < WIDTH; lane++) {
                if (first || (best[lane] == best[lane] && !(x[lane] <= best[lane]))) {
                    best[lane] = x[lane];
                    choice[lane] = i * a.size_w + j;
                }
            }
            first = false;
        }
    }
    store_wide<Packed>(a.y + at.offset[0], 1, best);
    store<Packed>(a.choice + at.offset[4], 1, choice);
}
