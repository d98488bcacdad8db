// Each thread sums the gradients of the windows that chose its pixel, for WIDTH channels. The
// walk's operands are the output, the gradient at the corner of its image, the row and the column
// of the pixel, and the choice at its corner.

// The window that has `position` at this distance from its start, or -1.
DEVICE idx window_at(idx position, idx distance, const Divisor& stride, idx windows) {
    if (position < distance) return -1;
    const idx window = stride.quotient(position - distance);
    return window * stride.size + distance == position && window < windows ? window : -1;
}

KERNEL(a) {
    const idx point = thread_number() * WIDTH;
    if (point >= a.walk.count) return;
    const auto at = a.walk.at(point);
    Run<Wide<T>, WIDTH> total = {};
    for (idx i = 0; i < a.size_h; i++) {
        const idx h = window_at(at.offset[2] + a.padding_h, i * a.dilation_h, a.stride_h, a.height);
        for (idx j = 0; h >= 0 && j < a.size_w; j++) {
            const idx w = window_at(at.offset[3] + a.padding_w, j * a.dilation_w, a.stride_w, a.width);
            if (w < 0) continue;
            const auto grad = widen(load<WIDTH, Packed>(a.x.at(h, w) + at.offset[1], 1));
            const auto choice = load<WIDTH, Packed>(a.choice.at(h, w) + at.offset[4], 1);
            UNROLL for (int lane = 0; lane < WIDTH; lane++) {
                if (choice[lane] == i * a.size_w + j) total[lane] += grad[lane];
            }
        }
    }
    store_wide<Packed>(a.y + at.offset[0], 1, total);
}
